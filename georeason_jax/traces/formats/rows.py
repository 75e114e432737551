"""What the readers of files share: a row with its place, and lines of a bounded length."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import MAX_CHARACTERS

# Room for the largest trace, given as both steps and response, with every character escaped.
MAX_LINE = 16 * MAX_CHARACTERS
TOO_LONG = f"the line has over {MAX_LINE:,} characters; put one record on each line"


class Row(NamedTuple):
    """A record as parsed, or the InputError that says why it could not be, and where it is."""

    place: str
    value: Any


def first_line(stream: TextIO) -> tuple[int, str]:
    """The first line that is not blank, with its number."""
    number = 1
    while (line := stream.readline(MAX_LINE)).isspace():
        number += 1
    if line.startswith("PK\x03\x04"):
        raise InputError("this is a zip archive; unpack it, or if it is a workbook, name it .xlsx")
    if "\0" in line:
        raise InputError(
            "this is not UTF-8 text; if it is Excel's Unicode text, set ReadOptions.encoding to "
            "utf-16, and otherwise save it as JSON Lines, CSV, Parquet or .xlsx"
        )
    return number, line.removeprefix("\ufeff")


def bounded_lines(first: str, stream: TextIO) -> Iterator[str | None]:
    """Each line, or None for one past the limit, which is never held whole."""
    line = first
    while line:
        if len(line) < MAX_LINE or line.endswith("\n"):
            yield line
        else:
            yield None
            while line and not line.endswith("\n"):
                line = stream.readline(MAX_LINE)
        line = stream.readline(MAX_LINE)
