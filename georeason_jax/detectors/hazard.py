"""The hazard detector: at each step, the chance that the first error is here given none before.

Each cause of errors is a logistic regression on a list of evidence, and any of them may strike.
"""

from dataclasses import dataclass, replace
from typing import Any, NotRequired, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from georeason_jax.core.batches import Batch
from georeason_jax.core.data import StepData
from georeason_jax.core.trace import Label
from georeason_jax.detectors.evidence import Causes, columns_of, features, widths
from georeason_jax.detectors.heads import (
    Part,
    Scaler,
    apply,
    apply_to_rows,
    at_risk,
    probabilities,
    standardise,
    with_column,
)
from georeason_jax.metrics import Scores, first_error_distribution
from georeason_jax.metrics.calibration import CERTAINTY, UNCALIBRATED, fit_platt
from georeason_jax.metrics.scores import positions, starts
from georeason_jax.training.logistic import Coefficients, NoisyOr

_LOGITS = "hazard"


class HazardArrays(TypedDict):
    scaler: Scaler
    params: Coefficients
    calibration: Any  # (2,): a slope and an offset on the logit of P(any error)
    line: NotRequired[Any]  # (2,): the same on each step's logit


def network_of(causes: Causes, data: StepData) -> NoisyOr:
    return NoisyOr(tuple(map(sum, widths(causes, data))))


def regression_logits(network: NoisyOr, arrays: Any, rows: jax.Array) -> jax.Array:
    """`(rows,)` from raw features, a `scaler` and `params`."""
    x = standardise(arrays["scaler"], rows)
    return jnp.asarray(network.apply({"params": arrays["params"]}, x))


def _cumulative(_: None, rule: tuple[Any, Any], trace: Batch) -> jax.Array:
    """P(the first error is at or before each step), calibrated."""
    causal, calibration = rule
    raw = jnp.cumsum(first_error_distribution(trace.steps[_LOGITS][:, 0], trace.mask)[0])
    odds = jax.scipy.special.logit(jnp.clip(raw, CERTAINTY, 1 - CERTAINTY))
    calibrated = jax.nn.sigmoid(calibration[0] * odds + calibration[1])
    # Knowing the whole trace, calibration can change whether and leave where as it was.
    return jnp.where(causal, calibrated, raw * calibrated[-1] / jnp.maximum(raw[-1], 1e-30))


def hazard_scores(
    logits: np.ndarray,
    data: StepData,
    causal: bool = False,
    calibration: np.ndarray = UNCALIBRATED,
    stepwise: bool = False,
) -> Scores:
    """From `(all steps,)` logits of hazards, by the rules that `Hazard` describes."""
    data = with_column(data, _LOGITS, logits[:, None])
    wrong = apply(_cumulative, None, (np.bool_(causal), calibration), data, [_LOGITS])
    scores = Scores(wrong.astype(np.float64), probabilities(logits), data.lengths)
    if stepwise:
        return scores._replace(stepwise=True)
    return scores._replace(best_step=likeliest_steps(scores))


def likeliest_steps(scores: Scores) -> np.ndarray:
    """`(traces,)`: where P(the first error is here or earlier) rises most."""
    first, here = starts(scores.lengths), np.diff(scores.wrong, prepend=0)
    here[first] = scores.wrong[first]
    order = np.lexsort((-here, np.repeat(np.arange(len(first)), scores.lengths)))
    return positions(scores.lengths)[order[first]]


def given_any_error(scores: Scores, chance: np.ndarray) -> Scores:
    """With P(any error) at `chance` `(traces,)`. Which step is likeliest does not change."""
    wrong = scores.wrong * (chance / np.maximum(scores.peaks(), 1e-30)).repeat(scores.lengths)
    before = np.where(positions(scores.lengths) > 0, np.roll(wrong, 1), 0)
    # An own risk falls to its hazard under the new odds, and is at least the first-error chance.
    hazards = (wrong - before) / np.maximum(1 - before, CERTAINTY)
    first = np.clip(scores.first, wrong - before, np.maximum(hazards, wrong - before))
    return scores._replace(wrong=wrong, first=first)


@dataclass(frozen=True)
class Hazard(Part):
    """A fitted hazard model.

    Attributes:
        causal: Whether a step's scores are independent of later steps.
        stepwise: Flag a trace if a step's own hazard reaches the threshold, and name the first such
            step. Otherwise name the likeliest first error, if P(any error) reaches it.
        likeliest: With `stepwise`, name the likeliest first error all the same.
        converged: Whether the solver reached its tolerance.
    """

    causes: Causes
    causal: bool
    arrays: HazardArrays
    stepwise: bool = False
    converged: bool = True
    likeliest: bool = False
    needs_labels = False

    @property
    def columns(self) -> list[str]:
        return columns_of(self.causes)

    def logits(self, data: StepData) -> np.ndarray:
        """`(all steps,)`."""
        rows = (features(self.causes, part) for part in data.parts())
        raw = apply_to_rows(regression_logits, network_of(self.causes, data), self.arrays, rows)
        slope, offset = self.arrays.get("line", UNCALIBRATED)
        return slope * raw + offset

    def scores(self, data: StepData) -> Scores:
        return self.scores_from(self.logits(data), data)

    def scores_from(self, logits: np.ndarray, data: StepData) -> Scores:
        scores = hazard_scores(logits, data, self.causal, self.arrays["calibration"], self.stepwise)
        return scores._replace(best_step=likeliest_steps(scores)) if self.likeliest else scores

    def contributions(self, data: StepData) -> np.ndarray:
        """`(all steps, pieces of evidence)`: what each adds to its cause's logit."""
        edges = starts(np.concatenate(widths(self.causes, data)))
        scaler, slopes = self.arrays["scaler"], self.arrays["params"]["slopes"]
        terms = (standardise(scaler, features(self.causes, part)) * slopes for part in data.parts())
        return np.concatenate([np.add.reduceat(each, edges, axis=1) for each in terms])

    def with_calibration(self, line: np.ndarray) -> "Hazard":
        return replace(self, arrays=self.arrays | {"calibration": line})

    def rescaled(self, line: np.ndarray) -> "Hazard":
        """With a slope and an offset on each step's logit. P(any error) then follows from them."""
        slope, offset = self.arrays.get("line", UNCALIBRATED)
        both = np.array([line[0] * slope, line[0] * offset + line[1]], np.float32)
        return replace(self, arrays=self.arrays | {"line": both, "calibration": UNCALIBRATED})

    def fitted_to(self, data: StepData) -> "Hazard":
        """`rescaled` to suit these traces' labels, of steps or of whole traces."""
        labels, index = data.labels.repeat(data.lengths), positions(data.lengths)
        bags = np.where(labels == Label.SOMEWHERE, np.arange(len(data)).repeat(data.lengths), -1)
        cases = probabilities(self.logits(data)), index == labels, bags
        counted = index < at_risk(data).repeat(data.lengths)
        return self.rescaled(fit_platt(*(each[counted] for each in cases)))

    def recalibrated(self, data: StepData, wrong: np.ndarray) -> "Hazard":
        """Fits P(any error) to `wrong`, each trace's outcome or probability. Ranks do not move."""
        raw = self.with_calibration(UNCALIBRATED).scores(data)
        return self.with_calibration(fit_platt(raw.peaks(), wrong))
