import json
import re

import numpy as np
import pytest
import support
from safetensors.numpy import load_file, save_file
from scipy.special import log_softmax

from georeason_jax import Backbone, InputError, Trace
from georeason_jax.traces import generated_traces

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SIZES = {
    "hidden_size": 48,
    "intermediate_size": 56,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "vocab_size": 2100,  # More than one tile of logits.
    "max_position_embeddings": 2048,
    "pad_token_id": None,
}
ORIGINAL = {"original_max_position_embeddings": 64}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
WINDOW = {"sliding_window": 37, "max_window_layers": 1}
FAMILIES = {
    "llama2": ("llama", {"num_key_value_heads": 6, "attention_bias": True, "mlp_bias": True}),
    "llama3": ("llama", {"rope_parameters": LLAMA3 | ORIGINAL | {"rope_theta": 5e5}}),
    "linear": (
        "llama",
        {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 100.0}},
    ),
    "mistral": ("mistral", {"sliding_window": 37, "head_dim": 16}),
    "qwen2": ("qwen2", WINDOW | {"tie_word_embeddings": True}),
    "qwen2-window": ("qwen2", WINDOW | {"use_sliding_window": True}),
    "qwen3-yarn": (
        "qwen3",
        {
            "head_dim": 16,
            "rope_parameters": {"rope_type": "yarn", "factor": 32.0, "rope_theta": 1e4} | ORIGINAL,
        },
    ),
    "smollm3": ("smollm3", {"no_rope_layers": [1, 0], "bos_token_id": 0, "eos_token_id": 2}),
    "gpt2": ("gpt2", {}),
}
PROBLEMS = generated_traces(12)
LONG = Trace(PROBLEMS[0].prompt, [step for trace in PROBLEMS[:7] for step in trace.steps])
TRACES = [LONG, *PROBLEMS[:3], Trace(LONG.prompt, [LONG.steps[0], "Another way."])]


def random_checkpoint(folder, family, settings):
    torch.manual_seed(0)
    sizes = {
        k: v
        for k, v in SIZES.items()
        if family != "gpt2" or k not in ("intermediate_size", "num_key_value_heads")
    }
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **sizes | settings)
    )
    for name, weight in model.named_parameters():
        weight.data = torch.randn_like(weight) * 0.2 + ("norm" in name or "ln_" in name)
    model.save_pretrained(folder, max_shard_size="200KB")
    support.write_tokenizer(folder)
    return folder


def reference(model, tokenizer, encoded, block):
    """Each column of one trace, by transformers and the definitions."""
    seen = {}
    base = model.base_model
    hook = (base.h if hasattr(base, "h") else base.layers)[block - 1].register_forward_hook(
        lambda _, __, out: seen.update(
            hidden=(out[0] if isinstance(out, tuple) else out)[0].numpy()
        )
    )
    with torch.no_grad(), hook:
        output = model(torch.tensor(encoded.tokens[None]).long(), output_attentions=True)
    logs = output.logits[0].double().log_softmax(-1).numpy()
    own = output.attentions[block - 1][0].diagonal(0, 1, 2).log().sum(0).numpy()
    texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    digits = [i for i, text in enumerate(texts) if re.fullmatch(" ?[0-9]+", text)]
    rows = []
    for start, stop in encoded.spans[1:]:
        states, before = seen["hidden"][start:stop], logs[start - 1 : stop - 1]
        likelihood = before[np.arange(stop - start), encoded.tokens[start:stop]]
        entropy = -(np.exp(before) * before).sum(-1)
        at = [place for place in range(start, stop) if encoded.tokens[place] in digits]
        among = log_softmax(logs[np.array(at, int) - 1][:, digits], axis=1)
        surprise = -among[np.arange(len(at)), [digits.index(t) for t in encoded.tokens[at]]]
        weights = np.exp(surprise) / np.exp(surprise).sum()
        spread = -(np.exp(among) * among).sum()
        rows.append(
            {
                f"mean@{block}": states.mean(0),
                f"last@{block}": states[-1],
                f"spread@{block}": states.std(0),
                f"attention@{block}": [-own[start:stop].mean()],
                f"doubt@{block}": weights @ seen["hidden"][np.array(at, int) - 1],
                f"reaction@{block}": weights @ seen["hidden"][np.array(at, int)],
                "numbers": [surprise.max(initial=0), surprise.sum(), spread, len(at)],
                "likelihood": [likelihood.mean(), likelihood.min(), entropy.mean(), entropy.max()],
            }
        )
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def assert_matches(location, traces, block, skip=()):
    backbone = Backbone.load(location)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        location, dtype=torch.float32, attn_implementation="eager"
    )
    expected = [
        reference(model, backbone.encoder.tokenizer, encoded, block)
        for encoded in backbone.encode(traces)
    ]
    names = [name for name in expected[0] if not name.startswith(skip)]
    for ours, theirs in zip(backbone.extract(traces, names), expected, strict=True):
        for name in names:
            errors = np.linalg.norm(ours[name][1:] - theirs[name], axis=1)
            assert (errors <= 1e-3 * np.linalg.norm(theirs[name], axis=1)).all(), name
    return backbone


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_matches_on_random_sharded_weights(tmp_path, name):
    backbone = assert_matches(random_checkpoint(tmp_path, *FAMILIES[name]), TRACES, block=2)
    assert backbone.jax_engine is not None
    assert len(backbone.source.weight_files()) > 1
    assert len(backbone.encode([LONG])[0].tokens) > 256


