"""Penalised logistic regression with any number of causes, for many priors and folds at once.

There is no learning rate or seed, and with one cause the problem is convex.
"""

import logging
from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypedDict

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from georeason_jax.core.runtime import quick_jit
from georeason_jax.core.shapes import half_octave, power_of_two
from georeason_jax.core.spool import scratch_array
from georeason_jax.geometry.numerics import matmul
from georeason_jax.metrics.scores import positions
from georeason_jax.training import lbfgs
from georeason_jax.training.whitening import whitening

logger = logging.getLogger(__name__)

# Later causes start out rare, so that the first explains what several could.
_RARE = -4.0
# About p (1 - p) for a typical row of a fitted model, by the first cause and by a rare one.
_CURVATURE, _RARE_CURVATURE = 0.1, 0.005
_CHUNK_ROWS, _WIDTH_UNIT = 512, 32


class Coefficients(TypedDict):
    slopes: Any  # (features,)
    intercepts: Any  # (causes,)


class NoisyOr(nn.Module):
    """Logits `(rows,)` that any cause strikes. Each is a regression on `widths[c]` features."""

    widths: tuple[int, ...]

    @nn.nowrap
    def split(self, x: Any) -> list[Any]:
        """The last axis, by cause."""
        return [x[..., start:stop] for start, stop in pairwise(np.cumsum([0, *self.widths]))]

    @nn.compact
    def __call__(self, x: jax.Array | list[jax.Array]) -> jax.Array:
        """`x` is `(rows, features)`, or those already split, which saves a copy."""
        if not isinstance(x, list):
            chex.assert_shape(x, (None, sum(self.widths)))
            x = self.split(x)
        slopes = self.param("slopes", nn.initializers.zeros, (sum(self.widths),))
        intercepts = self.param("intercepts", nn.initializers.zeros, (len(self.widths),))
        either, *others = jnp.stack(list(map(matmul, x, self.split(slopes)))) + intercepts[:, None]
        for other in others:  # The odds that one of two independent events happens: a + b + ab.
            either = jnp.logaddexp(jnp.logaddexp(either, other), either + other)
        return either


class Rows(NamedTuple):
    """Features `(n, features)`, and targets `(n,)` from 0 to 1.

    A group whose targets are -1 is a bag, of which at least one row is known to be positive.
    """

    features: np.ndarray
    targets: np.ndarray


class Regression(NamedTuple):
    params: Coefficients  # With a first axis for the fit.
    held_out_loss: Any  # (fits,): of the fold that each did not see
    iterations: Any
    converged: Any

    def take(self, fit: Any) -> Coefficients:
        return jax.tree.map(lambda leaf: leaf[fit], self.params)


class _Chunk(NamedTuple):
    features: Any  # A list, by cause.
    targets: Any  # -1 in bags and padding
    bags: Any  # In a bag, the place of its first row. Elsewhere, the chunk's height.
    folds: Any
    counted: Any


def negative_log_likelihood(logits: jax.Array, targets: jax.Array, bags: jax.Array) -> jax.Array:
    """`(rows,)`. A bag's loss, minus the log of P(some row is positive), is in its first row."""
    known = jnp.where(targets >= 0, optax.sigmoid_binary_cross_entropy(logits, targets), 0)
    surprise = jax.ops.segment_sum(nn.softplus(logits), bags, len(bags))
    first = bags == jnp.arange(len(bags))
    return known - first * jnp.log(-jnp.expm1(-jnp.where(first, surprise + 1e-12, 1)))


