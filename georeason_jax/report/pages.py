"""The self-contained HTML pages: scored traces, the server's pages, and the paper's tables."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader

from georeason_jax.core.result import UNFAMILIAR, Result, percent
from georeason_jax.core.trace import Trace
from georeason_jax.report.maths import with_maths
from georeason_jax.report.tables import Table

_PATH_SIZE, _PATH_MARGIN = 170, 14


def _path(result: Result) -> list[tuple[int, float, float]]:
    """Each written step's index and its place in a square picture."""
    indices = [index for index, step in enumerate(result.steps) if step.place is not None]
    if not indices:
        return []
    places = np.array([result.steps[index].place for index in indices], float)
    places -= (places.max(axis=0) + places.min(axis=0)) / 2
    places *= (_PATH_SIZE / 2 - _PATH_MARGIN) / max(np.abs(places).max(), 1e-9)
    pixels = np.round(_PATH_SIZE / 2 + places * [1, -1], 1).tolist()
    return [(index, x, y) for index, (x, y) in zip(indices, pixels, strict=True)]


def _figure(probability: float) -> int:
    """The number that a reader sees, for the filter to compare."""
    shown = percent(probability)
    return 0 if shown.startswith("<") else int(shown.strip(">%"))


def _as_written(result: Result) -> str:
    """What the filter searches: the text with its TeX, and none of the page's own words."""
    steps, reasons = (step.text for step in result.steps), (f.reason for f in result.findings)
    return " ".join([result.id, result.prompt, *steps, *reasons])


_templates = Environment(
    loader=PackageLoader("georeason_jax.report"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"maths": with_maths, "percent": percent, "path": _path}
_templates.filters |= {"figure": _figure, "as_written": _as_written}
_templates.globals["unfamiliar"] = UNFAMILIAR
_templates.filters["base64"] = lambda content: b64encode(content).decode()


def scores_page(
    scored: Sequence[tuple[Result, Trace]], failures: Sequence[str], detector: str
) -> str:
    """Traces ranked by risk, after the messages of any records that could not be scored."""
    return _templates.get_template("scores.html").render(
        scored=sorted(scored, key=lambda pair: -pair[0].p_error),
        failures=failures,
        detector=detector,
        size=_PATH_SIZE,
    )


def tables_page(tables: Sequence[Table], notes: Sequence[str]) -> str:
    return _templates.get_template("tables.html").render(tables=tables, notes=notes)


def form_page(needs_key: bool) -> str:
    return _templates.get_template("form.html").render(needs_key=needs_key)


def form_result(result: Result) -> str:
    """The part of the form's page that shows a result."""
    return _templates.get_template("checked.html").render(result=result)


def api_page(schema: Mapping[str, Any]) -> str:
    """An OpenAPI schema for people. FastAPI's own page needs scripts from another site."""
    return _templates.get_template("api.html").render(schema=schema)
