"""From step scores to decisions, thresholds, metrics and intervals.

Sets of traces are flat: the steps of all traces in one array, with each trace's length beside it.
These functions use NumPy, as their sizes change from call to call. `first_crossing` and
`first_error_distribution` take one trace and are pure JAX.
"""

from georeason_jax.metrics.bootstrap import Fold, difference_intervals, intervals
from georeason_jax.metrics.calibration import Reliability, calibration_error, reliability
from georeason_jax.metrics.decisions import decide, first_crossing, first_error_distribution
from georeason_jax.metrics.evaluation import METRIC_NAMES, auroc, evaluate
from georeason_jax.metrics.scores import Scores, step_labels
from georeason_jax.metrics.thresholds import best_threshold, conformal_threshold

__all__ = [
    "METRIC_NAMES",
    "Fold",
    "Reliability",
    "Scores",
    "auroc",
    "best_threshold",
    "calibration_error",
    "conformal_threshold",
    "decide",
    "difference_intervals",
    "evaluate",
    "first_crossing",
    "first_error_distribution",
    "intervals",
    "reliability",
    "step_labels",
]
