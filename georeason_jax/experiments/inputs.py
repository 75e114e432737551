"""From settings to traces, and from traces to their states."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from georeason_jax.backbone.model import WINDOW, Backbone
from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Trace
from georeason_jax.experiments.settings import (
    DEFAULT_MODEL,
    DataSettings,
    ModelOptions,
    RunSettings,
)
from georeason_jax.report.terminal import token_progress
from georeason_jax.states.exported import open_exported
from georeason_jax.states.extraction import States, extract
from georeason_jax.states.manifest import open_store
from georeason_jax.traces import read_traces, sample_traces

logger = logging.getLogger(__name__)


def model_options(settings: ModelOptions) -> dict[str, Any]:
    """The keyword arguments of `Backbone.load`."""
    return {name: getattr(settings, name) for name in vars(ModelOptions())}


def load_model(settings: RunSettings) -> Backbone:
    model = settings.model or DEFAULT_MODEL
    return Backbone.load(model, revision=settings.revision, **model_options(settings))


def load_traces(settings: DataSettings) -> list[Trace]:
    """The data, else the traces of the store in `states`, else the generated problems."""
    if settings.data or not settings.states:
        traces = read_traces(settings.data or ["generated"], settings)
    elif Path(settings.states).is_dir():
        traces = list(open_store(Path(settings.states)).traces)
    else:
        raise InputError(f"{settings.states} is not a store; exported states also need --data")
    return sample_traces(traces, settings.limit, settings.seed) if settings.limit else traces


def given_states(path: str, traces: Sequence[Trace]) -> States:
    """States from a store or an exported file."""
    return (open_store if Path(path).is_dir() else open_exported)(Path(path), traces)


def within_context(backbone: Backbone, traces: Sequence[Trace]) -> list[bool]:
    """Whether the model can read each trace to its end."""
    return [
        backbone.cannot_read(tokens) is None
        for start in range(0, len(traces), WINDOW)
        for tokens in backbone.encoder.encode(
            [t.without_blanks() for t in traces[start : start + WINDOW]]
        )
    ]


def model_states(
    backbone: Backbone, traces: Sequence[Trace], columns: Sequence[str], settings: DataSettings
) -> States:
    """Extracts what the store lacks, with a progress bar."""
    if settings.skip_long:
        fits = within_context(backbone, traces)
        if not any(fits):
            raise InputError(f"no trace fits the context of {backbone.source.name}")
        if not all(fits):
            logger.warning("Left out %d traces beyond the model's context.", fits.count(False))
        traces = [trace for trace, keep in zip(traces, fits, strict=True) if keep]
    with token_progress(backbone.source.name) as progress:
        root = Path(settings.store) if settings.store else None
        return extract(backbone, traces, columns, root, progress)
