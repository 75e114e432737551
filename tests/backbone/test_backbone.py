import gc
import inspect
import json
import shutil
import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pytest
import support
from jax._src.cudnn import fused_attention_stablehlo
from safetensors.numpy import load_file, save_file

from georeason_jax import Backbone, InputError, Trace
from georeason_jax.backbone import decoder
from georeason_jax.backbone.attention import plan_tiles, row_attention, tiled_attention
from georeason_jax.backbone.decoder import run_block
from georeason_jax.backbone.engine import block_for_nvidia
from georeason_jax.backbone.layout import Encoded
from georeason_jax.backbone.linear import apply_linear, make_linear
from georeason_jax.backbone.packing import Grid, make_pack, plan_grids, plan_packs
from georeason_jax.backbone.precision import fastest_on_cpu
from georeason_jax.backbone.stream import Reader
from georeason_jax.readouts import SideBranch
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
    encoded, branches = (
        backbone.encode([*ANSWERS[:3], *TRACES]),
        {SideBranch("step"): np.arange(5, dtype="i")},
    )
    members, grid = next(plan_grids(encoded, 512, 4, branches))
    pack = make_pack([encoded[index] for index in members], branches, grid=grid)
    assert grid.height > 1
    rng, size = np.random.default_rng(0), len(pack.tokens)
    inputs = [jax.numpy.array(rng.standard_normal((size, heads, 8), "f")) for heads in (6, 2, 2)]
    tiled = tiled_attention(*inputs, plan_tiles(pack.ends, pack.positions, size), window)
    rows = row_attention(*inputs, pack.rectangle, window, implementation="xla")
    for ours, theirs in zip(rows, tiled, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_an_accelerator_s_packs_have_one_size_and_give_the_same_states(tiny_model, monkeypatch):
    plain, gridded = (Backbone.load(tiny_model, layout="review") for _ in range(2))
    gridded.pack_tokens, gridded.pack_rows, gridded.jax_engine._cudnn = 4096, 8, True
    monkeypatch.setattr(decoder, "row_attention", partial(row_attention, implementation="xla"))
    traces = [*generated_traces(70), *ANSWERS]
    sizes = {len(pack.tokens) for _, pack in gridded._packs(plain.encode(traces), {})}
    assert sizes == {4096}
    columns = ["mean@3", "branch@2", "closing@3", "doubt@2", "attention@2"]
    for ours, theirs in zip(*(b.extract(traces, columns) for b in (gridded, plain)), strict=True):
        for name in columns:
            np.testing.assert_allclose(ours[name], theirs[name], atol=1e-3)


def test_one_long_trace_among_short_ones_pads_none_of_them():
    traces = [
        Encoded(np.arange(n, dtype="i") + n, np.array([[0, 9], [9, n]])) for n in range(400, 460)
    ]
    traces.append(Encoded(np.zeros(8300, "i"), np.array([[0, 9], [9, 8300]])))
    plans = list(plan_grids(traces, 2048, 8))
    assert [grid[:2] for _, grid in plans] == [(1, 16384), (8, 2048), (8, 2048)]
    assert sorted(index for members, _ in plans for index in members) == list(range(61))


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="cuDNN needs an NVIDIA GPU")
def test_cudnn_gives_the_states_of_the_plain_path(tiny_model):
    fused, plain = (
        Backbone.load(tiny_model, precision="bfloat16", layout="review") for _ in range(2)
    )
    assert fused.jax_engine._cudnn
    plain.jax_engine._cudnn = False
    for name in ("mean@3", "branch@3", "attention@3"):
        ours, theirs = (
            np.concatenate([each[name] for each in b.extract([*TRACES, *ANSWERS], [name])])
            for b in (fused, plain)
        )
        assert np.linalg.norm(ours - theirs) < 0.02 * np.linalg.norm(theirs)


