"""From a fitted detector and test traces to the figures in `metrics.json`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from georeason_jax import metrics
from georeason_jax.core.data import StepData
from georeason_jax.core.trace import Label
from georeason_jax.detectors.classifier import Classifier
from georeason_jax.metrics.scores import positions

# With this share of one-step traces, a detector that reads labels is mostly copying them.
_DEGENERATE = 0.05


class Outcome(NamedTuple):
    """One detector on one test fold. It is a `metrics.Fold`."""

    scores: metrics.Scores
    predicted: np.ndarray
    labels: np.ndarray
    problems: np.ndarray

    def take(self, which: np.ndarray) -> "Outcome":
        return Outcome(self.scores.take(which), *(array[which] for array in self[1:]))  # type: ignore[index]


def run_test(classifier: Classifier, data: StepData) -> Outcome:
    scores = classifier.scores(data)
    return Outcome(scores, metrics.decide(scores, classifier.threshold), data.labels, data.problems)


def pooled(outcomes: Sequence[Outcome]) -> Outcome:
    """Several folds as one."""
    scores, *arrays = zip(*outcomes, strict=True)
    return Outcome(metrics.Scores.concatenate(scores), *map(np.concatenate, arrays))


def mean_metrics(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """Each metric's mean over the folds in which it is defined."""
    rows = [metrics.evaluate(*outcome[:3]) for outcome in outcomes]
    values = {
        name: [r[name] for r in rows if np.isfinite(r[name])] for name in metrics.METRIC_NAMES
    }
    return {name: float(np.mean(each)) if each else np.nan for name, each in values.items()}


def first_error_f1(predicted: np.ndarray, labels: np.ndarray) -> float:
    """Of verdicts that come without scores."""
    lengths = np.maximum(labels + 1, 1)
    blank = metrics.Scores(np.zeros(lengths.sum()), np.zeros(lengths.sum()), lengths)
    return metrics.evaluate(blank, predicted, labels)["f1"] if len(labels) else np.nan


def summarise(
    outcomes: Sequence[Outcome], draws: int, needs_labels: bool = False
) -> dict[str, Any]:
    """The metrics with their 95% intervals. One-step traces are also left out, if there are any."""
    single = np.concatenate([outcome.scores.lengths == 1 for outcome in outcomes])
    summary: dict[str, Any] = {
        **mean_metrics(outcomes),
        "intervals": metrics.intervals(outcomes, draws),
        "needs_labels": needs_labels,
        "degenerate": bool(needs_labels and single.mean() >= _DEGENERATE),
        "traces": len(single),
    }
    if single.any() and not single.all():
        summary["several_steps"] = mean_metrics(several_steps(outcomes))
    return summary


def several_steps(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """The outcomes on traces of more than one step."""
    return [o.take(o.scores.lengths > 1) for o in outcomes if (o.scores.lengths > 1).any()]


def calibration(outcomes: Sequence[Outcome], by_step: bool = False) -> dict[str, Any]:
    """How well P(any error), or the hazards up to the first error, match the labels."""
    scores, _, labels, _ = pooled(outcomes)
    chance, wrong = scores.peaks(), labels != Label.CLEAN
    if by_step and (labels >= 0).any():
        label, index = np.repeat(labels, scores.lengths), positions(scores.lengths)
        at_risk = (label == Label.CLEAN) | (index <= label)
        chance, wrong = scores.first[at_risk], (index == label)[at_risk]
    return {
        "calibration_error": metrics.calibration_error(chance, wrong),
        "reliability": metrics.reliability(chance, wrong)._asdict(),
    }


def gain(outcomes: Sequence[Outcome], control: Sequence[Outcome], draws: int) -> dict[str, Any]:
    """F1 above a control on the same traces, with a paired interval."""
    return {
        "f1": mean_metrics(outcomes)["f1"] - mean_metrics(control)["f1"],
        "interval": metrics.difference_intervals(outcomes, control, draws)["f1"],
    }


def padded(outcomes: Sequence[Outcome], shifts: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """All folds' step scores `(traces, steps)`, each fold less its shift, and their mask."""
    lengths = np.concatenate([outcome.scores.lengths for outcome in outcomes])
    mask = np.arange(lengths.max()) < lengths[:, None]
    scores = np.zeros(mask.shape, np.float32)
    scores[mask] = np.concatenate(
        [o.scores.wrong - s for o, s in zip(outcomes, shifts, strict=True)]
    )
    return scores, mask
