import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import support
import yaml
from support import QUICK, cli, marked_traces, read_lines, write_traces

from georeason_jax import Backbone, Label
from georeason_jax.core.data import StepData
from georeason_jax.detectors.catalogue import chosen_detectors
from georeason_jax.detectors.roles import assign_roles
from georeason_jax.scoring.saving import load_trained
from georeason_jax.states.extraction import extract
from georeason_jax.states.manifest import open_store

TRACES = marked_traces(150)
READS_LABELS = {"teacher", "teacher_on_noise", "teacher_on_swapped", "transport"}


def load(path):
    return json.loads(path.read_text())


def test_a_run_records_its_results_settings_and_split(run):
    detectors = load(run / "metrics.json")["detectors"]
    assert list(detectors) == list(chosen_detectors())
    assert {name for name, each in detectors.items() if each["needs_labels"]} == READS_LABELS
    assert detectors["hazard"]["f1"] > 0.9 > 0.6 > detectors["shape_only"]["f1"]
    assert yaml.safe_load((run / "config.yaml").read_text())["lens"]["rank"] == 4
    assert "jax" in load(run / "run.json")["versions"]

    [split], labels = load(run / "split.json"), {t.id: t.first_error for t in TRACES}
    assert sorted(id_ for ids in split.values() for id_ in ids) == sorted(labels)
    lines = read_lines((run / "predictions.jsonl").read_text())
    assert [line["id"] for line in lines] == split["test"]
    for name, each in detectors.items():
        right = [line["first_error"][name] == labels[line["id"]] for line in lines]
        assert each["accuracy"] == pytest.approx(np.mean(right))


def test_no_label_free_score_changes_with_the_test_labels(run, tiny_model):
    for name in chosen_detectors():
        classifier = load_trained(run / "fold-0" / name).classifier
        data = extract(Backbone.load(tiny_model), TRACES[:30], classifier.columns).data
        relabelled = replace(data, labels=np.where(data.labels == -1, 1, -1))
        # The head itself, so that hiding the labels from it cannot be what passes this.
        same = np.array_equal(
            classifier.head.scores(data).wrong, classifier.head.scores(relabelled).wrong
        )
        assert same == (name not in READS_LABELS), name


def test_nothing_fitted_changes_with_the_test_traces(run, tiny_model, tmp_path):
    tested = set(load(run / "split.json")[0]["test"])
    changed = [
        replace(
            t,
            steps=["Something else.", "Entirely."],
            first_error=None if t.first_error is None else 0,
        )
        if t.id in tested
        else t
        for t in TRACES
    ]
    data = write_traces(tmp_path / "changed.jsonl", changed)
    assert (
        cli("train", "--data", data, "--model", tiny_model, "--out", tmp_path / "run", *QUICK) == 0
    )
    assert load(tmp_path / "run" / "metrics.json") != load(run / "metrics.json")
    for name in chosen_detectors():
        # The description holds the threshold and a digest of every array.
        assert load(tmp_path / "run" / "fold-0" / name / "detector.json") == load(
            run / "fold-0" / name / "detector.json"
        )


def test_the_same_command_continues_and_another_is_refused(
    run, tiny_model, data_file, tmp_path, capsys
):
    out = shutil.copytree(run, tmp_path / "run")
    (out / "fold-0" / "student" / "detector.json").unlink()
    (out / "metrics.json").unlink()
    words = ["train", "--data", data_file, "--model", tiny_model, "--out", out, *QUICK]
    assert cli(*words) == 0
    printed = capsys.readouterr()
    assert printed.err.count("fitting") == 1
    assert "teacher (needs labels)" in printed.out
    assert "shape_only (control)" in printed.out
    assert load(out / "metrics.json") == load(run / "metrics.json")
    assert cli("train", "--config", out / "config.yaml", "--out", out) == 0
    assert cli(*words, "--seed", 1) == 2
    assert "other seed" in capsys.readouterr().err


def test_eval_repeats_the_result_and_leaves_out_trained_problems(run, tmp_path, capsys):
    assert cli("eval", "--run", run, "--out", tmp_path / "again") == 0
    assert load(tmp_path / "again" / "metrics.json") == load(run / "metrics.json")
    data = write_traces(tmp_path / "more.jsonl", TRACES + marked_traces(20, seed=1))
    assert cli("eval", "--run", run, "--data", data, "--out", tmp_path / "new") == 0
    assert "Left out 120 traces" in capsys.readouterr().err
    assert load(tmp_path / "new" / "metrics.json")["traces"] == 50
    assert cli("eval", "--run", run, "--out", tmp_path / "new") == 2


