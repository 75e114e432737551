import gc
import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
import support
from safetensors.numpy import load_file, save_file

from georeason_jax import Backbone, InputError, Trace
from georeason_jax.backbone.attention import plan_tiles, row_attention, tiled_attention
from georeason_jax.backbone.decoder import embed, run_block
from georeason_jax.backbone.packing import make_pack, plan_packs
from georeason_jax.backbone.stream import Reader
from georeason_jax.traces import generated_traces

TRACES = generated_traces(9)
ANSWERS = [Trace(TRACES[0].prompt, [TRACES[0].steps[0], *trace.steps]) for trace in TRACES]


@pytest.fixture(scope="module")
def backbone(tiny_model):
    return Backbone.load(tiny_model)


def edited(model, folder, change):
    shutil.copytree(model, folder, dirs_exist_ok=True)
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors")
    return folder


def test_batch_order_and_shared_prefixes_change_nothing(backbone):
    traces = [*TRACES, *ANSWERS, TRACES[0]]
    alone = [backbone.step_states([trace])[0] for trace in traces]
    order = np.random.default_rng(0).permutation(len(traces))
    for index, states in zip(order, backbone.step_states([traces[i] for i in order]), strict=True):
        assert states.shape == (len(traces[index].steps), backbone.width)
        np.testing.assert_allclose(states, alone[index], atol=1e-4)


def test_a_shared_prefix_is_stored_once(backbone):
    encoded = backbone.encode(ANSWERS)
    shared = encoded[0].spans[1, 1]
    used = np.unique(np.concatenate(make_pack(encoded).paths))
    assert len(used) == shared + sum(len(trace.tokens) - shared for trace in encoded)


@pytest.mark.parametrize("budget", [128, 512, 4096])
def test_every_trace_is_packed_once(backbone, budget):
    encoded = backbone.encode([*generated_traces(60), *ANSWERS])
    assert sorted(i for pack in plan_packs(encoded, budget) for i in pack) == list(
        range(len(encoded))
    )


def test_one_expected_pack_leaves_no_weights_behind_and_later_packs_keep_them(backbone, tiny_model):
    def matrices():
        return sum(array.shape == (backbone.width,) * 2 for array in jax.live_arrays())

    expected, sparing = backbone.step_states(TRACES[:1]), Backbone.load(tiny_model)
    gc.collect()
    before = matrices()
    sparing.expect_one_pack()
    np.testing.assert_array_equal(sparing.step_states(TRACES[:1]), expected)
    assert matrices() <= before
    np.testing.assert_array_equal(sparing.step_states(TRACES[:1]), expected)
    assert matrices() >= before + backbone.blocks


def test_only_the_blocks_asked_for_are_read(tiny_model, tmp_path):
    folder = edited(tiny_model, tmp_path, lambda t: t.pop("model.layers.2.mlp.up_proj.weight"))
    assert np.isfinite(Backbone.load(folder).step_states(TRACES, block=2)[0]).all()
    with pytest.raises(InputError, match="no tensor"):
        Backbone.load(folder).step_states(TRACES, block=3)


@pytest.mark.parametrize("window", [None, 19])
def test_the_gpu_layout_gives_the_same_attention(backbone, window):
    pack = make_pack(backbone.encode([*ANSWERS[:3], TRACES[1]]))
    rng, size = np.random.default_rng(0), len(pack.tokens)
    query, key, value = (
        jax.numpy.array(rng.standard_normal((size, heads, 8), "f")) for heads in (6, 2, 2)
    )
    tiled, _ = tiled_attention(
        query, key, value, plan_tiles(pack.ends, pack.positions, size), window
    )
    rows = row_attention(query, key, value, pack.rows(), window, implementation="xla")
    real = np.concatenate(pack.paths)
    np.testing.assert_allclose(rows[real], tiled[real], atol=1e-4)


@pytest.mark.parametrize(
    ("precision", "error"), [("bfloat16", 0.02), ("int8", 0.05), ("float8", 0.2)]
)
def test_lower_precisions_stay_close(backbone, tiny_model, precision, error):
    exact, rough = (
        np.concatenate(b.step_states(TRACES))
        for b in (backbone, Backbone.load(tiny_model, precision=precision))
    )
    assert 1e-5 < np.linalg.norm(rough - exact) / np.linalg.norm(exact) < error


def test_bfloat16_stays_finite_with_large_activations(tiny_model, tmp_path):
    folder = edited(
        tiny_model, tmp_path, lambda t: t["model.layers.0.mlp.down_proj.weight"][3].__imul__(1e7)
    )
    states = np.concatenate(Backbone.load(folder, precision="bfloat16").step_states(TRACES))
    assert np.isfinite(states).all()
    assert np.abs(states).max() > 65504  # Past float16's range.


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
@pytest.mark.parametrize("precision", ["bfloat16", "int8", "float8"])
def test_the_block_lowers_for_accelerators(tiny_model, platform, precision):
    backbone = Backbone.load(tiny_model, precision=precision)
    engine, pack = backbone.jax_engine, make_pack(backbone.encode(TRACES))
    weights, tiles = engine.weights[0], plan_tiles(pack.ends, pack.positions, len(pack.tokens))
    hidden, turn = embed(engine.architecture, *weights.tables(), pack.tokens, pack.positions)
    traced = run_block.trace(engine.architecture, weights.block(0), hidden, turn, tiles)
    assert "dot_general" in traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize("name", ["mean@3", "doubt@2", "numbers", "likelihood"])
def test_a_cached_reader_equals_a_whole_pass_as_its_cache_grows(backbone, name):
    trace = Trace("Count.", [step for trace in generated_traces(10) for step in trace.steps])
    [encoded], reader = backbone.encode([trace]), Reader(backbone, [name])
    assert len(encoded.tokens) > 512
    rows = [reader.read(encoded.tokens[:stop], start)[name][0] for start, stop in encoded.spans[1:]]
    np.testing.assert_allclose(rows, backbone.extract([trace], [name])[0][name][1:], atol=1e-4)


def test_bad_requests_name_the_cause(backbone, tiny_model, tmp_path):
    with pytest.raises(InputError, match=r"trace 'long'.*reads at most 1,024"):
        backbone.step_states([Trace("q", ["x y " * 900], id="long")])
    for block in (0, 4):
        with pytest.raises(InputError, match="has blocks 1 to 3"):
            backbone.step_states(TRACES, block=block)
    with pytest.raises(InputError, match=r"no config\.json"):
        Backbone.load(tmp_path)
    with pytest.raises(InputError, match="cannot load the model"):
        Backbone.load(tmp_path / "absent")
    broken = edited(
        tiny_model, tmp_path, lambda t: t["model.layers.0.mlp.up_proj.weight"].fill(np.nan)
    )
    with pytest.raises(InputError, match=f"{TRACES[0].id}.*not finite"):
        Backbone.load(broken).step_states(TRACES)
    assert Backbone.load(broken).origin.weights != backbone.origin.weights


def test_a_model_s_own_code_does_not_run_unasked(tiny_model, tmp_path):
    shutil.copytree(tiny_model, tmp_path, dirs_exist_ok=True)
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="trust_remote_code"):
        Backbone.load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_the_numerical_parts_load_no_text_library():
    code = (
        "import sys, georeason_jax.theory, georeason_jax.detectors.catalogue;"
        "print({'torch', 'transformers', 'datasets'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True, cwd=support.ROOT).strip()
        == "set()"
    )
