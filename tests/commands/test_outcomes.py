from dataclasses import replace

import numpy as np
import pytest
from support import cli, marked_traces, write_traces

from georeason_jax import Detector, Label


def with_endings(count, seed):
    """A last step decides the outcome, whether or not an earlier one is wrong."""
    rights = np.random.default_rng(seed).random(count) < 0.5
    return [
        replace(
            t,
            steps=[*t.steps, "12 + 12" if right else "box box"],
            first_error=None if right else Label.SOMEWHERE,
        )
        for t, right in zip(marked_traces(count, seed), rights, strict=True)
    ]


def test_the_head_learns_outcomes_and_leaves_the_steps_alone(run, tmp_path, capsys):
    data = write_traces(tmp_path / "outcomes.jsonl", with_endings(120, 7))
    words = ["--detector", run, "--head", "hazard_causal", "--data", data]
    assert cli("outcomes", *words, "--out", tmp_path / "new") == 0
    assert "Five folds by problem" in capsys.readouterr().out
    fresh, detector = with_endings(30, 8), Detector.load(tmp_path / "new")
    new, old = (d.score_traces(fresh) for d in (detector, Detector.load(run, "hazard_causal")))
    right = [trace.first_error is None for trace in fresh]
    assert [r.p_answer_correct > 0.5 for r in new] == right
    assert [r.p_answer_correct > 0.5 for r in old] != right
    assert [r.p_error for r in new] == pytest.approx([r.p_error for r in old])

    stream = detector.stream(fresh[0].prompt)
    for step in fresh[0].steps[:-1]:
        stream.add(step)
    stream.fork().add("Another way.")
    ended = stream.add(fresh[0].steps[-1], last=True)
    assert ended.p_answer_correct == pytest.approx(new[0].p_answer_correct, rel=1e-2)

    wrong = next(trace for trace in marked_traces(30, 9) if trace.first_error == 1)
    for ending, mended in (("12 + 12", True), ("box box", False)):
        result = detector.score(wrong.prompt, [*wrong.steps, "Wait, no .....", ending])
        [finding] = [each for each in result.findings if each.step == 1]
        assert (finding.mended, result.first_error != 1, result.p_error < 0.5) == (mended,) * 3
        assert result.steps[1].p_step_wrong > 0.5
