"""Theorem 3.1, Proposition A.3 and Eq. 28: the lens is optimal, and stable in finite samples."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from georeason_jax.geometry import transport_cost
from georeason_jax.geometry.numerics import as_float, matmul


@jax.jit
def transport_gap(basis: ArrayLike, correct: ArrayLike, wrong: ArrayLike) -> Array:
    """Eq. 15: the mean transport cost to the correct cloud of wrong states, minus correct ones'.

    By Theorem 3.1, `contrastive_lens` with alpha 1 and first errors alone (rho 0) maximises it.

    Args:
        basis: `(width, rank)`, orthonormal.
        correct: `(n0, width)` normalised states of correct steps.
        wrong: `(n1, width)` normalised states of first errors.
    """
    basis, correct, wrong = as_float(basis), as_float(correct), as_float(wrong)
    chex.assert_shape([correct, wrong], (None, len(basis)))
    centre = correct.mean(axis=0, keepdims=True)  # Cancels in the gap, and would cost precision.
    cloud, errors = matmul(correct - centre, basis), matmul(wrong - centre, basis)
    return transport_cost(errors, cloud).mean() - transport_cost(cloud, cloud).mean()


@jax.jit
def transport_gap_as_trace(basis: ArrayLike, matrix: ArrayLike) -> Array:
    """Eq. 16: Tr(U' M U), for a `(width, rank)` basis U and `contrastive_matrix`'s M."""
    basis, matrix = as_float(basis), as_float(matrix)
    chex.assert_shape(matrix, (len(basis), len(basis)))
    return jnp.sum(basis * matmul(matrix, basis))


@jax.jit
def gap_loss_bound(matrix_error: ArrayLike, rank: ArrayLike) -> Array:
    """Eq. 26: the most gap that a lens loses when M is off by `matrix_error` in operator norm."""
    return 2 * as_float(matrix_error) * rank


@jax.jit
def sin_theta_bound(matrix_error: ArrayLike, eigengap: ArrayLike) -> Array:
    """Eq. 27: a bound on `sin_theta` between the true and the estimated lens.

    Args:
        matrix_error: The operator norm of the error in M.
        eigengap: M's eigenvalue at the lens's rank, minus the next one.

    Returns:
        2 matrix_error / eigengap, or the trivial bound 1 where the eigengap is not that wide.
    """
    twice = 2 * as_float(matrix_error)
    applies = eigengap > twice
    return jnp.where(applies, twice / jnp.where(applies, eigengap, 1), 1)


@jax.jit
def sin_theta(basis: ArrayLike, other: ArrayLike) -> Array:
    """The sine of the largest principal angle between two orthonormal `(width, rank)` bases."""
    basis, other = as_float(basis), as_float(other)
    chex.assert_equal_shape([basis, other])
    # From the part left outside: sqrt(1 - cos^2) would lose small angles to rounding.
    return jnp.linalg.norm(other - matmul(basis, matmul(basis.T, other)), ord=2)


@jax.jit
def matrix_error_rate(
    kappa: ArrayLike,
    mean_shift: ArrayLike,
    width: ArrayLike,
    samples: ArrayLike,
    delta: ArrayLike = 0.05,
) -> Array:
    """Eq. 28: the rate at which M's error falls. It holds up to an unstated constant factor.

    Args:
        kappa: The sub-Gaussian parameter of both classes.
        mean_shift: The distance between the classes' means.
        width: The states' dimension.
        samples: The size of the smaller class.
        delta: The probability with which the rate may fail.
    """
    kappa = as_float(kappa)
    return kappa * (kappa + mean_shift) * jnp.sqrt((width - jnp.log(delta)) / samples)
