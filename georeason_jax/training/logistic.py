"""Penalised logistic regression with any number of causes, for many priors and folds at once.

There is no learning rate or seed, and with one cause the problem is convex.
"""

import logging
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple, TypedDict

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from georeason_jax.core.shapes import half_octave, power_of_two
from georeason_jax.core.spool import scratch_array
from georeason_jax.training import lbfgs

logger = logging.getLogger(__name__)

# About p (1 - p), for a typical row of a fitted model.
_CURVATURE = 0.05
# Later causes start out rare, so that the first explains what several could.
_RARE = -4.0
_CHUNK_ROWS, _WIDTH_UNIT = 256, 32


class Coefficients(TypedDict):
    slopes: Any  # (features,)
    intercepts: Any  # (causes,)


class NoisyOr(nn.Module):
    """Logits `(rows,)` that any cause strikes. Each is a regression on `widths[c]` features."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        chex.assert_shape(x, (None, sum(self.widths)))
        slopes = self.param("slopes", nn.initializers.zeros, (x.shape[1],))
        intercepts = self.param("intercepts", nn.initializers.zeros, (len(self.widths),))
        # Masking the slopes is cheaper than slicing `x`.
        own = np.repeat(np.eye(len(self.widths), dtype=np.float32), self.widths, axis=1)
        logits = jnp.einsum("cf,rf->cr", own * slopes[None], x, precision="highest")
        either, *others = logits + intercepts[:, None]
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
    features: Any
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


@partial(jax.jit, static_argnames="model")
@partial(jax.vmap, in_axes=(None, None, None, None, 0, 0))
def _fit(
    model: NoisyOr, chunks: _Chunk, count: int, limit: int, variances: jax.Array, fold: jax.Array
) -> Regression:
    """One fit. Mapped, the fits share each pass over the rows."""
    # The solver's variables are in units of each weight's rough standard error.
    information = _CURVATURE * ((chunks.targets >= 0) | (chunks.bags < chunks.bags.shape[1])).sum()
    shrunk = 1 / (1 + information * variances)
    units = {"slopes": jnp.sqrt(variances * shrunk), "intercepts": information**-0.5}

    def losses(free: Coefficients, index: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Of one chunk: on the rows that it trains on, and on those that it holds out."""
        chunk = jax.tree.map(lambda leaf: leaf[index], chunks)
        logits = jnp.asarray(model.apply({"params": optax.tree.mul(free, units)}, chunk.features))
        each, held = negative_log_likelihood(logits, chunk.targets, chunk.bags), chunk.folds == fold
        return each.sum(where=~held), each.sum(where=held & (chunk.counted > 0))

    def prior(free: Coefficients) -> jax.Array:
        return (shrunk * jnp.square(free["slopes"])).sum() / 2

    def measure(free: Coefficients) -> tuple[jax.Array, Coefficients]:
        def add(index: jax.Array, total: Any) -> Any:
            return optax.tree.add(total, jax.value_and_grad(lambda f: losses(f, index)[0])(free))

        return jax.lax.fori_loop(0, count, add, jax.value_and_grad(prior)(free))

    rare = _RARE * (np.arange(len(model.widths)) > 0)
    start = {"slopes": 0 * variances, "intercepts": rare / units["intercepts"]}
    free, iterations, converged = lbfgs.minimise(measure, start, limit)
    held_out_loss = jax.lax.fori_loop(0, count, lambda i, total: total + losses(free, i)[1], 0.0)
    return Regression(optax.tree.mul(free, units), held_out_loss, iterations, converged)


def _chunks(
    parts: Iterable[Rows], sizes: np.ndarray, folds: np.ndarray, counted: np.ndarray, width: int
) -> tuple[_Chunk, int]:
    """Chunks of one shape that split no group, in an array of a common size, and their count.

    Features that are narrower than `width` come last in their row.
    """
    height, firsts, cursor = power_of_two(int(sizes.max()), _CHUNK_ROWS), [], 0
    for size in sizes.tolist():
        cursor += -cursor % height * (cursor % height + size > height)
        firsts.append(cursor)
        cursor += size
    total, first = half_octave(cursor, 8 * height), np.repeat(firsts, sizes)
    places, done = first + np.arange(len(first)) - np.repeat(np.cumsum(sizes) - sizes, sizes), 0
    labels = (np.full(total, fill, np.int32) for fill in (height, 0, 0))
    flat = _Chunk(scratch_array((total, width), np.float32), np.full(total, -1, "f"), *labels)
    for features, targets in parts:
        here, done = places[done : done + len(targets)], done + len(targets)
        flat.features[here, width - features.shape[1] :], flat.targets[here] = features, targets
    flat.bags[places] = np.where(flat.targets[places] < 0, first % height, height)
    flat.folds[places], flat.counted[places] = folds.repeat(sizes), counted.repeat(sizes)
    return _Chunk(*(x.reshape(-1, height, *x.shape[1:]) for x in flat)), -(-cursor // height)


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
    variances = np.pad(variances, [(0, 0), (spare, 0)])
    chunks, count = _chunks(parts, sizes, folds, counted, sum(model.widths))
    # A CPU reads the mapped file in place, so it takes what would not fit on an accelerator.
    device = jax.local_devices()[0]
    if chunks.features.nbytes > (device.memory_stats() or {}).get("bytes_limit", np.inf) / 2:
        device = jax.local_devices(backend="cpu")[0]
    chunks = jax.device_put(chunks, device, may_alias=True)
    found = jax.device_get(
        _fit(model, chunks, count, lbfgs.ITERATIONS, np.float32(variances), np.int32(held_out))
    )
    found = found._replace(iterations=found.iterations.max(), converged=found.converged.all())
    found.params["slopes"] = found.params["slopes"][:, spare:]
    if not found.converged:
        logger.warning("A regression did not converge in %d iterations.", found.iterations)
    return found
