"""`georeason eval`: a run's detectors on their test folds, or on new data."""

import io
import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from georeason_jax.commands import folder as run_folder
from georeason_jax.commands.arguments import DataSettings
from georeason_jax.commands.distil import MODEL_LABELLED, read_verdicts
from georeason_jax.commands.inputs import (
    load_traces,
    states_for,
    to_first_error,
    unseen,
)
from georeason_jax.commands.scorecards import answer_table, span_table
from georeason_jax.commands.study import among, as_outcome, prefetched
from georeason_jax.core.errors import InputError
from georeason_jax.core.files import read_json, write_atomically, write_json
from georeason_jax.core.result import Result
from georeason_jax.core.runtime import side_by_side, use_compile_cache
from georeason_jax.core.trace import Label, Trace
from georeason_jax.detectors.catalogue import BASELINE, DETECTORS, THEORY
from georeason_jax.detectors.classifier import Classifier
from georeason_jax.detectors.hazard import Hazard
from georeason_jax.detectors.roles import Roles
from georeason_jax.detectors.trials import (
    Outcome,
    calibration,
    first_error_f1,
    gain,
    padded,
    run_test,
    summarise,
)
from georeason_jax.report.figures import reliability_figure
from georeason_jax.scoring.lookup import find_root
from georeason_jax.scoring.results import Plan, Supply, results_from, step_number
from georeason_jax.scoring.saving import DESCRIPTION, Trained, load_trained
from georeason_jax.states.collection import States
from georeason_jax.states.spooling import spooled

logger = logging.getLogger(__name__)

# A fold's detectors, and a mask of the traces to test them on.
Test = tuple[list[Trained], np.ndarray]
_SPLIT = "split.json"
_UNTESTED = -2


def _detectors(folder: Path) -> list[Trained]:
    places = [folder, *(folder / name for name in DETECTORS)]
    found = [load_trained(place) for place in places if (place / DESCRIPTION).is_file()]
    if not found:
        raise InputError(
            f"{folder} holds no detector; give the --out of a finished `georeason train`"
        )
    return found


def write_split(run: Path, traces: Sequence[Trace], folds: Sequence[Roles]) -> None:
    """Records the ids in each role of each fold."""
    ids = np.array([trace.id for trace in traces], dtype=object)
    split = [{role: ids[mask].tolist() for role, mask in each._asdict().items()} for each in folds]
    write_atomically(run / _SPLIT, json.dumps(split))


def read_split(run: Path, traces: Sequence[Trace]) -> list[Roles]:
    """The roles that the run began with. Empty if it has not begun."""
    ids = [trace.id for trace in traces]
    folds = read_json(run / _SPLIT) if (run / _SPLIT).exists() else []
    return [Roles(**{role: np.isin(ids, own) for role, own in each.items()}) for each in folds]


def _is_plain(trained: Trained) -> bool:
    """Whether its classifier alone gives its verdicts."""
    return len(trained.checks) == 1 and trained.columns == trained.classifier.columns


def evaluate_folds(
    run: Path, states: States, supply: Supply, draws: int, out: Path
) -> dict[str, Any]:
    """Each fold's detectors on that fold's test traces."""
    if not (masks := [roles.test for roles in read_split(run, states.traces)]):
        raise InputError(f"{run} is unfinished; repeat its `georeason train` command")
    tests = [(_detectors(run / f"fold-{fold}"), mask) for fold, mask in enumerate(masks)]
    if any(len(detectors) != len(tests[0][0]) for detectors, _ in tests):
        raise InputError(f"{run} is unfinished; repeat its `georeason train` command")
    if not (run / MODEL_LABELLED).exists():
        return _report(tests, states, supply, draws, out)
    # The teacher also marked any extra data, which comes last and which `eval` does not read.
    labels = states.data.labels
    verdicts, seen = (each[: len(labels)] for each in read_verdicts(run))
    taught = replace(states, data=replace(states.data, labels=verdicts))
    agreement = _report(tests, taught, supply, draws, out / "agreement")
    del agreement["folder"]
    # A teacher that trained on a problem may have passed its label on.
    judged = (labels != Label.UNKNOWN) & ~seen
    tests = [(detectors, mask & judged) for detectors, mask in tests]
    tested = np.any([mask for _, mask in tests], axis=0)
    teacher_f1 = first_error_f1(verdicts[tested], labels[tested])
    return _report(tests, states, supply, draws, out, agreement=agreement, teacher_f1=teacher_f1)


def evaluate(
    run: Path | None, settings: DataSettings, out: Path | None = None
) -> dict[str, Any] | None:
    """Evaluates a run again or, given data, its first fold's detectors on problems new to them.

    Results go to `out`, or to a folder under `run/eval` that is named after the data.
    """
    use_compile_cache()
    new_data = bool(settings.data or settings.states)
    if not (run and run.is_dir()) and not (new_data and out):
        raise InputError("give a run's folder as --run, or --data and --out for a bundled detector")
    run = find_root(run)
    detectors = _detectors(run / "fold-0" if (run / "fold-0").is_dir() else run)
    if not new_data:
        record = run_folder.read_record(run)
        saved = {k: v for k, v in record["settings"].items() if k in vars(DataSettings())}
        settings = replace(DataSettings(**saved), store=settings.store or saved["store"])
    traces = load_traces(settings)
    if not new_data and record["settings"].get("to_first_error"):
        traces = spooled(to_first_error(traces))
    name, left_out = run_folder.digest(traces), 0
    if new_data:
        traces, left_out = unseen(traces, detectors[0])
    elif name != record["inputs"]["records"]:
        raise InputError(f"the data of {run} has changed since training; name it with --data")
    read = states_for(detectors[0].origin, settings)
    states = read(traces, sorted({c for t in filter(_is_plain, detectors) for c in t.columns}))
    plans = (Plan.of(t, trace) for t in detectors if not _is_plain(t) for trace in states.traces)
    wanted = (plan.wanted for plan in plans)
    supply = prefetched(lambda some, columns: read(some, columns).data, wanted)
    if jax.process_index():
        return None
    if out is not None and (out / "metrics.json").exists():
        raise InputError(f"{out} already holds results; choose another --out")
    out = out or run / "eval" / (f"{name[:12]}-{states.origin.precision}" if new_data else "test")
    if not new_data:
        return evaluate_folds(run, states, supply, record["settings"]["draws"], out)
    everything = np.ones(len(states.traces), bool)
    return _report([(detectors, everything)], states, supply, 1000, out, left_out_as_seen=left_out)


