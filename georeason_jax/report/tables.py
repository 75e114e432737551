"""A table of results that prints as Markdown, HTML or terminal text."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from georeason_jax.detectors.catalogue import DETECTORS


@dataclass(frozen=True)
class Estimate:
    """A fraction, shown in percent.

    Attributes:
        interval: Its 95% interval.
        paper: The paper's value, in percent.
        degenerate: A detector that reads labels, on data where it can copy them.
    """

    value: float | None
    interval: Sequence[float | None] | None = None
    paper: float | None = None
    degenerate: bool = False

    def __str__(self) -> str:
        if self.value is None or math.isnan(self.value):
            return "n/a"
        text = f"{100 * self.value:.1f}" + "†" * self.degenerate
        low, high = self.interval or (None, None)
        if low is not None and high is not None and not math.isnan(low):
            text += f" [{100 * low:.0f}, {100 * high:.0f}]"
        return text if self.paper is None else f"{text} (paper {self.paper})"


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Estimate | str]]
    note: str = ""
    picture: bytes | None = None  # A PNG that goes with it.

    def as_json(self) -> dict[str, Any]:
        """Its title, header and rows, with fractions for estimates."""
        rows = [[getattr(cell, "value", cell) for cell in row] for row in self.rows]
        return {"title": self.title, "header": self.header, "rows": rows}

    def markdown(self, heading: str = "###") -> str:
        def line(cells: Sequence[Any]) -> str:
            return "| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |"

        lines = [line(self.header), "|" + "---|" * len(self.header), *map(line, self.rows)]
        parts = [f"{heading} {self.title}", "\n".join(lines), self.note]
        return "\n\n".join(part for part in parts if part) + "\n"


def estimate(summary: Mapping[str, Any], metric: str, paper: float | None = None) -> Estimate:
    """One metric of a detector's entry in `metrics.json`."""
    return Estimate(summary[metric], summary["intervals"][metric], paper, summary["degenerate"])


def row_name(name: str, needs_labels: bool) -> str:
    marks = ["control"] * (name in DETECTORS and DETECTORS[name].control) + [
        "needs labels"
    ] * needs_labels
    return f"{name} ({', '.join(marks)})" if marks else name


def metrics_table(report: Mapping[str, Any]) -> Table:
    """The table that `train` and `eval` print."""
    detectors, sources = report["detectors"], ", ".join(report["sources"])
    shown = ("auroc", "auroc_to_first_error", "error_accuracy", "clean_accuracy", "f1")
    header = ["detector", "AUROC", "AUROC to first error", "error acc.", "clean acc.", "F1"]
    if not any(math.isfinite(each["error_accuracy"]) for each in detectors.values()):
        shown, header = ("trace_auroc", "clean_accuracy"), ["detector", "trace AUROC", "clean acc."]  # type: ignore[assignment]
    rows = [
        [row_name(name, each["needs_labels"])]
        + [Estimate(each[m]) if m.endswith("accuracy") else estimate(each, m) for m in shown]
        for name, each in detectors.items()
    ]
    note = "Percent, with 95% intervals over problems."
    if any(each["needs_labels"] for each in detectors.values()):
        note += " The teacher reads the test labels: compare it with its two controls."
    if "generated" in report["sources"]:
        note += " The source `generated` is word problems made by a program."
    if degenerate := [name for name, each in detectors.items() if each["degenerate"]]:
        note += " † Degenerate: on one-step traces these copy the label."
        alone = {name: detectors[name].get("several_steps") for name in degenerate}
        scores = [f"{name} {Estimate(each['f1'])}" for name, each in alone.items() if each]
        note += f" F1 on traces of several steps alone: {', '.join(scores)}." if scores else ""
    if math.isfinite(report.get("teacher_f1", math.nan)):
        note += f" The teacher has F1 {Estimate(report['teacher_f1'])} on these traces."
    title = f"{report['traces']:,} test traces of {sources}, read by {report['model']}"
    return Table(title, header, rows, note)


def run_tables(report: Mapping[str, Any]) -> list[Table]:
    """Of a distilled run, agreement with the teacher comes first."""
    tables = [metrics_table(report)] if report["detectors"] else []
    for each in report.get("checks", ()):
        rows = [[c if isinstance(c, str) else Estimate(c) for c in row] for row in each["rows"]]
        tables.append(Table(each["title"], each["header"], rows))
    if "agreement" not in report:
        return tables
    table = metrics_table(report["agreement"])
    note = "This is not accuracy: the teacher's verdicts stand in for labels, mistakes included."
    title = f"Agreement with the teacher on {table.title}"
    return [replace(table, title=title, note=f"{table.note} {note}"), *tables]


def official_table(report: Mapping[str, Any]) -> Table:
    detectors = report["detectors"]
    subsets = list(next(iter(detectors.values()))["subsets"])
    rows = [
        [
            row_name(name, False),
            *(estimate(each["subsets"][s], "f1") for s in subsets),
            estimate(each, "f1"),
        ]
        for name, each in detectors.items()
    ]
    note = f"Trained on {report['training_traces']:,} traces. One threshold, from gsm8k."
    return Table("ProcessBench's official F1", ["detector", *subsets, "mean"], rows, note)  # type: ignore[arg-type]
