"""Joins each answer's own score with the votes of the other answers to its problem."""

from collections.abc import Sequence

import numpy as np


def tally(weights: np.ndarray, groups: Sequence[int | None]) -> np.ndarray:
    """For each answer, the total weight of those with its final answer. One with none is alone."""
    bins = np.array([len(groups) + i if g is None else g for i, g in enumerate(groups)], int)
    return np.bincount(bins, weights)[bins]


def with_votes(chances: np.ndarray, groups: Sequence[int | None]) -> np.ndarray:
    """`(answers,)` merits, from each one's chance of being right and its final answer's group.

    The odds of the answers that agree add up, so one that is sure outweighs several that are not.
    Within a group, the better score wins. If half or more have a final answer, the rest come last.
    """
    odds = chances / np.maximum(1 - chances, 1e-6)
    merits = tally(odds, groups) * (1 + 1e-9 * chances)
    has_final = np.array([group is not None for group in groups], bool)
    return np.where(has_final | (2 * has_final.sum() < len(groups)), merits, chances - 1)
