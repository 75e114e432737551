"""The paper's student (Algorithm 2): a BiLSTM on raw states, distilled from the teacher."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from georeason_jax.core.batches import Batch
from georeason_jax.core.data import TARGETS, StepData, concatenate
from georeason_jax.core.runtime import quick_jit
from georeason_jax.core.settings import StudentSettings
from georeason_jax.core.spool import scratch_array
from georeason_jax.detectors.evidence import Causes, columns_of, features, widths
from georeason_jax.detectors.hazard import hazard_scores, network_of
from georeason_jax.detectors.heads import (
    Part,
    Scaler,
    Split,
    apply,
    column_scaler,
    crossing_scores,
    labelled_steps,
    probabilities,
    standardise,
    with_column,
    wrong_steps,
)
from georeason_jax.detectors.teacher import Teacher
from georeason_jax.metrics import Scores, evaluate
from georeason_jax.training.loop import Best, Tree, train

_INPUTS = "inputs"
_LARGEST_MARGIN = 2.0
_GAIN = 30.0  # Shared among the features of each piece of evidence.


class BiLSTM(nn.Module):
    """One bidirectional layer on one trace: `(steps, inputs)` to `(steps, 2 * hidden)`.

    The inputs of all steps go through one matmul, and one scan runs both directions.
    """

    hidden: int

    @nn.compact
    def __call__(self, x: jax.Array, mask: jax.Array) -> jax.Array:
        shape = (2, self.hidden, 4 * self.hidden)
        recurrent = self.param("recurrent", nn.initializers.lecun_normal(batch_axis=0), shape)
        forward, backward = jnp.split(nn.Dense(8 * self.hidden, name="input")(x), 2, axis=-1)

        def step(carry: Any, inputs: Any) -> Any:
            (cell, output), (drive, real) = carry, inputs
            gates = drive + jnp.einsum("dh,dhg->dg", output, recurrent)
            enter, forget, candidate, emit = jnp.split(gates, 4, axis=-1)
            # The 1 starts the forget gate open. Padding leaves the state at zero.
            cell = real * (nn.sigmoid(forget + 1) * cell + nn.sigmoid(enter) * jnp.tanh(candidate))
            output = nn.sigmoid(emit) * jnp.tanh(cell)
            return (cell, output), output

        drives = jnp.stack([forward, backward[::-1]], axis=1)
        real = jnp.stack([mask, mask[::-1]], axis=1)[..., None]
        zeros = jnp.zeros((2, self.hidden))
        outputs = jax.lax.scan(step, (zeros, zeros), (drives, real))[1]
        return jnp.concatenate([outputs[:, 0], outputs[::-1, 1]], axis=-1)


class StudentNetwork(nn.Module):
    """Eq. 9 on one trace: states `(steps, width)` to logits `(steps,)`.

    It also returns the training-only head's guess `(steps, features)` at the teacher's features.
    """

    hidden: int = 64
    features: int = 0
    dropout: float = 0.0

    @nn.compact
    def __call__(self, states: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        chex.assert_shape(states, (len(mask), None))
        x = BiLSTM(self.hidden)(jnp.where(mask[:, None], states, 0), mask)
        x = BiLSTM(self.hidden)(nn.Dropout(self.dropout, deterministic=False)(x), mask)
        logits = nn.Dense(1)(nn.gelu(nn.Dense(self.hidden)(x)))[:, 0]
        return logits, nn.Dense(self.features, name="features")(x) if self.features else None


def distillation_loss(logits: jax.Array, teacher_logits: jax.Array, temperature: Any) -> jax.Array:
    """Eq. 10's second term at each step: temperature squared times KL(teacher, student)."""
    ours, theirs = logits / temperature, teacher_logits / temperature
    entropy = partial(optax.sigmoid_binary_cross_entropy, labels=nn.sigmoid(theirs))
    return temperature**2 * (entropy(ours) - entropy(theirs))


