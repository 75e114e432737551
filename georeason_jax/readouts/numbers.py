"""How far the model doubts the numbers in each step.

A token's surprise is -log P(token | some number token comes next). Leaving the rest of the
vocabulary out ignores choices of wording, and needs only a few rows of the output matrix.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from georeason_jax.readouts.token_states import Readout, Slots, Targets, TokenStates


class _Surprise(NamedTuple):
    """Each `(tokens,)`, for the targets."""

    surprise: jax.Array
    entropy: jax.Array
    likeliest: jax.Array  # An index into the numbers.
    owner: jax.Array  # One past the last slot, unless the token is a step's number.


@jax.jit
def _surprise(logits: jax.Array, numbers: jax.Array, targets: Targets, slots: Slots) -> _Surprise:
    matches, logs = jnp.asarray(targets.token)[:, None] == numbers[None], jax.nn.log_softmax(logits)
    owner = jnp.where(matches.any(axis=1), jnp.asarray(targets.owner), jnp.size(slots.sizes))
    entropy = -(jnp.exp(logs) * logs).sum(axis=1)
    return _Surprise(-logs.sum(axis=1, where=matches), entropy, logs.argmax(axis=1), owner)


def _measure(states: TokenStates) -> _Surprise:
    if "surprise" not in states.shared:
        logits = states.head.logits(states.numbers, states.targets)
        states.shared["surprise"] = _surprise(logits, states.numbers, states.targets, states.slots)
    return states.shared["surprise"]


@jax.jit
def _summaries(found: _Surprise, slots: Slots) -> jax.Array:
    count, terms = (
        jnp.size(slots.sizes),
        [found.surprise, found.entropy, jnp.ones(len(found.owner))],
    )
    greatest = jnp.maximum(jax.ops.segment_max(found.surprise, found.owner, count), 0)
    sums = jax.ops.segment_sum(jnp.stack(terms, axis=1), found.owner, count)
    return jnp.column_stack([greatest, sums])


@jax.jit
def _doubted(hidden: jax.Array, found: _Surprise, places: ArrayLike, slots: Slots) -> jax.Array:
    count = jnp.size(slots.sizes)
    greatest = _summaries(found, slots)[found.owner, 0]
    weights = jnp.where(found.owner < count, jnp.exp(found.surprise - greatest), 0)[:, None]
    sums = jax.ops.segment_sum(weights * hidden[places], found.owner, count)
    return sums / jnp.maximum(jax.ops.segment_sum(weights, found.owner, count), 1)


@jax.jit
def _by_token(found: _Surprise, values: jax.Array, places: ArrayLike, slots: Slots) -> jax.Array:
    is_number = found.owner < jnp.size(slots.sizes)
    rows = jnp.stack([found.surprise, values[found.likeliest]], axis=1) * is_number[:, None]
    return jnp.zeros_like(rows).at[places].add(rows)


@dataclass(frozen=True)
class _OfNumbers(Readout):
    """With `after`, the blocks after that one read numbers alone, which is much faster."""

    after: int | None = None
    reads_logits = True

    @property
    def skim(self) -> int | None:
        return self.after


class Numbers(_OfNumbers, kind="numbers"):
    """Over the step's number tokens."""

    fields = ("greatest_surprise", "total_surprise", "total_entropy", "count")
    has_block = False

    def __call__(self, states: TokenStates) -> jax.Array:
        return _summaries(_measure(states), states.slots)


class Doubt(_OfNumbers, kind="doubt"):
    """The states that predict the step's numbers, weighted by a softmax of their surprise."""

    def __call__(self, states: TokenStates) -> jax.Array:
        hidden, places = states.hidden[self.block], states.targets.source
        return _doubted(hidden, _measure(states), places, states.slots)


class Reaction(_OfNumbers, kind="reaction"):
    """The states of the numbers themselves, with the same weights: what the model made of them."""

    def __call__(self, states: TokenStates) -> jax.Array:
        hidden, places = states.hidden[self.block], states.targets.place
        return _doubted(hidden, _measure(states), places, states.slots)


class Expected(_OfNumbers, kind="expected"):
    """For each token that is a number: its surprise, and the number that the model liked best."""

    fields = ("surprise", "number")
    has_block, per_token = False, True

    def __call__(self, states: TokenStates) -> jax.Array:
        return _by_token(_measure(states), states.values, states.targets.place, states.slots)
