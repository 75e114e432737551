"""The hazard's second cause, from planted columns up to a saved detector."""

from dataclasses import replace

import numpy as np
import pytest
import support

from georeason_jax import Detector, Label, Trace
from georeason_jax.core.data import TOKENS, StepData
from georeason_jax.core.settings import DetectorSettings
from georeason_jax.detectors import recipes, transfer
from georeason_jax.detectors.catalogue import DETECTORS
from georeason_jax.detectors.recipes import Fitter
from georeason_jax.detectors.trials import mean_metrics, run_test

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
    return Fitter(split, DetectorSettings(**settings), 1, COLUMNS).fit(DETECTORS["hazard"]), test


def f1(classifier, data):
    return mean_metrics([run_test(classifier, data)])["f1"]


def test_both_causes_are_found_and_the_form_without_slips_finds_one():
    classifier, test = fit(with_slips(800, 0.5))
    assert set(classifier.columns) == set(COLUMNS)
    assert f1(classifier, test) > 0.9 > 0.75 > f1(classifier.fallback, test) > 0.5
    assert classifier.fallback.columns == ["mean@1"]


def test_numbers_are_not_read_when_they_are_useless_or_not_wanted():
    assert fit(with_slips(800, 0))[0].columns == ["mean@1"]
    assert fit(with_slips(800, 0.5), slips=False)[0].columns == ["mean@1"]


def test_adapting_carries_both_forms():
    classifier, test = fit(with_slips(800, 0.5))

    def moved(data):
        def read(name, row):
            return data.read(name.replace("@4", "@1"), row) * (1 if name == TOKENS else 3)

        return replace(data, read=read)

    others = with_slips(200, 0.5, seed=1).unlabelled()
    adapted = transfer.adapt(
        classifier, others, moved(others), transfer.matching_columns(classifier, 1, 4)
    )
    assert adapted.columns == ["mean@4", "numbers", "doubt@4"]
    for before, after in ((classifier, adapted), (classifier.fallback, adapted.fallback)):
        assert f1(after, moved(test)) == pytest.approx(f1(before, test), abs=0.04)


def test_adapting_drops_slips_that_do_not_carry_over():
    classifier, _ = fit(with_slips(800, 0.2))
    others = with_slips(400, 0.2, seed=1).unlabelled()

    def read(name, row):
        values = others.read(name, row)
        return np.random.default_rng(row).permuted(values) if name == "numbers" else values

    sources = transfer.matching_columns(classifier, 1, 1)
    kept = transfer.checked_adaptation(classifier, others, others, sources)
    lost = transfer.checked_adaptation(classifier, others, replace(others, read=read), sources)
    assert (kept.dropped, lost.dropped) == ([], ["doubt@1", "numbers"])
    assert kept.agreement > 0.95 > lost.agreement > 0.6
    assert lost.classifier.columns == ["mean@1"]


@pytest.fixture(scope="module")
def slips_run(tiny_model, data_file, tmp_path_factory):
    out = tmp_path_factory.mktemp("slips")
    words = ["train", "--data", data_file, "--model", tiny_model, *support.QUICK]
    words += ["--detectors", "hazard", "hazard_causal", "--false-alarm-rate", 0.2]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recipes, "_WORTH_THE_DEPTH", -np.inf)  # A random model has no doubts.
        assert support.cli(*words, "--out", out / "with") == 0
    assert support.cli(*words, "--out", out / "without", "--slips", "false") == 0
    return out


def test_a_stream_reads_the_numbers_as_a_batch_does(slips_run):
    detector = Detector.load(slips_run / "with", "hazard_causal")
    assert "numbers" in detector.trained.classifier.columns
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
            classifier = detector.trained.classifier
            results.append((result.p_error, (classifier.fallback or classifier).threshold))
    np.testing.assert_allclose(results[:2], results[2:], atol=1e-4)
    assert results[0] != results[1]
