"""Which traces train, tune, calibrate and test in each fold."""

from typing import NamedTuple

import numpy as np

from georeason_jax.core.data import StepData
from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label
from georeason_jax.detectors.base import Split
from georeason_jax.traces import assign_folds, shared_problems

_BENCHMARKS = ("processbench", "prm800k", "halueval", "truthfulqa")


class Roles(NamedTuple):
    """Masks over the traces. No problem is in two of them."""

    train: np.ndarray
    validation: np.ndarray
    calibration: np.ndarray
    test: np.ndarray

    def split(self, data: StepData, among: np.ndarray | bool = True) -> Split:
        return Split(data.take(self.train & among), data.take(self.validation & among))


def _part(data: StepData, among: np.ndarray, parts: int, which: int, seed: int) -> np.ndarray:
    some, chosen = data.take(among), np.zeros(len(data), bool)
    wrong = (some.labels != Label.CLEAN).tolist()
    folds = assign_folds(some.problems.tolist(), some.sources.tolist(), wrong, parts, seed)
    chosen[among] = folds == which
    return chosen


def in_several_benchmarks(data: StepData) -> np.ndarray:
    """Traces whose problem two benchmarks share. They are never tested on."""
    known = np.array([source.partition("/")[0] in _BENCHMARKS for source in data.sources])
    shared = shared_problems(data.problems[known].tolist(), data.sources[known].tolist())
    return np.isin(data.problems, data.problems[known][shared])


def assign_roles(
    data: StepData, fold: int | None, folds: int, seed: int, calibrate: bool = False
) -> Roles:
    """Holds out one of `folds` for testing, or none, and a quarter of the rest for validation.

    With `calibrate`, another quarter is first set aside. Unlabelled traces get no role.
    """
    rest = data.labels != Label.UNKNOWN
    test = calibration = np.zeros(len(data), bool)
    if fold is not None:
        test = _part(data, rest, folds, fold, seed) & ~in_several_benchmarks(data)
        rest = rest & ~test
    if calibrate:
        calibration = _part(data, rest, 4, 0, seed + 2)
        rest = rest & ~calibration
    validation = _part(data, rest, 4, 0, seed + 1)
    return Roles(rest & ~validation, validation, calibration, test)


def with_extra(roles: Roles, data: StepData) -> Roles:
    """Extends roles to the rest of `data`, which trains unless its problem has another role."""
    count = len(roles.train)
    longer = Roles(*(np.pad(mask, (0, len(data) - count)) for mask in roles))
    taken = data.problems[longer.validation | longer.calibration | longer.test]
    free = (data.labels != Label.UNKNOWN) & ~np.isin(data.problems, taken)
    longer.train[count:] = free[count:]
    return longer


def require_both_classes(labels: np.ndarray, where: str) -> None:
    """Refuses labels from which no threshold can be learnt."""
    clean, wrong = labels == Label.CLEAN, (labels >= 0) | (labels == Label.SOMEWHERE)
    if not (clean.any() and wrong.any()):
        raise InputError(
            f"{where} has {clean.sum()} clean and {wrong.sum()} wrong traces, and both kinds are "
            "needed; add traces whose first_error is null, and some with a step index"
        )
