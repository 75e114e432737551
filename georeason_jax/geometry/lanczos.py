"""Block Lanczos: the top eigenvectors of a symmetric matrix known only by its products."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from georeason_jax.geometry.numerics import matmul

TOLERANCE = 1e-3
MAX_PASSES = 20
# float32 cannot resolve an eigenvalue far below the matrix's norm, so residuals are measured
# against at least this share of that norm.
_FLOOR = 3e-3


class Eigenpairs(NamedTuple):
    """`(width, rank)` vectors, their descending values, and their `relative_residual`."""

    vectors: Array
    values: Array
    residual: Array


class _Krylov(NamedTuple):
    """Buffers of fixed size that gain one block a pass, so every pass runs the same program."""

    passes: Array
    block: Array  # (width, block): the orthonormal directions to multiply next
    basis: Array  # (passes * block, width): Q', zero where not yet filled
    images: Array  # (M Q)'
    projected: Array  # Q' M Q
    best: Eigenpairs


def top_eigenpairs(
    multiply: Callable[[Array], Array],
    width: int,
    rank: int,
    while_loop: Callable[..., Any] = jax.lax.while_loop,
) -> Eigenpairs:
    """The algebraically largest eigenpairs of M, which may be indefinite or singular.

    Stops when the residual is within `TOLERANCE`, or after `MAX_PASSES` products.

    Args:
        multiply: Maps a `(width, block)` matrix V to M V.
        width: The size of M.
        rank: The number of eigenpairs.
        while_loop: `jax.lax.while_loop`, or a Python one if `multiply` cannot be traced.
    """
    # Spare columns make convergence depend on a wider gap than the one after `rank`.
    block = min(width, rank + 16)
    passes = min(MAX_PASSES, -(-width // block))
    return while_loop(
        lambda state: (state.passes < passes) & (state.best.residual > TOLERANCE),
        lambda state: _extend(state, multiply(state.block)),
        _start(width, rank, block, passes),
    ).best


def relative_residual(vectors: Array, images: Array, values: Array, norm: Array) -> Array:
    """The largest |M u - value u| / |value| over the columns u, given M u and M's norm."""
    errors = jnp.linalg.norm(images - vectors * values[None], axis=0)
    sizes = jnp.maximum(jnp.abs(values), _FLOOR * norm)
    return jnp.max(errors / jnp.where(sizes == 0, 1, sizes))


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _start(width: int, rank: int, block: int, passes: int) -> _Krylov:
    zeros, size = partial(jnp.zeros, dtype=jnp.float32), block * passes
    first = jnp.linalg.qr(noise(0, (width, block)))[0]
    best = Eigenpairs(zeros((width, rank)), zeros(rank), jnp.float32(jnp.inf))
    empty = zeros((size, width))
    return _Krylov(jnp.int32(0), first, empty, empty, zeros((size, size)), best)


@jax.jit
def _extend(state: _Krylov, image: Array) -> _Krylov:
    """Adds the block just multiplied to the basis, and solves the projected problem."""
    (width, block), rank = state.block.shape, len(state.best.values)
    image, start = image.astype(jnp.float32), state.passes * block
    put = partial(jax.lax.dynamic_update_slice_in_dim, start_index=start)
    basis, images = put(state.basis, state.block.T, axis=0), put(state.images, image.T, axis=0)
    overlaps = matmul(basis, image)
    projected = put(put(state.projected, overlaps, axis=1), overlaps.T, axis=0)

    # The solve is cubic in its size and most runs end early, so it has a half-size form.
    filled, half = jnp.minimum(start + block, width), max(len(basis) // 2, block)
    solvers = (partial(_ritz, size=size, rank=rank) for size in (half, len(basis)))
    values, mixes, norm = jax.lax.cond(filled <= half, *solvers, projected, filled)
    vectors = matmul(basis.T, mixes)
    residual = relative_residual(vectors, matmul(images.T, mixes), values, norm)

    following = _orthonormal_block(image - matmul(basis.T, overlaps), basis, state.passes + 1)
    # The last block can have more columns than the space has directions left.
    following = jnp.where((start + block + jnp.arange(block) < width)[None], following, 0)
    best = Eigenpairs(vectors, values, residual)
    return _Krylov(state.passes + 1, following, basis, images, projected, best)


def _ritz(projected: Array, filled: Array, size: int, rank: int) -> tuple[Array, Array, Array]:
    """The top eigenvalues, their eigenvectors and the norm of the matrix's filled corner."""
    places = jnp.arange(size)
    # Unfilled places sink below the spectrum, or their zeros would outrank negative values.
    bound = 2 * jnp.abs(projected).sum(axis=0).max()
    sunk = jnp.where(places < filled, 0, -jnp.where(bound == 0, 1, bound))
    values, vectors = jnp.linalg.eigh(projected[:size, :size] + jnp.diag(sunk))
    values, vectors = values[::-1], vectors[:, ::-1]
    mixes = jnp.pad(vectors[:, :rank], [(0, len(projected) - size), (0, 0)])
    return values[:rank], mixes, jnp.where(places < filled, jnp.abs(values), 0).max()


def _orthonormal_block(directions: Array, basis: Array, seed: Array) -> Array:
    # With few samples M has low rank and the directions run out; a trace of noise supplies more.
    lengths = jnp.linalg.norm(directions, axis=0, keepdims=True)
    trace = 1e-5 * noise(seed, directions.shape) / len(directions) ** 0.5
    directions = directions / jnp.where(lengths == 0, 1, lengths) + trace
    for _ in range(2):  # The second round removes what rounding left in the first.
        directions = jnp.linalg.qr(directions - matmul(basis.T, matmul(basis, directions)))[0]
    return directions


def noise(seed: int | Array, shape: tuple[int, ...]) -> Array:
    return jax.random.uniform(jax.random.key(seed), shape, jnp.float32, -1, 1)
