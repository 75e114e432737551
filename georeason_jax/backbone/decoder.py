"""One transformer block for every supported family, as pure functions of its weights.

The block is compiled once for each pack size and called for each layer in turn. The residual
stream, norms and softmax are float32 at every precision, so large activations stay finite.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import lax

from georeason_jax.backbone.architecture import Architecture
from georeason_jax.backbone.attention import Rectangle, Tiles, row_attention, tiled_attention
from georeason_jax.backbone.linear import Linear, apply_linear
from georeason_jax.backbone.rope import rotate, rotation

# A CPU's MLP takes as many tokens at a time as have this many neurons in all. Larger buffers are
# paged in afresh on every call, which costs a fifth of the time.
_CPU_NEURONS = 3_000_000
_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "silu": jax.nn.silu,
    "relu": jax.nn.relu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
}


class Norm(NamedTuple):
    gain: jax.Array
    bias: jax.Array | None = None


class Block(NamedTuple):
    """The weights of one block."""

    attention_norm: Norm
    query: Linear
    key: Linear
    value: Linear
    out: Linear
    mlp_norm: Norm
    up: Linear
    down: Linear
    gate: Linear | None = None
    query_norm: Norm | None = None
    key_norm: Norm | None = None


class Cache(NamedTuple):
    """One block's keys and values, each `(capacity, key_heads, head_size)`."""

    key: jax.Array
    value: jax.Array


class BlockOutput(NamedTuple):
    hidden: jax.Array  # (tokens, width)
    self_attention: jax.Array  # (tokens,): the log weight on itself, summed over heads
    cache: Cache | None


def normalise(architecture: Architecture, norm: Norm, x: jax.Array) -> jax.Array:
    """RMSNorm or LayerNorm over the last axis."""
    if architecture.layer_norm:
        x = x - x.mean(axis=-1, keepdims=True)
    x = x * lax.rsqrt(jnp.square(x).mean(axis=-1, keepdims=True) + architecture.epsilon)
    x = x * jnp.broadcast_to(norm.gain, x.shape)
    return x if norm.bias is None else x + jnp.broadcast_to(norm.bias, x.shape)


def attention_type(block: Block) -> jnp.dtype:
    """Attention runs in float32 when the weights do, and in bfloat16 otherwise."""
    return jnp.dtype(jnp.float32 if block.query.weight.dtype == jnp.float32 else jnp.bfloat16)


@partial(jax.jit, static_argnames="architecture")
def embed(
    architecture: Architecture,
    table: jax.Array,
    position_table: jax.Array | None,
    tokens: jax.Array,
    positions: jax.Array,
) -> tuple[jax.Array, jax.Array | None]:
    """The first residual stream `(tokens, width)`, and the rotation that the blocks share."""
    hidden = table[tokens].astype(jnp.float32)
    if position_table is not None:
        hidden += position_table[positions].astype(jnp.float32)
    return hidden, None if architecture.rope is None else rotation(architecture.rope, positions)


@partial(jax.jit, static_argnames=("architecture", "window"), donate_argnames="cache")
def run_block(
    architecture: Architecture,
    block: Block,
    hidden: jax.Array,
    cos_sin: jax.Array | None,
    layout: Tiles | Rectangle,
    window: int | None = None,
    cache: Cache | None = None,
) -> BlockOutput:
    """Advances the residual stream `(tokens, width)` by one block.

    With a `cache`, the new keys are written at `layout.start` and earlier ones are attended to.
    `Rectangle` selects cuDNN, which takes no cache.

    It is differentiable at every length. In int8 and float8, derivatives are those of the block
    with its rounded weights and unrounded activations, and those for the weights are refused.
    """
    chex.assert_shape(hidden, (None, architecture.width))
    tokens, dtype = len(hidden), attention_type(block)
    x = normalise(architecture, block.attention_norm, hidden)
    query, key, value = (
        apply_linear(layer, x).reshape(tokens, -1, architecture.head_size)
        for layer in (block.query, block.key, block.value)
    )
    if block.query_norm is not None and block.key_norm is not None:
        query = normalise(architecture, block.query_norm, query)
        key = normalise(architecture, block.key_norm, key)
    if cos_sin is not None:
        query, key = rotate(query, cos_sin), rotate(key, cos_sin)
    query, key, value = (
        a.astype(dtype) for a in (query * architecture.head_size**-0.5, key, value)
    )

    if isinstance(layout, Rectangle):
        mixed, log_total = row_attention(query, key, value, layout, window)
    else:
        seen = Cache(key, value)
        if cache is not None:
            write = partial(lax.dynamic_update_slice_in_dim, start_index=layout.start, axis=0)
            seen = cache = jax.tree.map(write, cache, seen)
        mixed, log_total = tiled_attention(query, *seen, layout, window)
    grouped = query.reshape(tokens, architecture.key_heads, -1, architecture.head_size)
    own = grouped.astype(jnp.float32) * key[:, :, None].astype(jnp.float32)
    self_attention = own.sum(axis=(1, 2, 3)) - log_total.sum(axis=1)
    hidden += apply_linear(block.out, mixed.reshape(tokens, -1))

    feed_forward = partial(_feed_forward, architecture, block)
    fitting = _CPU_NEURONS // len(block.up.weight)
    if tokens <= fitting or jax.default_backend() != "cpu":
        return BlockOutput(feed_forward(hidden), self_attention, cache)
    rows = max(n for n in range(1, fitting + 1) if tokens % n == 0)
    parts = lax.map(feed_forward, hidden.reshape(-1, rows, architecture.width))
    return BlockOutput(parts.reshape(hidden.shape), self_attention, cache)


def _feed_forward(architecture: Architecture, block: Block, hidden: jax.Array) -> jax.Array:
    x = normalise(architecture, block.mlp_norm, hidden)
    activate, inner = _ACTIVATIONS[architecture.activation], apply_linear(block.up, x)
    inner = activate(inner) if block.gate is None else activate(apply_linear(block.gate, x)) * inner
    return hidden + apply_linear(block.down, inner)
