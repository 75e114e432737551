"""The paper's geometry (Eq. 3-7 and 12-14) as pure functions.

Functions of a trace take one trace, padded at its end; batch them with `jax.vmap`. Padding never
changes the values at real steps. Where it may hold NaN or garbage and you want gradients, also
pass `mask`, which is true at real steps: padded rows then come out as zeros.
"""

from georeason_jax.geometry.features import (
    FEATURE_NAMES,
    prefix_features,
    radius_mad,
    transition_features,
    transition_vectors,
)
from georeason_jax.geometry.lens import Lens, contrastive_lens, streamed_lens
from georeason_jax.geometry.moments import Moments, contrastive_matrix
from georeason_jax.geometry.normalisation import normalise, normalise_by_prefix, project, spread
from georeason_jax.geometry.transport import transport_cost, transport_cost_from_moments

__all__ = [
    "FEATURE_NAMES",
    "Lens",
    "Moments",
    "contrastive_lens",
    "contrastive_matrix",
    "normalise",
    "normalise_by_prefix",
    "prefix_features",
    "project",
    "radius_mad",
    "spread",
    "streamed_lens",
    "transition_features",
    "transition_vectors",
    "transport_cost",
    "transport_cost_from_moments",
]
