"""`georeason eval`: a run's detectors on their test folds, or on new data."""

import io
import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import ijson
import jax
import numpy as np

from georeason_jax.core.errors import InputError
from georeason_jax.core.files import write_atomically, write_json
from georeason_jax.core.runtime import use_compile_cache
from georeason_jax.core.spool import Selection
from georeason_jax.core.trace import Label, Trace
from georeason_jax.detectors.catalogue import HAZARDS
from georeason_jax.experiments import folder as run_folder
from georeason_jax.experiments.inputs import given_states, load_traces, model_options, model_states
from georeason_jax.experiments.outcomes import (
    Outcome,
    calibration,
    gain,
    padded,
    run_test,
    summarise,
)
from georeason_jax.experiments.settings import DataSettings, DetectorName
from georeason_jax.experiments.splitting import Roles
from georeason_jax.pipeline.detector import check_origin, load_backbone
from georeason_jax.pipeline.locations import BUNDLED
from georeason_jax.pipeline.results import step_number
from georeason_jax.pipeline.saving import DESCRIPTION, Trained, load_trained
from georeason_jax.report.figures import reliability_figure
from georeason_jax.states.base import States

logger = logging.getLogger(__name__)

# A fold's detectors, and a mask of the traces to test them on.
Test = tuple[list[Trained], np.ndarray]
_SPLIT = "split.json"
_UNTESTED = -2


def _detectors(folder: Path) -> list[Trained]:
    places = [folder, *(folder / name for name in get_args(DetectorName))]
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


def _test_masks(run: Path, traces: Sequence[Trace]) -> list[np.ndarray]:
    with (run / _SPLIT).open("rb") as file:
        try:
            tested = [set(ids) for ids in ijson.items(file, "item.test")]
        except ijson.JSONError:
            raise InputError(f"{run / _SPLIT} is damaged; repeat `georeason train`") from None
    return list(np.array([[trace.id in ids for ids in tested] for trace in traces]).T)


def evaluate_folds(run: Path, states: States, draws: int, out: Path) -> dict[str, Any]:
    """Each fold's detectors on that fold's test traces."""
    masks = _test_masks(run, states.traces)
    tests = [(_detectors(run / f"fold-{fold}"), mask) for fold, mask in enumerate(masks)]
    if any(len(detectors) != len(tests[0][0]) for detectors, _ in tests):
        raise InputError(f"{run} is unfinished; repeat its `georeason train` command")
    return _report(tests, states, draws, out)


def evaluate(
    run: Path | None, settings: DataSettings, out: Path | None = None
) -> dict[str, Any] | None:
    """Evaluates a run again or, given data, its first fold's detectors on problems new to them.

    Results go to `out`, or to a folder under `run/eval` that is named after the data.
    """
    use_compile_cache()
    new_data = bool(settings.data or settings.states)
    if run is None and not (new_data and out):
        raise InputError("give --run, or --data and --out to evaluate the bundled detector")
    run = run or BUNDLED
    detectors = _detectors(run / "fold-0" if (run / "fold-0").is_dir() else run)
    if not new_data:
        record = run_folder.read_record(run)
        saved = {key: record["settings"][key] for key in vars(DataSettings())}
        settings = replace(DataSettings(**saved), store=settings.store or saved["store"])
    traces = load_traces(settings)
    name, left_out = run_folder.digest(traces), 0
    if new_data:
        traces, left_out = _unseen(traces, detectors[0])
    elif name != record["inputs"]["records"]:
        raise InputError(f"the data of {run} has changed since training; name it with --data")
    states = states_for(detectors, traces, settings)
    if jax.process_index():
        return None
    if out is not None and (out / "metrics.json").exists():
        raise InputError(f"{out} already holds results; choose another --out")
    out = out or run / "eval" / (f"{name[:12]}-{states.origin.precision}" if new_data else "test")
    if not new_data:
        return evaluate_folds(run, states, record["settings"]["draws"], out)
    everything = np.ones(len(states.traces), bool)
    return _report([(detectors, everything)], states, 1000, out, left_out_as_seen=left_out)


