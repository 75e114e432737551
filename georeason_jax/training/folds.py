"""Folds and samples that keep every answer to a problem together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label, Trace


class _Problems(NamedTuple):
    """The distinct problems, in an order that the order of the traces does not affect."""

    of_trace: np.ndarray
    size: np.ndarray
    stratum: np.ndarray
    shuffle: np.ndarray


def has_error(trace: Trace) -> bool:
    """Whether the trace is known to be wrong, at a marked step or as a whole."""
    return trace.label >= 0 or trace.label == Label.SOMEWHERE


def assign_folds(
    problems: Sequence[str],
    sources: Sequence[str],
    has_error: Sequence[bool],
    folds: int,
    seed: int,
) -> np.ndarray:
    """Each trace's fold, by problem, stratified by source and by the presence of an error."""
    if folds < 2:
        raise InputError(f"cannot split into {folds} folds; ask for at least 2")
    groups = _group(problems, sources, has_error, seed)
    count = len(groups.size)
    if count < folds:
        raise InputError(
            f"{folds} folds need at least {folds} distinct problems, and the data has {count}; "
            "add traces with other prompts, or use fewer folds"
        )
    # Dealing like cards, with problems of one size together, also evens out the folds' sizes.
    order = np.lexsort((groups.shuffle, groups.size, groups.stratum))
    fold = np.empty(count, dtype=np.int64)
    fold[order] = np.arange(count) % folds
    return fold[groups.of_trace]


def shared_problems(problems: Sequence[str], sources: Sequence[str]) -> np.ndarray:
    """Marks the traces whose problem occurs in several benchmarks (a source up to its slash)."""
    problem = _codes(problems)
    benchmark = _codes([source.partition("/")[0] for source in sources])
    any_one = np.zeros_like(problem)
    any_one[problem] = benchmark
    return np.isin(problem, problem[benchmark != any_one[problem]])


def sample_traces(traces: Sequence[Trace], limit: int, seed: int) -> list[Trace]:
    """At most `limit` traces: a seeded, stratified sample of whole problems.

    The result does not depend on the order of `traces`, and a smaller limit gives a prefix of it.
    """
    return [traces[index] for index in sample_indices(traces, limit, seed)]


def sample_indices(traces: Sequence[Trace], limit: int, seed: int) -> list[int]:
    """Where the traces of `sample_traces` are."""
    if limit < 1:
        raise InputError(f"the limit is {limit}; ask for at least 1 trace")
    if not traces:
        return []
    keys, sources = [t.problem_key for t in traces], [t.source for t in traces]
    groups = _group(keys, sources, [has_error(t) for t in traces], seed)
    # Each stratum is spread evenly over [0, 1], so every prefix holds its share of each.
    position = np.empty(len(groups.size))
    for stratum in np.unique(groups.stratum):
        members = np.flatnonzero(groups.stratum == stratum)
        members = members[np.argsort(groups.shuffle[members])]
        position[members] = (np.arange(len(members)) + 0.5) / len(members)
    order = np.lexsort((groups.shuffle, position))
    taken = np.searchsorted(np.cumsum(groups.size[order]), limit, side="right")
    if taken == 0:
        size = groups.size[order[0]]
        raise InputError(
            f"a sample holds whole problems, and the first drawn has {size} traces; "
            f"raise the limit from {limit}"
        )
    rank = np.argsort(order)[groups.of_trace]
    return sorted(np.flatnonzero(rank < taken).tolist(), key=lambda i: (rank[i], traces[i].id))


def _codes(names: Sequence[str]) -> np.ndarray:
    # `np.unique` would first pad every name to the length of the longest.
    code = {name: index for index, name in enumerate(sorted(set(names)))}
    return np.fromiter((code[name] for name in names), dtype=np.int64, count=len(names))


def _group(
    problems: Sequence[str], sources: Sequence[str], wrong: Sequence[bool], seed: int
) -> _Problems:
    if not len(problems) == len(sources) == len(wrong):
        raise InputError(
            f"got {len(problems)} problems, {len(sources)} sources and {len(wrong)} labels; "
            "give one of each for every trace"
        )
    of_trace = _codes(problems)
    size = np.bincount(of_trace)
    errors = np.bincount(of_trace[np.asarray(wrong, dtype=bool)], minlength=len(size))
    source = np.zeros_like(size)
    np.maximum.at(source, of_trace, _codes(sources))
    # Within a source: problems with only clean answers, with both kinds, with only wrong ones.
    stratum = 3 * source + (errors > 0) + (errors == size)
    return _Problems(of_trace, size, stratum, np.random.default_rng(seed).permutation(len(size)))
