"""States that were computed elsewhere, per step or per token, keyed by each record's id."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from georeason_jax.backbone.model import describe
from georeason_jax.backbone.readout import Slots, pool
from georeason_jax.core.columns import column
from georeason_jax.core.data import TOKENS, Origin
from georeason_jax.core.errors import InputError
from georeason_jax.core.shapes import power_of_two
from georeason_jax.core.spool import Spool
from georeason_jax.core.trace import Trace
from georeason_jax.states.base import States, step_data

EXPORTED = "exported states"
_POOLINGS = ("mean", "last", "spread")
_CHARACTERS_PER_TOKEN = 4


def pool_tokens(
    hidden: Any, spans: Any, poolings: Sequence[str], block: int
) -> dict[str, np.ndarray]:
    """Columns from `(tokens, width)` states and each step's `[start, stop)` token range.

    The tokens before the first step stand for the prompt.
    """
    hidden, spans = _matrix(hidden), _to_numpy(spans)
    edges = spans.ravel()
    in_order = spans.ndim == 2 and spans.shape[1] == 2 and (np.diff(edges) >= 0).all()
    if not in_order or (edges % 1).any() or edges[0] < 0 or edges[-1] > len(hidden):
        raise InputError(f"spans must be ordered [start, stop) pairs within {len(hidden)} tokens")
    spans = np.vstack([[0, edges[0]], spans]).astype(np.int32)
    if (spans[1:, 0] == spans[1:, 1]).any():
        raise InputError("a step's span is empty; give each step at least one token")
    rows, sizes = power_of_two(len(spans), 16), spans[:, 1] - spans[:, 0]
    owner = np.full(power_of_two(len(hidden), 256), rows, np.int32)
    for slot, (start, stop) in enumerate(spans):
        owner[start:stop] = slot
    last, before, counts = (
        np.pad(np.maximum(x, least), (0, rows - len(spans)), mode="edge")
        for x, least in ((spans[:, 1] - 1, 0), (spans[:, 0] - 1, 0), (sizes, 1))
    )
    padded, slots = (
        np.pad(hidden, [(0, len(owner) - len(hidden)), (0, 0)]),
        Slots(owner, last, before, counts),
    )
    columns = {column(p, block): np.asarray(pool(padded, slots, p))[: len(spans)] for p in poolings}
    return columns | {TOKENS: sizes[:, None].astype(np.float32)}


def _to_numpy(array: Any) -> np.ndarray:
    return np.asarray(array.detach().float().cpu() if hasattr(array, "detach") else array)


def _matrix(array: Any) -> np.ndarray:
    values = _to_numpy(array).astype(np.float32)
    if values.ndim != 2 or not values.size:
        raise InputError(f"the states have shape {values.shape}; give (steps or tokens, width)")
    if not np.isfinite(values).all():
        raise InputError("a state is not finite; export it in float32 or bfloat16")
    return values


def _open(path: Path) -> tuple[Collection[str], Callable[[str], Any]]:
    """The arrays' names, and a function that reads one. No format may run code."""
    if path.suffix == ".safetensors":
        file = safe_open(path, "np")
        return set(file.keys()), file.get_tensor
    if path.suffix == ".npz":
        arrays = np.load(path, allow_pickle=False)
    elif path.suffix in (".pt", ".pth"):
        import torch

        arrays = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    else:
        raise ValueError("give a store's folder, or a .npz, .safetensors or .pt file")
    return set(arrays.keys()), arrays.__getitem__


def _columns(
    trace: Trace, names: Collection[str], get: Callable[[str], Any]
) -> dict[str, np.ndarray]:
    if trace.id not in names:
        raise InputError("the file has no array with this id; key each array by its record's id")
    per_token = f"{trace.id}/spans" in names
    values = _to_numpy(get(f"{trace.id}/spans")) if per_token else _matrix(get(trace.id))
    if len(values) != len(trace.steps):
        raise InputError(
            f"it has {len(trace.steps)} steps and {len(values)} rows; give a row for each step, "
            f"or token states with {trace.id}/spans"
        )
    values = values[trace.written_steps]
    if per_token:
        return pool_tokens(get(trace.id), values, _POOLINGS, 1)
    has_prompt = f"{trace.id}/prompt" in names
    prompt = _to_numpy(get(f"{trace.id}/prompt")) if has_prompt else values.mean(axis=0)
    if prompt.size != values.shape[1]:
        raise InputError(f"its prompt state has shape {prompt.shape}; give ({values.shape[1]},)")
    sizes = [[len(text)] for text in (trace.prompt, *trace.without_blanks().steps)]
    return {
        column("mean", 1): np.vstack([_matrix(prompt.reshape(1, -1)), values]),
        TOKENS: np.ceil(np.array(sizes, np.float32) / _CHARACTERS_PER_TOKEN),
    }


def open_exported(path: Path, traces: Sequence[Trace]) -> States:
    """Pools the file's states a trace at a time, and keeps the pooled ones in temporary files."""
    try:
        names, get = _open(path)
    except Exception as error:  # Three libraries, each with its own errors.
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"cannot read {path} as named arrays: {reason}") from error
    pooled: dict[str, Spool[np.ndarray]] = defaultdict(Spool)
    widths: dict[str, int] = {}
    for trace in traces:
        try:
            columns = _columns(trace, names, get)
            own = {name: values.shape[1] for name, values in columns.items()}
            if own != (widths := widths or own):
                raise InputError("its width or layout differs from the first trace's")
        except ValueError as error:
            raise InputError(f"{path}: {describe(trace)}: {error}") from None
        for name, values in columns.items():
            pooled[name].append(values)
    origin = Origin(EXPORTED, 1, widths[column("mean", 1)])
    data = step_data(traces, lambda name, row: pooled[name][row])
    return States(traces, data, origin, sorted(set(widths) - {TOKENS}))
