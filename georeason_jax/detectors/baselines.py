"""The paper's four baselines, and the control that reads only the words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from georeason_jax.core.data import StepData
from georeason_jax.detectors.heads import (
    Part,
    Scaler,
    Split,
    apply_to_rows,
    column_scaler,
    crossing_scores,
    probabilities,
    standardise,
    step_auroc,
)
from georeason_jax.metrics import Scores, evaluate, step_labels
from georeason_jax.training.logistic import Coefficients, NoisyOr, Rows, fit_logistic

_PROBE_VARIANCES = np.array([0.1, 0.5, 2.5, 12.5])


@dataclass(frozen=True)
class Signal(Part):
    """One statistic of the model, as it is: entropy, log-perplexity or LLM-Check's score."""

    column: str
    index: int
    sign: int
    needs_labels, unbounded = False, True

    @property
    def columns(self) -> list[str]:
        return [self.column]

    def scores(self, data: StepData) -> Scores:
        return crossing_scores(self.sign * data.matrix(self.column)[:, self.index], data)


def fit_signal(split: Split, candidates: Sequence[str], index: int = 0) -> Signal:
    """Chooses the column and the sign on validation, by the sum of the two AUROCs.

    Over all steps alone, a signal that spikes only at the first error could get either sign.
    """
    validation = split.validation.with_step_labels()
    signals = [Signal(name, index, sign) for name in candidates for sign in (1, -1)]

    def metric(signal: Signal) -> float:
        found = evaluate(signal.scores(validation), validation.labels, validation.labels)
        return found["auroc"] + found["auroc_to_first_error"]

    return max(signals, key=metric)


class ProbeArrays(TypedDict, total=False):
    scaler: Scaler  # For states.
    idf: Any  # For words.
    params: Coefficients


def _features(column: str, arrays: ProbeArrays, data: StepData) -> np.ndarray:
    x = data.matrix(column)
    if "scaler" in arrays:
        return standardise(arrays["scaler"], x)
    # TF-IDF, scaled to the length of a z-scored state so that the same priors suit it.
    x = np.log1p(x, out=x) * arrays["idf"]
    return x / np.sqrt(np.einsum("rf,rf->r", x, x) / x.shape[1] + 1e-12)[:, None]


def _logits(_: None, params: Coefficients, x: jax.Array) -> jax.Array:
    return jnp.asarray(NoisyOr(x.shape[1:]).apply({"params": params}, x))


@dataclass(frozen=True)
class Probe(Part):
    """A logistic regression from one step's column to its label."""

    column: str
    arrays: ProbeArrays
    needs_labels = False

    @property
    def columns(self) -> list[str]:
        return [self.column]

    def scores(self, data: StepData) -> Scores:
        rows = (_features(self.column, self.arrays, part) for part in data.parts())
        logits = apply_to_rows(_logits, None, self.arrays["params"], rows)
        return crossing_scores(probabilities(logits), data)


def word_weights(train: StepData, column: str) -> ProbeArrays:
    """Inverse document frequencies, in place of a scaler."""
    uses = sum((part.matrix(column) > 0).sum(axis=0) for part in train.parts())
    return {"idf": np.float32(1 + np.log((1 + train.lengths.sum()) / (1 + uses)))}


def _state_weights(train: StepData, column: str) -> ProbeArrays:
    return {"scaler": column_scaler(train, column)}


def _probes(train: StepData, column: str, arrays: ProbeArrays) -> list[Probe]:
    """One for each penalty."""
    width = train.width(column)
    rows = (
        Rows(_features(column, arrays, part), step_labels(part.lengths, part.labels))
        for part in train.parts()
    )
    variances = np.outer(_PROBE_VARIANCES / width, np.ones(width))
    found = fit_logistic(NoisyOr((width,)), rows, train.lengths, variances)
    return [Probe(column, arrays | {"params": found.take(fit)}) for fit in range(len(variances))]


def fit_probe(
    split: Split,
    candidates: Sequence[str],
    scaling: Callable[[StepData, str], ProbeArrays] = _state_weights,
) -> Probe:
    """Chooses the column and the penalty on validation."""
    train, validation = split.apply(StepData.with_step_labels)
    probes = (p for name in candidates for p in _probes(train, name, scaling(train, name)))
    return max(probes, key=lambda probe: step_auroc(probe.scores(validation).wrong, validation))
