"""Causal attention over a pack: many traces in one row, with shared prefixes stored once.

The pack is a forest in depth-first order, so key j is visible to query i exactly when
`j <= i < ends[j]`, where `ends[j]` is the end of j's subtree.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from numpy._core._multiarray_umath import __cpu_features__

from georeason_jax.core.shapes import half_octave

TILE = 128
_HIDDEN = -1e30
_SPAN = 8  # Tiles of keys whose scores are held at once, so that they stay in cache.
# Accelerators would otherwise round float32 operands. Narrower types are unaffected.
_einsum = partial(jnp.einsum, preferred_element_type=jnp.float32, precision="highest")


class Tiles(NamedTuple):
    """Which tiles of keys each tile of queries can see."""

    start: ArrayLike  # (): index of the first query among the keys
    ends: ArrayLike  # (keys,)
    positions: ArrayLike  # (keys,)
    visible: ArrayLike  # (query tiles, key tiles): tile numbers, the visible ones first
    counts: ArrayLike  # (query tiles,)


class Rectangle(NamedTuple):
    """A pack cut into equal rows that see nothing of each other. Both are `(rows, length)`."""

    ends: ArrayLike  # Counted from the row's start.
    positions: ArrayLike


def plan_tiles(ends: np.ndarray, positions: np.ndarray, queries: int, start: int = 0) -> Tiles:
    """Lists the visible tiles, on the host. The number of keys is a multiple of `TILE`."""
    height = min(queries, TILE)
    first = start + np.arange(0, queries, height)[:, None]
    reach = ends.reshape(-1, TILE).max(axis=1)
    seen = (np.arange(0, len(ends), TILE) < first + height) & (reach > first)
    visible = np.argsort(~seen, axis=1, kind="stable").astype(np.int32)
    return Tiles(np.int32(start), ends, positions, visible, seen.sum(axis=1, dtype=np.int32))


def tiled_attention(
    query: jax.Array, key: jax.Array, value: jax.Array, tiles: Tiles, window: int | None = None
) -> tuple[jax.Array, jax.Array]:
    """Attention that reads only visible tiles and holds scores for one tile of queries.

    Args:
        query: `(tokens, heads, head_size)`, already scaled.
        key: `(keys, key_heads, head_size)`, as is `value`.
        tiles: From `plan_tiles`.
        window: How many tokens a query sees, itself included.

    Returns:
        The output, shaped like `query`, and each row's log-sum-exp `(tokens, heads)`.
    """
    return _differentiable(partial(_by_tiles, window=window), window, query, key, value, tiles)


def _by_tiles(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    tiles: Tiles,
    window: int | None,
    reversible: bool = False,
) -> tuple[jax.Array, jax.Array]:
    """With `reversible`, loops have fixed lengths, and a backward pass computes scores again."""
    tokens, heads, size = query.shape
    chex.assert_shape([key, value], (jnp.size(tiles.ends), None, size))
    key_heads, height = key.shape[1], min(tokens, TILE)
    group, key_tiles = heads // key_heads, len(key) // TILE
    # Heads that share keys become extra rows of one matmul.
    folded = query.reshape(-1, height, key_heads, group, size).transpose(0, 2, 3, 1, 4)
    folded = folded.reshape(-1, key_heads, group * height, size)
    key, value = (x.transpose(1, 0, 2).reshape(key_heads, -1, TILE, size) for x in (key, value))
    ends, positions = jnp.asarray(tiles.ends), jnp.asarray(tiles.positions)

    def attend(
        count: int, q: jax.Array, first: jax.Array, visible: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        chosen = visible[:count]
        k, v = (x[:, chosen].reshape(key_heads, -1, size) for x in (key, value))
        if jax.default_backend() == "cpu" and not __cpu_features__.get("AVX512BF16"):
            q, k, v = (x.astype(jnp.float32) for x in (q, k, v))  # Emulated bfloat16 is slower.
        i = first + jnp.arange(height)[:, None]
        j = (chosen[:, None] * TILE + jnp.arange(TILE)[None]).reshape(1, -1)
        allowed = (j <= i) & (i < ends[j])
        if window is not None:
            allowed &= positions[i] - positions[j] < window
        bias = jnp.tile(jnp.where(allowed, 0.0, _HIDDEN), (1, group, 1))
        scores = _einsum("hqd,hkd->hqk", q, k) + bias
        peak = scores.max(axis=-1, keepdims=True)
        weights = jnp.exp(scores - peak)
        total = weights.sum(axis=-1, keepdims=True)
        return _einsum("hqk,hkd->hqd", weights.astype(v.dtype), v) / total, peak + jnp.log(total)

    # One branch per number of tiles: a few large matmuls beat a loop of small ones.
    counts = sorted({half_octave(n, 1) for n in range(1, min(key_tiles, _SPAN) + 1)})
    branches = [partial(attend, count) for count in counts]

    def one_tile(row: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        q, first, visible, count = row
        spans = (count - 1) // _SPAN
        part = partial(lax.dynamic_slice_in_dim, visible, slice_size=_SPAN)

        def add(span: jax.Array, sofar: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            more = attend(_SPAN, q, first, part(span * _SPAN))
            log_total = jnp.logaddexp(sofar[1], more[1])
            old, new = (x * jnp.exp(log - log_total) for x, log in (sofar, more))
            return old + new, log_total

        branch = (count - spans * _SPAN > np.array(counts)).sum()
        rest = lax.switch(branch, branches, q, first, part(spans * _SPAN))
        if key_tiles <= _SPAN:
            return rest
        if not reversible:
            return lax.fori_loop(0, spans, add, rest)
        step = jax.checkpoint(lambda n, sofar: lax.cond(n < spans, add, lambda _, x: x, n, sofar))
        return lax.fori_loop(0, (key_tiles - 1) // _SPAN, step, rest)

    firsts = tiles.start + jnp.arange(0, tokens, height)
    # A tile past the last lies after every query, so it is hidden.
    visible = jnp.pad(jnp.asarray(tiles.visible), [(0, 0), (0, _SPAN)], constant_values=key_tiles)
    rows = folded, firsts, visible, jnp.asarray(tiles.counts)
    results = lax.map(jax.checkpoint(one_tile) if reversible else one_tile, rows)
    output, log_total = (
        x.reshape(len(x), heads, height, -1).transpose(0, 2, 1, 3).reshape(tokens, heads, -1)
        for x in results
    )
    return output, log_total[..., 0]


def row_attention(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    rows: Rectangle,
    window: int | None = None,
    implementation: Literal["cudnn", "xla"] = "cudnn",
) -> tuple[jax.Array, jax.Array]:
    """`tiled_attention` by cuDNN's fused kernel. One mask serves traces, prefixes and branches."""
    kernel = partial(_by_rows, window=window, implementation=implementation)
    return _differentiable(kernel, window, query, key, value, rows)


