"""Runs packs through the JAX decoder, on every device."""

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Protocol

import jax
import numpy as np
from jax.sharding import Mesh

from georeason_jax.backbone.architecture import Architecture
from georeason_jax.backbone.attention import Rows, Tiles, plan_tiles
from georeason_jax.backbone.decoder import Cache, embed, run_block
from georeason_jax.backbone.linear import Precision
from georeason_jax.backbone.numbers import number_columns, number_logits
from georeason_jax.backbone.packing import Pack
from georeason_jax.backbone.readout import Slots, Targets, pool, pool_statistics, token_statistics
from georeason_jax.backbone.weights import Weights
from georeason_jax.core.columns import (
    ATTENTION,
    DOUBT,
    LIKELIHOOD,
    block_of,
    column,
    kind_of,
    needs_logits,
    reads_numbers,
)
from georeason_jax.core.errors import InputError
from georeason_jax.core.runtime import Team


class Engine(Protocol):
    """Turns a pack into columns `(slots, width)`, which may still be computing."""

    replicas: int

    def run(self, pack: Pack, columns: Sequence[str]) -> dict[str, jax.Array]: ...


class JaxEngine:
    """Each replica is `shards` devices that hold one copy of the model. They take packs in turn."""

    def __init__(
        self,
        architecture: Architecture,
        read: Callable[[str], np.ndarray],
        numbers: np.ndarray,
        precision: Precision,
        shards: int = 1,
    ) -> None:
        if shards not in _shard_counts():
            raise InputError(f"shards is {shards}; these devices allow {_shard_counts()}")
        self.architecture, self._numbers = architecture, numbers
        self.team = Team(max(1, shards // jax.local_device_count()))
        devices = [device for host in self.team.members for device in jax.local_devices(host)]
        self.weights = [
            Weights(architecture, read, precision, Mesh(group, ("model",)))
            for group in np.array(devices).reshape(-1, shards)
        ]
        self.replicas = len(self.weights)
        self._turns = cycle(self.weights)
        self._cudnn = (
            "NVIDIA" in devices[0].device_kind
            and float(jax.local_devices()[0].compute_capability) >= 8
            and precision != "float32"
            and architecture.head_size in range(8, 129, 8)
            and architecture.key_heads % shards == 0
        )

    def run(self, pack: Pack, columns: Sequence[str]) -> dict[str, jax.Array]:
        tiles = plan_tiles(pack.ends, pack.positions, len(pack.tokens))
        rows = pack.rows() if self._cudnn else None
        inputs = pack.tokens, pack.positions, tiles, pack.slots, pack.targets, rows
        weights = next(self._turns)
        results = self.forward(weights, columns, *inputs)
        weights.keep = True  # Only the first pack is spared; see `Backbone.expect_one_pack`.
        return weights.gather(results) if self.team.size > 1 else results

    def depth(self, columns: Sequence[str]) -> int:
        """How many blocks the columns need."""
        if any(map(needs_logits, columns)):
            return len(self.architecture.windows)
        return max(block_of(name) or 0 for name in columns)

    def forward(
        self,
        weights: Weights,
        columns: Sequence[str],
        tokens: np.ndarray,
        positions: np.ndarray,
        tiles: Tiles,
        slots: Slots,
        targets: Targets | None = None,
        rows: Rows | None = None,
        caches: list[Cache] | None = None,
    ) -> dict[str, jax.Array]:
        """Stops at the deepest block that `columns` need. Updates `caches` in place."""
        architecture, results, doubted = self.architecture, {}, {}
        tiles, slots, targets, rows = weights.place((tiles, slots, targets, rows))
        hidden, turn = embed(architecture, *weights.tables(), tokens, positions)
        for index, window in enumerate(architecture.windows[: self.depth(columns)]):
            layout = tiles if rows is None or column(ATTENTION, index + 1) in columns else rows
            cache = None if caches is None else caches[index]
            hidden, self_attention, cache = run_block(
                architecture, weights.block(index), hidden, turn, layout, window, cache
            )
            if caches is not None:
                caches[index] = cache
            for name in (name for name in columns if block_of(name) == index + 1):
                if kind_of(name) == ATTENTION:
                    results[name] = pool(-self_attention[:, None], slots)
                elif kind_of(name) == DOUBT:
                    doubted[name] = hidden
                else:
                    results[name] = pool(hidden, slots, kind_of(name))
        if LIKELIHOOD in columns:
            statistics = token_statistics(architecture, *weights.head(), hidden, targets)
            results[LIKELIHOOD] = pool_statistics(statistics, targets, slots)
        if any(map(reads_numbers, columns)):
            logits = number_logits(architecture, *weights.head_rows(self._numbers), hidden, targets)
            results |= number_columns(logits, self._numbers, doubted, targets, slots)
        return {name: results[name] for name in columns}


def _shard_counts() -> list[int]:
    """Sizes of a replica that use every device: part of a host, or whole hosts."""
    local, hosts = jax.local_device_count(), jax.process_count()
    within = [n for n in range(1, local) if local % n == 0]
    return within + [n * local for n in range(1, hosts + 1) if hosts % n == 0]


def shards_needed(checkpoint_bytes: int, precision: Precision) -> int:
    """The fewest devices that hold the model with room to work. Assumes 16-bit files."""
    counts = _shard_counts()
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    size = checkpoint_bytes * {"float32": 2.0, "bfloat16": 1.0}.get(precision, 0.5)
    return next((n for n in counts if not limit or size / n < 0.75 * limit), counts[-1])
