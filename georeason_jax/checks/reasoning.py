"""Where the reasoning first goes wrong, by any of the fitted detectors."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from georeason_jax.checks.check import Check, Earlier, Opinion, Remark, by_trace
from georeason_jax.checks.doubts import doubted_words
from georeason_jax.core.data import StepData
from georeason_jax.core.trace import Label, Trace
from georeason_jax.detectors.classifier import Classifier
from georeason_jax.detectors.hazard import Hazard, given_any_error, likeliest_steps
from georeason_jax.detectors.heads import probabilities
from georeason_jax.metrics import Scores, best_threshold, conformal_threshold, decide
from georeason_jax.metrics.calibration import logit
from georeason_jax.text.finals import final_answer, matches

_LUCKY = 0.2  # About the share of answers with an error that still end right.
_ALSO = 0.5  # The risk from which a step after the first error is a finding too.


@dataclass(frozen=True)
class Reasoning(Check, kind="reasoning"):
    """`doubts` is the readout that shows which number of a flagged step the model doubts."""

    classifier: Classifier
    doubts: str | None = None

    @classmethod
    def learns_from(cls, trace: Trace) -> bool:
        return trace.label != Label.UNKNOWN

    @property
    def columns(self) -> list[str]:
        return [*self.classifier.columns, *filter(None, [self.doubts])]

    def growing(self) -> Self:
        if not isinstance(head := self.classifier.head, Hazard):
            return self
        return replace(
            self, classifier=replace(self.classifier, head=replace(head, likeliest=False))
        )

    def judge(self, data: StepData, earlier: Earlier) -> list[Opinion]:
        scores, head = self.classifier.scores(data), self.classifier.head
        is_rescaled = isinstance(head, Hazard) and "line" in head.arrays
        raw = self.classifier.raw_scores(data) if is_rescaled else scores
        return [
            replace(self._opinion(data.take(np.array([i])), scores.take([i])), raw=own)
            for i, own in enumerate(by_trace(raw.first, data.lengths))
        ]

    def _opinion(self, one: StepData, scores: Scores) -> Opinion:
        threshold, is_hazard = self.classifier.threshold, isinstance(self.classifier.head, Hazard)
        right = _ends_right(one.traces[0]) if is_hazard else None
        # A wrong final answer proves an error, and a right one speaks against one.
        if right is not None:
            odds = logit(scores.peaks()) + np.log(_LUCKY) if right else logit(np.ones(1))
            scores = given_any_error(scores, probabilities(odds))
        [first] = (
            likeliest_steps(scores) if right is False else decide(scores, threshold)
        ).tolist()
        later = np.flatnonzero(is_hazard & (scores.first >= max(threshold, _ALSO))).tolist()
        flagged = [first, *(step for step in later if step > first)] * (first >= 0)
        chances = scores.first.copy()
        chances[first] = chances[first] if scores.stepwise else scores.alarms()[0]
        words = zip(flagged, doubted_words(one, self.doubts, flagged), strict=True)
        remarks = [Remark(step, span, chances[step], reason) for step, (span, reason) in words]
        return Opinion(scores.first, remarks, scores.wrong)

    def tuned(self, data: StepData, smoothing: float = 0.0) -> Self:
        """With the threshold that has the best F1 on these traces."""
        threshold = best_threshold(self.classifier.scores(data), data.labels, smoothing)
        return replace(self, classifier=replace(self.classifier, threshold=threshold))

    def recalibrated(self, data: StepData, rate: float | None) -> Self:
        """One line moves every step's logit, and so P(any error) too."""

        def refit(classifier: Classifier) -> Classifier:
            if isinstance(head := classifier.head, Hazard):
                view = replace(classifier.view(data), labels=data.labels)
                classifier = replace(classifier, head=head.fitted_to(view))
            scores = classifier.scores(data)
            if rate is None:
                return replace(classifier, threshold=best_threshold(scores, data.labels))
            clean = scores.take(data.labels == Label.CLEAN)
            return replace(classifier, threshold=conformal_threshold(clean, rate))

        return replace(self, classifier=self.classifier.changed(refit))


def _ends_right(trace: Trace) -> bool | None:
    """By its reference, if both have a final answer."""
    if trace.reference is None or final_answer(trace.text) is None:
        return None
    return matches(trace.reference, trace.text)
