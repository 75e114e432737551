"""Eq. 3, 6, 7 and 12 against float64 loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from georeason_jax import InputError, geometry

STEPS, WIDTH, FALLBACK = 9, 5, 0.7
# Every rule for few correct steps, beside even and odd medians.
CORRECT = np.array([0, 1, 2, 3, 4, 7])
LENGTHS = np.array([3, 1, 9, 5, 8, 7])
MASK, REFERENCE = (np.arange(STEPS) < counts[:, None] for counts in (LENGTHS, CORRECT))
STATES = np.random.default_rng(0).normal(size=(6, STEPS, WIDTH)).astype(np.float32)
PROMPT = np.linspace(-1, 2, WIDTH, dtype=np.float32)
BASIS = np.random.default_rng(1).normal(size=(WIDTH, 2)).astype(np.float32)


@pytest.fixture(autouse=True)
def no_implicit_broadcasts():
    with jax.numpy_rank_promotion("raise"):
        yield


def normalised(state, reference, prompt=PROMPT):
    centre = np.mean(reference, axis=0) if len(reference) else prompt
    sigma = np.sqrt(np.var(reference, axis=0).mean()) if len(reference) > 1 else FALLBACK
    return (state - centre) / sigma


def motion(z, t):
    a, b, c = (z[u] if u >= 0 else np.zeros_like(z[0]) for u in (t, t - 1, t - 2))
    return a - b, a - 2 * b + c


def features(z, t, reference, window=3):
    norm = np.linalg.norm
    radii = norm(reference, axis=1)
    median = np.median(radii) if len(radii) else 0
    mad = np.median(abs(radii - median)) if len(radii) > 2 else FALLBACK
    (first, second), before = motion(z, t), motion(z, t - 1)[0]
    energy = sum(np.sum(np.square(motion(z, u))) for u in range(t - window + 1, t + 1)) / window
    turn = first @ before / ((norm(first) + 1e-8) * (norm(before) + 1e-8))
    return [*z[t], norm(z[t]), (norm(z[t]) - median) / mad, norm(first), norm(second), energy, turn]


# Each function of (states, reference, mask), and its value at step t with c correct steps.
CASES = {
    "normalise": (
        lambda h, reference, mask: geometry.normalise(h, reference, PROMPT, FALLBACK, mask),
        lambda h, t, c: normalised(h[t], h[:c]),
    ),
    "project": (
        lambda h, reference, mask: geometry.project(h, reference, BASIS, PROMPT, FALLBACK, mask),
        lambda h, t, c: normalised(h[t], h[:c]) @ BASIS,
    ),
    "normalise_by_prefix": (
        lambda h, _, mask: geometry.normalise_by_prefix(h, PROMPT, FALLBACK, mask),
        lambda h, t, _: normalised(h[t], [PROMPT, *h[:t]]),
    ),
    "transition_features": (
        lambda z, reference, mask: geometry.transition_features(z, reference, 3, FALLBACK, mask),
        lambda z, t, c: features(z, t, z[:c]),
    ),
    "prefix_features": (
        lambda z, _, mask: geometry.prefix_features(z, 4, FALLBACK, mask),
        lambda z, t, _: features(z, t, z[:t], window=4),
    ),
    "transition_vectors": (
        lambda z, _, mask: geometry.transition_vectors(z, mask),
        lambda z, t, _: np.concatenate([z[t], *motion(z, t)]),
    ),
}


def padded_with(value):
    return np.where(MASK[..., None], STATES, np.float32(value))


@pytest.mark.parametrize("name", CASES)
def test_real_steps_match_the_equation_whatever_the_padding(name):
    function, expected = CASES[name]
    batched = jax.jit(jax.vmap(lambda states, reference: function(states, reference, None)))
    result = np.asarray(batched(padded_with(np.nan), REFERENCE))
    for states, got, length, correct in zip(STATES, result, LENGTHS, CORRECT, strict=True):
        rows = [expected(states.astype(float), t, correct) for t in range(length)]
        assert_allclose(got[:length], rows, rtol=2e-4, atol=2e-5)
    assert_array_equal(np.asarray(batched(padded_with(1e30), REFERENCE))[MASK], result[MASK])


@pytest.mark.parametrize("name", CASES)
def test_gradients_are_finite_and_ignore_padding(name):
    batched = jax.vmap(CASES[name][0])
    gradient = jax.jit(jax.grad(lambda states: jnp.sin(batched(states, REFERENCE, MASK)).sum()))
    clean = np.asarray(gradient(padded_with(0)))
    assert np.isfinite(clean).all() and clean[MASK].any() and not clean[~MASK].any()
    assert_array_equal(gradient(padded_with(np.nan)), clean)
    for constant in (0, 3):
        assert np.isfinite(gradient(np.full_like(STATES, constant))).all()


def test_spread_and_mad():
    states, reference = STATES[5].astype(float), REFERENCE[5]
    radii = np.linalg.norm(states[reference], axis=1)
    mad = np.median(abs(radii - np.median(radii)))
    assert_allclose(geometry.radius_mad(states, reference), mad, rtol=1e-5)
    assert_allclose(geometry.spread(states, reference) ** 2, states[:7].var(0).mean(), rtol=1e-5)
    assert geometry.spread(states, REFERENCE[0]) == geometry.radius_mad(states, REFERENCE[0]) == 0


def test_repeated_steps_use_the_fallbacks():
    states = 1000 + STATES[0]
    states[:7] = states[0]
    result = geometry.normalise(states, REFERENCE[5], fallback_spread=2.0)
    assert_allclose(result, (states - states[0]) / 2, atol=1e-6)
    radii = np.linalg.norm(states.astype(float), axis=1)
    result = np.asarray(geometry.transition_features(states, REFERENCE[5], fallback_mad=2.0))
    column = WIDTH + geometry.FEATURE_NAMES.index("relative_radius")
    assert_allclose(result[:, column], (radii - radii[0]) / 2, atol=1e-3)


def test_a_lone_reference_step_projects_to_exactly_zero():
    """Eq. 7's direction would turn any rounding there into a unit vector."""
    assert not np.asarray(geometry.project(1000 + STATES[1], REFERENCE[1], BASIS))[0].any()


