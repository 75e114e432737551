"""`Backbone`: a language model that turns traces into step states."""

import logging
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar, get_args

import jax
import numpy as np

from georeason_jax.backbone.architecture import Unsupported, context_length, read_architecture
from georeason_jax.backbone.engine import Engine, JaxEngine, Needs
from georeason_jax.backbone.layout import Encoded, Layout, load_layout
from georeason_jax.backbone.linear import Precision
from georeason_jax.backbone.packing import Branches, Grid, Pack, make_pack, plan_grids, plan_packs
from georeason_jax.backbone.precision import Asked, Size, choose_plan, usual_plan
from georeason_jax.backbone.readout import Columns, trace_rows
from georeason_jax.backbone.rounded import ROUNDING, RoundedWeights
from georeason_jax.backbone.source import Source, locate
from georeason_jax.backbone.weights import Checkpoint, RandomCheckpoint
from georeason_jax.core.cluster import ProcessGroup
from georeason_jax.core.data import Origin
from georeason_jax.core.errors import InputError
from georeason_jax.core.runtime import cache_home, refuse_forked, use_compile_cache
from georeason_jax.core.spool import windows
from georeason_jax.core.trace import Trace
from georeason_jax.readouts import Readout, TokenStates, readout

logger = logging.getLogger(__name__)

T = TypeVar("T")

# Packs are planned this many traces at a time, which bounds memory and planning time.
WINDOW, _FIRST_WINDOW = 512, 64
# From this width, a hundred tokens of padding cost a CPU more than compiling another size.
_WIDE = 1024


