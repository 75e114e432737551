"""Sequences and arrays that keep their items on disk, so that memory does not grow with them."""

import math
import pickle
import threading
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from tempfile import SpooledTemporaryFile, TemporaryFile
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
_IN_MEMORY = 1 << 20


class Spool(Sequence[T]):
    """A list that only grows, in a nameless temporary file. It holds 8 bytes an item."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 (closed with the spool)
        weakref.finalize(self, self._file.close)
        self._edges, self._lock = array("q", [0]), threading.Lock()
        for item in items:
            self.append(item)

    def append(self, item: T) -> None:
        content = pickle.dumps(item)
        with self._lock:
            if self._file.tell() != self._edges[-1]:  # Seeking would flush at every item.
                self._file.seek(self._edges[-1])
            self._edges.append(self._edges[-1] + self._file.write(content))

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[each] for each in place]
        with self._lock:
            self._file.seek(self._edges[place])
            return pickle.loads(self._file.read(self._edges[place + 1] - self._edges[place]))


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
    blocks = -(-math.prod(shape) * np.dtype(dtype).itemsize // _IN_MEMORY)
    if blocks <= 4:
        return np.zeros(shape, dtype)
    with TemporaryFile() as file:
        # Written out, since a sparse file would meet a full disk with a crash and no message.
        file.writelines([bytes(_IN_MEMORY)] * blocks)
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
