"""`States`: traces with their step states, wherever those come from."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from georeason_jax.core.data import WORDS, Origin, StepData
from georeason_jax.core.trace import Trace

_SMALL = 1 << 25  # Numbers in a column.


@dataclass(frozen=True)
class States:
    """Traces with their step states.

    Attributes:
        traces: As the user gave them. `data` has a row for each, without its blank steps.
        columns: What `data` can read, beside token counts.
        keys: Each trace's key in the store, if the states are in one.
        skipped: Indices of the traces that were asked for, and left out as too long.
    """

    traces: Sequence[Trace]
    data: StepData
    origin: Origin
    columns: Sequence[str]
    keys: np.ndarray = field(default_factory=lambda: np.empty(0))
    skipped: Sequence[int] = ()

    @property
    def small(self) -> bool:
        """Whether several copies of a few columns fit in memory with ease."""
        return int(self.data.lengths.sum()) * max(self.origin.width, 1024) <= _SMALL

    def with_extra_marked(self, own: int) -> StepData:
        """The data, in which all but the first `own` traces that were asked for are extra."""
        own -= sum(index < own for index in self.skipped)
        return replace(self.data, extra=np.arange(len(self.data)) >= own)


class TokenCounts:
    """Many traces' `tokens` columns, end to end in one array."""

    def __init__(self, counts: Iterable[Any] = ()) -> None:
        self._values, self._edges = array("f"), array("q", [0])
        for each in counts:
            self.append(each)

    def append(self, counts: Any) -> None:
        self._values.frombytes(np.asarray(counts, np.float32).tobytes())
        self._edges.append(len(self._values))

    def __getitem__(self, row: int) -> np.ndarray:
        return np.array(self._values[self._edges[row] : self._edges[row + 1]])[:, None]


@cache
def _word_hasher() -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    return HashingVectorizer(
        n_features=4096, token_pattern=r"\w+|\S", alternate_sign=False, norm=None, dtype=np.float32
    )


def step_data(traces: Sequence[Trace], read: Callable[[str, int], np.ndarray]) -> StepData:
    """What detectors may know of the traces, with blank steps left out."""
    lengths, labels = np.zeros((2, len(traces)), int)
    problems, sources = np.zeros(len(traces), "U16"), np.zeros(len(traces), object)
    names: dict[str, str] = {}
    for row, trace in enumerate(each.without_blanks() for each in traces):
        lengths[row], labels[row], problems[row] = len(trace.steps), trace.label, trace.problem_key
        sources[row] = names.setdefault(trace.source, trace.source)

    @lru_cache(maxsize=1 << 14)
    def words(row: int) -> Any:
        trace = traces[row].without_blanks()
        return _word_hasher().transform([trace.prompt, *trace.steps])

    return StepData(
        lambda name, row: words(row).toarray() if name == WORDS else read(name, row),
        np.arange(len(traces)),
        lengths,
        labels,
        problems,
        sources,
        np.zeros(len(traces), bool),
        lambda row: traces[row].without_blanks(),
    )
