"""Whether predicted probabilities match how often things happen."""

from typing import NamedTuple

import chex
import numpy as np
from numpy.typing import ArrayLike

from georeason_jax.core.errors import InputError

CERTAINTY = 1e-6  # How near to 0 or 1 a probability may be before its logit is taken.
UNCALIBRATED = np.array([1, 0], np.float32)


class Reliability(NamedTuple):
    """For each bin, lowest first: the mean prediction, the observed share and the cases in it."""

    predicted: np.ndarray
    observed: np.ndarray
    counts: np.ndarray


def reliability(probabilities: ArrayLike, outcomes: ArrayLike, bins: int = 10) -> Reliability:
    """The points of a reliability plot, from `(n,)` probabilities and `(n,)` binary outcomes.

    Bins have equal counts, except that equal probabilities share a bin, so the order of the cases
    does not matter. Empty bins are left out.
    """
    probabilities, outcomes = np.asarray(probabilities, float), np.asarray(outcomes, float)
    chex.assert_shape([probabilities, outcomes], (probabilities.size,))
    if bins < 1 or not np.isfinite(probabilities).all():
        raise InputError("calibration needs finite probabilities and at least one bin")
    ranks = np.searchsorted(np.sort(probabilities), probabilities)
    _, index, counts = np.unique(
        ranks * bins // max(len(ranks), 1), return_inverse=True, return_counts=True
    )
    return Reliability(
        np.bincount(index, probabilities) / counts, np.bincount(index, outcomes) / counts, counts
    )


def calibration_error(probabilities: ArrayLike, outcomes: ArrayLike, bins: int = 10) -> float:
    """The expected calibration error over `reliability`'s bins; NaN with no cases."""
    predicted, observed, counts = reliability(probabilities, outcomes, bins)
    return float(np.average(abs(predicted - observed), weights=counts)) if len(counts) else np.nan


def logit(chances: np.ndarray) -> np.ndarray:
    """Finite even at 0 and 1."""
    chances = np.clip(np.asarray(chances, float), CERTAINTY, 1 - CERTAINTY)
    return np.log(chances / (1 - chances))


def fit_platt(raw: np.ndarray, wrong: np.ndarray, bags: np.ndarray | None = None) -> np.ndarray:
    """Slope and offset on the logit, with a weak pull to no change that suits few traces.

    Args:
        bags: `(n,)`. Cases that share a number above -1 have at least one wrong one among them,
            and their own `wrong` is not read.
    """
    # SciPy is slow to import, and scoring does not need it.
    from scipy.optimize import minimize

    odds, bags = logit(raw), np.full(len(raw), -1) if bags is None else bags
    bag = np.unique(bags[bags >= 0], return_inverse=True)[1]

    def loss(line: np.ndarray) -> float:
        logits = line[0] * odds + line[1]
        surprise = np.logaddexp(0, logits)
        in_bags = -np.log(-np.expm1(-np.bincount(bag, surprise[bags >= 0]) - 1e-12)).sum()
        pull = 2 * (line[0] - 1) ** 2 + line[1] ** 2 / 8
        return np.sum(surprise - wrong * logits, where=bags < 0) + in_bags + pull

    found = minimize(loss, [1.0, 0.0], bounds=[(0.05, None), (None, None)])
    return found.x.astype(np.float32)
