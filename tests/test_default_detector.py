"""The default detector on short cases that it never trained on. A model wrote and labelled them."""

import numpy as np
import pytest
from support import ROOT

from georeason_jax import Detector
from georeason_jax.traces import read_traces

CASES = read_traces([str(ROOT / "tests" / "cases" / "plain.jsonl")])


def test_no_plain_case_or_example_was_trained_on():
    examples = read_traces([str(ROOT / "examples" / "solutions.jsonl")])
    assert not np.isin(
        [t.problem_key for t in CASES + examples], Detector.load().trained.seen
    ).any()


def test_it_is_the_reviewer_and_the_former_default_is_small():
    assert Detector.load().trained.origin.layout == "review"
    assert Detector.load("small").trained.origin.model == "HuggingFaceTB/SmolLM2-360M-Instruct"


@pytest.mark.slow
@pytest.mark.large
def test_plain_cases():
    results = Detector.load().score_traces(CASES)
    exact = sum(r.first_error == t.first_error for r, t in zip(results, CASES, strict=True))
    assert exact >= 81  # The card's figure, less a margin for other precisions.


@pytest.mark.slow
@pytest.mark.large
def test_right_answers_rank_above_wrong_unfinished_and_evasive_ones():
    traces = read_traces([str(ROOT / "tests" / "cases" / "endings.jsonl")])[:60]
    assert not np.isin([t.problem_key for t in traces], Detector.load().trained.seen).any()
    # Each problem has three right answers, and then three that are not.
    chances = np.reshape(
        [r.p_answer_correct for r in Detector.load().score_traces(traces)], (-1, 6)
    )
    assert np.mean(chances[:, :3, None] > chances[:, None, 3:]) > 0.9
