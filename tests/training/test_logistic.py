import re

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from georeason_jax.training import lbfgs
from georeason_jax.training.logistic import NoisyOr, Rows, fit_logistic
from georeason_jax.training.whitening import whitening

RNG = np.random.default_rng(0)
X = RNG.standard_normal((2500, 7)).astype(np.float32)
Y = RNG.random(2500) < expit(X[:, 0] - 0.5 * X[:, 1] - 1.5)
GROUPS = np.arange(2500).reshape(-1, 5)


def fit(widths, x, targets, variances, **options):
    parts = map(Rows, np.split(x, [7, 1000]), np.split(np.ravel(targets), [7, 1000]))
    return fit_logistic(NoisyOr(widths), parts, np.full(len(GROUPS), 5), variances, **options)


def flat(params):
    return np.r_[params["slopes"], params["intercepts"]]


def test_each_fit_matches_scikit_learn_on_its_own_rows():
    folds, counted = np.arange(500) % 2, np.arange(500) < 300
    variances = np.outer([0.003, 1.0], np.ones(7))
    found = fit((7,), X, Y[GROUPS], variances, folds=folds, held_out=[-1, 1], counted=counted)
    assert found.converged
    for index, strength, rows in [(0, 0.003, GROUPS), (1, 1.0, GROUPS[::2])]:
        model = LogisticRegression(C=strength, tol=1e-8).fit(X[rows.ravel()], Y[rows.ravel()])
        expected = [*model.coef_[0], *model.intercept_]
        np.testing.assert_allclose(flat(found.take(index)), expected, atol=0.01)
    rows = GROUPS[1:300:2].ravel()
    expected = log_loss(Y[rows], model.predict_proba(X[rows]), normalize=False)
    np.testing.assert_allclose(found.held_out_loss, [0, expected], rtol=1e-3)


def test_a_fit_that_stops_short_says_so(monkeypatch, caplog):
    monkeypatch.setattr(lbfgs, "ITERATIONS", 2)
    assert not fit((7,), X, Y[GROUPS], np.ones((2, 7))).converged
    assert "did not converge in 2 iterations" in caplog.text


def test_features_that_move_together_still_reach_the_optimum():
    rng = np.random.default_rng(2)
    mixing = np.linalg.qr(rng.standard_normal((200, 200)))[0] / np.arange(1, 201)[:, None]
    hidden = rng.standard_normal((2500, 200))
    x, y = hidden @ mixing, rng.random(2500) < expit(hidden[:, :40].sum(axis=1) / 4 - 2)
    x = (x / x.std(axis=0)).astype(np.float32)
    variances = np.outer([0.01, 1.0], np.arange(200) > 0)
    found = fit((200,), x, y[GROUPS], variances)
    assert found.converged
    assert not found.params["slopes"][:, 0].any()
    for index, strength in enumerate(variances[:, 1]):
        ours = NoisyOr((200,)).apply({"params": found.take(index)}, x)
        model = LogisticRegression(C=strength, solver="newton-cholesky", tol=1e-10)
        expected = model.fit(x[:, 1:].astype(float), y).decision_function(x[:, 1:])
        np.testing.assert_allclose(ours, expected, atol=0.02)


def test_a_few_strong_directions_cost_few_iterations():
    rng = np.random.default_rng(3)
    shared = rng.standard_normal((2500, 20)) * np.geomspace(10, 1, 20)
    x = shared @ rng.standard_normal((20, 300)) + rng.standard_normal((2500, 300))
    x, y = np.float32(x / x.std(axis=0)), rng.random(2500) < expit(shared[:, 5] / 5 - 2)
    found = fit((300,), x, y[GROUPS], np.outer([0.003, 0.03], np.ones(300)))
    assert found.converged
    assert found.iterations < 20


def test_mapped_fits_make_no_batched_lapack_call_which_could_hang_beside_another():
    mapped = jax.jit(jax.vmap(lambda v: whitening(jnp.asarray(X[None]), 1, v, jnp.ones(7), 0.1)))
    text = mapped.trace(np.ones((5, 7))).lower(lowering_platforms=("cpu",)).as_text()
    assert set(re.findall(r'lapack_.*num_batch_dims = "(\d)"', text)) == {"0"}


def test_bags_maximise_the_chance_that_some_row_is_positive():
    positive = Y[GROUPS].any(axis=1)

    def loss(w):
        none = np.prod(expit(-X[GROUPS].astype(float) @ w[:-1] - w[-1]), axis=1)
        return -np.log(np.where(positive, 1 - none, none)).sum() + w[:-1] @ w[:-1] / 2

    targets = np.where(positive[:, None], -1, Y[GROUPS])
    weights = flat(fit((7,), X, targets, np.ones((1, 7))).take(0))
    np.testing.assert_allclose(weights, minimize(loss, np.zeros(8)).x, atol=0.02)


def test_three_causes_maximise_the_chance_that_any_strikes():
    draws = np.random.default_rng(1).random((2, 2500))
    struck = Y | (draws < expit(3 * X[:, [4, 6]].T - 4)).any(axis=0)

    def chance(w):
        parts = zip(np.split(X, [3, 5], axis=1), np.split(w[:7], [3, 5]), w[7:], strict=True)
        return 1 - np.prod([expit(-x @ slopes - intercept) for x, slopes, intercept in parts], 0)

    def loss(w):
        likelihood = np.where(struck, chance(w), 1 - chance(w))
        return -np.log(likelihood + 1e-300).sum() + w[:7] @ w[:7] / 2

    params = fit((3, 2, 2), X, struck[GROUPS], np.ones((1, 7))).take(0)
    ours = expit(NoisyOr((3, 2, 2)).apply({"params": params}, X))
    np.testing.assert_allclose(ours, chance(minimize(loss, np.zeros(10)).x), atol=0.02)
