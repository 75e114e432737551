"""`georeason outcomes`: gives a detector a head for the final answer, and measures it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from georeason_jax.checks import Answer
from georeason_jax.commands.arguments import DataSettings
from georeason_jax.commands.inputs import load_traces, supply_for, unseen
from georeason_jax.commands.scorecards import Pairs, answer_table
from georeason_jax.commands.select import Candidate, accuracies, question_key
from georeason_jax.commands.study import among, course_of, cross_validated, fit_checks
from georeason_jax.core.trace import Label
from georeason_jax.detectors.roles import require_both_classes
from georeason_jax.report.tables import Table
from georeason_jax.scoring.saving import Trained, check_free, save_trained


def learn_outcomes(trained: Trained, settings: DataSettings, out: Path) -> list[Table]:
    """Saves the detector with the new check. Returns its results on held-out problems.

    Problems that the detector trained on are left out, since their step risks are too good.
    """
    check_free(out)
    # A reference would give the outcome away.
    marked = [replace(t, answer_correct=t.outcome, reference=None) for t in load_traces(settings)]
    traces = unseen(marked, trained)[0]
    labels = np.where(
        [bool(trace.answer_correct) for trace in traces], Label.CLEAN, Label.SOMEWHERE
    )
    require_both_classes(labels, ", ".join(settings.data))
    supply, course = supply_for(trained.origin, settings), course_of(trained, settings.seed)

    def fit(seen: np.ndarray) -> Trained:
        return fit_checks(trained, [Answer], among(traces, seen), course, supply)

    save_trained(fit(np.ones(len(traces), bool)), out)
    pairs = list(zip(traces, cross_validated(fit, traces, supply, settings.seed), strict=True))
    return [answer_table(pairs, "Five folds by problem."), *_picks(pairs)]


def _picks(pairs: Pairs) -> Iterator[Table]:
    sources: dict[str, dict[bytes, list[Candidate]]] = defaultdict(lambda: defaultdict(list))
    for trace, result in pairs:
        candidate = Candidate.of(trace, result.p_answer_correct, {})
        sources[trace.source][question_key(trace)].append(candidate)
    for source, problems in sorted(sources.items()):
        if table := accuracies(each for each in problems.values() if len(each) > 1):
            yield replace(table, title=f"{source}: {table.title.lower()}")
