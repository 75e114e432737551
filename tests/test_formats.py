"""What users stored opens in every later version. Never regenerate these fixtures."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import cli, read_lines

from georeason_jax import Detector
from georeason_jax.core.data import StepData
from georeason_jax.scoring.results import make_results
from georeason_jax.states.manifest import open_store

FORMAT1 = Path(__file__).parent / "fixtures" / "format1"
FORMAT2 = FORMAT1.with_name("format2")


@pytest.fixture
def run(tmp_path):
    run = shutil.copytree(FORMAT1 / "run", tmp_path / "run")
    record = json.loads((run / "run.json").read_text())
    record["settings"]["states"] = str(FORMAT1 / "store")
    (run / "run.json").write_text(json.dumps(record))
    return run


def test_the_store_and_every_detector_give_the_recorded_results(run, tmp_path):
    assert cli("eval", "--run", run, "--out", tmp_path / "out") == 0
    ours, theirs = (
        read_lines((p / "predictions.jsonl").read_text()) for p in (tmp_path / "out", run)
    )
    assert ours == theirs


def test_an_interrupted_run_continues_with_its_own_command(run, tmp_path):
    config = shutil.copy(run / "config.yaml", tmp_path)
    shutil.rmtree(run / "fold-0" / "hazard")
    assert cli("train", "--config", config, "--states", FORMAT1 / "store", "--out", run) == 0
    ours, theirs = (p / "predictions.jsonl" for p in (run, FORMAT1 / "run"))
    assert ours.read_text() == theirs.read_text()


def test_an_adapted_detector_gives_the_recorded_probabilities():
    states = open_store(FORMAT1 / "store")
    results = make_results(Detector.load(FORMAT1 / "adapted").trained, states.traces, states.data)
    expected = json.loads((FORMAT1 / "p_error.json").read_text())
    assert [result.p_error for result in results] == pytest.approx(expected, abs=1e-4)


def test_a_detector_with_slips_gives_the_recorded_probabilities_in_both_forms():
    recorded = json.loads((FORMAT2 / "recorded.json").read_text())
    traces = [{name: np.float32(rows) for name, rows in t.items()} for t in recorded["traces"]]
    data = StepData.of(traces, np.full(len(traces), -1))
    classifier = Detector.load(FORMAT2 / "slips").trained.classifier
    forms = classifier, classifier.fallback
    assert [form.threshold for form in forms] == recorded["thresholds"]
    found = [form.scores(data).alarms() for form in forms]
    np.testing.assert_allclose(found, recorded["p_error"], atol=1e-4)


def test_a_flag_that_contradicts_a_stored_run_is_refused(run, capsys):
    words = ["--config", run / "config.yaml", "--states", FORMAT1 / "store", "--out", run]
    assert cli("train", *words, "--slips", "true") == 2
    assert "other slips" in capsys.readouterr().err


def test_a_reviewer_and_a_store_with_a_parquet_manifest_give_the_recorded_results():
    folder = FORMAT1.with_name("format3")
    states, trained = open_store(folder / "store"), Detector.load(folder / "reviewer").trained
    results = make_results(trained, states.traces, states.data)
    first_errors, p_error = zip(*json.loads((folder / "recorded.json").read_text()), strict=True)
    assert tuple(result.first_error for result in results) == first_errors
    assert [result.p_error for result in results] == pytest.approx(p_error, abs=1e-4)
