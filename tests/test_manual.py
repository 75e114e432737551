"""The README's commands, the manual's Python and the examples, run as a user would."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
from support import ROOT, cli

from georeason_jax import Detector
from georeason_jax.traces import generated_traces

pytestmark = pytest.mark.slow


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readme_s_commands(tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    lines = re.split(r"\n| && ", "".join(blocks("README.md", "bash")))
    commands = [
        shlex.split(line, comments=True)[1:] for line in lines if line.startswith("georeason")
    ]
    assert {words[0] for words in commands} == {"score", "train"}
    for words in commands:
        assert cli(*words) == 0
    printed = capsys.readouterr().out
    assert "chance of an error" in printed
    assert "teacher_on_noise" in printed
    assert cli("eval", "--run", "runs/default") == 0


@pytest.mark.parametrize("page", ["README.md", "docs/scoring.md"])
def test_the_manual_s_python(page, capsys):
    [code] = blocks(page, "python")
    exec(code, {})
    assert "chance of an error" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["best_of_n.py"], "Answer 3."),
        (["reuse_kernels.py"], "basis (576, 4)"),
        (["stop_at_first_error.py", "40"], "risk so far"),
        (["theory_checks.py", "--run", "{run}"], "holds"),
    ],
)
def test_examples(words, expected, run, tmp_path):
    command = [
        sys.executable,
        ROOT / "examples" / words[0],
        *(w.format(run=run) for w in words[1:]),
    ]
    assert expected in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_the_bundled_detector_finds_slips_in_short_traces_and_knows_a_stranger():
    detector, traces = Detector.load(), generated_traces(30, seed=9)
    results = detector.score_traces(traces)
    assert 0.15 < sum(result.first_error is not None for result in results) / 30 < 0.85
    assert sum(r.first_error == t.first_error for r, t in zip(results, traces, strict=True)) >= 24
    assert sum(result.unfamiliar for result in results) <= 2
    poem = ["Der Mond ist still, die Wälder schlafen tief.", "Ein Vogel singt, den niemand rief."]
    assert detector.score("Schreibe ein Gedicht.", poem).unfamiliar