def margin_loss(logits: jax.Array, teacher_logits: jax.Array) -> jax.Array:
    """How far each step falls short of the teacher's margin, on the teacher's side of 0.5.

    Proposition 3.3 turns on a trace's worst step, so training penalises the largest shortfall.
    """
    margin = jnp.minimum(jnp.abs(teacher_logits), _LARGEST_MARGIN)
    return nn.relu(margin - jnp.sign(teacher_logits) * logits)


class StudentArrays(TypedDict, total=False):
    scaler: Scaler
    params: Tree  # Of `StudentNetwork`.


@dataclass(frozen=True)
class StudentObjective:
    """The student's forward pass and loss on one trace.

    The `TARGETS` column holds the teacher's logit, and then its scaled features. With
    `first_error`, logits are of hazards, and steps after the first error do not count.
    """

    column: str
    network: StudentNetwork
    first_error: bool = False

    def forward(self, params: Tree, scaler: Scaler, trace: Batch, key: Any = None) -> Any:
        states = standardise(scaler, trace.steps[self.column])
        rngs = None if key is None else {"dropout": key}
        return self.network.apply({"params": params}, states, trace.mask, rngs=rngs)

    def logits(self, arrays: StudentArrays, trace: Batch) -> jax.Array:
        return self.forward(arrays["params"], arrays["scaler"], trace)[0]

    def loss(self, params: Tree, constants: Tree, trace: Batch, key: jax.Array) -> jax.Array:
        """Eq. 10, the feature term and the margin term. Without labels, no label term."""
        logits, guess = self.forward(params, constants["scaler"], trace, key)
        teacher, wanted = trace.steps[TARGETS][:, 0], trace.steps[TARGETS][:, 1:]
        wrong, counted = wrong_steps(trace), trace.mask
        if self.first_error:
            counted &= jnp.cumsum(wrong) <= 1
        supervised = optax.sigmoid_binary_cross_entropy(logits, wrong) * labelled_steps(trace)
        share, temperature = constants["label_weight"], constants["temperature"]
        losses = share * supervised + (1 - share) * distillation_loss(logits, teacher, temperature)
        if guess is not None:
            losses += constants["feature_weight"] * jnp.square(guess - wanted).mean(axis=-1)
        worst = margin_loss(logits, teacher).max(where=counted, initial=0.0)
        return losses.sum(where=counted) + constants["margin_weight"] * worst * counted.sum()


@dataclass(frozen=True)
class Student(Part):
    """A trained student, without its feature head.

    With `causes` it reads a hazard's evidence, of which `column` is the first, and gives hazards.
    """

    column: str
    hidden: int
    arrays: StudentArrays
    causes: Causes = ()
    needs_labels = False

    @property
    def columns(self) -> list[str]:
        return columns_of(self.causes) or [self.column]

    def with_inputs(self, data: StepData) -> StepData:
        """What it reads, under one name, so that all blocks share their programs."""
        if not self.causes:
            read = data.read
            return replace(data, read=lambda n, row: read(self.column if n == _INPUTS else n, row))
        width = sum(network_of(self.causes, data).widths)
        inputs, done = scratch_array((int(data.lengths.sum()), width), np.float32), 0
        for rows in (features(self.causes, part) for part in data.parts()):
            inputs[done : done + len(rows)], done = rows, done + len(rows)
        return with_column(data, _INPUTS, inputs)

    def scores(self, data: StepData) -> Scores:
        return self.scores_of_inputs(self.with_inputs(data))

    def scores_of_inputs(self, data: StepData) -> Scores:
        model = StudentObjective(_INPUTS, StudentNetwork(self.hidden))
        logits = apply(StudentObjective.logits, model, self.arrays, data, [_INPUTS])
        if self.causes:
            return hazard_scores(logits, data)
        return crossing_scores(probabilities(logits), data)


