"""Figure 2, margins under shift, and the ablations."""

from collections.abc import Iterator
from typing import Any, get_args

import jax
import numpy as np

from georeason_jax import theory
from georeason_jax.core.settings import Feature
from georeason_jax.detectors.controls import on_noise
from georeason_jax.detectors.frame import Frame
from georeason_jax.detectors.teacher import Teacher
from georeason_jax.detectors.trials import padded
from georeason_jax.metrics.scores import positions
from georeason_jax.paper import published
from georeason_jax.paper.corpus import ablated_blocks
from georeason_jax.paper.datasets import cell, held_out_trial
from georeason_jax.paper.lab import MARGIN_WEIGHT, Lab, Setup, Trial
from georeason_jax.paper.models import crossed
from georeason_jax.report.figures import lens_figure, outside_one_sigma
from georeason_jax.report.tables import Estimate, Table, row_name


def figure_two(lab: Lab) -> Iterator[Table]:
    """Test steps in the first two directions of the teacher's lens, and of the noise control's."""
    setup, round_ = lab.setup(lab.names[:1]), lab.rounds[0]
    data = lab.test_data(setup, round_)
    label, index = np.repeat(data.labels, data.lengths), positions(data.lengths)
    kinds = {"correct": (label < 0) | (index < label), "first error": index == label}
    kinds["after the error"] = (label >= 0) & (index > label)
    clouds, rows = {}, []
    for states, name, view, paper in (
        ("real states", "teacher", data, published.OUTSIDE),
        ("noise (control)", "teacher_on_noise", on_noise(data, round_[0]), {}),
    ):
        teacher = lab.fit(name, setup, round_).head
        assert isinstance(teacher, Teacher)
        z = teacher.frame.run(Frame.project, teacher.arrays["frame"], view)[:, :2]
        clouds[states] = {kind: z[mask] for kind, mask in kinds.items()}
        row: list[Estimate | str] = [states]
        for kind, points in clouds[states].items():
            share = outside_one_sigma(points, clouds[states]["correct"])
            row.append(Estimate(share, paper=paper.get(kind)))
        rows.append(row)
    note = f"{lab.names[0]}, first seed: test steps outside the correct steps' one-sigma ellipse."
    yield Table("Figure 2. Steps in the lens", ["states", *kinds], rows, note, lens_figure(clouds))


def _margins(label: str, pairs: list[tuple[Trial, Trial]]) -> list[Estimate | str]:
    margins, deviations, differ = [], [], []
    for trials in pairs:
        (teacher, mask), (student, _) = (padded(t.outcomes, t.thresholds) for t in trials)
        margins.append(jax.vmap(theory.teacher_margin, (0, None, 0))(teacher, 0.0, mask))
        deviations.append(jax.vmap(theory.student_deviation)(teacher, student, mask))
        differ.append(
            np.concatenate(
                [
                    t.predicted != s.predicted
                    for t, s in zip(*(x.outcomes for x in trials), strict=True)
                ]
            )
        )
    margin, deviation = np.concatenate(margins), np.concatenate(deviations)
    bound = theory.disagreement_bound(margin, deviation, theory.best_tolerance(margin, deviation))
    values = [np.median(margin), np.median(deviation), np.mean(deviation < margin)]
    values += [np.concatenate(differ).mean(), min(1.0, float(bound))]
    return [label, *(Estimate(float(value)) for value in values)]


def shift(lab: Lab) -> Iterator[Table]:
    """Proposition 3.3's two quantities, at home and away."""
    both, models = ("teacher", "student"), range(len(lab.models))
    cases: dict[str, list[Any]] = {
        "same dataset": [[lab.plain_trial(n, lab.setup([d])) for n in both] for d in lab.names]
    }
    if len(lab.names) > 1:
        cases["dataset left out"] = [[held_out_trial(lab, n, d) for n in both] for d in lab.names]
    if len(models) > 1:
        moves = [(source, target) for source in models for target in models if source != target]
        cases["same model, pooled"] = [[crossed(lab, n, m, m) for n in both] for m in models]
        for how in ("", "margin-preserving", "adapted"):
            cases[", ".join(filter(None, ["other model", how]))] = [
                [crossed(lab, "teacher", *move), crossed(lab, "student", *move, how)]
                for move in moves
            ]
    header = [
        "test",
        "teacher's margin",
        "student's deviation",
        "margin survives",
        "decisions differ",
        "Eq. 21's bound",
    ]
    note = (
        "Medians over traces, in points of probability, with each model measured from its own "
        "threshold; then shares of traces. The bound uses its best tolerance."
    )
    yield Table("Margins under shift", header, [_margins(*case) for case in cases.items()], note)


def ablations(lab: Lab) -> Iterator[Table]:
    base = lab.setup(lab.names[:1])
    lens_values: dict[str, tuple[Any, ...]] = {
        "rank": (2, 4, 64),
        "alpha": (0.0, 4.0),
        "rho": (0.0, 1.0),
        "window": (1, 5),
        "kind": ("pca", "random"),
    }
    teachers = {
        f"{k} {v}": base.changed("lens", **{k: v}) for k, each in lens_values.items() for v in each
    }
    blocks = ablated_blocks(lab.settings, lab.models[0].origin.blocks)
    places = {f"block {block}": base.changed(block=block) for block in blocks}
    other = "last" if lab.settings.pooling == "mean" else "mean"
    places[f"{other} pooling"] = base.changed(pooling=other)
    teachers |= places | {
        f"without {f}": base.changed("teacher", without=(f,)) for f in get_args(Feature)
    }
    students = places | {
        "without labels": base.changed("student", label_weight=0.0),
        "without distillation": base.changed("student", label_weight=1.0),
        "without the feature head": base.changed("student", feature_weight=0.0),
        "with the margin term": base.changed("student", margin_weight=MARGIN_WEIGHT),
    }
    metrics = ("auroc", "auroc_to_first_error", "f1")

    def row(label: str, name: str, setup: Setup) -> list[Estimate | str]:
        trial = lab.plain_trial(name, setup)
        return [label or row_name(name, trial.needs_labels), *(cell(trial, m) for m in metrics)]

    for name, changes, controls in (
        (
            "teacher",
            teachers,
            ("teacher_on_noise", "teacher_on_swapped", "teacher_on_prefix", "shape_only"),
        ),
        ("student", students, ("shape_only",)),
    ):
        rows = [row("", name, base), *(row(label, name, setup) for label, setup in changes.items())]
        rows += [row("", control, base) for control in controls]
        note = f"{lab.names[0]}, read by {lab.models[0].name}. Each row changes one setting."
        yield Table(
            f"Ablations of the {name}",
            ["change", "AUROC", "AUROC to first error", "F1"],
            rows,
            note,
        )
