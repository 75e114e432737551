"""Readouts: the per-step quantities that one forward pass can give."""

from georeason_jax.readouts.likelihood import Attention, Likelihood
from georeason_jax.readouts.numbers import Doubt, Expected, Numbers, Reaction
from georeason_jax.readouts.pooling import Each, Max, Mean, Pooling, Spread, pool
from georeason_jax.readouts.questions import Branch, Closing, Ending, Question
from georeason_jax.readouts.token_states import (
    Readout,
    SideBranch,
    Slots,
    Targets,
    TokenStates,
    readout,
)

__all__ = [
    "Attention",
    "Branch",
    "Closing",
    "Doubt",
    "Each",
    "Ending",
    "Expected",
    "Likelihood",
    "Max",
    "Mean",
    "Numbers",
    "Pooling",
    "Question",
    "Reaction",
    "Readout",
    "SideBranch",
    "Slots",
    "Spread",
    "Targets",
    "TokenStates",
    "pool",
    "readout",
]
