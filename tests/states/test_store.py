import errno
import os
import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import support

from georeason_jax import Backbone, InputError
from georeason_jax.states import extraction
from georeason_jax.states.extraction import extract
from georeason_jax.states.manifest import open_store, write_manifest
from georeason_jax.traces import generated_traces

TRACES, COLUMNS = generated_traces(40), ["mean@2", "likelihood"]


@pytest.fixture(scope="module")
def backbone(tiny_model):
    return Backbone.load(tiny_model)


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(extraction, "SHARD_BYTES", 6000)


def work(backbone, root, traces=TRACES, columns=COLUMNS):
    """Extracts, checks the result against the model, and returns the tokens computed."""
    totals = [0]
    data = extract(backbone, traces, columns, root, lambda _, total: totals.append(total)).data
    for row, expected in enumerate(backbone.extract(traces, columns)):
        for name in columns:
            np.testing.assert_allclose(data.read(name, row), expected[name], atol=1e-4)
    return totals[-1]


def test_a_second_run_computes_only_what_is_new(backbone, tmp_path):
    first = work(backbone, tmp_path, TRACES[:30])
    assert work(backbone, tmp_path, TRACES[:30]) == 0
    assert work(backbone, tmp_path, [replace(TRACES[0], id="new name", first_error=0)]) == 0
    assert 0 < work(backbone, tmp_path) < first


def test_the_key_holds_weights_precision_block_pooling_tokens_and_spans(
    backbone, tiny_model, other_model, tmp_path
):
    trace = TRACES[0]
    merged = replace(trace, steps=["\n\n".join(trace.steps)], first_error=None)
    assert work(backbone, tmp_path, [trace])
    for model, one, name in [
        (Backbone.load(other_model), trace, "mean@2"),
        (Backbone.load(tiny_model, precision="bfloat16"), trace, "mean@2"),
        (backbone, trace, "mean@1"),
        (backbone, trace, "last@2"),
        (backbone, replace(trace, prompt="Other."), "mean@2"),
        (backbone, merged, "mean@2"),
    ]:
        assert work(model, tmp_path, [one], [name]) > 0


def test_a_full_disk_leaves_whole_shards_and_the_run_continues(backbone, tmp_path, monkeypatch):
    whole, calls = work(backbone, tmp_path / "whole"), iter(range(100))

    def fsync(_):
        if next(calls) >= 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*safetensors"):
        patch.setattr(os, "fsync", fsync)
        extract(backbone, TRACES, COLUMNS, tmp_path / "full")
    assert not list(tmp_path.rglob("*.tmp"))
    assert 0 < work(backbone, tmp_path / "full") < whole


def test_shards_are_as_readable_as_any_new_file(backbone, tmp_path):
    work(backbone, tmp_path)
    (tmp_path / "plain").touch()
    modes = {path.stat().st_mode for path in tmp_path.rglob("*.safetensors")}
    assert modes == {(tmp_path / "plain").stat().st_mode}


@pytest.mark.parametrize("place", [0, 20, 150, 0.3, 0.7, -1, "cut", "empty"])
def test_a_damaged_shard_is_made_again(backbone, tmp_path, place):
    whole = work(backbone, tmp_path)
    path = max(tmp_path.rglob("*.safetensors"), key=lambda p: p.stat().st_size)
    content = bytearray(path.read_bytes())
    if isinstance(place, str):
        content = content[: len(content) // 2 * (place == "cut")]
    else:
        content[int(place * len(content)) if isinstance(place, float) else place] ^= 0x5A
    path.write_bytes(content)
    assert work(backbone, tmp_path) < whole
    assert work(backbone, tmp_path) == 0


def test_a_store_opens_without_the_model_and_takes_new_labels(backbone, tmp_path):
    states = extract(backbone, TRACES, COLUMNS, tmp_path)
    write_manifest(tmp_path, states)
    assert list(open_store(tmp_path).traces) == TRACES
    opened = open_store(tmp_path, [replace(TRACES[7], first_error=1)])
    assert opened.data.labels.tolist() == [1]
    np.testing.assert_array_equal(opened.data.read("mean@2", 0), states.data.read("mean@2", 7))
    with pytest.raises(InputError, match="extract it first"):
        open_store(tmp_path, generated_traces(1, seed=5))


@pytest.mark.parametrize("place", [0, 0.5, -9])
@pytest.mark.parametrize("released", [False, True])
def test_a_changed_manifest_is_refused(backbone, tmp_path, place, released):
    if released:
        shutil.copytree(support.ROOT / "tests/fixtures/format1/store", tmp_path, dirs_exist_ok=True)
    else:
        write_manifest(tmp_path, extract(backbone, TRACES, COLUMNS, tmp_path))
    [path] = tmp_path.glob("manifests/*")
    content = bytearray(path.read_bytes())
    content[int(place * len(content)) if place == 0.5 else place] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        open_store(tmp_path)


def test_conversations_that_end_alike_keep_their_own_states(backbone, tmp_path):
    traces = [
        replace(TRACES[0], id=text, history=[("system", text)]) for text in ("Add.", "Halve.")
    ]
    write_manifest(tmp_path, extract(backbone, traces, COLUMNS, tmp_path))
    data = open_store(tmp_path, traces).data
    for row, expected in enumerate(backbone.extract(traces, COLUMNS)):
        np.testing.assert_allclose(data.read("mean@2", row), expected["mean@2"], atol=1e-4)
    assert np.abs(data.read("mean@2", 0) - data.read("mean@2", 1)).max() > 0.01


def test_manifests_add_up_and_offer_the_columns_that_all_traces_have(backbone, tmp_path):
    for traces, columns in ((TRACES[:20], COLUMNS), (TRACES[10:], COLUMNS[:1])):
        write_manifest(tmp_path, extract(backbone, traces, columns, tmp_path))
    both = open_store(tmp_path)
    assert (set(both.traces), len(both.traces), both.columns) == (set(TRACES), 40, COLUMNS[:1])
    assert open_store(tmp_path, TRACES[5:15]).columns == sorted(COLUMNS)


def test_an_open_store_holds_no_text(backbone, tmp_path):
    traces = [
        replace(t, id=f"{t.id}-{i}", problem=i * 50_000) for t in TRACES for i in "abcdefghij"
    ]
    write_manifest(tmp_path, extract(backbone, traces, COLUMNS, tmp_path))
    tracemalloc.start()
    states = open_store(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4_000_000  # A fifth of the text.
    assert list(states.traces) == traces


def test_a_later_format_is_refused(backbone, tmp_path):
    work(backbone, tmp_path)
    next(tmp_path.rglob("FORMAT")).write_text("2")
    with pytest.raises(InputError, match="upgrade"):
        work(backbone, tmp_path)
