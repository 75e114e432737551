"""A detector knows its model by the content of the files, wherever they come from."""

import hashlib
import json
import os
import shutil
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

import huggingface_hub as hub
import pytest

from georeason_jax import Backbone, Detector, InputError
from georeason_jax.backbone import digests, precision
from georeason_jax.scoring.origins import load_backbone

PINNED, MAIN = "a" * 40, "b" * 40


class Hub:
    """Serves folders as commits of one model, into a cache laid out as the real one is."""

    def __init__(self, cache):
        self.cache, self.commits, self.asked = cache, {}, []

    def download(self, _name, revision, allow_patterns, **_):
        self.asked += allow_patterns
        if (commit := revision or MAIN) not in self.commits:
            raise OSError("404 Revision Not Found")
        snapshot = self.cache / "models--some--model" / "snapshots" / commit
        for folder in (snapshot, snapshot.parents[1] / "blobs"):
            folder.mkdir(parents=True, exist_ok=True)
        for path in self.commits[commit].iterdir():
            link = snapshot / path.name
            if any(fnmatch(path.name, each) for each in allow_patterns) and not link.exists():
                name = "sha256" if path.suffix == ".safetensors" else "sha1"
                blob = Path("../../blobs", hashlib.new(name, path.read_bytes()).hexdigest())
                shutil.copy(path, snapshot / blob)
                link.symlink_to(blob)
        return snapshot


@pytest.fixture
def served(tmp_path, monkeypatch):
    served = Hub(tmp_path / "hub")
    monkeypatch.setattr(hub, "snapshot_download", served.download)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(served.cache))
    return served


@pytest.fixture
def origin(served, tiny_model):
    """As recorded on another machine, from a commit that the hub no longer has."""
    served.commits = {PINNED: tiny_model}
    origin = Backbone.load("some/model", revision=PINNED).origin
    served.commits, served.asked = {}, []
    shutil.rmtree(served.cache)
    return origin


def test_a_local_copy_is_accepted_offline_and_keeps_the_name_of_its_stores(origin, tiny_model):
    files = [(tiny_model / name).read_bytes() for name in ("config.json", "model.safetensors")]
    digest = hashlib.sha256(b"".join(hashlib.sha256(each).digest() for each in files))
    assert origin.weights == PINNED
    assert load_backbone(origin, tiny_model).origin.weights == digest.hexdigest()[:40]


@pytest.mark.parametrize(
    "name", ["model.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json"]
)
def test_a_copy_that_differs_in_one_byte_is_refused(origin, served, tiny_model, tmp_path, name):
    served.commits[MAIN] = copy = shutil.copytree(tiny_model, tmp_path / "copy")
    content = (copy / name).read_bytes()
    (copy / name).write_bytes(content + b" " if name.endswith("json") else content[:-1] + b"x")
    for place in (copy, None):
        with pytest.raises(InputError, match="the detector reads some/model"):
            load_backbone(origin, place)


def test_main_stands_in_for_a_lost_commit_and_later_starts_ask_nothing(origin, served, tiny_model):
    served.commits[MAIN] = tiny_model
    assert load_backbone(origin).origin.revision == MAIN
    served.asked.clear()
    assert load_backbone(origin).origin.revision == MAIN
    assert not served.asked


def test_main_never_stands_in_without_a_content_or_for_code(origin, served, tiny_model):
    served.commits[MAIN] = tiny_model
    with pytest.raises(InputError, match="Revision Not Found"):
        load_backbone(replace(origin, content=""))
    with pytest.raises(InputError, match="Revision Not Found"):
        load_backbone(origin, trust_remote_code=True)


def test_a_large_file_is_read_once_and_again_after_an_edit(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_LARGE", 0)
    (path := tmp_path / "weights").write_bytes(b"old")
    first, status = digests.digest_files([path]), path.stat()
    with monkeypatch.context() as patch:
        patch.delattr(hashlib, "file_digest")
        assert digests.digest_files([path]) == first
    while path.stat().st_ctime_ns == status.st_ctime_ns:  # Until the clock has ticked.
        path.write_bytes(b"new")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert digests.digest_files([path]) != first


def test_too_little_memory_is_said_before_the_download(served, tiny_model, tmp_path, monkeypatch):
    served.commits[MAIN] = large = shutil.copytree(tiny_model, tmp_path / "large")
    config = json.loads((large / "config.json").read_text()) | {"intermediate_size": 10_400_000}
    (large / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(precision, "spare_memory", lambda: 1e9)
    trained = Detector.load("small").trained
    origin = replace(trained.origin, model="some/model", revision=MAIN)
    with pytest.raises(InputError, match=r"2\.0 GB more memory.*--detector small"):
        Detector(replace(trained, origin=origin)).score("q", "a")
    assert "*.json" in served.asked
    assert "model*.safetensors" not in served.asked
