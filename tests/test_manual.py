"""The README's commands, the manual's Python and the examples, run as a user would."""

import json
import re
import runpy
import shlex
import subprocess
import sys

import pytest
from support import ROOT, cli, read_lines

from georeason_jax import Detector
from georeason_jax.traces import generated_traces

pytestmark = pytest.mark.slow


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def readme_command(name, which=0):
    lines = re.split(r"\n| && ", "".join(blocks("README.md", "bash")))
    commands = [shlex.split(line, comments=True) for line in lines]
    return [words[1:] for words in commands if words[:2] == ["georeason", name]][which]


def test_the_readme_s_quick_start(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli(*readme_command("train")) == 0
    assert "teacher_on_noise" in capsys.readouterr().out
    assert cli("eval", "--run", "runs/default") == 0


@pytest.mark.large
def test_the_readme_s_examples_get_the_right_verdicts(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    assert cli(*readme_command("score"), "--json") == 0
    lines = read_lines(capsys.readouterr().out)
    assert [line["first_error"] for line in lines] == [2, None, 1, 1]
    assert [line["p_answer_correct"] > 0.5 for line in lines] == [False, True, False, False]
    assert "72 - 25 is 47, not 57" in [finding["reason"] for finding in lines[3]["findings"]]


@pytest.mark.large
def test_the_readme_s_grounded_example_marks_the_invented_price(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    assert cli(*readme_command("score", 1)) == 0
    [marked] = re.findall("«(.*?)»", printed := capsys.readouterr().out)
    assert "12 euros" in marked
    assert "costs 7 euros" in printed


@pytest.mark.large
@pytest.mark.parametrize("page", ["README.md", "docs/scoring.md"])
def test_the_manual_s_python_blames_the_wrong_product(page, capsys):
    [code] = blocks(page, "python")
    exec(code, {})
    assert "first flagged at step 2" in capsys.readouterr().out


@pytest.mark.large
def test_the_manual_s_reward(capsys):
    [code] = blocks("docs/rewards.md", "python")
    exec(code, {})
    right, empty = json.loads(capsys.readouterr().out)
    assert right > empty == 0


@pytest.mark.large
def test_the_best_of_n_example_picks_the_right_answer(capsys):
    runpy.run_path(str(ROOT / "examples" / "best_of_n.py"))
    assert capsys.readouterr().out.startswith("Answer 1.")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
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


def test_the_small_detector_finds_slips_in_short_traces_and_knows_a_stranger():
    detector, traces = Detector.load("small"), generated_traces(30, seed=9)
    results = detector.score_traces(traces)
    assert 0.15 < sum(result.first_error is not None for result in results) / 30 < 0.85
    assert sum(r.first_error == t.first_error for r, t in zip(results, traces, strict=True)) >= 24
    assert sum(result.unfamiliar for result in results) <= 2
    poem = ["Der Mond ist still, die Wälder schlafen tief.", "Ein Vogel singt, den niemand rief."]
    assert detector.score("Schreibe ein Gedicht.", poem).unfamiliar
