"""From the checks' opinions to results in the user's own step numbers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from georeason_jax.checks import Check, Opinion
from georeason_jax.checks.check import applying, as_read, by_trace, columns_of_checks
from georeason_jax.core.data import StepData
from georeason_jax.core.result import Finding, Result, StepResult
from georeason_jax.core.trace import Trace
from georeason_jax.scoring.saving import Trained
from georeason_jax.text.finals import matches

# Gives these readouts of these traces, from a model or a store.
Supply = Callable[[Sequence[Trace], Sequence[str]], StepData]


class Plan(NamedTuple):
    """How one trace is judged.

    Attributes:
        read: The trace as the model reads it, which may have a step for each sentence.
    """

    trace: Trace
    checks: tuple[Check, ...]
    read: Trace

    @classmethod
    def of(cls, trained: Trained, trace: Trace) -> "Plan":
        checks = applying(trained.checks, trace)
        return cls(trace, checks, as_read(checks, trace))

    @property
    def wanted(self) -> tuple[Trace, list[str]]:
        """What the model must read for it, and the readouts to take."""
        return self.read, columns_of_checks(self.checks)


def alike(plans: Mapping[int, Plan]) -> Iterator[tuple[dict[int, Plan], list[str]]]:
    """The plans in groups that have the same checks, with the readouts that those need."""
    groups: dict[tuple[str, ...], dict[int, Plan]] = defaultdict(dict)
    for index, plan in plans.items():
        groups[tuple(check.kind for check in plan.checks)][index] = plan
    for group in groups.values():
        yield group, columns_of_checks(group[min(group)].checks)


def results_from(trained: Trained, traces: Sequence[Trace], supply: Supply) -> list[Result]:
    """Each trace's result, from only the readouts that its own checks need."""
    results = dict[int, Result]()
    for group, columns in alike({i: Plan.of(trained, trace) for i, trace in enumerate(traces)}):
        data = supply([plan.read for plan in group.values()], columns)
        results.update(zip(group, judged(trained, group.values(), data), strict=True))
    return [results[index] for index in range(len(traces))]


def make_results(trained: Trained, traces: Sequence[Trace], data: StepData) -> list[Result]:
    """Scores traces whose written steps' columns are in `data`, by the checks that read steps."""
    checks = tuple(check for check in trained.checks if not check.by_sentence)
    return judged(trained, [Plan(trace, checks, trace) for trace in traces], data)


def judged(trained: Trained, group: Iterable[Plan], data: StepData) -> list[Result]:
    """Runs the checks of plans that are alike. `data` has the columns of what the model read."""
    plans = list(group)
    texts = {row: p.read.without_blanks() for row, p in zip(data.rows.tolist(), plans, strict=True)}
    data = replace(data, text=texts.__getitem__).unlabelled()
    opinions: dict[str, list[Opinion]] = {}
    for check in plans[0].checks:
        opinions[check.kind] = check.judge(data, opinions)
    paths, strangers = [None] * len(plans), [False] * len(plans)
    if "reasoning" in opinions and (profile := trained.profile):
        places, distances = profile.measure(trained.classifier.view(data))
        paths = by_trace(places, data.lengths)  # type: ignore[assignment]
        strangers = profile.unfamiliar(distances, data.lengths).tolist()
    return [
        _result(plan, {kind: each[i] for kind, each in opinions.items()}, paths[i], strangers[i])
        for i, plan in enumerate(plans)
    ]


def _result(
    plan: Plan, opinions: dict[str, Opinion], path: np.ndarray | None, unfamiliar: bool
) -> Result:
    trace, spans = plan.trace, plan.trace.text_and_spans()[1]
    pieces = np.array(plan.read.text_and_spans()[1])[plan.read.written_steps]
    owners = np.searchsorted([stop for _, stop in spans], pieces[:, 0], side="right")
    # Any check may be right that a step is wrong. A blank step adds no risk.
    own_right, right_so_far = np.ones((2, len(pieces)))
    mended = max((opinion.mended for opinion in opinions.values()), default=0)
    for opinion in opinions.values():
        if opinion.risks is not None:
            own_right *= 1 - opinion.risks
            standing = np.cumprod(1 - opinion.risks * (np.arange(len(pieces)) >= mended))
            right_so_far *= standing if mended or opinion.so_far is None else 1 - opinion.so_far
    own, so_far = np.ones(len(spans)), np.zeros(len(spans))
    np.multiply.at(own, owners, own_right)
    np.maximum.at(so_far, owners, 1 - right_so_far)
    so_far = np.maximum.accumulate(so_far)
    numbers = np.column_stack([np.diff(so_far, prepend=0), so_far, 1 - own]).tolist()
    place = (
        {} if path is None else dict(zip(owners.tolist(), map(tuple, path.tolist()), strict=True))
    )
    steps = tuple(
        StepResult(text, *numbers[i], span=trace.response and spans[i], place=place.get(i))  # type: ignore[misc, arg-type]
        for i, text in enumerate(trace.steps)
    )
    findings = [
        Finding(
            int(owners[step]),
            tuple((pieces[step, 0] + span).tolist()),
            float(p),
            kind,
            why,
            step < mended,
        )
        for kind, opinion in opinions.items()
        for step, span, p, why in opinion.remarks
    ]
    findings.sort(key=lambda finding: -finding.p)
    first_error = min((each.step for each in findings if not each.mended), default=None)
    p_error = steps[-1].p_wrong
    right = _chance_right(trace, opinions, p_error)
    verdict = first_error, p_error, unfamiliar, right, tuple(findings)
    risks = zip(map(tuple, pieces.tolist()), (1 - own_right).tolist(), strict=True)
    sentences = tuple(risks) if any(check.by_sentence for check in plan.checks) else ()
    return Result(trace.id, trace.prompt, steps, *verdict, sentences)


def _chance_right(trace: Trace, opinions: dict[str, Opinion], p_error: float) -> float:
    if trace.reference and (same := matches(trace.reference, trace.text)) is not None:
        return float(same)
    chances = [opinion.right for opinion in opinions.values() if opinion.right is not None]
    # Above 0, so that any answer beats an empty reply.
    return max(float(np.prod(chances)) if chances else 1 - p_error, 1e-9)


def step_number(trace: Trace, predicted: int) -> int | None:
    """A prediction's index among all of the trace's steps, blank ones included."""
    return None if predicted < 0 else trace.written_steps[predicted]
