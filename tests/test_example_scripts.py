import json
import runpy
import sys

import pytest
import support

from georeason_jax import Detector


def run_example(monkeypatch, name, *words):
    monkeypatch.setattr(sys, "argv", [name, *map(str, words)])
    runpy.run_path(str(support.ROOT / "examples" / name), run_name="__main__")


@pytest.mark.parametrize(
    ("detectors", "message"),
    [
        (["teacher", "student"], "lacks transport. "),
        (["student_distilled", "hazard_causal"], "lacks transport, teacher, student. "),
        (None, "not a finished run"),
    ],
)
def test_the_theory_checks_name_what_a_run_lacks(detectors, message, tmp_path, monkeypatch, capsys):
    if detectors:
        (tmp_path / "metrics.json").write_text(json.dumps({"detectors": dict.fromkeys(detectors)}))
    with pytest.raises(SystemExit):
        run_example(monkeypatch, "theory_checks.py", "--run", tmp_path)
    assert message in capsys.readouterr().err


def test_stopping_works_with_a_reviewer(tiny_model, data_file, tmp_path, monkeypatch, capsys):
    words = ["--data", data_file, "--model", tiny_model, "--detectors", "hazard_causal"]
    words += ["--layout", "review", *support.QUICK]
    assert support.cli("train", *words, "--out", tmp_path) == 0
    reviewer = Detector.load(tmp_path)
    monkeypatch.setattr(Detector, "load", lambda *_, **__: reviewer)
    run_example(monkeypatch, "stop_at_first_error.py", 5)
    assert "risk so far" in capsys.readouterr().out
