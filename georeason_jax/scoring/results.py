"""From a detector's scores to results in the user's own step numbers."""

from collections.abc import Sequence

import numpy as np

from georeason_jax.core.data import StepData
from georeason_jax.core.result import Result, StepResult
from georeason_jax.core.trace import Trace
from georeason_jax.detectors.endings import chance_right, endings
from georeason_jax.metrics import decide
from georeason_jax.scoring.answers import gives_no_answer
from georeason_jax.scoring.saving import Trained


def step_number(trace: Trace, predicted: int) -> int | None:
    """A prediction's index among all of the trace's steps, blank ones included."""
    return None if predicted < 0 else trace.written_steps[predicted]


def make_results(trained: Trained, traces: Sequence[Trace], data: StepData) -> list[Result]:
    """Scores the traces, whose written steps' columns are in `data`."""
    classifier, profile = trained.classifier, trained.profile
    assert profile is not None
    scores = classifier.scores(data)
    places, distances = profile.measure(classifier.view(data))
    right = 1 - scores.peaks()
    if trained.answers is not None:
        right = chance_right(trained.answers, endings(data, scores))
    cuts = np.cumsum(data.lengths)[:-1]
    results = []
    for trace, wrong, risks, path, predicted, unfamiliar, chance in zip(
        traces,
        np.split(scores.wrong, cuts),
        np.split(scores.first, cuts),
        np.split(places, cuts),
        decide(scores, classifier.threshold).tolist(),
        profile.unfamiliar(distances, data.lengths).tolist(),
        right.tolist(),
        strict=True,
    ):
        # A blank step adds no risk, and keeps what the steps before it had.
        so_far, own = np.zeros((2, len(trace.steps)))
        so_far[trace.written_steps], own[trace.written_steps] = wrong, risks
        so_far = np.maximum.accumulate(so_far)
        numbers = np.column_stack([np.diff(so_far, prepend=0), so_far, own]).tolist()
        place = dict(zip(trace.written_steps, map(tuple, path.tolist()), strict=True))
        spans = {} if trace.response is None else dict(enumerate(trace.text_and_spans()[1]))
        steps = tuple(
            StepResult(text, *numbers[index], span=spans.get(index), place=place.get(index))  # type: ignore[misc]
            for index, text in enumerate(trace.steps)
        )
        first_error, p_error = step_number(trace, predicted), steps[-1].p_wrong
        # Above 0 for every real answer, so that one always beats a reply that gives none.
        chance = 0.0 if gives_no_answer("\n".join(trace.steps[-3:])) else max(chance, 1e-9)
        results.append(
            Result(trace.id, trace.prompt, steps, first_error, p_error, unfamiliar, chance)
        )
    return results
