"""A trained detector's scores as labels and targets for another."""

from dataclasses import replace

import numpy as np

from georeason_jax.core.data import TARGETS, StepData
from georeason_jax.core.trace import Label
from georeason_jax.detectors.hazard import likeliest_steps
from georeason_jax.detectors.heads import at_risk, with_column
from georeason_jax.metrics import Scores
from georeason_jax.metrics.calibration import logit
from georeason_jax.metrics.scores import positions, running_sum


def taught(data: StepData, scores: Scores, verdicts: np.ndarray, features: np.ndarray) -> StepData:
    """Every trace with a step label, and a `TARGETS` column of hazard logits and features.

    A trace's own label wins. One that is wrong somewhere is wrong where the teacher thinks it
    likeliest, and one with no label gets the teacher's verdict and its doubts. Nothing that the
    teacher says after the first error is used.
    """
    lengths, unknown = data.lengths, data.labels == Label.UNKNOWN
    labels = np.where(data.labels == Label.SOMEWHERE, likeliest_steps(scores), data.labels)
    data = replace(data, labels=np.where(unknown, verdicts, labels))
    index = positions(lengths)
    hazards = np.where(unknown.repeat(lengths), scores.first, index == data.labels.repeat(lengths))
    counted = index < at_risk(data).repeat(lengths)
    targets = np.column_stack([logit(hazards * counted), features * counted[:, None]])
    return with_column(data, TARGETS, targets.astype(np.float32))


def cumulative(data: StepData) -> StepData:
    """With targets as in Eq. 2 and 10: that the first error is at this step or before it."""
    targets = data.matrix(TARGETS)
    surprise = running_sum(np.logaddexp(0, targets[:, 0]), data.lengths)
    targets[:, 0] = logit(-np.expm1(-surprise))
    return with_column(data, TARGETS, targets)
