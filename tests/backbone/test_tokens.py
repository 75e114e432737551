import numpy as np
import pytest
import support
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import processors
from transformers import AutoTokenizer

from georeason_jax import Trace
from georeason_jax.backbone.tokens import Encoder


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
