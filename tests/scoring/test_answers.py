import pytest
import support
from rich.console import Console

from georeason_jax import Detector
from georeason_jax.report.terminal import print_result
from georeason_jax.scoring.answers import gives_no_answer

WRONG = next(t for t in support.marked_traces(40, seed=1) if t.first_error == 1)
RIGHT = [step.replace(" ?????", " ..... 1.").replace(" .....", " ..... 1.") for step in WRONG.steps]


@pytest.fixture(scope="module")
def detector(run):
    return Detector.load(run)


@pytest.mark.parametrize(
    "text",
    [
        "Let me think about this.",
        "I don't know.",
        "I’m sorry, I can’t help with that.",
        "Hmm.",
        "And then we get...",
        "That is a great question!",
        "17 * 20 = 340.\nNext, we need to multiply 17 by 4.",
        "17 * 20 = 340, and 17 * 4 =",
        "So the answer is",
        "The total is 340 +",
    ],
)
def test_replies_that_give_no_answer(text):
    assert gives_no_answer(text)


@pytest.mark.parametrize(
    "text",
    [
        "408",
        "Yes.",
        "Yes, it is",
        "1 / 3 = 0.333...",
        "So we need to buy 7 vans.",
        "No, Tom is not a cat.",
        "I'm not sure, but I think it is 408.",
        "Let me think.\nIt is 408.",
        "So 408.\nLet me check: 408 / 24 = 17.",
        "So 408. Let me know if that helps!",
        "We need $\\boxed{7}$ vans.",
        "So we need to buy 7 vans, and the answer is 7.",
        "```python\nprint(1)\n```",
        "答案是408。",
    ],
)
def test_replies_that_give_one(text):
    assert not gives_no_answer(text)


def test_rank_puts_even_a_wrong_answer_before_none(detector):
    wrong = [*WRONG.steps, "So 12."]
    answers = [
        "",
        "I don't know.",
        wrong,
        "Let me think about this.",
        [" "],
        RIGHT,
        "<think></think>",
    ]
    order = [index for index, _ in detector.rank(WRONG.prompt, answers)]
    assert order[:2] == [5, 2]
    assert order[-3:] == [0, 4, 6]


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
