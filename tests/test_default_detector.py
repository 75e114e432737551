"""The default detector on answers that it never trained on. A model wrote those in `cases`."""

import re
from collections import defaultdict
from difflib import SequenceMatcher

import numpy as np
import pytest
from support import ROOT, cli, read_lines

from georeason_jax import Detector
from georeason_jax.detectors.trials import first_error_f1
from georeason_jax.traces import read_traces

SHARED = ROOT.parent / "shared"
PLAIN, ENDINGS, GROUNDED = (
    read_traces([str(ROOT / "tests" / "cases" / f"{name}.jsonl")])
    for name in ("plain", "endings", "grounded")
)


def large(test):
    return pytest.mark.slow(pytest.mark.large(test))


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not here")
    return str(SHARED / name)


@pytest.fixture(scope="module")
def detector():
    return Detector.load()


def test_no_case_or_example_was_trained_on(detector):
    examples = read_traces([str(path) for path in (ROOT / "examples").glob("*.jsonl")])
    assert not detector.trained.has_seen(PLAIN + ENDINGS + GROUNDED + examples).any()


def test_no_case_restates_a_written_training_problem():
    """A restatement has the same numbers and relations, and much of the wording."""

    def numbers(trace):
        return tuple(sorted(re.findall(r"\d+|[<>=]", trace.prompt)))

    written = read_traces([str(p) for p in (ROOT / "benchmarks" / "data").glob("*.jsonl")])
    by_numbers = defaultdict(set)
    for trace in written:
        by_numbers[numbers(trace)].add(trace.prompt)
    copies = {
        (case.id, other)
        for case in PLAIN + ENDINGS
        for other in by_numbers[numbers(case)]
        if SequenceMatcher(None, case.prompt, other).ratio() > (0.6 if numbers(case) else 0.9)
    }
    assert not copies


def test_it_has_four_checks_and_small_has_one(detector):
    kinds = [check.kind for check in detector.trained.checks]
    assert kinds == ["reasoning", "arithmetic", "answer", "unsupported"]
    assert Detector.load("small").trained.origin.model == "HuggingFaceTB/SmolLM2-360M-Instruct"


# Each floor is the figure in docs/results.md, less a margin for other precisions.
@large
def test_plain_cases(detector):
    results = detector.score_traces(PLAIN)
    assert sum(r.first_error == t.first_error for r, t in zip(results, PLAIN, strict=True)) >= 79


@large
def test_short_answers_that_rest_on_a_source(detector):
    results = detector.score_traces(GROUNDED)
    assert {finding.kind for result in results for finding in result.findings} == {"unsupported"}
    verdicts = zip(results, GROUNDED, strict=True)
    assert sum(bool(r.findings) == bool(t.wrong_spans) for r, t in verdicts) >= 35


@large
def test_right_answers_rank_above_wrong_unfinished_and_evasive_ones(detector):
    # Each problem has three right answers, and then three that are not.
    chances = np.reshape([r.p_answer_correct for r in detector.score_traces(ENDINGS[:60])], (-1, 6))
    assert np.mean(chances[:, :3, None] > chances[:, None, 3:]) > 0.72


@large
def test_real_first_errors(detector):
    traces = read_traces([shared("data/processbench/gsm8k.jsonl")])
    unseen = [
        t for t, seen in zip(traces, detector.trained.has_seen(traces), strict=True) if not seen
    ]
    sample = sorted(unseen, key=lambda trace: trace.problem_key)[:40]
    found = [-1 if r.first_error is None else r.first_error for r in detector.score_traces(sample)]
    assert first_error_f1(np.array(found), np.array([trace.label for trace in sample])) > 0.5


@large
def test_a_false_mending_seldom_wins(capsys):
    path = shared("cases/false_mending.jsonl")
    assert cli("select", path) == 0
    right = {trace.id for trace in read_traces([path]) if trace.first_error is None}
    assert sum(line["id"] in right for line in read_lines(capsys.readouterr().out)) >= 3
