from dataclasses import replace

import numpy as np
import pytest
import support

from georeason_jax import Label
from georeason_jax.core.data import concatenate
from georeason_jax.core.settings import DetectorSettings, LensSettings
from georeason_jax.detectors import transfer
from georeason_jax.detectors.baselines import fit_signal
from georeason_jax.detectors.catalogue import DETECTORS
from georeason_jax.detectors.controls import on_swapped
from georeason_jax.detectors.crossfit import fit_hazard
from georeason_jax.detectors.evidence import States
from georeason_jax.detectors.recipes import Fitter
from georeason_jax.detectors.trials import mean_metrics, run_test
from georeason_jax.metrics import calibration_error, step_labels
from georeason_jax.metrics.scores import positions

SETTINGS = DetectorSettings(lens=LensSettings(rank=4))


def fitted_and_tested(name, data, settings=SETTINGS):
    split, test = support.thirds(data)
    classifier = Fitter(split, settings, 1, ["mean@1"]).fit(DETECTORS[name])
    return classifier, test, mean_metrics([run_test(classifier, test)])


def test_on_pure_noise_the_teacher_scores_high_and_the_hazard_does_not():
    noise = support.planted(600, signal=0, width=40)
    assert fitted_and_tested("teacher", noise)[2]["auroc"] > 0.8
    assert fitted_and_tested("teacher_on_prefix", noise)[2]["auroc_to_first_error"] < 0.6
    assert fitted_and_tested("hazard", noise)[2]["auroc_to_first_error"] < 0.65


def test_the_teacher_s_lens_finds_a_planted_direction():
    teacher = fitted_and_tested("teacher", support.planted(signal=8))[0].head
    assert abs(teacher.arrays["frame"]["basis"][0, 0]) > 0.9


@pytest.mark.parametrize(
    ("name", "share"), [("hazard", 1), ("hazard_causal", 1), ("hazard", 0), ("hazard", 0.3)]
)
def test_the_hazard_finds_planted_errors_with_or_without_step_labels(name, share):
    data = support.planted(800, signal=4)
    assert fitted_and_tested(name, data, replace(SETTINGS, step_label_share=share))[2]["f1"] > 0.85


def test_the_hazard_never_trains_on_steps_after_the_first_error():
    data = support.planted()

    def read(name, row):
        values = data.read(name, row).copy()
        if name == "mean@1" and data.labels[row] >= 0:
            values[2 + data.labels[row] :] = 9
        return values

    weights = [
        fitted_and_tested("hazard", d)[0].head.arrays["params"]["slopes"]
        for d in (data, replace(data, read=read))
    ]
    np.testing.assert_array_equal(*weights)


def test_probabilities_are_calibrated_and_name_the_likeliest_step():
    hazard = fitted_and_tested("hazard", support.planted(1200, signal=2))[0]
    test = support.planted(2000, signal=2, seed=1)
    scores = hazard.scores(test)
    assert calibration_error(scores.alarms(), test.labels != Label.CLEAN) < 0.05
    hazards = np.split(scores.first, np.cumsum(test.lengths)[:-1])
    first = [h * np.cumprod(np.r_[1, 1 - h[:-1]]) for h in hazards]
    assert scores.best_step.tolist() == [p.argmax() for p in first]


def test_a_signal_that_spikes_at_the_first_error_and_then_dips_keeps_its_sign():
    data = support.planted()

    def read(_, row):
        values = data.read("mean@1", row).copy()
        values[2 + data.labels[row] :] -= data.labels[row] >= 0
        return values

    assert fit_signal(support.thirds(replace(data, read=read))[0], ["mean@1"]).sign == 1


def test_the_causal_hazard_ignores_later_steps():
    hazard, test, _ = fitted_and_tested("hazard_causal", support.planted())
    cut = replace(
        test, read=lambda name, row: test.read(name, row)[:4], lengths=np.full(len(test), 3)
    )
    whole = np.split(hazard.scores(test).wrong, np.cumsum(test.lengths)[:-1])
    np.testing.assert_allclose(
        hazard.scores(cut).wrong.reshape(-1, 3), [w[:3] for w in whole], atol=1e-6
    )


def test_swapped_states_come_from_another_trace_of_equal_length():
    data = support.planted(41)
    data = data.take((data.lengths != 8) | (data.rows == data.rows[data.lengths == 8][0]))
    swapped, owners = on_swapped(data, 0), {data.read("mean@1", r)[0, 0]: r for r in data.rows}
    for row, steps in zip(data.rows, data.lengths, strict=True):
        states = swapped.read("mean@1", row)
        donor = owners[states[0, 0]]
        assert donor != row
        assert len(states) == 1 + steps
        assert steps == 8 or np.array_equal(states, data.read("mean@1", donor))


def test_adapting_undoes_a_linear_change_of_states_without_labels():
    hazard, test, before = fitted_and_tested("hazard", support.planted(400))
    matrix = np.random.default_rng(0).standard_normal((11, 17)).astype("f")

    def moved(data):
        return replace(
            data,
            read=lambda n, r: (
                data.read("mean@1", r) @ matrix + 5 if n == "mean@4" else data.read(n, r)
            ),
        )

    others = support.planted(100, seed=1).unlabelled()
    sources = transfer.matching_columns(hazard, 1, 4)
    adapted = transfer.adapt(hazard, others, moved(others), sources)
    assert adapted.columns == ["mean@4"]
    assert adapted.alignment.explained["mean@1"] > 0.99
    assert mean_metrics([run_test(adapted, moved(test))])["f1"] == pytest.approx(
        before["f1"], abs=0.04
    )


def test_extra_traces_of_the_same_source_tune_nothing():
    own, plain = support.planted(200, signal=1.5), support.planted(200, signal=9, seed=1)
    data = concatenate([own, replace(plain, extra=~plain.extra, problems=plain.problems + "x")])
    fit = fit_hazard(data, [((States("mean@1", 1.0),),)])
    hazards = fit.hazard.scores_from(fit.blind(own), own).first
    assert len(hazards) == own.lengths.sum()
    assert fit.loss == pytest.approx(
        -np.log(np.where(first_steps(own), hazards, 1 - hazards))[at_risk(own)].sum(),
        rel=1e-3,
    )


def first_steps(data):
    return positions(data.lengths) == np.repeat(data.labels, data.lengths)


def at_risk(data):
    return first_steps(data) | ~step_labels(data.lengths, data.labels)


def test_cutting_test_traces_at_their_first_error_changes_no_hit():
    settings = replace(SETTINGS, to_first_error=True, smoothing=0.4)
    classifier, test, found = fitted_and_tested("hazard", support.planted(800, signal=2), settings)
    lengths = np.where(test.labels >= 0, test.labels + 1, test.lengths)
    kept = dict(zip(test.rows, 1 + lengths, strict=True))
    cut = replace(test, lengths=lengths, read=lambda name, row: test.read(name, row)[: kept[row]])
    whole, short = (run_test(classifier, data).predicted == test.labels for data in (test, cut))
    assert 0.3 < found["f1"] < 0.8
    assert whole.tolist() == short.tolist()
