"""The fitted geometry of Algorithm 1: from a trace's states to Eq. 5 and Eq. 7."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from georeason_jax import geometry
from georeason_jax.core.batches import Batch
from georeason_jax.core.data import StepData
from georeason_jax.core.settings import LensSettings
from georeason_jax.detectors.heads import apply, correct_steps
from georeason_jax.metrics.scores import positions, starts, step_labels


class FrameArrays(TypedDict, total=False):
    spread: Any  # (): the median over training traces, for one that has none
    basis: Any  # (width, rank)
    mad: Any  # ()


Method = Callable[["Frame", FrameArrays, Batch], jax.Array]


@dataclass(frozen=True)
class Frame:
    """Functions of fitted arrays and one trace.

    Attributes:
        prefix: Measure each step against the prompt and the steps before it, which needs no
            labels. The paper measures it against the steps labelled correct.
    """

    column: str
    window: int
    prefix: bool

    def normalised(self, arrays: FrameArrays, trace: Batch) -> jax.Array:
        """Eq. 3."""
        prompt, states = trace.prompt[self.column], trace.steps[self.column]
        if self.prefix:
            return geometry.normalise_by_prefix(states, prompt, arrays["spread"], trace.mask)
        return geometry.normalise(
            states, correct_steps(trace), prompt, arrays["spread"], trace.mask
        )

    def project(self, arrays: FrameArrays, trace: Batch) -> jax.Array:
        """Eq. 5."""
        if self.prefix:
            return jnp.matmul(self.normalised(arrays, trace), arrays["basis"], precision="highest")
        prompt, states = trace.prompt[self.column], trace.steps[self.column]
        return geometry.project(
            states, correct_steps(trace), arrays["basis"], prompt, arrays["spread"], trace.mask
        )

    def features(self, arrays: FrameArrays, trace: Batch) -> jax.Array:
        """Eq. 7, through arcsinh because its tails are heavy."""
        z, mad = self.project(arrays, trace), arrays["mad"]
        if self.prefix:
            return jnp.arcsinh(geometry.prefix_features(z, self.window, mad))
        return jnp.arcsinh(geometry.transition_features(z, correct_steps(trace), self.window, mad))

    def transitions(self, arrays: FrameArrays, trace: Batch) -> jax.Array:
        """Eq. 12."""
        return geometry.transition_vectors(self.project(arrays, trace))

    def spread(self, _arrays: FrameArrays, trace: Batch) -> jax.Array:
        value = geometry.spread(trace.steps[self.column], correct_steps(trace))
        return jnp.full(trace.mask.shape, value)

    def mad(self, arrays: FrameArrays, trace: Batch) -> jax.Array:
        correct = correct_steps(trace)
        value = geometry.radius_mad(self.project(arrays, trace), correct)
        return jnp.full(trace.mask.shape, jnp.where(correct.sum() > 2, value, 0))

    def run(self, method: Method, arrays: FrameArrays, data: StepData) -> np.ndarray:
        """One of the methods above on every trace: `(all steps, ...)`."""
        return apply(method, self, arrays, data, [self.column])


def fit_frame(frame: Frame, train: StepData, settings: LensSettings, seed: int) -> FrameArrays:
    """Fits the lens, and the median spreads that stand in where a trace has none."""

    def median(of: Frame, method: Method) -> np.ndarray:
        values = of.run(method, arrays, train)[starts(train.lengths)]
        return np.asarray(np.median(values[values > 0]) if (values > 0).any() else 1, np.float32)

    arrays: FrameArrays = {}
    arrays["spread"] = median(replace(frame, prefix=False), Frame.spread)
    width = train.width(frame.column)
    rank = min(settings.rank, width)
    if settings.kind == "random":
        gaussian = np.random.default_rng(seed).standard_normal((width, rank), np.float32)
        arrays["basis"] = np.linalg.qr(gaussian)[0]
    else:
        after, alpha = step_labels(train.lengths, train.labels), settings.alpha
        first = positions(train.lengths) == np.repeat(train.labels, train.lengths)
        correct, wrong = ~after, after * np.where(first, 1, settings.rho)
        if settings.kind == "pca":  # With all steps in both classes, Eq. 4 is their covariance.
            correct, wrong, alpha = np.ones_like(correct), np.ones_like(wrong), 0.0
        chunk = frame.run(Frame.normalised, arrays, train), correct, wrong
        lens = geometry.streamed_lens(lambda: [chunk], rank, alpha, settings.solver)
        arrays["basis"] = np.asarray(lens.basis)
    arrays["mad"] = median(frame, Frame.mad)
    return arrays
