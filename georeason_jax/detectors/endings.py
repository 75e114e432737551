"""Whether an answer ends up right, which a trace with an error may and one without may not.

The head is a hazard on traces of a single step, their ending.
"""

from dataclasses import replace

import numpy as np

from georeason_jax.core.data import RISKS, StepData
from georeason_jax.core.trace import Label
from georeason_jax.detectors.hazard import Hazard
from georeason_jax.detectors.heads import probabilities, with_column
from georeason_jax.metrics import Scores
from georeason_jax.metrics.calibration import logit
from georeason_jax.metrics.scores import starts


def endings(data: StepData, scores: Scores) -> StepData:
    """Each trace's last row, with a summary of its step risks. Any but a clean one is wrong."""
    first, last = starts(data.lengths), np.cumsum(data.lengths) - 1
    odds = logit(scores.first)
    total = np.add.reduceat(np.logaddexp(0, odds), first)
    summary = [np.log(total), np.maximum.reduceat(odds, first), odds[last]]
    ends = replace(
        data,
        read=lambda name, row: data.read(name, row)[[0, -1]],
        lengths=np.ones_like(data.lengths),
        labels=np.where(np.isin(data.labels, [Label.CLEAN, Label.UNKNOWN]), data.labels, 0),
    )
    return with_column(ends, RISKS, np.stack(summary, axis=1, dtype=np.float32))


def chance_right(head: Hazard, ends: StepData) -> np.ndarray:
    """`(traces,)`: P(the final answer is right)."""
    return probabilities(-head.logits(ends))
