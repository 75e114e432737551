from collections import Counter
from random import Random

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from georeason_jax import InputError, Trace
from georeason_jax.traces import summarise
from georeason_jax.training.folds import assign_folds, sample_traces, shared_problems

ROWS = st.lists(
    st.tuples(st.integers(0, 25).map(str), st.sampled_from("ab"), st.booleans()), min_size=8
)
QUICK = settings(derandomize=True, max_examples=50, deadline=None, database=None)


def traces_of(rows):
    return [
        Trace(problem, ["step"], 0 if wrong else None, id=str(index), source=source)
        for index, (problem, source, wrong) in enumerate(rows)
    ]


def sorted_rows():
    """Sorted by class, as ProcessBench is."""
    kinds = [("a", True)] * 100 + [("a", False)] * 50 + [("b", True)] * 30 + [("b", False)] * 20
    return [(f"p{index}", *kind) for index, kind in enumerate(kinds)]


@QUICK
@given(ROWS, st.integers(2, 5), st.integers(0, 9))
def test_folds_keep_problems_whole_whatever_the_order(rows, folds, seed):
    assume(len({row[0] for row in rows}) >= folds)
    fold = assign_folds(*zip(*rows, strict=True), folds, seed)
    assert set(fold) == set(range(folds))
    assert len({(row[0], f) for row, f in zip(rows, fold, strict=True)}) == len(
        {r[0] for r in rows}
    )
    order = np.random.default_rng(seed).permutation(len(rows))
    shuffled = assign_folds(*zip(*[rows[i] for i in order], strict=True), folds, seed)
    np.testing.assert_array_equal(shuffled, fold[order])


def test_folds_are_stratified_and_seeded():
    rows = sorted_rows()
    fold = assign_folds(*zip(*rows, strict=True), 5, 0)
    for index in range(5):
        kinds = Counter(rows[i][1:] for i in np.flatnonzero(fold == index))
        assert kinds == {("a", True): 20, ("a", False): 10, ("b", True): 6, ("b", False): 4}
    assert (fold != assign_folds(*zip(*rows, strict=True), 5, 1)).mean() > 0.5


def test_impossible_requests_are_explained():
    with pytest.raises(InputError, match="at least 3 distinct problems"):
        assign_folds(["p", "p", "q"], ["a"] * 3, [True] * 3, 3, 0)
    with pytest.raises(InputError, match="data has 0"):
        assign_folds([], [], [], 2, 0)
    with pytest.raises(InputError, match="one of each"):
        assign_folds(["p", "q"], ["a"], [True] * 2, 2, 0)
    with pytest.raises(InputError, match="raise the limit"):
        sample_traces(traces_of([("p", "a", True)] * 3), 2, 0)


@QUICK
@given(ROWS, st.integers(0, 10), st.integers(0, 9))
def test_samples_are_whole_nested_and_free_of_order(rows, extra, seed):
    traces = traces_of(rows)
    sizes = Counter(trace.prompt for trace in traces)
    limit = max(sizes.values()) + extra
    sample = sample_traces(traces, limit, seed)
    assert 0 < len(sample) <= limit
    assert all(sizes[p] == n for p, n in Counter(trace.prompt for trace in sample).items())
    assert sample_traces(traces, limit + 5, seed)[: len(sample)] == sample
    assert sample_traces(Random(seed).sample(traces, len(traces)), limit, seed) == sample
    assert set(sample_traces(traces, len(traces), seed)) == set(traces)


def test_a_sample_holds_its_share_of_each_stratum():
    traces = traces_of(sorted_rows())
    sample = sample_traces(traces, 20, 0)
    kinds = Counter((trace.source, trace.label) for trace in sample)
    assert kinds == {("a", 0): 10, ("a", -1): 5, ("b", 0): 3, ("b", -1): 2}
    assert set(sample) != set(sample_traces(traces, 20, 1))


def test_problems_are_shared_between_benchmarks_not_their_parts():
    shared = shared_problems(["p", "p", "q", "q", "r"], ["a/x", "a/y", "a/x", "b", "b"])
    assert shared.tolist() == [False, False, True, True, False]


def test_summary_finds_overlap_despite_white_space():
    rows = [("1 + 1", "a", True), ("1+1\n", "b", False), ("1 + 1", "a", False), ("2", "b", True)]
    summary = summarise([*traces_of(rows), Trace("3", ["x", "y"], source="b")])
    sources = summary.pop("sources")
    assert summary == {
        "traces": 5,
        "with_error": 2,
        "error_unlocated": 0,
        "clean": 2,
        "unlabelled": 1,
        "steps": 6,
        "problems": 3,
        "repeated": 1,
        "conflicting": 1,
        "shared_problems": 1,
    }
    assert {name: counts["traces"] for name, counts in sources.items()} == {"a": 2, "b": 3}
    assert summarise([])["traces"] == 0
