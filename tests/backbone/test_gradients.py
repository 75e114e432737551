"""Derivatives of the decoder, against dense float32 mathematics."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from georeason_jax import Backbone, InputError
from georeason_jax.backbone import decoder
from georeason_jax.backbone.attention import Rectangle, plan_tiles, row_attention, tiled_attention
from georeason_jax.backbone.decoder import run_block
from georeason_jax.backbone.linear import apply_linear, make_linear


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, "f")


def error(found, expected):
    return np.linalg.norm(np.float32(found) - expected) / np.linalg.norm(expected)


def dense(query, key, value, ends, window=None):
    i, j = np.ogrid[: len(query), : len(query)]
    allowed = (j <= i) & (i < ends[None]) & (i - j < (window or len(query)))
    key, value = (jnp.repeat(x, query.shape[1] // key.shape[1], axis=1) for x in (key, value))
    scores = jnp.where(allowed[None], jnp.einsum("qhd,khd->hqk", query, key), -jnp.inf)
    mixed = jnp.einsum("hqk,khd->qhd", jax.nn.softmax(scores), value)
    return mixed, jax.nn.logsumexp(scores, axis=-1).T


def gradients(attention, inputs):
    """Of a sum that weighs both the output and the log-sum-exp."""

    def loss(*inputs):
        return sum((x * normal(*x.shape, seed=9)).sum() for x in attention(*inputs))

    return jax.jit(jax.grad(loss, (0, 1, 2)))(*inputs)


@pytest.mark.parametrize(
    ("tokens", "window", "dtype", "tolerance"),
    [(2304, None, "float32", 1e-4), (1152, 19, "float32", 1e-4), (1152, None, "bfloat16", 0.01)],
)
def test_attention_over_many_keys(tokens, window, dtype, tolerance):
    inputs = [jnp.array(normal(tokens, n, 4, seed=i), dtype) for i, n in enumerate((2, 1, 1))]
    ends = np.full(tokens, tokens, "i")
    ends[40:90] = 90  # A side branch.
    tiles = plan_tiles(ends, np.arange(tokens, dtype="i"), tokens)
    found = gradients(partial(tiled_attention, tiles=tiles, window=window), inputs)
    expected = gradients(partial(dense, ends=ends, window=window), list(map(np.float32, inputs)))
    assert max(map(error, found, expected)) < tolerance


def test_the_gpu_layout_in_both_modes():
    inputs = [normal(256, n, 8, seed=i) for i, n in enumerate((2, 1, 1))]
    ends = np.array([[50] * 50 + [128] * 78, [128] * 128], "i")
    rows = Rectangle(ends, np.tile(np.arange(128, dtype="i"), (2, 1)))
    ours = partial(row_attention, rows=rows, implementation="xla")
    theirs = partial(dense, ends=(ends + np.array([[0], [128]])).ravel())
    assert max(map(error, gradients(ours, inputs), gradients(theirs, inputs))) < 1e-4
    changes = (jax.jit(partial(jax.jvp, f))(inputs, inputs)[1] for f in (ours, theirs))
    assert max(map(error, *changes)) < 1e-4


@pytest.fixture(scope="module")
def block_loss(tiny_model):
    """A number from one block's outputs on 1,152 tokens, as a function of its input."""
    positions = np.arange(1152, dtype="i")
    tiles = plan_tiles(np.full(1152, 1152, "i"), positions, 1152)

    def make(precision):
        weights = Backbone.load(tiny_model, precision=precision).jax_engine.weights[0]
        block, cos_sin = weights.block(0), weights.embed(positions % 50, positions)[1]

        def loss(hidden):
            after, own, _ = run_block(weights.architecture, block, hidden, cos_sin, tiles)
            # Without the residual path, whose gradient is right whatever the block does.
            return ((after - hidden) * normal(1152, 32, seed=1)).sum() + own @ normal(1152) / 9

        return loss

    return make


@pytest.fixture(scope="module")
def exact(block_loss):
    return np.asarray(jax.jit(jax.grad(block_loss("float32")))(normal(1152, 32)))


def test_a_block_against_finite_differences(block_loss, exact):
    loss, hidden, size = block_loss("float32"), normal(1152, 32), np.linalg.norm(exact)
    for direction in (exact / size, normal(1152, 32, seed=2) / 192):
        slope = (loss(hidden + 0.1 * direction) - loss(hidden - 0.1 * direction)) / 0.2
        assert slope == pytest.approx((exact * direction).sum(), rel=0.01, abs=0.01)


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("bfloat16", 0.02), ("int8", 0.05), ("float8", 0.2)]
)
def test_a_block_at_lower_precisions(block_loss, exact, precision, tolerance, monkeypatch):
    monkeypatch.setattr(decoder, "_CPU_NEURONS", 64 * 576)  # The MLP in parts, as in a real model.
    found = jax.jit(jax.grad(block_loss(precision)))(normal(1152, 32))
    assert error(found, exact) < tolerance


@pytest.mark.parametrize("precision", ["int8", "float8"])
def test_gradients_for_quantised_weights_are_refused(precision):
    def loss(weight):
        return apply_linear(make_linear(weight, precision), normal(3, 16)).sum()

    with pytest.raises(InputError, match="no gradient; use float32"):
        jax.grad(loss)(normal(5, 16))
