"""Fills the store with whatever it lacks for a set of traces."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow

from georeason_jax.backbone.layout import Encoded
from georeason_jax.backbone.model import Backbone, check_finite, describe, not_finite
from georeason_jax.backbone.readout import Columns
from georeason_jax.core.cluster import wait_for_all
from georeason_jax.core.errors import InputError
from georeason_jax.core.runtime import cache_home
from georeason_jax.core.spool import Selection, Spool
from georeason_jax.core.trace import Trace
from georeason_jax.states.collection import States, TokenCounts, step_data
from georeason_jax.states.store import KEY, Store

# A shard is written at the first of these, which bounds memory and the work that a kill loses.
SHARD_BYTES = 24 << 20
SHARD_SECONDS = 30.0
_WRITERS = 2

Progress = Callable[[int, int], None]  # Tokens done, and tokens to do in all.


class _Tokenised(NamedTuple):
    """Every field but `skipped` has an item for each trace that the model can read."""

    traces: Sequence[Trace]
    encoded: Sequence[Encoded]
    sizes: np.ndarray
    keys: np.ndarray
    counts: TokenCounts
    skipped: list[int]


def default_store() -> Path:
    return cache_home() / "states"


def _encoded(tokens: np.ndarray, spans: np.ndarray, offsets: np.ndarray) -> Encoded:
    return Encoded(tokens, spans.reshape(-1, 2), offsets.reshape(-1, 2))


def _tokenise(backbone: Backbone, traces: Sequence[Trace], skip_long: bool) -> _Tokenised:
    sizes, keys, counts = np.zeros(len(traces), int), np.zeros(len(traces), KEY), TokenCounts()

    def readable() -> Iterator[dict[str, np.ndarray]]:
        for index, tokens in enumerate(backbone.tokenise(t.without_blanks() for t in traces)):
            if (problem := backbone.cannot_read(tokens)) is None:
                counts.append(tokens.counts)
                sizes[index], keys[index] = len(tokens.tokens), backbone.encoder.key(tokens)
                yield {name: values.ravel() for name, values in vars(tokens).items()}
            elif not skip_long:
                raise InputError(f"{describe(traces[index], index)}: {problem}")

    columns = dict.fromkeys(("tokens", "spans", "offsets"), pyarrow.list_(pyarrow.int32()))
    encoded = Spool(readable(), columns, _encoded)
    if not encoded:
        raise InputError(f"no trace fits the context of {backbone.source.name}")
    kept, skipped = np.flatnonzero(sizes), np.flatnonzero(sizes == 0).tolist()
    return _Tokenised(Selection(traces, kept), encoded, sizes[kept], keys[kept], counts, skipped)


def _jobs(
    lacking: np.ndarray, columns: Sequence[str], rows: np.ndarray
) -> Iterator[tuple[list[str], np.ndarray]]:
    """Groups `rows` by the columns that they lack, of a `(traces, columns)` mask."""
    patterns, pattern = np.unique(lacking[rows], axis=0, return_inverse=True)
    for number, wanted in enumerate(patterns):
        if wanted.any():
            yield np.compress(wanted, columns).tolist(), rows[pattern == number]


@contextmanager
def _writer(store: Store) -> Iterator[Callable[[dict[bytes, Columns]], None]]:
    """Writes in threads, so that the device does not wait for the disk."""
    with ThreadPoolExecutor(_WRITERS) as pool:
        writing: deque[Future[None]] = deque()

        def write(shard: dict[bytes, Columns]) -> None:
            if len(writing) == _WRITERS:
                writing.popleft().result()
            writing.append(pool.submit(store.write, shard))

        yield write
        for each in writing:
            each.result()


def extract(
    backbone: Backbone,
    traces: Sequence[Trace],
    columns: Sequence[str],
    root: Path | None = None,
    progress: Progress = lambda done, total: None,
    skip_long: bool = False,
) -> States:
    """Runs the model on the traces and columns that the store lacks, and no others.

    In a job of several processes, each takes its share and all return with everything.
    """
    backbone.readouts(columns)
    traces, encoded, sizes, keys, counts, skipped = _tokenise(backbone, traces, skip_long)
    store, group = Store(root or default_store(), backbone.origin), backbone.group
    data = step_data(traces, store.reader(keys, counts))

    # Shared out by problem, which keeps shared prefixes together.
    rows = np.unique(keys, return_index=True)[1]
    rows = rows[np.lexsort((rows, data.problems[rows]))]
    rows = rows[np.array([group.takes(int(key, 16)) for key in data.problems[rows]])]
    jobs = list(_jobs(group.agreed(store.lacking(keys, columns)), columns, rows))

    done, total = 0, sum(int(sizes[rows].sum()) for _, rows in jobs)
    with _writer(store) as write:
        for wanted, rows in jobs:
            progress(done, total)
            shard, size, since = {}, 0, time.monotonic()
            for place, result in backbone.run(Selection(encoded, rows), wanted):
                if not_finite(result):
                    check_finite(result, traces[rows[place]])
                if group.leads:
                    shard[keys[rows[place]].tobytes()] = result
                    size += sum(values.nbytes for values in result.values())
                if shard and (size > SHARD_BYTES or time.monotonic() - since > SHARD_SECONDS):
                    write(shard)
                    shard, size, since = {}, 0, time.monotonic()
                done += int(sizes[rows[place]])
                progress(done, total)
            if shard:
                write(shard)
    wait_for_all("extraction")
    store.refresh()
    return States(traces, data, backbone.origin, tuple(columns), keys, skipped)
