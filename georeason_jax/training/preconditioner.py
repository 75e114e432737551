"""A change of variables under which a penalised regression curves about equally in every direction.

Hidden states vary mostly along a few directions, which makes L-BFGS slow and leaves its result at
the mercy of rounding. One pass finds those directions by a Nyström sketch of X'X.
"""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_RANK = 96


class Preconditioner(NamedTuple):
    """For each fit, weights = scale * (I + V diag(shrink) V') free, where V is `directions`."""

    scale: jax.Array  # (fits, features)
    directions: jax.Array  # (fits, rank, features), orthonormal
    shrink: jax.Array  # (fits, rank), in (-1, 0]

    def weights(self, free: jax.Array) -> jax.Array:
        along = (self.directions * free[:, None]).sum(axis=2) * self.shrink
        return self.scale * (free + (along[:, :, None] * self.directions).sum(axis=1))


@jax.jit
def _sketch(probes: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jnp.einsum("kf,rf->kr", probes, x) @ x, jnp.square(x).sum(axis=0)


def precondition(
    chunks: Iterable[np.ndarray], variances: np.ndarray, curvature: float, cut: int | None
) -> Preconditioner:
    """Approximates the inverse square root of `curvature` X'X + diag(1 / `variances`).

    Args:
        chunks: The rows of X. Rows of zeros are padding.
        variances: `(fits, features)`. A zero keeps that weight at zero.
        curvature: The loss's typical second derivative in one row's logit.
        cut: Features before and from this index feed separate logits, so they do not interact.
    """
    features = variances.shape[1]
    rank = min(_RANK, features)
    side = np.arange(features) < (cut or features)
    own = side[None] == side[np.linspace(0, features - 1, rank).astype(int), None]
    probes = own * np.random.default_rng(0).standard_normal((rank, features), np.float32)
    sketch, squares = np.zeros((rank, features)), np.zeros(features)
    for x in chunks:
        part, square = _sketch(probes, x)
        sketch, squares = sketch + own * np.asarray(part), squares + np.asarray(square)
    # X'X is about factor' factor, and a diagonal for what that misses.
    values, vectors = np.linalg.eigh(sketch @ probes.T)
    factor = (vectors / np.sqrt(np.abs(values) + 1e-5 * values.max() + 1e-12)).T @ sketch
    missed = np.maximum(squares - np.square(factor).sum(axis=0), 0)
    scale = np.sqrt(variances / (1 + curvature * missed * variances))
    scaled = curvature**0.5 * factor[None] * scale[:, None]
    values, vectors = np.linalg.eigh(scaled @ scaled.mT)
    values = np.maximum(values, 1e-9)
    directions = vectors.mT @ scaled / np.sqrt(values)[..., None]
    parts = scale, directions, (1 + values) ** -0.5 - 1
    return Preconditioner(*(jnp.asarray(part, jnp.float32) for part in parts))
