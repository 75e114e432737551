"""Eq. 4-5: the contrastive lens, from arrays or from a stream of chunks."""

from functools import partial
from typing import Literal, NamedTuple, get_args

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from georeason_jax.core.errors import InputError
from georeason_jax.geometry.chebyshev import filtered_eigenpairs
from georeason_jax.geometry.lanczos import TOLERANCE, Eigenpairs, relative_residual, top_eigenpairs
from georeason_jax.geometry.moments import Moments, contrastive_matrix
from georeason_jax.geometry.numerics import masked_rows, matmul
from georeason_jax.geometry.passes import Chunks, InMemory, Rows, Streamed

Solver = Literal["auto", "eigh", "lanczos"]

# Up to this width, or 64 times the rank, one dense pass costs less than Lanczos's several.
_DENSE_WIDTH = 1024


class Lens(NamedTuple):
    """The top eigenvectors of Eq. 4. Eq. 5 is `normalised_states @ basis`.

    Attributes:
        basis: `(width, rank)`, orthonormal. Each column's largest entry in size is positive.
        eigenvalues: `(rank,)`, algebraically largest first; they can be negative.
        residual: The largest |M u - value u| / |value| over the columns u. At most 1e-3 when the
            solver has converged.
    """

    basis: Array
    eigenvalues: Array
    residual: Array


def contrastive_lens(
    correct: ArrayLike,
    wrong: ArrayLike,
    rank: int = 16,
    alpha: ArrayLike = 1.0,
    *,
    wrong_weights: ArrayLike | None = None,
    correct_weights: ArrayLike | None = None,
    solver: Solver = "auto",
) -> Lens:
    """Eq. 4-5: the directions in which wrong steps differ most from correct ones.

    Works in float32, under `jit` (with `rank` and `solver` static) and `vmap`. A fitted lens is a
    constant under `grad`, as eigenvectors have no derivative where eigenvalues meet.

    Args:
        correct: `(n0, width)` normalised states of correct steps.
        wrong: `(n1, width)` normalised states of wrong steps.
        rank: The number of directions.
        alpha: The penalty on directions in which correct steps vary.
        wrong_weights: `(n1,)`: 1 at first errors and rho after them. A row of weight 0 is padding.
        correct_weights: `(n0,)`, likewise.
        solver: "eigh" forms the `(width, width)` matrix. "lanczos" only multiplies by it, in
            O(n width rank) a pass; check its `residual`. "auto" chooses by size, and turns to
            "eigh" if an iteration does not converge.

    Raises:
        InputError: A setting is out of range, a class is empty, or a state is not finite. Inside
            `jit`, values cannot be checked and the last two give a meaningless lens.
    """
    chex.assert_rank([correct, wrong], 2)
    chex.assert_equal_shape_suffix([correct, wrong], 1)
    _check_settings(np.shape(correct)[1], rank, solver)
    _check_classes(np.shape(correct)[0], np.shape(wrong)[0])
    fit = _fit_in_memory(correct, wrong, correct_weights, wrong_weights, alpha, rank, solver)
    return _checked(*fit)


def streamed_lens(
    chunks: Chunks, rank: int = 16, alpha: float = 1.0, solver: Solver = "auto"
) -> Lens:
    """`contrastive_lens` in memory that does not grow with the number of chunks.

    Args:
        chunks: Returns a fresh iterable of `(states, correct_weights, wrong_weights)` for each
            pass, with shapes `(n, width)`, `(n,)` and `(n,)`. NumPy chunks may have any length.
            JAX arrays, which may be sharded over their rows, compile once for each length.
        rank: The number of directions.
        alpha: The penalty on directions in which correct steps vary.
        solver: As in `contrastive_lens`. "eigh" makes one pass, and "lanczos" up to 21.
    """
    width = next((np.shape(states)[-1] for states, _, _ in chunks()), None)
    if width is None:
        raise InputError("the lens got no steps; give traces with step labels")
    _check_settings(width, rank, solver)
    return _checked(*_fit(Streamed(chunks), width, rank, alpha, solver))


@partial(jax.jit, static_argnames=("rank", "solver"))
def _fit_in_memory(
    correct: Array,
    wrong: Array,
    correct_weights: Array | None,
    wrong_weights: Array | None,
    alpha: ArrayLike,
    rank: int,
    solver: Solver,
) -> tuple[Lens, Array]:
    def weighted(states: Array, weights: Array | None) -> tuple[Array, Array]:
        weights = jnp.ones(len(states)) if weights is None else jnp.asarray(weights)
        chex.assert_shape(weights, states.shape[:1])
        return jax.lax.stop_gradient((states.astype(jnp.float32), weights.astype(jnp.float32)))

    correct, correct_weights = weighted(correct, correct_weights)
    wrong, wrong_weights = weighted(wrong, wrong_weights)
    data = InMemory((Rows(correct, correct_weights, None), Rows(wrong, None, wrong_weights)))
    return _fit(data, correct.shape[1], rank, jax.lax.stop_gradient(alpha), solver)


