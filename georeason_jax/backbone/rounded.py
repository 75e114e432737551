"""int8 weights kept on disk. On a CPU, mapping them is much faster than rounding them again."""

import io
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import jax
import numpy as np
import xxhash

from georeason_jax.backbone.linear import Linear
from georeason_jax.core.files import write_atomically

logger = logging.getLogger(__name__)

ROUNDING = "hadamard128"  # In the folder's name. It must change whenever `make_linear` does.


def _checksum(paths: list[Path]) -> bytes:
    """Of every byte. It is about as fast as paging the files in, so each start can afford it."""
    return " ".join(
        xxhash.xxh3_64_hexdigest(np.memmap(path, mode="r").data) for path in paths
    ).encode()


class RoundedWeights:
    """A folder with one model's matrices, each with a checksum. Deleting it loses nothing."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._writable, self._announced = folder, True, False

    def get(self, name: str, make: Callable[[], Linear], sharding: jax.sharding.Sharding) -> Linear:
        """The layer of this name, without its bias. `make` is called if it is not there intact."""
        paths = [self._folder / f"{name}.{part}.npy" for part in ("weight", "scale")]
        seal = self._folder / f"{name}.xxh3"
        with suppress(OSError, ValueError):
            if seal.read_bytes() == _checksum(paths):
                mapped = [np.asarray(np.load(path, mmap_mode="r")) for path in paths]
                return Linear(*jax.device_put(mapped, sharding, may_alias=True))
        if seal.exists():
            logger.warning("%s in %s is damaged, so it is rounded again.", name, self._folder)
        layer = make()
        if self._writable:
            self._write(paths, seal, layer)
        return layer

    def _write(self, paths: list[Path], seal: Path, layer: Linear) -> None:
        if not self._announced:
            logger.info("Keeping the model in int8 in %s, to start faster.", self._folder)
            self._announced = True
        try:
            for path, array in zip(paths, layer, strict=False):
                np.save(content := io.BytesIO(), np.asarray(array))
                write_atomically(path, content.getvalue())
            write_atomically(seal, _checksum(paths))
        except OSError as error:
            logger.warning("The int8 weights are not kept, so each start is slower: %s", error)
            self._writable = False
