"""The hazard's second cause, from planted columns up to a saved detector."""

from dataclasses import replace

import numpy as np
import pytest
import support

from georeason_jax import Detector, Label, Trace
from georeason_jax.core.data import TOKENS, StepData
from georeason_jax.core.settings import DetectorSettings
from georeason_jax.detectors import catalogue, transfer
from georeason_jax.detectors.catalogue import Fitter
from georeason_jax.experiments.outcomes import mean_metrics, run_test

COLUMNS = ["mean@1", "doubt@1", "numbers"]


def with_slips(count, share, seed=0):
    """`planted` errors, of which a share shows in the numbers' surprise and not in the states."""
    base, rng, traces = support.planted(count, 0, seed=seed), np.random.default_rng(seed), []
    for row, label in enumerate(base.labels):
        states = base.read("mean@1", row)
        numbers = rng.exponential(size=(len(states), 4)).astype("f")
        if label >= 0:
            (numbers if rng.random() < share else states)[1 + label, 0] += 7
        doubt = rng.standard_normal(states.shape).astype("f")
        columns = dict(zip(COLUMNS, (states, doubt, numbers), strict=True))
        traces.append(columns | {TOKENS: base.read(TOKENS, row)})
    return StepData.of(traces, base.labels)


def fit(data, **settings):
    split, test = support.thirds(data)
    return Fitter(split, DetectorSettings(**settings), 1, COLUMNS).fit("hazard"), test


def f1(fitted, data):
    return mean_metrics([run_test(fitted, data)])["f1"]


def test_both_causes_are_found_and_the_form_without_slips_finds_one():
    fitted, test = fit(with_slips(800, 0.5))
    assert fitted.columns == COLUMNS
    assert f1(fitted, test) > 0.9 > 0.75 > f1(fitted.without_slips, test) > 0.5
    assert fitted.without_slips.columns == ["mean@1"]


def test_numbers_are_not_read_when_they_are_useless_or_not_wanted():
    assert fit(with_slips(800, 0))[0].columns == ["mean@1"]
    assert fit(with_slips(800, 0.5), slips=False)[0].columns == ["mean@1"]


def test_adapting_carries_both_forms():
    fitted, test = fit(with_slips(800, 0.5))

    def moved(data):
        def read(name, row):
            return data.read(name.replace("@4", "@1"), row) * (1 if name == TOKENS else 3)

        return replace(data, read=read)

    others = with_slips(200, 0.5, seed=1).unlabelled()
    adapted = transfer.adapt(fitted, others, moved(others), transfer.matching_columns(fitted, 1, 4))
    assert adapted.columns == ["mean@4", "doubt@4", "numbers"]
    for before, after in ((fitted, adapted), (fitted.without_slips, adapted.without_slips)):
        assert f1(after, moved(test)) == pytest.approx(f1(before, test), abs=0.04)


@pytest.fixture(scope="module")
def slips_run(tiny_model, data_file, tmp_path_factory):
    out = tmp_path_factory.mktemp("slips")
    words = ["train", "--data", data_file, "--model", tiny_model, *support.QUICK]
    words += ["--detectors", "hazard", "hazard_causal", "--false-alarm-rate", 0.2]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(catalogue, "_WORTH_THE_DEPTH", -np.inf)  # A random model has no doubts.
        assert support.cli(*words, "--out", out / "with") == 0
    assert support.cli(*words, "--out", out / "without", "--slips", "false") == 0
    return out


def test_a_stream_reads_the_numbers_as_a_batch_does(slips_run):
    detector = Detector.load(slips_run / "with", "hazard_causal")
    assert "numbers" in detector.trained.fitted.columns
    trace = Trace("Add 12 and 30.", ["No digits here.", "12 + 30 = 43 ?????", "So 43."])
    stream = detector.stream(trace.prompt)
    streamed = [stream.add(step).p_error for step in trace.steps]
    whole = detector.score(trace.prompt, trace.steps)
    np.testing.assert_allclose(streamed, [step.p_wrong for step in whole.steps], atol=1e-5)


def test_the_caller_s_states_get_the_detector_without_slips(slips_run, tiny_model, tmp_path):
    own = support.write_traces(tmp_path / "own.jsonl", support.marked_traces(60, 4))
    results = []
    for name in ("with", "without"):
        words = ["--detector", slips_run / name, "--data", own, "--out", tmp_path / name]
        assert support.cli("calibrate", *words) == 0
        for folder in (slips_run, tmp_path):
            detector = Detector.load(folder / name)
            hidden = np.random.default_rng(0).standard_normal((9, 32))
            result = detector.score_states(
                Trace("q", ["a", "b"], Label.UNKNOWN),
                hidden,
                [[3, 6], [6, 9]],
                model=str(tiny_model),
                block=detector.block,
            )
            fitted = detector.trained.fitted
            results.append((result.p_error, (fitted.without_slips or fitted).threshold))
    np.testing.assert_allclose(results[:2], results[2:], atol=1e-4)
    assert results[0] != results[1]
