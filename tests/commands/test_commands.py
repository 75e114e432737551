import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import QUICK, cli, grounded, marked_traces, read_lines, write_traces

from georeason_jax import Detector, InputError, Label
from georeason_jax.commands.official import SUBSETS

NEW = marked_traces(60, seed=1)


def accuracy(detector, traces):
    return np.mean(
        [
            r.first_error == t.first_error
            for r, t in zip(detector.score_traces(traces), traces, strict=True)
        ]
    )


def test_inspect_counts(data_file, capsys):
    assert cli("inspect", data_file, "--json") == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["traces"], summary["steps"]) == (
        150,
        sum(len(t.steps) for t in marked_traces(150)),
    )


@pytest.mark.parametrize("head", ["hazard", "student"])
def test_adapt_moves_a_detector_to_another_width_and_tokenizer(run, other_model, tmp_path, head):
    with pytest.raises(InputError, match="georeason adapt"):
        Detector.load(run, head, model=other_model).score("q", "a")
    data = write_traces(
        tmp_path / "plain.jsonl",
        [replace(t, first_error=Label.UNKNOWN) for t in marked_traces(100, 2)],
    )
    assert (
        cli(
            "adapt",
            "--detector",
            run,
            "--head",
            head,
            "--model",
            other_model,
            "--data",
            data,
            "--out",
            tmp_path / "new",
        )
        == 0
    )
    adapted = Detector.load(tmp_path / "new")
    assert adapted.backbone.width == 48
    assert accuracy(adapted, NEW) > accuracy(Detector.load(run, head), NEW) - 0.15


def test_calibrate_bounds_the_false_alarms_on_the_user_s_traces(run, tmp_path, data_file, capsys):
    # Here most clean traces carry the mark that meant an error in training.
    shifted = [
        replace(t, first_error=None) if i % 4 else t for i, t in enumerate(marked_traces(200, 3))
    ]
    data, out = write_traces(tmp_path / "own.jsonl", shifted[:100]), tmp_path / "new"
    words = ["calibrate", "--detector", run, "--false-alarm-rate", 0.1, "--out", out]
    assert cli(*words, "--data", data, data_file) == 0
    assert "Left out 120 traces" in capsys.readouterr().err
    clean = [t for t in shifted[100:] if t.first_error is None]
    assert accuracy(Detector.load(run), clean) < 0.7 < 0.8 < accuracy(Detector.load(out), clean)
    assert cli(*words, "--data", data) == 2


def test_the_official_protocol_removes_overlap_and_averages_four_subsets(
    tiny_model, data_file, tmp_path
):
    traces = [*NEW, *marked_traces(150)[:8]]
    test = write_traces(
        tmp_path / "test.jsonl",
        [replace(t, source=f"processbench/{SUBSETS[i // 17]}") for i, t in enumerate(traces)],
    )
    assert (
        cli(
            "official",
            "--data",
            data_file,
            "--test",
            test,
            "--model",
            tiny_model,
            "--out",
            tmp_path / "out",
            *QUICK,
        )
        == 0
    )
    report = json.loads((tmp_path / "out" / "metrics.json").read_text())
    hazard = report["detectors"]["hazard"]
    assert report["training_traces"] == 142
    assert hazard["f1"] == pytest.approx(
        np.mean([hazard["subsets"][name]["f1"] for name in SUBSETS])
    )


def test_adapt_refuses_a_model_that_cannot_give_the_old_verdicts(
    run, other_model, tmp_path, capsys
):
    blind = shutil.copytree(other_model, tmp_path / "blind")
    tensors = load_file(blind / "model.safetensors")
    tensors["model.embed_tokens.weight"][:] = 1
    save_file(tensors, blind / "model.safetensors")
    words = ["--data", write_traces(tmp_path / "new.jsonl", NEW), "--out", tmp_path / "new"]
    assert cli("adapt", "--detector", run, "--model", blind, *words) == 2
    assert "kappa" in capsys.readouterr().err
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_bundle_writes_reviewers_and_a_card_with_its_controls(tiny_model, tmp_path):
    traces = [
        replace(t, source=f"marked/{i % 2}", answer_correct=t.first_error is None)
        for i, t in enumerate(marked_traces(150))
    ]
    words = ["--data", write_traces(tmp_path / "data.jsonl", traces + grounded(40, 0))]
    words += ["--model", tiny_model]
    words += ["--layout", "review", "--causal", "--rule", "peak", "--detectors", "hazard_on_random"]
    trial = write_traces(tmp_path / "trial.jsonl", [replace(NEW[1], id="trial")])
    words += ["--checks", "arithmetic", "answer", "unsupported", "--trials", trial]
    assert cli("bundle", *words, "--out", tmp_path / "out", *QUICK) == 0
    _, *parts = (tmp_path / "out" / "card.md").read_text().split("### ")
    tables = {part.partition("\n")[0]: part for part in parts}
    ours, shape, _ = (
        float(re.search(r"marked \| 150 \| ([\d.]+)", tables[title])[1])
        for title in ("Held-out problems", "The control shape_only", "The control hazard_on_random")
    )
    assert ours > 90 > 60 > shape
    assert "| marked/1 |" in tables["A source left out"]
    assert "| marked/1 | 75 |" in tables["Whether the final answer is right"]
    assert float(re.search(r"town \| 40 \| ([\d.]+)", tables["Wrong words"])[1]) > 90
    held_out = read_lines((tmp_path / "out" / "held_out.jsonl").read_text())
    assert [line["id"] for line in held_out[190:]] == ["trial"]

    assert not (tmp_path / "out" / "hazard_causal").exists()
    whole, causal = (Detector.load(tmp_path / "out", head) for head in (None, "hazard_causal"))
    assert min(accuracy(whole, NEW), accuracy(causal, NEW)) > 0.9
    stream = whole.stream(NEW[0].prompt)
    growing = [stream.add(step) for step in NEW[0].steps[:-1]][-1]
    ended = stream.add(NEW[0].steps[-1], last=True)
    assert growing.p_error == pytest.approx(
        causal.score(NEW[0].prompt, NEW[0].steps[:-1]).p_error, abs=1e-3
    )
    assert ended.p_error == pytest.approx(whole.score_traces(NEW[:1])[0].p_error, abs=1e-3)

    [finding] = whole.score("Sum?", ["So 17 + 5 = 23."]).findings[:1]
    assert (finding.kind, finding.span, finding.reason) == (
        "arithmetic",
        (3, 14),
        "17 + 5 is 22, not 23",
    )
