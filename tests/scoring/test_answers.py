import numpy as np
import pytest
import support
from rich.console import Console

from georeason_jax import Detector
from georeason_jax.report.terminal import print_result

WRONG = next(t for t in support.marked_traces(40, seed=1) if t.first_error == 1)
RIGHT = [step.replace(" ?????", " ..... 1.").replace(" .....", " ..... 1.") for step in WRONG.steps]


@pytest.fixture(scope="module")
def detector(run):
    return Detector.load(run)


def test_rank_puts_a_right_answer_first_and_empty_ones_last(detector):
    answers = ["", [*WRONG.steps, "So 12."], [" "], RIGHT, "<think></think>"]
    assert [index for index, _ in detector.rank(WRONG.prompt, answers)] == [3, 1, 0, 2, 4]


@pytest.mark.parametrize("reference", ["12", "Half of 24 is 12.\n#### 12"])
def test_a_reference_settles_the_final_answer_and_proves_an_error(detector, reference):
    right, wrong, unaided = (
        detector.score(WRONG.prompt, [*RIGHT, f"..... The answer is {n}."], reference=given)
        for n, given in ((12, reference), (13, reference), (13, None))
    )
    assert (right.p_answer_correct, wrong.p_answer_correct) == (1, 0)
    assert right.p_error < unaided.p_error < 0.5 < 0.99 < wrong.p_error
    assert (right.first_error, unaided.first_error) == (None, None)
    assert wrong.first_error == np.argmax([step.p_first_error for step in unaided.steps])
    assert all(step.p_first_error <= step.p_step_wrong + 1e-6 for step in wrong.steps)


def test_a_finding_names_the_flagged_step_s_characters(detector):
    text = "  " + "\n\n\n".join(WRONG.steps)
    [finding] = (result := detector.score(WRONG.prompt, text)).findings
    assert (finding.kind, finding.step, result.first_error) == ("reasoning", 1, 1)
    assert text[slice(*finding.span)] == WRONG.steps[1]
    assert finding.p == pytest.approx(result.p_error)


def test_each_step_has_its_span_and_a_risk_that_outlasts_an_earlier_error(detector):
    steps = [*WRONG.steps[:2], WRONG.steps[0], WRONG.steps[1]]
    text = "  " + "\n\n\n".join(steps)
    result = detector.score(WRONG.prompt, text)
    assert [text[slice(*step.span)] for step in result.steps] == steps
    assert [step.p_step_wrong > 0.5 for step in result.steps] == [False, True, False, True]
    assert result.steps[3].p_first_error < 0.2
    assert detector.score(WRONG.prompt, steps).steps[0].span is None


def test_a_long_trace_prints_its_riskiest_steps(detector):
    result = detector.score("q", ["a ....."] * 50 + ["a ?????"] + ["a ....."] * 20)
    with (console := Console(width=100)).capture() as capture:
        print_result(result, console)
    assert "?????" in capture.get()
    assert len(capture.get().splitlines()) < 35
