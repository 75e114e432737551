"""The output head of the JAX decoder, a tile of logits at a time."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from georeason_jax.backbone.architecture import Architecture
from georeason_jax.backbone.decoder import Norm, normalise
from georeason_jax.backbone.linear import Linear, apply_linear
from georeason_jax.backbone.weights import Weights
from georeason_jax.readouts import Targets

LOGIT_ROWS, _LOGIT_COLUMNS = 512, 2048
_ABSENT = -1e30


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


@partial(jax.jit, static_argnames="architecture")
def logits_at(
    architecture: Architecture, norm: Norm, head: Linear, hidden: jax.Array, places: jax.Array
) -> jax.Array:
    """`(places, rows of head)`."""
    return apply_linear(head, normalise(architecture, norm, hidden[places]))


@dataclass(frozen=True)
class JaxHead:
    """An `OutputHead` on the states `(tokens, width)` after the last block.

    Attributes:
        targets: The pack's, with their sources among these states.
    """

    weights: Weights
    hidden: jax.Array
    targets: Targets

    def logits(self, ids: np.ndarray, _: Targets) -> jax.Array:
        head = self.weights.head_rows(ids)
        return logits_at(self.weights.architecture, *head, self.hidden, self.targets.source)

    def statistics(self, targets: Targets) -> jax.Array:
        head = self.weights.head()
        return token_statistics(self.weights.architecture, *head, self.hidden, targets)
