"""Evidence: a group of a step's features, with a prior on their weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from georeason_jax.core.data import TEXT, TOKENS, StepData
from georeason_jax.detectors.heads import Part
from georeason_jax.metrics.scores import positions, running_sum
from georeason_jax.readouts import readout
from georeason_jax.text.equations import check_equations


@dataclass(frozen=True)
class Evidence(Part):
    """Features of one column. They are z-scored before they are weighted.

    Attributes:
        column: A readout's key, or `TEXT` if `features` reads only `data.traces`.
        variance: The prior variance of each weight.
    """

    column: str
    variance: float

    def features(self, data: StepData) -> np.ndarray:
        """`(all steps, features)` for some traces."""
        return data.matrix(self.column)

    def prior(self, features: int, scale: float) -> float:
        """Each weight's variance. Cross-validation chooses `scale`, for evidence that uses it."""
        return self.variance

    def without_future(self) -> "Evidence":
        """The form that reads no later step."""
        return self


Cause = tuple[Evidence, ...]
Causes = tuple[Cause, ...]


@dataclass(frozen=True)
class States(Evidence):
    """A wide column. `variance` is that of its whole share of the logit."""

    scaled: bool = True

    def prior(self, features: int, scale: float) -> float:
        return self.variance * (scale if self.scaled else 1) / features


@dataclass(frozen=True)
class Fields(Evidence):
    """Named fields of a readout, as they are or as log(1 + x)."""

    names: tuple[str, ...]
    log: bool = True

    def features(self, data: StepData) -> np.ndarray:
        places = [readout(self.column).fields.index(name) for name in self.names]
        values = data.matrix(self.column)[:, places]
        # A map from another model's column can dip below zero.
        return np.log1p(np.maximum(values, 0)) if self.log else values


@dataclass(frozen=True)
class Shape(Evidence):
    """Positions and token counts. The causal ones do not know what follows."""

    column: str = TOKENS
    variance: float = 0.1
    causal: bool = False

    def features(self, data: StepData) -> np.ndarray:
        lengths, tokens = data.lengths, data.matrix(self.column)[:, 0]
        index, count, so_far = (
            positions(lengths),
            lengths.repeat(lengths),
            running_sum(tokens, lengths),
        )
        columns = [index, index == 0, np.log1p(tokens), np.log1p(so_far)]
        if not self.causal:
            total = so_far[index == count - 1].repeat(lengths)
            columns += [count, index / count, index == count - 1, np.log1p(total)]
        return np.stack(columns, axis=1, dtype=np.float32)

    def without_future(self) -> "Shape":
        return replace(self, causal=True)


@dataclass(frozen=True)
class Equations(Evidence):
    """What exact arithmetic proves of a step: a false equation, or how much of it is true ones."""

    column: str = TEXT
    variance: float = 0.3

    def features(self, data: StepData) -> np.ndarray:
        return np.array([_proved(step) for trace in data.traces for step in trace.steps], "f")


@lru_cache(maxsize=1 << 16)
def _proved(step: str) -> tuple[float, ...]:
    found = check_equations(step)
    true = {i for equation in found if equation.holds for i in range(*equation.span)}
    digits = [index for index, character in enumerate(step) if character.isdigit()]
    share = len(true.intersection(digits)) / max(len(digits), 1)
    return not all(each.holds for each in found), bool(true), share, share == 1


def features(causes: Causes, data: StepData) -> np.ndarray:
    """`(all steps, features)`: all the evidence, side by side."""
    return np.hstack([each.features(data) for cause in causes for each in cause], dtype=np.float32)


def widths(causes: Causes, data: StepData) -> list[list[int]]:
    """For each cause, the number of features in each piece of its evidence."""
    one = data.take(np.arange(1))
    return [[each.features(one).shape[1] for each in cause] for cause in causes]


def columns_of(causes: Causes) -> list[str]:
    return list(dict.fromkeys(each.column for cause in causes for each in cause))


def keeping(causes: Sequence[Cause], wanted: Callable[[str], bool]) -> Causes:
    """The evidence whose column is wanted, without the causes that this leaves empty."""
    kept = (tuple(each for each in cause if wanted(each.column)) for cause in causes)
    return tuple(cause for cause in kept if cause)


def mapped(causes: Causes, change: Callable[[Evidence], Evidence]) -> Causes:
    return tuple(tuple(map(change, cause)) for cause in causes)