def test_a_store_trains_with_folds_and_the_controls_always_run(tiny_model, data_file, tmp_path):
    few = ["--detectors", "hazard", *QUICK]
    assert (
        cli(
            "extract", "--data", data_file, "--model", tiny_model, "--out", tmp_path / "store", *few
        )
        == 0
    )
    words = [
        "--states",
        tmp_path / "store",
        "--folds",
        2,
        "--false-alarm-rate",
        0.2,
        "--out",
        tmp_path / "run",
    ]
    assert cli("train", *words, *few) == 0
    detectors = load(tmp_path / "run" / "metrics.json")["detectors"]
    assert set(detectors) == {"hazard", "shape_only", "teacher_on_noise", "teacher_on_swapped"}
    states = open_store(tmp_path / "store")
    for fold, roles in enumerate(load(tmp_path / "run" / "split.json")):
        clean = [t.id in roles["calibration"] and t.first_error is None for t in states.traces]
        for name in ("hazard", "shape_only"):
            classifier = load_trained(tmp_path / "run" / f"fold-{fold}" / name).classifier
            alarms = np.sort(classifier.scores(states.data.take(np.array(clean))).alarms())
            # Split conformal: just above the alarm of rank floor(rate (n + 1)) from the top.
            expected = alarms[-int(0.2 * (len(alarms) + 1))]
            assert expected < classifier.threshold == pytest.approx(expected, rel=1e-5)
    assert detectors["hazard"]["converged"]
    assert len(read_lines((tmp_path / "run" / "predictions.jsonl").read_text())) == len(TRACES)
    assert all(fold["calibration"] for fold in load(tmp_path / "run" / "split.json"))


def test_extra_data_is_trained_on_and_never_leaks_a_held_out_problem(
    tiny_model, data_file, tmp_path
):
    extra = [
        replace(t, id=f"extra{i}", source="more")
        for i, t in enumerate(TRACES + marked_traces(20, 1))
    ]
    words = ["--data", data_file, "--extra-data", write_traces(tmp_path / "extra.jsonl", extra)]
    assert (
        cli(
            "train",
            *words,
            "--model",
            tiny_model,
            "--out",
            tmp_path / "run",
            "--detectors",
            "hazard",
            *QUICK,
        )
        == 0
    )
    [split], by_id = load(tmp_path / "run" / "split.json"), {t.id: t for t in TRACES + extra}
    assert [len(split[role]) for role in ("train", "validation", "test")] == [90 + 90 + 20, 30, 30]
    trained, held = (
        {by_id[i].prompt for i in ids}
        for ids in (split["train"], split["validation"] + split["test"])
    )
    assert not trained & held
    assert cli("eval", "--run", tmp_path / "run") == 0


def test_traces_marked_only_right_or_wrong_train_the_hazard(tiny_model, tmp_path):
    traces = [
        t if t.first_error is None else replace(t, first_error=Label.SOMEWHERE) for t in TRACES
    ]
    data = write_traces(tmp_path / "outcomes.jsonl", traces)
    assert (
        cli("train", "--data", data, "--model", tiny_model, "--out", tmp_path / "run", *QUICK) == 0
    )
    hazard = load(tmp_path / "run" / "metrics.json")["detectors"]["hazard"]
    assert hazard["trace_auroc"] > 0.9
    assert hazard["f1"] is None
    assert hazard["accuracy"] is None


def test_problems_in_two_benchmarks_are_never_tested():
    data = StepData.of([{"x": np.ones((2, 1))}] * 60, [0, -1] * 30)
    data = replace(data, sources=np.repeat(["mine/a", "theirs"], 30))

    def untested(problems):
        roles = [
            assign_roles(replace(data, problems=problems.astype(str)), f, 5, 0) for f in range(5)
        ]
        return np.flatnonzero(~np.any([each.test for each in roles], axis=0)).tolist()

    assert untested(np.r_[0:30, 20:50]) == list(range(20, 40))
    assert untested(np.r_[0:30, 0:30]) == []  # Two models' answers to one set.


@pytest.mark.parametrize(
    ("traces", "words", "message"),
    [
        ([t for t in TRACES if t.first_error is None], [], "0 wrong traces"),
        (
            [replace(TRACES[0], prompt="x y " * 900), *TRACES[1:]],
            [],
            f"{TRACES[0].id}.*reads at most",
        ),
        (TRACES, ["--lens.rho", 2], "rho is 2"),
        (TRACES, ["--detectors", "oracle"], "no detector oracle"),
        (TRACES, ["--block", 9], "has blocks 1 to 3"),
        (TRACES, ["--config", "typo.yaml"], "rnak"),
    ],
)
def test_bad_input_gets_a_message_and_leaves_no_run(
    tiny_model, tmp_path, monkeypatch, capsys, traces, words, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "typo.yaml").write_text("lens: {rnak: 3}")
    data = write_traces(tmp_path / "data.jsonl", traces)
    assert cli("train", "--data", data, "--model", tiny_model, "--out", "run", *words) == 2
    assert re.search(message, capsys.readouterr().err)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "path", sorted((support.ROOT / "configs").glob("*.yaml")), ids=lambda p: p.stem
)
def test_shipped_configs_parse_and_flags_win(path, capsys):
    command = "reproduce" if "datasets:" in path.read_text() else "train"
    with pytest.raises(SystemExit):
        cli(command, "--lens.rank", 5, "--config", path.stem, "--print-config")
    assert yaml.safe_load(capsys.readouterr().out)["lens"]["rank"] == 5
