import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label, Trace
from georeason_jax.text import symbolic
from georeason_jax.text.finals import (
    final_answer,
    is_worked,
    marked_by_gold,
    matches,
    same_answer,
    vote_groups,
)

WORKED = "Tea is 2 * 3 = $<<2*3=6>>6\nAdd that answer to the bun: $6 + $1.50 = $7.50\n#### 7.5"
PROSE = "The gym opens at 6 on weekdays. Members may bring 2 guests, who must sign in at the desk."


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("42", "42"),
        (r"2\sqrt{3}", r"2\sqrt{3}"),
        ("New York City", "New York City"),
        (r"So $\boxed{\frac{1}{2}}$.", r"\frac{1}{2}"),
        ("So \\boxed{5}.\nWait, the answer is 4.", "4"),
        ("So \\boxed{5}. Actually, it's 4.", "4"),
        ("So \\boxed{5}. The answer is correct, as 2 + 3 shows.", "5"),
        ("So \\boxed{5}. The answer is not 6.", "5"),
        ("So \\boxed{5}. If the answer is 6, nothing is left.", "5"),
        (r"I get \boxed{1}, or rather \boxed{2}.", "2"),
        (r"The roots are $\boxed{1}$ and $\boxed{2}$.", "1, 2"),
        ("<think>Perhaps \\boxed{3}.</think>\nAnswer: 4", "4"),
        ("Perhaps \\boxed{3}.</think><answer> 4 </answer><|im_end|>", "4"),
        ("**Final Answer**\n\n17", "17"),
        ("**Answer:** B", "B"),
        ("The answer is 12, which is 3 more than 9.", "12"),
        ("#### Step 2\nSo we have 9 left.", "9"),
        (WORKED, "7.5"),
        ("She earns $45 in 3 days.\n\nLet me know if you want 2 more!", "45"),
        ("**Total: $12.40** (with 8% tax)", "12.40"),
        ("Tom earns $45.", "45"),
        ("It is Oslo.", "Oslo"),
        ("No. 91 = 7 * 13.", "No"),
        ("答案是408。", "408"),
        ("", None),
        ("I don't know.", None),
        ("<think>It may be \\boxed{3}, or", None),
        ("<think>It is \\boxed{3}.</think>", None),
        ("3 * 4 = 12, and 12 + 5 =", None),
        ("3 * 4 = 12.\nSo the answer is", None),
        ("3 * 4 = 12.\n\\[\n12 + \\frac{3", None),
    ],
)
def test_the_final_answer(text, answer):
    assert final_answer(text) == answer


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        (r"4\pi", "4π", "4"),
        (r"2\sqrt{3}", "sqrt(12)", "2"),
        ("(3, 4)", r"\left(3,4\right)", "4"),
        ("(3, 4)", "(3.0, 4)", "(4, 3)"),
        ("1, 6", "x = 6 or x = 1", "6"),
        (r"1 \pm \sqrt{2}", r"1 - \sqrt2, 1 + \sqrt2", r"1 + \sqrt2"),
        (r"3\frac{1}{4}", "3 1/4", "31/4"),
        ("15{,}000", "$15,000.00", "15"),
        ("2.5e-9", r"2.5 \times 10^{-9}", "2.6e-9"),
        ("1/3", "0.333333", "0.3"),
        ("25%", "0.25", "2.5"),
        ("2000000", "2 million", "2"),
        ("5 m", "5 metres", "5 cm"),
        ("5 mW", "5", "5 MW"),
        ("2", "two", "2k"),
        ("18", r"18 \text{ apples}", "18 or 19"),
        (r"\text{(B)}", "B: tin", "B or C"),
        ("tin", "(B) tin", "(A) neon"),
        ("no", "False", "on"),
        ("The Hague", "the hague", "Hague or Delft"),
        ("x^2 - 1", "(x-1)(x+1)", "x^2 + 1"),
        ("x + y - 4 = 0", "x + y = 4", "0"),
    ],
)
def test_an_answer_matches_however_it_is_written_and_only_as_a_whole(gold, right, wrong):
    assert (same_answer(gold, right), same_answer(gold, wrong)) == (True, False)
    assert matches(gold, f"The answer is {right}.")
    assert matches(gold, f"So $\\boxed{{{wrong}}}$.") is False


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(-(10**7), 10**7), st.sampled_from([1, 2, 4, 5, 8]), st.integers(-1, 1))
def test_numbers_compare_as_fractions_do(top, bottom, change):
    value = Fraction(top + change, bottom)
    forms = [str(value), f"{float(value):,}", f"{float(value):.12e}"]
    assert [matches(f"{top}/{bottom}", f"Answer: {each}") for each in forms] == [not change] * 3


