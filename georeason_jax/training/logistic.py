"""Penalised logistic regression by L-BFGS, for many penalties at once and any number of rows.

There is no learning rate or seed, and with one cause the problem is convex. The rows are written
once to a temporary file and mapped, which keeps memory flat over the many passes.
"""

import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, pairwise
from typing import IO, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from georeason_jax.core.runtime import cache_home, data_sharding

_ITERATIONS = 150
_TOLERANCE = 1e-5
# A second cause starts out rare, so that the first explains what both could.
_RARE = -4.0


class Rows(NamedTuple):
    """Features `(n, features)` and 0/1 targets `(n,)`.

    Without targets the rows are a bag, of which at least one is known to be positive.
    """

    features: np.ndarray
    targets: np.ndarray | None
    fold: int = 0


class _Chunk(NamedTuple):
    features: np.ndarray
    targets: np.ndarray  # -1 in bags and padding
    bags: np.ndarray  # A number below the chunk's height in bags, and that height elsewhere.
    folds: np.ndarray


def _chunks(groups: Iterable[Rows], height: int) -> Iterator[_Chunk]:
    """Fills chunks of one shape without splitting a group."""
    chunk, used = None, 0
    for features, targets, fold in groups:
        if chunk is None or used + len(features) > height:
            if chunk is not None:
                yield chunk
            empty = np.zeros((height, features.shape[1]), np.float32)
            labels = (np.full(height, fill, np.int32) for fill in (-1, height, 0))
            chunk, used = _Chunk(empty, *labels), 0
        place = slice(used, used + len(features))
        chunk.features[place], chunk.folds[place] = features, fold
        if targets is None:
            chunk.bags[place] = used
        else:
            chunk.targets[place] = targets
        used = place.stop
    if chunk is not None:
        yield chunk


def _spill(chunks: Iterable[_Chunk], file: IO[bytes]) -> list[_Chunk]:
    labels = []
    for chunk in chunks:
        file.write(chunk.features.data)
        labels.append(chunk[1:])
    file.flush()
    mapped = np.memmap(file, np.float32, "r", shape=(len(labels), *chunk.features.shape))
    return [_Chunk(np.asarray(x), *rest) for x, rest in zip(mapped, labels, strict=True)]


def predict(weights: jax.Array, x: jax.Array | np.ndarray, cut: int | None = None) -> jax.Array:
    """Logits `(rows, fits)` from `(rows, features)` and the weights of `fit_logistic`."""
    product = partial(jnp.matmul, precision="highest")
    if cut is None:
        return product(x, weights[:-1]) + weights[-1:]
    first = product(x[:, :cut], weights[:cut]) + weights[-2:-1]
    second = product(x[:, cut:], weights[cut:-2]) + weights[-1:]
    # The odds that either of two independent events happens are a + b + ab.
    return jnp.logaddexp(jnp.logaddexp(first, second), first + second)


@partial(jax.jit, static_argnums=3)
@jax.value_and_grad
def _loss(weights: jax.Array, chunk: _Chunk, held_out: jax.Array, cut: int | None) -> jax.Array:
    logits = predict(weights, chunk.features, cut)
    targets, height = chunk.targets[:, None], len(logits)
    known = optax.sigmoid_binary_cross_entropy(logits, jnp.broadcast_to(targets, logits.shape))
    # Minus the log of the chance that no row of a bag is positive.
    surprise = jax.ops.segment_sum(jax.nn.softplus(logits), chunk.bags, height)
    is_bag = (chunk.bags == jnp.arange(height))[:, None]
    bags = -jnp.log(-jnp.expm1(-jnp.where(is_bag, surprise + 1e-12, 1)))
    used = chunk.folds[:, None] != held_out[None]
    return known.sum(where=used & (targets >= 0)) + bags.sum(where=used & is_bag)


def fit_logistic(
    groups: Iterable[Rows],
    variances: np.ndarray,
    longest: int,
    held_out: np.ndarray | None = None,
    cut: int | None = None,
) -> np.ndarray:
    """The most probable weights under Gaussian priors.

    Args:
        groups: The standardised rows, a trace at a time.
        variances: `(features, fits)`, each weight's prior variance (scikit-learn's C). A zero
            leaves that feature out of that fit.
        longest: The most rows in one group.
        held_out: `(fits,)`, the fold that each fit does not see.
        cut: Makes the features before and from this index two causes, each a logistic regression.
            A row is positive when either strikes.

    Returns:
        `(features + causes, fits)`, with the unpenalised intercepts last.
    """
    from scipy.optimize import minimize  # Slow to import, and scoring does not need it.

    height = 1024 * -(-longest // 1024)
    height += -height % jax.local_device_count()
    held_out = np.full(variances.shape[1], -1) if held_out is None else held_out
    cache_home().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_home()) as file:
        chunks, sharding = _spill(_chunks(groups, height), file), data_sharding()
        # Solving for weights over these scales evens out the curvature.
        curvature = 0.15 * sum(((c.targets >= 0) | (c.bags < height)).sum() for c in chunks)
        scale = np.sqrt(variances / (1 + curvature * variances))
        intercepts = np.zeros((1 if cut is None else 2, scale.shape[1]))
        scale = np.vstack([scale, intercepts + curvature**-0.5])
        prior = np.vstack([1 / (1 + curvature * variances), intercepts])
        start = np.zeros_like(scale)
        start[-1] = 0 if cut is None else _RARE / scale[-1]

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            free = flat.reshape(scale.shape)
            weights = jnp.asarray(scale * free, jnp.float32)
            parts = (
                _loss(weights, jax.device_put(chunk, sharding), held_out, cut) for chunk in chunks
            )
            value, gradient = np.sum(prior * free**2) / 2, prior * free
            # Pairs keep one chunk computing while the one before it is added up.
            for (part, slope), _ in pairwise(chain(parts, [(0, 0)])):
                value, gradient = value + float(part), gradient + scale * np.asarray(slope)
            return float(value), gradient.ravel()

        options = {"maxiter": _ITERATIONS, "ftol": _TOLERANCE}
        found = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return (scale * found.x.reshape(scale.shape)).astype(np.float32)
