"""Moves a fitted detector to another model, with no label from it."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np

from georeason_jax.core.data import StepData, of_the_model
from georeason_jax.detectors.alignment import Alignment, fit_alignment
from georeason_jax.detectors.classifier import Classifier
from georeason_jax.detectors.hazard import Hazard
from georeason_jax.metrics import decide
from georeason_jax.readouts import readout


def matching_columns(
    classifier: Classifier, old_blocks: int, new_blocks: int, available: Sequence[str] = ()
) -> dict[str, str]:
    """For each readout of the head, the new model's at the nearest share of its depth.

    With `available`, the nearest among those.
    """
    sources, matches = classifier.alignment.sources if classifier.alignment else {}, {}
    for name in of_the_model(classifier.head.columns):
        old, blocks = readout(sources.get(name, name)), np.arange(1, new_blocks + 1)
        if old.skim:  # It must stay at or after every block that is read, and before the last.
            old = replace(old, after=min(ceil(old.skim * new_blocks / old_blocks), new_blocks - 1))  # type: ignore[call-arg]
            blocks = blocks[: old.skim]
        options = [replace(old, block=block).key for block in blocks.tolist()]
        gaps = np.abs(blocks - (old.block or 0) * new_blocks / old_blocks)
        gaps[~np.isin(options, available or options)] = np.inf
        matches[name] = options[gaps.argmin()]
    return matches


def adapt(
    old: Classifier, before: StepData, after: StepData, sources: dict[str, str]
) -> Classifier:
    """Fits a map between two models' states of the same traces, whose labels are not read.

    A regression shrinks scores, so probabilities and threshold are then matched to the old ones:
    the new detector flags the same share of these traces.
    """
    alignment = fit_alignment(after.unlabelled(), old.view(before), sources)
    return old.changed(lambda each: _matched(each, alignment, before, after))


def _matched(
    old: Classifier, alignment: Alignment, before: StepData, after: StepData
) -> Classifier:
    new, scores = replace(old, alignment=alignment), old.scores(before)
    if isinstance(old.head, Hazard):
        new = replace(new, head=old.head.recalibrated(new.view(after), scores.peaks()))
    passed = np.mean(scores.alarms() < old.threshold)
    if passed in (0, 1):  # Traces that all fall on one side do not locate the threshold.
        return new
    return replace(new, threshold=float(np.quantile(new.scores(after).alarms(), passed)))


class Adaptation(NamedTuple):
    classifier: Classifier
    agreement: float  # Cohen's kappa with the old verdicts, on problems that the map never saw.
    dropped: list[str]  # The readouts that did not carry over.


def checked_adaptation(
    old: Classifier, before: StepData, after: StepData, sources: dict[str, str]
) -> Adaptation:
    """`adapt`, of the detector or of its fallback, whichever gives the old verdicts more often."""
    from sklearn.metrics import cohen_kappa_score

    held = np.unique(after.problems, return_inverse=True)[1] % 4 == 1
    trial = adapt(old, before.take(~held), after.take(~held), sources)
    verdicts = decide(old.scores(before.take(held)), old.threshold)
    kappas = [
        cohen_kappa_score(verdicts, decide(form.scores(after.take(held)), form.threshold))
        if len(set(verdicts)) > 1
        else 0.0
        for form in filter(None, [trial, trial.fallback])
    ]
    best = old.fallback if old.fallback and kappas[1] > kappas[0] else old
    kept = {name: source for name, source in sources.items() if name in best.head.columns}
    return Adaptation(adapt(best, before, after, kept), max(kappas), sorted({*sources} - {*kept}))
