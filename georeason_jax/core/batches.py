"""Traces in padded batches of a few shapes."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from georeason_jax.core.data import StepData
from georeason_jax.core.trace import Label

STEPS_PER_BATCH = 256


class Batch(NamedTuple):
    """Whole traces, zero-padded. A leaf's first axis is the trace; `vmap` gives one trace."""

    steps: dict[str, Any]  # (traces, steps, width)
    prompt: dict[str, Any]  # (traces, width)
    mask: Any  # (traces, steps)
    label: Any  # (traces,): a step index or a `Label`


class Members(NamedTuple):
    indices: np.ndarray
    length: int  # The steps that they are padded to.


def plan_batches(data: StepData, seed: Any = None) -> list[Members]:
    """Groups traces by padded length, so that a long trace pads no short one.

    With a seed, for training, they are shuffled and padded to 4, 8, 16, ... steps. A single pass
    costs less than compiling does, so without one they are padded to 8, 32, 128, ... steps.
    """
    rng = np.random.default_rng(seed)
    order = np.arange(len(data)) if seed is None else rng.permutation(len(data))
    sizes = 2 ** (np.arange(3, 31, 2) if seed is None else np.arange(2, 31))
    padded, groups = sizes[np.searchsorted(sizes, data.lengths[order])], []
    for length in np.unique(padded).tolist():
        indices, height = order[padded == length], max(1, STEPS_PER_BATCH // length)
        groups += [Members(indices[i : i + height], length) for i in range(0, len(indices), height)]
    return groups if seed is None else [groups[i] for i in rng.permutation(len(groups))]


def make_batch(data: StepData, members: Members, names: Iterable[str]) -> Batch:
    """One group of `plan_batches`, on the host. Its height is a multiple of the device count."""
    (indices, length), devices = members, jax.local_device_count()
    height = -(-max(1, STEPS_PER_BATCH // length) // devices) * devices
    steps, prompt = {}, {}
    for name in names:
        parts = [data.read(name, row) for row in data.rows[indices].tolist()]
        steps[name] = np.zeros((height, length, parts[0].shape[1]), np.float32)
        prompt[name] = np.zeros((height, parts[0].shape[1]), np.float32)
        for index, part in enumerate(parts):
            prompt[name][index], steps[name][index, : len(part) - 1] = part[0], part[1:]
    lengths, label = np.zeros(height, int), np.full(height, Label.UNKNOWN, np.int32)
    lengths[: len(indices)], label[: len(indices)] = data.lengths[indices], data.labels[indices]
    return Batch(steps, prompt, np.arange(length) < lengths[:, None], label)
