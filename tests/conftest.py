import os
import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

# Tests keep their states out of the user's cache, and still find downloaded models.
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
os.environ.setdefault("HF_HOME", str(_CACHE / "huggingface"))
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(_CACHE / "georeason" / "compiled-tests"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# An accelerator would round its products and sum in any order. Tests of that name their precision.
if find_spec("jax_plugins") or find_spec("libtpu"):
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ.setdefault("XLA_FLAGS", "--xla_gpu_deterministic_ops=true")
_SCRATCH = tempfile.TemporaryDirectory(prefix="georeason-tests-")
os.environ["XDG_CACHE_HOME"] = _SCRATCH.name

import support  # noqa: E402


def pytest_unconfigure():
    _SCRATCH.cleanup()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return support.write_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def other_model(tmp_path_factory):
    return support.write_llama(
        tmp_path_factory.mktemp("other"), seed=1, width=48, blocks=2, words=330
    )


@pytest.fixture(scope="session")
def data_file(tmp_path_factory):
    return support.write_traces(
        tmp_path_factory.mktemp("data") / "traces.jsonl", support.marked_traces(150)
    )


@pytest.fixture(scope="session")
def run(tmp_path_factory, tiny_model, data_file):
    """A finished run with every detector. Tests must not change what it holds."""
    out = tmp_path_factory.mktemp("runs") / "run"
    assert (
        support.cli(
            "train", "--data", data_file, "--model", tiny_model, "--out", out, *support.QUICK
        )
        == 0
    )
    return out


@pytest.fixture(scope="session")
def server(run):
    """The URL of `georeason serve` on that run."""
    with support.serving(run) as (url, _):
        yield url


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no browser is installed")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)
