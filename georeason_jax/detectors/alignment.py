"""A linear map from one model's step states to another's, fitted without labels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from georeason_jax.core.data import StepData
from georeason_jax.core.errors import InputError
from georeason_jax.detectors.heads import Part, add_rows
from georeason_jax.geometry import Moments

_RIDGES = (1e-3, 1e-2, 3e-2, 1e-1, 3e-1, 1.0)
_FEWEST_TRACES = 10


@dataclass(frozen=True)
class Alignment(Part):
    """Computes each column that a head reads from one column of the new model.

    Attributes:
        sources: For each of the head's columns, the new model's column.
        explained: For each, the share of held-out variance that the map explains.
    """

    sources: dict[str, str]
    explained: dict[str, float]
    arrays: dict[str, Any]  # For each column, a `matrix` and an `offset`.

    def __call__(self, data: StepData) -> StepData:
        def read(name: str, row: int) -> np.ndarray:
            if name not in self.sources:
                return data.read(name, row)
            weights = self.arrays[name]
            return data.read(self.sources[name], row) @ weights["matrix"] + weights["offset"]

        return replace(data, read=read)


def _joint_moments(new: StepData, old: StepData, new_name: str, old_name: str) -> Moments:
    moments = Moments.init(new.width(new_name) + old.width(old_name))
    for ours, theirs in zip(new.parts(), old.parts(), strict=True):
        moments = add_rows(moments, np.hstack([ours.matrix(new_name), theirs.matrix(old_name)]))
    return moments


def _ridge_maps(moments: Moments, width: int, ridges: tuple[float, ...]) -> list[np.ndarray]:
    """Regressions of the columns after `width` on those before it, which are standardised."""
    covariance = np.asarray(moments.covariance, np.float64)
    scale = np.sqrt(np.maximum(covariance.diagonal()[:width], 1e-12))[:, None]
    values, vectors = np.linalg.eigh(covariance[:width, :width] / scale / scale.T)
    cross = vectors.T @ (covariance[:width, width:] / scale)
    return [(vectors / (values + ridge)) @ cross / scale for ridge in ridges]


def _explained(moments: Moments, matrix: np.ndarray) -> float:
    """The mean over outputs of R squared."""
    covariance, width = np.asarray(moments.covariance, np.float64), len(matrix)
    gain = matrix * (2 * covariance[:width, width:] - covariance[:width, :width] @ matrix)
    return float(np.mean(gain.sum(axis=0) / np.maximum(covariance.diagonal()[width:], 1e-12)))


def fit_alignment(new: StepData, old: StepData, sources: Mapping[str, str]) -> Alignment:
    """Ridge regression between two models' states of the same traces. No label is read.

    The ridge is chosen on a fifth of the problems, and the map is then fitted on all.
    """
    if len(np.unique(new.problems)) < _FEWEST_TRACES:
        raise InputError(f"adapting needs at least {_FEWEST_TRACES} problems; give 200 or more")
    held = np.unique(new.problems, return_inverse=True)[1] % 5 == 0
    arrays, explained = {}, {}
    for name, source in sources.items():
        width = new.width(source)
        fit, check = (_joint_moments(new.take(m), old.take(m), source, name) for m in (~held, held))
        metrics = [_explained(check, matrix) for matrix in _ridge_maps(fit, width, _RIDGES)]
        moments = fit.merge(check)
        [matrix] = _ridge_maps(moments, width, (_RIDGES[np.argmax(metrics)],))
        mean = np.asarray(moments.mean, np.float64)
        offset = mean[width:] - mean[:width] @ matrix
        arrays[name] = {"matrix": np.float32(matrix), "offset": np.float32(offset)}
        explained[name] = max(metrics)
    return Alignment(dict(sources), explained, arrays)


def cut_or_padded(data: StepData, sources: Mapping[str, str], width: int) -> StepData:
    """The paper's way across models: the new states cut, or padded with zeros, to the old width."""

    def read(name: str, row: int) -> np.ndarray:
        if name not in sources:
            return data.read(name, row)
        states = data.read(sources[name], row)[:, :width]
        return np.pad(states, [(0, 0), (0, width - states.shape[1])])

    return replace(data, read=read)
