"""Eq. 4-5 against a float64 contrastive PCA."""

import os
import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

from georeason_jax import InputError, geometry
from georeason_jax.geometry import lanczos, lens

WIDTH, RANK = 151, 3


def classes(seed=0):
    """Correct and wrong states, and the wrong ones' weights. There is more than a tile of rows."""
    rng, scales = np.random.default_rng(seed), np.arange(1, WIDTH + 1) ** -0.5
    correct, wrong = scales * rng.normal(size=(601, WIDTH)), scales * rng.normal(size=(77, WIDTH))
    return correct, 1.2 * wrong + 0.1, rng.choice([1, 0.25], 77)


def reference_matrix(correct, wrong, weights, alpha):
    shift = np.average(wrong, axis=0, weights=weights) - correct.mean(axis=0)
    target = np.cov(wrong.T, aweights=weights, bias=True)
    return np.outer(shift, shift) + target - alpha * np.cov(correct.T, bias=True)


def assert_is_cpca(result, correct, wrong, weights, alpha=1.0):
    values, vectors = scipy.linalg.eigh(reference_matrix(correct, wrong, weights, alpha))
    values, vectors = values[::-1][:RANK], vectors[:, ::-1][:, :RANK]
    vectors *= np.sign(vectors[abs(vectors).argmax(axis=0), range(RANK)])
    assert_allclose(result.eigenvalues, values, rtol=1e-3)
    assert_allclose(result.basis, vectors, atol=5e-3)
    assert result.residual <= 1e-3


def fit(correct, wrong, weights, alpha=1.0, *, solver, correct_weights=None):
    correct_weights = np.ones(len(correct)) if correct_weights is None else correct_weights
    options = {"wrong_weights": weights, "correct_weights": correct_weights, "solver": solver}
    return geometry.contrastive_lens(correct, wrong, RANK, alpha, **options)


def chunks_of(correct, wrong, weights, pieces):
    order = np.random.default_rng(0).permutation(len(correct) + len(wrong))
    wrong_weights = np.concatenate([np.zeros(len(correct)), weights])
    columns = np.vstack([correct, wrong]), wrong_weights == 0, wrong_weights
    return lambda: ([column[rows] for column in columns] for rows in np.array_split(order, pieces))


@pytest.mark.parametrize("solver", ["eigh", "lanczos"])
class TestBothSolvers:
    @pytest.mark.parametrize("alpha", [0.0, 1.0, 30.0])
    def test_top_eigenvectors_also_when_negative_ones_are_larger(self, solver, alpha):
        assert_is_cpca(fit(*classes(), alpha, solver=solver), *classes(), alpha)

    def test_every_eigenvalue_negative(self, solver):
        correct, wrong, weights = classes()
        wrong = np.broadcast_to(correct.mean(axis=0), wrong.shape)
        expected = np.linalg.eigvalsh(reference_matrix(correct, wrong, weights, 1))[::-1][:RANK]
        assert_allclose(fit(correct, wrong, weights, solver=solver).eigenvalues, expected, 1e-2)

    def test_large_offsets(self, solver):
        correct, wrong, weights = classes()
        result = fit(correct + 300, wrong + 300, weights, solver=solver)
        assert_is_cpca(result, correct, wrong, weights)

    def test_fewer_samples_than_dimensions_beside_nan_padding(self, solver):
        correct, wrong, weights = classes()
        correct[9:], wrong[6:], weights[6:] = np.nan, np.nan, 0
        result = fit(
            correct, wrong, weights, solver=solver, correct_weights=(np.arange(601) < 9) * 1.0
        )
        assert_is_cpca(result, correct[:9], wrong[:6], weights[:6])

    def test_identical_states_still_give_an_orthonormal_basis(self, solver):
        correct, wrong, weights = classes()
        basis = np.asarray(fit(0 * correct, 0 * wrong, weights, solver=solver).basis)
        assert_allclose(basis.T @ basis, np.eye(RANK), atol=1e-5)

    def test_streamed_in_ragged_chunks(self, solver):
        result = geometry.streamed_lens(chunks_of(*classes(), 7), RANK, 0.5, solver)
        assert_is_cpca(result, *classes(), 0.5)

    def test_bad_values_are_refused(self, solver):
        correct, wrong, weights = classes()
        with pytest.raises(InputError, match="no wrong steps"):
            fit(correct, wrong, 0 * weights, solver=solver)
        wrong[3, 3] = np.nan
        with pytest.raises(InputError, match="not finite"):
            fit(correct, wrong, weights, solver=solver)


