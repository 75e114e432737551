"""Streamed means and covariances, and the contrastive matrix of Eq. 4."""

from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from georeason_jax.geometry.numerics import as_float, masked_rows, matmul

_LEAST_BLOCK = 128


class Moments(NamedTuple):
    """The weighted moments of the rows seen so far.

    Each batch is centred before its product, so a large mean costs no precision.

    Attributes:
        weight: The sum of the rows' weights.
        mean: `(width,)`.
        covariance: `(width, width)`, divided by `weight` (the population form).
    """

    weight: Array
    mean: Array
    covariance: Array

    @staticmethod
    @partial(jax.jit, static_argnums=0)
    def init(width: int) -> "Moments":
        """The moments of no rows."""
        shapes = (), (width,), (width, width)
        return Moments(*(jnp.zeros(shape, jnp.float32) for shape in shapes))

    @staticmethod
    @jax.jit
    def of(rows: ArrayLike, weights: ArrayLike | None = None) -> "Moments":
        """The moments of `(n, width)` rows. A row of weight 0 may hold anything."""
        rows = as_float(rows)
        weights = jnp.ones(len(rows), rows.dtype) if weights is None else as_float(weights)
        rows = masked_rows(rows, weights != 0)
        shares = _share(weights, weights.sum())
        mean = matmul(shares, rows)
        centred = rows - mean[None]
        return Moments(weights.sum(), mean, _symmetric_product(centred.T * shares[None], centred))

    @jax.jit
    def update(self, rows: ArrayLike, weights: ArrayLike | None = None) -> "Moments":
        """These moments with `(n, width)` more rows, whose weights are `(n,)`."""
        return self.merge(Moments.of(rows, weights))

    @jax.jit
    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows together."""
        chex.assert_equal_shape([self.mean, other.mean])
        weight = self.weight + other.weight
        ours, theirs = _share(self.weight, weight), _share(other.weight, weight)
        shift = other.mean - self.mean
        within = ours * self.covariance + theirs * other.covariance
        between = jnp.outer(ours * shift, theirs * shift)
        return Moments(weight, self.mean + theirs * shift, within + between)


@jax.jit
def contrastive_matrix(correct: Moments, wrong: Moments, alpha: ArrayLike = 1.0) -> Array:
    """Eq. 4: the mean shift's outer product, plus C_1, minus alpha C_0; `(width, width)`."""
    chex.assert_equal_shape([correct.mean, wrong.mean])
    shift = wrong.mean - correct.mean
    return jnp.outer(shift, shift) + wrong.covariance - alpha * correct.covariance


def _share(part: Array, whole: Array) -> Array:
    return part / jnp.where(whole == 0, 1, whole)


def _symmetric_product(left: Array, right: Array) -> Array:
    """`left @ right`, known to be symmetric, without computing the block below the diagonal."""
    half = len(left) // 2
    if half < _LEAST_BLOCK:
        return matmul(left, right)
    top = matmul(left[:half], right)
    corner = _symmetric_product(left[half:], right[:, half:])
    return jnp.vstack([top, jnp.hstack([top[:, half:].T, corner])])
