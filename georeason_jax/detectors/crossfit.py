"""Fits a hazard detector, choosing its evidence, prior and calibration by cross-validation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from georeason_jax.core.data import TARGETS, StepData
from georeason_jax.core.trace import Label
from georeason_jax.detectors.evidence import Causes, features, widths
from georeason_jax.detectors.hazard import Hazard, HazardArrays, network_of
from georeason_jax.detectors.heads import at_risk, fit_scaler, probabilities, standardise
from georeason_jax.metrics.calibration import UNCALIBRATED
from georeason_jax.metrics.scores import positions
from georeason_jax.training.logistic import Rows, fit_logistic

_PRIOR_SCALES = (0.5, 1.5, 4.5)
_FOLDS = 4


class HazardFit(NamedTuple):
    hazard: Hazard
    logits: np.ndarray  # Of each trace that is not extra, from a fit that did not see it.
    loss: float  # Their negative log-likelihood.


def _priors(causes: Causes, data: StepData) -> np.ndarray:
    """The distinct rows of prior variances to choose from."""
    evidence, sizes = sum(causes, ()), np.concatenate(widths(causes, data))
    rows = [[e.prior(n, s) for e, n in zip(evidence, sizes, strict=True)] for s in _PRIOR_SCALES]
    return np.repeat(np.unique(rows, axis=0), sizes, axis=1)


def _rows_at_risk(causes: Causes, data: StepData, taught: bool) -> Iterator[Rows]:
    for part in data.parts():
        index, label = positions(part.lengths), np.repeat(part.labels, part.lengths)
        targets = probabilities(part.matrix(TARGETS)[:, 0]) if taught else index == label
        targets = np.where(label == Label.SOMEWHERE, -1, targets)
        kept = index < at_risk(part).repeat(part.lengths)
        yield Rows(features(causes, part)[kept], targets[kept])


def _cross_fit(
    causes: Causes, causal: bool, data: StepData, folds: np.ndarray, taught: bool
) -> HazardFit:
    """The best prior's fit on all the data, before calibration."""
    scaler = fit_scaler(rows.features for rows in _rows_at_risk(causes, data, taught))
    priors = _priors(causes, data)
    # Each prior is fitted once without each fold, and once on everything.
    fits = np.arange(len(priors) * (_FOLDS + 1)).reshape(len(priors), -1)
    found = fit_logistic(
        network_of(causes, data),
        (Rows(standardise(scaler, x), y) for x, y in _rows_at_risk(causes, data, taught)),
        at_risk(data),
        np.repeat(priors, _FOLDS + 1, axis=0),
        folds,
        np.tile([*range(_FOLDS), -1], len(priors)),
        counted=~data.extra,
    )
    losses = found.held_out_loss[fits].sum(axis=1)
    *partial_fits, whole = fits[losses.argmin()]
    arrays = HazardArrays(scaler=scaler, params=found.take(whole), calibration=UNCALIBRATED)
    hazard = Hazard(causes, causal, arrays, converged=bool(found.converged))
    tuning, folds = data.take(~data.extra), folds[~data.extra]
    logits = np.zeros(tuning.lengths.sum(), np.float32)
    for fold in np.unique(folds):
        blind = replace(hazard, arrays=arrays | {"params": found.take(partial_fits[fold])})
        logits[np.repeat(folds == fold, tuning.lengths)] = blind.logits(tuning.take(folds == fold))
    return HazardFit(hazard, logits, losses.min())


def fit_hazard(
    data: StepData,
    candidates: Sequence[Causes],
    causal: bool = False,
    seed: int = 0,
    taught: bool = False,
) -> HazardFit:
    """Fits on the steps up to each first error, and on traces marked only right or wrong.

    Args:
        data: Labelled traces. The choices suit those that are not extra.
        candidates: The designs to choose from.
        causal: Whether they use nothing from later steps, the trace's length included.
        seed: Of the folds, which are by problem.
        taught: Whether to learn the teacher's hazard logits that start the `TARGETS` column.
    """
    problems, problem = np.unique(data.problems, return_inverse=True)
    folds = np.random.default_rng(seed).permutation(len(problems))[problem] % _FOLDS
    fits = (_cross_fit(each, causal, data, folds, taught) for each in candidates)
    return min(fits, key=lambda fit: fit.loss)
