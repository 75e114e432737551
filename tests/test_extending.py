"""A readout, a kind of evidence and a detector, all from outside the package."""

from dataclasses import dataclass

import numpy as np
import support

from georeason_jax import Backbone, Detector
from georeason_jax.detectors.catalogue import DETECTORS
from georeason_jax.detectors.evidence import Evidence
from georeason_jax.detectors.recipes import HazardRecipe
from georeason_jax.readouts import Readout, pool


class Drift(Readout, kind="drift"):
    """How far the state moves over a step."""

    def __call__(self, states):
        hidden = states.hidden[self.block]
        return pool(hidden, states.slots, "last") - pool(hidden, states.slots, "before")


@dataclass(frozen=True)
class Squashed(Evidence):
    limit: float

    def features(self, data):
        return np.tanh(data.matrix(self.column) / self.limit)


def test_they_train_save_load_and_score(tiny_model, data_file, tmp_path, monkeypatch):
    def designs(settings, blocks):
        return [((Squashed(Drift(blocks).key, 0.3, limit=4.0),),)]

    monkeypatch.setitem(DETECTORS, "drifter", HazardRecipe(designs, scores=9, runs="asked"))
    words = ["--data", data_file, "--model", tiny_model, "--out", tmp_path / "run", *support.QUICK]
    assert support.cli("train", *words, "--detectors", "drifter") == 0
    Detector.load(tmp_path / "run").save(tmp_path / "saved")
    detector, traces = Detector.load(tmp_path / "saved"), support.marked_traces(40, seed=1)
    assert detector.trained.classifier.head.causes == ((Squashed("drift@3", 0.3, 4.0),),)
    results = detector.score_traces(traces)
    assert (
        np.mean([r.first_error == t.first_error for r, t in zip(results, traces, strict=True)])
        > 0.9
    )

    [columns] = Backbone.load(tiny_model).extract(traces[:1], [Drift(3), "last@3", "before@3"])
    np.testing.assert_allclose(columns["drift@3"], columns["last@3"] - columns["before@3"])