@pytest.mark.parametrize(
    ("reference", "response", "verdict"),
    [
        (WORKED, "It costs $7.50.", True),
        (WORKED, "It costs $6.", False),
        ("2 * 3 = 6, so she has 6 pens.", "Answer: 6", True),
        ("The capital is Oslo.", "Oslo", True),
        ("Oslo", "Oslo is the capital of Norway.", True),
        ("Oslo", "It is Bergen, not Oslo.", False),
        ("Oslo", "It is Oslo or Bergen.", False),
        ("18", "Yes, she has 18.", True),
        ("yes", "Yes, she has 18.", True),
        ("4", "The answer is 4 or 5.", False),
        ("5", "The answer is 4. Or maybe 5.", False),
        ("4", "The answer is 4. Or maybe 5.", False),
        ("5", "It is either 4 or 5.", False),
        ("5", r"\boxed{4} or \boxed{5}", False),
        ("4", r"$\boxed{4}$, or perhaps 5.", False),
        ("0.5", "The answer is 1/2 or 0.5.", True),
        ("4", "I don't know.", False),
        (PROSE, "2", None),
        (f"Answer: {PROSE}", "6", None),
        ("", "2", None),
    ],
)
def test_a_response_against_a_reference(reference, response, verdict):
    assert matches(reference, response) is verdict


def test_which_references_are_worked():
    assert all(map(is_worked, [WORKED, PROSE, r"Halve 8 to get \boxed{4}."]))
    assert not any(map(is_worked, ["4", r"$\boxed{4}$", "The answer is B.", "#### 4", "Oslo", ""]))


def test_votes():
    texts = ["It is 1/2.", "Hmm.", "Answer: B", r"\boxed{0.5}", "The answer is (B) tin.", "Hmm."]
    assert vote_groups(texts) == [0, None, 1, 0, 1, None]


@pytest.mark.parametrize(
    ("gold", "answer", "right"),
    [
        (3.0, "3", True),
        (0, "3", False),
        (True, "yes", True),
        (["2,4"], "4, 2", True),
        (np.array([2, 4]), "4", False),
        (["NYC", "New York"], "New York", True),
        *((gold, "3", None) for gold in (None, float("nan"), np.float32("nan"), " ", [], PROSE)),
    ],
)
def test_a_gold_marks_a_trace(gold, answer, right):
    trace = marked_by_gold(Trace("q", [f"Answer: {answer}"]), gold)
    label = {True: Label.CLEAN, False: Label.SOMEWHERE, None: Label.UNKNOWN}[right]
    assert (trace.answer_correct, trace.label) == (right, label)


def test_a_gold_keeps_a_step_label_and_refuses_a_record():
    trace = marked_by_gold(Trace("q", ["Answer: 3"], first_error=0), 3)
    assert (trace.answer_correct, trace.first_error) == (True, 0)
    with pytest.raises(InputError, match="name one"):
        marked_by_gold(Trace("q", ["3"]), {"text": "3"})


def test_plain_answers_and_towers_need_no_math_verify(monkeypatch):
    monkeypatch.setattr(symbolic, "_worker", None)
    for gold, answer in [("7", "8"), ("B", "C"), ("Oslo", "Bern"), ("7", "10^{10^{10}}")]:
        assert not same_answer(gold, answer)
        assert same_answer(answer, answer)


@pytest.mark.parametrize(
    "piece", ["\\boxed{", "$", "\\(", "answer is ", "1,", " ", "**", "<think>", "(a", "#", "\n"]
)
def test_long_junk_takes_little_time(piece):
    start = time.process_time()
    assert not matches("7", "x" + piece * (100_000 // len(piece)) + "x")
    assert time.process_time() - start < 1


@pytest.mark.slow
def test_a_slow_comparison_ends_in_any_thread_and_spoils_no_other(monkeypatch):
    monkeypatch.setattr(symbolic, "SECONDS", 1.0)
    pairs = [("7", "(9!)^{9!}!"), (r"\sqrt{8}", r"2\sqrt{2}"), (r"\sqrt{8}", "2")]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(same_answer, *zip(*pairs, strict=True))) == [False, True, False]


@pytest.mark.slow
def test_formulas_compare_in_a_spawned_daemon():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(same_answer, (r"\sqrt{18}", r"3\sqrt{2}"))


@pytest.mark.slow
def test_importing_loads_no_sympy():
    code = "import sys, georeason_jax.text.finals; sys.exit('sympy' in sys.modules)"
    assert subprocess.run([sys.executable, "-W", "error", "-c", code]).returncode == 0
