"""Rows from JSON, JSON Lines, CSV and Parquet, one at a time and with no guessing of types."""

import csv
import io
import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import MAX_CHARACTERS
from georeason_jax.traces.fields import Fields, field_name
from georeason_jax.traces.options import ReadOptions
from georeason_jax.traces.schemas import find_reader, unknown_schema

# Room for the largest trace, given as both steps and response, with every character escaped.
MAX_LINE = 16 * MAX_CHARACTERS
MAX_DOCUMENT = 256_000_000
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv")
PARQUET_SUFFIXES = (".parquet", ".pq")

_FORMATS = "save it as JSON, JSON Lines, CSV or Parquet, uncompressed and in UTF-8"
_TOO_LONG = f"the line has over {MAX_LINE:,} characters; put one record on each line"
_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 20
_SPACE = re.compile(r"\s*")


class Row(NamedTuple):
    """A record as parsed, or the InputError that says why it could not be, and where it is."""

    place: str
    value: Any


def file_rows(path: Path, options: ReadOptions) -> Iterator[Row]:
    """The rows of a file, in the format that its suffix names."""
    suffix = path.suffix.lower()
    try:
        if suffix in PARQUET_SUFFIXES:
            yield from _parquet_rows(path)
            return
        # Escaped bytes are refused where a field is read, so they spoil one record only.
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
            first = _first_line(stream)
            looks_like_json = first[1].lstrip().startswith(("{", "["))
            if suffix in JSON_SUFFIXES or (looks_like_json and suffix not in TABLE_SUFFIXES):
                yield from _json_rows(first, stream)
            else:
                yield from _table_rows(first, stream, options)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}") from error


def stdin_rows() -> Iterator[Row]:
    """The JSON on standard input. JSON Lines are passed on as they arrive."""
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="surrogateescape", newline=None)
    yield from _json_rows(_first_line(sys.stdin), sys.stdin)


def _first_line(stream: TextIO) -> tuple[int, str]:
    """The first line that is not blank, with its number."""
    number = 1
    while (line := stream.readline(MAX_LINE)).isspace():
        number += 1
    if "\0" in line:
        raise InputError(f"this is not UTF-8 text (UTF-16, a workbook or an archive?); {_FORMATS}")
    return number, line


def _lines(first: str, stream: TextIO) -> Iterator[str | None]:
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


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        name = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the field {name[:40]!r} appears twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_object, strict=False)


def _parse_line(line: str | None) -> Any:
    if line is None:
        return InputError(_TOO_LONG)
    try:
        # Files joined with `cat` keep the byte-order mark of each part.
        return _DECODER.decode(line.strip().removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.pos + 1}"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    return InputError(f"not valid JSON ({cause}); put one whole object on each line")


def _json_rows(first: tuple[int, str], stream: TextIO) -> Iterator[Row]:
    start, line = first
    if line.lstrip().startswith("["):
        yield from _document_rows("\n" * (start - 1) + line, stream)
        return
    lines = _lines(line, stream)
    is_open = line.lstrip().startswith("{") and isinstance(_parse_line(line), InputError)
    if is_open and len(line) < MAX_LINE:
        # Either an object spread over lines, or a broken line that other records follow.
        gap, following = _first_line(stream)
        if following.lstrip().startswith(('"', "}", "]")) or following.startswith((" ", "\t")):
            head = "\n" * (start - 1) + line + "\n" * (gap - 1) + following
            yield from _document_rows(head, stream)
            return
        lines = chain([line], ["\n"] * (gap - 1), _lines(following, stream))
    for number, text in enumerate(lines, start):
        if text is None or text.strip():
            yield Row(f"line {number}", _parse_line(text))


def _document_rows(head: str, stream: TextIO) -> Iterator[Row]:
    """An array, an object, or several of them in a row as `jq` prints them."""
    text = head + stream.read(MAX_DOCUMENT + 1 - len(head))
    if len(text) > MAX_DOCUMENT:
        raise InputError(f"a JSON document may have {MAX_DOCUMENT:,} characters; use JSON Lines")
    number = cursor = 0
    while (space := _SPACE.match(text, cursor)) and space.end() < len(text):
        try:
            value, cursor = _DECODER.raw_decode(text, space.end())
        except (ValueError, RecursionError) as error:
            raise InputError(f"not valid JSON ({error}); repair it or export it again") from error
        for record in value if isinstance(value, list) else [value]:
            number += 1
            yield Row(f"record {number}", record)


def _table_rows(first: tuple[int, str], stream: TextIO, options: ReadOptions) -> Iterator[Row]:
    start, line = first
    if not line:
        return
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    lines = map(_within_limit, _lines(line, stream))
    top = list(islice(lines, _LINES_ABOVE_HEADER + 1))
    skipped, delimiter, header = _find_header(top, options)
    body = chain(top[skipped:], lines)
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        place = f"line {start + skipped + reader.line_num}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            # Where the next record starts is now unknown, so reading on could invent records.
            raise InputError(
                f"{place}: not valid CSV ({error}); close the quoted cell, and double any quotes "
                "inside it"
            ) from error
        if cells == header or not any(cell.strip() for cell in cells):
            continue
        yield Row(place, _table_record(header, cells))


def _within_limit(line: str | None) -> str:
    if line is None:
        raise InputError(_TOO_LONG)
    return line


def _find_header(top: list[str], options: ReadOptions) -> tuple[int, str, list[str]]:
    """The first line that some delimiter cuts into a known schema's columns."""
    widest: list[str] = []
    for index, line in enumerate(top):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if find_reader(Fields(dict.fromkeys(cells)), options):
                names = Counter(field_name(cell) for cell in cells if cell.strip())
                if repeated := [name for name, count in names.items() if count > 1]:
                    raise InputError(f"two columns are named {repeated[0]!r}; rename one")
                return index + 1, delimiter, cells
            if len(widest) < 2:
                widest = max(widest, cells, key=len)
    raise InputError(f"no header row: {unknown_schema(Fields(dict.fromkeys(widest)), options)}")


def _table_record(header: list[str], cells: list[str]) -> dict[str, str] | InputError:
    width = max(index for index, name in enumerate(header, 1) if name.strip())
    if len(cells) < width or any(cell.strip() for cell in cells[len(header) :]):
        return InputError(
            f"the row has {len(cells)} cells and the header {width}; "
            "give every column a cell, and quote text that holds the delimiter"
        )
    return dict(zip(header, cells, strict=False))


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            batches = file.iter_batches(batch_size=64, use_threads=False)
            records = chain.from_iterable(batch.to_pylist() for batch in batches)
            for number, record in enumerate(records, 1):
                yield Row(f"row {number}", record)
    except (pyarrow.ArrowException, UnicodeDecodeError) as error:
        raise InputError(f"not a valid Parquet file ({error}); export it again") from error