@pytest.mark.parametrize(
    ("precision", "error"), [("bfloat16", 0.02), ("int8", 0.05), ("float8", 0.2)]
)
def test_lower_precisions_stay_close(backbone, tiny_model, precision, error):
    exact, rough = (
        np.concatenate(b.step_states(TRACES))
        for b in (backbone, Backbone.load(tiny_model, precision=precision))
    )
    assert 1e-5 < np.linalg.norm(rough - exact) / np.linalg.norm(exact) < error


def test_an_accelerator_runs_in_bfloat16_unless_jax_is_told_to_be_exact(tiny_model, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with jax.default_matmul_precision("highest"):
        exact = Backbone.load(tiny_model)
    with jax.default_matmul_precision("default"):
        usual = Backbone.load(tiny_model)
        ours = np.concatenate(usual.step_states(TRACES[:2]))
    assert (exact.precision, usual.precision, usual.pack_rows) == ("float32", "bfloat16", 8)
    theirs = np.concatenate(exact.step_states(TRACES[:2]))
    assert 1e-5 < np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) < 0.02


def test_attention_over_many_tiles_is_the_plain_softmax():
    query, key, value = np.random.default_rng(0).standard_normal((3, 2432, 1, 4), "f")
    tiles = plan_tiles(np.full(2432, 2432, "i"), np.arange(2432, dtype="i"), 2432)
    weights = np.tril(np.exp(query[:, 0] @ key[:, 0].T))
    mixed, log_total = jax.jit(tiled_attention)(query, key, value, tiles)
    np.testing.assert_allclose(log_total[:, 0], np.log(weights.sum(axis=1)), atol=1e-4)
    expected = weights @ value[:, 0] / weights.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(mixed[:, 0], expected, atol=1e-4)


def test_bfloat16_stays_finite_with_large_activations(tiny_model, tmp_path):
    folder = edited(
        tiny_model, tmp_path, lambda t: t["model.layers.0.mlp.down_proj.weight"][3].__imul__(1e7)
    )
    states = np.concatenate(Backbone.load(folder, precision="bfloat16").step_states(TRACES))
    assert np.isfinite(states).all()
    assert np.abs(states).max() > 65504  # Past float16's range.


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
@pytest.mark.parametrize("precision", ["bfloat16", "int8", "float8"])
def test_the_block_lowers_for_accelerators(tiny_model, platform, precision, monkeypatch):
    # JAX asks the card for these two before it writes cuDNN's call.
    monkeypatch.setattr(fused_attention_stablehlo, "check_cudnn_version", lambda: 91000)
    monkeypatch.setattr(fused_attention_stablehlo, "check_compute_capability", lambda _: True)
    backbone = Backbone.load(tiny_model, precision=precision)
    grid = Grid(4, 256, [0, 3])
    engine, pack = backbone.jax_engine, make_pack(backbone.encode(TRACES[:2]), grid=grid)
    weights, tiles = engine.weights[0], plan_tiles(pack.ends, pack.positions, len(pack.tokens))
    inputs = engine.architecture, weights.block(0), *weights.embed(pack.tokens, pack.positions)

    def lowered(layout):
        return run_block.trace(*inputs, layout).lower(lowering_platforms=(platform,)).as_text()

    assert "dot_general" in lowered(tiles)
    if platform == "cuda":
        assert "cudnn$fmha" in lowered(pack.rectangle)
        assert block_for_nvidia(*inputs, tiles).hidden.shape == (1024, backbone.width)


@pytest.mark.parametrize("name", ["mean@3", "doubt@2", "numbers", "reaction@2", "likelihood"])
def test_a_cached_reader_equals_a_whole_pass_as_its_cache_grows(backbone, name):
    trace = Trace("Count.", [step for trace in generated_traces(10) for step in trace.steps])
    [encoded], reader = backbone.encode([trace]), Reader(backbone, [name])
    assert len(encoded.tokens) > 512
    rows = [reader.read(encoded.tokens[:b], a)[name][0] for a, b in encoded.spans[1:]]
    np.testing.assert_allclose(rows, backbone.extract([trace], [name])[0][name][1:], atol=1e-4)


