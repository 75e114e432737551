"""Fits a hazard detector, choosing its evidence, prior and calibration by cross-validation."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from georeason_jax.core.data import TARGETS, StepData
from georeason_jax.core.trace import Label
from georeason_jax.detectors.evidence import Causes, features, widths
from georeason_jax.detectors.hazard import Hazard, HazardArrays, network_of
from georeason_jax.detectors.heads import at_risk, fit_scaler, probabilities, standardise
from georeason_jax.metrics.calibration import UNCALIBRATED
from georeason_jax.metrics.scores import positions, starts
from georeason_jax.training.logistic import Rows, fit_logistic

_PRIOR_SCALES = (0.5, 1.5, 4.5)
_FOLDS = 4


class HazardFit(NamedTuple):
    """A fit on all the data, and one without each fold.

    Attributes:
        folds: Of each problem that was trained on.
        loss: The held-out negative log-likelihood of the traces that are not extra.
    """

    hazard: Hazard
    partial: list[Hazard]
    folds: dict[str, int]
    loss: float

    def blind(self, data: StepData) -> np.ndarray:
        """`(all steps,)`: logits of any traces, each from a fit that did not see its problem."""
        folds = np.array([self.folds.get(problem, -1) for problem in data.problems.tolist()])
        logits = np.zeros(data.lengths.sum(), np.float32)
        for fold in np.unique(folds):
            fit, here = [*self.partial, self.hazard][fold], folds == fold
            logits[here.repeat(data.lengths)] = fit.logits(data.take(here))
        return logits


def _priors(causes: Causes, data: StepData) -> np.ndarray:
    """The distinct rows of prior variances to choose from."""
    evidence, sizes = sum(causes, ()), np.concatenate(widths(causes, data))
    rows = [[e.prior(n, s) for e, n in zip(evidence, sizes, strict=True)] for s in _PRIOR_SCALES]
    return np.repeat(np.unique(rows, axis=0), sizes, axis=1)


def _first_errors(data: StepData, taught: bool) -> np.ndarray:
    """`(all steps,)` targets: -1 in a trace that is wrong somewhere, NaN after a first error."""
    index, label = positions(data.lengths), np.repeat(data.labels, data.lengths)
    targets = probabilities(data.matrix(TARGETS)[:, 0]) if taught else index == label
    targets = np.where(label == Label.SOMEWHERE, -1, targets)
    return np.where(index < at_risk(data).repeat(data.lengths), targets, np.nan)


def _cross_fit(
    causes: Causes, causal: bool, data: StepData, folds: np.ndarray, targets: np.ndarray
) -> HazardFit:
    """The best prior's fits, before calibration."""
    known = ~np.isnan(targets)

    def rows() -> Iterator[Rows]:
        done = 0
        for part in data.parts():
            here = slice(done, done := done + part.lengths.sum())
            if known[here].any():
                yield Rows(features(causes, part)[known[here]], targets[here][known[here]])

    scaler, priors = fit_scaler(each.features for each in rows()), _priors(causes, data)
    # Each prior is fitted once without each fold, and once on everything.
    fits = np.arange(len(priors) * (_FOLDS + 1)).reshape(len(priors), -1)
    found = fit_logistic(
        network_of(causes, data),
        (Rows(standardise(scaler, x), y) for x, y in rows()),
        np.add.reduceat(known, starts(data.lengths), dtype=int),
        np.repeat(priors, _FOLDS + 1, axis=0),
        folds,
        np.tile([*range(_FOLDS), -1], len(priors)),
        counted=~data.extra,
    )
    losses = found.held_out_loss[fits].sum(axis=1)
    *partial, whole = (
        Hazard(
            causes,
            causal,
            HazardArrays(scaler=scaler, params=found.take(fit), calibration=UNCALIBRATED),
            converged=bool(found.converged),
        )
        for fit in fits[losses.argmin()]
    )
    by_problem = dict(zip(data.problems.tolist(), folds.tolist(), strict=True))
    return HazardFit(whole, partial, by_problem, losses.min())


def fit_hazard(
    data: StepData,
    candidates: Sequence[Causes],
    causal: bool = False,
    seed: int = 0,
    taught: bool = False,
    marks: np.ndarray | None = None,
) -> HazardFit:
    """Fits on the steps up to each first error, and on traces marked only right or wrong.

    Args:
        data: Labelled traces. The choices suit those that are not extra.
        candidates: The designs to choose from.
        causal: Whether they use nothing from later steps, the trace's length included.
        seed: Of the folds, which are by problem.
        taught: Whether to learn the teacher's hazard logits that start the `TARGETS` column.
        marks: `(all steps,)` targets to learn in place of first errors, NaN where unknown.
    """
    problems, problem = np.unique(data.problems, return_inverse=True)
    folds = np.random.default_rng(seed).permutation(len(problems))[problem] % _FOLDS
    targets = _first_errors(data, taught) if marks is None else marks
    fits = (_cross_fit(each, causal, data, folds, targets) for each in candidates)
    return min(fits, key=lambda fit: fit.loss)