@partial(quick_jit, static_argnames="model")
@partial(jax.vmap, in_axes=(None, None, None, None, None, 0, 0))
def _fit(
    model: NoisyOr,
    chunks: _Chunk,
    count: int,
    limit: int,
    loosest: jax.Array,
    variances: jax.Array,
    fold: jax.Array,
) -> Regression:
    """One fit. Mapped, the fits share each pass over the rows."""
    rare = np.arange(len(model.widths)) > 0
    curvatures = np.where(rare, _RARE_CURVATURE, _CURVATURE)
    rows = ((chunks.targets >= 0) | (chunks.bags < chunks.bags.shape[1])).sum()
    # Slopes are in units of their prior, and intercepts of their rough standard errors.
    units = {"slopes": jnp.sqrt(variances), "intercepts": (rows * curvatures) ** -0.5}
    priors = model.split(variances), model.split(loosest), curvatures
    changes = [whitening(x, count, *own) for x, *own in zip(chunks.features, *priors, strict=True)]

    def standard(free: Coefficients) -> Coefficients:
        parts = zip(changes, model.split(free["slopes"]), strict=True)
        return free | {"slopes": jnp.concatenate([change(part) for change, part in parts])}

    def losses(values: Coefficients, index: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Of one chunk: on the rows that it trains on, and on those that it holds out."""
        chunk = jax.tree.map(lambda leaf: leaf[index], chunks)
        logits = jnp.asarray(model.apply({"params": optax.tree.mul(values, units)}, chunk.features))
        each, held = negative_log_likelihood(logits, chunk.targets, chunk.bags), chunk.folds == fold
        return each.sum(where=~held), each.sum(where=held & (chunk.counted > 0))

    def measure(free: Coefficients) -> tuple[jax.Array, Coefficients]:
        values, back = jax.vjp(standard, free)

        def add(index: jax.Array, total: Any) -> Any:
            return optax.tree.add(total, jax.value_and_grad(lambda v: losses(v, index)[0])(values))

        prior = jax.value_and_grad(lambda v: jnp.square(v["slopes"]).sum() / 2)(values)
        loss, gradient = jax.lax.fori_loop(0, count, add, prior)
        return loss, back(gradient)[0]

    start = {"slopes": 0 * variances, "intercepts": _RARE * rare / units["intercepts"]}
    free, iterations, converged = lbfgs.minimise(measure, start, limit)
    best = standard(free)
    held_out_loss = jax.lax.fori_loop(0, count, lambda i, total: total + losses(best, i)[1], 0.0)
    return Regression(optax.tree.mul(best, units), held_out_loss, iterations, converged)


def _chunks(
    model: NoisyOr, parts: Iterable[Rows], sizes: np.ndarray, folds: np.ndarray, counted: np.ndarray
) -> tuple[_Chunk, int]:
    """Chunks of one shape that split no group, in an array of a common size, and their count.

    Features that are narrower than the model come last in their row.
    """
    height, firsts, cursor = power_of_two(int(sizes.max()), _CHUNK_ROWS), [], 0
    for size in sizes.tolist():
        cursor += -cursor % height * (cursor % height + size > height)
        firsts.append(cursor)
        cursor += size
    total, first = half_octave(cursor, 8 * height), np.repeat(firsts, sizes)
    places, done = first + positions(sizes), 0
    labels = (np.full(total, fill, np.int32) for fill in (height, 0, 0))
    arrays = [scratch_array((total, width), np.float32) for width in model.widths]
    flat = _Chunk(arrays, np.full(total, -1, "f"), *labels)
    for features, targets in parts:
        here, done = places[done : done + len(targets)], done + len(targets)
        flat.targets[here] = targets
        for array in reversed(arrays):
            features, own = np.hsplit(features, [-array.shape[1]])
            array[here, -own.shape[1] :] = own
    flat.bags[places] = np.where(flat.targets[places] < 0, first % height, height)
    flat.folds[places], flat.counted[places] = folds.repeat(sizes), counted.repeat(sizes)
    return jax.tree.map(lambda x: x.reshape(-1, height, *x.shape[1:]), flat), -(-cursor // height)


def fit_logistic(
    model: NoisyOr,
    parts: Iterable[Rows],
    sizes: np.ndarray,
    variances: np.ndarray,
    folds: np.ndarray | None = None,
    held_out: np.ndarray | None = None,
    counted: np.ndarray | None = None,
) -> Regression:
    """The most probable coefficients under Gaussian priors. Intercepts have none.

    Args:
        parts: The standardised rows of all groups in order, cut anywhere.
        sizes: `(groups,)`, the rows in each.
        variances: `(fits, features)`, each slope's prior variance (scikit-learn's C). A zero
            leaves that feature out of that fit.
        folds: `(groups,)`, each one's fold.
        held_out: `(fits,)`, the fold that each fit does not see.
        counted: `(groups,)`, true for those that count in a held-out loss. By default, all.
    """
    chex.assert_shape(variances, (None, sum(model.widths)))
    folds = np.zeros(len(sizes), int) if folds is None else folds
    held_out = np.full(len(variances), -1) if held_out is None else held_out
    counted = np.ones(len(sizes), bool) if counted is None else counted
    # Designs of nearly one width share a program.
    spare = -sum(model.widths) % _WIDTH_UNIT
    model = NoisyOr((spare + model.widths[0], *model.widths[1:]))
    variances = np.pad(np.float32(variances), [(0, 0), (spare, 0)])
    chunks, count = _chunks(model, parts, sizes, folds, counted)
    # A CPU reads the mapped file in place, so it takes what would not fit on an accelerator.
    device = jax.local_devices()[0]
    room = (device.memory_stats() or {}).get("bytes_limit", np.inf) / 2
    if sum(each.nbytes for each in chunks.features) > room:
        device = jax.local_devices(backend="cpu")[0]
    chunks = jax.device_put(chunks, device, may_alias=True)
    fits = variances.max(axis=0), variances, np.int32(held_out)
    found = jax.device_get(_fit(model, chunks, count, lbfgs.ITERATIONS, *fits))
    found = found._replace(iterations=found.iterations.max(), converged=found.converged.all())
    found.params["slopes"] = found.params["slopes"][:, spare:]
    if not found.converged:
        logger.warning("A regression did not converge in %d iterations.", found.iterations)
    return found
