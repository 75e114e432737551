"""Every detector by name: which columns it may read, and how it is fitted."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from georeason_jax.core.columns import (
    ATTENTION,
    DOUBT,
    LIKELIHOOD,
    NUMBERS,
    WHOLE_MODEL,
    block_of,
    column,
    reads_numbers,
)
from georeason_jax.core.data import WORDS, StepData, concatenate
from georeason_jax.core.errors import InputError
from georeason_jax.core.settings import DetectorSettings
from georeason_jax.core.trace import Label
from georeason_jax.detectors.alignment import Alignment
from georeason_jax.detectors.base import Head, Split
from georeason_jax.detectors.baselines import fit_probe, fit_signal
from georeason_jax.detectors.controls import CONTROLS, ControlTeacher
from georeason_jax.detectors.hazard import fit_hazard
from georeason_jax.detectors.student import fit_student, with_teacher_targets
from georeason_jax.detectors.teacher import Teacher, fit_teacher, fit_transport
from georeason_jax.metrics import Scores, best_threshold

# These also learn from traces marked only right or wrong.
HAZARDS = ("hazard", "hazard_causal", "shape_only")
_SIGNALS = {"perplexity": 0, "entropy": 2, "llm_check": 0}
# Slips need the whole depth of the model, so they must remove this share of the held-out loss.
_WORTH_THE_DEPTH = 0.01


@dataclass(frozen=True)
class Fitted:
    """A head with its frozen threshold.

    Attributes:
        alignment: The map from another model's states, if it was adapted.
        without_slips: If it reads numbers, the same detector fitted without them, for callers
            who have only token states.
    """

    head: Head
    threshold: float
    alignment: Alignment | None = None
    without_slips: "Fitted | None" = None

    def changed(self, change: Callable[["Fitted"], "Fitted"]) -> "Fitted":
        """Makes one change to this detector and to its form without slips."""
        return replace(
            change(self), without_slips=self.without_slips and change(self.without_slips)
        )

    @property
    def columns(self) -> list[str]:
        """The model's columns that scoring needs."""
        sources = self.alignment.sources if self.alignment else {}
        names = [sources.get(name, name) for name in self.head.columns]
        return [name for name in dict.fromkeys(names) if name in WHOLE_MODEL or block_of(name)]

    def view(self, data: StepData) -> StepData:
        """The data as the head sees it: aligned, and with no labels unless it needs them."""
        data = self.alignment(data) if self.alignment else data
        return data if self.head.needs_labels else data.unlabelled()

    def scores(self, data: StepData) -> Scores:
        return self.head.scores(self.view(data))


def candidates(name: str, settings: DetectorSettings, blocks: int) -> list[list[str]]:
    """The sets of columns among which a detector chooses, for a model of this depth."""
    middle = sorted({max(1, round(depth * blocks)) for depth in settings.depths})
    paper = settings.block or blocks
    if name in ("hazard", "hazard_causal"):
        kinds = ["mean", "spread"] + [DOUBT] * settings.slips
        return [[column(k, block) for k in kinds] + [NUMBERS] * settings.slips for block in middle]
    if name in ("linear_probe", "llm_check"):
        kind = ATTENTION if name == "llm_check" else settings.pooling
        return [[column(kind, block)] for block in sorted({*middle, paper})]
    if name in ("entropy", "perplexity"):
        return [[LIKELIHOOD]]
    return [[]] if name in ("shape_only", "tfidf") else [[column(settings.pooling, paper)]]


def columns_for(names: Collection[str], settings: DetectorSettings, blocks: int) -> list[str]:
    """Everything that these detectors may read of the model."""
    return sorted(
        {c for name in names for each in candidates(name, settings, blocks) for c in each}
    )


@dataclass(frozen=True)
class Fitter:
    """Fits detectors on one split.

    Attributes:
        blocks: The model's depth.
        available: The columns that the split can read.
    """

    split: Split
    settings: DetectorSettings
    blocks: int
    available: Collection[str] = field(repr=False)
    seed: int = 0

    def choices(self, name: str) -> list[list[str]]:
        """The candidates that the states allow; none if the detector cannot run on them."""
        wanted = candidates(name, self.settings, self.blocks)
        kept = [[c for c in each if c in self.available] for each in wanted]
        return [have for have, want in zip(kept, wanted, strict=True) if have[:1] == want[:1]]

    def fit(self, name: str, teacher: Head | None = None, folder: Path | None = None) -> Fitted:
        """Fits a detector and freezes its threshold. The student needs its `teacher`."""
        if not (choices := self.choices(name)):
            wanted = candidates(name, self.settings, self.blocks)[0][0]
            raise InputError(f"{name} needs the column {wanted}, which these states lack")
        if name in HAZARDS:
            return self._hazard(choices, causal=name == "hazard_causal")
        head = self._head(name, [c for each in choices for c in each], teacher, folder)
        return self.freeze(head)

    def freeze(self, head: Head) -> Fitted:
        """The head with the threshold that has the best validation F1."""
        validation = self.split.validation.with_step_labels()
        return Fitted(head, best_threshold(Fitted(head, 0).scores(validation), validation.labels))

    def _hazard(self, choices: list[list[str]], causal: bool) -> Fitted:
        """Chooses the block without slips, and then whether they are worth reading."""
        data = self._hazard_data()
        # A source that validation lacks is extra data, which only the weights learn from.
        tuning = np.isin(data.sources, list(set(self.split.validation.sources)))

        def fit(options: list[list[str]]) -> tuple[Fitted, float]:
            hazard, held_out, loss = fit_hazard(data, options, causal, self.seed, tuning)
            return Fitted(hazard, best_threshold(held_out, data.labels[tuning])), loss

        pooled = [[name for name in each if not reads_numbers(name)] for each in choices]
        plain, loss = fit(pooled)
        chosen = choices[pooled.index(plain.columns)]
        if sum(map(reads_numbers, chosen)) < 2:
            return plain
        both, lower = fit([chosen])
        return (
            replace(both, without_slips=plain) if lower < loss * (1 - _WORTH_THE_DEPTH) else plain
        )

    def _hazard_data(self) -> StepData:
        """Training and validation together: the hazard validates by cross-fitting."""
        data = concatenate(self.split)
        data = data.take(data.labels != Label.UNKNOWN)
        hidden = (
            np.random.default_rng(self.seed).random(len(data)) >= self.settings.step_label_share
        )
        return replace(
            data, labels=np.where(hidden & (data.labels >= 0), Label.SOMEWHERE, data.labels)
        )

    def _head(
        self, name: str, columns: list[str], teacher: Head | None, folder: Path | None
    ) -> Head:
        split, settings, seed = self.split, self.settings, self.seed
        if name in _SIGNALS:
            return fit_signal(split, columns, _SIGNALS[name])
        if name in ("linear_probe", "tfidf"):
            return fit_probe(split, columns or [WORDS])
        if name == "transport":
            return fit_transport(split, columns[0], settings.lens, seed)
        if name == "student":
            assert isinstance(teacher, Teacher)
            taught = split._replace(train=with_teacher_targets(split.train, teacher))
            return fit_student(taught, columns[0], settings.student, seed, folder)
        control = name.removeprefix("teacher_on_")
        if control in CONTROLS:
            split = split.apply(lambda data: CONTROLS[control](data.with_step_labels(), seed))
        prefix = name == "teacher_on_prefix"
        head = fit_teacher(split, columns[0], settings.lens, settings.teacher, seed, folder, prefix)
        return (
            ControlTeacher(**vars(head), control=control, seed=seed)
            if control in CONTROLS
            else head
        )
