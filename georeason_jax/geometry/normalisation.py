"""Eq. 3 and 5: a trace in the frame of its own reference steps."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from georeason_jax.geometry.numerics import (
    as_float,
    delayed,
    divisor,
    masked_rows,
    matmul,
    real_reference,
    safe_sqrt,
)


@jax.jit
def spread(states: ArrayLike, reference: ArrayLike) -> Array:
    """Eq. 3's sigma_0: the root mean square deviation of the reference steps.

    Args:
        states: `(steps, width)`.
        reference: `(steps,)`, true at the correct steps.

    Returns:
        A scalar, exactly 0 with fewer than two distinct reference steps.
    """
    return _frame(as_float(states), jnp.asarray(reference, bool))[1]


@jax.jit
def normalise(
    states: ArrayLike,
    reference: ArrayLike,
    prompt: ArrayLike | None = None,
    fallback_spread: ArrayLike = 1.0,
    mask: ArrayLike | None = None,
) -> Array:
    """Eq. 3: centres and scales a trace on its correct steps.

    Args:
        states: `(steps, width)`.
        reference: `(steps,)`, true at the correct steps.
        prompt: `(width,)`, the centre when no step is correct. Without it, the origin.
        fallback_spread: The scale when the correct steps have no spread (none, one, or repeats
            of one), where the paper would divide by epsilon alone.
        mask: `(steps,)`, true at real steps.

    Returns:
        `(steps, width)`.
    """
    states, reference = masked_rows(states, mask), real_reference(reference, mask)
    centre, scale = _centre_and_scale(states, reference, prompt, fallback_spread)
    return masked_rows((states - centre[None]) / scale, mask)


@jax.jit
def project(
    states: ArrayLike,
    reference: ArrayLike,
    basis: ArrayLike,
    prompt: ArrayLike | None = None,
    fallback_spread: ArrayLike = 1.0,
    mask: ArrayLike | None = None,
) -> Array:
    """Eq. 3 and 5: `normalise(...) @ basis`, without forming the wide normalised states.

    `basis` is `(width, rank)`, and the result `(steps, rank)`.
    """
    states, reference = masked_rows(states, mask), real_reference(reference, mask)
    scale = _centre_and_scale(states, reference, prompt, fallback_spread)[1]
    places = matmul(states, as_float(basis))
    # Centring in the lens itself leaves a lone reference step at exactly zero.
    origin = _frame(places, reference)[0]
    if prompt is not None:
        origin = jnp.where(reference.any(), origin, matmul(as_float(prompt), as_float(basis)))
    return masked_rows((places - origin[None]) / scale, mask)


@jax.jit
def normalise_by_prefix(
    states: ArrayLike,
    prompt: ArrayLike,
    fallback_spread: ArrayLike = 1.0,
    mask: ArrayLike | None = None,
) -> Array:
    """Eq. 3 without labels: each step's reference is the prompt and the steps before it.

    Causal, and linear in the number of steps.

    Args:
        states: `(steps, width)`.
        prompt: `(width,)`, the prompt's pooled state.
        fallback_spread: The scale while the prefix has no spread, as at the first step.
        mask: `(steps,)`, true at real steps.

    Returns:
        `(steps, width)`.
    """
    states, prompt = masked_rows(states, mask), as_float(prompt)
    chex.assert_shape(prompt, states.shape[1:])
    counts = jnp.arange(1, len(states) + 1, dtype=states.dtype)
    offsets = states - prompt[None]
    deviations = offsets - delayed(jnp.cumsum(offsets, axis=0)) / counts[:, None]
    # Welford's increments are never negative, so their running sum cannot cancel.
    increments = counts / (counts + 1) * jnp.mean(jnp.square(deviations), axis=1)
    sigma = safe_sqrt(delayed(jnp.cumsum(increments)) / counts)
    scale = divisor(sigma, _root_mean_square(prompt), fallback_spread)
    return masked_rows(deviations / scale[:, None], mask)


def _centre_and_scale(
    states: Array, reference: Array, prompt: ArrayLike | None, fallback_spread: ArrayLike
) -> tuple[Array, Array]:
    centre, sigma = _frame(states, reference)
    if prompt is not None:
        prompt = as_float(prompt)
        chex.assert_equal_shape([prompt, centre])
        centre = jnp.where(reference.any(), centre, prompt)
    return centre, divisor(sigma, _root_mean_square(centre), fallback_spread)


def _frame(states: Array, reference: Array) -> tuple[Array, Array]:
    """The mean and spread of the reference rows; both are zero when there is none."""
    chex.assert_rank(states, 2)
    count = jnp.maximum(reference.sum(), 1).astype(states.dtype)
    # Measuring from one of the rows makes the spread of repeated rows exactly zero.
    anchor = jnp.where(reference.any(), states[jnp.argmax(reference)], 0)
    offsets = masked_rows(states - anchor[None], reference)
    # One pass gives both sums. The anchor is in the cloud, so their difference cancels little.
    zero = jnp.zeros((), states.dtype)
    total, squares = jax.lax.reduce(
        (offsets, jnp.square(offsets)), (zero, zero), lambda a, b: (a[0] + b[0], a[1] + b[1]), (0,)
    )
    shift = total / count
    return anchor + shift, safe_sqrt(jnp.maximum(jnp.mean(squares / count - jnp.square(shift)), 0))


def _root_mean_square(vector: Array) -> Array:
    return safe_sqrt(jnp.mean(jnp.square(vector)))
