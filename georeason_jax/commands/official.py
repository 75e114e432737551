"""`georeason official`: ProcessBench's own protocol, which published F1 figures follow."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from georeason_jax.commands.arguments import RunSettings
from georeason_jax.commands.building import Builder
from georeason_jax.commands.folder import claim, digest
from georeason_jax.commands.inputs import to_first_error, training_traces
from georeason_jax.commands.study import among, apart_from, as_outcome
from georeason_jax.core.errors import InputError
from georeason_jax.core.files import write_json
from georeason_jax.core.trace import Trace
from georeason_jax.detectors.catalogue import BASELINE
from georeason_jax.detectors.roles import require_both_classes
from georeason_jax.detectors.trials import summarise
from georeason_jax.scoring.results import results_from
from georeason_jax.traces import read_traces

logger = logging.getLogger(__name__)

SUBSETS = ("gsm8k", "math", "olympiadbench", "omnimath")
_NAMES = ("hazard", BASELINE)


def official(settings: RunSettings, test: Sequence[str], out: Path) -> dict[str, Any]:
    """Trains on `settings.data`, takes one threshold from gsm8k, and averages the subsets' F1."""
    benchmark = [replace(trace, reference=None) for trace in read_traces(test)]
    benchmark = list(to_first_error(benchmark)) if settings.to_first_error else benchmark
    if {trace.source for trace in benchmark} != {f"processbench/{name}" for name in SUBSETS}:
        raise InputError(f"--test must be the four subsets of ProcessBench: {', '.join(SUBSETS)}")
    given, own = training_traces(settings)
    traces: Sequence[Trace] = [*given, *benchmark]
    tested = np.arange(len(traces)) >= len(traces) - len(benchmark)
    trains = apart_from(traces, tested)
    removed = np.sum(~trains & ~tested)
    logger.warning("Removed %d training traces whose problems are in ProcessBench.", removed)
    extra = (np.arange(len(traces)) >= own)[trains | tested]
    traces, tested = among(traces, trains | tested), tested[trains | tested]
    labels, sources = (np.array([getattr(t, name) for t in traces]) for name in ("label", "source"))
    require_both_classes(labels[~tested], "the training data")
    parts = [tested & (sources == f"processbench/{name}") for name in SUBSETS]

    with claim(out, settings, records=digest(traces, bool(settings.checks))):
        builder, results = Builder(settings, _NAMES, traces, extra, tested), {}
        for name in _NAMES:
            trained = builder.tuned(builder.fit(~tested, name), parts[0], settings.smoothing)
            subsets = [among(traces, part) for part in parts]
            outcomes = [as_outcome(s, results_from(trained, s, builder.supply)) for s in subsets]
            each = {
                s: summarise([o], settings.draws) for s, o in zip(SUBSETS, outcomes, strict=True)
            }
            results[name] = summarise(outcomes, settings.draws) | {"subsets": each}
        report = {
            "detectors": results,
            "training_traces": int(np.sum(~tested)),
            "model": builder.origin.model,
        }
        write_json(out / "metrics.json", report)
    return report
