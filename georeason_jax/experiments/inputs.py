"""From settings to traces, and from traces to their states."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from georeason_jax.backbone.model import Backbone
from georeason_jax.core.errors import InputError
from georeason_jax.core.spool import Selection, Spool
from georeason_jax.core.trace import Trace
from georeason_jax.experiments.settings import (
    DEFAULT_MODEL,
    DataSettings,
    ModelOptions,
    RunSettings,
)
from georeason_jax.report.terminal import token_progress
from georeason_jax.states.base import States
from georeason_jax.states.exported import open_exported
from georeason_jax.states.extraction import extract
from georeason_jax.states.manifest import listed_traces, open_store
from georeason_jax.traces import iter_traces, sample_indices

logger = logging.getLogger(__name__)


def model_options(settings: ModelOptions) -> dict[str, Any]:
    """The keyword arguments of `Backbone.load`."""
    return {name: getattr(settings, name) for name in vars(ModelOptions())}


def load_model(settings: RunSettings) -> Backbone:
    model = settings.model or DEFAULT_MODEL
    return Backbone.load(model, revision=settings.revision, **model_options(settings))


def load_traces(settings: DataSettings) -> Sequence[Trace]:
    """The data, else the traces of the store in `states`, else the generated problems."""
    if settings.data or not settings.states:
        traces: Sequence[Trace] = Spool(iter_traces(settings.data or ["generated"], settings))
    elif Path(settings.states).is_dir():
        traces = listed_traces(Path(settings.states))
    else:
        raise InputError(f"{settings.states} is not a store; exported states also need --data")
    if settings.limit:
        return Selection(traces, sample_indices(traces, settings.limit, settings.seed))
    return traces


def given_states(path: str, traces: Sequence[Trace]) -> States:
    """States from a store or an exported file."""
    return (open_store if Path(path).is_dir() else open_exported)(Path(path), traces)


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
