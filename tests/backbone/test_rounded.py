import jax
import numpy as np
import pytest

from georeason_jax import Backbone
from georeason_jax.backbone import precision
from georeason_jax.backbone.linear import make_linear
from georeason_jax.backbone.rounded import RoundedWeights
from georeason_jax.traces import generated_traces

LAYER = make_linear(np.random.default_rng(0).standard_normal((96, 128), "f"), "int8")


def was_made(folder):
    """Gets the layer as a new process would, checks it, and says whether it was rounded again."""
    calls, sharding = [], LAYER.weight.sharding
    layer = RoundedWeights(folder).get("0.up", lambda: calls.append(1) or LAYER, sharding)
    jax.tree.map(np.testing.assert_array_equal, layer, LAYER)
    return bool(calls)


@pytest.mark.parametrize("name", ["0.up.weight.npy", "0.up.scale.npy", "0.up.xxh3"])
def test_any_damage_is_noticed_and_mended(tmp_path, name, caplog):
    assert [was_made(tmp_path), was_made(tmp_path)] == [True, False]
    sound = (tmp_path / name).read_bytes()
    places = [0, 12, len(sound) - 1, *np.random.default_rng(0).integers(len(sound), size=5)]
    flipped = [sound[:i] + bytes([sound[i] ^ 1]) + sound[i + 1 :] for i in places]
    for damaged in [b"", sound[:-9], sound[:-4096].ljust(len(sound), b"\0"), *flipped]:
        caplog.clear()
        (tmp_path / name).write_bytes(damaged)
        assert was_made(tmp_path)
        assert "damaged" in caplog.text
        assert (tmp_path / name).read_bytes() == sound


def test_a_copy_without_a_checksum_is_not_trusted(tmp_path):
    np.save(tmp_path / "0.up.weight.npy", np.zeros_like(LAYER.weight))
    np.save(tmp_path / "0.up.scale.npy", LAYER.scale)
    assert [was_made(tmp_path), was_made(tmp_path)] == [True, False]


def test_weights_that_are_kept_on_disk_give_the_same_states(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(precision, "fastest_on_cpu", lambda *_: "int8")

    def states(asked):
        return Backbone.load(tiny_model, precision=asked).step_states(generated_traces(1))[0]

    expected = states("int8")
    np.testing.assert_array_equal(states("fastest"), expected)
    assert len(list(tmp_path.rglob("*.npy"))) == 3 * 7 * 2
    monkeypatch.delattr("georeason_jax.backbone.weights.make_linear")
    np.testing.assert_array_equal(states("fastest"), expected)
