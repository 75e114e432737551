"""The hazard detector: at each step, the chance that the first error is here given none before.

It is a logistic regression on pooled states and the trace's shape. Without states it is the
`shape_only` control. Given the model's doubts about numbers, a second regression predicts slips,
and the error comes from either.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from georeason_jax.core.columns import DOUBT, NUMBERS, kind_of, reads_numbers
from georeason_jax.core.data import TOKENS, Batch, StepData
from georeason_jax.core.trace import Label
from georeason_jax.detectors.base import (
    Arrays,
    apply,
    each_trace,
    fit_scaler,
    probabilities,
    standardise,
    with_column,
)
from georeason_jax.metrics import Scores, first_error_distribution
from georeason_jax.metrics.scores import positions, starts
from georeason_jax.training.logistic import Rows, fit_logistic, predict

# Prior variances of the states' share of a logit, among which cross-validation chooses.
_STATE_VARIANCES = (0.5, 1.5, 4.5)
_SHAPE_VARIANCE = 0.1
# For slips: of the greatest surprise, of the numbers' other summaries, and of the states' share.
_SURPRISE_VARIANCE, _SUMMARY_VARIANCE, _DOUBT_VARIANCE = 10.0, 0.3, 1.5
_SUMMARIES = 3
_INNER_FOLDS = 4
_LOGITS = "hazard"
_CERTAINTY = 1e-6
_UNCALIBRATED = np.array([1, 0], np.float32)


def shape_features(tokens: jax.Array, mask: jax.Array, causal: bool) -> jax.Array:
    """`(steps, features)` from token counts alone. The causal ones do not know what follows."""
    index, tokens = jnp.arange(len(mask)), jnp.where(mask, tokens, 0)
    count = jnp.maximum(mask.sum(), 1)
    columns = [index, index == 0, jnp.log1p(tokens), jnp.log1p(jnp.cumsum(tokens))]
    if not causal:
        columns += [count, index / count, index == count - 1, jnp.log1p(tokens.sum())]
    return jnp.stack([jnp.broadcast_to(c, mask.shape).astype(jnp.float32) for c in columns], axis=1)


@dataclass(frozen=True)
class _Model:
    states: tuple[str, ...]
    causal: bool

    @property
    def columns(self) -> list[str]:
        return [*self.states, TOKENS]

    @property
    def pooled(self) -> list[str]:
        return [name for name in self.states if not reads_numbers(name)]

    @property
    def doubts(self) -> list[str]:
        return [name for name in self.states if kind_of(name) == DOUBT]

    def causes(self, trace: Batch) -> list[jax.Array]:
        """Each cause's features: of errors at large, then of slips if there are doubts."""
        rows = {name: values[1:] for name, values in trace.columns.items()}
        shape = shape_features(rows[TOKENS][:, 0], trace.mask, self.causal)
        general = jnp.concatenate([*(rows[name] for name in self.pooled), shape], axis=1)
        if not self.doubts:
            return [general]
        # A map from another model's column can dip below zero.
        surprise, summaries = rows[NUMBERS][:, :1], jnp.log1p(jnp.maximum(rows[NUMBERS][:, 1:], 0))
        slips = [summaries, surprise, *(rows[name] for name in self.doubts)]
        return [jnp.concatenate(parts, axis=1) for parts in ([general, summaries], slips)]

    def variances(
        self, data: StepData, features: int, prior: float
    ) -> tuple[np.ndarray, int | None]:
        """The prior variance of each weight of `causes`, and where the second cause starts."""
        pooled, doubts = (sum(map(data.width, names)) for names in (self.pooled, self.doubts))
        variances = np.full(features, _SHAPE_VARIANCE)
        variances[:pooled] = prior / max(pooled, 1)
        if not doubts:
            return variances, None
        cut = features - doubts - 1 - _SUMMARIES
        variances[cut - _SUMMARIES : cut + _SUMMARIES] = _SUMMARY_VARIANCE
        variances[cut + _SUMMARIES], variances[-doubts:] = (
            _SURPRISE_VARIANCE,
            _DOUBT_VARIANCE / doubts,
        )
        return variances, cut

    def features(self, _arrays: Arrays, trace: Batch) -> jax.Array:
        return jnp.concatenate(self.causes(trace), axis=1)

    def logits(self, arrays: Arrays, trace: Batch) -> jax.Array:
        x = standardise(arrays["scaler"], self.features(arrays, trace))
        return predict(
            arrays["weights"], x, self.causes(trace)[0].shape[1] if self.doubts else None
        )

    def cumulative(self, arrays: Arrays, trace: Batch) -> jax.Array:
        """P(the first error is at or before each step), calibrated."""
        raw = jnp.cumsum(first_error_distribution(trace.columns[_LOGITS][1:, 0], trace.mask)[0])
        slope, offset = arrays["calibration"]
        odds = jax.scipy.special.logit(jnp.clip(raw, _CERTAINTY, 1 - _CERTAINTY))
        calibrated = jax.nn.sigmoid(slope * odds + offset)
        # Knowing the whole trace, calibration can change whether and leave where as it was.
        return calibrated if self.causal else raw * calibrated[-1] / jnp.maximum(raw[-1], 1e-30)

    def scores(self, logits: np.ndarray, calibration: np.ndarray, data: StepData) -> Scores:
        data = with_column(data, _LOGITS, logits[:, None])
        wrong = apply(self, "cumulative", {"calibration": calibration}, data, [_LOGITS])
        here = np.diff(wrong, prepend=0)
        here[starts(data.lengths)] = wrong[starts(data.lengths)]
        order = np.lexsort((-here, np.repeat(np.arange(len(data)), data.lengths)))
        best_step = positions(data.lengths)[order[starts(data.lengths)]]
        return Scores(wrong.astype(np.float64), probabilities(logits), data.lengths, best_step)


