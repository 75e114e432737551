"""`Backbone`: a language model that turns traces into step states."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, get_args

import jax
import numpy as np

from georeason_jax.backbone.architecture import Unsupported, context_length, read_architecture
from georeason_jax.backbone.engine import Engine, JaxEngine, shards_needed
from georeason_jax.backbone.linear import Precision
from georeason_jax.backbone.packing import make_pack, plan_packs
from georeason_jax.backbone.source import Source, locate
from georeason_jax.backbone.tokens import Encoded, Encoder
from georeason_jax.backbone.weights import Checkpoint
from georeason_jax.core.columns import (
    ATTENTION,
    DOUBT,
    WHOLE_MODEL,
    Pooling,
    block_of,
    column,
    kind_of,
)
from georeason_jax.core.data import Origin
from georeason_jax.core.errors import InputError
from georeason_jax.core.runtime import Team, use_compile_cache
from georeason_jax.core.spool import windows
from georeason_jax.core.trace import Trace

logger = logging.getLogger(__name__)

Columns = dict[str, np.ndarray]
# Packs are planned this many traces at a time, which bounds memory and planning time.
WINDOW = 512


class Backbone:
    """A causal language model, read for its hidden states. Make one with `Backbone.load`.

    Attributes:
        blocks: The number of transformer blocks.
        width: The size of a hidden state.
        context: The most tokens that a trace may have, or None.
        pack_tokens: How many tokens go through the model at once.
    """

    def __init__(
        self,
        source: Source,
        config: Any,
        encoder: Encoder,
        precision: Precision,
        shards: int | None,
        remote_code: bool,
    ) -> None:
        self.source, self.encoder, self.precision = source, encoder, precision
        text = config.get_text_config()
        self.blocks: int = text.num_hidden_layers
        self.width: int = text.hidden_size
        self.context = context_length(text)
        # On a CPU, larger packs are no faster, and their buffers are paged in afresh on every call.
        self.pack_tokens = 1024 if jax.default_backend() == "cpu" else 16384
        self._vocabulary, self._remote_code = text.vocab_size, remote_code
        self._numbers = encoder.numbers[encoder.numbers < self._vocabulary]
        self.jax_engine: JaxEngine | None = None
        try:
            if remote_code and getattr(config, "auto_map", None):
                raise Unsupported("the model's own code")
            architecture = read_architecture(config.to_dict())
            checkpoint = Checkpoint(source.weight_files())
            shards = shards or shards_needed(checkpoint.bytes, precision)
            self.jax_engine = JaxEngine(architecture, checkpoint, self._numbers, precision, shards)
        except Unsupported as reason:
            cause = f"{source.name}: the JAX decoder does not implement {reason}"
            if find_spec("torch") is None:
                raise InputError(f"{cause}. Install PyTorch (the `torch` extra).") from None
            logger.warning("%s, so PyTorch runs it.", cause)

    @classmethod
    def load(
        cls,
        model: str | Path,
        *,
        revision: str | None = None,
        precision: Precision | Literal["auto"] = "auto",
        shards: int | None = None,
        trust_remote_code: bool = False,
    ) -> "Backbone":
        """Opens a hub id or a folder. Each block's weights are read when first needed.

        Args:
            model: A hub id, or a folder made by `save_pretrained`.
            revision: A hub branch, tag or commit.
            precision: Of the matrix products. `auto` is float32 on a CPU, else bfloat16.
            shards: Devices for each copy of the model. By default, the fewest that hold it.
            trust_remote_code: Whether to run Python code that comes with the model.
        """
        if precision == "auto":
            precision = "float32" if jax.default_backend() == "cpu" else "bfloat16"
        if precision not in get_args(Precision):
            raise InputError(f"precision is {precision!r}; choose from {get_args(Precision)}")
        use_compile_cache()
        source = locate(model, revision, trust_remote_code)

        from transformers import AutoConfig, AutoTokenizer

        try:
            config = AutoConfig.from_pretrained(source.folder, trust_remote_code=trust_remote_code)
            tokenizer = AutoTokenizer.from_pretrained(
                source.folder, config=config, trust_remote_code=trust_remote_code
            )
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"cannot read the config or tokenizer of {model}: {error}") from error
        if not tokenizer.is_fast or not tokenizer("a", add_special_tokens=False)["input_ids"]:
            raise InputError(f"{model} has no usable tokenizer.json; save the tokenizer beside it")
        return cls(source, config, Encoder(tokenizer), precision, shards, trust_remote_code)

    @cached_property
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
        )

    @property
    def team(self) -> Team:
        """The processes that hold this copy of the model, and so must run the same traces."""
        return self.jax_engine.team if self.jax_engine else Team()

    @cached_property
    def _engine(self) -> Engine:
        if self.jax_engine is not None:
            return self.jax_engine
        from georeason_jax.backbone.torch_engine import TorchEngine

        return TorchEngine(
            self.source.folder, self.blocks, self._numbers, self.precision, self._remote_code
        )

    def step_states(
        self, traces: Sequence[Trace], block: int | None = None, pooling: Pooling = "mean"
    ) -> list[np.ndarray]:
        """One `(steps, width)` array per trace: the residual stream after `block` (Eq. 1).

        Blocks count from 1; the default is the last, before the final norm.
        """
        name = column(pooling, self.blocks if block is None else block)
        return [result[name][1:] for result in self.extract(traces, [name])]

    def extract(self, traces: Sequence[Trace], columns: Sequence[str]) -> list[Columns]:
        """Any columns in one pass, each `(1 + steps, width)` with the prompt in row 0."""
        traces = list(traces)
        results = dict(self.run(self.encode(traces), columns))
        for index, trace in enumerate(traces):
            check_finite(results[index], trace)
        return [results[index] for index in range(len(traces))]

    def tokenise(self, traces: Iterable[Trace]) -> Iterator[Encoded]:
        """Each trace's tokens, however many they are."""
        for window in windows(traces, WINDOW):
            yield from self.encoder.encode(window)

    def encode(self, traces: Sequence[Trace]) -> list[Encoded]:
        """Tokenises the traces, and refuses any that the model cannot read to its end."""
        encoded = list(self.tokenise(traces))
        for index, (trace, tokens) in enumerate(zip(traces, encoded, strict=True)):
            if problem := self.cannot_read(tokens):
                raise InputError(f"{describe(trace, index)}: {problem}")
        return encoded

    def cannot_read(self, trace: Encoded) -> str | None:
        """Why the model cannot read this trace, if it cannot."""
        if self.context is not None and len(trace.tokens) > self.context:
            return (
                f"it has {len(trace.tokens):,} tokens and {self.source.name} reads at most "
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
        self, traces: Sequence[Encoded], columns: Sequence[str]
    ) -> Iterator[tuple[int, Columns]]:
        """Yields each trace's index and columns as its pack finishes, in no fixed order."""
        self.check_columns(columns)
        waiting: deque[tuple[list[int], list[np.ndarray], dict[str, jax.Array]]] = deque()

        def finish() -> Iterator[tuple[int, Columns]]:
            members, trace_slots, pending = waiting.popleft()
            pooled = jax.device_get(pending)
            for index, slots in zip(members, trace_slots, strict=True):
                yield index, {name: values[slots] for name, values in pooled.items()}

        for start in range(0, len(traces), WINDOW):
            window = traces[start : start + WINDOW]
            for members in plan_packs(window, self.pack_tokens):
                pack = make_pack([window[index] for index in members])
                members = [start + index for index in members]
                waiting.append((members, pack.trace_slots, self._engine.run(pack, columns)))
                # Keeping a pack queued lets the caller write while the devices work.
                if len(waiting) > self._engine.replicas:
                    yield from finish()
        while waiting:
            yield from finish()

    def check_columns(self, columns: Sequence[str]) -> None:
        """Refuses columns that this model cannot give."""
        for name in set(columns) - set(WHOLE_MODEL):
            if kind_of(name) not in (*get_args(Pooling), ATTENTION, DOUBT):
                raise InputError(f"unknown pooling in {name!r}; choose from {get_args(Pooling)}")
            if not 1 <= (block_of(name) or 0) <= self.blocks:
                raise InputError(f"{name}: {self.source.name} has blocks 1 to {self.blocks}")
            if kind_of(name) == ATTENTION and self.jax_engine is None:
                raise InputError("LLM-Check needs the JAX decoder; leave llm_check out")


def describe(trace: Trace, index: int | None = None) -> str:
    """Names a trace in a message."""
    name = repr(trace.id) if trace.id or index is None else str(index + 1)
    return f"{trace.source}: trace {name}" if trace.source else f"trace {name}"


def check_finite(columns: Columns, trace: Trace) -> None:
    for name, values in columns.items():
        if not np.isfinite(values).all():
            raise InputError(
                f"{describe(trace)}: {name} is not finite; check the weights, or use float32"
            )
