"""`georeason official`: ProcessBench's own protocol, which published F1 figures follow."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from georeason_jax.commands.arguments import RunSettings
from georeason_jax.commands.folder import claim, digest
from georeason_jax.commands.inputs import (
    load_model,
    model_states,
    to_first_error,
    training_traces,
)
from georeason_jax.core.errors import InputError
from georeason_jax.core.files import write_json
from georeason_jax.detectors.catalogue import BASELINE, DETECTORS, columns_for
from georeason_jax.detectors.recipes import Fitter
from georeason_jax.detectors.roles import assign_roles, require_both_classes
from georeason_jax.detectors.trials import run_test, summarise
from georeason_jax.metrics import best_threshold
from georeason_jax.traces import read_traces

logger = logging.getLogger(__name__)

SUBSETS = ("gsm8k", "math", "olympiadbench", "omnimath")
_NAMES = ("hazard", BASELINE)


def official(settings: RunSettings, test: Sequence[str], out: Path) -> dict[str, Any]:
    """Trains on `settings.data`, takes one threshold from gsm8k, and averages the subsets' F1."""
    benchmark = read_traces(test)
    benchmark = list(to_first_error(benchmark)) if settings.to_first_error else benchmark
    if {trace.source for trace in benchmark} != {f"processbench/{name}" for name in SUBSETS}:
        raise InputError(f"--test must be the four subsets of ProcessBench: {', '.join(SUBSETS)}")
    problems, given = {trace.problem_key for trace in benchmark}, training_traces(settings)[0]
    traces = [trace for trace in given if trace.problem_key not in problems]
    logger.warning(
        "Removed %d training traces whose problems are in ProcessBench.", len(given) - len(traces)
    )
    require_both_classes(np.array([trace.label for trace in traces]), "the training data")

    with claim(out, settings, records=digest([*traces, *benchmark])):
        backbone = load_model(settings)
        columns = columns_for(_NAMES, settings, backbone.blocks)
        data = model_states(backbone, traces, columns, settings).data
        split = assign_roles(data, None, 0, settings.seed).split(data)
        fitter = Fitter(split, settings, backbone.blocks, columns, settings.seed)
        fits = {name: fitter.fit(DETECTORS[name]) for name in _NAMES}
        whole = replace(settings, skip_long=False)
        tested = model_states(backbone, benchmark, columns, whole).data
        subsets = [tested.take(tested.sources == f"processbench/{name}") for name in SUBSETS]
        results = {}
        for name, classifier in fits.items():
            threshold = best_threshold(
                classifier.scores(subsets[0]), subsets[0].labels, settings.smoothing
            )
            outcomes = [
                run_test(replace(classifier, threshold=threshold), each) for each in subsets
            ]
            parts = {
                s: summarise([o], settings.draws) for s, o in zip(SUBSETS, outcomes, strict=True)
            }
            results[name] = summarise(outcomes, settings.draws) | {"subsets": parts}
        report = {
            "detectors": results,
            "training_traces": len(traces),
            "model": backbone.source.name,
        }
        write_json(out / "metrics.json", report)
    return report
