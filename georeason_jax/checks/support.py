"""Whether each sentence is supported by the source, and which words are not."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from georeason_jax.checks.check import Course, Earlier, Opinion, Remark, by_trace
from georeason_jax.checks.step_check import StepCheck, all_marks, flagging
from georeason_jax.checks.words import fit_words, marked_words, with_word_scores, word_logits
from georeason_jax.core.data import RISKS, TEXT, StepData, of_the_model
from georeason_jax.core.trace import Trace
from georeason_jax.detectors.crossfit import fit_hazard
from georeason_jax.detectors.designs import ninths
from georeason_jax.detectors.evidence import Causes, Evidence, Shape, States
from georeason_jax.detectors.hazard import Hazard
from georeason_jax.detectors.heads import probabilities
from georeason_jax.readouts import Branch, Each, Mean, Question
from georeason_jax.text.sources import Source, calculates, rests_on_source, source_text

QUESTION = "Wait, does the text say that? It"


@dataclass(frozen=True)
class Overlap(Evidence):
    """How much of a sentence is new to the source, and how near the closest passage comes."""

    column: str = TEXT
    variance: float = 0.3

    def features(self, data: StepData) -> np.ndarray:
        rows = []
        for trace in data.traces:
            source = Source.of(source_text(trace))
            rows += [[*source.overlap(step), source.closest(step)[1]] for step in trace.steps]
        return np.array(rows, np.float32)


@dataclass(frozen=True)
class Support(StepCheck, kind="unsupported"):
    """`words` scores each token, which marks the words and is evidence for the sentence's head."""

    words: Hazard
    by_sentence = True

    @classmethod
    def applies(cls, trace: Trace) -> bool:
        return rests_on_source(trace)

    @classmethod
    def replaces(cls, trace: Trace) -> tuple[str, ...]:
        return () if calculates(trace) else ("reasoning",)

    @classmethod
    def learns_from(cls, trace: Trace) -> bool:
        return trace.wrong_spans is not None and cls.applies(trace)

    @classmethod
    def design(cls, course: Course) -> Causes:
        early, middle, last = ninths(course.blocks, 4, 4.5, 5)
        asked = (
            Branch(last, text=QUESTION),
            Question(last, text=QUESTION),
            Question(early, text=QUESTION),
        )
        wide = Mean(middle), *asked * (course.settings.layout == "review")
        narrow = Evidence(RISKS, 0.3), Overlap(), Shape(causal=True)
        return ((*(States(each.key, 0.5) for each in wide), *narrow),)

    @classmethod
    def reads(cls, course: Course) -> list[str]:
        return [Each(ninths(course.blocks, 4.5)[0]).key, *super().reads(course)]

    @classmethod
    def fit(cls, data: StepData, course: Course) -> Self:
        words, blind = fit_words(data, cls.reads(course)[0], course.seed)
        data = with_word_scores(data, blind)
        found = fit_hazard(data, [cls.design(course)], seed=course.seed, marks=all_marks(data))
        return cls(found.hazard, flagging(probabilities(found.blind(data)), data), words)

    @property
    def columns(self) -> list[str]:
        return of_the_model([*self.words.columns, *self.head.columns])

    def judge(self, data: StepData, earlier: Earlier) -> list[Opinion]:
        logits = word_logits(self.words, data)
        risks = probabilities(self.head.logits(with_word_scores(data, logits)))
        opinions = []
        for index, own in enumerate(by_trace(risks, data.lengths)):
            one, remarks = data.take(np.array([index])), []
            [trace], flagged = one.traces, np.flatnonzero(own >= self.threshold).tolist()
            for step, span in zip(flagged, marked_words(one, logits[index], flagged), strict=True):
                remarks.append(Remark(step, span, own[step], _reason(trace, step)))
            opinions.append(Opinion(own, remarks))
        return opinions

    def recalibrated(self, data: StepData, rate: float | None) -> Self:
        return super().recalibrated(with_word_scores(data, word_logits(self.words, data)), rate)


def _reason(trace: Trace, step: int) -> str:
    passage = Source.of(source_text(replace(trace, prompt=_material(trace)))).closest(
        trace.steps[step]
    )[0]
    if passage is None:
        return "No passage of the source comes close to this."
    return f'The closest passage says: "{" ".join(passage.split())}"'


def _material(trace: Trace) -> str:
    """The prompt, unless the source is elsewhere, so that the question is not quoted as one."""
    return "" if trace.context or any(trace.tool_results) else trace.prompt
