"""Step states as detectors see them: read on demand, in padded batches of a few shapes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from georeason_jax.core.runtime import data_sharding
from georeason_jax.core.shapes import power_of_two
from georeason_jax.core.spool import scratch_array
from georeason_jax.core.trace import Label

# Columns that need no model: token counts, of width 1, and hashed word counts.
TOKENS, WORDS = "tokens", "words"
STEPS_PER_BATCH = 256

T = TypeVar("T")


@dataclass(frozen=True)
class Origin:
    """The model that states came from. States of different origins are not comparable.

    Attributes:
        model: Its hub id or folder, or a description for states exported elsewhere.
        weights: Its hub commit, or a digest of its files. Empty when not known.
        text_format: The text around a prompt and its steps.
    """

    model: str
    blocks: int
    width: int
    weights: str = ""
    revision: str | None = None
    precision: str = ""
    text_format: str = ""


class Batch(NamedTuple):
    """Whole traces, zero-padded. A leaf's first axis is the trace; `vmap` gives one trace."""

    columns: dict[str, Any]  # (traces, 1 + steps, width), with the prompt in row 0
    mask: Any  # (traces, steps)
    label: Any  # (traces,): a step index or a `Label`


@dataclass(frozen=True)
class StepData:
    """A set of traces, without their text. Only a few numbers a trace are held in memory.

    Attributes:
        read: Gives a column `(1 + steps, width)` of the trace with this row number.
        rows: `(traces,)` row numbers, which survive `take`.
        lengths: `(traces,)` step counts.
        labels: `(traces,)` step indices or `Label`s.
        problems: `(traces,)` keys; traces with one key share a split.
        sources: `(traces,)` dataset names.
    """

    read: Callable[[str, int], np.ndarray] = field(repr=False)
    rows: np.ndarray
    lengths: np.ndarray
    labels: np.ndarray
    problems: np.ndarray
    sources: np.ndarray

    @classmethod
    def of(cls, traces: Sequence[dict[str, np.ndarray]], labels: Any = None) -> "StepData":
        """Wraps columns that are already in memory. Each trace is its own problem."""
        rows = np.arange(len(traces))
        return cls(
            lambda name, row: traces[row][name],
            rows,
            np.array([len(next(iter(trace.values()))) - 1 for trace in traces]),
            np.full(len(rows), Label.UNKNOWN) if labels is None else np.asarray(labels),
            rows.astype(str),
            np.full(len(rows), ""),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, which: np.ndarray) -> "StepData":
        """The traces at these indices, or under this mask."""
        arrays = (self.rows, self.lengths, self.labels, self.problems, self.sources)
        return StepData(self.read, *(array[which] for array in arrays))

    def unlabelled(self) -> "StepData":
        return replace(self, labels=np.full(len(self), Label.UNKNOWN))

    def with_step_labels(self) -> "StepData":
        """The traces whose every step is known to be right or wrong."""
        return self.take(self.labels >= Label.CLEAN)

    def width(self, name: str) -> int:
        return self.read(name, self.rows[0]).shape[1]

    def plan(self, size: int = STEPS_PER_BATCH, seed: Any = None) -> list[np.ndarray]:
        """Groups trace indices by padded length, so that a long trace pads no short one.

        With a seed, the groups and their order are shuffled.
        """
        rng = np.random.default_rng(seed)
        order = np.arange(len(self)) if seed is None else rng.permutation(len(self))
        padded = np.maximum(4, 2 ** np.ceil(np.log2(self.lengths[order])).astype(int))
        groups = []
        for steps in np.unique(padded):
            members, height = order[padded == steps], max(1, size // steps)
            groups += np.split(members, range(height, len(members), height))
        return groups if seed is None else [groups[i] for i in rng.permutation(len(groups))]

    def batch(
        self, members: np.ndarray, names: Iterable[str], size: int = STEPS_PER_BATCH
    ) -> Batch:
        """One group of `plan`, on the host. Its height is a multiple of the device count."""
        steps = power_of_two(int(self.lengths[members].max()), 4)
        devices = jax.local_device_count()
        height = -(-max(len(members), size // steps) // devices) * devices
        columns = {}
        for name in names:
            parts = [self.read(name, row) for row in self.rows[members].tolist()]
            columns[name] = np.zeros((height, 1 + steps, parts[0].shape[1]), np.float32)
            for place, part in zip(columns[name], parts, strict=False):
                place[: len(part)] = part
        lengths, label = np.zeros(height, int), np.full(height, Label.UNKNOWN, np.int32)
        lengths[: len(members)], label[: len(members)] = self.lengths[members], self.labels[members]
        return Batch(columns, np.arange(steps) < lengths[:, None], label)

    def batches(
        self,
        names: Sequence[str],
        groups: list[np.ndarray] | None = None,
        size: int = STEPS_PER_BATCH,
    ) -> Iterator[Batch]:
        """Batches split over the local devices. The next is read while this one is used."""
        sharding = data_sharding()
        return prefetch(
            lambda members: jax.device_put(self.batch(members, names, size), sharding),
            self.plan(size) if groups is None else groups,
        )

    def map(self, function: Callable[[Batch], Any], names: Sequence[str]) -> np.ndarray:
        """Applies a function that gives `(traces, steps, ...)`, and returns `(all steps, ...)`."""
        starts, result, groups = np.cumsum(self.lengths) - self.lengths, None, self.plan()
        for members, batch in zip(groups, self.batches(names, groups), strict=True):
            values = np.asarray(function(batch))[: len(members)]
            if result is None:
                result = scratch_array((int(self.lengths.sum()), *values.shape[2:]), values.dtype)
            steps = np.arange(values.shape[1])
            real = steps < self.lengths[members, None]
            result[(starts[members, None] + steps)[real]] = values[real]
        return np.empty(0) if result is None else result


def concatenate(parts: Sequence[StepData]) -> StepData:
    """One set from several, which may be read from different places."""
    reads, rows = [part.read for part in parts], np.concatenate([part.rows for part in parts])
    owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    fields = ("lengths", "labels", "problems", "sources")
    return StepData(
        lambda name, row: reads[owners[row]](name, int(rows[row])),
        np.arange(len(owners)),
        *(np.concatenate([getattr(part, name) for part in parts]) for name in fields),
    )


def prefetch(make: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
    """`map(make, items)`, one item ahead on another thread."""
    with ThreadPoolExecutor(1) as pool:
        ahead = None
        for item in items:
            current, ahead = ahead, pool.submit(make, item)
            if current is not None:
                yield current.result()
        if ahead is not None:
            yield ahead.result()
