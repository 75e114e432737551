"""Applies readouts to token states, whether an engine gave them or the caller did."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from georeason_jax.backbone.layout import Encoded
from georeason_jax.backbone.packing import make_pack
from georeason_jax.core.data import OFFSETS, TOKENS
from georeason_jax.core.errors import InputError
from georeason_jax.readouts import Readout, Targets, TokenStates, pool
from georeason_jax.readouts.token_states import Rows

__all__ = ["Columns", "as_matrix", "as_numpy", "pool", "read_token_states", "trace_rows"]

Columns = dict[str, np.ndarray]  # By key, `(1 + steps, width)` with the prompt in row 0.


def trace_rows(
    readouts: Sequence[Readout], values: Columns, slots: dict[Rows, np.ndarray], trace: Encoded
) -> Columns:
    """One trace's part of a pack's readouts. Rows for tokens come with their `OFFSETS`."""
    columns = {each.key: values[each.key][slots[each.rows]] for each in readouts}
    if any(each.per_token for each in readouts):
        columns[OFFSETS] = trace.characters
    return columns


class Predictions(NamedTuple):
    """What a model expected of some tokens. It serves as the `OutputHead` for numbers."""

    tokens: np.ndarray  # (tokens,)
    numbers: np.ndarray  # (ids,)
    number_logits: np.ndarray  # (tokens, ids): of the token after each

    def logits(self, ids: np.ndarray, targets: Targets) -> np.ndarray:
        return self.number_logits[np.minimum(targets.source, len(self.tokens) - 1)]


def read_token_states(
    hidden: Any, spans: Any, readouts: Sequence[Readout], predictions: Predictions | None = None
) -> Columns:
    """Columns from one block's `(tokens, width)` states and each step's `[start, stop)` in them.

    The tokens before the first step stand for the prompt.
    """
    hidden, spans = as_matrix(hidden), as_numpy(spans)
    edges = spans.ravel()
    in_order = spans.ndim == 2 and spans.shape[1] == 2 and (np.diff(edges) >= 0).all()
    if not in_order or (edges % 1).any() or edges[0] < 0 or edges[-1] > len(hidden):
        raise InputError(f"spans must be ordered [start, stop) pairs within {len(hidden)} tokens")
    spans = np.vstack([[0, edges[0]], spans]).astype(np.int32)
    if (spans[1:, 0] == spans[1:, 1]).any():
        raise InputError("a step's span is empty; give each step at least one token")
    trace = Encoded(predictions.tokens if predictions else np.zeros(spans[-1, 1], np.int32), spans)
    pack = make_pack([trace])
    padded = np.pad(
        hidden[: len(trace.tokens)], [(0, len(pack.tokens) - len(trace.tokens)), (0, 0)]
    )
    states = TokenStates({each.block: padded for each in readouts}, pack.slots, pack.targets)
    if predictions:
        states = replace(states, head=predictions, numbers=predictions.numbers)
    values = {each.key: np.asarray(each(states)) for each in readouts}
    return trace_rows(readouts, values, pack.trace_slots[0], trace) | {TOKENS: trace.counts}


def as_numpy(array: Any) -> np.ndarray:
    return np.asarray(array.detach().float().cpu() if hasattr(array, "detach") else array)


def as_matrix(array: Any) -> np.ndarray:
    values = as_numpy(array).astype(np.float32)
    if values.ndim != 2 or not values.size:
        raise InputError(f"the states have shape {values.shape}; give (steps or tokens, width)")
    if not np.isfinite(values).all():
        raise InputError("a state is not finite; export it in float32 or bfloat16")
    return values
