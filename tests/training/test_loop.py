from dataclasses import dataclass

import jax
import numpy as np
import pytest
import support

from georeason_jax.core.batches import make_batch, plan_batches
from georeason_jax.core.settings import TrainingSettings
from georeason_jax.training import loop

DATA = support.planted(60)
SETTINGS = TrainingSettings(learning_rate=0.05, epochs=6, patience=2)


@dataclass(frozen=True)
class Noisy:
    def loss(self, params, _constants, trace, key):
        target = trace.steps["mean@1"][:, 0] + 3 + jax.random.normal(key)
        return ((params["w"] - target) ** 2).sum(where=trace.mask)


def fit(merit, folder=None):
    return loop.train(
        Noisy(), {"w": np.float32(0)}, None, DATA, ["mean@1"], merit, SETTINGS, 0, folder
    ).params


def test_training_stops_early_and_returns_the_best_epoch():
    seen = []

    def merit(params):
        seen.append(float(params["w"]))
        return [0.5, 0.9, 0.7, 0.8, 1.0][len(seen) - 1]

    assert fit(merit)["w"] == seen[1]
    assert len(seen) == 4


@pytest.mark.parametrize("damage", [False, True])
def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, monkeypatch, damage):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    epochs = []

    def merit(params):
        epochs.append(None)
        if len(epochs) == 4:
            raise KeyboardInterrupt
        return float(params["w"])

    with pytest.raises(KeyboardInterrupt):
        fit(merit, tmp_path)
    if damage:
        for path in (tmp_path / "000003").rglob("*"):
            if path.is_file():
                path.write_bytes(b"")
    assert fit(merit, tmp_path) == fit(lambda params: float(params["w"]))
    assert len(epochs) == 4 + 3 + damage


def test_a_long_trace_pads_no_short_one():
    data = support.StepData.of([{"x": np.ones((1 + steps, 1))} for steps in [3] * 200 + [4000]])
    shapes = {make_batch(data, each, ["x"]).mask.shape for each in plan_batches(data, seed=0)}
    assert shapes == {(1, 4096), (64, 4)}
