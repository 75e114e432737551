"""Lists which traces `georeason extract` put in a store, so that it opens without the model.

A manifest is a Parquet file with a row for each trace, named by a digest of its bytes.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np
import pyarrow
from pyarrow import parquet

from georeason_jax.backbone.model import describe
from georeason_jax.backbone.readout import Columns
from georeason_jax.core.data import OFFSETS, TOKENS, Origin
from georeason_jax.core.errors import InputError
from georeason_jax.core.files import write_atomically
from georeason_jax.core.spool import windows
from georeason_jax.core.trace import Trace
from georeason_jax.readouts import readout
from georeason_jax.states.collection import States, TokenCounts, step_data
from georeason_jax.states.spooling import spooled
from georeason_jax.states.store import KEY, Store, find
from georeason_jax.traces import to_record, trace_from_record

_FOLDER = "manifests"
_ROWS = 16  # Few, since a record may be long.
_COLUMNS = {"record": "large_string", "key": "string", "tokens": pyarrow.list_(pyarrow.int32())}


def _digest(file: Any, start: bytes = b"") -> str:
    return hashlib.file_digest(file, lambda: hashlib.blake2b(start, digest_size=12)).hexdigest()


def write_manifest(root: Path, states: States) -> None:
    """Records the traces, their labels and their keys."""
    about = {"origin": asdict(states.origin), "columns": list(states.columns)}
    schema = pyarrow.schema(_COLUMNS, {"about": json.dumps(about)})
    rows = (
        {
            "record": json.dumps(to_record(trace)),
            "key": states.keys[row].tobytes().hex(),
            "tokens": states.data.read(TOKENS, row)[:, 0].astype(np.int32),
        }
        for row, trace in enumerate(states.traces)
    )
    with TemporaryFile() as file:
        with parquet.ParquetWriter(file, schema) as writer:
            for window in windows(rows, 256):
                writer.write_batch(pyarrow.RecordBatch.from_pylist(window, schema))
        file.seek(0)
        name = _digest(file)
        file.seek(0)
        write_atomically(root / _FOLDER / f"{name}.parquet", file)


class _Manifest(NamedTuple):
    origin: Origin
    columns: list[str]
    entries: Iterator[dict[str, Any]]


def _read(path: Path) -> _Manifest:
    with path.open("rb") as file:
        # Stores of version 0.2 have a JSON object, whose digest skips the field that holds it.
        is_json = path.suffix == ".json"
        opening = f'{{"format": 1, "digest": "{path.stem}", '.encode() * is_json
        if file.read(len(opening)) != opening or _digest(file, opening[:1]) != path.stem:
            raise InputError(f"{path} is damaged; remove it and run `georeason extract` again")
    if is_json:
        about = json.loads(path.read_bytes())
        return _Manifest(Origin(**about["origin"]), about["columns"], iter(about["traces"]))
    table = parquet.ParquetFile(path, pre_buffer=False)
    about = json.loads(table.schema_arrow.metadata[b"about"])
    rows = (
        row for batch in table.iter_batches(_ROWS, use_threads=False) for row in batch.to_pylist()
    )
    entries = (row | {"record": json.loads(row["record"])} for row in rows)
    return _Manifest(Origin(**about["origin"]), about["columns"], entries)


def is_store(path: Path) -> bool:
    return path.is_dir() and ((path / _FOLDER).is_dir() or not any(path.glob("*.safetensors")))


def _manifests(root: Path) -> list[_Manifest]:
    """The store's manifests, verified. They all describe one model."""
    found = [_read(path) for path in sorted((root / _FOLDER).glob("[!.]*"))]
    if not found:
        raise InputError(f"{root} is not a store; make one with `georeason extract --out`")
    if len({(m.origin.weights, m.origin.precision, m.origin.text_format) for m in found}) > 1:
        raise InputError(f"{root} holds several models or precisions; use --store with --model")
    return found


def _fingerprint(value: Any) -> bytes:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=KEY.itemsize).digest()


def listed_traces(root: Path) -> Sequence[Trace]:
    """Each distinct record of the store's manifests."""
    by_id: dict[str, bytes] = {}

    def distinct() -> Iterator[Trace]:
        for record in (entry["record"] for each in _manifests(root) for entry in each.entries):
            name, content = record.get("id", ""), _fingerprint(record)
            if name not in by_id:
                yield trace_from_record(record)
            if by_id.setdefault(name, content) != content:
                raise InputError(f"{root} holds different records with one id; choose with --data")

    return spooled(distinct())


def open_store(root: Path, traces: Sequence[Trace] | None = None) -> States:
    """The store's traces, or the given ones, whose labels then count."""
    manifests = _manifests(root)
    origin = min((each.origin for each in manifests), key=repr)
    traces = listed_traces(root) if traces is None else traces
    texts, keys, counts = bytearray(), bytearray(), TokenCounts()
    made: dict[str, list[slice]] = {}
    for manifest in manifests:
        start = len(keys) // KEY.itemsize
        for entry in manifest.entries:
            texts += trace_from_record(entry["record"]).content_key
            keys += bytes.fromhex(entry["key"])
            counts.append(entry["tokens"])
        for name in manifest.columns:
            made.setdefault(name, []).append(slice(start, len(keys) // KEY.itemsize))

    wanted = np.fromiter((trace.content_key for trace in traces), KEY, len(traces))
    entries = find(np.frombuffer(texts, KEY), wanted)
    if (entries < 0).any():
        absent = traces[int(entries.argmin())]
        raise InputError(f"{describe(absent)} is not in {root}; extract it first")
    listed = np.frombuffer(keys, KEY)
    chosen = listed[entries]
    # A column that only some extractions made is left out. A damaged one fails when it is read.
    columns = [
        name
        for name, parts in sorted(made.items())
        if (find(np.concatenate([listed[part] for part in parts]), chosen) >= 0).all()
    ]
    read = Store(root, origin).reader(chosen, TokenCounts(counts[entry] for entry in entries))
    return States(traces, step_data(traces, read), origin, columns, chosen)


def store_reader(states: States, columns: Sequence[str]) -> Callable[[Trace], Columns]:
    """Gives these columns of any trace in an opened store."""
    names = [*columns, TOKENS, *[OFFSETS] * any(readout(name).per_token for name in columns)]
    rows = {trace.content_key: row for row, trace in enumerate(states.traces)}

    def read(trace: Trace) -> Columns:
        if (row := rows.get(trace.content_key)) is None:
            raise InputError("it is not in the store; extract it first")
        return {name: states.data.read(name, row) for name in names}

    return read
