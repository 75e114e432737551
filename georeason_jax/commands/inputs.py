"""From settings to traces, and from traces to their states."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from georeason_jax.backbone.model import Backbone
from georeason_jax.commands.arguments import (
    DEFAULT_MODEL,
    DataSettings,
    ModelOptions,
    RunSettings,
)
from georeason_jax.core.errors import InputError
from georeason_jax.core.spool import Selection
from georeason_jax.core.trace import Trace
from georeason_jax.report.terminal import token_progress
from georeason_jax.states.collection import States
from georeason_jax.states.exported import open_exported
from georeason_jax.states.extraction import extract
from georeason_jax.states.manifest import is_store, listed_traces, open_store
from georeason_jax.states.spooling import spooled
from georeason_jax.traces import iter_traces
from georeason_jax.training.folds import sample_indices

logger = logging.getLogger(__name__)


def model_options(settings: ModelOptions) -> dict[str, Any]:
    """The keyword arguments of `Backbone.load`."""
    return {name: getattr(settings, name) for name in vars(ModelOptions())}


def load_model(settings: RunSettings) -> Backbone:
    model = settings.model or DEFAULT_MODEL
    return Backbone.load(
        model, revision=settings.revision, layout=settings.layout, **model_options(settings)
    )


def load_traces(settings: DataSettings) -> Sequence[Trace]:
    """The data, else the traces of the store in `states`, else the generated problems."""
    if settings.data or not settings.states:
        traces: Sequence[Trace] = spooled(
            iter_traces(settings.data or ["generated"], settings, settings.gold_column)
        )
    elif is_store(Path(settings.states)):
        traces = listed_traces(Path(settings.states))
    else:
        raise InputError(f"{settings.states} is not a store; exported states also need --data")
    if settings.limit:
        return Selection(traces, sample_indices(traces, settings.limit, settings.seed))
    return traces


def to_first_error(traces: Iterable[Trace]) -> Iterator[Trace]:
    """The traces, without the steps after a first error."""
    return (replace(t, steps=t.steps[: t.label + 1]) if t.label >= 0 else t for t in traces)


def training_traces(settings: RunSettings) -> tuple[Sequence[Trace], int]:
    """The data and then the extra data, and how many are not extra."""
    traces = load_traces(settings)
    if not (settings.extra_data or settings.to_first_error):
        return traces, len(traces)
    ids = {trace.id for trace in traces}

    def extra() -> Iterator[Trace]:
        for trace in iter_traces(settings.extra_data, settings):
            if trace.id in ids:
                raise InputError(
                    f"the id {trace.id!r} is in both --data and --extra-data; rename one"
                )
            yield trace

    both = chain(traces, extra())
    return spooled(to_first_error(both) if settings.to_first_error else both), len(traces)


def given_states(path: str, traces: Sequence[Trace], model: str | None = None) -> States:
    """States from a store, or exported from elsewhere. vLLM's need the `model`'s tokenizer."""
    if model and (is_store(Path(path)) or Path(path).is_file()):
        raise InputError("give --model or --states, not both")
    if is_store(Path(path)):
        return open_store(Path(path), traces)
    return open_exported(Path(path), traces, model)


def model_states(
    backbone: Backbone, traces: Sequence[Trace], columns: Sequence[str], settings: DataSettings
) -> States:
    """Extracts what the store lacks, with a progress bar."""
    with token_progress(backbone.source.name) as progress:
        root = Path(settings.store) if settings.store else None
        states = extract(backbone, traces, columns, root, progress, settings.skip_long)
    if states.skipped:
        logger.warning("Left out %d traces beyond the model's context.", len(states.skipped))
    return states
