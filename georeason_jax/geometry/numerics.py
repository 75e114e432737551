"""Arithmetic that stays exact and differentiable at zeros and beside padding."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

EPSILON = 1e-8
# A spread below this share of the values' size is float32 rounding, not variation.
_RESOLUTION = 1e-6


def matmul(left: Array, right: Array) -> Array:
    """A product at full precision; accelerators default to TF32 or bfloat16."""
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


def as_float(values: ArrayLike) -> Array:
    """The values in float32, or in float64 if they already are."""
    array = jnp.asarray(values)
    return array if array.dtype == jnp.float64 else array.astype(jnp.float32)


def masked_rows(rows: ArrayLike, mask: ArrayLike | None) -> Array:
    """A `(rows, width)` float matrix, with zeros in the rows where `mask` is false."""
    matrix = as_float(rows)
    chex.assert_rank(matrix, 2)
    if mask is None:
        return matrix
    keep = jnp.asarray(mask, bool)
    chex.assert_shape(keep, matrix.shape[:1])
    return jnp.where(keep[:, None], matrix, 0)


def real_reference(reference: ArrayLike, mask: ArrayLike | None) -> Array:
    """The reference steps that are not padding."""
    chosen = jnp.asarray(reference, bool)
    return chosen if mask is None else chosen & jnp.asarray(mask, bool)


def delayed(values: Array, steps: int = 1) -> Array:
    """Row t is row t - steps of `values`, or zero before the start."""
    return jnp.pad(values, [(steps, 0)] + [(0, 0)] * (values.ndim - 1))[: len(values)]


def safe_sqrt(squares: Array) -> Array:
    """The square root, with gradient 0 at 0."""
    zero = squares == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, squares)))


def safe_norm(vectors: Array) -> Array:
    """Euclidean length along the last axis, with gradient 0 at the zero vector."""
    return safe_sqrt(jnp.sum(jnp.square(vectors), axis=-1))


def divisor(scale: Array, size: Array, fallback: ArrayLike) -> Array:
    """`scale` plus epsilon, or `fallback` where values as large as `size` cannot resolve it."""
    return jnp.where(scale <= _RESOLUTION * size + EPSILON, fallback, scale) + EPSILON
