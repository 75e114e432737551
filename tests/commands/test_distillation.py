"""A detector on one model teaches detectors on another."""

import json
import re
import runpy
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
import support
from support import QUICK, cli, marked_traces, read_lines, write_traces

from georeason_jax import Backbone, Detector, Label
from georeason_jax.core.data import TARGETS, StepData
from georeason_jax.detectors.teaching import cumulative, taught
from georeason_jax.metrics import Scores
from georeason_jax.traces import iter_traces, read_traces

TRACES = marked_traces(200, seed=5)


def without_labels(traces):
    return [replace(trace, first_error=Label.UNKNOWN) for trace in traces]


def distil(traces, folder, teacher, model, *more):
    data = write_traces(folder / "traces.jsonl", traces)
    words = ["--data", data, "--model", model, "--distil-from", teacher, "--out", folder / "run"]
    assert cli("train", *words, *QUICK, *more) == 0
    return json.loads((folder / "run" / "metrics.json").read_text())


@pytest.fixture(scope="module")
def distilled(run, other_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("distilled")
    return folder, distil(without_labels(TRACES), folder, run, other_model)


@pytest.mark.parametrize("head", [None, "student_first_error", "student_distilled"])
def test_students_find_errors_that_nobody_labelled(distilled, head):
    fresh = marked_traces(40, seed=6)
    results = Detector.load(distilled[0] / "run", head).score_traces(fresh)
    assert sum(r.first_error == t.first_error for r, t in zip(results, fresh, strict=True)) > 32


def test_without_labels_it_reports_agreement_and_says_so(distilled, capsys):
    folder, report = distilled
    agreement = report["agreement"]["detectors"]
    assert not report["detectors"]
    assert agreement["hazard_causal"]["f1"] > 0.9 > 0.6 > agreement["shape_only"]["f1"]
    assert cli("eval", "--run", folder / "run") == 0
    assert "This is not accuracy" in " ".join(capsys.readouterr().out.split())


def test_the_export_holds_the_teacher_s_verdicts_in_trl_s_format(distilled, run):
    path = distilled[0] / "run" / "model_labelled.jsonl"
    expected = [result.first_error for result in Detector.load(run).score_traces(TRACES)]
    assert [trace.first_error for trace in read_traces([str(path)])] == expected
    assert all(len(x["completions"]) == len(x["labels"]) for x in read_lines(path.read_text()))


def test_hidden_labels_change_no_weight_and_the_teacher_reads_nothing_twice(
    distilled, run, other_model, tmp_path, monkeypatch
):
    monkeypatch.setattr(Backbone, "run", lambda *_: pytest.fail("a trace was read again"))
    more = "--label-share", 0, "--detectors", "hazard_causal"
    report = distil(TRACES, tmp_path, run, other_model, *more)
    ours, theirs = (Detector.load(each / "run").trained for each in (tmp_path, distilled[0]))
    np.testing.assert_array_equal(
        *(t.classifier.head.arrays["params"]["slopes"] for t in (ours, theirs))
    )
    assert report["detectors"]["hazard_causal"]["f1"] > 0.9
    assert report["teacher_f1"] > 0.9


def test_it_works_on_exported_states(run, other_model, tmp_path):
    states = Backbone.load(other_model).step_states(TRACES, 1)
    np.savez(tmp_path / "states.npz", **{t.id: s for t, s in zip(TRACES, states, strict=True)})
    data = write_traces(tmp_path / "traces.jsonl", without_labels(TRACES))
    words = ["--data", data, "--states", tmp_path / "states.npz", "--distil-from", run]
    assert cli("train", *words, "--detectors", "hazard_causal", "--out", tmp_path / "run") == 0
    report = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert report["agreement"]["detectors"]["hazard_causal"]["f1"] > 0.9


def test_a_run_with_extra_data_is_evaluated_again_to_the_same_result(run, other_model, tmp_path):
    extra = write_traces(tmp_path / "extra.jsonl", [replace(t, id=f"x{t.id}") for t in TRACES[:9]])
    more = "--extra-data", extra, "--detectors", "hazard_causal"
    first = distil(TRACES[9:], tmp_path, run, other_model, *more)
    assert cli("eval", "--run", tmp_path / "run", "--out", tmp_path / "again") == 0
    again = json.loads((tmp_path / "again" / "metrics.json").read_text())
    assert again["agreement"]["detectors"] == first["agreement"]["detectors"]


def test_labels_and_outcomes_win_and_nothing_after_the_first_error_counts():
    labels = [Label.UNKNOWN, Label.UNKNOWN, Label.CLEAN, 2, Label.SOMEWHERE]
    data = StepData.of([{"x": np.zeros((4, 1))}] * 5, labels)
    hazards = np.tile([0.1, 0.6, 0.9], 5)
    scores = Scores(np.tile([0.1, 0.64, 0.964], 5), hazards, data.lengths)
    data = taught(data, scores, np.array([1, -1, 1, 1, -1]), np.ones((15, 1)))
    assert data.labels.tolist() == [1, -1, -1, 2, 1]
    chances, features = 1 / (1 + np.exp(-data.matrix(TARGETS)[:, 0])), data.matrix(TARGETS)[:, 1]
    expected = [[0.1, 0.6, 0], [0.1, 0.6, 0.9], [0, 0, 0], [0, 0, 1], [0, 1, 0]]
    np.testing.assert_allclose(chances.reshape(5, 3), expected, atol=1e-5)
    assert features[:6].tolist() == [1, 1, 0, 1, 1, 1]
    so_far = 1 / (1 + np.exp(-cumulative(data).matrix(TARGETS)[:6, 0]))
    np.testing.assert_allclose(so_far, [0.1, 0.64, 0.64, 0.1, 0.64, 0.964], atol=1e-5)


def test_gold_answers_mark_the_traces_that_have_no_label(tmp_path):
    rows = [{"gold": "0.5"}, {"gold": 3}, {"gold": None}, {"gold": 3, "first_error": 0}]
    lines = [json.dumps({"prompt": "q", "steps": ["So it is $1/2$."]} | row) for row in rows]
    (path := tmp_path / "gold.jsonl").write_text("\n".join(lines))
    labels = [trace.label for trace in iter_traces([str(path)], gold="gold")]
    assert labels == [Label.CLEAN, Label.SOMEWHERE, Label.UNKNOWN, 0]


@pytest.mark.slow
def test_the_manual_goes_from_answers_to_a_monitor(run, other_model, tmp_path, monkeypatch, capsys):
    pytest.importorskip("torch")
    page = (support.ROOT / "docs" / "training.md").read_text().partition("## Without labels")[2]
    commands = re.search(r"```bash\n(.*?)```", page, re.DOTALL)[1].splitlines()
    monkeypatch.chdir(tmp_path)
    write_traces(tmp_path / "answers.jsonl", without_labels(TRACES))
    model = shutil.copytree(other_model, tmp_path / "model")
    # Left to itself, a random model repeats the template's last token, and so writes nothing.
    (model / "generation_config.json").write_text('{"sequence_bias": [[[40], 1000.0]]}')
    small = {"default": run, "HuggingFaceTB/SmolLM2-360M-Instruct": model}
    inspect, train, watch = ([small.get(w, w) for w in shlex.split(line)] for line in commands)
    assert cli(*inspect[1:]) == cli(*train[1:], *QUICK, "--detectors", "hazard_causal") == 0
    monkeypatch.setattr("sys.argv", watch[1:])
    runpy.run_path(str(support.ROOT / watch[1]))
    assert "chance of an error" in capsys.readouterr().out
