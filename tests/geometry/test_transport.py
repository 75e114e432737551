"""Eq. 14 and Lemma A.1 against an optimal transport solver."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from georeason_jax import geometry

RNG = np.random.default_rng(0)
POINTS, CLOUD, ROOT = RNG.normal(size=(3, 5)), 2 + RNG.normal(size=(11, 5)), RNG.normal(size=(5, 4))


def solved(points, cloud, metric="sqeuclidean"):
    # POT would import every array library that is installed.
    os.environ.setdefault("POT_BACKEND_DISABLE_PYTORCH", "1")
    import ot

    costs = ot.dist(points, cloud, metric)
    return [ot.emd2(np.ones(1), ot.unif(len(cloud)), row[None].copy()) for row in costs]


def manhattan(x, y):
    return jnp.abs(x - y).sum()


@pytest.mark.parametrize(
    ("cost", "mapping", "metric"),
    [
        (None, np.eye(5), "sqeuclidean"),
        (ROOT @ ROOT.T, ROOT, "sqeuclidean"),
        (manhattan, np.eye(5), "cityblock"),
    ],
    ids=["euclidean", "singular matrix", "callable"],
)
def test_cost_is_the_optimal_transport_cost(cost, mapping, metric):
    expected = solved(POINTS @ mapping, CLOUD @ mapping, metric)
    assert_allclose(geometry.transport_cost(POINTS, CLOUD, cost), expected, rtol=1e-5)

    padded, mask = np.vstack([np.full((2, 5), np.nan), CLOUD]), np.arange(13) >= 2
    one = jax.value_and_grad(lambda x, y: geometry.transport_cost(x, y, cost, mask), (0, 1))
    values, gradients = jax.jit(jax.vmap(one, (0, None)))(POINTS, padded)
    assert_allclose(values, expected, rtol=1e-5)
    assert all(np.isfinite(gradient).all() for gradient in gradients)


def test_lemma_needs_only_the_mean_and_covariance():
    moments = CLOUD.mean(axis=0), np.cov(CLOUD.T, bias=True)
    result = geometry.transport_cost_from_moments(POINTS, *moments, ROOT @ ROOT.T)
    assert_allclose(result, solved(POINTS @ ROOT, CLOUD @ ROOT), rtol=1e-5)
