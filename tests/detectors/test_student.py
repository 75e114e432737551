import jax
import numpy as np
import support
from scipy.special import expit, rel_entr

from georeason_jax.core.batches import Batch
from georeason_jax.core.settings import StudentSettings
from georeason_jax.detectors.heads import step_auroc, with_column
from georeason_jax.detectors.student import (
    TARGETS,
    BiLSTM,
    StudentNetwork,
    StudentObjective,
    fit_student,
    margin_loss,
)
from georeason_jax.metrics import step_labels

RNG = np.random.default_rng(0)


def test_the_layer_is_an_lstm_in_each_direction_and_ignores_padding():
    x, mask = RNG.standard_normal((7, 5)), np.arange(7) < 4
    params = BiLSTM(3).init(jax.random.key(0), x, mask)
    p = jax.tree.map(lambda a: np.asarray(a, float), params["params"])

    def lstm(inputs, direction):
        cell = output = np.zeros(3)
        for row in inputs:
            drive = (row @ p["input"]["kernel"] + p["input"]["bias"]).reshape(2, 12)[direction]
            enter, forget, new, emit = (drive + output @ p["recurrent"][direction]).reshape(4, 3)
            cell = expit(forget + 1) * cell + expit(enter) * np.tanh(new)
            output = expit(emit) * np.tanh(cell)
            yield output

    expected = np.hstack([list(lstm(x[:4], 0)), list(lstm(x[3::-1], 1))[::-1]])
    np.testing.assert_allclose(BiLSTM(3).apply(params, x, mask)[:4], expected, atol=1e-5)


def test_the_loss_is_equation_ten_plus_the_feature_term():
    states, targets, mask = (
        RNG.standard_normal((8, 5)),
        RNG.standard_normal((8, 4)),
        np.arange(7) < 5,
    )
    states[6:] = np.nan
    network, key = StudentNetwork(3, features=3), jax.random.key(0)
    params = network.init(key, states[1:], mask)["params"]
    logits, guess = (
        np.asarray(a, float)[:5] for a in network.apply({"params": params}, states[1:], mask)
    )
    constants = {
        "label_weight": 0.3,
        "temperature": 2.0,
        "feature_weight": 0.7,
        "margin_weight": 0.0,
    }
    constants["scaler"] = {"mean": np.zeros(5), "scale": np.ones(5)}

    theirs, ours = expit(targets[1:6, 0] / 2), expit(logits / 2)
    taught = 0.7 * 4 * (rel_entr(theirs, ours) + rel_entr(1 - theirs, 1 - ours)).sum()
    taught += 0.7 * np.square(guess - targets[1:6, 1:]).mean(axis=1).sum()
    supervised = -0.3 * np.log(np.where(np.arange(5) >= 2, expit(logits), expit(-logits))).sum()
    loss = jax.jit(jax.value_and_grad(StudentObjective("x", network).loss))
    for label, expected in [(2, taught + supervised), (-2, taught)]:
        value, gradient = loss(
            params, constants, Batch({"x": states[1:], TARGETS: targets[1:]}, {}, mask, label), key
        )
        np.testing.assert_allclose(value, expected, rtol=1e-5)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_the_margin_term_is_zero_only_past_the_teacher_s_margin():
    ours, theirs = np.array([1.5, 0.2, 0.5, -3.0]), np.array([1.0, 1.0, -1.0, -9.0])
    np.testing.assert_allclose(margin_loss(ours, theirs), [0, 0.8, 1.5, 0], atol=1e-6)


def test_traces_without_labels_train_by_distillation_alone():
    split, test = support.thirds(support.planted(signal=5))
    logits = 6.0 * step_labels(split.train.lengths, split.train.labels) - 3
    train = with_column(split.train, TARGETS, np.column_stack([logits, logits])).unlabelled()
    student = fit_student(
        split._replace(train=train), "mean@1", StudentSettings(hidden=8, learning_rate=0.02)
    )
    assert step_auroc(student.scores(test).wrong, test) > 0.9
    assert "features" not in student.arrays["params"]
