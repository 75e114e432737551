"""What all detectors share: the `Head` protocol, step labels and input scaling."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from georeason_jax.core.data import Batch, StepData
from georeason_jax.core.runtime import replicated
from georeason_jax.core.trace import Label
from georeason_jax.metrics import Scores, auroc, step_labels

Arrays = dict[str, Any]  # Nested dictionaries of arrays.


class Head(Protocol):
    """States in, scores out. A head is a frozen dataclass of JSON values and `arrays`."""

    @property
    def columns(self) -> Sequence[str]:
        """What it reads of each trace."""

    @property
    def needs_labels(self) -> bool:
        """Whether it reads the labels of the traces that it scores."""

    def scores(self, data: StepData) -> Scores: ...


class Split(NamedTuple):
    """What fitting may see. It never holds test traces."""

    train: StepData
    validation: StepData

    def apply(self, change: Callable[[StepData], StepData]) -> "Split":
        return Split(change(self.train), change(self.validation))


def wrong_steps(trace: Batch) -> jax.Array:
    """`(steps,)`: true at the first error and after it (Eq. 2)."""
    return trace.mask & (trace.label >= 0) & (jnp.arange(len(trace.mask)) >= trace.label)


def labelled_steps(trace: Batch) -> jax.Array:
    """`(steps,)`: true at real steps of a trace with step labels."""
    return trace.mask & (trace.label >= Label.CLEAN)


def correct_steps(trace: Batch) -> jax.Array:
    return labelled_steps(trace) & ~wrong_steps(trace)


def crossing_scores(values: np.ndarray, data: StepData) -> Scores:
    """Scores for the first-crossing rule (Eq. 11)."""
    return Scores(values, values, data.lengths)


def probabilities(logits: np.ndarray) -> np.ndarray:
    """In float64, where confident steps do not all round to 1."""
    # SciPy's `expit` would add its import to the start of every scoring command.
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


def step_auroc(values: np.ndarray, data: StepData) -> float:
    """AUROC over all steps of traces with step labels."""
    return auroc(values, step_labels(data.lengths, data.labels))


@partial(jax.jit, static_argnums=(0, 1))
def _per_trace(model: Any, method: str, arrays: Arrays, batch: Batch) -> Any:
    return jax.vmap(partial(getattr(model, method), arrays))(batch)


def apply(
    model: Any, method: str, arrays: Arrays, data: StepData, columns: Sequence[str]
) -> np.ndarray:
    """Runs `model.method(arrays, trace)` on every trace, and returns `(all steps, ...)`.

    The method goes by name because bound methods of equal models differ, and would recompile.
    """
    arrays = jax.device_put(arrays, replicated())
    return data.map(partial(_per_trace, model, method, arrays), columns)


def each_trace(
    model: Any, method: str, arrays: Arrays, data: StepData, columns: Sequence[str]
) -> Iterator[tuple[int, np.ndarray]]:
    """`apply` for wide results: yields each trace's index and `(steps, ...)`, in no fixed order."""
    arrays, groups = jax.device_put(arrays, replicated()), data.plan()
    for members, batch in zip(groups, data.batches(columns, groups), strict=True):
        values = np.asarray(_per_trace(model, method, arrays, batch))
        for index, trace in zip(members.tolist(), values, strict=False):
            yield index, trace[: data.lengths[index]]


def with_column(data: StepData, name: str, values: np.ndarray) -> StepData:
    """Adds a column from `(all steps, width)` values. Its prompt rows are zero."""
    stops = np.cumsum(data.lengths)
    places = np.zeros((data.rows.max() + 1, 2), int)
    places[data.rows] = np.stack([stops - data.lengths, stops], axis=1)
    prompt = np.zeros_like(values[:1])

    def read(wanted: str, row: int) -> np.ndarray:
        if wanted != name:
            return data.read(wanted, row)
        return np.concatenate([prompt, values[slice(*places[row])]])

    return replace(data, read=read)


def fit_scaler(chunks: Iterable[np.ndarray]) -> Arrays:
    """The mean and standard deviation of `(rows, width)` chunks. Constant columns keep scale 1."""
    count, total, squares, anchor = 0, 0.0, 0.0, None
    for chunk in chunks:
        anchor = chunk[0].astype(np.float64) if anchor is None else anchor
        shifted = chunk - anchor
        count += len(chunk)
        total, squares = total + shifted.sum(axis=0), squares + np.square(shifted).sum(axis=0)
    assert anchor is not None
    deviation = np.sqrt(np.maximum(squares / count - np.square(total / count), 0))
    scale = np.where(deviation > 1e-6 * (1e-6 + np.abs(anchor)), deviation, 1)
    return {"mean": np.float32(anchor + total / count), "scale": np.float32(scale)}


def column_scaler(data: StepData, name: str) -> Arrays:
    return fit_scaler(data.read(name, row)[1:] for row in data.rows.tolist())


def standardise(scaler: Arrays, x: Any) -> Any:
    """Z-scores `(rows, width)`."""
    return (x - scaler["mean"][None]) / scaler["scale"][None]
