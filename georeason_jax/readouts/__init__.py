"""Readouts: the per-step quantities that one forward pass can give."""

from georeason_jax.readouts.likelihood import Attention, Likelihood
from georeason_jax.readouts.numbers import Doubt, Numbers, Reaction
from georeason_jax.readouts.pooling import (
    Branch,
    Closing,
    Ending,
    Max,
    Mean,
    Pooling,
    Question,
    Spread,
    pool,
)
from georeason_jax.readouts.token_states import Readout, Slots, Targets, TokenStates, readout

__all__ = [
    "Attention",
    "Branch",
    "Closing",
    "Doubt",
    "Ending",
    "Likelihood",
    "Max",
    "Mean",
    "Numbers",
    "Pooling",
    "Question",
    "Reaction",
    "Readout",
    "Slots",
    "Spread",
    "Targets",
    "TokenStates",
    "pool",
    "readout",
]
