import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from georeason_jax import InputError
from georeason_jax.traces import from_text, split_steps

MODES = ["auto", "paragraph", "line", "sentence"]


def pieces(text, mode="auto"):
    return [text[start:end] for start, end in split_steps(text, mode)]


@pytest.mark.parametrize(
    ("mode", "joint", "steps"),
    [
        ("auto", "\n\n", ["One. Two.\nThree.", "Four."]),
        ("auto", "\r\n \r\n", ["One.\r\nTwo.", "Three."]),
        ("auto", "\n", ["One. Two.", "Three."]),
        ("auto", " ", ["Dr. Lee has 3.5 kg, e.g. rice.", "So x = 5.", "Done!"]),
        ("auto", " ", ["1. Add them.", "2. Halve it."]),
        ("auto", "\n\n", ["### Step 1\n\nAdd them.", "So we have:\n\n7 in all."]),
        ("auto", "\n\n", ["We get\n\n$$\na = 1\n\nb = 2\n$$", "Done."]),
        ("auto", "\n", ["1. Add. Then check.", "2. Halve it."]),
        ("paragraph", "\n\n", ["So:", "```python\na = 1\n\nb = 2\n```", "Done."]),
        ("line", "\n", ["\\[\na\n\\]", "\\begin{align*}\na \\\\[2pt]\nb\n\\end{align*}", "End"]),
        ("line", "\n", ["A stray $$ sign", "and a stray ``` fence", "split as usual"]),
        ("sentence", " ", ["There are 5! ways.", "Take $a. B$ and \\(c. D\\) too."]),
        ("sentence", " ", ["It costs $5.", "He pays $3."]),
        ("sentence", "\n", ["1. Add. Then check.", "- Halve it. Then stop."]),
        ("sentence", " ", ["Café 😀 first.", "Then more."]),
        ("sentence", "", ["你好。", "再见。"]),
        ("auto", " ", ["It is 60 - (7 + 3) + (4 + 2) - (1 + 0) = 55.", "So 55 remain."]),
        ("auto", " ", ["We need x*(9 - 4) + y*(6 - 1) = 10.", "Thus x + y = 2."]),
        ("auto", " ", ["Take f(a, 1) and g(b, 2) and h(c, 3) first.", "Then add."]),
        ("auto", " ", ["One costs $5.", "So two cost 10$."]),
        ("auto", "\n\n", ["It is\n\n\\[ n = 12c \\]\n\nwhere c counts crates.", "So n = 48."]),
        ("auto", "\n\n", ["Two things.", "c = 4\n\nand\n\nb = 5", "So n = 43."]),
        ("auto", "\n\n", ["c = 4.", "Therefore,\n\nb = 5.\n\n∎"]),
        ("auto", "\n\n", ["4 * 12 = 48.", "**So 42 are left.**", "**It is 42**", "Check it."]),
        ("auto", "\n\n", ["**Step 1: Add.**\n\nIt is 5.", "**Final answer**\n\n5"]),
        ("auto", "\n\n", ["Use a ```python block.", "Add.", "```python\na\n\nb\n```"]),
        ("auto", "\n\n", ["Run ```python\na\n\nb.split('```')\n\nc\n```", "Done."]),
        ("auto", "\n\n", ["````\n```py\na\n\n```\n\nb\n````", "Strip `<|im_end|>` too."]),
        ("auto", " ", ["Take 1, 2, ..., 9 in turn.", "Add 1 + 2 + ... + 9.", "So 1, ... 9 work."]),
        ("sentence", " ", ["Take 1,2,...,9 or 1, 2, … , N.", "Then stop."]),
        ("auto", "\n\n", ["Given:\n- x = 0\n- y = 3", "| a = 1 |\n| b = 2 |\n| c = 3 |"]),
        ("auto", "\n\n", ["A line that\nwas wrapped by\nits editor at\nthe margin.", "Done."]),
        ("auto", "\n\n", ["So\n\\[a = 1\\]\n\\[b = 2\\]\n\\[c = 3\\]\n\\[d = 4\\]", "Done."]),
        ("auto", "\n\n", ["```\nx.split('</think>')\n\ny\n```", "Done."]),
    ],
)
def test_cuts_only_between_steps(mode, joint, steps):
    assert pieces(joint.join(steps), mode) == steps


