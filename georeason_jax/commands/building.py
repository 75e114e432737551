"""A whole detector from labelled traces: the hazard, and then each further check."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from georeason_jax.checks import Course, Reasoning
from georeason_jax.checks.check import applying, as_read
from georeason_jax.commands.arguments import RunSettings
from georeason_jax.commands.inputs import load_model, model_supply
from georeason_jax.commands.study import among, fit_checks, kinds_named, lesson, prefetched
from georeason_jax.core.data import StepData
from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label, Trace
from georeason_jax.detectors.catalogue import DETECTORS, columns_for
from georeason_jax.detectors.designs import doubts
from georeason_jax.detectors.profile import fit_profile
from georeason_jax.detectors.recipes import Fitter, HazardRecipe
from georeason_jax.detectors.roles import assign_roles
from georeason_jax.metrics import Scores
from georeason_jax.scoring.saving import Trained


class Builder:
    """Reads the traces once, and then fits detectors on any part of them.

    Args:
        names: The hazard detectors that may be fitted. Only the first gets `settings.checks`.
        extra: `(traces,)`, true for those that train weights and tune nothing.
        scored: `(traces,)`, true for those that a fitted detector will score.
    """

    def __init__(
        self,
        settings: RunSettings,
        names: Sequence[str],
        traces: Sequence[Trace],
        extra: np.ndarray,
        scored: np.ndarray,
    ) -> None:
        backbone = load_model(settings)
        self.settings, self.origin, self.traces = settings, backbone.origin, traces
        self._first, self._extra = names[0], extra
        self.kinds = kinds_named([Reasoning.kind, *settings.checks])
        self._columns = columns_for(names, settings, backbone.blocks)
        self._doubts = doubts(settings, backbone.blocks)
        own = columns_for(names[:1], settings, backbone.blocks)
        self._course = Course(settings, backbone.blocks, settings.seed, columns=own)
        self.supply = prefetched(
            model_supply(backbone, settings), map(self._wanted, traces, scored)
        )

    def _wanted(self, trace: Trace, scored: bool) -> tuple[Trace, list[str]]:
        kinds = applying(self.kinds, trace)
        columns = [*self._columns, *filter(None, [self._doubts])] * (Reasoning in kinds)
        for kind in kinds:
            columns += kind.reads(self._course) if scored or kind.learns_from(trace) else []
        return as_read(kinds, trace), columns

    def fit(
        self, seen: np.ndarray, name: str | None = None, profiled: bool = False, brief: bool = False
    ) -> Trained:
        """The first detector, or the one of this name, from the traces under the mask `seen`.

        With `brief`, it gets only those further checks that need no fitting.
        """
        name, settings = name or self._first, self.settings
        traces, extra, recipe = among(self.traces, seen), self._extra[seen], DETECTORS[name]
        if not (data := lesson(Reasoning, self.kinds, traces, self._columns, self.supply, extra)):
            raise InputError("no trace has a label for its reasoning")
        split = assign_roles(data, None, 0, settings.seed).split(data)
        fitter = Fitter(split, settings, self.origin.blocks, self._columns, settings.seed)
        assert isinstance(recipe, HazardRecipe)
        classifier, found = recipe.cross_fitted(fitter, fitter.choices(recipe))
        profile = fit_profile(split, classifier.columns[0]) if profiled else None
        check = Reasoning(classifier, doubts=None if recipe.control else self._doubts)
        trained = Trained(name, (check,), self.origin, data.problems, profile)
        if name != self._first:
            return trained

        def blind(some: StepData) -> Scores:
            return found.hazard.scores_from(found.blind(some), some)

        course = replace(self._course, risks=blind, columns=classifier.columns)
        further = [kind for kind in self.kinds[1:] if not (brief and kind.needs_fitting())]
        return fit_checks(trained, further, traces, course, self.supply, extra)

    def tuned(self, trained: Trained, on: np.ndarray, smoothing: float = 0.0) -> Trained:
        """With the reasoning check's best threshold for the traces under this mask."""
        data, check = self.supply(among(self.traces, on), []), trained.checks[0]
        assert isinstance(check, Reasoning)
        return trained.with_check(check.tuned(data.take(data.labels != Label.UNKNOWN), smoothing))
