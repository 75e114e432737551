from dataclasses import replace

import numpy as np
import pytest
import support

from georeason_jax import Detector, InputError
from georeason_jax.detectors import recipes

torch = pytest.importorskip("torch")
from transformers import AutoModelForCausalLM, AutoTokenizer  # noqa: E402

from georeason_jax.monitor import Monitor  # noqa: E402

FRESH = support.marked_traces(30, seed=3)
WRONG = next(t for t in FRESH if 0 <= t.label < len(t.steps) - 1)
RIGHT = next(t for t in FRESH if t.first_error is None)


@pytest.fixture(scope="module")
def parts(tiny_model, data_file, tmp_path_factory):
    out = tmp_path_factory.mktemp("monitored")
    words = ["--data", data_file, "--model", tiny_model, "--detectors", "hazard_causal"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recipes, "_WORTH_THE_DEPTH", -np.inf)  # So that it reads logits too.
        assert support.cli("train", *words, *support.QUICK, "--out", out) == 0
    tokenizer = AutoTokenizer.from_pretrained(tiny_model, padding_side="left", pad_token="<|end|>")
    return Detector.load(out), AutoModelForCausalLM.from_pretrained(tiny_model), tokenizer


def write(parts, traces, **options):
    """Makes the model generate these answers, in one batch."""
    _, model, tokenizer = parts
    chats = [[{"role": "user", "content": trace.prompt}] for trace in traces]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    start, end = inputs["input_ids"].shape[1], tokenizer.eos_token_id
    answers = [tokenizer(t.text_and_spans()[0])["input_ids"] + [end] * 999 for t in traces]
    with Monitor(*parts, **options) as monitor:
        output = model.generate(
            **inputs,
            max_new_tokens=900,
            eos_token_id=end,
            pad_token_id=end,
            stopping_criteria=[monitor],
            prefix_allowed_tokens_fn=lambda row, ids: [answers[row][len(ids) - start]],
        )
    return monitor.results(), tokenizer.batch_decode(output[:, start:], skip_special_tokens=True)


def test_it_gives_the_scores_of_a_separate_pass(parts):
    assert "numbers" in parts[0].trained.columns
    traces = [WRONG, RIGHT, replace(RIGHT, steps=["Café → 12.", "€ 13 ?????"])]
    results = write(parts, traces, stop=False)[0]
    for ours, theirs in zip(results, parts[0].score_traces(traces), strict=True):
        assert [step.text for step in ours.steps] == [step.text for step in theirs.steps]
        risks = ([step.p_step_wrong for step in each.steps] for each in (ours, theirs))
        np.testing.assert_allclose(*risks, rtol=1e-2)


def test_it_stops_only_the_answer_that_goes_wrong(parts):
    (wrong, right), (cut, whole) = write(parts, [WRONG, RIGHT])
    assert (wrong.first_error, right.first_error) == (WRONG.first_error, None)
    assert whole == RIGHT.text_and_spans()[0]
    assert WRONG.steps[WRONG.label] in cut
    assert WRONG.steps[WRONG.label + 1] not in cut
    assert not parts[1]._forward_hooks


def test_beams_and_other_models_are_refused(parts, other_model):
    detector, model, tokenizer = parts
    with pytest.raises(InputError, match="without beams"), Monitor(*parts) as monitor:
        model.generate(
            torch.tensor([[5, 6]]), num_beams=2, max_new_tokens=9, stopping_criteria=[monitor]
        )
    with pytest.raises(InputError, match="the detector reads block"):
        Monitor(detector, AutoModelForCausalLM.from_pretrained(other_model), tokenizer)