@pytest.mark.parametrize("name", ["linear", "llama3", "qwen3-yarn"])
def test_the_older_spelling_of_rope_gives_the_same_model(tmp_path, name):
    path = random_checkpoint(tmp_path, *FAMILIES[name]) / "config.json"
    new, config = Backbone.load(tmp_path).jax_engine.architecture, json.loads(path.read_text())
    rope = config.pop("rope_parameters")
    config |= {
        "rope_theta": rope.pop("rope_theta"),
        "rope_scaling": {"type": rope.pop("rope_type"), **rope},
    }
    path.write_text(json.dumps(config))
    assert Backbone.load(tmp_path).jax_engine.architecture == new


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gemma2", {"head_dim": 8, "final_logit_softcapping": 2.0, "attn_logit_softcapping": None}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}),
    ],
)
def test_anything_else_runs_through_torch_and_says_so(tmp_path, caplog, family, settings):
    backbone = assert_matches(
        random_checkpoint(tmp_path, family, settings), TRACES, 2, skip=("attention",)
    )
    assert backbone.jax_engine is None
    assert caplog.text.count("so PyTorch runs it") == 1
    with pytest.raises(InputError, match="attention@1 needs the JAX decoder"):
        backbone.extract(TRACES, ["attention@1"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "block"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", 30),
        ("HuggingFaceTB/SmolLM2-360M-Instruct", 32),
        ("openai-community/gpt2", 12),
    ],
)
def test_real_weights_match(model, block):
    assert_matches(model, TRACES, block)


@pytest.mark.parametrize(
    ("family", "settings"),
    [FAMILIES["smollm3"], FAMILIES["mistral"], ("gemma2", {"head_dim": 8, "sliding_window": 37})],
)
def test_each_side_branch_equals_a_separate_pass(tmp_path, family, settings):
    backbone = Backbone.load(random_checkpoint(tmp_path, family, settings), layout="review")
    assert (backbone.jax_engine is None) == (family == "gemma2")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    traces, questions = [TRACES[1], TRACES[-1]], backbone.encoder.branches.values()
    questions = dict(zip(("step", "closing"), questions, strict=True))
    found = backbone.extract(traces, ["branch@2", "closing@2", "mean@2", "numbers"])

    def asked(tokens, name):
        ids = torch.tensor(np.r_[tokens, questions[name]][None]).long()
        with torch.no_grad():
            return model(
                ids, output_hidden_states=True, tie_last_hidden_states=False
            ).hidden_states[2][0, -1]

    for ours, encoded in zip(found, backbone.encode(traces), strict=True):
        expected = [asked(encoded.tokens[:stop], "step") for stop in encoded.spans[1:, 1]]
        np.testing.assert_allclose(ours["branch@2"][1:], expected, atol=2e-3)
        np.testing.assert_allclose(
            ours["closing@2"][-1], asked(encoded.tokens, "closing"), atol=2e-3
        )
        if backbone.jax_engine:  # The reference's eager attention would cap Gemma's scores.
            model.set_attn_implementation("eager")
            unasked = reference(model, backbone.encoder.tokenizer, encoded, 2)
            for name in ("mean@2", "numbers"):
                np.testing.assert_allclose(ours[name][1:], unasked[name], atol=2e-3)


