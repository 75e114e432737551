"""Which traces train, tune, calibrate and test in each fold."""

from typing import NamedTuple

import numpy as np

from georeason_jax.core.data import StepData
from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label
from georeason_jax.detectors.heads import Split
from georeason_jax.training.folds import assign_folds, shared_problems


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
    """Traces whose problem two benchmarks share. They are never tested on.

    If most are shared, the sources are not benchmarks but different answers to one set.
    """
    shared = shared_problems(data.problems.tolist(), data.sources.tolist())
    return shared & (shared.mean() < 0.5)


def assign_roles(
    data: StepData, fold: int | None, folds: int, seed: int, calibrate: bool = False
) -> Roles:
    """Holds out one of `folds` for testing, or none, and a quarter of the rest for validation.

    With `calibrate`, another quarter is first set aside. Unlabelled traces get no role. Extra ones
    train, unless their problem has another role.
    """
    labelled = data.labels != Label.UNKNOWN
    rest, test = labelled & ~data.extra, np.zeros(len(data), bool)
    calibration = test.copy()
    if fold is not None:
        test = _part(data, rest, folds, fold, seed)
        test[~data.extra] &= ~in_several_benchmarks(data.take(~data.extra))
        rest = rest & ~test
    if calibrate:
        calibration = _part(data, rest, 4, 0, seed + 2)
        rest = rest & ~calibration
    validation = _part(data, rest, 4, 0, seed + 1)
    free = ~np.isin(data.problems, data.problems[validation | calibration | test])
    return Roles(
        np.where(data.extra, labelled & free, rest & ~validation), validation, calibration, test
    )


def require_both_classes(labels: np.ndarray, where: str) -> None:
    """Refuses labels from which no threshold can be learnt."""
    clean, wrong = labels == Label.CLEAN, (labels >= 0) | (labels == Label.SOMEWHERE)
    if not (clean.any() and wrong.any()):
        raise InputError(
            f"{where} has {clean.sum()} clean and {wrong.sum()} wrong traces, and both kinds are "
            "needed; add traces whose first_error is null, and some with a step index"
        )
