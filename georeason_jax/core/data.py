"""Step states as detectors see them: a few numbers a trace, and columns read on demand."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any

import numpy as np

from georeason_jax.core.trace import Label, Trace

# Columns that need no model: token counts, of width 1, and hashed word counts.
TOKENS, WORDS = "tokens", "words"
# For each token of the steps, its `[start, stop)` in characters from the end of its step.
OFFSETS = "characters"
# Columns that a detector made: a summary of its step risks, and its targets for a student.
RISKS, TARGETS = "risks", "teacher"
TEXT = "text"  # In place of a column, for evidence that reads `StepData.traces`.


def of_the_model(columns: Iterable[str]) -> list[str]:
    """The distinct columns that are readouts."""
    return [name for name in dict.fromkeys(columns) if name not in (TOKENS, WORDS, RISKS, TEXT)]


@dataclass(frozen=True)
class Origin:
    """The model that states came from. States of different origins are not comparable.

    Attributes:
        model: Its hub id or folder, or a description for states exported elsewhere.
        weights: Its hub commit, or a digest of its files. Empty when not known.
        text_format: The text around a prompt and its steps.
        tokenizer: A digest of a folder's tokenizer or, for vLLM's exports, the model that has it.
        content: A digest of its config, weights and tokenizer, which every copy of them shares.
    """

    model: str
    blocks: int
    width: int
    weights: str = ""
    revision: str | None = None
    precision: str = ""
    text_format: str = ""
    layout: str = "answer"
    tokenizer: str = ""
    content: str = ""


@dataclass(frozen=True)
class StepData:
    """A set of traces and their columns. Only a few numbers a trace are held in memory.

    Attributes:
        read: Gives a column `(1 + steps, width)` of the trace with this row number.
        rows: `(traces,)` row numbers, which survive `take`.
        lengths: `(traces,)` step counts.
        labels: `(traces,)` step indices or `Label`s.
        problems: `(traces,)` keys; traces with one key share a split.
        sources: `(traces,)` dataset names.
        extra: `(traces,)`, true where a trace may train weights but must tune nothing.
        text: Gives the trace with this row number, without its blank steps.
    """

    read: Callable[[str, int], np.ndarray] = field(repr=False)
    rows: np.ndarray
    lengths: np.ndarray
    labels: np.ndarray
    problems: np.ndarray
    sources: np.ndarray
    extra: np.ndarray
    text: Callable[[int], Trace] = field(default=().__getitem__, repr=False)

    @classmethod
    def of(
        cls, traces: Sequence[dict[str, np.ndarray]], labels: Any = None, text: Sequence[Trace] = ()
    ) -> "StepData":
        """Wraps columns that are already in memory. Each trace is its own problem."""
        rows = np.arange(len(traces))
        return cls(
            lambda name, row: traces[row][name],
            rows,
            np.array([len(trace.get(TOKENS, next(iter(trace.values())))) - 1 for trace in traces]),
            np.full(len(rows), Label.UNKNOWN) if labels is None else np.asarray(labels),
            rows.astype(str),
            np.full(len(rows), ""),
            np.zeros(len(rows), bool),
            text.__getitem__,
        )

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, which: np.ndarray) -> "StepData":
        """The traces at these indices, or under this mask."""
        return replace(self, **{name: getattr(self, name)[which] for name in _PER_TRACE})

    @property
    def traces(self) -> list[Trace]:
        return list(map(self.text, self.rows.tolist()))

    def unlabelled(self) -> "StepData":
        labels = np.full(len(self), Label.UNKNOWN)
        return replace(self, labels=labels, text=cache(lambda row: self.text(row).unlabelled()))

    def with_step_labels(self) -> "StepData":
        """The traces whose every step is known to be right or wrong."""
        return self.take(self.labels >= Label.CLEAN)

    def width(self, name: str) -> int:
        return self.read(name, self.rows[0]).shape[1]

    def steps(self, name: str, row: int) -> np.ndarray:
        """`read`, without the prompt's row."""
        return self.read(name, row)[1:]

    def matrix(self, name: str) -> np.ndarray:
        """`(all steps, width)`: every trace's steps, end to end."""
        return np.concatenate([self.steps(name, row) for row in self.rows.tolist()], dtype="f")

    def parts(self, steps: int = 1000) -> Iterator["StepData"]:
        """Runs of traces with about this many steps, whose matrices are small enough to copy."""
        part = (np.cumsum(self.lengths) - 1) // steps
        return map(self.take, np.split(np.arange(len(self)), np.flatnonzero(np.diff(part)) + 1))


_PER_TRACE = [each.name for each in fields(StepData)][1:-1]


def concatenate(parts: Sequence[StepData]) -> StepData:
    """One set from several, which may be read from different places."""
    arrays = (np.concatenate([getattr(part, name) for part in parts]) for name in _PER_TRACE)
    rows = next(arrays).tolist()
    owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts]).tolist()
    return StepData(
        lambda name, row: parts[owners[row]].read(name, rows[row]),
        np.arange(len(rows)),
        **dict(zip(_PER_TRACE[1:], arrays, strict=True)),
        text=lambda row: parts[owners[row]].text(rows[row]),
    )
