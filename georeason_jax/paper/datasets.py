"""Tables 1, 2 and 5: within each dataset, and on a dataset left out of training."""

from collections.abc import Iterator

from georeason_jax.detectors.catalogue import DETECTORS, chosen_detectors
from georeason_jax.detectors.trials import several_steps
from georeason_jax.paper import published
from georeason_jax.paper.lab import MARGIN_WEIGHT, Lab, Trial
from georeason_jax.report.tables import Estimate, Table, estimate, row_name

DEGENERATE = "† Degenerate: on one-step traces a detector that reads labels copies them."
PAPER_METRICS = ("auroc", "accuracy")


def cell(trial: Trial, metric: str, paper: published.Pair | None = None) -> Estimate:
    known = paper is not None and metric in PAPER_METRICS
    return estimate(
        trial.summary, metric, paper[PAPER_METRICS.index(metric)] if paper and known else None
    )


def _rows(
    lab: Lab, trials: dict[str, list[Trial]], metric: str, paper: dict[str, list[published.Pair]]
) -> list[list[Estimate | str]]:
    """A row for each detector, and a column for each dataset."""
    return [
        [
            row_name(name, each[0].needs_labels),
            *(
                cell(trial, metric, published.on_dataset(paper, name, dataset))
                for trial, dataset in zip(each, lab.names, strict=True)
            ),
        ]
        for name, each in trials.items()
    ]


def in_domain(lab: Lab) -> Iterator[Table]:
    setups = [lab.setup([dataset]) for dataset in lab.names]
    names = [
        n for n in chosen_detectors() if lab.fitter(setups[0], lab.rounds[0]).choices(DETECTORS[n])
    ]
    trials = {name: [lab.plain_trial(name, setup) for setup in setups] for name in names}
    titles = {
        "auroc": "Table 1. Step AUROC in domain",
        "accuracy": "Table 2. First-error accuracy in domain",
        "f1": "First-error F1 in domain",
    }
    for metric, title in titles.items():
        rows = _rows(lab, trials, metric, published.IN_DOMAIN)
        yield Table(
            title, ["detector", *lab.names], rows, f"Read by {lab.models[0].name}. {DEGENERATE}"
        )

    def alone(trial: Trial, metric: str) -> Estimate:
        kept = several_steps(trial.outcomes)
        return (
            cell(Trial(kept, [], trial.needs_labels, trial.draws), metric)
            if kept
            else Estimate(None)
        )

    short = [i for i, trial in enumerate(trials["teacher"]) if trial.summary["degenerate"]]
    if short:
        shown = (
            "teacher",
            "teacher_on_noise",
            "teacher_on_swapped",
            "student",
            "hazard",
            "shape_only",
        )
        rows = [
            [row_name(name, trials[name][0].needs_labels)]
            + [alone(trials[name][i], metric) for i in short for metric in PAPER_METRICS]
            for name in shown
        ]
        header = [f"{lab.names[i]} {metric}" for i in short for metric in ("AUROC", "accuracy")]
        counts = [
            sum(len(o.labels) for o in several_steps(trials["teacher"][i].outcomes)) for i in short
        ]
        sizes = ", ".join(f"{lab.names[i]} {n}" for i, n in zip(short, counts, strict=True))
        note = f"Test traces over all seeds: {sizes}."
        yield Table("Traces of several steps alone", ["detector", *header], rows, note)


def held_out_trial(lab: Lab, name: str, dataset: str, margin: bool = False) -> Trial:
    setup = lab.setup([other for other in lab.names if other != dataset])
    setup = setup.changed("student", margin_weight=MARGIN_WEIGHT) if margin else setup
    return lab.plain_trial(name, setup, lab.setup([dataset]), whole=True)


def _from_single_datasets(lab: Lab, dataset: str) -> Trial:
    """The in-domain students of the other datasets, averaged."""
    others, tested = [other for other in lab.names if other != dataset], lab.setup([dataset])
    trials = [
        lab.plain_trial("student", lab.setup([other]), tested, whole=True) for other in others
    ]
    return Trial([o for trial in trials for o in trial.outcomes], [], False, lab.settings.draws)


def held_out(lab: Lab) -> Iterator[Table]:
    if len(lab.names) < 2:
        return
    names = ("teacher", "teacher_on_noise", "teacher_on_swapped", "student", "hazard", "shape_only")
    trials = {name: [held_out_trial(lab, name, dataset) for dataset in lab.names] for name in names}
    trials["student, margin-preserving"] = [
        held_out_trial(lab, "student", d, True) for d in lab.names
    ]
    trials["student, from one dataset"] = [_from_single_datasets(lab, d) for d in lab.names]
    note = (
        "Trained and tuned on the other datasets, and tested on the whole of this one. The last "
        f"row is the mean of students that each saw only one other dataset. {DEGENERATE}"
    )
    for metric, title in zip(PAPER_METRICS, ("step AUROC", "first-error accuracy"), strict=True):
        rows = _rows(lab, trials, metric, published.HELD_OUT)
        yield Table(f"Table 5. A dataset left out: {title}", ["detector", *lab.names], rows, note)
