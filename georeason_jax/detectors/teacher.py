"""The paper's teacher (Algorithm 1) and its raw transport score. Both read the labels."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from georeason_jax import geometry
from georeason_jax.core.batches import Batch
from georeason_jax.core.data import StepData
from georeason_jax.core.runtime import quick_jit
from georeason_jax.core.settings import LensSettings, TeacherSettings
from georeason_jax.core.spool import slices
from georeason_jax.detectors.frame import Frame, FrameArrays, fit_frame
from georeason_jax.detectors.heads import (
    Part,
    Scaler,
    Split,
    add_rows,
    apply_to_rows,
    crossing_scores,
    fit_scaler,
    labelled_steps,
    probabilities,
    standardise,
    step_auroc,
    with_column,
    wrong_steps,
)
from georeason_jax.metrics import Scores, step_labels
from georeason_jax.training.loop import Tree, train

_FEATURES = "features"


class TeacherNetwork(nn.Module):
    """Eq. 8's two-layer MLP: features `(..., rank + 6)` to logits `(...)`."""

    hidden: int = 64

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        return nn.Dense(1)(nn.gelu(nn.Dense(self.hidden)(features)))[..., 0]


@dataclass(frozen=True)
class _Objective:
    hidden: int

    def logits(self, params: Tree, features: jax.Array) -> jax.Array:
        return jnp.asarray(TeacherNetwork(self.hidden).apply(params, features))

    def loss(self, params: Tree, _constants: None, trace: Batch, _key: jax.Array) -> jax.Array:
        """Eq. 8."""
        logits = self.logits(params, trace.steps[_FEATURES])
        losses = optax.sigmoid_binary_cross_entropy(logits, wrong_steps(trace))
        return losses.sum(where=labelled_steps(trace))


@partial(quick_jit, static_argnums=(0, 1))
def _initial_params(hidden: int, width: int, seed: int) -> Tree:
    return TeacherNetwork(hidden).init(jax.random.key(seed), jnp.zeros((1, width)))


class GeometricArrays(TypedDict, total=False):
    frame: FrameArrays
    scaler: Scaler  # Of the teacher's features.
    kept: Any  # (features,): 0 for those that an ablation hides
    params: Tree  # Of `TeacherNetwork`.
    mean: Any  # With `covariance`, of the correct transitions.
    covariance: Any


@dataclass(frozen=True)
class _Geometric(Part):
    column: str
    window: int
    prefix: bool
    arrays: GeometricArrays

    @property
    def frame(self) -> Frame:
        return Frame(self.column, self.window, self.prefix)

    @property
    def columns(self) -> list[str]:
        return [self.column]

    @property
    def needs_labels(self) -> bool:
        return not self.prefix


@dataclass(frozen=True)
class Teacher(_Geometric):
    """The lens, the features and the MLP."""

    hidden: int

    def features(self, data: StepData) -> np.ndarray:
        """`(all steps, rank + 6)`, scaled as the MLP takes them."""
        values = self.frame.run(Frame.features, self.arrays["frame"], data)
        for part in slices(len(values)):
            values[part] = standardise(self.arrays["scaler"], values[part]) * self.arrays["kept"]
        return values

    def logits(self, features: np.ndarray) -> np.ndarray:
        objective, params = _Objective(self.hidden), self.arrays["params"]
        return apply_to_rows(_Objective.logits, objective, params, [features])

    def scores(self, data: StepData) -> Scores:
        return crossing_scores(probabilities(self.logits(self.features(data))), data)

    def with_lens_from(
        self, data: StepData, column: str, lens: LensSettings, seed: int = 0
    ) -> "Teacher":
        """The same MLP on a lens fitted to other states, which may have another width."""
        frame, data = replace(self.frame, column=column), data.with_step_labels()
        fitted = fit_frame(frame, data, lens, seed)
        values = frame.run(Frame.features, fitted, data)
        scaler = fit_scaler(values[part] for part in slices(len(values)))
        return replace(
            self, column=column, arrays=self.arrays | {"frame": fitted, "scaler": scaler}
        )


def fit_teacher(
    split: Split,
    column: str,
    lens: LensSettings,
    settings: TeacherSettings,
    seed: int = 0,
    folder: Path | None = None,
    prefix: bool = False,
) -> Teacher:
    """Algorithm 1. With `prefix`, the label-free form that `Frame` describes."""
    split = split.apply(StepData.with_step_labels)
    teacher = Teacher(column, lens.window, prefix, {}, settings.hidden)
    teacher = teacher.with_lens_from(split.train, column, lens, seed)
    names = ["z"] * teacher.arrays["frame"]["basis"].shape[1] + list(geometry.FEATURE_NAMES)
    teacher.arrays["kept"] = np.array([name not in settings.without for name in names], np.float32)

    data = with_column(split.train, _FEATURES, teacher.features(split.train))
    objective, held_out = _Objective(settings.hidden), teacher.features(split.validation)

    def with_params(params: Tree) -> Teacher:
        return replace(teacher, arrays=teacher.arrays | {"params": params})

    def metric(params: Tree) -> float:
        return step_auroc(with_params(params).logits(held_out), split.validation)

    params = _initial_params(settings.hidden, len(names), seed)
    best = train(objective, params, None, data, [_FEATURES], metric, settings, seed, folder)
    return with_params(best.params)


@dataclass(frozen=True)
class Transport(_Geometric):
    """Eq. 14 with the identity ground cost, against the training set's correct transitions."""

    unbounded = True  # Its scores are not probabilities.

    def scores(self, data: StepData) -> Scores:
        vectors = self.frame.run(Frame.transitions, self.arrays["frame"], data)
        cloud = self.arrays["mean"], self.arrays["covariance"]
        return crossing_scores(apply_to_rows(_transport_cost, None, cloud, [vectors]), data)


def _transport_cost(_: None, cloud: tuple[jax.Array, jax.Array], vectors: jax.Array) -> jax.Array:
    return geometry.transport_cost_from_moments(vectors, *cloud)


def fit_transport(split: Split, column: str, lens: LensSettings, seed: int = 0) -> Transport:
    data, frame = split.train.with_step_labels(), Frame(column, lens.window, prefix=False)
    fitted = fit_frame(frame, data, lens, seed)
    correct = ~step_labels(data.lengths, data.labels)
    vectors = frame.run(Frame.transitions, fitted, data)
    cloud = jax.device_get(add_rows(geometry.Moments.init(vectors.shape[1]), vectors, correct))
    arrays: GeometricArrays = {"frame": fitted, "mean": cloud.mean, "covariance": cloud.covariance}
    return Transport(column, lens.window, False, arrays)
