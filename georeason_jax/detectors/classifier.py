"""A head with its frozen threshold."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from georeason_jax.core.data import StepData, of_the_model
from georeason_jax.detectors.alignment import Alignment
from georeason_jax.detectors.hazard import Hazard
from georeason_jax.detectors.heads import Head, Part
from georeason_jax.metrics import Scores
from georeason_jax.metrics.calibration import UNCALIBRATED


@dataclass(frozen=True)
class Classifier(Part):
    """Decides where a trace first goes wrong.

    Attributes:
        alignment: The map from another model's states, if it was adapted.
        fallback: If it reads logits, the same detector fitted without them, for callers who have
            only token states.
    """

    head: Head
    threshold: float
    alignment: Alignment | None = None
    fallback: "Classifier | None" = None

    def changed(self, change: Callable[["Classifier"], "Classifier"]) -> "Classifier":
        """Makes one change to this classifier and to its fallback."""
        return replace(change(self), fallback=self.fallback and change(self.fallback))

    @property
    def columns(self) -> list[str]:
        """The readouts that scoring needs."""
        sources = self.alignment.sources if self.alignment else {}
        return of_the_model(sources.get(name, name) for name in self.head.columns)

    def view(self, data: StepData) -> StepData:
        """The data as the head sees it: aligned, and with no labels unless it needs them."""
        data = self.alignment(data) if self.alignment else data
        return data if self.head.needs_labels else data.unlabelled()

    def scores(self, data: StepData) -> Scores:
        return self.head.scores(self.view(data))

    def raw_scores(self, data: StepData) -> Scores:
        """As they were before any `calibrate`, which is how other heads learnt to read them."""
        if isinstance(head := self.head, Hazard) and "line" in head.arrays:
            return replace(head, arrays=head.arrays | {"line": UNCALIBRATED}).scores(
                self.view(data)
            )
        return self.scores(data)
