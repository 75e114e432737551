"""Traces as one row each, for the head that judges a whole answer."""

from dataclasses import replace

import numpy as np

from georeason_jax.core.data import RISKS, StepData
from georeason_jax.detectors.heads import with_column
from georeason_jax.metrics.calibration import logit
from georeason_jax.metrics.scores import positions, starts

_TAIL = 3  # Steps. An answer that starts again stands or falls with its last ones.


def endings(data: StepData, risks: np.ndarray) -> StepData:
    """Each trace's last row, with a summary of its step risks."""
    first, last = starts(data.lengths), np.cumsum(data.lengths) - 1
    odds = logit(risks)
    in_tail = positions(data.lengths) >= (data.lengths - _TAIL).repeat(data.lengths)
    total, tail = (np.add.reduceat(np.logaddexp(0, odds) * w, first) for w in (1, in_tail))
    summary = [np.log(total), np.maximum.reduceat(odds, first), odds[last], np.log(tail)]
    summary.append(np.add.reduceat(odds, first) / data.lengths)
    ends = replace(
        data,
        read=lambda name, row: data.read(name, row)[[0, -1]],
        lengths=np.ones_like(data.lengths),
    )
    return with_column(ends, RISKS, np.stack(summary, axis=1, dtype=np.float32))
