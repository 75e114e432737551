"""The paper's four baselines, and the control that reads only the words."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from georeason_jax.core.data import WORDS, Batch, StepData
from georeason_jax.detectors.base import (
    Arrays,
    Split,
    apply,
    column_scaler,
    crossing_scores,
    each_trace,
    probabilities,
    standardise,
    step_auroc,
)
from georeason_jax.metrics import Scores, evaluate
from georeason_jax.training.logistic import Rows, fit_logistic, predict

_PROBE_VARIANCES = np.array([0.1, 0.5, 2.5, 12.5])


@dataclass(frozen=True)
class Signal:
    """One statistic of the model, as it is: entropy, log-perplexity or LLM-Check's score."""

    column: str
    index: int
    sign: int
    arrays: Arrays
    needs_labels = False

    @property
    def columns(self) -> list[str]:
        return [self.column]

    def scores(self, data: StepData) -> Scores:
        values = [data.read(self.column, row)[1:, self.index] for row in data.rows.tolist()]
        return crossing_scores(self.sign * np.concatenate(values), data)


def fit_signal(split: Split, candidates: Sequence[str], index: int = 0) -> Signal:
    """Chooses the column and the sign on validation, by the sum of the two AUROCs.

    Over all steps alone, a signal that spikes only at the first error could get either sign.
    """
    validation = split.validation.with_step_labels()
    signals = [Signal(name, index, sign, {}) for name in candidates for sign in (1, -1)]

    def merit(signal: Signal) -> float:
        found = evaluate(signal.scores(validation), validation.labels, validation.labels)
        return found["auroc"] + found["auroc_to_first_error"]

    return max(signals, key=merit)


@dataclass(frozen=True)
class _Model:
    column: str

    def features(self, arrays: Arrays, trace: Batch) -> jax.Array:
        x = trace.columns[self.column][1:]
        if self.column != WORDS:
            return standardise(arrays["scaler"], x)
        # TF-IDF, scaled to the length of a z-scored state so that the same priors suit it.
        x = jnp.log1p(x) * arrays["idf"][None]
        return x * jax.lax.rsqrt(jnp.square(x).mean(axis=1, keepdims=True) + 1e-12)

    def logits(self, arrays: Arrays, trace: Batch) -> jax.Array:
        return predict(arrays["weights"], self.features(arrays, trace))


@dataclass(frozen=True)
class Probe:
    """A logistic regression from one step's column to its label."""

    column: str
    arrays: Arrays
    needs_labels = False

    @property
    def columns(self) -> list[str]:
        return [self.column]

    def scores(self, data: StepData) -> Scores:
        logits = apply(_Model(self.column), "logits", self.arrays, data, self.columns)
        return crossing_scores(probabilities(logits[:, 0]), data)


def _fit_probe(train: StepData, validation: StepData, column: str) -> tuple[float, Probe]:
    arrays: Arrays
    if column == WORDS:
        uses = sum((train.read(WORDS, row)[1:] > 0).sum(axis=0) for row in train.rows.tolist())
        arrays = {"idf": np.float32(1 + np.log((1 + train.lengths.sum()) / (1 + uses)))}
    else:
        arrays = {"scaler": column_scaler(train, column)}
    model, width = _Model(column), train.width(column)
    first = np.where(train.labels >= 0, train.labels, train.lengths)
    groups = (
        Rows(features, np.arange(len(features)) >= first[index])
        for index, features in each_trace(model, "features", arrays, train, [column])
    )
    variances = np.tile(_PROBE_VARIANCES / width, (width, 1))
    weights = fit_logistic(groups, variances, int(train.lengths.max()))
    logits = apply(model, "logits", arrays | {"weights": weights}, validation, [column])
    merits = [step_auroc(values, validation) for values in logits.T]
    return max(merits), Probe(column, arrays | {"weights": weights[:, [np.argmax(merits)]]})


def fit_probe(split: Split, candidates: Sequence[str]) -> Probe:
    """Chooses the column and the penalty on validation. `[WORDS]` gives the TF-IDF control."""
    train, validation = split.apply(StepData.with_step_labels)
    return max((_fit_probe(train, validation, name) for name in candidates), key=lambda f: f[0])[1]
