"""Fits each detector that a table asks for once, and keeps it on disk for an interrupted job."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from georeason_jax.checks import Reasoning
from georeason_jax.commands.arguments import PaperSettings
from georeason_jax.core.data import StepData, concatenate
from georeason_jax.core.settings import DetectorSettings
from georeason_jax.detectors import transfer
from georeason_jax.detectors.alignment import cut_or_padded
from georeason_jax.detectors.catalogue import DETECTORS
from georeason_jax.detectors.classifier import Classifier
from georeason_jax.detectors.heads import Split
from georeason_jax.detectors.recipes import Fitter
from georeason_jax.detectors.roles import assign_roles
from georeason_jax.detectors.student import fit_student, with_teacher_targets
from georeason_jax.detectors.teacher import Teacher
from georeason_jax.detectors.trials import Outcome, run_test, summarise
from georeason_jax.paper.corpus import ModelStates
from georeason_jax.scoring.saving import DESCRIPTION, Trained, load_trained, save_trained
from georeason_jax.training.folds import shared_problems

MARGIN_WEIGHT = 0.5
Round = tuple[int, int]  # A seed, and which of five folds is for testing.


@dataclass(frozen=True)
class Setup:
    """What a detector is trained on.

    Attributes:
        model: An index into the models.
        common: Use only the traces that every model can read.
    """

    model: int
    datasets: tuple[str, ...]
    settings: DetectorSettings
    common: bool = False

    def changed(self, group: str | None = None, **values: Any) -> "Setup":
        """With other values in one group of settings, or at their top level."""
        if group is not None:
            values = {group: replace(getattr(self.settings, group), **values)}
        return replace(self, settings=replace(self.settings, **values))


class Lab:
    """The states, splits and fitted detectors of one `reproduce` job."""

    def __init__(
        self, settings: PaperSettings, models: list[ModelStates], datasets: np.ndarray, out: Path
    ) -> None:
        self.settings, self.models, self._datasets, self._out = settings, models, datasets, out
        self.names = tuple(settings.datasets or ())
        self.rounds: list[Round] = [(seed, 0) for seed in settings.seeds]
        data = models[0].data
        self.shared = shared_problems(data.problems.tolist(), datasets.tolist())
        self._roles = cache(lambda seed, fold: assign_roles(data, fold, 5, seed))
        self._classifiers: dict[Path, Classifier] = {}

    def setup(self, datasets: Sequence[str], model: int = 0, common: bool = False) -> Setup:
        values = {f.name: getattr(self.settings, f.name) for f in fields(DetectorSettings)}
        return Setup(model, tuple(datasets), DetectorSettings(**values), common)

    def _among(self, setup: Setup) -> np.ndarray:
        readers = self.models if setup.common else [self.models[setup.model]]
        return np.isin(self._datasets, setup.datasets) & np.all(
            [m.readable for m in readers], axis=0
        )

    def split(self, setup: Setup, round_: Round) -> Split:
        return self._roles(*round_).split(self.models[setup.model].data, self._among(setup))

    def test_data(self, setup: Setup, round_: Round, whole: bool = False) -> StepData:
        """The round's test traces or, for a dataset that training never saw, all of it."""
        chosen = ~self.shared & (whole or self._roles(*round_).test)
        return self.models[setup.model].data.take(chosen & self._among(setup)).with_step_labels()

    def fitter(self, setup: Setup, round_: Round) -> Fitter:
        model = self.models[setup.model]
        return Fitter(
            self.split(setup, round_), setup.settings, model.origin.blocks, model.columns, round_[0]
        )

    def _kept(self, name: str, key: object, make: Callable[[], Classifier]) -> Classifier:
        # The problems' keys decide the splits, so a fit is never reused under other ones.
        digest = hashlib.sha256(repr(key).encode() + self.models[0].data.problems.tobytes())
        folder = self._out / "fits" / f"{name}-{digest.hexdigest()[:16]}"
        if folder not in self._classifiers:
            if not (folder / DESCRIPTION).exists():
                trained = Trained(name, (Reasoning(make()),), self.models[0].origin, np.array([]))
                if not (folder / DESCRIPTION).exists():  # Another process may have been quicker.
                    save_trained(trained, folder)
            self._classifiers[folder] = load_trained(folder).classifier
        return self._classifiers[folder]

    def fit(self, name: str, setup: Setup, round_: Round) -> Classifier:
        def make() -> Classifier:
            teacher = self._teacher(setup, round_) if DETECTORS[name].taught_by else None
            return self.fitter(setup, round_).fit(DETECTORS[name], teacher)

        return self._kept(name, (setup, round_), make)

    def _teacher(self, setup: Setup, round_: Round) -> Teacher:
        plain = replace(setup, settings=replace(setup.settings, student=self.settings.student))
        teacher = self.fit("teacher", plain, round_).head
        assert isinstance(teacher, Teacher)
        return teacher

    def paper_column(self, model: int) -> str:
        return f"{self.settings.pooling}@{self.settings.block or self.models[model].origin.blocks}"

    def with_new_lens(self, name: str, source: Setup, target: Setup, round_: Round) -> Classifier:
        """The source's MLP and threshold, with a lens from the target's training split."""
        classifier = self.fit(name, source, round_)

        def make() -> Classifier:
            assert isinstance(classifier.head, Teacher)
            train, new = self.split(target, round_).train, self.paper_column(target.model)
            return replace(
                classifier, head=classifier.head.with_lens_from(train, new, source.settings.lens)
            )

        return (
            classifier
            if source == target
            else self._kept(name, ("lens", source, target, round_), make)
        )

    def adapted(self, name: str, source: Setup, target: Setup, round_: Round) -> Classifier:
        """The source's detector behind a map fitted on the training traces, without labels."""
        classifier = self.fit(name, source, round_)

        def make() -> Classifier:
            old, new = (self.split(setup, round_).train.unlabelled() for setup in (source, target))
            was, now = self.models[source.model], self.models[target.model]
            sources = transfer.matching_columns(
                classifier, was.origin.blocks, now.origin.blocks, now.columns
            )
            return transfer.adapt(classifier, old, new, sources)

        same = source.model == target.model
        return classifier if same else self._kept(name, ("map", source, target, round_), make)

    def resized(self, data: StepData, model: int, name: str, width: int) -> StepData:
        """This model's states under another column's name, cut or padded to its width."""
        return cut_or_padded(data, {name: self.paper_column(model)}, width)

    def joint_student(
        self, setups: Sequence[Setup], round_: Round, name: str, width: int
    ) -> Classifier:
        """One student for several models, each with its own teacher."""

        def make() -> Classifier:
            parts = []
            for setup in setups:
                train, validation = self.split(setup, round_)
                taught = Split(
                    with_teacher_targets(train, self._teacher(setup, round_)), validation
                )
                parts.append([self.resized(data, setup.model, name, width) for data in taught])
            split = Split(*(concatenate(each) for each in zip(*parts, strict=True)))
            student = fit_student(split, name, self.settings.student, round_[0])
            return replace(self.fitter(setups[0], round_), split=split).freeze(student)

        return self._kept("student", ("joint", setups, round_), make)

    def trial(
        self,
        fit: Callable[[Round], Classifier],
        data: Callable[[Round], StepData],
        rounds: Sequence[Round] | None = None,
    ) -> "Trial":
        """A detector and its test traces in each round."""
        fits = {round_: fit(round_) for round_ in rounds or self.rounds}
        outcomes = [run_test(classifier, data(round_)) for round_, classifier in fits.items()]
        thresholds = [classifier.threshold for classifier in fits.values()]
        needs_labels = next(iter(fits.values())).head.needs_labels
        return Trial(outcomes, thresholds, needs_labels, self.settings.draws)

    def plain_trial(
        self, name: str, setup: Setup, tested: Setup | None = None, whole: bool = False
    ) -> "Trial":
        """Trains on `setup` and tests on `tested`, which defaults to the same."""
        return self.trial(
            lambda round_: self.fit(name, setup, round_),
            lambda round_: self.test_data(tested or setup, round_, whole),
        )


@dataclass(frozen=True)
class Trial:
    """One detector's outcomes over the rounds."""

    outcomes: list[Outcome]
    thresholds: list[float]
    needs_labels: bool
    draws: int

    @cached_property
    def summary(self) -> dict[str, Any]:
        return summarise(self.outcomes, self.draws, self.needs_labels)
