"""Whether an answer ends up right, which a trace with an error may and one without may not."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from georeason_jax.checks.check import Check, Course, Earlier, Opinion
from georeason_jax.core.data import StepData, of_the_model
from georeason_jax.core.trace import Label, Trace
from georeason_jax.detectors.crossfit import fit_hazard
from georeason_jax.detectors.designs import ending
from georeason_jax.detectors.endings import endings
from georeason_jax.detectors.evidence import columns_of
from georeason_jax.detectors.hazard import Hazard
from georeason_jax.detectors.heads import probabilities
from georeason_jax.text.finals import matches

_LIKELY = 0.75  # An error that was found is let off only on good evidence.
_SECOND_THOUGHT = re.compile(
    r"(?im)(?:^|[.!?]\s)\W{0,4}(?:but |no,? |oh,? )?"
    r"(?:wait|oops|hm+|hold on|actually|sorry|correction)[,.:!]"
    r"|\b(?:on second thought|scratch that|(?:made a|my) mistake|i (?:misread|miscalculated))"
    r"|\bthat(?:'s| is| was) (?:wrong|incorrect|not right)\b"
)


@dataclass(frozen=True)
class Answer(Check, kind="answer"):
    """It gives `p_answer_correct` and no finding. Its head says that the final answer is wrong.

    Attributes:
        mends: Whether an answer that takes something back, and then likely ends right, has mended
            all that came before.
    """

    head: Hazard
    mends: bool = False
    after = ("reasoning",)

    @classmethod
    def learns_from(cls, trace: Trace) -> bool:
        return trace.answer_correct is not None

    @classmethod
    def reads(cls, course: Course) -> list[str]:
        return of_the_model(
            columns_of(ending(course.settings.layout, course.blocks, course.columns[0]))
        )

    @classmethod
    def fit(cls, data: StepData, course: Course) -> Self:
        assert course.risks is not None
        labels = np.where([bool(trace.answer_correct) for trace in data.traces], Label.CLEAN, 0)
        ends = replace(
            endings(data, course.risks(data).first), labels=labels, extra=data.extra & False
        )
        design = ending(course.settings.layout, course.blocks, course.columns[0])
        return cls(fit_hazard(ends, [design], seed=course.seed).hazard, mends=True)

    @property
    def columns(self) -> list[str]:
        return of_the_model(self.head.columns)

    def judge(self, data: StepData, earlier: Earlier) -> list[Opinion]:
        risks = np.concatenate([np.asarray(opinion.raw) for opinion in earlier["reasoning"]])
        chances = probabilities(-self.head.logits(endings(data, risks)))
        return [
            Opinion(right=chance, mended=_mended(trace, chance) if self.mends else 0)
            for trace, chance in zip(data.traces, chances.tolist(), strict=True)
        ]


def _mended(trace: Trace, chance: float) -> int:
    """The index of the last step that takes something back, if the answer ends right."""
    known = matches(trace.reference, trace.text) if trace.reference else None
    doubts = [index for index, step in enumerate(trace.steps) if _SECOND_THOUGHT.search(step)]
    return max(doubts, default=0) if (chance >= _LIKELY if known is None else known) else 0