def _by_rows(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    rows: Rectangle,
    window: int | None,
    implementation: Literal["cudnn", "xla"],
) -> tuple[jax.Array, jax.Array]:
    ends, positions = jnp.asarray(rows.ends), jnp.asarray(rows.positions)
    allowed = jnp.arange(ends.shape[1])[None, :, None] < ends[:, None]
    if window is not None:
        allowed &= positions[:, :, None] - positions[:, None] < window
    q, k, v = (x.reshape(*ends.shape, *x.shape[1:]) for x in (query, key, value))
    output, log_total = jax.nn.dot_product_attention(
        q,
        k,
        v,
        mask=allowed[:, None],
        scale=1.0,
        is_causal=True,
        implementation=implementation,
        return_residual=True,
    )
    return output.reshape(query.shape), log_total.reshape(query.shape[:2]).astype(jnp.float32)


def _as_tiles(rows: Rectangle) -> Tiles:
    """The same pack, with every earlier tile listed as visible."""
    count, length = jnp.shape(rows.ends)
    ends = jnp.asarray(rows.ends) + length * jnp.arange(count)[:, None]
    tiles = np.arange(count * length // TILE, dtype=np.int32)
    visible = np.tile(tiles, (len(tiles), 1))
    return Tiles(np.int32(0), ends.ravel(), jnp.ravel(rows.positions), visible, tiles + 1)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _differentiable(
    kernel: Callable[..., Any], window: int | None, *inputs: Any
) -> tuple[jax.Array, jax.Array]:
    """`kernel(query, key, value, layout)`, with a derivative that the kernels themselves lack.

    JAX cannot reverse a loop of variable length, and takes cuDNN's log-sum-exp for a constant.
    """
    return kernel(*inputs)


@_differentiable.defjvp
def _derivative(
    kernel: Callable[..., Any], window: int | None, primals: tuple[Any, ...], tangents: Any
) -> tuple[Any, Any]:
    results, layout = _differentiable(kernel, window, *primals), primals[3]
    tiles = _as_tiles(layout) if isinstance(layout, Rectangle) else layout

    def exact(*inputs: jax.Array) -> tuple[jax.Array, jax.Array]:
        # A key's gradient is a sum over all tiles of queries, which bfloat16 would round away.
        query, key, value = (x.astype(jnp.float32) for x in inputs)
        output, log_total = _by_tiles(query, key, value, tiles, window, reversible=True)
        return output.astype(results[0].dtype), log_total

    return results, jax.jvp(exact, tuple(primals[:3]), tuple(tangents[:3]))[1]
