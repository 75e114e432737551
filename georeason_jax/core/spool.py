"""Sequences and arrays that keep their items on disk, so that memory does not grow with them."""

import math
import mmap
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from tempfile import TemporaryFile
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
_BLOCK, _BLOCKS_IN_MEMORY = 1 << 20, 64
_BATCH = 16  # Items that are in memory at once, each of which may be a long text.


class Spool(Sequence[T]):
    """A sequence in a nameless Arrow file, which is mapped.

    Args:
        rows: Dictionaries with these `columns`, each named with its Arrow type.
        build: Makes an item from a row's values. A list of numbers comes as a NumPy array.
    """

    def __init__(self, rows: Iterable[Any], columns: Any, build: Callable[..., T]) -> None:
        import pyarrow

        schema, self._build = pyarrow.schema(columns), build
        with TemporaryFile() as file:
            with pyarrow.ipc.new_file(file, schema) as writer:
                for window in windows(rows, _BATCH):
                    writer.write_batch(pyarrow.RecordBatch.from_pylist(window, schema))
            file.flush()
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        table = pyarrow.ipc.open_file(pyarrow.py_buffer(mapped)).read_all()
        self._batches, self._count = [batch.columns for batch in table.to_batches()], len(table)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[each] for each in place]
        cells = (column[place % _BATCH] for column in self._batches[place // _BATCH])
        return self._build(
            *(c.values.to_numpy() if hasattr(c, "values") else c.as_py() for c in cells)
        )


class Selection(Sequence[T]):
    """The items at some indices of a sequence, read from it when wanted."""

    def __init__(self, items: Sequence[T], indices: Any) -> None:
        self._items, self._indices = items, np.asarray(indices, int)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._indices[index].tolist()
        return [self._items[i] for i in chosen] if isinstance(index, slice) else self._items[chosen]


def scratch_array(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros. A large array is mapped from a nameless file, so that the system can page it out."""
    blocks = -(-math.prod(shape) * np.dtype(dtype).itemsize // _BLOCK)
    if blocks <= _BLOCKS_IN_MEMORY:
        return np.zeros(shape, dtype)
    with TemporaryFile() as file:
        # Written out, since a sparse file would meet a full disk with a crash and no message.
        file.writelines([bytes(_BLOCK)] * blocks)
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


def slices(count: int, size: int = 1 << 14) -> Iterator[slice]:
    """Covers `count` rows in parts small enough to copy."""
    return (slice(start, start + size) for start in range(0, count, size))


def windows(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Lists of `size` items, and a shorter last one."""
    stream = iter(items)
    while window := list(islice(stream, size)):
        yield window
