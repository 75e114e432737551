"""Tables 3 and 4, across language models, and what adapting a detector recovers."""

from collections.abc import Iterator, Sequence
from itertools import permutations

import numpy as np

from georeason_jax.core.data import StepData
from georeason_jax.detectors.classifier import Classifier
from georeason_jax.detectors.student import Student
from georeason_jax.detectors.teacher import Teacher
from georeason_jax.detectors.trials import mean_metrics
from georeason_jax.paper import published
from georeason_jax.paper.datasets import DEGENERATE, PAPER_METRICS, cell
from georeason_jax.paper.lab import MARGIN_WEIGHT, Lab, Round, Trial
from georeason_jax.report.tables import Estimate, Table, row_name


def crossed(lab: Lab, name: str, source: int, target: int, how: str = "") -> Trial:
    """Trained on one model and tested on another, with all datasets pooled."""
    old, new = (lab.setup(lab.names, model, common=True) for model in (source, target))
    if how == "margin-preserving":
        old = old.changed("student", margin_weight=MARGIN_WEIGHT)

    def fit(round_: Round) -> Classifier:
        if isinstance(lab.fit(name, old, round_).head, Teacher):
            return lab.with_new_lens(name, old, new, round_)
        return (
            lab.adapted(name, old, new, round_) if how == "adapted" else lab.fit(name, old, round_)
        )

    def data(round_: Round) -> StepData:
        test = lab.test_data(new, round_)
        if not isinstance(lab.fit(name, old, round_).head, Student) or how == "adapted":
            return test
        return lab.resized(test, target, lab.paper_column(source), lab.models[source].origin.width)

    return lab.trial(fit, data)


def _joint(lab: Lab, sources: Sequence[int], target: int) -> Trial:
    setups = [lab.setup(lab.names, model, common=True) for model in sources]
    name, width = lab.paper_column(0), max(model.origin.width for model in lab.models)
    tested = lab.setup(lab.names, target, common=True)
    return lab.trial(
        lambda round_: lab.joint_student(setups, round_, name, width),
        lambda round_: lab.resized(lab.test_data(tested, round_), target, name, width),
    )


def across_models(lab: Lab) -> Iterator[Table]:
    models = range(len(lab.models))
    if len(models) < 2:
        return
    header = [f"{model.name} {metric}" for model in lab.models for metric in ("AUROC", "accuracy")]
    trials: dict[tuple[str, str, int, int], Trial] = {}

    def line(
        label: str, each: Sequence[Trial], papers: Sequence[published.Pair | None] = ()
    ) -> list[Estimate | str]:
        pairs = zip(each, papers or [None] * len(each), strict=True)
        return [label, *(cell(trial, m, paper) for trial, paper in pairs for m in PAPER_METRICS)]

    def block(name: str, how: str = "") -> Iterator[list[Estimate | str]]:
        for source in models:
            each = [crossed(lab, name, source, target, how) for target in models]
            trials.update({(name, how, source, target): each[target] for target in models})
            papers = [None if how else published.across_models(name, source, t) for t in models]
            label = ", ".join(filter(None, [row_name(name, each[0].needs_labels), how]))
            yield line(f"{label}, from {lab.models[source].name}", each, papers)

    control = line(
        row_name("shape_only", False), [crossed(lab, "shape_only", m, m) for m in models]
    )
    pooled = (
        "All datasets pooled. The paper's values are for Qwen, Llama and Mistral, in that order."
    )
    rows = [*block("teacher"), *block("teacher_on_noise"), *block("teacher_on_swapped"), control]
    note = (
        f"{pooled} The lens is refitted on the target; the MLP and threshold are kept. {DEGENERATE}"
    )
    yield Table("Table 3. The teacher across models", ["detector", *header], rows, note)

    rows = [*block("student"), *block("student", "margin-preserving"), *block("student", "adapted")]
    others = [[source for source in models if source != target] for target in models]
    rows += [line("student, from the other models", [_joint(lab, others[t], t) for t in models])]
    rows += [line("student, from all models", [_joint(lab, models, t) for t in models])]
    note = f"{pooled} States are cut or zero-padded to the student's width, except where adapted."
    rows += [*block("hazard", "adapted"), control]
    yield Table("Table 4. The student across models", ["detector", *header], rows, note)
    yield _by_dataset(lab, trials)


def _by_dataset(lab: Lab, trials: dict[tuple[str, str, int, int], Trial]) -> Table:
    """The pooled tests of Tables 3 and 4, taken apart."""
    rows = []
    for name, how in dict.fromkeys(key[:2] for key in trials):
        for same in (True, False):
            chosen = [
                t for k, t in trials.items() if k[:2] == (name, how) and (k[2] == k[3]) == same
            ]
            label = [
                row_name(name, chosen[0].needs_labels),
                how,
                "same model" if same else "other model",
            ]
            row: list[Estimate | str] = [", ".join(filter(None, label))]
            for dataset in lab.names:
                problems = lab.test_data(lab.setup([dataset]), lab.rounds[0], whole=True).problems
                parts = [o.take(np.isin(o.problems, problems)) for t in chosen for o in t.outcomes]
                row.append(
                    cell(Trial(parts, [], chosen[0].needs_labels, lab.settings.draws), "auroc")
                )
            rows.append(row)
    note = f"Step AUROC, averaged over the pairs of models. {DEGENERATE}"
    return Table("Tables 3 and 4 on each dataset", ["detector", *lab.names], rows, note)


def adaptation(lab: Lab) -> Iterator[Table]:
    """Adapted detectors against native ones, cross-validated on the first dataset."""
    rounds = [(lab.settings.seeds[0], fold) for fold in range(lab.settings.adaptation_folds)]

    def trial(name: str, source: int, target: int) -> Trial:
        old, new = (lab.setup(lab.names[:1], model, common=True) for model in (source, target))
        return lab.trial(
            lambda round_: lab.adapted(name, old, new, round_),
            lambda round_: lab.test_data(new, round_),
            rounds,
        )

    rows, metric = [], "auroc_to_first_error"
    names = ("hazard", "student", "shape_only")
    models = range(len(lab.models)) if len(lab.models) > 1 else ()
    native = {(name, model): trial(name, model, model) for name in names for model in models}
    for source, target in permutations(models, 2):
        hazards = (
            trial("hazard", source, target),
            native["hazard", target],
            native["shape_only", target],
        )
        moved, own, control = (mean_metrics(each.outcomes)[metric] for each in hazards)
        students = trial("student", source, target), native["student", target]
        row: list[Estimate | str] = [f"{lab.models[source].name} to {lab.models[target].name}"]
        row += [cell(each, metric) for each in hazards]
        row += [Estimate((moved - control) / (own - control) if own > control else None)]
        row += [cell(each, "f1") for each in hazards[:2]] + [
            cell(each, "auroc") for each in students
        ]
        rows.append(row)
    header = ["move", "hazard, adapted", "hazard, native", "shape_only (control)", "gain kept"]
    header += ["F1, adapted", "F1, native", "student AUROC, adapted", "student AUROC, native"]
    note = (
        f"{lab.names[0]}, {len(rounds)} test folds. The first three columns are AUROC up to the "
        "first error. Native detectors are trained on the target; adapted ones see no label there."
    )
    if rows:
        yield Table("Adapting without labels", header, rows, note)
