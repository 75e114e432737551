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
    assert not re.sub("</?think>", "", outside + text[cursor:]).strip()


@pytest.mark.parametrize(
    "unit", ["\\[", "\\( ", "$a ", '"A. ', "(A. ", " ", ":\n", "\\begin{array}"]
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
