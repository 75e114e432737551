"""Eq. 13-14 and Lemma A.1: the cost of carrying one transition to a cloud of correct ones."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from georeason_jax.geometry.moments import Moments
from georeason_jax.geometry.numerics import as_float, masked_rows, matmul

PairCost = Callable[[Array, Array], Array]


def transport_cost(
    x: ArrayLike,
    cloud: ArrayLike,
    ground_cost: ArrayLike | PairCost | None = None,
    mask: ArrayLike | None = None,
) -> Array:
    """Eq. 14: the mean ground cost from x to the points of a cloud.

    Args:
        x: `(width,)`, or `(..., width)` for a batch.
        cloud: `(points, width)`.
        ground_cost: A positive semidefinite `(width, width)` matrix A, for (x - y)' A (x - y), or
            any JAX function of two vectors. Without it, the squared Euclidean distance.
        mask: `(points,)`, true at the cloud's real points.

    Returns:
        One cost for each x.
    """
    if callable(ground_cost):
        return _mean_pair_cost(x, cloud, jax.tree_util.Partial(ground_cost), mask)
    moments = Moments.of(cloud, mask)
    return transport_cost_from_moments(x, moments.mean, moments.covariance, ground_cost)


@jax.jit
def transport_cost_from_moments(
    x: ArrayLike, mean: ArrayLike, covariance: ArrayLike, ground_cost: ArrayLike | None = None
) -> Array:
    """Lemma A.1: (x - mean)' A (x - mean) + Tr(A covariance).

    Args:
        x: `(width,)`, or `(..., width)` for a batch.
        mean: `(width,)`, the cloud's mean.
        covariance: `(width, width)`, the cloud's population covariance.
        ground_cost: The `(width, width)` matrix A. Without it, the identity.

    Returns:
        One cost for each x.
    """
    x, mean, covariance = as_float(x), as_float(mean), as_float(covariance)
    chex.assert_shape(mean, x.shape[-1:])
    chex.assert_shape(covariance, mean.shape * 2)
    offset = x - jnp.broadcast_to(mean, x.shape)
    if ground_cost is None:
        return jnp.sum(jnp.square(offset), axis=-1) + jnp.trace(covariance)
    matrix = as_float(ground_cost)
    chex.assert_equal_shape([matrix, covariance])
    return jnp.sum(matmul(offset, matrix) * offset, axis=-1) + jnp.sum(matrix * covariance)


@jax.jit
def _mean_pair_cost(
    x: ArrayLike, cloud: ArrayLike, cost: PairCost, mask: ArrayLike | None
) -> Array:
    x, points = as_float(x), masked_rows(cloud, mask)
    chex.assert_shape(points, (None, x.shape[-1]))
    real = jnp.ones(len(points), bool) if mask is None else jnp.asarray(mask, bool)
    # Padding copies a real point, as the cost may be undefined at zero.
    points = jnp.where(real[:, None], points, points[jnp.argmax(real)][None])

    def mean_cost(one: Array) -> Array:
        return jnp.mean(jax.vmap(cost, (None, 0))(one, points), where=real)

    return jnp.vectorize(mean_cost, signature="(width)->()")(x)
