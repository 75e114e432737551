"""Theorem 3.2: first crossing finds the first error when its transport cost has a margin."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label


class LocalisationConstants(NamedTuple):
    """The constants of Eq. 17-18, under the paper's names.

    Attributes:
        mu: The typical score of a correct step.
        nu: The scale of the Gaussian part of the correct steps' tail.
        b: The scale of its exponential part; 0 if there is none.
        gamma: The margin above `mu` that a first error reaches.
        beta: The probability that it falls short.
        alpha: The probability that an estimated score is off by more than `gamma / 4`.
        c: The constant in the tail's exponent.
    """

    mu: float
    nu: float
    b: float
    gamma: float
    beta: float
    alpha: float = 0.0
    c: float = 1.0

    @property
    def threshold(self) -> float:
        """The threshold for which the theorem holds."""
        return self.mu + self.gamma / 2


@jax.jit
def tail_bound(constants: LocalisationConstants, excess: ArrayLike) -> Array:
    """Eq. 17: a bound on the chance that a correct step scores at least `mu + excess`."""

    def in_units_of(scale: float) -> Array:
        return jnp.where(scale > 0, excess / jnp.where(scale > 0, scale, 1), 1e18)

    exponent = jnp.minimum(jnp.square(in_units_of(constants.nu)), in_units_of(constants.b))
    return jnp.where(jnp.greater(excess, 0), jnp.exp(-constants.c * exponent), 1)


@jax.jit
def localisation_bound(constants: LocalisationConstants, first_error: ArrayLike) -> Array:
    """Eq. 19: a lower bound on the chance of naming the first error exactly.

    Args:
        constants: The constants; first crossing uses their `threshold`.
        first_error: The first error's index from 0, which is the paper's tau - 1. The bound is
            linear in it, so the mean index gives the bound for a set of traces.

    Returns:
        The bound, which says nothing where it is 0 or less.
    """
    false_alarm = tail_bound(constants, constants.gamma / 4)
    return 1 - constants.alpha - constants.beta - first_error * false_alarm


@jax.jit
def is_localised(scores: ArrayLike, threshold: ArrayLike, first_error: ArrayLike) -> Array:
    """The event of Eq. 19: `(..., steps)` scores first reach the threshold at `(...)` indices."""
    crossed = jnp.asarray(scores) >= threshold
    chex.assert_shape(first_error, crossed.shape[:-1])
    return crossed.any(axis=-1) & (crossed.argmax(axis=-1) == first_error)


def estimate_constants(
    scores: ArrayLike, mask: ArrayLike, labels: ArrayLike
) -> LocalisationConstants:
    """Constants for which the theorem's assumptions hold on these scores. Runs on the host.

    The tail is that of the steps before a first error, pooled; if there are none, that of clean
    traces. `nu` is the value for a Gaussian of their variance, `b` is the least that then covers
    the observed tail, and `gamma` gives the best bound. The scores are taken as the ideal ones, so
    `alpha` is 0. On other traces the bound is an estimate, not a guarantee.

    Args:
        scores: `(traces, steps)` transport scores.
        mask: `(traces, steps)`, true at real steps.
        labels: `(traces,)`, each a step index or a `Label`.
    """
    scores, mask, labels = np.asarray(scores, float), np.asarray(mask, bool), np.asarray(labels)
    chex.assert_shape([scores, mask], (len(labels), None))
    offsets = np.arange(scores.shape[1]) - labels[:, None]
    errors, correct = scores[mask & (offsets == 0)], scores[mask & (offsets < 0)]
    if not len(correct):
        correct = scores[mask & (labels == Label.CLEAN)[:, None]]
    if not len(correct) or not len(errors):
        raise InputError("the constants need a marked first error and a correct step; give both")
    if len(errors) != np.sum(labels >= 0) or not np.isfinite(scores[mask]).all():
        raise InputError("each first error must be a real step, and each real step's score finite")

    mu, nu = float(correct.mean()), float(np.sqrt(2 * correct.var()))
    tail = LocalisationConstants(mu, nu, _exponential_scale(correct - mu, nu), gamma=0.0, beta=1.0)
    # Raising gamma to the next observed margin costs no beta, so only those need trying.
    margins = np.sort(errors - mu)
    betas = np.searchsorted(margins, margins) / len(margins)
    candidates = tail._replace(gamma=margins, beta=betas)  # type: ignore[arg-type]
    bounds = np.asarray(localisation_bound(candidates, labels[labels >= 0].mean()))
    best = np.argmax(np.where(margins > 0, bounds, -np.inf))
    if margins[best] <= 0:
        return tail
    return tail._replace(gamma=float(margins[best]), beta=float(betas[best]))


def _exponential_scale(excess: np.ndarray, nu: float) -> float:
    """The least b for which Eq. 17, with c = 1, covers the empirical tail."""
    excess = np.sort(excess)
    surprise = -np.log1p(-np.searchsorted(excess, excess) / len(excess))
    uncovered = (excess > nu * np.sqrt(surprise)) & (surprise > 0)
    return float(np.max(excess[uncovered] / surprise[uncovered], initial=0))
