"""Proposition 3.3: a student that stays within the teacher's margin makes the same decision.

Scores and masks are `(..., steps)`: one trace, or a padded batch. Masks are true at real steps.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from georeason_jax.geometry.numerics import as_float


@jax.jit
def teacher_margin(
    teacher: ArrayLike, threshold: ArrayLike, mask: ArrayLike | None = None
) -> Array:
    """Eq. 20: how close each trace's teacher scores come to the threshold."""
    return _filled(jnp.abs(as_float(teacher) - threshold), mask, jnp.inf).min(axis=-1)


@jax.jit
def student_deviation(
    teacher: ArrayLike, student: ArrayLike, mask: ArrayLike | None = None
) -> Array:
    """The largest distance between the two scores in each trace."""
    chex.assert_equal_shape([teacher, student])
    return jnp.abs(_filled(as_float(student) - as_float(teacher), mask, 0)).max(axis=-1)


@jax.jit
def decisions_differ(
    teacher: ArrayLike, student: ArrayLike, threshold: ArrayLike, mask: ArrayLike | None = None
) -> Array:
    """The event of Eq. 21: the two first crossings of a trace are not the same."""
    chex.assert_equal_shape([teacher, student])

    def has_crossed(scores: ArrayLike) -> Array:
        return jnp.cumsum(_filled(as_float(scores), mask, -jnp.inf) >= threshold, axis=-1) > 0

    return jnp.any(has_crossed(teacher) != has_crossed(student), axis=-1)


@jax.jit
def disagreement_bound(margins: ArrayLike, deviations: ArrayLike, tolerance: ArrayLike) -> Array:
    """Eq. 21: a bound on the share of traces whose decisions differ. From 1 up it says nothing.

    Args:
        margins: `(traces,)`, from `teacher_margin`.
        deviations: `(traces,)`, from `student_deviation`.
        tolerance: The paper's epsilon, or an array of them.
    """
    chex.assert_shape([margins, deviations], (jnp.size(margins),))

    def share_within(values: ArrayLike) -> Array:
        return jnp.searchsorted(jnp.sort(values), tolerance, side="right") / jnp.size(values)

    return share_within(margins) + (1 - share_within(deviations))


@jax.jit
def best_tolerance(margins: ArrayLike, deviations: ArrayLike) -> Array:
    """The epsilon that gives the least `disagreement_bound`."""
    # The bound only falls where epsilon reaches a deviation.
    candidates = jnp.append(0.0, deviations)
    return candidates[jnp.argmin(disagreement_bound(margins, deviations, candidates))]


def _filled(values: Array, mask: ArrayLike | None, padding: float) -> Array:
    if mask is None:
        return values
    chex.assert_equal_shape([values, mask])
    return jnp.where(mask, values, padding)