@pytest.mark.parametrize(
    "text",
    [
        "Hm.<think>Add.</think>Five.",
        "Hm.\n\nAdd.</think>Five.",
        "Hm.<think>Add.\n\nFive.",
        "<THINK>\nHm.\nAdd.\n</THINK>\n\nFive.<think>",
    ],
)
def test_keeps_reasoning_inside_and_around_think_tags(text):
    assert pieces(text) == ["Hm.", "Add.", "Five."]


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        (
            "<|channel|>analysis<|message|>It is 48. Five break.<|end|><|start|>assistant"
            "<|channel|>final<|message|>final\n\nSo 43.<|return|>",
            ["It is 48.", "Five break.", "final", "So 43."],
        ),
        ("<think>\nAdd.\n</think>\n<answer>\n43\n</answer>.", ["Add.", "43"]),
        ("Add.\n\nHalve.\n\n<|im_end|>", ["Add.", "Halve."]),
        ("[THINK]Add.[/THINK]Halve.</s>", ["Add.", "Halve."]),
        ("Add.<｜end▁of▁sentence｜>", ["Add."]),
        ("Add.\n\n* * *\n\nHalve.\n\n---", ["Add.", "Halve."]),
        (
            "Go.\n\n1. Add.\n - a\n2. Halve.\n3. Stop.",
            ["Go.", "1. Add.\n - a", "2. Halve.", "3. Stop."],
        ),
        ("A $$ sign.\n\nB.</think>C.\n\n$$1$$", ["A $$ sign.", "B.", "C.", "$$1$$"]),
        ("```\nA.\n\nB.\n</think>\nC.\n\n```\nd\n```", ["```\nA.", "B.", "C.", "```\nd\n```"]),
        ("<tool_call>A.\n\nB.</tool_call>16", ["A.\n\nB.", "16"]),
    ],
)
def test_markers_and_rules_are_no_steps(text, steps):
    assert pieces(text) == steps
    assert from_text("Q", text).text_and_spans()[1] == split_steps(text)


SUMS = ["5 * 3 = 15.", "15 + 4 = 19.", "19 * 2 = 36.", "36 - 3 = 33."]


@pytest.mark.parametrize(
    ("joint", "steps"),
    [
        ("\n", SUMS),
        (" ", SUMS),
        ("\n", [f"${step[:-1]}$" for step in SUMS]),
        ("\n", ["Three fives are 15.", "Four more make 19.", "Twice that is 36."]),
        ("\n", ["- Paris\n  - on the Seine", "- Rome", "- Oslo"]),
        ("\n  ", ["* Paris", "* Rome", "* Oslo"]),
    ],
)
def test_an_opening_or_a_closing_paragraph_merges_nothing(joint, steps):
    body = joint.lstrip("\n") + joint.join(steps)
    assert pieces(f"Sure!\n\n{body}") == ["Sure!", *steps]
    assert pieces(f"{body}\n\nThe answer is 33.") == [*steps, "The answer is 33."]
    assert pieces(f"Sure!\n{joint.join(SUMS)}") == ["Sure!", *SUMS]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "hidden",
    [
        "<tool_response>\nIt is 52.\n\nYes.\n</tool_response>",
        "<|channel|>It is 52<|message|>",
        "<|start|>52<|constrain|>52<|end|>",
        "<|it_is_52|>",
    ],
)
def test_no_text_can_hide_from_the_steps(hidden, mode):
    text = f"Add.\n\n{hidden}\n\nDone."
    assert "".join(pieces(text, mode)).count("52") == hidden.count("52")
    assert from_text("Q", text, mode).text_and_spans()[1] == split_steps(text, mode)


def test_a_long_line_is_cut_at_every_sentence():
    steps = [f"Dr. Lee now has {n}.5 kg of rice." for n in range(400)]
    assert pieces(" ".join(steps), "sentence") == steps


PARTS = [*"aB1.!:$#*é😀。\ud800\"(' \n\r\t", "\n\n", ". ", "$$", "```", "\\[", "\\]", "\\(", "\\)"]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([*PARTS, "<think>", "</think>"]), max_size=40).map("".join),
    st.sampled_from(MODES),
)
def test_offsets_are_ordered_and_lose_nothing(text, mode):
    cursor, outside = 0, ""
    for start, end in split_steps(text, mode):
        assert cursor <= start < end <= len(text)
        assert text[start:end] == text[start:end].strip()
        outside += text[cursor:start]
        cursor = end
    assert not re.sub(r"</?think>|[*.\s]", "", outside + text[cursor:])


@pytest.mark.parametrize(
    "unit",
    [
        *("\\[", "\\( ", "$a ", '"A. ', "(A. ", " ", ":\n", "\\begin{array}", "`", "~"),
        *("a ```b\n", "```a b\n", "<tool_call>", "<tool_response>", "</s> ", "+ 1", "1. a\n\n"),
    ],
)
def test_hostile_text_takes_linear_time(unit):
    text = "a" + unit * (200_000 // len(unit)) + "a"
    started = time.process_time()
    split_steps(text)
    assert time.process_time() - started < 2


def test_from_text_keeps_the_response_and_refuses_bad_input():
    trace = from_text("Q", " One.\n\n\nTwo.", first_error=1, id="a")
    assert trace.text_and_spans() == (" One.\n\n\nTwo.", [(1, 5), (8, 12)])
    assert (trace.first_error, trace.id) == (1, "a")
    for text, mode, message in [
        ("<think></think>", "auto", "no steps"),
        ("a", "word", "split mode"),
        ("a" * 2_000_001, "auto", "characters"),
        ("a\n" * 4097, "line", "4,097 steps"),
    ]:
        with pytest.raises(InputError, match=message):
            from_text("Q", text, mode)
