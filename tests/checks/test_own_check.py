"""A check with its own question, evidence from text and a reason, from outside the package."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pytest
from support import QUICK, cli, marked_traces, write_traces

from georeason_jax import Detector
from georeason_jax.checks import StepCheck
from georeason_jax.core.data import TEXT
from georeason_jax.detectors.evidence import Evidence, States
from georeason_jax.readouts import Branch

RUDE = re.compile(r"silly|daft")


@dataclass(frozen=True)
class Shape(Evidence):  # A built-in kind of evidence has this name too.
    def features(self, data):
        return np.float32([[bool(RUDE.search(s))] for trace in data.traces for s in trace.steps])


class Manners(StepCheck, kind="rude"):
    @classmethod
    def design(cls, course):
        asked = Branch(course.blocks, text="Was that polite? It was")
        return ((States(asked.key, 0.1), Shape(TEXT, 10.0)),)

    def explain(self, trace, step):
        word = RUDE.search(trace.steps[step])
        return word.span(), f"'{word[0]}' is not polite."


class Wording(Manners, kind="rude_words"):
    @classmethod
    def design(cls, course):
        return ((Shape(TEXT, 10.0),),)  # It reads no state at all.


@pytest.mark.parametrize("kind", ["rude", "rude_words"])
def test_it_trains_saves_loads_and_scores_beside_the_reasoning(tiny_model, tmp_path, kind):
    traces = []
    for number, trace in enumerate(marked_traces(100)):
        marks = [number % 3 == 0 and index == 0 for index in range(len(trace.steps))]
        steps = ["Now, silly, " * rude + s for rude, s in zip(marks, trace.steps, strict=True)]
        traces.append(replace(trace, steps=steps, wrong_steps=marks))
    words = ["--data", write_traces(tmp_path / "data.jsonl", traces), "--model", tiny_model]
    words += ["--layout", "review", "--to-first-error", "--detectors", "hazard", "--checks", kind]
    assert cli("train", *words, "--out", tmp_path / "run", *QUICK) == 0
    Detector.load(tmp_path / "run").save(tmp_path / "saved")

    detector = Detector.load(tmp_path / "saved")
    trace = next(t for t in marked_traces(40, seed=1) if t.first_error == 2)
    text = "\n\n".join([trace.steps[0], f"How daft: {trace.steps[1]}", *trace.steps[2:]])
    result = detector.score(trace.prompt, text)
    found = {each.kind: each for each in result.findings}
    assert (found[kind].step, found["reasoning"].step, result.first_error) == (1, 2, 1)
    assert text[slice(*found[kind].span)] == "daft"
    assert found[kind].reason == "'daft' is not polite."
    assert detector.score(trace.prompt, trace.steps).first_error == 2

    default = Detector.load().trained
    assert kind not in [check.kind for check in default.checks]
    assert type(default.classifier.head.causes[0][-1]).__module__ == Evidence.__module__
