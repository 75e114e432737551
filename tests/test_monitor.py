import shutil
from dataclasses import replace

import numpy as np
import pytest
import support

from georeason_jax import Detector, InputError, Trace
from georeason_jax.detectors import recipes
from georeason_jax.traces import split_steps

torch = pytest.importorskip("torch")
from transformers import AutoModelForCausalLM, AutoTokenizer, CompileConfig  # noqa: E402

from georeason_jax.monitor import Monitor, finished_steps  # noqa: E402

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


def write(parts, traces, generation=None, **options):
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
            **generation or {},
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


@pytest.mark.parametrize(
    ("split", "gap"), [("line", "\n"), ("line", "\n\n"), ("paragraph", "\n\n")]
)
def test_it_stops_one_token_after_the_break_that_ends_a_flagged_step(parts, split, gap):
    steps = [*WRONG.steps[: WRONG.label + 1], "1", "2", "3", "4"]
    [result], [cut] = write(
        parts, [Trace(WRONG.prompt, steps, response=gap.join(steps))], split=split
    )
    assert result.first_error == WRONG.first_error == len(result.steps) - 1
    assert cut in (gap.join(steps[:-4]) + "\n\n", gap.join(steps[:-3]))


BLOCKS = [
    "$$\na = 1\n\nb = 2\n$$",
    "\\[\na = 1\n\nb = 2\n\\]",
    "\\begin{align*}\na &= 1 \\\\\n\nb &= 2\n\\end{align*}",
    "```python\na = 1\n\nb = 2\n```",
    "<tool_call>\n{\n\n}\n</tool_call>",
]


@pytest.mark.parametrize("split", ["line", "paragraph"])
def test_a_finished_step_is_a_step_of_the_whole_text_and_is_known_at_its_break(split):
    rng, pieces = np.random.default_rng(0), [*BLOCKS, "So 1 + 2 = 3.", "It is $5.", "</think>"]
    for _ in range(20):
        text = "".join(p + rng.choice(["\n", "\n\n"]) for p in rng.choice(pieces, 5)) + "\nDone."
        whole = split_steps(text, split)
        for stop in (place + 1 for place, letter in enumerate(text) if letter == "\n"):
            known = finished_steps(text[:stop], split)
            assert known == whole[: len(known)]
            gap = "\n" if split == "line" else "\n\n"
            in_call = text[:stop].count("<tool_call>") > text[:stop].count("</tool_call>")
            assert in_call or len(known) >= sum(text[b:stop].startswith(gap) for _, b in whole)


def test_it_never_stops_inside_display_maths(parts):
    steps = [*WRONG.steps[: WRONG.label], f"\\[\n{WRONG.steps[WRONG.label] * 2}\nx = 1\n\\]", "So."]
    trace = Trace(WRONG.prompt, steps, response="\n".join(steps))
    [result], [cut] = write(parts, [trace], split="line")
    assert result.first_error == WRONG.label
    assert [step.text for step in result.steps] == steps[:-1]
    assert cut == "\n".join(steps[:-1]) + "\nS"


def test_a_model_that_was_compiled_with_a_static_cache_gives_the_same_scores(parts, tiny_model):
    detector, _, tokenizer = parts
    model, config = AutoModelForCausalLM.from_pretrained(tiny_model), CompileConfig()
    # transformers compiles only on accelerators, unless told.
    config.backend, config.mode, config._compile_all_devices = "eager", None, True
    static = {"cache_implementation": "static", "compile_config": config}
    model.generate(torch.tensor([[5, 6]]), max_length=1024, max_time=0.5, **static)
    assert hasattr(model, "_compiled_call")
    [expected], _ = write(parts, [RIGHT])
    for each in (model, torch.compile(model, backend="eager")):
        [found], _ = write((detector, each, tokenizer), [RIGHT], static)
        risks = ([step.p_step_wrong for step in result.steps] for result in (found, expected))
        np.testing.assert_allclose(*risks, rtol=1e-2)


def test_a_copy_of_the_model_in_another_folder_is_watched(parts, tiny_model, tmp_path):
    copy = AutoModelForCausalLM.from_pretrained(shutil.copytree(tiny_model, tmp_path / "copy"))
    assert write((parts[0], copy, parts[2]), [WRONG]) == write(parts, [WRONG])


def test_beams_and_other_models_are_refused(parts, other_model):
    detector, model, tokenizer = parts
    with pytest.raises(InputError, match="without beams"), Monitor(*parts) as monitor:
        model.generate(
            torch.tensor([[5, 6]]), num_beams=2, max_new_tokens=9, stopping_criteria=[monitor]
        )
    with pytest.raises(InputError, match="the detector reads block"):
        Monitor(detector, AutoModelForCausalLM.from_pretrained(other_model), tokenizer)
