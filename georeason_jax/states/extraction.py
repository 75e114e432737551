"""Fills the store with whatever it lacks for a set of traces."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

from georeason_jax.backbone.model import Backbone, check_finite
from georeason_jax.backbone.tokens import Encoded
from georeason_jax.core.data import TOKENS, WORDS, Origin, StepData
from georeason_jax.core.runtime import cache_home, wait_for_all
from georeason_jax.core.trace import Trace
from georeason_jax.states.store import Store

# A shard is written at the first of these, which bounds memory and the work that a kill loses.
SHARD_BYTES = 64 << 20
SHARD_SECONDS = 30.0

Progress = Callable[[int, int], None]  # Tokens done, and tokens to do in all.


@dataclass(frozen=True)
class States:
    """Traces with their step states, from any source.

    Attributes:
        traces: As the user gave them. `data` has a row for each, without its blank steps.
        columns: What `data` can read, beside token counts.
        keys: Each trace's key in the store, if the states are in one.
    """

    traces: Sequence[Trace]
    data: StepData
    origin: Origin
    columns: Sequence[str]
    keys: Sequence[bytes] = ()


def default_store() -> Path:
    return cache_home() / "states"


@cache
def _word_hasher() -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    return HashingVectorizer(
        n_features=4096, token_pattern=r"\w+|\S", alternate_sign=False, norm=None, dtype=np.float32
    )


def step_data(traces: Sequence[Trace], read: Callable[[str, int], np.ndarray]) -> StepData:
    """What detectors may know of the traces, with blank steps left out."""
    written = [trace.without_blanks() for trace in traces]

    @lru_cache(maxsize=1 << 14)
    def words(row: int) -> Any:
        return _word_hasher().transform([written[row].prompt, *written[row].steps])

    return StepData(
        lambda name, row: words(row).toarray() if name == WORDS else read(name, row),
        np.arange(len(written)),
        np.array([len(trace.steps) for trace in written]),
        np.array([trace.label for trace in written]),
        np.array([trace.problem_key for trace in written]),
        np.array([trace.source for trace in written], dtype=object),
    )


def stored_data(
    traces: Sequence[Trace], store: Store, keys: Sequence[bytes], counts: Sequence[np.ndarray]
) -> StepData:
    """Reads each trace's columns from the store when they are wanted."""
    return step_data(
        traces, lambda name, row: counts[row] if name == TOKENS else store.read(keys[row], name)
    )


def extract(
    backbone: Backbone,
    traces: Sequence[Trace],
    columns: Sequence[str],
    root: Path | None = None,
    progress: Progress = lambda done, total: None,
) -> States:
    """Runs the model on the traces and columns that the store lacks, and no others.

    In a job of several processes, each takes its share and all return with everything.
    """
    backbone.check_columns(columns)
    encoded = backbone.encode([trace.without_blanks() for trace in traces])
    keys = [trace.key for trace in encoded]
    store = Store(root or default_store(), backbone.origin)

    jobs: dict[tuple[str, ...], dict[bytes, int]] = defaultdict(dict)
    for index, (trace, key) in enumerate(zip(traces, keys, strict=True)):
        # Shared out by problem, which keeps shared prefixes together and needs no agreement.
        mine = int(trace.problem_key, 16) % jax.process_count() == jax.process_index()
        if mine and (names := store.missing(key, columns)):
            jobs[tuple(names)].setdefault(key, index)

    done, total = 0, sum(len(encoded[i].tokens) for job in jobs.values() for i in job.values())
    for wanted, job in jobs.items():
        progress(done, total)
        indices = sorted(job.values(), key=lambda index: traces[index].problem_key)
        shard, size, since = {}, 0, time.monotonic()
        for place, result in backbone.run([encoded[index] for index in indices], wanted):
            index = indices[place]
            check_finite(result, traces[index])
            shard[keys[index]] = result
            size += sum(values.nbytes for values in result.values())
            if size > SHARD_BYTES or time.monotonic() - since > SHARD_SECONDS:
                store.write(shard)
                shard, size, since = {}, 0, time.monotonic()
            done += len(encoded[index].tokens)
            progress(done, total)
        if shard:
            store.write(shard)
    wait_for_all("extraction")
    store.refresh()
    data = stored_data(traces, store, keys, [token_counts(trace) for trace in encoded])
    return States(traces, data, backbone.origin, tuple(columns), keys)


def token_counts(trace: Encoded) -> np.ndarray:
    """The `tokens` column."""
    return np.diff(trace.spans, axis=1).astype(np.float32)
