from dataclasses import replace

import numpy as np
import pytest
import support
from transformers import AutoTokenizer

from georeason_jax import Backbone, InputError, Trace
from georeason_jax.backbone import Review
from georeason_jax.backbone.review import INSTRUCTION
from georeason_jax.backbone.stream import Reader
from georeason_jax.core.data import OFFSETS
from georeason_jax.readouts import Branch, Closing, Each, readout
from georeason_jax.readouts.questions import ABOUT_STEP
from georeason_jax.traces import generated_traces

TRACES = generated_traces(5)
COLUMNS = ["branch@3", "closing@2", "mean@3", "question@3", "reaction@2"]


@pytest.fixture(scope="module")
def backbone(tiny_model):
    return Backbone.load(tiny_model, layout="review")


def test_the_text_under_review(backbone):
    response = "<think>Step 1: Add <s>.</think>\n<tool_response>4</tool_response>\n\nSo 4."
    trace = Trace(
        "Sum?", ["Step 1: Add <s>.", "So 4."], response=response, history=[("system", "Be brief.")]
    )
    [(tokens, spans)], decode = backbone.encode([trace]), backbone.encoder.tokenizer.decode
    assert decode(tokens) == (
        f"<s><|user|>{INSTRUCTION}\n\nBe brief.<|end|><|user|>Sum?<|end|><|bot|>"
        "Add <s>.\n\n<tool_response>4</tool_response>\n\nSo 4.\n\n"
    ).replace("<|end|>", "<|end|>\n")
    assert [decode(tokens[a:b]) for a, b in spans] == ["Sum?", "Add <s>.\n\n", "So 4.\n\n"]
    assert (tokens == 0).sum() == 1
    assert decode(backbone.encoder.branches[ABOUT_STEP]) == ABOUT_STEP.text


@pytest.mark.parametrize(
    ("template", "thinks", "tail"),
    [
        (None, False, "\n\n"),
        ("{{ messages[-1].content }}A:", False, "A:"),
        ("{{ messages[-1].content }}A:", True, "A:<think>\n"),
        ("{{ messages[-1].content }}{{ '<think>\n' }}", True, "<think>\n"),
    ],
)
def test_any_template_gets_the_instruction_and_one_open_thought(tmp_path, template, thinks, tail):
    support.write_tokenizer(tmp_path, template=template)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    tokenizer.add_tokens(["<think>"] * thinks)
    layout = Review(tokenizer)
    assert layout.text_format.startswith(f"{INSTRUCTION}\n\n{{prompt}}{tail}{{step}}")
    [(tokens, _)] = layout.encode([Trace("Sum?", ["4."])])
    assert tokenizer.decode(tokens).removeprefix("<s>") == f"{INSTRUCTION}\n\nSum?{tail}4.\n\n"


@pytest.mark.parametrize("prefix", ["Step {}: ", "**Step {}:** ", "step {}. ", "Step {})\n"])
def test_numbering_the_steps_changes_no_token(backbone, prefix):
    steps = [prefix.format(number) + step for number, step in enumerate(TRACES[0].steps, 1)]
    plain, numbered = backbone.encode([TRACES[0], replace(TRACES[0], steps=steps)])
    assert plain.tokens.tolist() == numbered.tokens.tolist()


def test_packing_and_cutting_a_trace_short_change_nothing(backbone):
    traces = [*TRACES, Trace(TRACES[0].prompt, TRACES[0].steps[:2])]
    together = backbone.extract(traces, COLUMNS)
    for trace, columns in zip(traces, together, strict=True):
        for name, alone in backbone.extract([trace], COLUMNS)[0].items():
            np.testing.assert_allclose(columns[name], alone, atol=1e-4)
    np.testing.assert_allclose(together[-1]["branch@3"], together[0]["branch@3"][:3], atol=1e-4)
    assert np.abs(together[-1]["closing@2"][-1] - together[0]["closing@2"][-1]).max() > 0.01


