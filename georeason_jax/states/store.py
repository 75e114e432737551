"""The store of step states: immutable, checksummed shards that any number of runs may share.

A store has one folder for each pair of weights and precision. A shard in it is a safetensors file
with each trace's key, its range of rows, and one tensor per column. There is no index to corrupt:
opening a folder reads the shards' keys.
"""

import hashlib
import logging
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from georeason_jax.core.data import Origin
from georeason_jax.core.errors import InputError
from georeason_jax.core.files import check_format, write_atomically

logger = logging.getLogger(__name__)

FORMAT = 1
_KEY_BYTES = 16


def _checksum(array: np.ndarray) -> str:
    return f"{array.dtype}{array.shape}{zlib.crc32(array.data):08x}"


class _Shard:
    """A memory-mapped shard. Each column is verified the first time that it is wanted."""

    def __init__(self, path: Path) -> None:
        self.path, self.file = path, safe_open(path, "np")
        self._checksums = self.file.metadata() or {}
        self._sound: dict[str, bool] = {}
        self.offsets: list[int] = []
        self.keys = b""
        if self.holds("keys") and self.holds("offsets"):
            self.offsets = self.file.get_tensor("offsets").tolist()
            self.keys = self.file.get_tensor("keys").tobytes()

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
    """The states of one model at one precision, keyed by `Encoded.key` and column name."""

    def __init__(self, root: Path, origin: Origin) -> None:
        self.folder = root / f"{origin.weights}-{origin.precision}"
        self._opened: set[Path] = set()
        self._places: dict[bytes, list[tuple[_Shard, int]]] = defaultdict(list)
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
            shard = _Shard(path)
        except SafetensorError:
            logger.warning("%s is damaged and is not used.", path)
            return
        for index, start in enumerate(range(0, len(shard.keys), _KEY_BYTES)):
            self._places[shard.keys[start : start + _KEY_BYTES]].append((shard, index))

    def _find(self, key: bytes, name: str) -> tuple[_Shard, int] | None:
        return next((place for place in self._places.get(key, ()) if place[0].holds(name)), None)

    def missing(self, key: bytes, names: Sequence[str]) -> list[str]:
        """Which of these columns the store lacks for a trace."""
        return [name for name in names if self._find(key, name) is None]

    def read(self, key: bytes, name: str) -> np.ndarray:
        """A trace's column `(1 + steps, width)`."""
        if (place := self._find(key, name)) is None:
            raise InputError(
                f"{self.folder} lacks {name} for a trace; run `georeason extract` again"
            )
        shard, index = place
        return shard.file.get_slice(name)[shard.offsets[index] : shard.offsets[index + 1]]

    def write(self, traces: dict[bytes, dict[str, np.ndarray]]) -> None:
        """Adds one shard. Every trace has the same columns."""
        values = list(traces.values())
        tensors = {name: np.concatenate([trace[name] for trace in values]) for name in values[0]}
        tensors["offsets"] = np.cumsum([0] + [len(next(iter(t.values()))) for t in values])
        tensors["keys"] = np.frombuffer(b"".join(traces), np.uint8)
        checksums = {name: _checksum(tensor) for name, tensor in tensors.items()}
        # Named by content: two runs that write the same name write the same states.
        digest = hashlib.blake2b(b"".join(traces) + repr(checksums).encode(), digest_size=12)
        if not (self.folder / "FORMAT").exists():
            write_atomically(self.folder / "FORMAT", f"{FORMAT}\n")
        path = self.folder / f"{digest.hexdigest()}.safetensors"
        write_atomically(path, save(tensors, checksums))
        self._open(path)
