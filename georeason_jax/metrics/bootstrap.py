"""95% bootstrap intervals that resample problems, since answers to one problem are dependent."""

from collections.abc import Sequence

import chex
import numpy as np
from numpy.typing import ArrayLike

from georeason_jax.core.errors import InputError
from georeason_jax.metrics.evaluation import METRIC_NAMES, WeightedMetrics, ratio
from georeason_jax.metrics.scores import Scores

# Scores, predicted first errors, labels, and each trace's problem as a string or a number.
Fold = tuple[Scores, ArrayLike, ArrayLike, ArrayLike]
Intervals = dict[str, tuple[float, float]]

# Draws times steps held at once: small enough to stay in cache.
_BATCH_CELLS = 1 << 18


def intervals(folds: Sequence[Fold], draws: int = 1000, seed: int = 0) -> Intervals:
    """The percentile interval of each metric's mean over the folds.

    A problem that occurs in several folds, as with several seeds, is drawn equally often in all of
    them. Folds and draws in which a metric is undefined are left out of it; if all are, it is NaN.
    """
    return _percentiles(_resample([folds], draws, seed)[0])


def difference_intervals(
    folds_a: Sequence[Fold], folds_b: Sequence[Fold], draws: int = 1000, seed: int = 0
) -> Intervals:
    """The interval of a's metrics minus b's, paired: both sides see the same draws of problems."""
    a, b = _resample([folds_a, folds_b], draws, seed)
    return _percentiles(a - b)


def _resample(sides: Sequence[Sequence[Fold]], draws: int, seed: int) -> np.ndarray:
    """`(sides, draws, metrics)`: each side's mean over its folds."""
    if draws < 1 or not all(sides):
        raise InputError("an interval needs at least one fold and one draw")
    folds = [fold for side in sides for fold in side]
    metrics = [WeightedMetrics(*fold[:3]) for fold in folds]
    keys = [np.asarray(fold[3]) for fold in folds]
    chex.assert_shape(keys, [(len(fold[0].lengths),) for fold in folds])
    problems, numbers = np.unique(np.concatenate(keys), return_inverse=True)
    owners = np.split(numbers, np.cumsum([len(part) for part in keys])[:-1])

    rng = np.random.default_rng(seed)
    batch = max(1, _BATCH_CELLS // max(1, len(problems), *(len(fold[0].wrong) for fold in folds)))
    values = np.empty((len(folds), draws, len(METRIC_NAMES)))
    for start in range(0, draws, batch):
        counts = _draw_counts(rng, min(batch, draws - start), len(problems))
        for index, (metric, owner) in enumerate(zip(metrics, owners, strict=True)):
            values[index, start : start + batch] = metric(counts.take(owner, axis=1))

    by_side = np.split(values, np.cumsum([len(side) for side in sides])[:-1])
    return np.stack([ratio(np.nansum(v, axis=0), np.isfinite(v).sum(axis=0)) for v in by_side])


def _draw_counts(rng: np.random.Generator, draws: int, problems: int) -> np.ndarray:
    """`(draws, problems)`: how often each problem comes up when all are drawn with replacement."""
    cells = rng.integers(problems, size=(draws, problems)) + problems * np.arange(draws)[:, None]
    return np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape)


def _percentiles(values: np.ndarray) -> Intervals:
    result = {}
    for name, column in zip(METRIC_NAMES, values.T, strict=True):
        defined = column[np.isfinite(column)]
        low, high = np.percentile(defined, [2.5, 97.5]) if len(defined) else (np.nan, np.nan)
        result[name] = (float(low), float(high))
    return result
