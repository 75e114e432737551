"""A check that judges each step alone, by a regression. It is the easiest kind to write."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from georeason_jax.checks.check import Check, Course, Earlier, Opinion, Remark, by_trace
from georeason_jax.core.data import StepData, of_the_model
from georeason_jax.core.trace import Label, Span, Trace, touches
from georeason_jax.detectors.crossfit import fit_hazard
from georeason_jax.detectors.evidence import Causes, columns_of
from georeason_jax.detectors.hazard import Hazard
from georeason_jax.detectors.heads import probabilities
from georeason_jax.metrics.calibration import fit_platt
from georeason_jax.metrics.scores import starts
from georeason_jax.metrics.thresholds import flagging_threshold


def step_marks(trace: Trace) -> np.ndarray:
    """`(steps,)`: 1 where a step is wrong, 0 where it is right, and NaN where nobody said."""
    if trace.wrong_spans is not None:
        return np.array([touches(s, trace.wrong_spans) for s in trace.text_and_spans()[1]], "f")
    if trace.wrong_steps is not None:
        return np.array(trace.wrong_steps, "f")
    index = np.arange(len(trace.steps))
    judged = (index <= trace.label) | (trace.label == Label.CLEAN)
    return np.where(judged, index == trace.label, np.nan)


def all_marks(data: StepData) -> np.ndarray:
    return np.concatenate(list(map(step_marks, data.traces)))


@dataclass(frozen=True)
class StepCheck(Check):
    """A subclass gives `design` and `explain`. A step at or above `threshold` is a finding."""

    head: Hazard
    threshold: float

    @classmethod
    def design(cls, course: Course) -> Causes:
        """The evidence that it weighs."""
        raise NotImplementedError

    def explain(self, trace: Trace, step: int) -> tuple[Span, str]:
        """The words at fault within a step that is flagged, and why."""
        raise NotImplementedError

    @classmethod
    def learns_from(cls, trace: Trace) -> bool:
        return cls.applies(trace) and not np.isnan(step_marks(trace)).all()

    @classmethod
    def reads(cls, course: Course) -> list[str]:
        return of_the_model(columns_of(cls.design(course)))

    @classmethod
    def fit(cls, data: StepData, course: Course) -> Self:
        found = fit_hazard(data, [cls.design(course)], seed=course.seed, marks=all_marks(data))
        return cls(found.hazard, flagging(probabilities(found.blind(data)), data))

    @property
    def columns(self) -> list[str]:
        return of_the_model(self.head.columns)

    def judge(self, data: StepData, earlier: Earlier) -> list[Opinion]:
        opinions, risks = [], by_trace(probabilities(self.head.logits(data)), data.lengths)
        for trace, own in zip(data.traces, risks, strict=True):
            flagged = np.flatnonzero(own >= self.threshold).tolist()
            reasons = {step: self.explain(trace, step) for step in flagged}
            remarks = [Remark(step, span, own[step], why) for step, (span, why) in reasons.items()]
            opinions.append(Opinion(own, remarks))
        return opinions

    def recalibrated(self, data: StepData, rate: float | None) -> Self:
        marks, risks = all_marks(data), probabilities(self.head.logits(data))
        head = self.head.rescaled(fit_platt(*(x[~np.isnan(marks)] for x in (risks, marks))))
        risks = probabilities(head.logits(data))
        return replace(self, head=head, threshold=flagging(risks, data, rate))


def flagging(risks: np.ndarray, data: StepData, rate: float | None = None) -> float:
    """For flagging the traces that have a wrong step."""
    peaks = np.maximum.reduceat(risks, starts(data.lengths))
    wrong = np.logical_or.reduceat(all_marks(data) == 1, starts(data.lengths))
    return flagging_threshold(peaks, wrong, rate)
