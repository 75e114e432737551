"""Lists which traces `georeason extract` put in a store, so that it opens without the model.

A manifest is one JSON object, which is written and read a trace at a time.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import ijson
import numpy as np

from georeason_jax.backbone.model import describe
from georeason_jax.core.data import TOKENS, Origin
from georeason_jax.core.errors import InputError
from georeason_jax.core.files import check_format, write_atomically
from georeason_jax.core.spool import Spool
from georeason_jax.core.trace import Trace
from georeason_jax.states.base import States, TokenCounts, step_data
from georeason_jax.states.store import FORMAT, KEY, Store, find
from georeason_jax.traces import to_record, trace_from_record

_FOLDER = "manifests"
_DIGEST_BYTES = 12


def _hasher() -> Any:
    """For the digest of a manifest, which covers the object without its opening."""
    return hashlib.blake2b(b"{", digest_size=_DIGEST_BYTES)


def _opening(digest: str) -> bytes:
    return f'{{"format": {FORMAT}, "digest": "{digest}", '.encode()


def write_manifest(root: Path, states: States) -> None:
    """Records the traces, their labels and their keys."""

    def rest() -> Iterator[bytes]:
        origin, columns = json.dumps(asdict(states.origin)), json.dumps(list(states.columns))
        yield f'"origin": {origin}, "columns": {columns}, "traces": ['.encode()
        for row, trace in enumerate(states.traces):
            entry = {
                "record": to_record(trace),
                "key": states.keys[row].tobytes().hex(),
                "tokens": states.data.read(TOKENS, row)[:, 0].astype(int).tolist(),
            }
            yield (", " * bool(row) + json.dumps(entry)).encode()
        yield b"]}"

    hasher = _hasher()
    for piece in rest():
        hasher.update(piece)
    digest = hasher.hexdigest()
    write_atomically(root / _FOLDER / f"{digest}.json", chain([_opening(digest)], rest()))


def _values(path: Path, place: str) -> Iterator[Any]:
    with path.open("rb") as file:
        yield from ijson.items(file, place)


def _manifests(root: Path) -> tuple[list[Path], Origin]:
    """The store's manifests, verified, and the model that they all describe."""
    paths = sorted((root / _FOLDER).glob("*.json"))
    for path in paths:
        with path.open("rb") as file:
            opening = file.read(len(_opening("00" * _DIGEST_BYTES)))
            if opening != _opening(hashlib.file_digest(file, _hasher).hexdigest()):
                if marked := re.match(rb'\{"format": (\d+)', opening):
                    check_format(int(marked[1]), FORMAT, path)
                raise InputError(f"{path} is damaged; remove it and run `georeason extract` again")
    origins = {Origin(**next(_values(path, "origin"))) for path in paths}
    if not origins:
        raise InputError(f"{root} is not a store; make one with `georeason extract --out`")
    if len({(o.weights, o.precision, o.text_format) for o in origins}) > 1:
        raise InputError(f"{root} holds several models or precisions; use --store with --model")
    return paths, min(origins, key=repr)


def _fingerprint(value: Any) -> bytes:
    return hashlib.blake2b(repr(value).encode(), digest_size=KEY.itemsize).digest()


def _text(record: dict[str, Any]) -> bytes:
    return _fingerprint((record["prompt"], record["steps"], record.get("response")))


def listed_traces(root: Path) -> Sequence[Trace]:
    """Each distinct record of the store's manifests."""
    traces, by_id = Spool[Trace](), dict[str, bytes]()
    for path in _manifests(root)[0]:
        for record in _values(path, "traces.item.record"):
            name, content = record.get("id", ""), _fingerprint(record)
            if name not in by_id:
                traces.append(trace_from_record(record))
            if by_id.setdefault(name, content) != content:
                raise InputError(f"{root} holds different records with one id; choose with --data")
    return traces


def open_store(root: Path, traces: Sequence[Trace] | None = None) -> States:
    """The store's traces, or the given ones, whose labels then count."""
    paths, origin = _manifests(root)
    traces = listed_traces(root) if traces is None else traces
    texts, keys, counts = bytearray(), bytearray(), TokenCounts()
    made: dict[str, list[slice]] = {}
    for path in paths:
        start = len(keys) // KEY.itemsize
        for entry in _values(path, "traces.item"):
            texts += _text(entry["record"])
            keys += bytes.fromhex(entry["key"])
            counts.append(entry["tokens"])
        for name in next(_values(path, "columns")):
            made.setdefault(name, []).append(slice(start, len(keys) // KEY.itemsize))

    wanted = np.fromiter((_text(to_record(trace)) for trace in traces), KEY, len(traces))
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
