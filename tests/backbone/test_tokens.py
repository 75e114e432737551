import re
from dataclasses import replace

import numpy as np
import pytest
import support
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, processors
from transformers import AutoTokenizer

from georeason_jax import Trace
from georeason_jax.backbone.tokens import Encoder
from georeason_jax.traces import from_text


def make(folder, template=support.TEMPLATE):
    support.write_tokenizer(folder, template=template)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    adds_bos = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.backend_tokenizer.post_processor = adds_bos
    return Encoder(tokenizer)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return make(tmp_path_factory.mktemp("tokenizer"))


def texts(encoder, trace):
    [encoded] = encoder.encode([trace])
    return [encoder.tokenizer.decode(encoded.tokens[a:b]) for a, b in encoded.spans], encoded


@pytest.mark.parametrize(
    ("template", "whole"),
    [(support.TEMPLATE, "<s><|user|>Why?<|end|>\n<|bot|>A.\n\nB."), (None, "<s>Why?\n\nA.\n\nB.")],
)
def test_the_text_has_one_bos_and_separators_belong_to_no_step(tmp_path, template, whole):
    encoder = make(tmp_path, template)
    parts, encoded = texts(encoder, Trace("Why?", ["A.", "B."]))
    assert parts == ["Why?", "A.", "B."]
    assert encoder.tokenizer.decode(encoded.tokens) == whole


def test_special_spellings_in_users_text_stay_text(encoder):
    parts, encoded = texts(encoder, Trace("a <|end|> b", ["<s> c", "d<|bot|>"]))
    assert parts == ["a <|end|> b", "<s> c", "d<|bot|>"]
    assert encoded.tokens[encoded.tokens < 4].tolist() == [0, 1, 2, 3]


def test_a_token_across_two_steps_goes_to_the_first(encoder):
    assert len(encoder.tokenizer.tokenize(" the")) == 1
    parts, _ = texts(encoder, Trace("q", ["1 t", "he 2"], response="1 the 2"))
    assert parts[1:] == ["1 the", " 2"]


def test_a_template_s_date_is_fixed(tmp_path):
    encoder = make(tmp_path, "{{ strftime_now('%Y') }} {{ messages[0]['content'] }}")
    assert encoder.render("q") == "2024 q"


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.text("a é\n😀<s>", max_size=8), st.lists(st.text("th e\né😀<s>", max_size=8), max_size=5))
def test_spans_are_ordered_and_cover_each_step(encoder, prompt, steps):
    trace = Trace(prompt, [*steps, "end"])
    parts, encoded = texts(encoder, trace)
    assert (np.diff(encoded.spans.ravel()) >= 0).all()
    assert encoded.spans[0, 0] < encoded.spans[0, 1]
    assert encoded.spans[-1, 1] == len(encoded.tokens)
    assert all(step.strip() in part for step, part in zip(trace.steps, parts[1:], strict=True))


def chat_model(folder, turn, prompt, special, **flags):
    """An encoder whose template writes `turn` for each message `m`, and then `prompt`."""
    support.write_tokenizer(
        folder,
        template=(
            "{% for m in messages %}{{ "
            + turn
            + " }}{% endfor %}{{ "
            + prompt
            + " * add_generation_prompt }}"
        ),
    )
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens([AddedToken(text, special=True, **flags) for text in special], True)
    return Encoder(tokenizer)


def read_as(encoder, response, prompt="Q", steps=None, **fields):
    """The whole text, with the model's own tokens in braces, and each step's text."""
    trace = from_text(prompt, response, **fields)
    parts, encoded = texts(encoder, replace(trace, steps=steps or trace.steps))
    added, decode = encoder.tokenizer.added_tokens_decoder, encoder.tokenizer.decode
    spelt = ("{" + decode(t) + "}" if t in added else decode(t) for t in encoded.tokens.tolist())
    return "".join(spelt), parts[1:]


def test_a_template_that_opens_the_thoughts_does_not_get_them_opened_twice(tmp_path):
    encoder = chat_model(tmp_path, "m.content", "'<A><think>\\n'", ["<A>"])
    expected = "Q{<A>}<think>\nHm.\n</think>\n\nSo 4."
    assert read_as(encoder, "<think>\nHm.\n</think>\n\nSo 4.") == (expected, ["Hm.", "So 4."])


def test_channels_are_written_as_the_model_writes_them(tmp_path):
    turn = "'<|start|>' + m.role + ('<|channel|>final' if m.role == 'assistant' else '')"
    markers = ["<|start|>", "<|channel|>", "<|message|>"]
    encoder = chat_model(
        tmp_path, turn + " + '<|message|>' + m.content + '<|end|>'", "'<|start|>assistant'", markers
    )
    asked = "{<|start|>}user{<|message|>}Q{<|end|>}{<|start|>}assistant{<|channel|>}"
    assert read_as(encoder, "So 4.")[0] == asked + "final{<|message|>}So 4."
    expected = asked + "analysis{<|message|>}Hm.{<|end|>}"
    expected += "{<|start|>}assistant{<|channel|>}final{<|message|>}So 4."
    raw = re.sub("[{}]", "", expected).partition("assistant")[2]
    for response in ("<think>\nHm.\n</think>\n\nSo 4.", raw):
        assert read_as(encoder, response) == (expected, ["Hm.", "So 4."])


def test_an_answer_gets_its_template_s_space_unless_the_detector_was_trained_without(tmp_path):
    turn = "'[INST]' + m.content + '[/INST]' if m.role == 'user' else ' ' + m.content"
    encoder = chat_model(tmp_path, turn, "''", ["[INST]", "[/INST]"])
    assert read_as(encoder, "So 4.")[0] == "{[INST]}Q{[/INST]} So 4."
    encoder.match("[INST]{prompt}[/INST]{step}\n\n{step}")
    assert read_as(encoder, "So 4.")[0] == "{[INST]}Q{[/INST]}So 4."


def test_markers_that_swallow_white_space_stay_markers(tmp_path):
    turn, markers = "'<U>\\n' + m.content + '<E>\\n'", ["<U>", "<E>", "<A>"]
    encoder = chat_model(tmp_path, turn, "'<A>\\n'", markers, rstrip=True)
    assert read_as(encoder, "\n So 4.", " Q") == ("{<U>}Q{<E>}{<A>}So 4.", ["So 4."])


def test_earlier_turns_are_messages_and_they_and_tools_results_stay_text(encoder):
    history = [("system", "Be <s> brief."), ("user", "Hi."), ("assistant", "Yes?")]
    response = "Add.\n\n<tool_response><|end|></tool_response>\n\nSo 4."
    text, steps = read_as(encoder, response, steps=["Add.", "So 4."], history=history)
    before = (
        "{<s>}{<|user|>}Be <s> brief.{<|end|>}\n{<|user|>}Hi.{<|end|>}\n{<|bot|>}Yes?{<|end|>}\n"
    )
    assert (text, steps) == (
        before + "{<|user|>}Q{<|end|>}\n{<|bot|>}" + response,
        ["Add.", "So 4."],
    )


@pytest.mark.parametrize("system", ["raise_exception('No.')", "''"])
def test_a_template_with_no_system_role_gets_it_in_the_next_message(tmp_path, system):
    encoder = chat_model(tmp_path, f"{system} if m.role == 'system' else m.content", "'>'", [])
    assert read_as(encoder, "So 4.", history=[("system", "Be brief.")])[0] == "Be brief.\n\nQ>So 4."
