"""Tables of how well results match their traces' labels, with a row for each source."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from georeason_jax.commands.study import as_outcome
from georeason_jax.core.result import Result
from georeason_jax.core.trace import Label, Trace
from georeason_jax.detectors.trials import calibration, summarise
from georeason_jax.metrics import auroc, calibration_error
from georeason_jax.metrics.spans import detection_f1, span_f1
from georeason_jax.report.tables import Estimate, Table, estimate

Pairs = Sequence[tuple[Trace, Result]]
Row = list[Estimate | str]


def by_source(
    pairs: Pairs, wanted: Callable[[Trace], bool]
) -> Iterator[tuple[str, Sequence[Pairs]]]:
    """Each source alone, and then each family of them, such as `processbench`."""
    sources: dict[str, list[tuple[Trace, Result]]] = defaultdict(list)
    for trace, result in pairs:
        if wanted(trace):
            sources[trace.source].append((trace, result))
    yield from ((name, [sources[name]]) for name in sorted(sources))
    for family in sorted({name.partition("/")[0] for name in sources}):
        if len(members := [name for name in sources if name.startswith(f"{family}/")]) > 1:
            yield family, [sources[name] for name in members]


def first_error_table(title: str, pairs: Pairs, draws: int, note: str = "") -> Table:
    """A family's row is the mean of its sources'."""
    rows: list[Row] = []
    for name, parts in by_source(pairs, lambda trace: trace.label != Label.UNKNOWN):
        outcomes = [as_outcome(*zip(*part, strict=True)) for part in parts]
        summary = summarise(outcomes, draws)
        shown = ("f1", "error_accuracy", "flagged_clean", "trace_auroc")
        errors = (calibration(outcomes, by_step)["calibration_error"] for by_step in (False, True))
        count = f"{sum(map(len, parts)):,}"
        rows.append([name, count, *(estimate(summary, m) for m in shown), *map(Estimate, errors)])
    header = ["source", "traces", "F1", "first error found", "clean flagged", "AUROC of p_error"]
    return Table(title, [*header, "calibration error", "that of steps"], rows, note)


def answer_table(pairs: Pairs, note: str = "") -> Table:
    rows: list[Row] = []
    for name, parts in by_source(pairs, lambda trace: trace.answer_correct is not None):
        right, chance, error = np.array(
            [(t.answer_correct, r.p_answer_correct, r.p_error) for part in parts for t, r in part]
        ).T
        figures = auroc(chance, right), auroc(-error, right), calibration_error(chance, right)
        rows.append([name, f"{len(right):,}", *map(Estimate, figures)])
    header = ["source", "answers", "AUROC", "AUROC of 1 - p_error", "calibration error"]
    return Table("Whether the final answer is right", header, rows, note)


def span_table(pairs: Pairs, note: str = "") -> Table:
    """For answers whose wrong words are marked. A family's row pools its sources."""
    rows: list[Row] = []
    for name, parts in by_source(pairs, lambda trace: trace.wrong_spans is not None):
        traces, results = zip(*(pair for part in parts for pair in part), strict=True)
        wrong = np.array([bool(trace.wrong_spans) for trace in traces])
        found = [[each.span for each in r.findings if not each.mended] for r in results]
        figures = (
            detection_f1(np.array(list(map(bool, found))), wrong),
            detection_f1(np.ones_like(wrong), wrong),
            auroc([result.p_error for result in results], wrong),
            span_f1(found, [trace.wrong_spans for trace in traces]),
        )
        rows.append([name, f"{len(wrong):,}", *map(Estimate, figures)])
    header = ["source", "answers", "answer F1", "F1 of flagging all", "AUROC", "span F1"]
    return Table("Wrong words", header, rows, note)
