"""An output folder that remembers its settings, so that a command can continue but not mix."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, fields, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import yaml
from filelock import FileLock, Timeout

from georeason_jax.core.cluster import wait_for_all
from georeason_jax.core.errors import InputError
from georeason_jax.core.files import check_format, plain, read_json, write_atomically, write_json
from georeason_jax.core.trace import Trace
from georeason_jax.traces import to_record

FORMAT = 1
RECORD = "run.json"
# Where work is done and kept does not change its result.
_FREE = ("store", "shards")
_LIBRARIES = ("georeason-jax", "jax", "flax", "optax", "numpy", "transformers")


def digest(traces: Iterable[Trace], marks: bool = False) -> str:
    """Changes with any text, first error or order and, with `marks`, with any other label."""
    running = hashlib.sha256()
    for trace in traces:
        trace = trace if marks else replace(trace.unlabelled(), first_error=trace.first_error)
        running.update(json.dumps(to_record(trace)).encode())
    return running.hexdigest()


def read_record(folder: Path) -> dict[str, Any]:
    if not (folder / RECORD).is_file():
        raise InputError(f"{folder} is not a run; give the --out of `georeason train`")
    record = read_json(folder / RECORD)
    check_format(record.get("format"), FORMAT, folder / RECORD)
    record["settings"].setdefault("slips", False)  # Version 0.1 never looked for them.
    return record


def resolved(folder: Path, settings: Any) -> Any:
    """With `slips`, if it is not set, as the folder's run had it."""
    if settings.slips is not None:
        return settings
    begun = (folder / RECORD).exists()
    return replace(settings, slips=read_record(folder)["settings"]["slips"] if begun else True)


def _same(before: Any, now: Any) -> bool:
    """Whether two values agree in all that the older one recorded."""
    if isinstance(before, dict) and isinstance(now, dict) and "weights" in now:
        return all(now.get(key) == value for key, value in before.items())
    if isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        return all(map(_same, before, now))
    return before == now


def check_folder(folder: Path, settings: Any, **inputs: Any) -> None:
    """Refuses a folder that holds anything but this same job."""
    if not (folder / RECORD).exists():
        if folder.is_file() or any(not p.name.startswith(".") for p in folder.glob("*")):
            raise InputError(f"{folder} is not empty and holds no run; choose another --out")
        return
    record = read_record(folder)
    # A setting that the record lacks did not exist then, which its default stands for.
    defaults = plain({each.name: each.default for each in fields(settings)})
    before = defaults | record["settings"] | record["inputs"]
    now = plain(asdict(settings) | inputs)
    if changed := [key for key in now if key not in _FREE and not _same(before.get(key), now[key])]:
        raise InputError(
            f"{folder} holds a run with other {', '.join(changed)}; choose another --out"
        )


@contextmanager
def claim(folder: Path, settings: Any, **inputs: Any) -> Iterator[None]:
    """Records the job in a new folder, or checks it against the old, and locks the folder."""
    with ExitStack() as stack:
        check_folder(folder, settings, **inputs)
        wait_for_all("checked")
        if jax.process_index() == 0:
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(folder / ".lock", timeout=0))
            except Timeout:
                raise InputError(f"another command is writing to {folder}; wait for it") from None
            check_folder(folder, settings, **inputs)
            if not (folder / RECORD).exists():
                record = {"format": FORMAT, "settings": asdict(settings), "inputs": inputs}
                record["versions"] = {name: version(name) for name in _LIBRARIES}
                record["devices"] = [device.device_kind for device in jax.devices()]
                write_json(folder / RECORD, record)
            config = {k: v for k, v in plain(asdict(settings)).items() if k != "keep_columns"}
            write_atomically(folder / "config.yaml", yaml.safe_dump(config, sort_keys=False))
        wait_for_all("claimed")
        yield
