import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from georeason_jax.training.logistic import Rows, fit_logistic, predict

RNG = np.random.default_rng(0)
X = RNG.standard_normal((2500, 7)).astype(np.float32)
Y = RNG.random(2500) < expit(X[:, 0] - 0.5 * X[:, 1] - 1.5)
GROUPS = np.arange(2500).reshape(-1, 5)


def test_each_fit_matches_scikit_learn_on_its_own_rows():
    groups = (Rows(X[rows], Y[rows], number % 2) for number, rows in enumerate(GROUPS))
    weights = fit_logistic(groups, np.tile([0.003, 1.0], (7, 1)), 5, np.array([-1, 1]))
    for ours, strength, rows in [(weights[:, 0], 0.003, GROUPS), (weights[:, 1], 1.0, GROUPS[::2])]:
        model = LogisticRegression(C=strength, tol=1e-8).fit(X[rows.ravel()], Y[rows.ravel()])
        np.testing.assert_allclose(ours, [*model.coef_[0], *model.intercept_], atol=0.01)


def test_features_that_move_together_still_reach_the_optimum():
    rng = np.random.default_rng(2)
    mixing = np.linalg.qr(rng.standard_normal((200, 200)))[0] / np.arange(1, 201)[:, None]
    hidden = rng.standard_normal((2500, 200))
    x, y = hidden @ mixing, rng.random(2500) < expit(hidden[:, :40].sum(axis=1) / 4 - 2)
    x = (x / x.std(axis=0)).astype(np.float32)
    variances = np.tile([0.01, 1.0], (200, 1))
    variances[0] = 0
    weights = fit_logistic((Rows(x[rows], y[rows]) for rows in GROUPS), variances, 5)
    assert not weights[0].any()
    for ours, strength in zip(predict(weights, x).T, variances[1], strict=True):
        model = LogisticRegression(C=strength, solver="newton-cholesky", tol=1e-10)
        expected = model.fit(x[:, 1:].astype(float), y).decision_function(x[:, 1:])
        np.testing.assert_allclose(ours, expected, atol=0.02)


def test_bags_maximise_the_chance_that_some_row_is_positive():
    positive = Y[GROUPS].any(axis=1)

    def loss(w):
        none = np.prod(expit(-X[GROUPS].astype(float) @ w[:-1] - w[-1]), axis=1)
        return -np.log(np.where(positive, 1 - none, none)).sum() + w[:-1] @ w[:-1] / 2

    groups = (
        Rows(X[rows], None if bag else Y[rows]) for rows, bag in zip(GROUPS, positive, strict=True)
    )
    weights = fit_logistic(groups, np.ones((7, 1)), 5)[:, 0]
    np.testing.assert_allclose(weights, minimize(loss, np.zeros(8)).x, atol=0.02)


def test_two_causes_maximise_the_chance_that_either_strikes():
    struck = Y | (np.random.default_rng(1).random(2500) < expit(3 * X[:, 5] - 4))

    def chance(w):
        return 1 - expit(-X[:, :4] @ w[:4] - w[7]) * expit(-X[:, 4:] @ w[4:7] - w[8])

    def loss(w):
        likelihood = np.where(struck, chance(w), 1 - chance(w))
        return -np.log(likelihood + 1e-300).sum() + w[:7] @ w[:7] / 2

    groups = (Rows(X[rows], struck[rows]) for rows in GROUPS)
    weights = fit_logistic(groups, np.ones((7, 1)), 5, cut=4)
    expected = chance(minimize(loss, np.zeros(9)).x)
    np.testing.assert_allclose(expit(predict(weights, X, 4)[:, 0]), expected, atol=0.02)
