"""Eq. 6, 7 and 12: how a trace moves in the lens."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from georeason_jax.core.errors import InputError
from georeason_jax.geometry.numerics import (
    EPSILON,
    delayed,
    divisor,
    masked_rows,
    real_reference,
    safe_norm,
)

# The columns of Eq. 7 that follow z.
FEATURE_NAMES = ("radius", "relative_radius", "velocity", "acceleration", "energy", "persistence")

# Up to this many steps, comparing all pairs is faster than XLA's sort.
_PAIRWISE_STEPS = 32
# Prefixes whose medians are held in memory at once.
_PREFIX_BATCH = 64


@jax.jit
def transition_vectors(z: ArrayLike, mask: ArrayLike | None = None) -> Array:
    """Eq. 12: position, velocity and acceleration side by side. Missing earlier z are zero.

    Args:
        z: `(steps, rank)`, the trace in the lens.
        mask: `(steps,)`, true at real steps.

    Returns:
        `(steps, 3 * rank)`.
    """
    z = masked_rows(z, mask)
    return masked_rows(jnp.concatenate([z, *_differences(z)], axis=1), mask)


@jax.jit
def radius_mad(z: ArrayLike, reference: ArrayLike) -> Array:
    """The median absolute deviation of the reference steps' radii in Eq. 7; 0 without any.

    Args:
        z: `(steps, rank)`, the trace in the lens.
        reference: `(steps,)`, true at the correct steps.
    """
    return _median_and_mad(safe_norm(masked_rows(z, reference)), jnp.asarray(reference, bool))[1]


@partial(jax.jit, static_argnames="window")
def transition_features(
    z: ArrayLike,
    reference: ArrayLike,
    window: int = 3,
    fallback_mad: ArrayLike = 1.0,
    mask: ArrayLike | None = None,
) -> Array:
    """Eq. 6-7: the teacher's inputs. Missing earlier z are zero.

    Args:
        z: `(steps, rank)`, the trace in the lens.
        reference: `(steps,)`, true at the correct steps. With none, their median radius is 0.
        window: Steps in the rolling energy, which divides by this number even at the start.
        fallback_mad: Stands in for the MAD of up to two correct steps, and for a MAD of zero.
        mask: `(steps,)`, true at real steps.

    Returns:
        `(steps, rank + 6)`: z, then the columns of `FEATURE_NAMES`.
    """
    z = masked_rows(z, mask)
    radii = safe_norm(z)
    median, scale = _radius_frame(radii, real_reference(reference, mask), fallback_mad)
    return masked_rows(_columns(z, radii, (radii - median) / scale, window), mask)


@partial(jax.jit, static_argnames="window")
def prefix_features(
    z: ArrayLike, window: int = 3, fallback_mad: ArrayLike = 1.0, mask: ArrayLike | None = None
) -> Array:
    """`transition_features` without labels: each step's reference is the steps before it.

    Args:
        z: `(steps, rank)`, the trace in the lens.
        window: Steps in the rolling energy.
        fallback_mad: Stands in for the MAD at the first three steps, and for a MAD of zero.
        mask: `(steps,)`, true at real steps.

    Returns:
        `(steps, rank + 6)`. No row depends on a later step.
    """
    z = masked_rows(z, mask)
    radii, steps = safe_norm(z), jnp.arange(len(z))
    median, scale = jax.lax.map(
        lambda step: _radius_frame(radii, steps < step, fallback_mad),
        steps,
        batch_size=min(len(z), _PREFIX_BATCH),
    )
    return masked_rows(_columns(z, radii, (radii - median) / scale, window), mask)


def _differences(z: Array) -> tuple[Array, Array]:
    first = z - delayed(z)
    return first, first - delayed(first)


def _columns(z: Array, radii: Array, relative_radii: Array, window: int) -> Array:
    if window < 1:
        raise InputError(f"the window is {window}; give at least 1 step")
    first, second = _differences(z)
    velocity, acceleration = safe_norm(first), safe_norm(second)
    power = jnp.square(velocity) + jnp.square(acceleration)
    energy = sum(delayed(power, lag) for lag in range(min(window, len(z)))) / window
    direction = first / (velocity[:, None] + EPSILON)
    persistence = jnp.sum(direction * delayed(direction), axis=1)
    return jnp.column_stack([z, radii, relative_radii, velocity, acceleration, energy, persistence])


def _radius_frame(radii: Array, reference: Array, fallback_mad: ArrayLike) -> tuple[Array, Array]:
    """What the relative radius subtracts, and what it divides by."""
    median, mad = _median_and_mad(radii, reference)
    # Eq. 3 puts two correct steps at equal radii, so their MAD says nothing.
    return median, divisor(jnp.where(reference.sum() > 2, mad, 0), median, fallback_mad)


def _median_and_mad(values: Array, chosen: Array) -> tuple[Array, Array]:
    chex.assert_equal_shape([values, chosen])
    median = _median(values, chosen)
    return median, _median(jnp.abs(values - median), chosen)


def _median(values: Array, chosen: Array) -> Array:
    """The median of the chosen values, or 0 if there is none."""
    keys, places = jnp.where(chosen, values, jnp.inf), jnp.arange(len(values))
    if len(values) <= _PAIRWISE_STEPS:
        earlier = places[None] < places[:, None]
        before = jnp.where(earlier, keys[None] <= keys[:, None], keys[None] < keys[:, None])
        places = before.sum(axis=1)
    else:
        keys = jnp.sort(keys)
    count = chosen.sum()
    lower = jnp.where(places == (count - 1) // 2, keys, 0).sum()
    upper = jnp.where(places == count // 2, keys, 0).sum()
    return jnp.where(count > 0, (lower + upper) / 2, 0)
