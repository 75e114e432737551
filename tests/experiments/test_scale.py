"""Several devices, several processes, and jobs that are killed."""

import json
import shutil
import socket
import time

import numpy as np
import pytest
from support import QUICK, finish, start

from georeason_jax.states.manifest import open_store

pytestmark = pytest.mark.slow

FOUR = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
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


def test_four_devices_with_a_sharded_model_agree_with_one(run, train, tmp_path):
    finish(start(*train, "--shards", 2, **FOUR))
    assert_same_run(tmp_path / "run", run)
    # The checkpoint of four devices, continued on one.
    (tmp_path / "run" / "fold-0" / "student" / "detector.json").unlink()
    process = start(*train)
    assert "damaged" not in process.communicate()[1]
    assert process.returncode == 0
    assert_same_run(tmp_path / "run", run)


def test_two_processes_share_the_work_and_agree_with_one(run, train, tmp_path):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    cluster = {
        "JAX_COORDINATOR_ADDRESS": address,
        "JAX_COORDINATOR_BIND_ADDRESS": address,
        "JAX_NUM_PROCESSES": 2,
    }
    processes = [start(*train, JAX_PROCESS_ID=index, **cluster) for index in range(2)]
    logs = [process.communicate(timeout=600)[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], logs
    assert all("tokens/s" in log and "fitting" in log for log in logs)
    assert sum(log.count("fitting") for log in logs) == 7
    assert_same_run(tmp_path / "run", run)


def test_a_job_killed_again_and_again_ends_with_the_same_result(run, train, tmp_path):
    for sign in (
        "store/*/FORMAT",
        "run/run.json",
        "run/fold-0/student/checkpoints/*",
        "run/fold-0/hazard",
    ):
        process, deadline = start(*train), time.monotonic() + 300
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
    shared, alone = (
        open_store(shutil.copytree(tmp_path / n, tmp_path / f"{n}-moved")).data
        for n in ("shared", "alone")
    )
    for row in range(150):
        np.testing.assert_allclose(shared.read("mean@3", row), alone.read("mean@3", row), atol=1e-5)
