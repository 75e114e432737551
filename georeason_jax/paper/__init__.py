"""`georeason reproduce`: the paper's tables and figure, beside its values and the controls."""

import logging
from base64 import b64decode, b64encode
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax

from georeason_jax.commands.arguments import PaperSettings
from georeason_jax.commands.folder import check_folder, claim, digest
from georeason_jax.core.cluster import my_share, wait_for_all
from georeason_jax.core.files import read_json, write_atomically, write_json
from georeason_jax.core.runtime import use_compile_cache
from georeason_jax.paper.analysis import ablations, figure_two, shift
from georeason_jax.paper.corpus import corpus_table, read_corpus, read_with
from georeason_jax.paper.datasets import held_out, in_domain
from georeason_jax.paper.lab import Lab
from georeason_jax.paper.models import across_models, adaptation
from georeason_jax.report.pages import tables_page
from georeason_jax.report.tables import Estimate, Table

logger = logging.getLogger(__name__)

_SECTIONS = (in_domain, across_models, held_out, figure_two, shift, adaptation, ablations)
_PICTURE = "figure2.png"


def _to_json(table: Table) -> dict[str, Any]:
    return asdict(table) | {"picture": table.picture and b64encode(table.picture).decode()}


def _from_json(saved: dict[str, Any]) -> Table:
    rows = [[c if isinstance(c, str) else Estimate(**c) for c in row] for row in saved["rows"]]
    picture = saved["picture"] and b64decode(saved["picture"])
    return Table(saved["title"], saved["header"], rows, saved["note"], picture)


def reproduce(settings: PaperSettings, out: Path) -> None:
    """Writes `results.md`, `results.json`, the figure and `report.html`.

    States, fitted detectors and finished sections are kept, so the same call continues.
    """
    use_compile_cache()
    traces, datasets = read_corpus(settings)
    check_folder(out, settings, records=digest(traces))
    models = [read_with(model, traces, settings) for model in settings.models]
    with claim(out, settings, records=digest(traces), origins=[asdict(m.origin) for m in models]):
        lab = Lab(settings, models, datasets, out)
        paths = {section: out / "sections" / f"{section.__name__}.json" for section in _SECTIONS}
        for section in my_share(_SECTIONS):
            if not paths[section].exists():
                logger.info("Running %s", section.__name__.replace("_", " "))
                write_json(paths[section], [_to_json(table) for table in section(lab)])
        wait_for_all("sections")
        if jax.process_index() == 0:
            tables = [corpus_table(models, datasets, lab.shared)]
            tables += [_from_json(saved) for path in paths.values() for saved in read_json(path)]
            _write(tables, settings, out)


def _write(tables: list[Table], settings: PaperSettings, out: Path) -> None:
    notes = [
        f"Percent: means over the seeds {', '.join(map(str, settings.seeds))}, each with "
        "its own split by problem, and 95% bootstrap intervals over problems in brackets.",
        "The teacher reads the labels of the traces that it scores. What it gains from the states "
        "is its distance from teacher_on_noise and teacher_on_swapped. teacher_on_prefix is what "
        "is left when each step is measured against the prompt and the steps before it.",
        *settings.notes,
    ]
    parts = ["# The paper's experiments\n", *(f"{note}\n" for note in notes)]
    for table in tables:
        parts.append(table.markdown("##"))
        if table.picture:
            write_atomically(out / _PICTURE, table.picture)
            parts.append(f"![{table.title}]({_PICTURE})\n")
    write_atomically(out / "results.md", "\n".join(parts))
    plain_tables = [asdict(table) | {"picture": table.picture and _PICTURE} for table in tables]
    write_json(out / "results.json", {"notes": notes, "tables": plain_tables})
    write_atomically(out / "report.html", tables_page(tables, notes))
