"""Choosing a threshold: for the best F1, or for a guaranteed rate of false alarms."""

import math

import numpy as np
from numpy.typing import ArrayLike

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label
from georeason_jax.metrics.calibration import logit
from georeason_jax.metrics.evaluation import harmonic_mean
from georeason_jax.metrics.scores import Scores, checked_labels, starts, step_labels

_LOGITS = np.linspace(-8, 8, 641)


def best_threshold(scores: Scores, labels: ArrayLike, smoothing: float = 0.0) -> float:
    """The finite threshold with the highest ProcessBench F1, exactly, in O(n log n).

    It lies midway between two scores. Ties go to the higher sum of the two accuracies, then to the
    widest gap. If no label names a step, flagging a SOMEWHERE trace counts as right; otherwise
    those traces are ignored, like UNKNOWN ones. With one class, its accuracy is maximised.

    The exact peak of a flat, ragged curve is mostly luck. For probabilities, `smoothing` first
    blurs the curve with a Gaussian of this width in logits.
    """
    scores = scores.checked()
    labels = checked_labels(labels, scores.lengths)
    clean_alarms = np.sort(scores.alarms()[labels == Label.CLEAN])
    lows, highs = _winning_ranges(scores, labels)
    if len(clean_alarms) + len(lows) == 0:
        raise InputError("no trace has a label; a threshold needs some marked clean or wrong")

    winnable = lows < highs
    lows, highs = np.sort(lows[winnable]), np.sort(highs[winnable])
    edges = np.concatenate([clean_alarms, lows, highs])
    if not np.isfinite(edges).any():
        edges = np.append(scores.wrong, 0.0)
    edges = np.unique(edges[np.isfinite(edges)])
    # Between neighbouring floats the midpoint can round down, onto the wrong side.
    middles = np.maximum(edges[:-1] / 2 + edges[1:] / 2, np.nextafter(edges[:-1], np.inf))
    candidates = np.concatenate([edges[:1], middles, [_just_above(edges[-1])]])
    gaps = np.pad(np.diff(edges), 1)
    if smoothing:
        candidates, gaps = 1 / (1 + np.exp(-_LOGITS)), -np.abs(_LOGITS)

    found = np.searchsorted(lows, candidates) - np.searchsorted(highs, candidates)
    error_accuracy = found / max(len(winnable), 1)
    clean_accuracy = np.searchsorted(clean_alarms, candidates) / max(len(clean_alarms), 1)
    curves = np.array(
        [error_accuracy + clean_accuracy, harmonic_mean(error_accuracy, clean_accuracy)]
    )
    if smoothing:
        weights = np.exp(-np.square((_LOGITS[:, None] - _LOGITS[None]) / smoothing) / 2)
        curves = curves @ (weights / weights.sum(axis=0))
    return float(candidates[np.lexsort([gaps, *np.round(curves, 12)])[-1]])


def conformal_threshold(scores_of_clean_traces: Scores, rate: float) -> float:
    """A threshold that flags a new clean trace with probability at most `rate` (split conformal).

    The guarantee needs clean traces like the new one that were used for nothing else.

    Raises:
        InputError: There are fewer than 1 / rate - 1 traces.
    """
    if not 0 < rate < 1:
        raise InputError(f"the false alarm rate is {rate}; give a number between 0 and 1")
    alarms = np.sort(scores_of_clean_traces.checked().alarms())
    slack = 1e-9  # 0.29 * 100 is 28.999...
    allowed = min(math.floor(rate * (len(alarms) + 1) + slack), len(alarms))
    if allowed < 1:
        raise InputError(
            f"a false alarm rate of {rate:g} needs {math.ceil(1 / rate - 1 - slack)} clean traces "
            f"and there are {len(alarms)}; give more, or a higher rate"
        )
    # A score equal to the threshold is flagged, so ties must fall below it.
    return _just_above(alarms[-allowed])


def flagging_threshold(alarms: np.ndarray, wrong: np.ndarray, rate: float | None = None) -> float:
    """For one probability a trace: the best F1 of precision and recall, or else a conformal one."""
    if rate is not None:
        clean = alarms[~wrong]
        return conformal_threshold(Scores(clean, clean, np.ones(len(clean), int)), rate)
    # Soft decisions blur the curve, whose exact peak is mostly luck.
    flagged = np.exp(-np.logaddexp(0, (_LOGITS[:, None] - logit(alarms)[None]) / 0.15))
    f1 = flagged[:, wrong].sum(axis=1) / (flagged.sum(axis=1) + wrong.sum())
    return float(1 / (1 + np.exp(-_LOGITS[f1.argmax()])))


def _winning_ranges(scores: Scores, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each wrong trace is decided rightly at the thresholds in (low, high], which may be empty."""
    located, unbounded = labels >= 0, np.full(len(labels), -np.inf)
    if not located.any():
        wrong = labels == Label.SOMEWHERE
        return unbounded[wrong], scores.alarms()[wrong]
    if scores.best_step is not None:
        highs = np.where(scores.best_step == labels, scores.alarms(), -np.inf)
        return unbounded[located], highs[located]
    first_steps = starts(scores.lengths)
    before = np.where(step_labels(scores.lengths, labels), -np.inf, scores.crossing)
    lows = np.maximum.reduceat(before, first_steps)
    return lows[located], scores.crossing[(first_steps + labels)[located]]


def _just_above(value: float) -> float:
    """The next float32, so that the order survives on a device, where subnormals count as 0."""
    above = np.nextafter(np.float32(value), np.float32(np.inf))
    tiny = np.finfo(np.float32).tiny
    return float(tiny if abs(above) < tiny else above)
