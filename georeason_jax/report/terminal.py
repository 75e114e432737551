"""Terminal output. Users' text is only ever passed as `Text`, which rich does not interpret."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from itertools import pairwise

from rich import box, progress
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from georeason_jax.core.result import BRACKETS, UNFAMILIAR, Result, Row, percent, pieces, printable
from georeason_jax.report.tables import Table

logger = logging.getLogger(__name__)

_BAR = 8
# Of a longer trace, only the riskiest steps, findings and the flagged one's neighbours print.
_ALL_STEPS, _RISKIEST = 30, 10
_MARKS = {"wrong": "reverse", "mended": "underline green"}
# Work that ends sooner shows no progress. A log then gets a line at this interval.
_BAR_SECONDS, _LOG_SECONDS = 1, 15


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, highlight=False)
    return console if console.is_terminal else Console(stderr=stderr, highlight=False, width=120)


def _text(console: Console, text: str, style: str = "") -> Text:
    """What the terminal's encoding lacks is spelled out, before the columns are measured."""
    encoded = printable(text).encode(console.encoding, "backslashreplace")
    return Text(encoded.decode(console.encoding), style)


def print_table(table: Table, stderr: bool = False) -> None:
    console, grid = _console(stderr), Grid(box=box.SIMPLE_HEAD, pad_edge=False)
    for name in table.header:
        grid.add_column(_text(console, name), overflow="fold")
    for row in table.rows:
        grid.add_row(*(_text(console, str(cell)) for cell in row))
    console.print(_text(console, table.title, "bold"), grid, _text(console, table.note))


def _shown(result: Result) -> list[int]:
    steps = range(len(result.steps))
    if len(steps) <= _ALL_STEPS:
        return list(steps)
    riskiest = sorted(steps, key=lambda index: -result.steps[index].p_step_wrong)[:_RISKIEST]
    first = result.first_error
    near = () if first is None else steps[max(first - 1, 0) : first + 2]
    return sorted({*riskiest, *near, *(each.step for each in result.findings), steps[-1]})


def _marked(console: Console, row: Row) -> Text:
    """The step and then its findings' reasons. Brackets show the marks where styles do not."""
    brackets, text = ("[[", "]]") if console.options.ascii_only else BRACKETS, Text()
    for words, mark in pieces(row.text, row.findings):
        text.append(_text(console, words.join(brackets) if mark else words, _MARKS.get(mark, "")))
    for finding in row.findings:
        style = "not bold green" if finding.mended else "not bold yellow"
        text.append(_text(console, f"\n^ {finding.note}", style))
    return text


def print_result(result: Result, console: Console | None = None) -> None:
    """Each step with its risk and its findings, and a mark on the likely first error."""
    console, flagged = console or _console(), result.first_error is not None
    mark, block, more = (">", "#", "...") if console.options.ascii_only else ("▶", "█", "…")
    prompt = " ".join(result.prompt.split())
    heading = _text(console, result.id + "  ", "bold") if result.id else Text()
    heading += _text(console, prompt if len(prompt) <= 300 else prompt[:300] + more, "not bold")
    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    grid.add_column("step", justify="right", no_wrap=True)
    grid.add_column("first error", no_wrap=True)
    grid.add_column("own risk", justify="right", no_wrap=True)
    grid.add_column("", overflow="fold")
    rows = list(result.rows())
    for before, index in pairwise([-1, *_shown(result)]):
        step, marked = rows[index].step, rows[index].is_first_error
        if index > before + 1:
            grid.add_row(more, "", "", f"{index - before - 1} with less risk", style="dim")
        risk = (
            f"{percent(step.p_first_error):>4} {block * round(_BAR * step.p_first_error):<{_BAR}}"
        )
        cells = (f"{mark} " * marked + str(index + 1), risk, percent(step.p_step_wrong))
        grid.add_row(
            *map(Text, cells), _marked(console, rows[index]), style="bold red" if marked else None
        )
    console.print(heading, grid, _text(console, result.verdict, "red" if flagged else ""), sep="\n")
    console.print(Text(result.outlook))
    if result.unfamiliar:
        console.print(Text(UNFAMILIAR, "yellow"))
    console.print()


class Meter:
    """Tokens done and the time left, on standard error: a bar, or in a log a line now and then."""

    def __init__(self, name: str) -> None:
        self._name, self._logged = name, time.monotonic()
        self._first: tuple[float, float] | None = None
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=12),
            progress.TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task(name)

    def update(self, done: float, total: float, more: bool = False) -> None:
        """With `more`, the input goes on past `total`."""
        now = time.monotonic()
        # The rate counts from the first report, which leaves out loading the model.
        began, before = self._first = self._first or (now, done)
        if not before < done < total or now - began < _BAR_SECONDS:
            return
        rate, least = (done - before) / (now - began), "at least " * more
        left = timedelta(seconds=round((total - done) / rate))
        line = (
            f"{self._name}: {done:,.0f} of {least}{total:,.0f} tokens, "
            f"{rate:,.0f} tokens/s, {least}{left} left"
        )
        if self._bar.console.is_terminal:
            self._bar.update(self._task, completed=done, total=total, description=line)
            self._bar.start()
        elif now - self._logged > _LOG_SECONDS:
            self._logged = now
            logger.info("%s", line)

    def close(self) -> None:
        """Takes the bar away until the next update, so that results can be printed."""
        if self._bar.live.is_started:
            self._bar.stop()


@contextmanager
def token_progress(name: str) -> Iterator[Callable[[int, int], None]]:
    """A `Meter` that ends with a line on the whole pass."""
    start = time.monotonic()

    def update(done: int, total: int) -> None:
        meter.update(done, total)
        if done and done == total:
            rate = done / max(time.monotonic() - start, 1e-9)
            logger.info("%s: %d of %d tokens, %.0f tokens/s", name, done, total, rate)

    with closing(Meter(name)) as meter:
        yield update
