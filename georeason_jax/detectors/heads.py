"""What all detectors share: the `Head` protocol, step labels and input scaling."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol, TypedDict, TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np

from georeason_jax.core.batches import STEPS_PER_BATCH, Batch, make_batch, plan_batches
from georeason_jax.core.data import StepData
from georeason_jax.core.runtime import one_behind, placed, quick_jit
from georeason_jax.core.spool import scratch_array, slices
from georeason_jax.core.trace import Label
from georeason_jax.geometry import Moments
from georeason_jax.geometry.passes import CHUNK_ROWS, padded_rows
from georeason_jax.metrics import Scores, auroc, step_labels
from georeason_jax.metrics.scores import starts

Model = TypeVar("Model")
Params = TypeVar("Params")
PARTS: dict[str, type["Part"]] = {}


class Part:
    """A frozen dataclass that is saved by its class's name, and its module's if it is a user's.

    Its fields are JSON values, tuples and other parts, and `arrays`, nested dictionaries of arrays.
    """

    def __init_subclass__(cls) -> None:
        PARTS[cls.saved_name()] = cls

    @classmethod
    def saved_name(cls) -> str:
        built_in = cls.__module__.startswith("georeason_jax.")
        return cls.__name__ if built_in else f"{cls.__module__}.{cls.__name__}"


class Head(Protocol):
    """A `Part` that turns states into scores."""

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


class Scaler(TypedDict):
    mean: Any  # (width,)
    scale: Any  # (width,)


def wrong_steps(trace: Batch) -> jax.Array:
    """`(steps,)`: true at the first error and after it (Eq. 2)."""
    return trace.mask & (trace.label >= 0) & (jnp.arange(len(trace.mask)) >= trace.label)


def labelled_steps(trace: Batch) -> jax.Array:
    """`(steps,)`: true at real steps of a trace with step labels."""
    return trace.mask & (trace.label >= Label.CLEAN)


def correct_steps(trace: Batch) -> jax.Array:
    return labelled_steps(trace) & ~wrong_steps(trace)


def at_risk(data: StepData) -> np.ndarray:
    """`(traces,)`: how many steps each has, up to and including its first error."""
    return np.where(data.labels >= 0, data.labels + 1, data.lengths)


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


@partial(quick_jit, static_argnums=(0, 1))
def _per_trace(function: Any, model: Any, params: Any, batch: Batch) -> Any:
    return jax.vmap(partial(function, model, params))(batch)


def apply(
    function: Callable[[Model, Params, Batch], jax.Array],
    model: Model,
    params: Params,
    data: StepData,
    columns: Sequence[str],
) -> np.ndarray:
    """`function(model, params, trace)` on every trace, as one array `(all steps, ...)`.

    Equal models share a compiled program, which a bound method would not.
    """
    params, groups = placed(params), plan_batches(data)
    batches = (placed(make_batch(data, each, columns), split=True) for each in groups)
    outputs = one_behind(_per_trace(function, model, params, batch) for batch in batches)
    first, result = starts(data.lengths), np.empty(0)
    for (indices, length), values in zip(groups, map(np.asarray, outputs), strict=True):
        if not len(result):
            result = scratch_array((int(data.lengths.sum()), *values.shape[2:]), values.dtype)
        trace, step = np.nonzero(np.arange(length) < data.lengths[indices, None])
        result[first[indices][trace] + step] = values[trace, step]
    return result


@partial(quick_jit, static_argnums=(0, 1))
def _on_rows(function: Any, model: Any, params: Any, rows: jax.Array) -> Any:
    return function(model, params, rows)


def apply_to_rows(
    function: Callable[[Model, Params, jax.Array], jax.Array],
    model: Model,
    params: Params,
    matrices: Iterable[np.ndarray],
) -> np.ndarray:
    """`apply` for a function that treats each row alone, which needs only one shape."""
    params, counts, height = jax.device_put(params), [], STEPS_PER_BATCH

    def outputs() -> Iterator[jax.Array]:
        for rows in (matrix[part] for matrix in matrices for part in slices(len(matrix), height)):
            counts.append(len(rows))
            yield _on_rows(function, model, params, padded_rows(rows, height))

    return np.concatenate([each[: counts[i]] for i, each in enumerate(one_behind(outputs()))])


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


def fit_scaler(chunks: Iterable[np.ndarray]) -> Scaler:
    """The mean and standard deviation of `(rows, width)` chunks. Constant columns keep scale 1."""
    count, total, squares, anchor = 0, np.zeros(1), np.zeros(1), None
    for chunk in chunks:
        anchor = chunk[0].copy() if anchor is None else anchor
        shifted, count = chunk - anchor, count + len(chunk)
        total = total + shifted.sum(axis=0)
        squares = squares + np.einsum("rf,rf->f", shifted, shifted)
    assert anchor is not None
    deviation = np.sqrt(np.maximum(squares / count - np.square(total / count), 0))
    scale = np.where(deviation > 1e-6 * (1e-6 + np.abs(anchor)), deviation, 1)
    return {"mean": np.float32(anchor + total / count), "scale": np.float32(scale)}


def column_scaler(data: StepData, name: str) -> Scaler:
    return fit_scaler(part.matrix(name) for part in data.parts())


def standardise(scaler: Scaler, x: Any) -> Any:
    """Z-scores `(rows, width)`."""
    chex.assert_shape(x, (None, len(scaler["mean"])))
    return (x - scaler["mean"][None]) / scaler["scale"][None]


def add_rows(moments: Moments, rows: np.ndarray, weights: np.ndarray | None = None) -> Moments:
    """`Moments.update` in pieces of one shape."""
    weights = np.ones(len(rows)) if weights is None else weights
    for part in slices(len(rows), CHUNK_ROWS):
        moments = moments.update(padded_rows(rows[part]), padded_rows(weights[part]))
    return moments
