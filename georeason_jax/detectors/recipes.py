"""How a detector is described, and how one is fitted from its description."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from georeason_jax.core.data import (
    TARGETS,
    TEXT,
    TOKENS,
    WORDS,
    StepData,
    concatenate,
    of_the_model,
)
from georeason_jax.core.errors import InputError
from georeason_jax.core.settings import DetectorSettings
from georeason_jax.core.trace import Label
from georeason_jax.detectors.classifier import Classifier
from georeason_jax.detectors.crossfit import HazardFit, fit_hazard
from georeason_jax.detectors.evidence import Causes, columns_of, keeping, mapped
from georeason_jax.detectors.heads import Head, Split, with_column
from georeason_jax.detectors.student import fit_first_error
from georeason_jax.metrics import best_threshold
from georeason_jax.metrics.calibration import fit_platt
from georeason_jax.readouts import readout

# Logits need the whole depth of the model, so they must remove this share of the held-out loss.
_WORTH_THE_DEPTH = 0.01

Candidates = Callable[[DetectorSettings, int], Sequence[Any]]  # Given the model's depth.


@dataclass(frozen=True)
class Fitter:
    """What it takes to fit a detector on one split.

    Attributes:
        blocks: The model's depth.
        available: The readouts that the split has.
        taught: Whether the split has a teacher's hazards in its `TARGETS` column.
        teacher: For a detector that is taught.
        folder: For checkpoints.
    """

    split: Split
    settings: DetectorSettings
    blocks: int
    available: Collection[str] = field(repr=False)
    seed: int = 0
    taught: bool = False
    teacher: Head | None = None
    folder: Path | None = None

    def choices(self, recipe: "Recipe") -> list[Any]:
        """The candidates that the states allow; none if the detector cannot run on them."""
        return recipe.choices(self.settings, self.blocks, {*self.available, TOKENS, WORDS, TEXT})

    def fit(
        self, recipe: "Recipe", teacher: Head | None = None, folder: Path | None = None
    ) -> Classifier:
        """Fits a detector and freezes its threshold."""
        if not (choices := self.choices(recipe)):
            raise InputError(f"these states lack {recipe.columns(self.settings, self.blocks)[0]}")
        return recipe.classifier(replace(self, teacher=teacher, folder=folder), choices)

    def freeze(self, head: Head) -> Classifier:
        """The head with the threshold that has the best validation F1."""
        validation = self.split.validation.with_step_labels()
        scores = Classifier(head, 0).scores(validation)
        return Classifier(head, best_threshold(scores, validation.labels))


@dataclass(frozen=True)
class Recipe:
    """A row of the table.

    Attributes:
        candidates: The columns among which it chooses.
        fit: From a fitter and the candidates that are there.
        control: Whether it shows what a score is worth, by reading less than the model's states.
        runs: When `train` fits it.
        scores: Its rank among the heads that `score` may pick, if it can score.
        taught_by: The detector that it learns from.
        distils: Whether it may learn from a trained detector's scores, or must.
    """

    candidates: Candidates
    fit: Callable[[Fitter, list[str]], Head] | None = None
    control: bool = False
    runs: Literal["always", "by default", "asked"] = "by default"
    scores: int | None = None
    taught_by: str | None = None
    distils: Literal["never", "may", "must"] = "never"
    needs_step_labels = True

    def columns(self, settings: DetectorSettings, blocks: int) -> list[str]:
        return list(self.candidates(settings, blocks))

    def choices(self, settings: DetectorSettings, blocks: int, have: Collection[str]) -> list[Any]:
        return [name for name in self.candidates(settings, blocks) if name in have]

    def classifier(self, fitter: Fitter, choices: list[Any]) -> Classifier:
        assert self.fit is not None
        return fitter.freeze(self.fit(fitter, choices))


@dataclass(frozen=True)
class HazardRecipe(Recipe):
    """Its candidates are designs. It also learns from traces marked only right or wrong."""

    causal: bool = False
    needs_step_labels = False

    def _designs(self, settings: DetectorSettings, blocks: int) -> list[Causes]:
        found = list(self.candidates(settings, blocks))
        if self._looks_back(settings):
            found = [mapped(each, lambda evidence: evidence.without_future()) for each in found]
        return [_without_logits(each) for each in found] if settings.slips is False else found

    def _looks_back(self, settings: DetectorSettings) -> bool:
        return self.causal or settings.causal or settings.to_first_error

    def columns(self, settings: DetectorSettings, blocks: int) -> list[str]:
        return [name for each in self._designs(settings, blocks) for name in columns_of(each)]

    def choices(self, settings: DetectorSettings, blocks: int, have: Collection[str]) -> list[Any]:
        """A design runs on what is there, if that includes its first evidence."""
        found = self._designs(settings, blocks)
        return [keeping(each, have.__contains__) for each in found if each[0][0].column in have]

    def classifier(self, fitter: Fitter, choices: list[Any]) -> Classifier:
        return self.cross_fitted(fitter, choices)[0]

    def cross_fitted(self, fitter: Fitter, choices: list[Any]) -> tuple[Classifier, HazardFit]:
        """Chooses a design without logits, and then whether they are worth reading."""
        settings, data = fitter.settings, _cross_fitting_data(fitter)
        causal = self._looks_back(settings)
        fit = partial(fit_hazard, data, causal=causal, seed=fitter.seed, taught=fitter.taught)
        tuning = data.take(~data.extra)

        def freeze(found: HazardFit) -> Classifier:
            # A trace that is cut short understates P(any error), which must then neither be
            # calibrated on it nor decide.
            rule = "first" if settings.to_first_error else settings.rule
            hazard = replace(found.hazard, stepwise=rule != "any", likeliest=rule == "peak")
            logits = found.blind(tuning)
            if not hazard.stepwise:
                raw = hazard.scores_from(logits, tuning).peaks()
                hazard = hazard.with_calibration(fit_platt(raw, tuning.labels != Label.CLEAN))
            scores = hazard.scores_from(logits, tuning)
            return Classifier(hazard, best_threshold(scores, tuning.labels, settings.smoothing))

        # A caller's own states hold no questions, so a reviewer has no use for a fallback.
        reviews = settings.layout == "review"
        shallow = [each if reviews else _without_logits(each) or each for each in choices]
        plain = fit(shallow)
        chosen = choices[shallow.index(plain.hazard.causes)]
        if chosen != plain.hazard.causes:
            deep = fit([chosen])
            if deep.loss < plain.loss * (1 - _WORTH_THE_DEPTH):
                return replace(freeze(deep), fallback=freeze(plain)), deep
        return freeze(plain), plain


class FirstErrorRecipe(HazardRecipe):
    """The student with the hazard's evidence, targets, choice of block and data."""

    needs_step_labels = True

    def classifier(self, fitter: Fitter, choices: list[Any]) -> Classifier:
        split, settings = fitter.split.apply(StepData.with_step_labels), fitter.settings.student
        if not fitter.taught:
            split = split.apply(lambda d: with_column(d, TARGETS, np.zeros((d.lengths.sum(), 1))))
            settings = replace(settings, label_weight=1.0, margin_weight=0.0)
        tried, refitted = fit_first_error(split, choices, settings, fitter.seed, fitter.folder)
        return replace(fitter.freeze(tried), head=refitted)


def _without_logits(causes: Causes) -> Causes:
    deep = {name for name in of_the_model(columns_of(causes)) if readout(name).reads_logits}
    return keeping(causes, lambda name: name not in deep)


def _cross_fitting_data(fitter: Fitter) -> StepData:
    """Training and validation together, with the step labels that the settings allow."""
    data = concatenate(fitter.split)
    data = data.take(data.labels != Label.UNKNOWN)
    draws = np.random.default_rng(fitter.seed).random(len(data))
    hidden = (draws >= fitter.settings.step_label_share) & (data.labels >= 0)
    return replace(data, labels=np.where(hidden, Label.SOMEWHERE, data.labels))
