"""Moves a fitted detector to another model, with no label from it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from georeason_jax.core.columns import NUMBERS, block_of, column, kind_of
from georeason_jax.core.data import StepData
from georeason_jax.detectors.alignment import Alignment, fit_alignment
from georeason_jax.detectors.catalogue import Fitted
from georeason_jax.detectors.hazard import Hazard


def matching_columns(
    fitted: Fitted, old_blocks: int, new_blocks: int, available: Sequence[str] = ()
) -> dict[str, str]:
    """For each state column of the head, the new model's at the nearest share of its depth.

    With `available`, the nearest among those.
    """
    sources, matches = fitted.alignment.sources if fitted.alignment else {}, {}
    for name in fitted.head.columns:
        if block := block_of(sources.get(name, name)):
            options = [column(kind_of(name), index + 1) for index in range(new_blocks)]
            gaps = np.abs(np.arange(1, new_blocks + 1) - block * new_blocks / old_blocks)
            matches[name] = options[
                np.where(np.isin(options, available or options), gaps, np.inf).argmin()
            ]
        elif name == NUMBERS:
            matches[name] = name
    return matches


def adapt(fitted: Fitted, old: StepData, new: StepData, sources: dict[str, str]) -> Fitted:
    """Fits a map between two models' states of the same traces, whose labels are not read.

    A regression shrinks scores, so probabilities and threshold are then matched to the old ones:
    the new detector flags the same share of these traces.
    """
    alignment = fit_alignment(new.unlabelled(), fitted.view(old), sources)
    return fitted.changed(lambda each: _matched(each, alignment, old, new))


def _matched(fitted: Fitted, alignment: Alignment, old: StepData, new: StepData) -> Fitted:
    moved, before = replace(fitted, alignment=alignment), fitted.scores(old).alarms()
    if isinstance(fitted.head, Hazard):
        moved = replace(moved, head=fitted.head.recalibrated(moved.view(new), before))
    passed = np.mean(before < fitted.threshold)
    if passed in (0, 1):  # Traces that all fall on one side do not locate the threshold.
        return moved
    return replace(moved, threshold=float(np.quantile(moved.scores(new).alarms(), passed)))
