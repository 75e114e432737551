"""`georeason train` and `georeason extract`."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import jax
import numpy as np

from georeason_jax.core.data import StepData
from georeason_jax.core.errors import InputError
from georeason_jax.core.runtime import my_share, use_compile_cache, wait_for_all
from georeason_jax.core.spool import Spool
from georeason_jax.core.trace import Label, Trace
from georeason_jax.detectors.catalogue import HAZARDS, Fitter, columns_for
from georeason_jax.detectors.profile import fit_profile
from georeason_jax.experiments import folder as run_folder
from georeason_jax.experiments.evaluation import evaluate_folds, write_split
from georeason_jax.experiments.inputs import given_states, load_model, load_traces, model_states
from georeason_jax.experiments.settings import DetectorName, RunSettings
from georeason_jax.experiments.splitting import (
    Roles,
    assign_roles,
    require_both_classes,
    with_extra,
)
from georeason_jax.metrics import conformal_threshold
from georeason_jax.pipeline.locations import SCORERS
from georeason_jax.pipeline.saving import DESCRIPTION, Trained, load_trained, save_trained
from georeason_jax.states.base import States
from georeason_jax.states.manifest import write_manifest
from georeason_jax.traces import iter_traces

logger = logging.getLogger(__name__)

CONTROLS = ("teacher_on_noise", "teacher_on_swapped", "shape_only")


def detector_names(settings: RunSettings) -> list[str]:
    """Those asked for, the controls, and the teacher if the student needs it, in table order."""
    wanted = {*(settings.detectors or get_args(DetectorName)), *CONTROLS}
    wanted |= {"teacher"} if "student" in wanted else set()
    return [name for name in get_args(DetectorName) if name in wanted]


def _without(
    names: list[str], unable: Sequence[str], reason: str, settings: RunSettings
) -> list[str]:
    """Drops what cannot run, and says so. It is an error if it was asked for by name."""
    if asked := [name for name in unable if name in settings.detectors]:
        raise InputError(f"cannot run {', '.join(asked)}: {reason}")
    if unable := [name for name in names if name in unable]:
        logger.warning("Not running %s: %s.", ", ".join(unable), reason)
    return [name for name in names if name not in unable]


def _extract(settings: RunSettings, traces: Sequence[Trace], names: list[str]) -> States:
    backbone = load_model(settings)
    if backbone.jax_engine is None:
        names = [name for name in names if name != "llm_check"]
    return model_states(backbone, traces, columns_for(names, settings, backbone.blocks), settings)


def _with_extra_traces(settings: RunSettings, traces: Sequence[Trace]) -> Sequence[Trace]:
    if not settings.extra_data:
        return traces
    ids, both = {trace.id for trace in traces}, Spool(traces)
    for trace in iter_traces(settings.extra_data, settings):
        if trace.id in ids:
            raise InputError(f"the id {trace.id!r} is in both --data and --extra-data; rename one")
        both.append(trace)
    return both


def extract_to(settings: RunSettings, out: Path) -> States:
    """Fills a store with all that `train` would read with these settings."""
    if settings.states:
        raise InputError("extract needs --model; --states is for train and eval")
    settings = replace(settings, store=str(out))
    traces = _with_extra_traces(settings, load_traces(settings))
    states = _extract(settings, traces, detector_names(settings))
    if jax.process_index() == 0:
        write_manifest(out, states)
    return states


def _absolute(settings: RunSettings) -> RunSettings:
    """So that the run can be evaluated from any working directory."""

    def resolve(name: Any) -> Any:
        return str(Path(name).resolve()) if name and Path(name).exists() else name

    paths = {key: resolve(getattr(settings, key)) for key in ("model", "states")}
    store = settings.store and str(Path(settings.store).resolve())
    paths |= {key: tuple(map(resolve, getattr(settings, key))) for key in ("data", "extra_data")}
    return replace(settings, store=store, **paths)


def train(settings: RunSettings, out: Path) -> dict[str, Any] | None:
    """Fits and evaluates the detectors, continuing whatever `out` already holds of this run.

    Returns the content of `metrics.json`, on the first process of the job.
    """
    use_compile_cache()
    settings = _absolute(settings)
    traces, names = load_traces(settings), detector_names(settings)
    labels = np.array([trace.label for trace in traces])
    require_both_classes(labels, ", ".join(settings.data) or "the data")
    if unlabelled := int((labels == Label.UNKNOWN).sum()):
        logger.warning("%d traces have no label, and are not used.", unlabelled)
    if not (labels >= 0).any():
        needy = [name for name in names if name not in HAZARDS]
        names = _without(names, needy, "no trace marks its first wrong step", settings)
    own, traces = len(traces), _with_extra_traces(settings, traces)
    inputs: dict[str, Any] = {
        "records": run_folder.digest(islice(traces, own)),
        "extra_records": run_folder.digest(traces[index] for index in range(own, len(traces))),
    }
    run_folder.check_folder(out, settings, **inputs)

    states = (
        given_states(settings.states, traces)
        if settings.states
        else _extract(settings, traces, names)
    )
    folds, calibrate = settings.folds, settings.false_alarm_rate is not None
    main = states.data.take(np.arange(own - sum(index < own for index in states.skipped)))
    roles = [
        with_extra(
            assign_roles(main, fold, folds if folds > 1 else 5, settings.seed, calibrate),
            states.data,
        )
        for fold in range(folds)
    ]
    fitters = [
        Fitter(
            each.split(states.data), settings, states.origin.blocks, states.columns, settings.seed
        )
        for each in roles
    ]
    unable = [name for name in names if not fitters[0].choices(name)]
    names = _without(names, unable, "these states lack what they read", settings)
    for fitter in fitters:
        for part, data in fitter.split._asdict().items():
            data = data if set(names) <= set(HAZARDS) else data.with_step_labels()
            require_both_classes(data.labels, f"the {part} split")

    with run_folder.claim(out, settings, **inputs, origin=asdict(states.origin)):
        if jax.process_index() == 0:
            write_split(out, states.traces, roles)
        # The student follows its teacher in one job; every other detector is a job of its own.
        groups = [[n for n in names if n in ("teacher", "student")]]
        groups += [[name] for name in names if name not in groups[0]]
        for fold, group in my_share([(fold, group) for fold in range(folds) for group in groups]):
            for name in group:
                _fit(name, fitters[fold], roles[fold], states, settings, out / f"fold-{fold}")
        wait_for_all("training")
        return (
            evaluate_folds(out, states, settings.draws, out) if jax.process_index() == 0 else None
        )


def _fit(
    name: str, fitter: Fitter, roles: Roles, states: States, settings: RunSettings, fold: Path
) -> None:
    if (fold / name / DESCRIPTION).exists():
        return
    logger.info("%s: fitting %s", fold.name, name)
    teacher = load_trained(fold / "teacher").fitted.head if name == "student" else None
    fitted = fitter.fit(name, teacher, fold / name / "checkpoints")
    if (rate := settings.false_alarm_rate) is not None:
        clean: StepData = states.data.take(roles.calibration & (states.data.labels == Label.CLEAN))
        require_both_classes(states.data.labels[roles.calibration], "the calibration split")
        fitted = fitted.changed(
            lambda each: replace(each, threshold=conformal_threshold(each.scores(clean), rate))
        )
    # Only the first fold's detectors are offered for scoring.
    offered = name in SCORERS and fold.name == "fold-0"
    profile = fit_profile(fitter.split, fitted.columns[0]) if offered else None
    seen = states.data.problems[roles.train | roles.validation | roles.calibration]
    save_trained(Trained(name, fitted, states.origin, seen, profile), fold / name)