def test_the_spread_is_stable_far_from_the_origin_and_after_an_outlier():
    states = (1e4 + np.random.default_rng(1).normal(size=(200, WIDTH))).astype(np.float32)
    states[0] += 100
    expected = np.sqrt(states.astype(float).var(axis=0).mean())
    assert_allclose(geometry.spread(states, np.ones(200, bool)), expected, rtol=1e-3)


def test_prefix_normalisation_is_stable_far_from_the_origin():
    prompt, *states = (1e4 + np.random.default_rng(1).normal(size=(201, WIDTH))).astype(np.float32)
    exact = np.array([prompt, *states], float)
    expected = [normalised(exact[t], exact[:t]) for t in range(1, 201)]
    result = geometry.normalise_by_prefix(np.array(states), prompt, FALLBACK)
    assert_allclose(result, expected, atol=1e-4)


def test_long_traces_with_tied_radii():
    z = np.random.default_rng(2).integers(-3, 4, size=(71, WIDTH)).astype(float)
    z[:3] = np.eye(WIDTH)[:3] * [[1], [2], [4]]
    expected = [features(z, t, z[:t]) for t in range(len(z))]
    assert_allclose(geometry.prefix_features(z, 3, FALLBACK), expected, rtol=1e-4, atol=1e-4)


def test_bad_arguments_are_refused():
    with pytest.raises(InputError, match="window"):
        geometry.transition_features(STATES[0], REFERENCE[0], window=0)
    with pytest.raises(AssertionError):
        geometry.normalise(STATES[0], REFERENCE[0, :1])