def with_teacher_targets(data: StepData, teacher: Teacher) -> StepData:
    """The traces that the teacher can score, with its outputs as the `TARGETS` column."""
    data = data.with_step_labels() if teacher.needs_labels else data
    scaled = teacher.features(data)
    targets = scratch_array((len(scaled), 1 + scaled.shape[1]), np.float32)
    targets[:, 0], targets[:, 1:] = teacher.logits(scaled), scaled
    return with_column(data, TARGETS, targets)


def start_student(
    data: StepData, column: str, settings: StudentSettings, seed: int
) -> tuple[StudentObjective, Tree, Tree]:
    """The objective, its initial parameters and its constants."""
    network = StudentNetwork(settings.hidden, data.width(TARGETS) - 1, settings.dropout)
    weights = ("label_weight", "temperature", "feature_weight", "margin_weight")
    constants = {name: np.float32(getattr(settings, name)) for name in weights}
    params = _initial_params(network, data.width(column), seed)
    return (
        StudentObjective(column, network),
        params,
        constants | {"scaler": column_scaler(data, column)},
    )


@partial(quick_jit, static_argnums=(0, 1))
def _initial_params(network: StudentNetwork, width: int, seed: int) -> Any:
    key = jax.random.key(seed)
    return network.init({"params": key, "dropout": key}, jnp.zeros((1, width)), jnp.ones(1, bool))[
        "params"
    ]


def _gains(causes: Causes, data: StepData) -> np.ndarray:
    """`(features,)`. Adam moves all weights alike, so wide evidence would drown the narrow."""
    sizes = np.concatenate(widths(causes, data))
    return np.repeat(np.float32(_GAIN / sizes), sizes)


def _train(
    student: Student,
    data: StepData,
    validation: StepData | None,
    settings: StudentSettings,
    seed: int,
    folder: Path | None,
) -> tuple[Student, Best]:
    """Gives an empty student its arrays. Without `validation`, it runs every epoch."""
    data, held_out = student.with_inputs(data), validation and student.with_inputs(validation)
    objective, params, constants = start_student(data, _INPUTS, settings, seed)
    if student.causes:
        objective = replace(objective, first_error=True)
        constants["scaler"]["scale"] /= _gains(student.causes, data)

    def with_params(params: Tree) -> Student:
        kept = {name: value for name, value in params.items() if name != "features"}
        return replace(student, arrays={"scaler": constants["scaler"], "params": kept})

    def metric(params: Tree) -> float:
        assert held_out is not None
        scores = with_params(params).scores_of_inputs(held_out)
        found = evaluate(scores, held_out.labels, held_out.labels)
        return found["auroc_to_first_error" if student.causes else "auroc"]

    judge, columns = None if held_out is None else metric, [_INPUTS, TARGETS]
    best = train(objective, params, constants, data, columns, judge, settings, seed, folder)
    return with_params(best.params), best


def fit_student(
    split: Split, column: str, settings: StudentSettings, seed: int = 0, folder: Path | None = None
) -> Student:
    """Algorithm 2. The training traces need the `TARGETS` column; their labels are optional."""
    empty, validation = Student(column, settings.hidden, {}), split.validation.with_step_labels()
    return _train(empty, split.train, validation, settings, seed, folder)[0]


def fit_first_error(
    split: Split,
    designs: Sequence[Causes],
    settings: StudentSettings,
    seed: int,
    folder: Path | None,
) -> tuple[Student, Student]:
    """The best design and epoch on validation, and those trained again on both parts."""
    empty = (Student(each[0][0].column, settings.hidden, {}, each) for each in designs)
    tries = (
        _train(each, *split, settings, seed, folder and folder / str(index))
        for index, each in enumerate(empty)
    )
    student, best = max(tries, key=lambda pair: pair[1].metric)
    settings, last = replace(settings, epochs=best.epoch), folder and folder / "all"
    return student, _train(student, concatenate(split), None, settings, seed, last)[0]