def test_forked_readers_share_their_prefix_and_see_nothing_of_each_other(tiny_model):
    backbone, names = Backbone.load(tiny_model, layout="review"), ["mean@3", "branch@2", "numbers"]
    rng, steps = np.random.default_rng(0), [step for trace in TRACES for step in trace.steps]
    beams = [(Reader(backbone, names), [])]
    for _ in range(12):
        place = rng.integers(len(beams))
        reader, path = beams.pop(place) if rng.random() < 0.3 else beams[place]
        reader = reader.fork() if any(reader is each for each, _ in beams) else reader
        trace = Trace("Count.", [*path, rng.choice(steps)])
        [encoded], [whole] = backbone.encode([trace]), backbone.extract([trace], names)
        used = reader._arena.used
        for name, row in reader.read(encoded.tokens, encoded.spans[-1, 0]).items():
            np.testing.assert_allclose(row, whole[name][-1:], atol=1e-4)
        assert not path or reader._arena.used - used <= encoded.counts[-1, 0] + 1
        beams.append((reader, list(trace.steps)))
    assert len({id(reader._arena) for reader, _ in beams}) == 1 < len(beams)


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


def test_rotation_keeps_int8_accurate_beside_a_huge_coordinate():
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((9, 384), "f"), rng.standard_normal((50, 384), "f")
    x[:, 5], weight[:, 5] = 300, 0
    rough, exact = apply_linear(make_linear(weight, "int8"), x), x @ weight.T
    # Rounding as it stands has steps of 300 / 127, and an error of about two thirds.
    assert np.linalg.norm(rough - exact) / np.linalg.norm(exact) < 0.2


def test_a_long_trace_begins_with_the_states_of_its_prefix(tiny_model, tmp_path):
    shutil.copytree(tiny_model, tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "config.json").read_text()) | {"max_position_embeddings": 9000}
    (tmp_path / "config.json").write_text(json.dumps(config))
    steps = [step for trace in generated_traces(40) for step in trace.steps]
    backbone, traces = Backbone.load(tmp_path), [Trace("q", steps), Trace("q", steps[:40])]
    assert [len(each.tokens) > 2048 for each in backbone.encode(traces)] == [True, False]
    long, short = (backbone.step_states([trace])[0] for trace in traces)
    np.testing.assert_allclose(long[:40], short, atol=1e-4)


def test_the_mlp_in_parts_changes_nothing(backbone, monkeypatch):
    weights = backbone.jax_engine.weights[0]
    block, positions = weights.block(0), np.arange(384, dtype=np.int32)
    hidden, cos_sin = weights.embed(positions % 50, positions)
    tiles = plan_tiles(np.full(384, 384), positions, 384)

    def run():
        function = partial(inspect.unwrap(run_block), weights.architecture)
        return jax.jit(function)(block, hidden, cos_sin, tiles).hidden

    whole = run()
    monkeypatch.setattr(decoder, "_CPU_NEURONS", 100 * len(block.up.weight))
    np.testing.assert_allclose(run(), whole, atol=1e-4)


ZEN5, ZEN3 = {"AVX2": True, "AVX512BF16": True}, {"AVX2": True}


@pytest.mark.parametrize(
    ("width", "memory", "features", "version", "expected"),
    [
        (2048, 20e9, ZEN5, (0, 12), "int8"),
        (2048, 20e9, ZEN3, (0, 11), "int8"),
        (2048, 20e9, ZEN5, (0, 10), "bfloat16"),
        (2048, 20e9, ZEN3, (0, 10), "float32"),
        (2048, 8e9, ZEN3, (0, 10), "bfloat16"),
        (2048, 4e9, ZEN5, (0, 10), "int8"),
        (960, 20e9, ZEN5, (0, 12), "bfloat16"),
        (960, 20e9, ZEN3, (0, 12), "float32"),
    ],
)
def test_scoring_takes_the_fastest_precision_that_fits(width, memory, features, version, expected):
    assert fastest_on_cpu(width, 6e9, memory, features, version) == expected
