"""States that were computed elsewhere, per step or per token, keyed by each record's id."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from safetensors import safe_open

from georeason_jax.backbone.layout import load_layout
from georeason_jax.backbone.model import describe
from georeason_jax.backbone.readout import Columns, as_matrix, as_numpy, read_token_states
from georeason_jax.backbone.source import locate
from georeason_jax.core.data import TOKENS, Origin
from georeason_jax.core.errors import InputError
from georeason_jax.core.spool import Spool
from georeason_jax.core.trace import Trace
from georeason_jax.readouts import readout
from georeason_jax.readouts.pooling import Last, Mean, Spread
from georeason_jax.states.collection import States, step_data
from georeason_jax.states.vllm import vllm_reader

EXPORTED = "exported states"
_READOUTS = (Mean(1), Last(1), Spread(1))
_CHARACTERS_PER_TOKEN = 4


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


def _columns(trace: Trace, names: Collection[str], get: Callable[[str], Any]) -> Columns:
    if trace.id not in names:
        raise InputError("the file has no array with this id; key each array by its record's id")
    per_token = f"{trace.id}/spans" in names
    values = as_numpy(get(f"{trace.id}/spans")) if per_token else as_matrix(get(trace.id))
    if len(values) != len(trace.steps):
        raise InputError(
            f"it has {len(trace.steps)} steps and {len(values)} rows; give a row for each step, "
            f"or token states with {trace.id}/spans"
        )
    values = values[trace.written_steps]
    if per_token:
        return read_token_states(get(trace.id), values, _READOUTS)
    has_prompt = f"{trace.id}/prompt" in names
    prompt = as_numpy(get(f"{trace.id}/prompt")) if has_prompt else values.mean(axis=0)
    if prompt.size != values.shape[1]:
        raise InputError(f"its prompt state has shape {prompt.shape}; give ({values.shape[1]},)")
    sizes = [[len(text)] for text in (trace.prompt, *trace.without_blanks().steps)]
    return {
        Mean(1).key: np.vstack([as_matrix(prompt.reshape(1, -1)), values]),
        TOKENS: np.ceil(np.array(sizes, np.float32) / _CHARACTERS_PER_TOKEN),
    }


def _file_reader(path: Path) -> Callable[[Trace], Columns]:
    try:
        names, get = _open(path)
    except Exception as error:  # Three libraries, each with its own errors.
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"cannot read {path} as named arrays: {reason}") from error
    return lambda trace: _columns(trace, names, get)


def _folder_reader(folder: Path, model: str | None) -> Callable[[Trace], Columns]:
    if model is None:
        raise InputError(f"{folder} holds vLLM's exports, which need the model for its tokenizer")
    layout = load_layout("answer", locate(model, weights=False).folder, remote_code=False)[1]
    read = vllm_reader(sorted(folder.glob("*.safetensors")), layout.tokenizer.backend_tokenizer)

    def columns(trace: Trace) -> Columns:
        (hidden, spans), found = read(trace), Columns()
        for layer in range(hidden.shape[1]):
            readouts = [replace(each, block=layer + 1) for each in _READOUTS]
            found |= read_token_states(hidden[:, layer], spans, readouts)
        return found

    return columns


def tokenizer_of(origin: Origin) -> str | None:
    """The model whose tokenizer reads more exports like these, if they were vLLM's."""
    return origin.tokenizer or None if origin.model == EXPORTED else None


def exported_reader(path: Path, model: str | None = None) -> Callable[[Trace], Columns]:
    """Gives a trace's columns from a file of named arrays, or from a folder that vLLM wrote."""
    return _folder_reader(path, model) if path.is_dir() else _file_reader(path)


def open_exported(path: Path, traces: Sequence[Trace], model: str | None = None) -> States:
    """Pools the states a trace at a time, and keeps the pooled ones in a temporary file."""
    read, widths = exported_reader(path, model), dict[str, int]()

    def rows() -> Iterator[Columns]:
        for trace in traces:
            try:
                columns = read(trace)
                own = {name: values.shape[1] for name, values in columns.items()}
                widths.update(widths or own)
                if own != widths:
                    raise InputError("its width or layout differs from the first trace's")
            except ValueError as error:
                raise InputError(f"{path}: {describe(trace)}: {error}") from None
            yield {name: values.ravel() for name, values in columns.items()}

    rest = rows()
    first = next(rest)
    types = dict.fromkeys(first, pyarrow.large_list(pyarrow.float32()))
    pooled = Spool(chain([first], rest), types, lambda *row: dict(zip(first, row, strict=True)))
    data = step_data(traces, lambda name, row: pooled[row][name].reshape(-1, widths[name]))
    keys = sorted(set(widths) - {TOKENS})
    blocks = max(readout(key).block or 0 for key in keys)
    origin = Origin(EXPORTED, blocks, widths[Mean(1).key], tokenizer=model or "")
    return States(traces, data, origin, keys)
