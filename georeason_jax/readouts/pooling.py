"""Token states pooled over each step."""

from functools import partial
from typing import ClassVar

import chex
import jax
import jax.numpy as jnp

from georeason_jax.readouts.token_states import Readout, Slots, TokenStates


@partial(jax.jit, static_argnames="pooling")
def pool(hidden: jax.Array, slots: Slots, pooling: str = "mean") -> jax.Array:
    """Eq. 1 and its alternatives: `(tokens, width)` to `(slots, width)`."""
    chex.assert_shape(hidden, (jnp.size(slots.owner), None))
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


class Pooling(Readout):
    """`pool` at one block."""

    method: ClassVar[str]

    def __call__(self, states: TokenStates) -> jax.Array:
        return pool(states.hidden[self.block], states.slots, self.method)


class Mean(Pooling, kind="mean"):
    method = "mean"


class Last(Pooling, kind="last"):
    method = "last"


class Max(Pooling, kind="max"):
    method = "max"


class Spread(Pooling, kind="spread"):
    """The standard deviation."""

    method = "spread"


class Before(Pooling, kind="before"):
    """The state of the token before the step."""

    method = "before"


class Each(Readout, kind="each"):
    """The state of each token of the steps, after that of the token before them."""

    per_token = True

    def __call__(self, states: TokenStates) -> jax.Array:
        return states.hidden[self.block]