@dataclass(frozen=True)
class Hazard:
    """A fitted hazard model.

    Attributes:
        states: The model's columns that it reads.
        causal: Whether a step's scores are independent of later steps.
    """

    states: Sequence[str]
    causal: bool
    arrays: Arrays
    needs_labels = False

    @property
    def _model(self) -> _Model:
        return _Model(tuple(self.states), self.causal)

    @property
    def columns(self) -> list[str]:
        return self._model.columns

    def scores(self, data: StepData) -> Scores:
        logits = apply(self._model, "logits", self.arrays, data, self.columns)[:, 0]
        return self._model.scores(logits, self.arrays["calibration"], data)

    def recalibrated(self, data: StepData, wrong: np.ndarray) -> "Hazard":
        """Fits P(any error) to `wrong`, each trace's outcome or probability. Ranks do not move."""
        raw = replace(self, arrays=self.arrays | {"calibration": _UNCALIBRATED}).scores(data)
        return replace(self, arrays=self.arrays | {"calibration": _platt(raw.alarms(), wrong)})


def _platt(raw: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    """Slope and offset on the logit, with a weak pull to no change that suits few traces."""
    # SciPy is slow to import, and scoring does not need it.
    from scipy.optimize import minimize
    from scipy.special import logit

    odds = logit(np.clip(raw, _CERTAINTY, 1 - _CERTAINTY))

    def loss(line: np.ndarray) -> float:
        logits = line[0] * odds + line[1]
        pull = 2 * (line[0] - 1) ** 2 + line[1] ** 2 / 8
        return np.sum(np.logaddexp(0, logits) - wrong * logits) + pull

    found = minimize(loss, [1.0, 0.0], bounds=[(0.05, None), (None, None)])
    return found.x.astype(np.float32)


def _negative_log_likelihood(logits: np.ndarray, data: StepData) -> np.ndarray:
    """Of the labels, for each column of `(all steps, fits)` logits."""
    label, index = np.repeat(data.labels, data.lengths)[:, None], positions(data.lengths)[:, None]
    losses = np.logaddexp(0, logits) - logits * (index == label)
    traces = np.add.reduceat(losses * ((label < 0) | (index <= label)), starts(data.lengths))
    somewhere = data.labels == Label.SOMEWHERE
    traces[somewhere] = -np.log(-np.expm1(-traces[somewhere] - 1e-12))
    return traces.sum(axis=0)


def _cross_fit(
    model: _Model, data: StepData, folds: np.ndarray, tuning: np.ndarray
) -> tuple[float, Arrays, np.ndarray]:
    """The best prior's held-out loss, its fit on all the data, and its held-out logits."""

    def at_risk() -> Iterator[tuple[int, np.ndarray]]:
        for index, features in each_trace(model, "features", {}, data, model.columns):
            label = data.labels[index]
            yield index, features[: label + 1] if label >= 0 else features

    def groups() -> Iterator[Rows]:
        for index, features in at_risk():
            label = data.labels[index]
            targets = None if label == Label.SOMEWHERE else np.arange(len(features)) == label
            yield Rows(standardise(scaler, features), targets, folds[index])

    scaler = fit_scaler(features for _, features in at_risk())
    priors = _STATE_VARIANCES if model.states else (0.0,)
    each, cuts = zip(*(model.variances(data, len(scaler["mean"]), p) for p in priors), strict=True)
    # Each prior is fitted once without each fold, and once on everything.
    held_out = np.tile([*range(_INNER_FOLDS), -1], len(priors))
    variances = np.repeat(np.transpose(each), _INNER_FOLDS + 1, axis=1)
    weights = fit_logistic(groups(), variances, int(data.lengths.max()), held_out, cuts[0])

    logits = apply(model, "logits", {"scaler": scaler, "weights": weights}, data, model.columns)
    logits = logits.reshape(len(logits), len(priors), -1)
    logits = logits[np.arange(len(logits)), :, np.repeat(folds, data.lengths)]
    logits = logits[np.repeat(tuning, data.lengths)]
    losses = _negative_log_likelihood(logits, data.take(tuning))
    best = int(losses.argmin())
    final = weights.reshape(len(weights), len(priors), -1)[:, best, -1:].copy()
    return losses[best], {"scaler": scaler, "weights": final}, logits[:, best]


class HazardFit(NamedTuple):
    hazard: Hazard
    scores: Scores  # Of each tuning trace, from a fit that did not see it.
    loss: float  # Their negative log-likelihood.


def fit_hazard(
    data: StepData,
    candidates: Sequence[Sequence[str]],
    causal: bool = False,
    seed: int = 0,
    tuning: np.ndarray | None = None,
) -> HazardFit:
    """Fits on the steps up to each first error, and on traces marked only right or wrong.

    Columns, prior and calibration are chosen by cross-validation over the problems of `data`.

    Args:
        data: Labelled traces.
        candidates: The sets of state columns to choose from. `[[]]` gives `shape_only`.
        causal: Use nothing from later steps, the trace's length included.
        seed: Of the inner folds.
        tuning: A mask of the traces that those choices should suit. By default, all.
    """
    problems, problem = np.unique(data.problems, return_inverse=True)
    folds = np.random.default_rng(seed).permutation(len(problems))[problem] % _INNER_FOLDS
    tuning = np.ones(len(data), bool) if tuning is None else tuning
    models = [_Model(tuple(states), causal) for states in candidates]
    fits = [_cross_fit(model, data, folds, tuning) for model in models]
    best = int(np.argmin([loss for loss, _, _ in fits]))
    model, (loss, arrays, logits) = models[best], fits[best]
    data = data.take(tuning)
    raw = model.scores(logits, _UNCALIBRATED, data).alarms()
    calibration = _platt(raw, data.labels != Label.CLEAN)
    hazard = Hazard(list(model.states), causal, arrays | {"calibration": calibration})
    return HazardFit(hazard, model.scores(logits, calibration, data), loss)
