"""Full-batch minimisation along optax's L-BFGS directions, in a form that `vmap` keeps fast.

optax's line search branches, and under `vmap` a branch copies its data for each problem. Here
every iteration measures the loss once, and either takes its step or shortens it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

ITERATIONS = 1000
# Of the gradient's norm, where the curvature is about 1: the distance left, in standard errors.
_TOLERANCE = 2e-2

Tree = Any


class Minimum(NamedTuple):
    params: Tree
    iterations: jax.Array
    converged: jax.Array


class _Point(NamedTuple):
    params: Tree
    value: jax.Array
    grad: Tree
    uphill: Tree
    memory: Tree


def minimise(
    measure: Callable[[Tree], tuple[jax.Array, Tree]], params: Tree, limit: Any
) -> Minimum:
    """`measure` gives the loss and its gradient. The loss should curve about equally each way."""
    directions, zeros = optax.scale_by_lbfgs(), optax.tree.zeros_like(params)
    blank = directions.init(params)

    def advance(state: tuple[_Point, jax.Array, jax.Array]) -> tuple[_Point, jax.Array, jax.Array]:
        old, step, count = state
        params = optax.tree.add_scale(old.params, -step, old.uphill)
        value, grad = measure(params)
        before, after = (optax.tree.vdot(each, old.uphill) for each in (old.grad, grad))
        # Near the minimum, rounding hides the fall in the loss, but not the change in its slope.
        level = (value <= old.value * (1 + 1e-5)) & (jnp.abs(after) < 0.9 * before)
        better = (value < old.value - 1e-4 * step * before) | level
        # Where the loss curves downwards, what was learnt of its curvature would mislead.
        uphill, memory = directions.update(
            grad, optax.tree.where(after < before, old.memory, blank), params
        )
        new = _Point(params, value, grad, uphill, memory)
        return optax.tree.where(better, new, old), jnp.where(better, 1.0, 0.3 * step), count + 1

    def converged(point: _Point) -> jax.Array:
        return jnp.isfinite(point.value) & (optax.tree.norm(point.grad) < _TOLERANCE)

    start = _Point(params, jnp.float32(jnp.inf), zeros, zeros, blank), jnp.float32(1), jnp.int32(0)
    end, _, count = lax.while_loop(lambda s: ~converged(s[0]) & (s[2] < limit), advance, start)
    return Minimum(end.params, count, converged(end))
