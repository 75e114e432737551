"""A matrix product at one of four precisions."""

import math
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from georeason_jax.core.errors import InputError

Precision = Literal["float32", "bfloat16", "int8", "float8"]

_TYPES = {
    "float32": jnp.float32,
    "bfloat16": jnp.bfloat16,
    "int8": jnp.int8,
    "float8": jnp.float8_e4m3fn,
}
_ROTATED = 128  # Coordinates that are mixed together before rounding to int8.


class Linear(NamedTuple):
    """Weights `(out, in)`, with a scale for each output when they are quantised."""

    weight: jax.Array
    scale: jax.Array | None = None
    bias: jax.Array | None = None


def _rotate(x: jax.Array) -> jax.Array:
    """An orthogonal map of each row, by blocks of a Hadamard matrix.

    A few huge coordinates would set a row's scale and round the rest to nothing. This spreads them
    out, and leaves the product unchanged when both operands get it.
    """
    size = math.gcd(x.shape[-1], _ROTATED)
    hadamard = (-1.0) ** np.bitwise_count(np.arange(size)[:, None] & np.arange(size)[None])
    return (x.reshape(-1, size) @ np.float32(hadamard / size**0.5)).reshape(x.shape)


def _before_rounding(x: jax.Array, dtype: jnp.dtype) -> jax.Array:
    return _rotate(x.astype(jnp.float32)) if dtype == jnp.int8 else x.astype(jnp.float32)


def _quantise(x: jax.Array, dtype: jnp.dtype) -> tuple[jax.Array, jax.Array]:
    """Symmetric rounding with one scale a row."""
    x = _before_rounding(x, dtype)
    largest = 127.0 if dtype == jnp.int8 else float(jnp.finfo(dtype).max)
    scale = jnp.maximum(jnp.abs(x).max(axis=-1, keepdims=True), 1e-20) / largest
    scaled = x * (1 / scale)
    return (jnp.round(scaled) if dtype == jnp.int8 else scaled).astype(dtype), scale


@partial(jax.jit, static_argnames="precision")
def make_linear(weight: jax.Array, precision: Precision) -> Linear:
    """Converts a checkpoint's `(out, in)` matrix."""
    dtype = jnp.dtype(_TYPES[precision])
    if dtype.itemsize > 1:
        return Linear(weight.astype(dtype))
    rounded, scale = _quantise(weight, dtype)
    return Linear(rounded, scale.T)


def apply_linear(layer: Linear, x: jax.Array) -> jax.Array:
    """`(tokens, in)` to `(tokens, out)` in float32. Quantised layers round each token alone.

    Derivatives pass straight through that rounding. Those for quantised weights are refused.
    """
    if layer.scale is None:
        y = _product(x.astype(layer.weight.dtype), layer.weight)
    else:
        y = _quantised_product(x, layer.weight, layer.scale)
    return y if layer.bias is None else y + layer.bias


def _product(x: jax.Array, weight: jax.Array) -> jax.Array:
    precision = "highest" if weight.dtype.itemsize == 4 else None
    total = jnp.int32 if weight.dtype == jnp.int8 else jnp.float32
    return jnp.einsum("ti,oi->to", x, weight, precision=precision, preferred_element_type=total)


@jax.custom_jvp
def _quantised_product(x: jax.Array, weight: jax.Array, weight_scale: jax.Array) -> jax.Array:
    rounded, scale = _quantise(x, weight.dtype)
    return _product(rounded, weight).astype(jnp.float32) * scale * weight_scale


@partial(_quantised_product.defjvp, symbolic_zeros=True)
def _straight_through(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    """Rounding is flat almost everywhere, so its own derivative would see only each row's scale."""
    (_, weight, scale), (change, *of_weights) = primals, tangents
    if not all(isinstance(each, SymbolicZero) for each in of_weights):
        raise InputError(f"{weight.dtype} weights have no gradient; use float32 or bfloat16")
    change = _before_rounding(change, weight.dtype)
    return _quantised_product(*primals), _product(change, weight.astype(jnp.float32)) * scale