def states_for(
    detectors: Sequence[Trained], traces: Sequence[Trace], settings: DataSettings
) -> States:
    """The states that these detectors read, from their own model or from `settings.states`."""
    origin = detectors[0].origin
    if settings.states:
        states = given_states(settings.states, traces)
        check_origin(origin, states.origin)
        needed = {name for each in detectors for name in each.fitted.columns}
        if lacking := sorted(needed - set(states.columns)):
            raise InputError(
                f"{settings.states} lacks {', '.join(lacking)}, which the detector reads"
            )
        return states
    columns = sorted({name for each in detectors for name in each.fitted.columns})
    return model_states(load_backbone(origin, **model_options(settings)), traces, columns, settings)


def _unseen(traces: Sequence[Trace], trained: Trained) -> tuple[Sequence[Trace], int]:
    """The labelled traces whose problems the detector never saw, and how many it did see."""
    labelled = Selection(traces, np.flatnonzero([t.label != Label.UNKNOWN for t in traces]))
    seen = np.isin([trace.problem_key for trace in labelled], trained.seen)
    kept = Selection(labelled, np.flatnonzero(~seen))
    if len(labelled) < len(traces):
        logger.warning("Left out %d traces that have no label.", len(traces) - len(labelled))
    if len(kept) < len(labelled):
        logger.warning(
            "Left out %d traces whose problems were used in training.", len(labelled) - len(kept)
        )
    if not kept:
        raise InputError("no labelled trace is left to evaluate; give problems that are new")
    return kept, len(labelled) - len(kept)


def _report(
    tests: Sequence[Test], states: States, draws: int, out: Path, **extra: Any
) -> dict[str, Any]:
    outcomes: dict[str, list[Outcome]] = defaultdict(list)
    thresholds: dict[str, list[float]] = defaultdict(list)
    columns: dict[str, list[list[str]]] = defaultdict(list)
    folds = np.full(len(states.data), _UNTESTED)
    predicted: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(folds), _UNTESTED))
    for fold, (detectors, mask) in enumerate(tests):
        for trained in detectors:
            data = states.data.take(mask)
            data = data.with_step_labels() if trained.fitted.head.needs_labels else data
            if not len(data):
                continue
            outcome = run_test(trained.fitted, data)
            outcomes[trained.name].append(outcome)
            thresholds[trained.name].append(trained.fitted.threshold)
            columns[trained.name].append(trained.fitted.columns)
            folds[data.rows], predicted[trained.name][data.rows] = fold, outcome.predicted

    results = {}
    for trained in (each for each in tests[0][0] if each.name in outcomes):
        name, needs_labels = trained.name, trained.fitted.head.needs_labels
        results[name] = summarise(outcomes[name], draws, needs_labels)
        results[name] |= {"thresholds": thresholds[name], "columns": columns[name]}
        if name in HAZARDS:
            results[name] |= calibration(outcomes[name])
        if name != "shape_only" and "shape_only" in outcomes and not needs_labels:
            results[name]["above_shape_only"] = gain(outcomes[name], outcomes["shape_only"], draws)
    sources = sorted(set(states.data.sources[folds != _UNTESTED]))
    report: dict[str, Any] = {
        "detectors": results,
        "model": states.origin.model,
        "sources": sources,
    }
    report |= {"folds": len(tests), "traces": int((folds != _UNTESTED).sum()), **extra}

    write_atomically(out / "predictions.jsonl", _prediction_lines(states.traces, folds, predicted))
    if curves := {name: results[name]["reliability"] for name in HAZARDS if name in results}:
        write_atomically(out / "reliability.png", reliability_figure(curves))
    if {"transport", "teacher", "student"} <= set(outcomes):
        write_atomically(out / "theory.npz", _theory_inputs(outcomes, thresholds))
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


def _theory_inputs(outcomes: dict[str, list[Outcome]], thresholds: dict[str, list[float]]) -> bytes:
    """What `theory.check_assumptions` takes, with both models' thresholds moved to zero."""
    student = [outcome.take(outcome.labels >= Label.CLEAN) for outcome in outcomes["student"]]
    transport, mask = padded(outcomes["transport"], [0] * len(outcomes["transport"]))
    file = io.BytesIO()
    np.savez_compressed(
        file,
        transport=transport,
        teacher=padded(outcomes["teacher"], thresholds["teacher"])[0],
        student=padded(student, thresholds["student"])[0],
        threshold=0.0,
        mask=mask,
        labels=np.concatenate([outcome.labels for outcome in student]),
    )
    return file.getvalue()
