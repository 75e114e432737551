"""Lists which traces `georeason extract` put in a store, so that it opens without the model."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from georeason_jax.backbone.model import describe
from georeason_jax.core.data import TOKENS, Origin
from georeason_jax.core.errors import InputError
from georeason_jax.core.files import check_format, read_json, write_atomically
from georeason_jax.core.trace import Trace
from georeason_jax.states.extraction import States, stored_data
from georeason_jax.states.store import FORMAT, Store
from georeason_jax.traces import to_record, trace_from_record

_FOLDER = "manifests"


def _digest(content: object) -> str:
    return hashlib.blake2b(json.dumps(content).encode(), digest_size=12).hexdigest()


def write_manifest(root: Path, states: States) -> None:
    """Records the traces, their labels and their keys."""
    entries = [
        {
            "record": to_record(trace),
            "key": key.hex(),
            "tokens": states.data.read(TOKENS, row)[:, 0].astype(int).tolist(),
        }
        for row, (trace, key) in enumerate(zip(states.traces, states.keys, strict=True))
    ]
    content = {"origin": asdict(states.origin), "columns": list(states.columns), "traces": entries}
    manifest = {"format": FORMAT, "digest": _digest(content), **content}
    write_atomically(root / _FOLDER / f"{manifest['digest']}.json", json.dumps(manifest))


def _text(trace: Trace) -> tuple[object, ...]:
    return trace.prompt, trace.steps, trace.response


def open_store(root: Path, traces: Sequence[Trace] | None = None) -> States:
    """The store's traces, or the given ones, whose labels then count."""
    manifests = []
    for path in sorted((root / _FOLDER).glob("*.json")):
        manifest = read_json(path)
        check_format(manifest.pop("format", None), FORMAT, path)
        if manifest.pop("digest", None) != _digest(manifest):
            raise InputError(f"{path} is damaged; remove it and run `georeason extract` again")
        manifests.append(manifest)
    origins = {Origin(**manifest["origin"]) for manifest in manifests}
    if not origins:
        raise InputError(f"{root} is not a store; make one with `georeason extract --out`")
    if len({(o.weights, o.precision, o.text_format) for o in origins}) > 1:
        raise InputError(f"{root} holds several models or precisions; use --store with --model")
    listed = [(trace_from_record(e["record"]), e) for m in manifests for e in m["traces"]]
    entries = {_text(trace): entry for trace, entry in listed}
    if traces is None:
        traces = list(dict.fromkeys(trace for trace, _ in listed))
        if len({trace.id for trace in traces}) < len(traces):
            raise InputError(f"{root} holds different records with one id; choose with --data")
    for trace in traces:
        if _text(trace) not in entries:
            raise InputError(f"{describe(trace)} is not in {root}; extract it first")

    origin, chosen = min(origins, key=repr), [entries[_text(trace)] for trace in traces]
    store, keys = Store(root, origin), [bytes.fromhex(entry["key"]) for entry in chosen]
    # A column that only some extractions made is left out. A damaged one fails when it is read.
    made: dict[str, set[str]] = {}
    for manifest in manifests:
        for name in manifest["columns"]:
            made.setdefault(name, set()).update(entry["key"] for entry in manifest["traces"])
    columns = [name for name in sorted(made) if all(e["key"] in made[name] for e in chosen)]
    counts = [np.array(entry["tokens"], np.float32)[:, None] for entry in chosen]
    return States(traces, stored_data(traces, store, keys, counts), origin, columns, keys)
