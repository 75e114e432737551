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

from georeason_jax.core.runtime import cache_home, data_sharding
from georeason_jax.training.preconditioner import Preconditioner, precondition

_ITERATIONS = 300
# Looser fits differ enough between devices to move a threshold that is chosen from them.
_TOLERANCE = 1e-7
# About p (1 - p), for a typical row of a fitted model.
_CURVATURE = 0.05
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


def _logits(weights: jax.Array, x: jax.Array | np.ndarray, cut: int | None) -> jax.Array:
    """`(fits, rows)`, from weights `(fits, features + causes)`.

    In this layout neither the product nor its gradient slices or transposes `x`, which would cost
    more than the product itself.
    """
    features = x.shape[1]
    slopes, intercepts = weights[:, :features], weights[:, features:].T.reshape(-1, 1)
    if cut is not None:
        before = (jnp.arange(features) < cut)[None]
        slopes = jnp.concatenate([jnp.where(before, slopes, 0), jnp.where(before, 0, slopes)])
    logits = jnp.einsum("kf,rf->kr", slopes, x, precision="highest") + intercepts
    if cut is None:
        return logits
    # The odds that either of two independent events happens are a + b + ab.
    first, second = jnp.split(logits, 2)
    return jax.nn.logsumexp(jnp.stack([first, second, first + second]), axis=0)


def predict(weights: jax.Array, x: jax.Array | np.ndarray, cut: int | None = None) -> jax.Array:
    """Logits `(rows, fits)` from `(rows, features)` and the weights of `fit_logistic`."""
    return _logits(weights.T, x, cut).T


@partial(jax.jit, static_argnums=(3, 4))
@jax.value_and_grad
def _loss(
    weights: jax.Array, chunk: _Chunk, held_out: jax.Array, cut: int | None, has_bags: bool
) -> jax.Array:
    logits, height = _logits(weights, chunk.features, cut), len(chunk.targets)
    targets, used = chunk.targets[None], chunk.folds[None] != held_out[:, None]
    surprise = jax.nn.softplus(logits)
    loss = (surprise - targets * logits).sum(where=used & (targets >= 0))
    if not has_bags:
        return loss
    # Minus the log of the chance that no row of a bag is positive.
    surprise = jax.ops.segment_sum(surprise.T, chunk.bags, height).T
    is_bag = (chunk.bags == jnp.arange(height))[None]
    bags = -jnp.log(-jnp.expm1(-jnp.where(is_bag, surprise + 1e-12, 1)))
    return loss + bags.sum(where=used & is_bag)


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
    height = 1024 * -(-longest // 1024)
    height += -height % jax.local_device_count()
    held_out = np.full(variances.shape[1], -1) if held_out is None else held_out
    cache_home().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_home()) as file:
        return _solve(_spill(_chunks(groups, height), file), variances.T, held_out, cut).T.copy()


@jax.jit
def _unfold(change: Preconditioner, unit: float, free: jax.Array) -> jax.Array:
    """The weights and intercepts that the solver's variables stand for."""
    features = change.scale.shape[1]
    return jnp.hstack([change.weights(free[:, :features]), unit * free[:, features:]])


@jax.jit
def _fold(change: Preconditioner, unit: float, gradient: jax.Array) -> jax.Array:
    """A gradient in the weights, as one in the solver's variables."""
    return jax.linear_transpose(partial(_unfold, change, unit), gradient)(gradient)[0]


def _solve(
    chunks: list[_Chunk], variances: np.ndarray, held_out: np.ndarray, cut: int | None
) -> np.ndarray:
    """`fit_logistic`, with a row for each fit in `variances` and in the result."""
    from scipy.optimize import minimize  # Slow to import, and scoring does not need it.

    bagged = sum((chunk.bags < len(chunk.bags)).sum() for chunk in chunks)
    rows = bagged + sum((chunk.targets >= 0).sum() for chunk in chunks)
    change = precondition((chunk.features for chunk in chunks), variances, _CURVATURE, cut)
    unit = float(_CURVATURE * rows) ** -0.5
    precisions = np.divide(1, variances, out=np.zeros(variances.shape), where=variances > 0)
    precisions = np.pad(precisions, [(0, 0), (0, 1 if cut is None else 2)])
    start = np.zeros(precisions.shape)
    start[:, -1] = 0 if cut is None else _RARE / unit
    # Only the features are too large to stay on the devices.
    place = partial(jax.device_put, device=data_sharding())
    labels = place([chunk[1:] for chunk in chunks])

    def objective(free: np.ndarray) -> tuple[float, np.ndarray]:
        weights = _unfold(change, unit, free.reshape(start.shape))
        parts = (
            _loss(weights, _Chunk(place(chunk.features), *rest), held_out, cut, bool(bagged))
            for chunk, rest in zip(chunks, labels, strict=True)
        )
        gradient = precisions * np.asarray(weights)
        value = np.sum(gradient * np.asarray(weights)) / 2
        # Pairs keep one chunk computing while the one before it is added up.
        for (part, slope), _ in pairwise(chain(parts, [(0, 0)])):
            value, gradient = value + float(part), gradient + np.asarray(slope)
        return float(value), np.asarray(_fold(change, unit, gradient), float).ravel()

    options = {"maxiter": _ITERATIONS, "ftol": _TOLERANCE}
    found = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return np.asarray(_unfold(change, unit, found.x.reshape(start.shape)))
