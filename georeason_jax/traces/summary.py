"""Counts that describe a set of traces."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import Any

from georeason_jax.core.trace import Label, Trace
from georeason_jax.training.folds import has_error, shared_problems


def summarise(traces: Sequence[Trace]) -> dict[str, Any]:
    """Counts over all the traces and, under `sources`, for each source.

    `with_error` includes `error_unlocated`, the traces marked wrong only as a whole. `repeated`
    counts further copies of a prompt and its steps, and `conflicting` the texts whose copies
    disagree on the label. `shared_problems` counts problems found in more than one benchmark.
    Contexts, references, spans and verdicts on final answers are counted where there are any.
    """
    by_source = defaultdict(list)
    labels = defaultdict(set)
    for trace in traces:
        by_source[trace.source].append(trace)
        labels[trace.history, trace.context, trace.prompt, trace.steps].add(trace.label)
    problems = [trace.problem_key for trace in traces]
    shared = shared_problems(problems, [trace.source for trace in traces])
    return {
        **_counts(traces),
        "repeated": len(traces) - len(labels),
        "conflicting": sum(len(found - {Label.UNKNOWN}) > 1 for found in labels.values()),
        "shared_problems": len(set(compress(problems, shared))),
        "sources": {source: _counts(by_source[source]) for source in sorted(by_source)},
    }


def _counts(traces: Sequence[Trace]) -> dict[str, int]:
    optional = {
        "with_context": sum(bool(trace.context) for trace in traces),
        "with_reference": sum(trace.reference is not None for trace in traces),
        "with_spans": sum(trace.wrong_spans is not None for trace in traces),
        "answer_right": sum(bool(trace.answer_correct) for trace in traces),
        "answer_wrong": sum(trace.answer_correct is False for trace in traces),
    }
    return {
        "traces": len(traces),
        "with_error": sum(map(has_error, traces)),
        "error_unlocated": sum(trace.label == Label.SOMEWHERE for trace in traces),
        "clean": sum(trace.label == Label.CLEAN for trace in traces),
        "unlabelled": sum(trace.label == Label.UNKNOWN for trace in traces),
        **{name: count for name, count in optional.items() if count},
        "steps": sum(len(trace.steps) for trace in traces),
        "problems": len({trace.problem_key for trace in traces}),
    }