def rewritten(folder, change):
    """The checkpoint in one file, with its tensors changed."""
    tensors = {k: v for path in folder.glob("*.safetensors") for k, v in load_file(path).items()}
    for path in folder.glob("model*safetensors*"):
        path.unlink()
    change(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def test_a_stored_head_wins_over_a_tied_config(tmp_path):
    head = {"lm_head.weight": np.random.default_rng(0).standard_normal((2100, 48), "f") / 5}
    folder = random_checkpoint(tmp_path, "llama", {"tie_word_embeddings": True})
    assert_matches(rewritten(folder, lambda tensors: tensors.update(head)), TRACES[1:3], 2)


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_a_checkpoint_with_no_head_gives_states_and_no_likelihoods(tmp_path, family):
    folder = random_checkpoint(tmp_path, family, {"tie_word_embeddings": False, "head_dim": 8})
    expected = Backbone.load(folder).step_states(TRACES[1:2])
    backbone = Backbone.load(rewritten(folder, lambda tensors: tensors.pop("lm_head.weight")))
    np.testing.assert_allclose(backbone.step_states(TRACES[1:2]), expected, atol=1e-5)
    with pytest.raises(InputError, match="head"):
        backbone.extract(TRACES[1:2], ["numbers"])


def test_a_long_sibling_leaves_a_longrope_prefix_alone(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
    rope |= {"rope_theta": 100.0, "original_max_position_embeddings": 256}
    backbone = Backbone.load(random_checkpoint(tmp_path, "llama", {"rope_parameters": rope}))
    assert [len(each.tokens) > 256 for each in backbone.encode([LONG, TRACES[-1]])] == [True, False]
    together = backbone.step_states([TRACES[-1], LONG])
    for ours, trace in zip(together, [TRACES[-1], LONG], strict=True):
        np.testing.assert_allclose(ours, backbone.step_states([trace])[0], atol=1e-4)


@pytest.mark.parametrize("family", ["qwen3", "olmo2"])
def test_attn_factor_scales_yarn_s_gain(tmp_path, family):
    rope = {"rope_type": "yarn", "factor": 32.0, "rope_theta": 1e4} | ORIGINAL
    gains = [{"attn_factor": 0.7}, {"attention_factor": 0.7 * (1 + 0.1 * np.log(32))}, {}]
    ours, stated, plain = (
        Backbone.load(
            random_checkpoint(tmp_path / str(i), family, {"rope_parameters": rope | gain})
        ).step_states(TRACES[1:2])[0]
        for i, gain in enumerate(gains)
    )
    np.testing.assert_allclose(ours, stated, atol=1e-4)
    assert np.abs(ours - plain).max() > 0.01


def test_a_quantised_checkpoint_that_cannot_load_gets_a_remedy(tmp_path):
    path = random_checkpoint(tmp_path, "llama", {}) / "config.json"
    quantised = {"quantization_config": {"quant_method": "gptq", "bits": 4}}
    path.write_text(json.dumps(json.loads(path.read_text()) | quantised))
    with pytest.raises(InputError, match="unquantised"):
        Backbone.load(tmp_path).step_states(TRACES[1:2])


def test_a_multimodal_wrapper_gives_its_text_model_s_states(tmp_path):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
    vision |= {"num_attention_heads": 2, "image_size": 28, "patch_size": 14}
    config = transformers.Gemma3Config(
        text_config=SIZES | {"head_dim": 8}, vision_config=vision, mm_tokens_per_image=4
    )
    model = transformers.Gemma3ForConditionalGeneration(config).eval()
    model.save_pretrained(tmp_path)
    support.write_tokenizer(tmp_path)
    backbone = Backbone.load(tmp_path)
    [(tokens, spans)] = backbone.encode(TRACES[1:2])
    with torch.no_grad():
        hidden = model(torch.tensor(tokens[None]).long(), output_hidden_states=True).hidden_states
    expected = [hidden[1][0, start:stop].mean(0) for start, stop in spans[1:]]
    np.testing.assert_allclose(backbone.step_states(TRACES[1:2], 1)[0], expected, atol=1e-4)