class Backbone:
    """A causal language model, read for its hidden states. Make one with `Backbone.load`.

    Attributes:
        encoder: Its `Layout`.
        blocks: The number of transformer blocks.
        width: The size of a hidden state.
        context: The most tokens that a trace may have, or None.
        pack_tokens: How many tokens go through the model at once.
        pack_rows: On an accelerator, the rows that they are laid out in, to keep one shape.
    """

    def __init__(
        self,
        source: Source,
        config: Any,
        encoder: Layout,
        precision: Asked,
        shards: int | None,
        remote_code: bool,
    ) -> None:
        self.encoder, self._config = encoder, config
        text, on_cpu = config.get_text_config(), jax.default_backend() == "cpu"
        self.blocks: int = text.num_hidden_layers
        self.width: int = text.hidden_size
        self.context = context_length(text)
        self._fine = on_cpu and self.width >= _WIDE
        self._vocabulary, self._remote_code = text.vocab_size, remote_code
        self._numbers = encoder.numbers[encoder.numbers < self._vocabulary]
        self._lock = threading.RLock()  # A short job may run between the blocks of a long one.
        self.jax_engine: JaxEngine | None = None
        try:
            if remote_code and getattr(config, "auto_map", None):
                raise Unsupported("the model's own code")
            architecture = read_architecture(settings := config.to_dict())
            plan = choose_plan(source.name, Size.of(architecture, settings), precision, shards)
            source = source.with_weights()  # Only now, when it is known that they fit.
            checkpoint = Checkpoint(source.weight_files())
            self.jax_engine = JaxEngine(architecture, checkpoint, plan.precision, plan.shards)
        except Unsupported as reason:
            cause = f"{source.name}: the JAX decoder does not implement {reason}"
            if find_spec("torch") is None:
                raise InputError(f"{cause}. Install PyTorch (the `torch` extra).") from None
            logger.warning("%s, so PyTorch runs it.", cause)
            source, plan = source.with_weights(), usual_plan(precision, shards)
        self.source, self.precision, self._shards = source, plan.precision, plan.shards
        self.pack_tokens, self.pack_rows = plan.pack_tokens, plan.pack_rows
        fastest_int8 = (precision, self.precision, self._shards) == ("fastest", "int8", 1)
        if self.jax_engine and on_cpu and fastest_int8:
            rounded = RoundedWeights(cache_home() / "weights" / f"{source.identity}-{ROUNDING}")
            for weights in self.jax_engine.weights:
                weights.rounded = rounded

    @classmethod
    def load(
        cls,
        model: str | Path,
        *,
        revision: str | None = None,
        precision: Asked = "auto",
        shards: int | None = None,
        trust_remote_code: bool = False,
        layout: str = "answer",
        content: str = "",
    ) -> "Backbone":
        """Opens a hub id or a folder. Each block's weights are read when first needed.

        Args:
            model: A hub id, or a folder made by `save_pretrained`.
            revision: A hub branch, tag or commit.
            precision: Of the matrix products. `auto` is float32 on a CPU, else bfloat16, or int8
                where that does not fit. `fastest` may also be bfloat16 or int8 on a CPU.
            shards: Devices for each copy of the model. By default, the fewest that hold it.
            trust_remote_code: Whether to run Python code that comes with the model.
            layout: `answer` reads a trace as the model's own answer, `review` also questions it.
            content: An `Origin.content`. Another revision may then stand in for `revision`.
        """
        if precision not in (*get_args(Precision), "auto", "fastest"):
            raise InputError(f"precision is {precision!r}; choose from {get_args(Precision)}")
        refuse_forked()
        use_compile_cache()
        source = locate(model, revision, trust_remote_code, weights=False, content=content)
        config, encoder = load_layout(layout, source.folder, trust_remote_code)
        return cls(source, config, encoder, precision, shards, trust_remote_code)

    @property
    def origin(self) -> Origin:
        """What identifies this model's states."""
        source = self.source
        return Origin(
            source.name,
            self.blocks,
            self.width,
            source.identity,
            source.revision,
            self.precision,
            self.encoder.text_format,
            self.encoder.name,
            "" if source.revision else self.encoder.identity,  # A commit covers the tokenizer.
            source.content,
        )

    @property
    def group(self) -> ProcessGroup:
        """The processes that hold this copy of the model, and so must run the same traces."""
        return self.jax_engine.group if self.jax_engine else ProcessGroup()

    @cached_property
    def _engine(self) -> Engine:
        return self.jax_engine or self._torch_engine(random=False)

    @cached_property
    def _random_engine(self) -> Engine:
        if self.jax_engine is None:
            return self._torch_engine(random=True)
        weights = RandomCheckpoint(self.source.weight_files())
        return JaxEngine(self.jax_engine.architecture, weights, self.precision, self._shards)

    def _torch_engine(self, random: bool) -> Engine:
        from georeason_jax.backbone.torch_engine import TorchEngine

        folder = self.source.folder
        return TorchEngine(folder, self._config, self.precision, self._remote_code, random)

    def step_states(
        self, traces: Sequence[Trace], block: int | None = None, pooling: str = "mean"
    ) -> list[np.ndarray]:
        """One `(steps, width)` array per trace: the residual stream after `block` (Eq. 1).

        Blocks count from 1; the default is the last, before the final norm.
        """
        key = f"{pooling}@{self.blocks if block is None else block}"
        return [result[key][1:] for result in self.extract(traces, [key])]

    def extract(self, traces: Sequence[Trace], columns: Sequence[str | Readout]) -> list[Columns]:
        """Any readouts in one pass, by key, each `(1 + steps, width)` with the prompt in row 0."""
        traces = list(traces)
        results = dict(self.run(self._encode_ahead(traces), columns))
        for index, trace in enumerate(traces):
            check_finite(results[index], trace)
        return [results[index] for index in range(len(traces))]

    def _windows(self, traces: Iterable[T]) -> Iterator[list[T]]:
        """An accelerator's first window is short, so that it soon has work."""
        traces = iter(traces)
        yield from islice(windows(traces, _FIRST_WINDOW), bool(self.pack_rows))
        yield from windows(traces, WINDOW)

    def _encode_ahead(self, traces: Sequence[Trace]) -> Iterator[Encoded]:
        """`encode` in a thread that outruns the model, so that a refusal still comes early."""
        pool = ThreadPoolExecutor(1)
        try:
            parts = self._windows(range(len(traces)))
            ahead = deque(pool.submit(self.encode, traces[p[0] : p[-1] + 1], p[0]) for p in parts)
            while ahead:
                for done in filter(Future.done, ahead):
                    done.result()
                yield from ahead.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def tokenise(self, traces: Iterable[Trace]) -> Iterator[Encoded]:
        """Each trace's tokens, however many they are."""
        # The tokenizer frees the interpreter, so another window is prepared meanwhile.
        with ThreadPoolExecutor(2) as pool:
            ahead: deque[Future[list[Encoded]]] = deque()
            for window in windows(traces, _FIRST_WINDOW):
                ahead.append(pool.submit(self.encoder.encode, window))
                if len(ahead) > 2:
                    yield from ahead.popleft().result()
            for last in ahead:
                yield from last.result()

    def encode(self, traces: Sequence[Trace], first: int = 0) -> list[Encoded]:
        """Tokenises traces numbered from `first`, and refuses any that the model cannot read."""
        encoded = list(self.tokenise(traces))
        for index, (trace, tokens) in enumerate(zip(traces, encoded, strict=True), first):
            if problem := self.cannot_read(tokens):
                raise InputError(f"{describe(trace, index)}: {problem}")
        return encoded

    def cannot_read(self, trace: Encoded) -> str | None:
        """Why the model cannot read this trace, if it cannot."""
        longest = len(trace.tokens) + max(map(len, self.encoder.branches.values()), default=0)
        if self.context is not None and longest > self.context:
            return (
                f"it has {longest:,} tokens and {self.source.name} reads at most "
                f"{self.context:,}; shorten it or use a model with a longer context"
            )
        if trace.tokens.max() >= self._vocabulary:
            return f"the tokenizer gave a token that {self.source.name} has no embedding for"
        return None

    def expect_one_pack(self) -> None:
        """Lets the next pack drop each block's weights after use, which saves time and memory.

        If more packs follow, the weights are read again and kept.
        """
        for weights in self.jax_engine.weights if self.jax_engine else ():
            weights.keep = False

    def run(
        self,
        traces: Iterable[Encoded],
        columns: Sequence[str | Readout],
        advance: Callable[[float], None] = lambda tokens: None,
    ) -> Iterator[tuple[int, Columns]]:
        """Yields each trace's index and columns as its pack finishes, in no fixed order.

        `advance` is told between blocks how many tokens' worth of work was just done. It may
        raise to end the pass, or run another.
        """
        refuse_forked()
        readouts = self.readouts(columns)
        branches, engine, passes = self.branches(readouts), self._engine, _passes(readouts)
        waiting: deque[tuple[dict[int, Encoded], list[Any], dict[str, jax.Array]]] = deque()

        def finish() -> Iterator[tuple[int, Columns]]:
            members, trace_slots, pending = waiting.popleft()
            values = jax.device_get(pending)
            for (index, trace), slots in zip(members.items(), trace_slots, strict=True):
                yield index, trace_rows(readouts, values, slots, trace)

        for members, pack in self._packs(traces, branches):
            pending: dict[str, jax.Array] = {}
            size = sum(len(trace.tokens) for trace in members.values()) / max(len(passes), 1)
            with self._lock:  # Hooks and weights that load on demand belong to one thread.
                for some in passes:
                    runner = self._random_engine if some[0].random else engine
                    needs = self.needs(some)._replace(after_block=partial(_told, advance, size))
                    pending |= runner.gather(self.apply(some, runner.run(pack, needs)))
                for weights in self.jax_engine.weights if self.jax_engine else ():
                    weights.keep = True  # Only the first pack is spared.
            waiting.append((members, pack.trace_slots, jax.copy_to_host_async(pending)))
            # Keeping packs queued lets the host plan and write while the devices work.
            if len(waiting) > engine.replicas * (2 if self.pack_rows else 1):
                yield from finish()
        while waiting:
            yield from finish()

    def _packs(
        self, traces: Iterable[Encoded], branches: Branches
    ) -> Iterator[tuple[dict[int, Encoded], Pack]]:
        start = 0
        for window in self._windows(traces):
            plans: Iterable[tuple[list[int], Grid | None]]
            if not self._engine.shares_prefixes:
                plans = (([index], None) for index in range(len(window)))
            elif rows := self.pack_rows:
                plans = plan_grids(window, self.pack_tokens // rows, rows, branches)
            else:
                plans = ((each, None) for each in plan_packs(window, self.pack_tokens, branches))
            for members, grid in plans:
                pack = make_pack([window[index] for index in members], branches, self._fine, grid)
                yield {start + index: window[index] for index in members}, pack
            start += len(window)

    def apply(self, readouts: Sequence[Readout], states: TokenStates) -> dict[str, jax.Array]:
        """Each readout `(slots, width)` of an engine's states."""
        states = replace(
            states, numbers=self._numbers, values=self.encoder.values[: len(self._numbers)]
        )
        return {each.key: each(states) for each in readouts}

    def needs(self, readouts: Sequence[Readout]) -> Needs:
        return Needs.of(readouts, self._numbers)

    def branches(self, readouts: Sequence[Readout]) -> Branches:
        """The side branches that these readouts need."""
        needed = sorted({each.branch for each in readouts if each.branch})
        return {branch: self.encoder.ask(branch) for branch in needed}

    def gives(self, wanted: Readout) -> bool:
        """Whether the engine and the layout have what this readout reads."""
        has_decoder = self.jax_engine is not None or not (wanted.reads_attention or wanted.skim)
        return has_decoder and (not wanted.branch or bool(self.encoder.branches))

    def readouts(self, columns: Sequence[str | Readout]) -> list[Readout]:
        """The readouts with these keys. Refuses any that this model cannot give."""
        readouts = [readout(each) for each in columns]
        for each in readouts:
            if each.block is not None and not 1 <= each.block <= self.blocks:
                raise InputError(f"{each.key}: {self.source.name} has blocks 1 to {self.blocks}")
            if not self.gives(each):
                needed = "review layout" if each.branch else "JAX decoder"
                raise InputError(f"{each.key} needs the {needed}")
            if each.skim and not (each.block or 0) <= each.skim < self.blocks:
                raise InputError(f"{each.key}: `after` must be from its block to {self.blocks - 1}")
        return readouts


def _told(advance: Callable[[float], None], tokens: float, share: float) -> None:
    advance(tokens * share)


def _passes(readouts: Sequence[Readout]) -> list[list[Readout]]:
    """The readouts, in groups that one pass can serve."""
    groups = defaultdict(list)
    for each in readouts:
        # A pass that skims serves all that read no later block.
        last = max(other.skim or 0 for other in readouts if other.random == each.random)
        served = not each.reads_logits and (each.block or 0) <= last
        groups[each.random, last if served else each.skim or 0].append(each)
    return list(groups.values())


def describe(trace: Trace, index: int | None = None) -> str:
    """Names a trace in a message."""
    name = repr(trace.id) if trace.id or index is None else str(index + 1)
    return f"{trace.source}: trace {name}" if trace.source else f"trace {name}"


def not_finite(columns: Columns) -> str | None:
    """What is wrong, if a value is NaN or infinite."""
    bad = [name for name, values in columns.items() if not np.isfinite(values).all()]
    return f"{bad[0]} is not finite; check the weights, or use float32" if bad else None


def check_finite(columns: Columns, trace: Trace) -> None:
    if problem := not_finite(columns):
        raise InputError(f"{describe(trace)}: {problem}")
