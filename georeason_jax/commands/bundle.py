"""`georeason bundle`: a detector for people who train nothing, and its card."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from georeason_jax.checks import Reasoning, Support
from georeason_jax.commands.arguments import RunSettings
from georeason_jax.commands.building import Builder
from georeason_jax.commands.folder import claim, digest
from georeason_jax.commands.inputs import training_traces
from georeason_jax.commands.scorecards import (
    Pairs,
    Row,
    answer_table,
    first_error_table,
    span_table,
)
from georeason_jax.commands.study import (
    FOLDS,
    among,
    apart_from,
    as_outcome,
    folds_of,
    held_out,
    teaches,
)
from georeason_jax.core.files import write_atomically
from georeason_jax.core.result import Result
from georeason_jax.core.trace import Trace
from georeason_jax.detectors.catalogue import BASELINE, DETECTORS, distinct
from georeason_jax.detectors.trials import summarise
from georeason_jax.report.tables import Estimate, Table, estimate
from georeason_jax.scoring.results import results_from
from georeason_jax.scoring.saving import DESCRIPTION, save_trained
from georeason_jax.states.spooling import spooled
from georeason_jax.traces import iter_traces
from georeason_jax.training.folds import has_error

_BY_PROBLEM = (
    "Five folds by problem, pooled. Each fold has one threshold for all sources, from its training "
    "problems. Percent, with 95% intervals."
)


def bundle(settings: RunSettings, trials: Sequence[str], out: Path) -> str:
    """Writes the detectors, trained on all the data, and returns their card.

    `held_out.jsonl` gets each tested trace's result from a fit that never saw its problem. The
    traces of `trials` are only scored in that way.
    """
    given, own = training_traces(settings)
    traces = spooled(chain(given, iter_traces(trials, settings)))
    places = np.arange(len(traces))
    extra, trains = places >= own, places < len(given)
    scored = ~extra | ~trains | np.array([t.answer_correct is not None for t in traces])
    controls = list(
        dict.fromkeys([BASELINE, *(n for n in settings.detectors if DETECTORS[n].control)])
    )
    saved = distinct(["hazard", "hazard_causal", BASELINE], settings)
    with claim(out, settings, records=digest(given, bool(settings.checks))):
        builder = Builder(settings, [*saved, *controls], traces, extra, scored)
        for name in saved:
            if not (out / name / DESCRIPTION).exists():
                save_trained(builder.fit(trains, name, name != BASELINE), out / name)

        def test(name: str, parts: Iterator[np.ndarray]) -> dict[int, Result]:
            return held_out(
                lambda seen: builder.fit(seen & trains, name), traces, parts, builder.supply
            )

        # An answer that a check for support should have judged counts against it, whichever did.
        marked = np.array([Support in builder.kinds and t.wrong_spans is not None for t in traces])
        reasoned = ~extra & ~marked & teaches(Reasoning, builder.kinds, traces)
        folds = folds_of(traces, settings.seed)
        results = test(saved[0], (scored & (folds == fold) for fold in range(FOLDS)))
        lines = (f"{json.dumps(results[index].to_dict())}\n".encode() for index in sorted(results))
        write_atomically(out / "held_out.jsonl", lines)
        pairs = partial(_pairs, traces, results)
        tables = [
            _data_table(given, extra),
            first_error_table("Held-out problems", pairs(reasoned), settings.draws, _BY_PROBLEM),
        ]
        for name in controls:
            found = test(name, (reasoned & (folds == fold) for fold in range(FOLDS)))
            title = f"The control {name}"
            tables.append(first_error_table(title, _pairs(traces, found, reasoned), settings.draws))
        tables += [answer_table(pairs(scored & trains)), span_table(pairs(~extra & marked))]
        tables.append(_left_out_table(builder, trains, reasoned))
        origin = builder.origin
        card = f"`{origin.model}` at `{origin.weights}`, in {origin.precision} for training.\n"
        card = "\n".join([card, *(table.markdown() for table in tables if table.rows)])
        write_atomically(out / "card.md", card)
    return card


def _pairs(traces: Sequence[Trace], results: dict[int, Result], mask: np.ndarray) -> Pairs:
    return [(traces[index], results[index]) for index in np.flatnonzero(mask).tolist()]


def _data_table(traces: Sequence[Trace], extra: np.ndarray) -> Table:
    sources = np.array([trace.source for trace in traces])
    wrong = np.array([has_error(trace) or trace.answer_correct is False for trace in traces])
    rows: list[Row] = []
    for name in np.unique(sources).tolist():
        here = np.flatnonzero(sources == name)
        use = "weights only" if extra[here].all() else "weights, threshold and tests"
        rows.append([name, f"{len(here):,}", Estimate(wrong[here].mean()), use])
    return Table("Training data", ["source", "traces", "wrong, %", "used for"], rows)


def _left_out_table(builder: Builder, trains: np.ndarray, reasoned: np.ndarray) -> Table:
    traces, rows = builder.traces, list[Row]()
    sources = np.array([trace.source for trace in traces])
    names = np.unique(sources[reasoned]).tolist()
    for name in names * (len(names) > 1):
        part = reasoned & (sources == name)
        frozen, tested = (
            builder.fit(trains & apart_from(traces, part), brief=True),
            among(traces, part),
        )
        rows.append([name])
        for trained in (frozen, builder.tuned(frozen, part)):
            outcome = as_outcome(tested, results_from(trained, tested, builder.supply))
            rows[-1].append(estimate(summarise([outcome], builder.settings.draws), "f1"))
    note = "Trained without the source's problems. The best threshold is chosen on the source."
    return Table("A source left out", ["source", "F1", "F1, best threshold"], rows, note)
