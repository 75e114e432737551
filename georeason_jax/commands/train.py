"""`georeason train` and `georeason extract`."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import compress, islice
from pathlib import Path
from typing import Any

import jax
import numpy as np

from georeason_jax.checks import CHECKS, Check, Course, Reasoning, Support
from georeason_jax.checks.check import applying, as_read
from georeason_jax.commands import folder as run_folder
from georeason_jax.commands.arguments import RunSettings
from georeason_jax.commands.distil import load_teacher, teach, write_model_labelled
from georeason_jax.commands.evaluate import evaluate_folds, read_split, write_split
from georeason_jax.commands.inputs import (
    given_states,
    load_model,
    model_states,
    model_supply,
    supply_for,
    training_traces,
)
from georeason_jax.commands.study import among, fit_checks, kinds_named, prefetched
from georeason_jax.core.cluster import my_share, wait_for_all
from georeason_jax.core.data import StepData
from georeason_jax.core.errors import InputError
from georeason_jax.core.runtime import side_by_side, use_compile_cache
from georeason_jax.core.trace import Label, Trace
from georeason_jax.detectors.catalogue import (
    DETECTORS,
    chosen_detectors,
    columns_for,
    distinct,
    scorers,
)
from georeason_jax.detectors.profile import fit_profile
from georeason_jax.detectors.recipes import Fitter
from georeason_jax.detectors.roles import (
    Roles,
    assign_roles,
    require_both_classes,
)
from georeason_jax.metrics import conformal_threshold
from georeason_jax.readouts import readout
from georeason_jax.scoring.results import Supply
from georeason_jax.scoring.saving import (
    DESCRIPTION,
    Trained,
    fingerprint,
    load_trained,
    save_trained,
)
from georeason_jax.states.collection import States
from georeason_jax.states.manifest import write_manifest

logger = logging.getLogger(__name__)


def _without(
    names: list[str], unable: Sequence[str], reason: str, settings: RunSettings
) -> list[str]:
    """Drops what cannot run, and says so. It is an error if it was asked for by name."""
    if asked := [name for name in unable if name in settings.detectors]:
        raise InputError(f"cannot run {', '.join(asked)}: {reason}")
    if unable := [name for name in names if name in unable]:
        logger.warning("Not running %s: %s.", ", ".join(unable), reason)
    return [name for name in names if name not in unable]


def _extract(
    settings: RunSettings, traces: Sequence[Trace], names: list[str]
) -> tuple[States, Supply]:
    backbone = load_model(settings)
    wanted = columns_for(names, settings, backbone.blocks)
    columns = [key for key in wanted if backbone.gives(readout(key))]
    return model_states(backbone, traces, columns, settings), model_supply(backbone, settings)


def _further_checks(settings: RunSettings, traces: Sequence[Trace]) -> list[type[Check]]:
    kinds = kinds_named(settings.checks)
    if later := [kind.kind for kind in kinds if kind.after]:
        raise InputError(f"`{later[0]}` needs problems of its own; see `georeason outcomes`")
    marked = not settings.states and any(t.wrong_spans and Support.applies(t) for t in traces)
    return kinds or [Support] * marked


def _runnable(settings: RunSettings, has_steps: bool = True) -> list[str]:
    names = distinct(chosen_detectors(settings.detectors, bool(settings.distil_from)), settings)
    needy = [name for name in names if DETECTORS[name].needs_step_labels]
    if settings.to_first_error:
        return _without(names, needy, "they read the steps after a first error", settings)
    if not has_steps:
        return _without(names, needy, "no trace marks its first wrong step", settings)
    return names


def extract_to(settings: RunSettings, out: Path) -> States:
    """Fills a store with all that `train` would read with these settings."""
    if settings.states:
        raise InputError("extract needs --model; --states is for train and eval")
    settings = replace(settings, store=str(out))
    states = _extract(settings, training_traces(settings)[0], _runnable(settings))[0]
    if jax.process_index() == 0:
        write_manifest(out, states)
    return states


def _absolute(settings: RunSettings) -> RunSettings:
    """So that the run can be evaluated from any working directory."""

    def resolve(name: Any) -> Any:
        return str(Path(name).resolve()) if name and Path(name).exists() else name

    paths = {key: resolve(getattr(settings, key)) for key in ("model", "states", "distil_from")}
    store = settings.store and str(Path(settings.store).resolve())
    paths |= {key: tuple(map(resolve, getattr(settings, key))) for key in ("data", "extra_data")}
    return replace(settings, store=store, **paths)


def train(settings: RunSettings, out: Path) -> dict[str, Any] | None:
    """Fits and evaluates the detectors, continuing whatever `out` already holds of this run.

    Returns the content of `metrics.json`, on the first process of the job.
    """
    use_compile_cache()
    settings = run_folder.resolved(out, _absolute(settings))
    traces, own = training_traces(settings)
    labels = np.array([trace.label for trace in islice(traces, own)])
    teacher = load_teacher(settings.distil_from) if settings.distil_from else None
    if teacher is None:
        require_both_classes(labels, ", ".join(settings.data) or "the data")
        if unlabelled := int((labels == Label.UNKNOWN).sum()):
            logger.warning("%d traces have no label, and are not used.", unlabelled)
    names = _runnable(settings, bool(teacher or (labels >= 0).any()))
    inputs: dict[str, Any] = {
        "records": run_folder.digest(islice(traces, own)),
        "extra_records": run_folder.digest(traces[index] for index in range(own, len(traces))),
        "teacher_digest": teacher and fingerprint(teacher),
    }
    if kinds := _further_checks(settings, traces):
        inputs["marks"] = run_folder.digest(traces, marks=True)
    run_folder.check_folder(out, settings, **inputs)

    if settings.states:
        states = given_states(settings.states, traces, settings.model)
        supply = supply_for(states.origin, settings)
    else:
        states, supply = _extract(settings, traces, names)
    folds, calibrate = settings.folds, settings.false_alarm_rate is not None
    data, origin, seed = states.with_extra_marked(own), states.origin, settings.seed
    if lesson := teacher and teach(teacher, states, data, settings):
        data = lesson.data
    roles = read_split(out, states.traces) or [
        assign_roles(data, f, folds if folds > 1 else 5, seed, calibrate) for f in range(folds)
    ]
    fitters = [
        Fitter(r.split(data), settings, origin.blocks, states.columns, seed, bool(lesson))
        for r in roles
    ]
    unable = [name for name in names if not fitters[0].choices(DETECTORS[name])]
    names = _without(names, unable, "these states lack what they read", settings)
    needy = any(DETECTORS[name].needs_step_labels for name in names)
    for role, part in (item for fitter in fitters for item in fitter.split._asdict().items()):
        require_both_classes(
            (part.with_step_labels() if needy else part).labels, f"the {role} split"
        )

    course, scorer = (
        Course(settings, origin.blocks, seed),
        next(iter(filter(names.__contains__, scorers())), None),
    )

    def wanted(trace: Trace) -> tuple[Trace, list[str]]:
        own = applying([CHECKS[Reasoning.kind], *kinds], trace)
        columns = [*states.columns] * (Reasoning in own)
        return as_read(own, trace), columns + [name for kind in own for name in kind.reads(course)]

    supply = prefetched(supply, map(wanted, states.traces if kinds else ()))

    with run_folder.claim(out, settings, **inputs, origin=asdict(states.origin)):
        if jax.process_index() == 0:
            write_split(out, states.traces, roles)
            if lesson:
                write_model_labelled(out, states, lesson)
        # A detector follows its teacher in one job; every other is a job of its own.
        leaders = [DETECTORS[name].taught_by or name for name in names]
        groups = [list(compress(names, np.equal(leaders, one))) for one in dict.fromkeys(leaders)]
        # Neighbours in the table share programs, so this order gives threads unlike ones.
        groups[1:] = groups[:0:-1]
        marked = replace(states, data=data)

        def work(job: tuple[int, list[str]]) -> None:
            fold, group = job
            folder = out / f"fold-{fold}"
            for name in group:
                if (folder / name / DESCRIPTION).exists():
                    continue
                trained = _fit(name, fitters[fold], roles[fold], marked, settings, folder, teacher)
                if kinds and name == scorer:
                    seen = among(states.traces, roles[fold].train | roles[fold].validation)
                    trained = fit_checks(trained, kinds, seen, course, supply)
                save_trained(trained, folder / name)

        jobs = my_share([(fold, group) for fold in range(folds) for group in groups])
        side_by_side(work, jobs, states.small)
        wait_for_all("training")
        if jax.process_index():
            return None
        return evaluate_folds(out, states, supply, settings.draws, out)


def _fit(
    name: str,
    fitter: Fitter,
    roles: Roles,
    states: States,
    settings: RunSettings,
    fold: Path,
    distilled_from: Trained | None,
) -> Trained:
    logger.info("%s: fitting %s", fold.name, name)
    recipe = DETECTORS[name]
    teacher = load_trained(fold / recipe.taught_by).classifier.head if recipe.taught_by else None
    classifier = fitter.fit(recipe, teacher, fold / name / "checkpoints")
    if (rate := settings.false_alarm_rate) is not None:
        clean: StepData = states.data.take(roles.calibration & (states.data.labels == Label.CLEAN))
        require_both_classes(states.data.labels[roles.calibration], "the calibration split")
        classifier = classifier.changed(
            lambda each: replace(each, threshold=conformal_threshold(each.scores(clean), rate))
        )
    # Only the first fold's detectors are offered for scoring.
    offered = recipe.scores is not None and fold.name == "fold-0"
    profile = fit_profile(fitter.split, classifier.columns[0]) if offered else None
    seen = states.data.problems[roles.train | roles.validation | roles.calibration]
    seen = seen if distilled_from is None else np.union1d(seen, distilled_from.seen)
    return Trained(name, (Reasoning(classifier),), states.origin, seen, profile)
