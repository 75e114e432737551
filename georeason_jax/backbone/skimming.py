"""Runs the late blocks on numbers alone, which keeps the model's doubts about them.

Only the number logits need those blocks, and what they look back at is mostly other numbers.
"""

import numpy as np

from georeason_jax.backbone.attention import TILE
from georeason_jax.backbone.packing import Pack
from georeason_jax.core.shapes import eighth_octave


def kept_tokens(pack: Pack, numbers: np.ndarray) -> np.ndarray:
    """`(tokens,)`: true at numbers, at what predicts a step's numbers, and at each trace's start.

    The token before each step is always kept, so that nothing depends on which steps follow.
    """
    _, place, source, owner, count = map(np.asarray, pack.targets)
    in_trunk = np.zeros(len(pack.tokens), bool)
    in_trunk[np.concatenate(pack.paths)] = True
    kept = in_trunk & (np.isin(pack.tokens, numbers) | (pack.positions == 0))
    predicts = kept[place] | (np.diff(owner, prepend=-1) != 0)
    kept[source[:count][predicts[:count]]] = True
    return kept


def hiding(ends: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """`ends` by which a token that is not kept is seen by itself alone, along the last axis."""
    return np.where(kept, ends, np.minimum(ends, np.arange(ends.shape[-1], dtype=np.int32) + 1))


def gathered(pack: Pack, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kept tokens' places, padded to a common size, and their `ends` as a shorter pack."""
    places = np.flatnonzero(kept).astype(np.int32)
    ends = np.arange(eighth_octave(len(places), TILE), dtype=np.int32) + 1
    ends[: len(places)] = np.searchsorted(places, pack.ends[places])
    return np.pad(places, (0, len(ends) - len(places))), ends