def _fit(
    data: InMemory | Streamed, width: int, rank: int, alpha: ArrayLike, solver: Solver
) -> tuple[Lens, Array]:
    """The lens, and the total weight of each class."""

    def dense() -> tuple[Lens, Array]:
        correct, wrong = data.fold(_add_moments, (Moments.init(width), Moments.init(width)))
        # A stream's one solve is too small a share of its time to repay compiling another.
        filtered = (
            solver == "auto"
            and isinstance(data, InMemory)
            and 8 * (rank + 16) <= width <= _DENSE_WIDTH
        )
        return _dense_lens(correct, wrong, alpha, rank, filtered)

    if solver == "eigh" or (solver == "auto" and width <= max(_DENSE_WIDTH, 64 * rank)):
        return dense()

    zeros = partial(jnp.zeros, dtype=jnp.float32)
    totals, correct_sum = data.fold(_add_sums, (zeros(2), zeros(width)))
    centre = correct_sum / totals[0]
    factors = jnp.array([jnp.negative(alpha), 1], jnp.float32) / totals

    def multiply(block: Array) -> Array:
        return data.fold(_add_product, jnp.zeros_like(block.T), block, centre, factors).T

    lens = _with_fixed_signs(top_eigenpairs(multiply, width, rank, data.while_loop))
    if solver == "lanczos":
        return lens, totals
    return data.cond(lens.residual > TOLERANCE, dense, lambda: (lens, totals))


@jax.jit
def _add_moments(moments: tuple[Moments, ...], rows: Rows) -> tuple[Moments, ...]:
    return tuple(
        sofar if weights is None else sofar.update(rows.states, weights)
        for sofar, weights in zip(moments, (rows.correct, rows.wrong), strict=True)
    )


@jax.jit
def _add_sums(sums: tuple[Array, Array], rows: Rows) -> tuple[Array, Array]:
    totals, correct_sum = sums
    if rows.correct is not None:
        correct_sum += matmul(rows.correct, masked_rows(rows.states, rows.correct != 0))
    return totals + _class_weights(rows).sum(axis=1), correct_sum


@jax.jit
def _add_product(product: Array, rows: Rows, block: Array, centre: Array, factors: Array) -> Array:
    """Adds these rows' part of (M block)'.

    About the correct mean, the wrong class's second moment is its covariance plus the mean shift's
    outer product. So Eq. 4 is one signed sum of outer products of the centred rows.
    """
    signed = matmul(factors, _class_weights(rows))
    centred = masked_rows(rows.states - centre[None], signed != 0)
    return product + matmul((signed[:, None] * matmul(centred, block)).T, centred)


def _class_weights(rows: Rows) -> Array:
    absent = jnp.zeros(len(rows.states), jnp.float32)
    return jnp.stack([absent if w is None else w for w in (rows.correct, rows.wrong)])


@partial(jax.jit, static_argnames=("rank", "filtered"))
def _dense_lens(
    correct: Moments, wrong: Moments, alpha: ArrayLike, rank: int, filtered: bool
) -> tuple[Lens, Array]:
    matrix = contrastive_matrix(correct, wrong, alpha).astype(jnp.float32)
    exact = partial(_exact_eigenpairs, matrix, rank)
    if filtered:
        quick = filtered_eigenpairs(matrix, rank)
        pairs = jax.lax.cond(quick.residual <= TOLERANCE, lambda: quick, exact)
    else:
        pairs = exact()
    return _with_fixed_signs(pairs), jnp.stack([correct.weight, wrong.weight])


def _exact_eigenpairs(matrix: Array, rank: int) -> Eigenpairs:
    spectrum, vectors = jnp.linalg.eigh(matrix)
    values, vectors = spectrum[::-1][:rank], vectors[:, ::-1][:, :rank]
    residual = relative_residual(vectors, matmul(matrix, vectors), values, jnp.abs(spectrum).max())
    return Eigenpairs(vectors, values, residual)


@jax.jit
def _with_fixed_signs(pairs: Eigenpairs) -> Lens:
    vectors = pairs.vectors
    leading = jnp.take_along_axis(vectors, jnp.abs(vectors).argmax(axis=0)[None], axis=0)
    return Lens(vectors * jnp.sign(leading), pairs.values, pairs.residual)


def _check_settings(width: int, rank: int, solver: str) -> None:
    if not 1 <= rank <= width:
        raise InputError(f"the lens's rank is {rank}; give 1 to {width}, the states' width")
    if solver not in get_args(Solver):
        raise InputError(f"there is no solver {solver!r}; choose from {get_args(Solver)}")


def _check_classes(correct: float, wrong: float) -> None:
    for name, weight in (("correct", correct), ("wrong", wrong)):
        if not weight > 0:
            raise InputError(f"the lens got no {name} steps; give both correct and wrong ones")


def _checked(lens: Lens, totals: Array) -> Lens:
    if not isinstance(lens.residual, jax.core.Tracer):
        _check_classes(*totals.tolist())
        if not np.isfinite(lens.eigenvalues).all():
            raise InputError("the lens got a state that is not finite; give such rows weight 0")
    return lens
