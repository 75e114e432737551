"""Runs packs through the JAX decoder, on every device."""

import inspect
from collections.abc import Callable, Collection
from itertools import cycle
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax.sharding import Mesh

from georeason_jax.backbone.architecture import Architecture
from georeason_jax.backbone.attention import Rectangle, Tiles, plan_tiles
from georeason_jax.backbone.decoder import Cache, run_block
from georeason_jax.backbone.linear import Precision
from georeason_jax.backbone.logits import JaxHead
from georeason_jax.backbone.packing import Pack
from georeason_jax.backbone.skimming import gathered, hiding, kept_tokens
from georeason_jax.backbone.weights import Checkpoint, Weights
from georeason_jax.core.cluster import ProcessGroup
from georeason_jax.core.errors import InputError
from georeason_jax.readouts import Readout, TokenStates

_LONGEST_MASK = 16384  # A row's mask is its length squared.
# With Triton's matmuls, a float8 block takes a minute to compile, and runs no faster.
block_for_nvidia = jax.jit(
    inspect.unwrap(run_block),
    static_argnames=("architecture", "window"),
    donate_argnames="cache",
    compiler_options={"xla_gpu_enable_triton_gemm": False},
)


class Needs(NamedTuple):
    """All that an engine is told of the readouts.

    Attributes:
        skim: The block after which only the tokens that bear on `numbers` go on, if any.
        after_block: Called between blocks, with the share of the pack's work that one is.
    """

    blocks: set[int]
    logits: bool
    skim: int | None = None
    numbers: np.ndarray = np.empty(0, np.int32)
    after_block: Callable[[float], None] | None = None

    @classmethod
    def of(cls, readouts: Collection[Readout], numbers: np.ndarray) -> "Needs":
        return cls(
            {each.block for each in readouts if each.block},
            any(each.reads_logits for each in readouts),
            max((each.skim for each in readouts if each.skim), default=None),
            numbers,
        )


Sight = Tiles | Rectangle


class Late(NamedTuple):
    """How the blocks after `Needs.skim` see a pack: whole, or only at `places`."""

    layout: Sight
    places: np.ndarray | None = None


class Engine(Protocol):
    """Gives a pack's token states, which may still be computing."""

    replicas: int
    shares_prefixes: bool

    def run(self, pack: Pack, needs: Needs) -> TokenStates: ...

    def gather(self, results: Any) -> Any:
        """Makes what was computed from the last states readable on this host."""


class JaxEngine:
    """Each replica is `shards` devices that hold one copy of the model. Packs go round them."""

    shares_prefixes = True

    def __init__(
        self, architecture: Architecture, read: Checkpoint, precision: Precision, shards: int = 1
    ) -> None:
        if shards not in _shard_counts():
            raise InputError(f"shards is {shards}; these devices allow {_shard_counts()}")
        self.architecture = architecture
        self.group = ProcessGroup(max(1, shards // jax.local_device_count()))
        devices = [device for host in self.group.members for device in jax.local_devices(host)]
        self.weights = [
            Weights(architecture, read, precision, Mesh(group, ("model",)))
            for group in np.array(devices).reshape(-1, shards)
        ]
        self.replicas = len(self.weights)
        self._next_replica = cycle(self.weights)
        nvidia = "NVIDIA" in devices[0].device_kind
        self._run_block = block_for_nvidia if nvidia else run_block
        self._cudnn = (
            nvidia
            and float(jax.local_devices()[0].compute_capability) >= 8
            and precision != "float32"
            and architecture.head_size in range(8, 129, 8)
            and architecture.key_heads % shards == 0
        )

    def run(self, pack: Pack, needs: Needs) -> TokenStates:
        layout: Sight | None = pack.rectangle
        if not (layout and self._cudnn and np.shape(layout.ends)[1] <= _LONGEST_MASK):
            layout = plan_tiles(pack.ends, pack.positions, len(pack.tokens))
        late = _late(pack, layout, needs.numbers) if needs.skim else None
        return self.forward(next(self._next_replica), needs, pack, layout, late)

    def gather(self, results: Any) -> Any:
        return self.weights[0].gather(results) if self.group.size > 1 else results

    def depth(self, needs: Needs) -> int:
        """How many blocks must run."""
        return len(self.architecture.windows) if needs.logits else max(needs.blocks)

    def forward(
        self,
        weights: Weights,
        needs: Needs,
        pack: Pack,
        layout: Sight,
        late: Late | None,
        caches: list[Cache] | None = None,
    ) -> TokenStates:
        """Stops at the deepest block that is needed. Updates `caches` in place."""
        architecture = self.architecture
        kept, attention = dict[int | None, Any](), dict[int | None, Any]()
        layout, slots, targets = weights.place((layout, pack.slots, pack.targets))
        predicting = targets
        hidden, cos_sin = weights.embed(pack.tokens, pack.positions)
        for index, window in enumerate(architecture.windows[: self.depth(needs)]):
            if late and index == needs.skim:
                layout = weights.place(late.layout)
                if (places := late.places) is not None:
                    hidden, cos_sin = _take(hidden, cos_sin, places)
                    source = np.zeros(len(pack.tokens), np.int32)
                    source[places[::-1]] = np.arange(len(places))[::-1]
                    predicting = targets._replace(
                        source=weights.place(source[np.asarray(pack.targets.source)])
                    )
            hidden, own, cache = self._run_block(
                architecture,
                weights.block(index, len(hidden)),
                hidden,
                None if index in architecture.unrotated else cos_sin,
                layout,
                window,
                None if caches is None else caches[index],
            )
            if caches is not None:
                caches[index] = cache
            if index + 1 in needs.blocks:
                kept[index + 1], attention[index + 1] = hidden, own
            if index % 2 and jax.default_backend() == "cpu":
                hidden.block_until_ready()  # Or every block's buffers would queue up in memory.
            if needs.after_block:
                needs.after_block(1 / self.depth(needs))
        head = JaxHead(weights, hidden, predicting) if needs.logits else None
        return TokenStates(kept, slots, targets, attention, head)


def _late(pack: Pack, layout: Sight, numbers: np.ndarray) -> Late:
    """An accelerator keeps its one shape and hides the other tokens. A CPU leaves them out."""
    kept = kept_tokens(pack, numbers)
    if isinstance(layout, Rectangle):
        ends = np.asarray(layout.ends)
        return Late(layout._replace(ends=hiding(ends, kept.reshape(ends.shape))))
    if pack.rectangle:
        return Late(plan_tiles(hiding(pack.ends, kept), pack.positions, len(kept)))
    places, ends = gathered(pack, kept)
    return Late(plan_tiles(ends, pack.positions[places], len(ends)), places)


@jax.jit
def _take(hidden: jax.Array, cos_sin: jax.Array | None, places: jax.Array) -> tuple[Any, Any]:
    return hidden[places], None if cos_sin is None else cos_sin[:, places]


def _shard_counts() -> list[int]:
    """Sizes of a replica that use every device: part of a host, or whole hosts."""
    local, hosts = jax.local_device_count(), jax.process_count()
    within = [n for n in range(1, local) if local % n == 0]
    return within + [n * local for n in range(1, hosts + 1) if hosts % n == 0]


def device_room() -> tuple[list[int], int | None]:
    """How many devices may share a copy of the model, and the bytes that JAX may use on each."""
    return _shard_counts(), (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