def _report(
    tests: Sequence[Test], states: States, supply: Supply, draws: int, out: Path, **extra: Any
) -> dict[str, Any]:
    outcomes: dict[str, list[Outcome]] = defaultdict(list)
    classifiers: dict[str, list[Classifier]] = defaultdict(list)
    judged: dict[str, list[tuple[Trace, Result]]] = defaultdict(list)
    folds = np.full(len(states.data), _UNTESTED)
    predicted: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(folds), _UNTESTED))

    def test(job: tuple[int, Trained, np.ndarray]) -> tuple[np.ndarray, Outcome | None]:
        _, trained, mask = job
        data = states.data.take(mask)
        if len(data) and not _is_plain(trained):
            traces = among(states.traces, mask)
            results = results_from(trained, traces, supply)
            judged[trained.name] += zip(traces, results, strict=True)
            return data.rows, as_outcome(traces, results)._replace(labels=data.labels)
        data = data.with_step_labels() if trained.classifier.head.needs_labels else data
        return data.rows, run_test(trained.classifier, data) if len(data) else None

    jobs = [
        (fold, each, mask) for fold, (detectors, mask) in enumerate(tests) for each in detectors
    ]
    for (fold, trained, _), (rows, outcome) in zip(
        jobs, side_by_side(test, jobs, states.small), strict=True
    ):
        if outcome is not None:
            outcomes[trained.name].append(outcome)
            classifiers[trained.name].append(trained.classifier)
            folds[rows], predicted[trained.name][rows] = fold, outcome.predicted
    thresholds = {name: [c.threshold for c in each] for name, each in classifiers.items()}

    def summary(name: str) -> dict[str, Any]:
        head = classifiers[name][0].head
        result = summarise(outcomes[name], draws, head.needs_labels)
        result |= {
            "thresholds": thresholds[name],
            "columns": [c.columns for c in classifiers[name]],
        }
        if isinstance(head, Hazard):
            result["converged"] = all(getattr(c.head, "converged", True) for c in classifiers[name])
            result |= calibration(outcomes[name], by_step=head.stepwise)
        if name != BASELINE and BASELINE in outcomes and not head.needs_labels:
            result[f"above_{BASELINE}"] = gain(outcomes[name], outcomes[BASELINE], draws)
        return result

    results = dict(zip(outcomes, side_by_side(summary, outcomes, states.small), strict=True))
    sources = sorted(set(states.data.sources[folds != _UNTESTED]))
    report: dict[str, Any] = {
        "detectors": results,
        "model": states.origin.model,
        "sources": sources,
    }
    report |= {"folds": len(tests), "traces": int((folds != _UNTESTED).sum()), **extra}
    cards = [table(pairs) for pairs in judged.values() for table in (answer_table, span_table)]
    report["checks"] = [table.as_json() for table in cards if table.rows]

    write_atomically(out / "predictions.jsonl", _prediction_lines(states.traces, folds, predicted))
    if curves := {
        name: each["reliability"] for name, each in results.items() if "reliability" in each
    }:
        write_atomically(out / "reliability.png", reliability_figure(curves))
    if set(THEORY) <= set(outcomes):
        write_atomically(
            out / "theory.npz", _theory_inputs(*((outcomes[n], thresholds[n]) for n in THEORY))
        )
    write_json(out / "metrics.json", report)
    return report | {"folder": out}


def _prediction_lines(
    traces: Sequence[Trace], folds: np.ndarray, predicted: dict[str, np.ndarray]
) -> Iterator[bytes]:
    for row in np.flatnonzero(folds != _UNTESTED).tolist():
        trace = traces[row]
        steps = {
            name: step_number(trace, each[row])
            for name, each in predicted.items()
            if each[row] != _UNTESTED
        }
        line = {"id": trace.id, "fold": int(folds[row]), "first_error": steps}
        yield f"{json.dumps(line)}\n".encode()


def _theory_inputs(*tests: tuple[list[Outcome], list[float]]) -> bytes:
    """What `theory.check_assumptions` takes, with both models' thresholds moved to zero."""
    (costs, _), teacher, (everything, thresholds) = tests
    student = [outcome.take(outcome.labels >= Label.CLEAN) for outcome in everything]
    transport, mask = padded(costs, [0] * len(costs))
    file = io.BytesIO()
    np.savez_compressed(
        file,
        transport=transport,
        teacher=padded(*teacher)[0],
        student=padded(student, thresholds)[0],
        threshold=0.0,
        mask=mask,
        labels=np.concatenate([outcome.labels for outcome in student]),
    )
    return file.getvalue()
