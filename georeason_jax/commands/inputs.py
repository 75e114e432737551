"""From settings to traces, and from traces to their states."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from georeason_jax.backbone.model import Backbone
from georeason_jax.commands.arguments import (
    DEFAULT_MODEL,
    DataSettings,
    ModelOptions,
    RunSettings,
)
from georeason_jax.core.data import Origin
from georeason_jax.core.errors import InputError
from georeason_jax.core.spool import Selection
from georeason_jax.core.trace import Label, Trace
from georeason_jax.report.terminal import token_progress
from georeason_jax.scoring.origins import check_origin, load_backbone
from georeason_jax.scoring.results import Supply
from georeason_jax.scoring.saving import Trained
from georeason_jax.states.collection import States
from georeason_jax.states.exported import open_exported, tokenizer_of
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
    for trace in traces:
        if 0 <= trace.label < len(trace.steps) - 1 and trace.wrong_spans is None:
            kept = trace.label + 1
            marks = trace.wrong_steps and trace.wrong_steps[:kept]
            trace = replace(trace, steps=trace.steps[:kept], wrong_steps=marks, answer_correct=None)
        yield trace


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


def model_supply(backbone: Backbone, settings: DataSettings) -> Supply:
    """Gives every trace that is asked for, so it leaves out no long one."""
    whole = replace(settings, skip_long=False)
    return lambda traces, columns: model_states(backbone, traces, columns, whole).data


def states_for(
    origin: Origin, settings: DataSettings
) -> Callable[[Sequence[Trace], Sequence[str]], States]:
    """Gives readouts of traces, from a detector's own model or from `settings.states`."""
    if not settings.states:
        backbone = load_backbone(origin, **model_options(settings))
        return lambda traces, columns: model_states(backbone, traces, columns, settings)

    def given(traces: Sequence[Trace], columns: Sequence[str]) -> States:
        states = given_states(str(settings.states), traces, tokenizer_of(origin))
        check_origin(origin, states.origin)
        if lacking := ", ".join(name for name in columns if name not in states.columns):
            raise InputError(f"{settings.states} lacks {lacking}, which the detector reads")
        return states

    return given


def supply_for(origin: Origin, settings: DataSettings) -> Supply:
    states = states_for(origin, replace(settings, skip_long=False))
    return lambda traces, columns: states(traces, columns).data


def unseen(traces: Sequence[Trace], trained: Trained) -> tuple[Sequence[Trace], int]:
    """The labelled traces whose problems the detector never saw, and how many it did see."""
    marked = [t.label != Label.UNKNOWN or t.answer_correct is not None for t in traces]
    labelled = Selection(traces, np.flatnonzero(marked))
    kept = Selection(labelled, np.flatnonzero(~trained.has_seen(labelled)))
    if len(labelled) < len(traces):
        logger.warning("Left out %d traces that have no label.", len(traces) - len(labelled))
    if len(kept) < len(labelled):
        logger.warning(
            "Left out %d traces whose problems were used in training.", len(labelled) - len(kept)
        )
    if not kept:
        raise InputError("no labelled trace is left; give problems that are new")
    return kept, len(labelled) - len(kept)
