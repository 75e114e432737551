"""What every detector yields for a set of traces, and the flat layout that holds it."""

from collections.abc import Iterable
from typing import NamedTuple

import chex
import numpy as np
from numpy.typing import ArrayLike

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label


class Scores(NamedTuple):
    """Step scores of several traces, end to end, so that a long trace pads no other.

    Attributes:
        wrong: `(total_steps,)`, the score for "this step is at or after the first error".
        first: `(total_steps,)`, the score for "the first error is here".
        lengths: `(traces,)`, the steps in each trace.
        best_step: `(traces,)`, the step to name when the trace's last `wrong` value, P(any error),
            reaches the threshold. With None, the first step whose `wrong` reaches it is named.
        stepwise: Whether it is a value of `first` that must reach the threshold, so that risk does
            not add up over steps.
    """

    wrong: np.ndarray
    first: np.ndarray
    lengths: np.ndarray
    best_step: np.ndarray | None = None
    stepwise: bool = False

    def take(self, trace_indices: ArrayLike) -> "Scores":
        """The scores of some traces, chosen by a boolean mask or by indices in any order."""
        chosen = np.asarray(trace_indices)
        if chosen.size == 0:
            chosen = chosen.astype(int)
        scores = self.checked()
        lengths = scores.lengths[chosen]
        steps = np.repeat(starts(scores.lengths)[chosen], lengths) + positions(lengths)
        best_step = None if scores.best_step is None else scores.best_step[chosen]
        wrong, first = np.asarray(self.wrong)[steps], np.asarray(self.first)[steps]
        return Scores(wrong, first, lengths, best_step, self.stepwise)

    @staticmethod
    def concatenate(parts: Iterable["Scores"]) -> "Scores":
        """The traces of all the parts, in order."""
        parts = list(parts)
        if len({(part.best_step is None, part.stepwise) for part in parts}) != 1:
            raise InputError("give at least one set of scores, all with the same decision rule")
        *columns, (stepwise, *_) = zip(*parts, strict=True)
        wrong, first, lengths, *best = (np.concatenate(c) for c in columns if c[0] is not None)
        return Scores(wrong, first, lengths, best[0] if best else None, stepwise)

    def checked(self) -> "Scores":
        """These scores as consistent NumPy arrays; float64, so no threshold is rounded to them."""
        wrong, first = np.asarray(self.wrong, float), np.asarray(self.first, float)
        lengths = np.asarray(self.lengths, int)
        chex.assert_shape([wrong, first], (int(lengths.sum()),))
        if (lengths < 1).any():
            raise InputError(f"trace {lengths.argmin()} has no steps; give each at least one")
        if np.isnan(wrong).any() or np.isnan(first).any():
            raise InputError("a step's score is NaN; check the states and the detector's training")
        if self.best_step is None:
            return Scores(wrong, first, lengths, None, self.stepwise)
        best_step = np.asarray(self.best_step, int)
        chex.assert_equal_shape([best_step, lengths])
        return Scores(wrong, first, lengths, best_step, self.stepwise)

    def peaks(self) -> np.ndarray:
        """`(traces,)`: each trace's largest `wrong` value."""
        return np.maximum.reduceat(self.wrong, starts(self.lengths))

    def alarms(self) -> np.ndarray:
        """`(traces,)`: the highest threshold at which each trace is flagged."""
        if self.best_step is None or self.stepwise:
            return np.maximum.reduceat(self.crossing, starts(self.lengths))
        return self.wrong[np.cumsum(self.lengths) - 1]

    @property
    def crossing(self) -> np.ndarray:
        """`(total_steps,)`: the scores whose first crossing names a step."""
        return self.first if self.stepwise else self.wrong


def starts(lengths: np.ndarray) -> np.ndarray:
    """`(traces,)`: where each trace begins in the flat layout."""
    return np.cumsum(lengths) - lengths


def positions(lengths: np.ndarray) -> np.ndarray:
    """`(total_steps,)`: each step's index within its trace."""
    return np.arange(lengths.sum()) - np.repeat(starts(lengths), lengths)


def running_sum(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`(total_steps,)`: the cumulative sum within each trace."""
    sums = np.cumsum(values, dtype=np.float64)
    return sums - np.repeat((sums - values)[starts(lengths)], lengths)


def checked_labels(labels: ArrayLike, lengths: np.ndarray) -> np.ndarray:
    """The labels as integers, each a `Label` or a step of its trace."""
    labels = np.asarray(labels, int)
    chex.assert_equal_shape([labels, lengths])
    for trace in np.flatnonzero((labels < min(Label)) | (labels >= lengths)):
        raise InputError(
            f"trace {trace} has label {labels[trace]}; give a step from 0 to "
            f"{lengths[trace] - 1}, or a Label"
        )
    return labels


def step_labels(lengths: ArrayLike, labels: ArrayLike) -> np.ndarray:
    """`(total_steps,)`: true at and after each trace's first error.

    Traces labelled UNKNOWN or SOMEWHERE are false throughout; leave them out with
    `np.repeat(labels >= Label.CLEAN, lengths)`.
    """
    lengths = np.asarray(lengths, int)
    first_error = np.repeat(checked_labels(labels, lengths), lengths)
    return (first_error >= 0) & (positions(lengths) >= first_error)
