"""Terminal output. Users' text is only ever passed as `Text`, which rich does not interpret."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise

from rich import box, progress
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from georeason_jax.core.result import UNFAMILIAR, Result, percent, printable
from georeason_jax.report.tables import Table

logger = logging.getLogger(__name__)

_BAR = 8
# Of a longer trace, only the riskiest steps and the flagged one's neighbours are printed.
_ALL_STEPS, _RISKIEST = 30, 10
_LOG_SECONDS = 30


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
    return sorted({*riskiest, *near, steps[-1]})


def print_result(result: Result, console: Console | None = None) -> None:
    """Each step with its risk, and a mark on the likely first error."""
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
    for before, index in pairwise([-1, *_shown(result)]):
        step, marked = result.steps[index], index == result.first_error
        if index > before + 1:
            grid.add_row(more, "", "", f"{index - before - 1} with less risk", style="dim")
        risk = (
            f"{percent(step.p_first_error):>4} {block * round(_BAR * step.p_first_error):<{_BAR}}"
        )
        cells = (
            f"{mark} " * marked + str(index + 1),
            risk,
            percent(step.p_step_wrong),
            step.text.strip(),
        )
        grid.add_row(
            *(_text(console, cell) for cell in cells), style="bold red" if marked else None
        )
    console.print(heading, grid, Text(result.verdict, "red" if flagged else ""), sep="\n")
    console.print(Text(result.outlook))
    if result.unfamiliar:
        console.print(Text(UNFAMILIAR, "yellow"))
    console.print()


@contextmanager
def token_progress(name: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on standard error with tokens a second and time left; in a log, a line now and then."""
    console, start = Console(stderr=True), time.monotonic()
    logged = start
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[rate]:,.0f} tokens/s"),
        progress.TimeRemainingColumn(),
        console=console,
        disable=not console.is_terminal,
        transient=True,
    )
    task = bar.add_task(name, total=None, rate=0)

    def update(done: int, total: int) -> None:
        nonlocal logged
        now = time.monotonic()
        rate = done / max(now - start, 1e-9)
        bar.update(task, completed=done, total=total, rate=rate)
        if done and (done == total or (bar.disable and now - logged > _LOG_SECONDS)):
            logged, left = now, (total - done) / rate
            logger.info(
                "%s: %d of %d tokens, %.0f tokens/s, %.0f s left", name, done, total, rate, left
            )

    if bar.disable:
        yield update
    else:
        with bar:
            yield update
