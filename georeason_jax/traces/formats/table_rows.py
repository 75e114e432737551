"""Rows from CSV, TSV and workbooks. Every cell stays text, so that 007 is not 7."""

import csv
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice, product
from pathlib import Path
from typing import Any, TextIO

from georeason_jax.core.errors import InputError
from georeason_jax.traces.formats.cells import Cells, Formula
from georeason_jax.traces.formats.rows import MAX_LINE, TOO_LONG, Row, bounded_lines
from georeason_jax.traces.options import ReadOptions
from georeason_jax.traces.records.fields import Fields, field_name
from georeason_jax.traces.records.schemas import find_reader, unknown_schema

_log = logging.getLogger(__name__)

_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 20


def csv_rows(first: tuple[int, str], stream: TextIO, options: ReadOptions) -> Iterator[Row]:
    """The rows of a stream whose `first` line has been read."""
    start, line = first
    if not line:
        return
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    lines = map(_within_limit, bounded_lines(line, stream))
    top = list(islice(lines, _LINES_ABOVE_HEADER + 1))

    def cuts() -> Iterator[list[str]]:
        for text, delimiter in product(top, _DELIMITERS):
            yield next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])

    found, header = _find_header(cuts(), options)
    if not header:
        raise _no_header(cuts(), options)
    above, which = divmod(found, len(_DELIMITERS))
    body = chain(top[above + 1 :], lines)
    yield from _records(header, _split(body, start + above + 1, _DELIMITERS[which], len(header)))


def workbook_rows(path: Path, options: ReadOptions) -> Iterator[Row]:
    """The rows of every sheet that has the expected columns."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    def text(saved: Any, typed: Any) -> str:
        if saved.value is not None:
            return unescape(str(saved.value))
        is_unsaved = typed.data_type == "f" and saved.data_type != "str"  # Else it gave "".
        return Formula(f"cell {typed.coordinate}") if is_unsaved else ""

    tops: list[list[str]] = []
    with (
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        closing(openpyxl.load_workbook(path, read_only=True)) as formulas,
    ):
        unread = []
        for sheet, twin in zip(book.worksheets, formulas.worksheets, strict=True):
            sheet.reset_dimensions()  # Some programs record a wrong size, which would hide rows.
            twin.reset_dimensions()
            rows = (list(map(text, *pair)) for pair in zip(sheet.rows, twin.rows, strict=True))
            top = list(islice(rows, _LINES_ABOVE_HEADER + 1))
            found, header = _find_header(top, options)
            if not header:
                tops += top
                unread.append(sheet.title)
                continue
            body = enumerate(chain(top[found + 1 :], rows), found + 2)
            blanks = [""] * len(header)
            padded = (Row(f"{sheet.title} row {n}", row + blanks[len(row) :]) for n, row in body)
            yield from _records(header, padded)
        if len(unread) == len(book.worksheets):
            raise _no_header(tops, options)
    if unread:
        _log.warning("%s: sheets without the expected columns: %s", path, ", ".join(unread))


def _within_limit(line: str | None) -> str:
    if line is None:
        raise InputError(TOO_LONG)
    return line


def _find_header(rows: Iterable[list[str]], options: ReadOptions) -> tuple[int, list[str]]:
    """The first row that holds a known schema's columns, after its index. Else an empty one."""
    for index, cells in enumerate(rows):
        if find_reader(Fields(dict.fromkeys(cells)), options):
            names = Counter(field_name(cell) for cell in cells if cell.strip())
            if repeated := [name for name, count in names.items() if count > 1]:
                raise InputError(f"two columns are named {repeated[0]!r}; rename one")
            return index, cells
    return 0, []


def _no_header(rows: Iterable[list[str]], options: ReadOptions) -> InputError:
    filled = ([cell for cell in row if cell.strip()] for row in rows)
    likely = max(filled, key=lambda row: min(len(row), 2), default=[])  # The first of two cells.
    return InputError(f"no header row: {unknown_schema(Fields(dict.fromkeys(likely)), options)}")


def _split(lines: Iterable[str], number: int, delimiter: str, width: int) -> Iterator[Row]:
    """Each row's cells. Many programs write TSV with no quoting, so there a quote may be text."""
    taken: list[str] = []

    def recorded() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    reader = csv.reader(recorded(), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        number += len(taken)
        taken.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if not (delimiter == "\t" and _are_rows(taken, width)):
                # Where the next record starts is now unknown, so reading on could invent records.
                raise InputError(
                    f"line {number}: not valid CSV ({error}); close the quoted cell, and double "
                    "any quotes inside it"
                ) from error
            for offset, line in enumerate(taken):
                yield Row(f"line {number + offset}", line.rstrip("\n").split("\t"))
            continue
        if delimiter == "\t" and len(taken) > 1 and _are_rows(taken, width):
            message = (
                f"a quote here closes on line {number + len(taken) - 1}, but each line looks like "
                "a row; put each cell that holds a quote in quotes, and double the quotes inside"
            )
            yield Row(f"line {number}", InputError(message))
        else:
            yield Row(f"line {number}", cells)


def _are_rows(lines: list[str], width: int) -> bool:
    # In a quoted cell that holds indented code, lines begin with their tab.
    later = [line for line in lines[1:] if line.strip()]
    return all(line.count("\t") == width - 1 for line in [lines[0], *later]) and not any(
        line.startswith("\t") for line in later
    )


def _records(header: list[str], rows: Iterable[Row]) -> Iterator[Row]:
    width = max(index for index, name in enumerate(header, 1) if name.strip())
    for place, cells in rows:
        if isinstance(cells, InputError):
            yield Row(place, cells)
        elif cells == header or not any(cell.strip() for cell in cells):
            continue
        elif len(cells) < width or any(cell.strip() for cell in cells[len(header) :]):
            message = (
                f"the row has {len(cells)} cells and the header {width}; "
                "give every column a cell, and quote text that holds the delimiter"
            )
            yield Row(place, InputError(message))
        else:
            yield Row(place, Cells(zip(header, cells, strict=False)))
