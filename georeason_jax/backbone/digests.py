"""Names files by their content, reading a large one at most once."""

import hashlib
import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from georeason_jax.core.files import write_atomically
from georeason_jax.core.runtime import cache_home

logger = logging.getLogger(__name__)

_BLOB = re.compile(r"(?:.*/)?blobs/([0-9a-f]{64})")
_LARGE = 32_000_000  # Smaller files are read each time.


def digest_files(paths: Iterable[Path]) -> str:
    """Changes with any byte of these files, and with nothing else about them."""
    return hashlib.sha256(b"".join(map(_sha256, paths))).hexdigest()[:40]


def _sha256(path: Path) -> bytes:
    # The hub's cache links each large file to a blob that is named by its SHA-256.
    if path.is_symlink() and (blob := _BLOB.fullmatch(path.readlink().as_posix())):
        return bytes.fromhex(blob[1])
    status = path.stat()
    if status.st_size < _LARGE:
        return hashlib.sha256(path.read_bytes()).digest()
    # A program can restore a file's mtime after writing to it, but not its ctime.
    stamp = path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    note = cache_home() / "digests" / hashlib.sha256(repr(stamp).encode()).hexdigest()
    with suppress(OSError):
        return note.read_bytes()
    logger.info("Reading %s to identify it, once.", path)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    with suppress(OSError):
        write_atomically(note, digest)
    return digest
