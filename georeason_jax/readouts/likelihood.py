"""The statistics behind the paper's baselines."""

import jax
import jax.numpy as jnp

from georeason_jax.readouts.pooling import pool
from georeason_jax.readouts.token_states import Readout, Slots, TokenStates


@jax.jit
def _pool_statistics(statistics: jax.Array, slots: Slots) -> jax.Array:
    mean = pool(statistics, slots, "mean")
    worst = jnp.maximum(pool(statistics * jnp.array([[-1.0, 1.0]]), slots, "max"), 0)
    return jnp.stack([mean[:, 0], -worst[:, 0], mean[:, 1], worst[:, 1]], axis=-1)


class Likelihood(Readout, kind="likelihood"):
    """Of the step's tokens, in nats. It is zero for prompts."""

    fields = ("mean_likelihood", "least_likelihood", "mean_entropy", "greatest_entropy")
    has_block, reads_logits = False, True

    def __call__(self, states: TokenStates) -> jax.Array:
        slots = states.slots._replace(owner=states.targets.owner)
        return _pool_statistics(states.head.statistics(states.targets), slots)


class Attention(Readout, kind="attention"):
    """LLM-Check's score."""

    fields = ("score",)
    reads_attention = True

    def __call__(self, states: TokenStates) -> jax.Array:
        return pool(-states.self_attention[self.block][:, None], states.slots)
