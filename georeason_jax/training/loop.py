"""The one optax loop: AdamW on batches of whole traces, with early stopping."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax

from georeason_jax.core.batches import STEPS_PER_BATCH, Batch, make_batch, plan_batches
from georeason_jax.core.data import StepData
from georeason_jax.core.errors import InputError
from georeason_jax.core.runtime import placed, quick_jit
from georeason_jax.core.settings import TrainingSettings
from georeason_jax.training import checkpoints

CHECKPOINT_SECONDS = 30.0

Tree = Any


class Objective(Protocol):
    """A hashable loss. Equal objectives share compiled programs across folds and seeds."""

    def loss(self, params: Tree, constants: Tree, trace: Batch, key: jax.Array) -> jax.Array:
        """One trace's loss, summed over its steps."""


class TrainState(NamedTuple):
    """All that is needed to continue exactly. Batches and keys follow from `epoch`."""

    params: Tree
    optimiser: Tree
    best_params: Tree
    best_metric: np.ndarray
    best_epoch: np.ndarray
    epoch: np.ndarray


class Best(NamedTuple):
    params: Tree
    metric: float
    epoch: int


def _optimiser(learning_rate: Any, weight_decay: Any) -> optax.GradientTransformation:
    return optax.chain(
        optax.clip_by_global_norm(1.0), optax.adamw(learning_rate, weight_decay=weight_decay)
    )


@jax.jit
def _init_optimiser(params: Tree) -> Tree:
    return _optimiser(0.0, 0.0).init(params)


@partial(quick_jit, static_argnames="objective", donate_argnames="optimiser")
def update(
    objective: Objective,
    params: Tree,
    optimiser: Tree,
    constants: Tree,
    batch: Batch,
    rates: tuple[float, float],
    position: tuple[int, int, int],
) -> tuple[Tree, Tree]:
    """One step. `rates` are the learning rate and decay; `position` is seed, epoch and batch."""
    key = jax.random.key(position[0])
    key = jax.random.fold_in(jax.random.fold_in(key, position[1]), position[2])
    # By index, so that a trace's key does not depend on how far the batch is padded.
    keys = jax.vmap(partial(jax.random.fold_in, key))(jnp.arange(len(batch.mask)))

    def loss(params: Tree) -> jax.Array:
        losses = jax.vmap(partial(objective.loss, params, constants))(batch, keys)
        # A fixed divisor gives every step one weight, however full its batch is.
        return losses.sum() / STEPS_PER_BATCH

    changes, optimiser = _optimiser(*rates).update(jax.grad(loss)(params), optimiser, params)
    return optax.apply_updates(params, changes), optimiser


def run_epoch(
    objective: Objective,
    state: TrainState,
    constants: Tree,
    data: StepData,
    columns: Sequence[str],
    settings: TrainingSettings,
    seed: int,
) -> TrainState:
    """One shuffled pass over the data."""
    epoch, rates = int(state.epoch), (settings.learning_rate, settings.weight_decay)
    params, optimiser = state.params, state.optimiser
    for number, members in enumerate(plan_batches(data, seed=(seed, epoch))):
        batch, position = (
            placed(make_batch(data, members, columns), split=True),
            (seed, epoch, number),
        )
        params, optimiser = update(objective, params, optimiser, constants, batch, rates, position)
        if number % 8 == 7:  # Bounds the batches that wait in the device's queue.
            jax.block_until_ready(params)
    return state._replace(params=params, optimiser=optimiser, epoch=np.array(epoch + 1))


def initial_state(params: Tree) -> TrainState:
    params = placed(params)
    optimiser = placed(_init_optimiser(params))
    return TrainState(params, optimiser, params, np.array(-np.inf), np.array(0), np.array(0))


def train(
    objective: Objective,
    params: Tree,
    constants: Tree,
    data: StepData,
    columns: Sequence[str],
    metric: Callable[[Tree], float] | None,
    settings: TrainingSettings,
    seed: int,
    folder: Path | None = None,
) -> Best:
    """Returns the epoch with the highest `metric`, such as validation AUROC, or else the last.

    With a `folder`, the state is saved there from time to time, and a later call continues from it
    to the same result.
    """
    state = initial_state(params)
    constants = placed(constants)
    if folder is not None:
        state = checkpoints.restore(folder, state)

    def finished() -> bool:
        waited = state.epoch - state.best_epoch
        return bool(state.epoch >= settings.epochs or waited >= settings.patience)

    saved = time.monotonic()
    while not finished():
        state = run_epoch(objective, state, constants, data, columns, settings, seed)
        if not np.isfinite(value := metric(state.params) if metric else float(state.epoch)):
            raise InputError(
                "the validation AUROC is undefined; the data needs both correct and wrong steps "
                "in every split, so add traces"
            )
        if value > state.best_metric:
            best = {"best_metric": np.array(value), "best_epoch": state.epoch}
            state = state._replace(best_params=state.params, **best)
        if folder is not None and time.monotonic() - saved > CHECKPOINT_SECONDS:
            checkpoints.save(folder, int(state.epoch), state)
            saved = time.monotonic()
    return Best(jax.device_get(state.best_params), float(state.best_metric), int(state.best_epoch))
