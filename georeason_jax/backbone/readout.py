"""From token states to one row per step, on the device."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from georeason_jax.backbone.architecture import Architecture
from georeason_jax.backbone.decoder import Norm, normalise
from georeason_jax.backbone.linear import Linear, apply_linear

LOGIT_ROWS, _LOGIT_COLUMNS = 512, 2048
_ABSENT = -1e30


class Slots(NamedTuple):
    """The spans to pool. Each prompt and each step of a pack has one slot."""

    owner: ArrayLike  # (tokens,): the token's slot, or one past the last slot
    last: ArrayLike  # (slots,): the span's last token
    before: ArrayLike  # (slots,): the token that precedes the span in its trace
    sizes: ArrayLike  # (slots,): at least 1


class Targets(NamedTuple):
    """The tokens whose likelihood is wanted, first in each `(tokens,)` array."""

    token: ArrayLike
    source: ArrayLike  # Index of the state that predicts it.
    owner: ArrayLike
    number: ArrayLike  # (): how many there are


@partial(jax.jit, static_argnames="pooling")
def pool(hidden: jax.Array, slots: Slots, pooling: str = "mean") -> jax.Array:
    """Eq. 1 and its alternatives: `(tokens, width)` to `(slots, width)`."""
    owner, sizes = jnp.asarray(slots.owner), jnp.asarray(slots.sizes)[:, None]
    if pooling in ("last", "before"):
        return hidden[getattr(slots, pooling)]
    if pooling == "max":
        return jax.ops.segment_max(hidden, owner, len(sizes))
    mean = jax.ops.segment_sum(hidden, owner, len(sizes)) / sizes
    if pooling == "mean":
        return mean
    return jnp.sqrt(
        jax.ops.segment_sum(jnp.square(hidden - mean[owner]), owner, len(sizes)) / sizes
    )


class _Softmax(NamedTuple):
    """Running sums over part of the vocabulary, each `(rows,)` and relative to `peak`."""

    peak: jax.Array
    total: jax.Array
    weighted: jax.Array
    chosen: jax.Array

    @classmethod
    def empty(cls, rows: int) -> "_Softmax":
        return cls(jnp.full(rows, _ABSENT), *jnp.zeros((3, rows)))

    def add(self, logits: jax.Array, tokens: jax.Array) -> "_Softmax":
        """`tokens` index this part's logits, and fall outside it for tokens in other parts."""
        peak = jnp.maximum(self.peak, logits.max(axis=-1))
        shifted, drop = logits - peak[:, None], self.peak - peak
        weights, fade = jnp.exp(shifted), jnp.exp(drop)
        here = (tokens >= 0) & (tokens < logits.shape[1])
        chosen = jnp.take_along_axis(logits, tokens[:, None], axis=-1, mode="clip")[:, 0]
        return _Softmax(
            peak,
            fade * self.total + weights.sum(axis=-1),
            fade * (self.weighted + drop * self.total) + (weights * shifted).sum(axis=-1),
            jnp.where(here, chosen, self.chosen),
        )

    def result(self) -> jax.Array:
        log_total = jnp.log(self.total)
        likelihood = self.chosen - self.peak - log_total
        return jnp.stack([likelihood, log_total - self.weighted / self.total], axis=-1)


@jax.jit
def likelihood_and_entropy(logits: jax.Array, tokens: jax.Array) -> jax.Array:
    """`(rows, vocabulary)` logits to `(rows, 2)`, in nats."""
    return _Softmax.empty(len(logits)).add(logits, tokens).result()


@partial(jax.jit, static_argnames="architecture")
def token_statistics(
    architecture: Architecture, norm: Norm, head: Linear, hidden: jax.Array, targets: Targets
) -> jax.Array:
    """Each target's log-likelihood and entropy `(tokens, 2)`, a tile of logits at a time."""
    rows = min(LOGIT_ROWS, len(hidden))
    parts, rest = divmod(len(head.weight), _LOGIT_COLUMNS)

    def fill(chunk: jax.Array, result: jax.Array) -> jax.Array:
        source, token = (
            lax.dynamic_slice_in_dim(jnp.asarray(x), chunk * rows, rows)
            for x in (targets.source, targets.token)
        )
        x = normalise(architecture, norm, hidden[source]).astype(head.weight.dtype)

        def add(part: Any, sums: _Softmax, size: int = _LOGIT_COLUMNS) -> _Softmax:
            weight = lax.dynamic_slice_in_dim(head.weight, part * _LOGIT_COLUMNS, size)
            return sums.add(apply_linear(Linear(weight), x), token - part * _LOGIT_COLUMNS)

        sums = _Softmax.empty(rows)
        sums = lax.fori_loop(0, parts, add, sums) if parts else sums
        sums = add(parts, sums, rest) if rest else sums
        return lax.dynamic_update_slice_in_dim(result, sums.result(), chunk * rows, axis=0)

    chunks = (jnp.asarray(targets.number) + rows - 1) // rows
    return lax.fori_loop(0, chunks, fill, jnp.zeros((len(hidden), 2)))


@jax.jit
def pool_statistics(statistics: jax.Array, targets: Targets, slots: Slots) -> jax.Array:
    """The `likelihood` column `(slots, 4)`. It is zero for prompts, which have no targets."""
    slots = slots._replace(owner=targets.owner)
    mean = pool(statistics, slots, "mean")
    worst = jnp.maximum(pool(statistics * jnp.array([[-1.0, 1.0]]), slots, "max"), 0)
    return jnp.stack([mean[:, 0], -worst[:, 0], mean[:, 1], worst[:, 1]], axis=-1)
