"""What a detector's training traces were like: to flag strangers, and to draw a trace's path."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from georeason_jax import geometry
from georeason_jax.core.data import TOKENS, StepData
from georeason_jax.core.trace import Label
from georeason_jax.detectors.heads import (
    Part,
    Scaler,
    Split,
    apply_to_rows,
    column_scaler,
    standardise,
)
from georeason_jax.metrics.scores import positions, starts

_DIRECTIONS = 64
# A trace is unfamiliar when it is farther out than this share of held-out traces.
_FAMILIAR = 0.99


class ProfileArrays(TypedDict, total=False):
    scaler: Scaler
    main: Any  # (width, directions)
    lens: Any  # (width, 2)
    steps: Any  # (2,): the fewest and the most
    limit: Any  # (1,): the greatest familiar distance


def _measure(_: None, arrays: ProfileArrays, states: jax.Array) -> jax.Array:
    """`(steps, 3)`: the place in the lens, and the distance from the main directions."""
    x = standardise(arrays["scaler"], states)
    outside = jnp.square(x).sum(axis=1) - jnp.square(x @ arrays["main"]).sum(axis=1)
    return jnp.column_stack([x @ arrays["lens"], outside / x.shape[1]])


@dataclass(frozen=True)
class Profile(Part):
    """A summary of one column over the training traces."""

    column: str
    arrays: ProfileArrays

    def measure(self, data: StepData) -> tuple[np.ndarray, np.ndarray]:
        """Each step's place in the lens `(all steps, 2)`, and each trace's distance."""
        rows = (part.matrix(self.column) for part in data.parts())
        values, tokens = apply_to_rows(_measure, None, self.arrays, rows), data.matrix(TOKENS)[:, 0]
        # The mean of n tokens strays as 1 / n, so short steps are scaled down to compare.
        distances = values[:, 2] / (1 + _DIRECTIONS / 4 / np.maximum(tokens, 1))
        return values[:, :2], np.add.reduceat(distances, starts(data.lengths)) / data.lengths

    def unfamiliar(self, distances: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Whether each trace is unlike the training traces, in its states or its step count."""
        fewest, most = self.arrays["steps"]
        return (distances > self.arrays["limit"]) | (lengths < fewest) | (lengths > most)

    def rescaled(self, factor: float) -> "Profile":
        return replace(self, arrays=self.arrays | {"limit": self.arrays["limit"] * factor})


def fit_profile(split: Split, column: str) -> Profile:
    """Fits the main directions and a two-direction lens (Eq. 4) on z-scored states."""
    train, scaler = split.train, column_scaler(split.train, column)
    located = (train.labels >= 0).any()

    def chunks(pooled: bool) -> Iterator[Any]:
        for part in train.parts():
            label, index = np.repeat(part.labels, part.lengths), positions(part.lengths)
            correct = (label == Label.CLEAN) | (index < label) | pooled
            wrong = ((index == label) if located else (label == Label.SOMEWHERE)) | pooled
            yield standardise(scaler, part.matrix(column)), correct * 1.0, wrong * 1.0

    rank = min(_DIRECTIONS, max(1, train.width(column) // 4))
    main = geometry.streamed_lens(lambda: chunks(True), rank, alpha=0.0).basis
    lens = geometry.streamed_lens(lambda: chunks(False), 2).basis
    lengths = np.concatenate([train.lengths, split.validation.lengths])
    arrays: ProfileArrays = {"scaler": scaler, "main": np.asarray(main), "lens": np.asarray(lens)}
    arrays["steps"] = np.array([lengths.min(), lengths.max()], np.int32)
    arrays["limit"] = np.zeros(1, np.float32)
    distances = Profile(column, arrays).measure(split.validation)[1]
    limit = np.quantile(distances, _FAMILIAR, method="higher")
    return Profile(column, arrays | {"limit": np.array([limit], np.float32)})
