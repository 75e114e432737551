"""Two ways to make repeated passes over weighted rows: inside XLA, or from a stream."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.typing import ArrayLike

from georeason_jax.core.spool import slices

T = TypeVar("T")
Chunks = Callable[[], Iterable[tuple[ArrayLike, ArrayLike, ArrayLike]]]

# A tile that stays in cache is read from memory once for both products of a pass.
_TILE_ROWS, _TILE_NUMBERS = 512, 1 << 20
CHUNK_ROWS = 1024


class Rows(NamedTuple):
    """`(n, width)` states and their `(n,)` weights in each class; None if the class is absent."""

    states: Array
    correct: Array | None
    wrong: Array | None


@dataclass(frozen=True)
class InMemory:
    """Passes that trace into one XLA program."""

    groups: tuple[Rows, ...]

    while_loop = staticmethod(jax.lax.while_loop)
    cond = staticmethod(jax.lax.cond)

    def fold(self, add: Callable[..., T], total: T, *constants: Any) -> T:
        """Applies `total = add(total, rows, *constants)` to each tile of rows."""
        for rows in self.groups:
            total = _fold_tiles(lambda sofar, tile: add(sofar, tile, *constants), total, rows)
        return total


@dataclass(frozen=True)
class Streamed:
    """Passes driven from Python, which hold two chunks at a time."""

    chunks: Chunks

    def fold(self, add: Callable[..., T], total: T, *constants: Any) -> T:
        """Applies `total = add(total, rows, *constants)` to each chunk."""
        for chunk in self.chunks():
            chex.assert_rank(chunk, [2, 1, 1])
            chex.assert_equal_shape_prefix(chunk, 1)
            count = np.shape(chunk[0])[0]
            pieces: Iterable[Any] = [map(_on_auto_axes, chunk)]
            if not any(isinstance(part, Array) for part in chunk):  # One shape, so one program.
                pieces = (
                    [padded_rows(np.asarray(part)[rows]) for part in chunk]
                    for rows in slices(count, CHUNK_ROWS)
                )
            for piece in pieces:
                # Reading overlaps the previous piece's work, but must not run further ahead.
                total = add(jax.block_until_ready(total), Rows(*piece), *constants)
        return total

    @staticmethod
    def while_loop(going: Callable[[T], Array], advance: Callable[[T], T], state: T) -> T:
        while going(state):
            state = advance(state)
        return state

    @staticmethod
    def cond(condition: Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
        return if_true() if condition else if_false()


def _fold_tiles(add: Callable[[T, Rows], T], total: T, rows: Rows) -> T:
    count = len(rows.states)
    most = max(_TILE_ROWS, _TILE_NUMBERS // rows.states.shape[1])
    size = -(-count // -(-count // most))  # Equal tiles, so that the last repeats little.

    def add_tile(index: Array, total: T) -> T:
        # The last tile steps back to stay in bounds, and gives the repeated rows no weight.
        start = jnp.minimum(index * size, count - size)
        fresh = start + jnp.arange(size) >= index * size
        states, *weights = jax.tree.map(
            lambda values: jax.lax.dynamic_slice_in_dim(values, start, size), rows
        )
        return add(total, Rows(states, *jax.tree.map(lambda w: jnp.where(fresh, w, 0), weights)))

    return jax.lax.fori_loop(0, -(-count // size), add_tile, total)


def padded_rows(values: np.ndarray, count: int = CHUNK_ROWS) -> np.ndarray:
    """In float32, with rows of zeros up to `count`."""
    values = np.asarray(values, np.float32)
    if len(values) == count:
        return values
    return np.pad(values, [(0, count - len(values))] + [(0, 0)] * (values.ndim - 1))


def _on_auto_axes(values: ArrayLike) -> Array:
    """A device array is left on its devices."""
    sharding = getattr(values, "sharding", None)
    if isinstance(sharding, NamedSharding) and AxisType.Explicit in sharding.mesh.axis_types:
        # Sums over a sharded axis are left to the compiler, which explicit axes forbid.
        names = sharding.mesh.axis_names
        mesh = Mesh(np.asarray(sharding.mesh.devices), names, (AxisType.Auto,) * len(names))
        values = jax.device_put(values, NamedSharding(mesh, sharding.spec))
    return jnp.asarray(values, jnp.float32)
