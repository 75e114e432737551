"""A training mix in which neither a trace's source nor its length says whether it is wrong."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from georeason_jax.core.trace import Label, Trace
from georeason_jax.traces import corrupt, generated_traces, has_error, restyle

_GENERATED = 400
_CORRUPTED_PAIRS = 200
_RESTYLED = 0.2
# With slips alone, a detector would learn that a short answer whose sums are true is right.
_MISREAD = 0.5


def _stratum(trace: Trace) -> tuple[str, int, int]:
    """Traces of one stratum are within a factor of about 1.6 in steps and in characters."""
    sizes = len(trace.steps), sum(map(len, trace.steps))
    steps, characters = (int(1.5 * math.log2(size)) for size in sizes)
    return trace.source, steps, characters


def balanced(traces: Sequence[Trace], rng: np.random.Generator) -> list[Trace]:
    """The largest sample with as many clean as wrong traces in every stratum."""
    strata: dict[tuple[str, int, int], tuple[list[Trace], list[Trace]]] = defaultdict(
        lambda: ([], [])
    )
    for index in rng.permutation(len(traces)):
        strata[_stratum(traces[index])][has_error(traces[index])].append(traces[index])
    return [
        trace for both in strata.values() for pair in zip(*both, strict=False) for trace in pair
    ]


def corrupted_pairs(traces: Sequence[Trace], rng: np.random.Generator) -> list[Trace]:
    """The correct part of each trace, beside a copy of it with one wrong result."""
    pairs: list[Trace] = []
    for index in rng.permutation(len(traces)):
        trace = traces[index]
        steps = trace.steps[: trace.first_error]
        if len(steps) < 2 or len(pairs) == 2 * _CORRUPTED_PAIRS:
            continue
        clean = replace(trace, steps=steps, response=None, first_error=None, source="corrupted")
        if wrong := corrupt(clean, rng):
            pairs += [clean, replace(wrong, source="corrupted")]
    return pairs


def mix(traces: Sequence[Trace], seed: int) -> list[Trace]:
    """Balances the given traces and generated ones, corrupts the rest, and restyles some of all."""
    rng = np.random.default_rng(seed)
    given = [trace.without_blanks() for trace in traces if trace.label >= Label.CLEAN]
    kept = balanced(given, rng)
    # Corrupting other problems keeps the sources apart, for leaving each out in turn.
    used = {trace.problem_key for trace in kept}
    kept += corrupted_pairs([trace for trace in given if trace.problem_key not in used], rng)
    kept += balanced(generated_traces(_GENERATED, seed, _MISREAD), rng)
    return [restyle(trace, rng) if rng.random() < _RESTYLED else trace for trace in kept]
