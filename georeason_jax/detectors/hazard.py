"""The hazard detector: at each step, the chance that the first error is here given none before.

It is a logistic regression on pooled states and the trace's shape. Without states it is the
`shape_only` control.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logit

from georeason_jax.core.data import TOKENS, Batch, StepData
from georeason_jax.core.trace import Label
from georeason_jax.detectors.base import (
    Arrays,
    affine,
    apply,
    each_trace,
    fit_scaler,
    probabilities,
    standardise,
    with_column,
)
from georeason_jax.metrics import Scores, first_error_distribution
from georeason_jax.metrics.scores import positions, starts
from georeason_jax.training.logistic import Rows, fit_logistic

# Prior variances of the states' share of a logit, among which cross-validation chooses.
_STATE_VARIANCES = (0.5, 1.5, 4.5)
_SHAPE_VARIANCE = 0.1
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

    def features(self, _arrays: Arrays, trace: Batch) -> jax.Array:
        shape = shape_features(trace.columns[TOKENS][1:, 0], trace.mask, self.causal)
        return jnp.concatenate([*(trace.columns[name][1:] for name in self.states), shape], axis=1)

    def logits(self, arrays: Arrays, trace: Batch) -> jax.Array:
        return affine(
            arrays["weights"], standardise(arrays["scaler"], self.features(arrays, trace))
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
        states: The columns of pooled states that it reads.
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
    from scipy.optimize import minimize  # Slow to import, and scoring does not need it.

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
    width = sum(data.width(name) for name in model.states)
    priors = _STATE_VARIANCES if width else (0.0,)
    # Each prior is fitted once without each fold, and once on everything.
    held_out = np.tile([*range(_INNER_FOLDS), -1], len(priors))
    variances = np.full((len(scaler["mean"]), len(held_out)), _SHAPE_VARIANCE)
    variances[:width] = np.repeat(priors, _INNER_FOLDS + 1) / max(width, 1)
    weights = fit_logistic(groups(), variances, int(data.lengths.max()), held_out)

    logits = apply(model, "logits", {"scaler": scaler, "weights": weights}, data, model.columns)
    logits = logits.reshape(len(logits), len(priors), -1)
    logits = logits[np.arange(len(logits)), :, np.repeat(folds, data.lengths)]
    logits = logits[np.repeat(tuning, data.lengths)]
    losses = _negative_log_likelihood(logits, data.take(tuning))
    best = int(losses.argmin())
    final = weights.reshape(len(weights), len(priors), -1)[:, best, -1:].copy()
    return losses[best], {"scaler": scaler, "weights": final}, logits[:, best]


def fit_hazard(
    data: StepData,
    candidates: Sequence[Sequence[str]],
    causal: bool = False,
    seed: int = 0,
    tuning: np.ndarray | None = None,
) -> tuple[Hazard, Scores]:
    """Fits on the steps up to each first error, and on traces marked only right or wrong.

    Columns, prior and calibration are chosen by cross-validation over the problems of `data`.

    Args:
        data: Labelled traces.
        candidates: The sets of state columns to choose from. `[[]]` gives `shape_only`.
        causal: Use nothing from later steps, the trace's length included.
        seed: Of the inner folds.
        tuning: A mask of the traces that those choices should suit. By default, all.

    Returns:
        The model, and for a threshold, each tuning trace's scores from a fit that did not see it.
    """
    problems, problem = np.unique(data.problems, return_inverse=True)
    folds = np.random.default_rng(seed).permutation(len(problems))[problem] % _INNER_FOLDS
    tuning = np.ones(len(data), bool) if tuning is None else tuning
    models = [_Model(tuple(states), causal) for states in candidates]
    fits = [_cross_fit(model, data, folds, tuning) for model in models]
    best = int(np.argmin([loss for loss, _, _ in fits]))
    model, (_, arrays, logits) = models[best], fits[best]
    data = data.take(tuning)
    raw = model.scores(logits, _UNCALIBRATED, data).alarms()
    calibration = _platt(raw, data.labels != Label.CLEAN)
    hazard = Hazard(list(model.states), causal, arrays | {"calibration": calibration})
    return hazard, model.scores(logits, calibration, data)