def test_a_stream_s_branches_are_seen_by_nothing(backbone):
    trace = Trace("Count.", [step for trace in TRACES for step in trace.steps])
    [(tokens, spans)], reader = backbone.encode([trace]), Reader(backbone, COLUMNS)
    rows = [reader.read(tokens[:stop], start) for start, stop in spans[1:]]
    for name, whole in backbone.extract([trace], COLUMNS)[0].items():
        first = -1 if name == "closing@2" else 0
        streamed = [row[name][0] for row in rows[first:]]
        np.testing.assert_allclose(streamed, whole[1:][first:], atol=1e-4)


def test_a_question_is_in_its_own_column_s_key_and_changes_no_other(backbone, tiny_model):
    own = [Branch(3, text='Is "a|b" so?'), Closing(2, text="Done?")]
    assert [readout(each.key) for each in own] == own
    [alone], [both] = (backbone.extract(TRACES[:1], [*COLUMNS, *more]) for more in ([], own))
    for name in COLUMNS:
        np.testing.assert_allclose(both[name], alone[name], atol=1e-4)
    assert np.abs(both[own[0].key] - both["branch@3"]).max() > 0.01
    with pytest.raises(InputError, match="needs the review layout"):
        Backbone.load(tiny_model).extract(TRACES, ["branch@1"])


def test_a_context_and_a_worked_reference_are_read_and_a_final_one_is_not(backbone):
    plain, decode = Trace("Sum?", ["4."]), backbone.encoder.tokenizer.decode
    changes = {"context": ["A.", "B."]}, {"reference": "2 + 2 = 4.\nSo 4."}, {"reference": "4"}, {}
    sourced, worked, final, bare = (
        decode(each.tokens) for each in backbone.encode([replace(plain, **c) for c in changes])
    )
    assert sourced == bare.replace("Sum?", "A.\n\nB.\n\nSum?")
    assert worked.index("Sum?") < worked.index("2 + 2 = 4.") < worked.index("<|bot|>")
    assert final == bare


def test_no_word_of_a_system_prompt_commands_the_template(tmp_path):
    template = "{{ 'off ' if '/no_think' in messages[0].content else 'on ' }}" + support.TEMPLATE
    support.write_tokenizer(tmp_path, template=template)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    [(tokens, _)] = Review(tokenizer).encode([Trace("Q", ["A"], history=[("system", "/no_think")])])
    assert tokenizer.decode(tokens).startswith(f"on <s><|user|>{INSTRUCTION}\n\n/no_think<|end|>")


@pytest.mark.parametrize("layout", ["review", "answer"])
def test_each_token_has_its_state_and_its_characters(tiny_model, layout):
    backbone, trace = Backbone.load(tiny_model, layout=layout), TRACES[0]
    [columns], [encoded] = backbone.extract([trace], [Each(2), "mean@2"]), backbone.encode([trace])
    cuts = np.cumsum(encoded.counts[1:-1, 0], dtype=int)
    states, places = (np.split(columns[name][1:], cuts) for name in ("each@2", OFFSETS))
    np.testing.assert_allclose([s.mean(axis=0) for s in states], columns["mean@2"][1:], atol=1e-5)
    for step, own, (start, stop) in zip(trace.steps, places, encoded.spans[1:], strict=True):
        spelt = [backbone.encoder.tokenizer.decode([t]).strip() for t in encoded.tokens[start:stop]]
        assert [step[max(a, 0) : b].strip() for a, b in own + len(step)] == spelt


def test_random_weights_give_other_states_that_repeat(backbone, tiny_model):
    [both] = backbone.extract(TRACES[:1], ["mean@3", "random/mean@3"])
    [again] = Backbone.load(tiny_model, layout="review").extract(TRACES[:1], ["random/mean@3"])
    np.testing.assert_array_equal(both["random/mean@3"], again["random/mean@3"])
    assert abs(np.corrcoef(both["mean@3"].ravel(), both["random/mean@3"].ravel())[0, 1]) < 0.5
