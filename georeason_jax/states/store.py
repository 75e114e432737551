"""The store of step states: immutable, checksummed shards that any number of runs may share.

A store has one folder for each pair of weights and precision. A shard in it is a safetensors file
with each trace's key, its range of rows, and one tensor per column. There is no index to corrupt:
opening a folder reads the shards' keys.
"""

import errno
import hashlib
import logging
import shutil
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from georeason_jax.core.data import TOKENS, Origin
from georeason_jax.core.errors import InputError
from georeason_jax.core.files import check_format, drafting, write_atomically
from georeason_jax.states.collection import TokenCounts

logger = logging.getLogger(__name__)

FORMAT = 1
KEY = np.dtype("V16")


def _find_in_sorted(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[at] == wanted, at, -1)


def find(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """An index in `keys` for each wanted key, or -1."""
    order = np.argsort(keys)
    at = _find_in_sorted(keys[order], wanted)
    return np.where(at < 0, -1, order[at])


def _checksum(array: np.ndarray) -> str:
    return f"{array.dtype}{array.shape}{zlib.crc32(array.data):08x}"


class _Shard:
    """A memory-mapped shard. Each column is verified the first time that it is wanted."""

    def __init__(self, path: Path) -> None:
        self.path, self.file = path, safe_open(path, "np")
        self._checksums = self.file.metadata() or {}
        self._sound: dict[str, bool] = {}
        self.offsets, self.keys = np.zeros(1, int), np.empty(0, KEY)
        if self.holds("keys") and self.holds("offsets"):
            self.offsets = self.file.get_tensor("offsets")
            self.keys = self.file.get_tensor("keys").view(KEY)

    def holds(self, name: str) -> bool:
        if name not in self._sound:
            expected = self._checksums.get(name)
            self._sound[name] = bool(expected) and expected == _checksum(self._tensor(name))
            if expected and not self._sound[name]:
                logger.warning("%s of %s is damaged and is not used.", name, self.path)
        return self._sound[name]

    def _tensor(self, name: str) -> np.ndarray:
        return self.file.get_tensor(name) if name in self.file.keys() else np.empty(0)  # noqa: SIM118


class Store:
    """The states of one model at one precision, keyed by `Layout.key` and column name."""

    def __init__(self, root: Path, origin: Origin) -> None:
        self.folder = root / f"{origin.weights}-{origin.precision}"
        self._opened: set[Path] = set()
        self._shards: list[_Shard] = []
        if (marker := self.folder / "FORMAT").exists():
            check_format(marker.read_text().strip(), FORMAT, self.folder)
        self.refresh()

    def refresh(self) -> None:
        """Picks up shards that other processes have written."""
        for path in sorted(set(self.folder.glob("*.safetensors")) - self._opened):
            self._open(path)

    def _open(self, path: Path) -> None:
        self._opened.add(path)
        try:
            self._shards.append(_Shard(path))
        except SafetensorError:
            logger.warning("%s is damaged and is not used.", path)

    def _locate(self, keys: np.ndarray, name: str) -> np.ndarray:
        """`(keys, 3)`: the shard that has the column, or -1, and the range of rows in it."""
        distinct, of_key = np.unique(keys, return_inverse=True)
        places = np.full((len(distinct), 3), -1, np.int32)
        for number, shard in enumerate(self._shards):
            at = _find_in_sorted(distinct, shard.keys)
            new = np.flatnonzero((at >= 0) & (places[at, 0] < 0))
            if len(new) and shard.holds(name):
                ranges = shard.offsets[new], shard.offsets[new + 1]
                places[at[new]] = np.column_stack([np.full(len(new), number), *ranges])
        return places[of_key]

    def lacking(self, keys: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """`(keys, names)`: true where the store lacks a trace's column."""
        places = [self._locate(keys, name)[:, 0] for name in names]
        return np.reshape(places, (len(names), len(keys))).T < 0

    def reader(self, keys: np.ndarray, counts: TokenCounts) -> Callable[[str, int], np.ndarray]:
        """`StepData.read` for these traces. A column is looked up when it is first read."""
        located = cache(partial(self._locate, keys))

        def read(name: str, row: int) -> np.ndarray:
            if name == TOKENS:
                return counts[row]
            number, start, stop = located(name)[row].tolist()
            if number < 0:
                raise InputError(
                    f"{self.folder} lacks {name} for a trace; run `georeason extract` again"
                )
            return self._shards[number].file.get_slice(name)[start:stop]

        return read

    def write(self, traces: dict[bytes, dict[str, np.ndarray]]) -> None:
        """Adds a shard for steps' rows, and one for any tokens'. Traces have the same columns."""
        by_rows = defaultdict(list)
        for name in next(iter(traces.values())):
            by_rows[tuple(len(trace[name]) for trace in traces.values())].append(name)
        for rows, names in by_rows.items():
            self._write(traces, names, rows)

    def _write(
        self, traces: dict[bytes, dict[str, np.ndarray]], names: list[str], rows: Sequence[int]
    ) -> None:
        tensors = {name: np.concatenate([each[name] for each in traces.values()]) for name in names}
        tensors["offsets"] = np.cumsum([0, *rows])
        tensors["keys"] = np.frombuffer(b"".join(traces), np.uint8)
        checksums = {name: _checksum(tensor) for name, tensor in tensors.items()}
        # Named by content: two runs that write the same name write the same states.
        digest = hashlib.blake2b(b"".join(traces) + repr(checksums).encode(), digest_size=12)
        if not (self.folder / "FORMAT").exists():
            write_atomically(self.folder / "FORMAT", f"{FORMAT}\n")
        path = self.folder / f"{digest.hexdigest()}.safetensors"
        with drafting(path) as draft:
            try:
                save_file(tensors, draft, checksums)
            except SafetensorError as error:
                raise OSError(errno.EIO, str(error)) from error
            shutil.copymode(self.folder / "FORMAT", draft)  # `save_file` shuts other users out.
        self._open(path)
