"""The sampled benchmarks, and each model's states of them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from georeason_jax.backbone import Backbone
from georeason_jax.commands.arguments import DataSettings, Model, PaperSettings
from georeason_jax.commands.inputs import model_states
from georeason_jax.core.data import TOKENS, Origin, StepData
from georeason_jax.core.trace import Trace
from georeason_jax.detectors.catalogue import chosen_detectors, columns_for
from georeason_jax.detectors.designs import blocks_at
from georeason_jax.readouts import readout
from georeason_jax.readouts.pooling import Last, Mean
from georeason_jax.report.tables import Table
from georeason_jax.states.collection import step_data
from georeason_jax.traces import read_traces
from georeason_jax.training.folds import sample_traces


@dataclass(frozen=True)
class ModelStates:
    """One model's view of all the traces. Only the `readable` ones have states."""

    name: str
    origin: Origin
    data: StepData
    readable: np.ndarray
    columns: list[str]


def read_corpus(settings: PaperSettings) -> tuple[list[Trace], np.ndarray]:
    """Every dataset's traces, and the dataset's name for each."""
    traces, names = [], []
    for name, samples in (settings.datasets or {}).items():
        for sample in samples:
            path = Path(settings.data_root) / sample.data
            part = read_traces([sample.data if ":" in sample.data else str(path)])
            part = sample_traces(part, sample.limit, 0) if sample.limit else part
            traces += part
            names += [name] * len(part)
    return traces, np.array(names)


def ablated_blocks(settings: PaperSettings, blocks: int) -> list[int]:
    return blocks_at((1 / 3, *settings.depths), blocks)


def read_with(model: Model, traces: list[Trace], settings: PaperSettings) -> ModelStates:
    """Extracts what the tables need of this model. The first model is asked for more."""
    backbone = Backbone.load(model.model, precision=model.precision, layout=settings.layout)
    columns = columns_for(["teacher", "hazard"], settings, backbone.blocks)
    if model == settings.models[0]:
        columns += columns_for(chosen_detectors(), settings, backbone.blocks)
        columns += [f"{settings.pooling}@{b}" for b in ablated_blocks(settings, backbone.blocks)]
        columns += [kind(settings.block or backbone.blocks).key for kind in (Mean, Last)]
    columns = sorted({key for key in columns if backbone.gives(readout(key))})
    states = model_states(
        backbone, traces, columns, DataSettings(store=settings.store, skip_long=True)
    )
    readable = ~np.isin(np.arange(len(traces)), states.skipped)
    rows = (np.cumsum(readable) - 1).tolist()
    data = replace(
        step_data(traces, states.data.read),
        read=lambda name, row: states.data.read(name, rows[row]),
    )
    return ModelStates(model.name, backbone.origin, data, readable, columns)


def corpus_table(models: list[ModelStates], datasets: np.ndarray, shared: np.ndarray) -> Table:
    """What was read, and what each model's context left out."""
    first, rows = models[0], []
    for name in dict.fromkeys(datasets.tolist()):
        inside = datasets == name
        data = first.data.take(inside)
        tokens = sum(
            data.read(TOKENS, row).sum() for row in np.flatnonzero(inside & first.readable).tolist()
        )
        counts = [
            len(data),
            (data.labels != -1).sum(),
            (data.lengths == 1).sum(),
            data.lengths.sum(),
        ]
        counts += [tokens, (inside & shared).sum(), *((inside & ~m.readable).sum() for m in models)]
        rows.append([name, *(f"{int(count):,}" for count in counts)])
    header = ["dataset", "traces", "wrong", "one step", "steps", "tokens", "shared"]
    header += [f"too long for {model.name}" for model in models]
    note = (
        "Tokens are those of prompts and steps, without the chat template. Traces whose problem "
        "is shared with another dataset are never tested on. Tables across models use only the "
        "traces that every model can read. "
    )
    note += "; ".join(f"{m.name} ran in {m.origin.precision}" for m in models) + "."
    return Table("The data", header, rows, note)
