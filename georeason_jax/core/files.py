"""Writing that a crash or a full disk cannot leave half done."""

import json
import math
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from georeason_jax.core.errors import InputError


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A place to write. Afterwards `path` holds its old content or all of the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        yield draft
        with draft.open("ab") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str | Iterable[bytes]) -> None:
    content = content.encode() if isinstance(content, str) else content
    with drafting(path) as draft, draft.open("wb") as file:
        file.writelines([content] if isinstance(content, bytes) else content)


def plain(value: Any) -> Any:
    """The value in JSON's types. NaN, which JSON lacks, becomes None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(plain(value), indent=2) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}); restore or remove it") from error


def check_format(found: Any, supported: int, path: Path) -> None:
    """Refuses files from a later release, which this one could misread."""
    if str(found) not in map(str, range(1, supported + 1)):
        raise InputError(
            f"{path} has format {found} and this version reads up to {supported}; "
            "upgrade georeason-jax"
        )
