"""How far the model doubts the numbers in each step.

A token's surprise is -log P(token | some number token comes next). Leaving the rest of the
vocabulary out ignores choices of wording, and needs only a few rows of the output matrix.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from georeason_jax.backbone.architecture import Architecture
from georeason_jax.backbone.decoder import Norm, normalise
from georeason_jax.backbone.linear import Linear, apply_linear
from georeason_jax.backbone.readout import Slots, Targets, likelihood_and_entropy
from georeason_jax.core.columns import NUMBERS


class Doubts(NamedTuple):
    column: jax.Array  # (slots, 4): the `numbers` column
    weights: jax.Array  # (tokens,): for each target, a softmax of surprise over its step's numbers


@partial(jax.jit, static_argnames="architecture")
def number_logits(
    architecture: Architecture, norm: Norm, rows: Linear, hidden: jax.Array, targets: Targets
) -> jax.Array:
    """`(tokens, number tokens)`: the logits that precede each target."""
    return apply_linear(rows, normalise(architecture, norm, hidden))[targets.source]


@jax.jit
def doubts(logits: jax.Array, numbers: jax.Array, targets: Targets, slots: Slots) -> Doubts:
    """Pools `number_logits`, whose columns are the tokens in `numbers`."""
    count, matches = jnp.size(slots.sizes), jnp.asarray(targets.token)[:, None] == numbers[None]
    owner = jnp.where(matches.any(axis=1), jnp.asarray(targets.owner), count)
    likelihood, entropy = likelihood_and_entropy(logits, matches.argmax(axis=1)).T
    greatest = jnp.maximum(jax.ops.segment_max(-likelihood, owner, count), 0)
    weights = jnp.where(owner < count, jnp.exp(-likelihood - greatest[owner]), 0)
    terms = jnp.stack([-likelihood, entropy, jnp.ones_like(entropy), weights], axis=1)
    sums = jax.ops.segment_sum(terms, owner, count)
    weights /= jnp.where(owner < count, sums[owner, 3], 1)
    return Doubts(jnp.column_stack([greatest, sums[:, :3]]), weights)


@jax.jit
def pool_doubted(hidden: jax.Array, found: Doubts, targets: Targets) -> jax.Array:
    """`(slots, width)`: the states that predict a step's numbers, by their weights."""
    weighted = found.weights[:, None] * hidden[targets.source]
    return jax.ops.segment_sum(weighted, targets.owner, len(found.column))


def number_columns(
    logits: Any, numbers: np.ndarray, hidden: Mapping[str, Any], targets: Any, slots: Slots
) -> dict[str, jax.Array]:
    """The `numbers` column, and a `doubt` column for each named array of token states."""
    found = doubts(logits, numbers, targets, slots)
    pooled = {name: pool_doubted(states, found, targets) for name, states in hidden.items()}
    return pooled | {NUMBERS: found.column}
