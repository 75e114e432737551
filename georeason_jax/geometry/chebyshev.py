"""Filtered subspace iteration: the top eigenvectors of a small matrix, without the rest."""

import jax
import jax.numpy as jnp
from jax import Array

from georeason_jax.geometry.lanczos import Eigenpairs, noise, relative_residual
from georeason_jax.geometry.numerics import matmul

TOLERANCE = 2e-4
_ROUNDS = 24
_DEGREE = 8  # A higher one would amplify the top direction past float32's range of digits.


def filtered_eigenpairs(matrix: Array, rank: int) -> Eigenpairs:
    """The algebraically largest eigenpairs of a symmetric matrix. Check their `residual`.

    Each round applies a Chebyshev polynomial, which is small below the block's least Ritz value and
    grows fast above it, to a block with 16 spare columns.
    """
    norm = jnp.linalg.norm(matrix)

    def ritz(block: Array) -> Eigenpairs:
        basis = jnp.linalg.qr(block)[0]
        images = matmul(matrix, basis)
        values, mixes = jnp.linalg.eigh(matmul(basis.T, images))
        values, mixes = values[::-1], mixes[:, ::-1]
        vectors, images = matmul(basis, mixes), matmul(images, mixes[:, :rank])
        residual = relative_residual(vectors[:, :rank], images, values[:rank], norm)
        return Eigenpairs(vectors, values, residual)

    def advance(state: tuple[Array, Eigenpairs]) -> tuple[Array, Eigenpairs]:
        count, (block, values, _) = state
        # No eigenvalue lies below minus this: the norm, less what the top ones take of it.
        bound = jnp.sqrt(jnp.maximum(norm**2 - jnp.square(values.clip(0)).sum(), norm**2 / 4))
        centre, radius = (values[-1] - bound) / 2, (values[-1] + bound) / 2

        def scaled(x: Array) -> Array:
            return (matmul(matrix, x) - centre * x) / radius

        first = block, scaled(block)
        last = jax.lax.fori_loop(1, _DEGREE, lambda _, t: (t[1], 2 * scaled(t[1]) - t[0]), first)
        return count + 1, ritz(last[1])

    start = jnp.int32(0), ritz(noise(0, (len(matrix), rank + 16)))
    _, (vectors, values, residual) = jax.lax.while_loop(
        lambda state: (state[0] < _ROUNDS) & (state[1].residual > TOLERANCE), advance, start
    )
    return Eigenpairs(vectors[:, :rank], values[:rank], residual)
