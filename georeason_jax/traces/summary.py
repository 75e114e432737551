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
    """
    by_source = defaultdict(list)
    labels = defaultdict(set)
    for trace in traces:
        by_source[trace.source].append(trace)
        labels[trace.history, trace.prompt, trace.steps].add(trace.label)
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
    return {
        "traces": len(traces),
        "with_error": sum(map(has_error, traces)),
        "error_unlocated": sum(trace.label == Label.SOMEWHERE for trace in traces),
        "clean": sum(trace.label == Label.CLEAN for trace in traces),
        "unlabelled": sum(trace.label == Label.UNKNOWN for trace in traces),
        "steps": sum(len(trace.steps) for trace in traces),
        "problems": len({trace.problem_key for trace in traces}),
    }
