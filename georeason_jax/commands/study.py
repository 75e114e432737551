"""Splits traces by problem, fits a detector without each part, and scores that part with it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from georeason_jax.checks import CHECKS, Check, Course
from georeason_jax.checks.check import applying, as_read
from georeason_jax.core.data import StepData
from georeason_jax.core.errors import InputError
from georeason_jax.core.result import Result
from georeason_jax.core.settings import DetectorSettings
from georeason_jax.core.spool import Selection
from georeason_jax.core.trace import Label, Trace
from georeason_jax.detectors.trials import Outcome
from georeason_jax.metrics import Scores
from georeason_jax.scoring.results import Supply, results_from
from georeason_jax.scoring.saving import Trained
from georeason_jax.states.collection import step_data
from georeason_jax.training.folds import assign_folds, has_error

FOLDS = 5


def kinds_named(names: Iterable[str]) -> list[type[Check]]:
    if unknown := set(names) - set(CHECKS):
        raise InputError(f"there is no check {min(unknown)}; choose from {', '.join(CHECKS)}")
    return [CHECKS[name] for name in dict.fromkeys(names)]


def among(traces: Sequence[Trace], mask: Iterable[bool]) -> Sequence[Trace]:
    return Selection(traces, np.flatnonzero(list(mask)))


def prefetched(supply: Supply, wanted: Iterable[tuple[Trace, Sequence[str]]]) -> Supply:
    """Reads each trace once, for all its columns. The new supply gives only those."""
    groups: dict[frozenset[str], list[Trace]] = defaultdict(list)
    for trace, columns in wanted:
        groups[frozenset(columns)].append(trace)
    if not groups:
        return supply
    for names, traces in groups.items():
        supply(traces, sorted(names))
    traces = [trace for group in groups.values() for trace in group]
    read, rows = supply(traces, []).read, {t.content_key: row for row, t in enumerate(traces)}

    def again(some: Sequence[Trace], _: Sequence[str]) -> StepData:
        own = [rows[trace.content_key] for trace in some]
        return step_data(some, lambda name, row: read(name, own[row]))

    return again


def teaches(kind: type[Check], kinds: Sequence[type[Check]], traces: Iterable[Trace]) -> np.ndarray:
    """`(traces,)`: true where this one of a detector's kinds applies, and has its labels."""
    return np.array([kind.learns_from(t) and kind in applying(kinds, t) for t in traces], bool)


def lesson(
    kind: type[Check],
    kinds: Sequence[type[Check]],
    traces: Sequence[Trace],
    columns: Sequence[str],
    supply: Supply,
    extra: np.ndarray | None = None,
) -> StepData | None:
    """The data that a kind of check can learn from, if there is any."""
    if not (able := teaches(kind, kinds, traces)).any():
        return None
    data = supply([as_read(applying(kinds, t), t) for t in among(traces, able)], columns)
    return data if extra is None or extra[able].all() else replace(data, extra=extra[able])


def fit_checks(
    trained: Trained,
    new: Sequence[type[Check]],
    traces: Sequence[Trace],
    course: Course,
    supply: Supply,
    extra: np.ndarray | None = None,
) -> Trained:
    """Adds these kinds of check to a detector, each fitted on the traces that suit it."""
    kinds = [*(type(check) for check in trained.checks), *new]
    for kind in new:
        if not kind.needs_fitting():
            trained = trained.with_check(kind())
            continue
        columns = [*kind.reads(course), *course.columns * bool(kind.after)]
        if not (data := lesson(kind, kinds, traces, columns, supply, extra)):
            raise InputError(f"no trace has the labels that the check `{kind.kind}` learns from")
        trained = trained.with_check(kind.fit(data, course))
    return replace(trained, seen=np.union1d(trained.seen, [trace.problem_key for trace in traces]))


def course_of(trained: Trained, seed: int = 0) -> Course:
    """For adding checks to a detector, on problems that it has not seen."""
    settings, classifier = DetectorSettings(layout=trained.origin.layout), trained.classifier
    return Course(settings, trained.origin.blocks, seed, classifier.raw_scores, classifier.columns)


def folds_of(traces: Sequence[Trace], seed: int) -> np.ndarray:
    """`(traces,)`: five folds by problem, alike in sources and errors."""
    rows = [(t.problem_key, t.source, has_error(t) or t.answer_correct is False) for t in traces]
    problems, sources, wrong = zip(*rows, strict=True)
    return assign_folds(problems, sources, wrong, FOLDS, seed)


def apart_from(traces: Sequence[Trace], part: np.ndarray) -> np.ndarray:
    """`(traces,)`: true for those that share no problem with the part under this mask."""
    problems = np.array([trace.problem_key for trace in traces])
    return ~np.isin(problems, problems[part])


def held_out(
    fit: Callable[[np.ndarray], Trained],
    traces: Sequence[Trace],
    parts: Iterable[np.ndarray],
    supply: Supply,
) -> dict[int, Result]:
    """The result of each trace in some part, by its index.

    Args:
        fit: From a mask of the traces that it may see, which share no problem with the part.
        parts: Masks of traces.
    """
    results = dict[int, Result]()
    for part in filter(np.any, parts):
        found = results_from(fit(apart_from(traces, part)), among(traces, part), supply)
        results.update(zip(np.flatnonzero(part).tolist(), found, strict=True))
    return results


def cross_validated(
    fit: Callable[[np.ndarray], Trained], traces: Sequence[Trace], supply: Supply, seed: int
) -> list[Result]:
    """Every trace's result, from the fit that did not see its fold."""
    folds = folds_of(traces, seed)
    results = held_out(fit, traces, (folds == fold for fold in range(FOLDS)), supply)
    return [results[index] for index in range(len(traces))]


def as_outcome(traces: Sequence[Trace], results: Sequence[Result]) -> Outcome:
    """What users would be told, in the form that the metrics take, without blank steps."""
    steps, rows = [], []
    for trace, result in zip(traces, results, strict=True):
        # Benchmarks count an error even if it is mended.
        written, first = trace.written_steps, min((f.step for f in result.findings), default=None)
        steps += [(result.steps[i].p_wrong, result.steps[i].p_step_wrong) for i in written]
        verdict = Label.CLEAN if first is None else written.index(first)
        rows.append((len(written), verdict, trace.without_blanks().label, trace.problem_key))
    lengths, *columns = map(np.array, zip(*rows, strict=True))
    wrong, own = np.transpose(steps)
    return Outcome(Scores(wrong, own, lengths), *columns)
