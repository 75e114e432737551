"""Several devices, several processes, and jobs that are killed."""

import json
import shutil
import socket
import time
from itertools import product

import numpy as np
import pytest
from support import QUICK, cli, finish, marked_traces, read_lines, start, write_traces

from georeason_jax.states.manifest import open_store

pytestmark = pytest.mark.slow

TWO, FOUR = (
    {"XLA_FLAGS": f"--xla_force_host_platform_device_count={n}", "JAX_PLATFORMS": "cpu"}
    for n in (2, 4)
)
CHECKPOINTS = "from georeason_jax.training import loop; loop.CHECKPOINT_SECONDS = 0"
FEW = ["--detectors", "student", "hazard", "entropy", *QUICK]


@pytest.fixture
def train(tiny_model, data_file, tmp_path):
    words = ["train", "--data", data_file, "--model", tiny_model, *FEW]
    return [*words, "--out", tmp_path / "run", "--store", tmp_path / "store"]


def assert_same_run(ours, theirs):
    ours, theirs = (
        json.loads((run / "metrics.json").read_text())["detectors"] for run in (ours, theirs)
    )
    assert len(ours) == 7
    for name, each in ours.items():
        assert each["thresholds"] == pytest.approx(theirs[name]["thresholds"], abs=2e-3), name
        assert each["auroc"] == pytest.approx(theirs[name]["auroc"], abs=2e-3), name


def assert_same_states(ours, theirs):
    assert "likelihood" in ours.columns
    for name, row in product(theirs.columns, theirs.data.rows):
        np.testing.assert_allclose(
            ours.data.read(name, row), theirs.data.read(name, row), atol=1e-4
        )


def test_four_devices_with_a_sharded_model_agree_with_one(run, train, tmp_path):
    finish(start(*train, "--shards", 2, prelude=CHECKPOINTS, **FOUR))
    assert list(tmp_path.glob("run/fold-0/student/checkpoints/*"))
    assert_same_run(tmp_path / "run", run)
    # The checkpoint of four devices, continued on one.
    (tmp_path / "run" / "fold-0" / "student" / "detector.json").unlink()
    process = start(*train)
    assert "damaged" not in process.communicate()[1]
    assert process.returncode == 0
    assert_same_run(tmp_path / "run", run)


def on_hosts(count, *words, **environment):
    """Runs the command as a job of several local processes, and returns their logs."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    environment |= {
        "JAX_COORDINATOR_ADDRESS": address,
        "JAX_COORDINATOR_BIND_ADDRESS": address,
        "JAX_NUM_PROCESSES": count,
        "JAX_PLATFORMS": "cpu",
    }
    processes = [start(*words, JAX_PROCESS_ID=index, **environment) for index in range(count)]
    logs = [process.communicate(timeout=600)[1] for process in processes]
    assert [process.returncode for process in processes] == [0] * count, logs
    return logs


def test_two_processes_share_the_work_and_agree_with_one(run, train, tmp_path):
    logs = on_hosts(2, *train)
    assert all("tokens/s" in log and "fitting" in log for log in logs)
    assert sum(log.count("fitting") for log in logs) == 7
    assert_same_run(tmp_path / "run", run)


def test_a_host_may_finish_long_after_another(tiny_model, data_file, tmp_path):
    late = (
        "import os, time; from georeason_jax.states import extraction as e; wait = e.wait_for_all\n"
        "e.wait_for_all = lambda n: (time.sleep(40 * int(os.environ['JAX_PROCESS_ID'])), wait(n))"
    )
    words = ["extract", "--data", data_file, "--model", tiny_model, "--detectors", "student"]
    on_hosts(2, *words, "--limit", 8, "--out", tmp_path, prelude=late)
    assert len(open_store(tmp_path).traces) == 8


def test_one_copy_of_a_model_spans_two_processes(tiny_model, data_file, tmp_path):
    words = ["extract", "--data", data_file, "--model", tiny_model, "--limit", 30, "--out"]
    on_hosts(2, *words, tmp_path / "spanned", "--shards", 4, **TWO)
    assert cli(*words, tmp_path / "alone") == 0
    assert_same_states(open_store(tmp_path / "spanned"), open_store(tmp_path / "alone"))


@pytest.mark.parametrize(("shards", "parts_each"), [(1, 1), (2, 2)])
def test_two_processes_score_as_one_does(run, tmp_path, shards, parts_each):
    words = ["score", write_traces(tmp_path / "in.jsonl", marked_traces(520, 1)), "--detector", run]
    logs = on_hosts(2, *words, "--shards", shards, "--out", tmp_path / "two")
    assert [log.count("Scored records") for log in logs] == [parts_each] * 2
    assert cli(*words, "--out", tmp_path / "one") == 0
    two, one = (read_lines((tmp_path / n / "scores.jsonl").read_text()) for n in ("two", "one"))
    assert [line["id"] for line in two] == [line["id"] for line in one]
    assert [line["p_error"] for line in two] == pytest.approx([x["p_error"] for x in one], abs=1e-4)


def test_a_job_killed_again_and_again_ends_with_the_same_result(run, train, tmp_path):
    for sign in (
        "store/*/FORMAT",
        "run/run.json",
        "run/fold-0/student/checkpoints/*",
        "run/fold-0/hazard",
    ):
        process, deadline = start(*train, prelude=CHECKPOINTS), time.monotonic() + 300
        while not list(tmp_path.glob(sign)):
            assert process.poll() is None, process.stderr.read()
            assert time.monotonic() < deadline
            time.sleep(0.005)
        process.kill()
        process.communicate()
    assert not (tmp_path / "run" / "metrics.json").exists()
    finish(start(*train))
    assert_same_run(tmp_path / "run", run)


def test_two_jobs_share_a_store(tiny_model, data_file, tmp_path):
    words = ["extract", "--data", data_file, "--model", tiny_model, *FEW, "--out"]
    for process in [start(*words, tmp_path / name) for name in ("shared", "shared", "alone")]:
        finish(process)
    moved = shutil.copytree(tmp_path / "shared", tmp_path / "moved")
    assert_same_states(open_store(moved), open_store(tmp_path / "alone"))
