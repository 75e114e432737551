"""`georeason bundle`: a detector for people who train nothing, and its card."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from georeason_jax.commands.arguments import RunSettings
from georeason_jax.commands.folder import claim, digest
from georeason_jax.commands.inputs import load_model, model_states, training_traces
from georeason_jax.core.data import StepData
from georeason_jax.core.files import write_atomically
from georeason_jax.detectors.catalogue import BASELINE, DETECTORS, columns_for
from georeason_jax.detectors.classifier import Classifier
from georeason_jax.detectors.profile import fit_profile
from georeason_jax.detectors.recipes import Fitter
from georeason_jax.detectors.roles import assign_roles
from georeason_jax.detectors.trials import Outcome, calibration, pooled, run_test, summarise
from georeason_jax.metrics import best_threshold
from georeason_jax.report.tables import Estimate, Table, estimate
from georeason_jax.scoring.saving import DESCRIPTION, Trained, save_trained
from georeason_jax.states.collection import States

_FOLDS = 5
_SAVED = ("hazard", "hazard_causal", BASELINE)


class _Study:
    """The card's experiments on one set of states."""

    def __init__(self, states: States, data: StepData, settings: RunSettings) -> None:
        self.states, self.data, self.settings = states, data, settings
        self.sources = sorted(set(data.sources[~data.extra]))
        asked = [name for name in settings.detectors if DETECTORS[name].control]
        self.compared = list(dict.fromkeys([_SAVED[0], BASELINE, *asked]))

    def fitter(self, data: StepData, fold: int | None = None) -> Fitter:
        settings, states = self.settings, self.states
        split = assign_roles(data, fold, _FOLDS, settings.seed).split(data)
        return Fitter(split, settings, states.origin.blocks, states.columns, settings.seed)

    def _f1(self, *outcomes: Outcome) -> Estimate:
        return estimate(summarise(outcomes, self.settings.draws), "f1")

    def data_table(self) -> Table:
        rows: list[list[Estimate | str]] = []
        for name in sorted(set(self.data.sources)):
            part = self.data.take(self.data.sources == name)
            use = "weights only" if part.extra.all() else "weights, threshold and tests"
            rows.append([name, f"{len(part):,}", Estimate((part.labels >= 0).mean()), use])
        return Table("Training data", ["source", "traces", "wrong, %", "used for"], rows)

    def held_out_table(self) -> Table:
        data, seed, folds = self.data, self.settings.seed, range(_FOLDS)
        tests = [data.take(assign_roles(data, fold, _FOLDS, seed).test) for fold in folds]
        sources, parts = np.concatenate([test.sources for test in tests]), []
        for name in self.compared:
            fits = [self.fitter(data, fold).fit(DETECTORS[name]) for fold in folds]
            whole = pooled(list(map(run_test, fits, tests)))
            parts.append({source: whole.take(sources == source) for source in self.sources})
        groups = {source: [source] for source in self.sources}
        for family in sorted({source.partition("/")[0] for source in self.sources}):
            if len(members := [s for s in self.sources if s.startswith(f"{family}/")]) > 1:
                groups[f"{family}, mean"] = members
        rows: list[list[Estimate | str]] = []
        for title, members in groups.items():
            own, *controls = ([each[source] for source in members] for each in parts)
            summary = summarise(own, self.settings.draws)
            shown = ("f1", "error_accuracy", "flagged_clean", "auroc_to_first_error")
            row = [
                *(estimate(summary, metric) for metric in shown),
                Estimate(calibration(own, by_step=True)["calibration_error"]),
            ]
            rows.append([title, *row, *(self._f1(*each) for each in controls)])
        header = ["source", "F1", "first error found", "clean flagged", "step AUROC"]
        header += ["step calibration error", *(f"F1, {name}" for name in self.compared[1:])]
        note = (
            "Five folds by problem, pooled. Each fold has one threshold for all sources, from its "
            "training problems. Steps count up to the first error. Percent, with 95% intervals."
        )
        return Table("Held-out problems", header, rows, note)

    def left_out_table(self) -> Table:
        header = ["source", "F1", "F1, best threshold", f"F1, {BASELINE}"]
        note = "Trained without the source's problems. The best threshold is chosen on the source."
        return Table("A source left out", header, list(self._left_out_rows()), note)

    def _left_out_rows(self) -> Iterator[list[Estimate | str]]:
        for source in self.sources if len(self.sources) > 1 else ():
            test = self.data.take(self.data.sources == source)
            fitter = self.fitter(self.data.take(~np.isin(self.data.problems, test.problems)))
            frozen, control = (fitter.fit(DETECTORS[name]) for name in self.compared[:2])
            best = replace(frozen, threshold=best_threshold(frozen.scores(test), test.labels))
            yield [source, *(self._f1(run_test(each, test)) for each in (frozen, best, control))]


def _summary(name: str, classifier: Classifier) -> str:
    reads = ", ".join(classifier.columns) or "no states"
    return f"- `{name}` reads {reads}, with threshold {classifier.threshold:.3f}.\n"


def bundle(settings: RunSettings, out: Path) -> str:
    """Writes the hazard detectors, trained on all the data, and returns their card."""
    traces, own = training_traces(settings)
    with claim(out, settings, records=digest(traces)):
        backbone = load_model(settings)
        columns = columns_for([*_SAVED, *settings.detectors], settings, backbone.blocks)
        states = model_states(backbone, traces, columns, settings)
        study, origin = _Study(states, states.with_extra_marked(own), settings), states.origin
        fitter = study.fitter(study.data)
        card = f"`{origin.model}` at `{origin.weights}`, in {origin.precision} for training.\n\n"
        for name in _SAVED:
            classifier = fitter.fit(DETECTORS[name])
            columns = classifier.columns
            profile = fit_profile(fitter.split, columns[0]) if columns else None
            if not (out / name / DESCRIPTION).exists():
                seen = states.data.problems
                save_trained(Trained(name, classifier, origin, seen, profile), out / name)
            card += _summary(name, classifier)
        tables = study.data_table(), study.held_out_table(), study.left_out_table()
        card = "\n".join([card, *(table.markdown() for table in tables if table.rows)])
        write_atomically(out / "card.md", card)
    return card
