"""Each theorem's formula against float64 NumPy, and its inequality on seeded random cases."""

import json
import runpy
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from georeason_jax import InputError, geometry, theory

seeded = pytest.mark.parametrize("seed", range(6))


def padded_scores(seed, margin=30.0):
    """Heavy-tailed scores that jump at the first error, with NaN padding."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 10, 301)
    labels = np.where(rng.random(301) < 0.7, rng.integers(lengths), rng.integers(-3, 0, 301))
    mask = np.arange(9) < lengths[:, None]
    scores = rng.exponential(size=mask.shape) + margin * (np.arange(9) == labels[:, None])
    return np.where(mask, scores, np.nan), mask, labels


def first_crossings(scores, threshold):
    return np.array([next(iter(np.flatnonzero(row >= threshold)), -1) for row in scores])


@seeded
def test_the_gap_is_a_trace_and_the_lens_maximises_it(seed):
    rng = np.random.default_rng(seed)
    correct, wrong = rng.normal(size=(31, 7)), 0.5 + rng.normal(size=(13, 7)) * rng.uniform(0, 2, 7)
    lens = geometry.contrastive_lens(correct, wrong, rank=3)
    nearby = np.linalg.qr(np.asarray(lens.basis) + 0.1 * rng.normal(size=(20, 7, 3)))[0]
    gaps = jax.vmap(theory.transport_gap, (0, None, None))(nearby, correct, wrong)

    matrix = geometry.contrastive_matrix(geometry.Moments.of(correct), geometry.Moments.of(wrong))
    for basis, gap in zip(nearby, np.asarray(gaps), strict=True):
        costs = [cdist(x @ basis, correct @ basis, "sqeuclidean").mean() for x in (wrong, correct)]
        assert_allclose(
            [gap, theory.transport_gap_as_trace(basis, matrix)], costs[0] - costs[1], 1e-4
        )
    best = theory.transport_gap(lens.basis, correct, wrong)
    assert_allclose(best, np.sum(lens.eigenvalues), rtol=1e-4)
    assert best > np.max(gaps)


def test_the_gap_has_the_gradient_of_its_trace():
    rng = np.random.default_rng(0)
    correct, wrong, basis = rng.normal(size=(31, 7)), rng.normal(size=(13, 7)), np.eye(7, 3)
    matrix = geometry.contrastive_matrix(geometry.Moments.of(correct), geometry.Moments.of(wrong))
    gradient = jax.grad(theory.transport_gap)(basis, correct, wrong)
    assert_allclose(gradient, 2 * np.asarray(matrix) @ basis, atol=1e-5)


@seeded
@pytest.mark.parametrize("size", [1e-3, 0.1, 3])
def test_a_perturbed_lens_stays_within_both_bounds(seed, size):
    noise = size * np.random.default_rng(seed).normal(size=(7, 7))
    matrix, ideal = np.diag([5.0, 4, 3, 1, 0, -2, -9]), np.eye(7, 3)
    error = np.linalg.norm(noise + noise.T, 2)
    basis = np.linalg.eigh(matrix + noise + noise.T)[1][:, -3:]
    assert 12 - theory.transport_gap_as_trace(basis, matrix) <= theory.gap_loss_bound(error, 3)
    sine = theory.sin_theta(ideal, basis)
    assert_allclose(sine, np.sin(scipy.linalg.subspace_angles(ideal, basis).max()), rtol=1e-3)
    assert sine <= theory.sin_theta_bound(error, 2.0) + 1e-6


def test_formulas_at_known_values():
    assert theory.gap_loss_bound(0.5, 3) == 3
    assert [theory.sin_theta_bound(0.5, gap) for gap in (4.0, 0.9, 0.0)] == [0.25, 1, 1]
    rate = theory.matrix_error_rate(kappa=2, mean_shift=3, width=7, samples=100, delta=np.exp(-2))
    assert_allclose(rate, (4 + 6) * 0.3, rtol=1e-6)
    constants = theory.LocalisationConstants(mu=1, nu=1, b=2, gamma=12, beta=0.1, alpha=0.05, c=2)
    assert constants.threshold == 7
    assert_allclose(theory.localisation_bound(constants, 4), 0.85 - 4 * np.exp(-3), rtol=1e-6)
    gaussian = constants._replace(nu=2, b=0)
    assert_allclose(theory.localisation_bound(gaussian, 4), 0.85 - 4 * np.exp(-4.5), rtol=1e-6)


@seeded
def test_estimated_constants_meet_the_assumptions_and_bound_the_outcome(seed):
    scores, mask, labels = padded_scores(seed, margin=20 + 4 * seed)
    constants, located = theory.estimate_constants(scores, mask, labels), labels >= 0
    before = scores[np.arange(9) < labels[:, None]]
    excess = np.linspace(0, 10, 2001)
    tail = np.mean(before - constants.mu >= excess[:, None], axis=1)
    assert 0.9 < np.max((tail / theory.tail_bound(constants, excess))[excess > 0.5]) <= 1 + 1e-5
    short = scores[located, labels[located]] < constants.mu + constants.gamma - 1e-9
    assert constants.beta == pytest.approx(short.mean())

    found = first_crossings(scores, constants.threshold) == labels
    assert_array_equal(theory.is_localised(scores, constants.threshold, labels), found & located)
    assert (
        0.5 < theory.localisation_bound(constants, labels[located].mean()) <= found[located].mean()
    )


@seeded
def test_decisions_differ_only_where_the_margin_is_lost(seed):
    teacher, mask, _ = padded_scores(seed, margin=1)
    student = teacher + 0.05 * (seed + 1) * np.random.default_rng(seed).normal(size=teacher.shape)
    margins = np.asarray(theory.teacher_margin(teacher, 2.0, mask))
    deviations = np.asarray(theory.student_deviation(teacher, student, mask))
    assert_allclose(margins, np.nanmin(abs(teacher - 2), axis=1), atol=1e-6)
    assert_allclose(deviations, np.nanmax(abs(teacher - student), axis=1), atol=1e-6)
    differ = first_crossings(teacher, 2) != first_crossings(student, 2)
    assert_array_equal(theory.decisions_differ(teacher, student, 2.0, mask), differ)
    assert differ.any() and not differ[deviations < margins].any()

    grid = np.linspace(0, 2, 201)
    bounds = [np.mean(margins <= e) + np.mean(deviations > e) for e in grid]
    assert_allclose(theory.disagreement_bound(margins, deviations, grid), bounds, atol=1e-6)
    best = theory.disagreement_bound(
        margins, deviations, theory.best_tolerance(margins, deviations)
    )
    assert differ.mean() <= best <= min(bounds) + 1e-6


@pytest.mark.parametrize("holds", [True, False])
def test_check_assumptions_tells_signal_from_none(holds):
    scores, mask, labels = padded_scores(0, margin=30 if holds else -30)
    teacher = (scores > 2).astype(float)
    student = 0.9 * teacher if holds else 1 - teacher
    result = theory.check_assumptions(scores, teacher, student, 0.5, mask, labels)
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    assert [value for value in result.values() if isinstance(value, bool)] == [holds] * 4
    assert result["localisation_bound"] <= result["localisation_observed"]
    assert result["disagreement_bound"] >= result["disagreement_observed"]


def test_constants_need_both_kinds_of_step():
    scores, mask = np.array([[1.0], [1.0], [9.0]]), np.ones((3, 1), bool)
    constants = theory.estimate_constants(scores, mask, [-1, -1, 0])
    assert (constants.threshold, theory.localisation_bound(constants, 0)) == (5, 1)
    with pytest.raises(InputError, match="marked first error"):
        theory.estimate_constants(scores, mask, [-1, -1, -3])


def test_the_example_checks_simulations_and_a_run(tmp_path, monkeypatch, capsys):
    scores, mask, labels = padded_scores(0)
    arrays = dict.fromkeys(["transport", "teacher", "student"], scores)
    np.savez(tmp_path / "theory.npz", **arrays, mask=mask, labels=labels, threshold=2.0)
    script = str(Path(__file__).parents[2] / "examples" / "theory_checks.py")
    monkeypatch.setattr(sys, "argv", [script, "--out", str(tmp_path), "--run", str(tmp_path)])
    runpy.run_path(script, run_name="__main__")
    assert "transport margin holds yes" in " ".join(capsys.readouterr().out.split())
    assert (tmp_path / "theory_checks.png").stat().st_size > 10_000
