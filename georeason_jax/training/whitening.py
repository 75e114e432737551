"""Variables in which a penalised regression curves about equally in every direction.

In units of the prior, its Hessian is about I + curvature * X'X. States are strongly correlated, so
a few directions hold most of that, and shrinking them saves most iterations.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from georeason_jax.geometry.lanczos import noise
from georeason_jax.geometry.numerics import matmul

_DIRECTIONS, _PASSES = 32, 3


# A batched LAPACK call holds one of XLA's threads and waits for others, so two at once can hang.
@jax.custom_batching.sequential_vmap
def _left_svd(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    vectors, sizes, _ = jnp.linalg.svd(matrix, full_matrices=False)
    return vectors, sizes


class Whitening(NamedTuple):
    directions: jax.Array  # (features, directions), orthonormal
    along: jax.Array  # (directions,): the factor on each
    across: jax.Array  # (): the factor on all others

    def __call__(self, free: jax.Array) -> jax.Array:
        """Slopes `(features,)` in units of their prior's standard deviation."""
        mixes = (self.along - self.across) * matmul(free, self.directions)
        return self.across * free + matmul(self.directions, mixes)


def whitening(
    chunks: jax.Array, count: int, variances: jax.Array, loosest: jax.Array, curvature: float
) -> Whitening:
    """By subspace iteration on the first `count` of `(chunks, rows, features)`.

    The directions are those of the `loosest` prior, so that mapped fits share the passes.
    """
    width, scale = len(variances), jnp.sqrt(loosest)[:, None]

    def iterate(_: int, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        basis = jnp.linalg.qr(pair[1])[0]

        def add(index: jax.Array, total: jax.Array) -> jax.Array:
            return total + (chunks[index] @ (scale * basis)).T @ chunks[index]

        return basis, scale * jax.lax.fori_loop(0, count, add, jnp.zeros_like(basis.T)).T

    start = noise(0, (width, min(width, _DIRECTIONS)))
    basis, images = jax.lax.fori_loop(0, _PASSES, iterate, (start, start))
    values, mixes = jnp.linalg.eigh(matmul(basis.T, images))
    root = matmul(basis, mixes * jnp.sqrt(values.clip(0))[None])
    tighter = jnp.sqrt(variances / jnp.maximum(loosest, 1e-30))[:, None]
    directions, sizes = _left_svd(tighter * root)
    stiffness = curvature * jnp.square(sizes)
    return Whitening(directions, (1 + stiffness) ** -0.5, (1 + stiffness.min() / 2) ** -0.5)