def test_under_jit_and_vmap():
    problems = [classes(seed) for seed in range(2)]
    results = jax.jit(jax.vmap(partial(fit, solver="lanczos")))(
        *map(np.stack, zip(*problems, strict=True))
    )
    for index, problem in enumerate(problems):
        assert_is_cpca(geometry.Lens(*(np.asarray(part)[index] for part in results)), *problem)


def test_auto_replaces_an_unconverged_basis(monkeypatch):
    monkeypatch.setattr(lanczos, "MAX_PASSES", 1)
    monkeypatch.setattr(lens, "_DENSE_WIDTH", 0)
    correct, wrong, weights = classes()
    chunks = chunks_of(correct, wrong, weights, 7)
    assert geometry.streamed_lens(chunks, 2, solver="lanczos").residual > 0.1
    expected = np.linalg.eigvalsh(reference_matrix(correct, wrong, weights, 1))[:-3:-1]
    assert_allclose(geometry.streamed_lens(chunks, 2).eigenvalues, expected, rtol=1e-4)
    result = geometry.contrastive_lens(correct, wrong, 2, wrong_weights=weights)
    assert_allclose(result.eigenvalues, expected, rtol=1e-4)


def test_chunks_of_many_lengths_share_a_compiled_shape():
    geometry.streamed_lens(chunks_of(*classes(), 7), RANK)
    compiled = lens._add_moments._cache_size()
    geometry.streamed_lens(chunks_of(*classes(), 9), RANK)
    assert lens._add_moments._cache_size() == compiled


def test_moments_merge_in_any_grouping():
    correct, wrong, weights = classes()
    empty = geometry.Moments.init(WIDTH)
    halves = (empty.update(wrong + 100, weights * (np.arange(77) % 2 == k)) for k in range(2))
    merged = empty.merge(empty).merge(next(halves)).merge(next(halves))
    matrix = geometry.contrastive_matrix(geometry.Moments.of(correct + 100), merged, 0.5)
    assert_allclose(merged.weight, weights.sum())
    assert_allclose(matrix, reference_matrix(correct, wrong, weights, 0.5), atol=2e-4)


def test_bad_settings_are_refused():
    correct, wrong, _ = classes()
    with pytest.raises(InputError, match="give 1 to 151"):
        geometry.contrastive_lens(correct, wrong, rank=152)
    with pytest.raises(InputError, match="solver"):
        geometry.contrastive_lens(correct, wrong, solver="svd")
    with pytest.raises(InputError, match="no correct steps"):
        geometry.contrastive_lens(correct[:0], wrong)
    with pytest.raises(InputError, match="no steps"):
        geometry.streamed_lens(list)


SHARDED = """
import jax, numpy as np
from georeason_jax.geometry import streamed_lens

wrong = np.arange(64) % 3 == 0
chunk = np.random.default_rng(0).normal(size=(64, 23)), ~wrong, wrong
rows = jax.NamedSharding(jax.make_mesh((4,), ("data",)), jax.P("data"))
expected = streamed_lens(lambda: [chunk], rank=3)
for solver in "eigh", "lanczos":
    result = streamed_lens(lambda: [jax.device_put(chunk, rows)], rank=3, solver=solver)
    np.testing.assert_allclose(result.basis, expected.basis, atol=1e-3)
"""


@pytest.mark.slow
def test_chunks_sharded_over_four_devices():
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run([sys.executable, "-c", SHARDED], env=environment, check=True)


@pytest.mark.parametrize(("steps", "power"), [(2000, 0.5), (2000, 2.0), (2000, 0.0), (12, 0.5)])
def test_a_small_lens_has_the_eigenvalues_of_the_whole_matrix(steps, power):
    states = np.random.default_rng(0).standard_normal((2, steps, 200)) / np.arange(1, 201) ** power
    shift = states[1].mean(axis=0) - states[0].mean(axis=0)
    matrix = np.outer(shift, shift) + np.cov(states[1].T, ddof=0) - np.cov(states[0].T, ddof=0)
    values = np.linalg.eigvalsh(matrix)[::-1]
    basis = np.asarray(geometry.contrastive_lens(*states, rank=8).basis)
    captured = np.diag(basis.T @ matrix @ basis)
    np.testing.assert_allclose(captured, values[:8], atol=1e-4 * np.abs(values).max())
