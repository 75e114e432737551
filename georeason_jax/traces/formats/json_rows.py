"""Rows from JSON Lines, arrays, indented objects and the tables that pandas writes."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any, TextIO

from georeason_jax.core.errors import InputError
from georeason_jax.traces.formats.rows import MAX_LINE, TOO_LONG, Row, bounded_lines, first_line
from georeason_jax.traces.options import ReadOptions
from georeason_jax.traces.records.fields import Fields
from georeason_jax.traces.records.messages import is_message
from georeason_jax.traces.records.schemas import find_reader

MAX_DOCUMENT = 256_000_000
_SPACE = re.compile(r"\s*")


def json_rows(first: tuple[int, str], stream: TextIO, options: ReadOptions) -> Iterator[Row]:
    """The records of a stream whose `first` line has been read."""
    for row in _values(first, stream):
        records = None
        if isinstance(row.value, dict) and options.records_path:
            records = Fields(row.value).items(options.records_path)
        elif isinstance(row.value, dict):
            records = _records_within(row.value, options) or None
        if records is None:
            yield row
        else:
            yield from (Row(f"{row.place}, item {n}", each) for n, each in enumerate(records, 1))


def _records_within(value: dict[str, Any], options: ReadOptions, depth: int = 3) -> list[Any]:
    """The records of an object that is a whole table, or none if it is itself a record."""

    def is_record(item: Any) -> bool:
        return isinstance(item, dict) and find_reader(Fields(item), options) is not None

    members = list(value.values())
    # pandas' default is {column: {row: value}}. Rows that have names, not numbers, are told from
    # nested fields by being no message, and by the user's giving no path.
    columns = {name: m for name, m in value.items() if isinstance(m, dict) and m}
    rows = dict.fromkeys(chain.from_iterable(columns.values()))
    if all(map(str.isdigit, rows)):
        is_table = len(columns) == len(value) or is_record(columns)
    else:
        is_nested = "." in (options.prompt_column or "") or any(map(is_message, columns.values()))
        is_table = len(columns) == len(value) and is_record(columns) and not is_nested
    if is_table:
        return [{name: m[row] for name, m in columns.items() if row in m} for row in rows]
    if is_record(value):
        return []
    if isinstance(names := value.get("columns"), list) and isinstance(value.get("data"), list):
        lines = [line if isinstance(line, list) else [] for line in value["data"]]
        return [dict(zip(map(str, names), line, strict=False)) for line in lines]
    if all(map(is_record, members)):
        return members
    lists = (m for m in members if isinstance(m, list) and any(map(is_record, m)))
    deeper = (_records_within(m, options, depth - 1) for m in columns.values() if depth > 1)
    return list(chain.from_iterable(lists)) or list(chain.from_iterable(deeper))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        name = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the field {name[:40]!r} appears twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_object, strict=False)


def _parse_line(line: str | None) -> Any:
    if line is None:
        return InputError(TOO_LONG)
    try:
        # Files joined with `cat` keep the byte-order mark of each part.
        return _DECODER.decode(line.strip().removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.pos + 1}"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    return InputError(f"not valid JSON ({cause}); put one whole object on each line")


def _values(first: tuple[int, str], stream: TextIO) -> Iterator[Row]:
    start, line = first
    if line.lstrip().startswith("["):
        yield from _document_rows("\n" * (start - 1) + line, stream)
        return
    lines = bounded_lines(line, stream)
    is_open = line.lstrip().startswith("{") and isinstance(_parse_line(line), InputError)
    if is_open and len(line) < MAX_LINE:
        # Either an object spread over lines, or a broken line that other records follow.
        gap, following = first_line(stream)
        if following.lstrip().startswith(('"', "}", "]")) or following.startswith((" ", "\t")):
            head = "\n" * (start - 1) + line + "\n" * (gap - 1) + following
            yield from _document_rows(head, stream)
            return
        lines = chain([line], ["\n"] * (gap - 1), bounded_lines(following, stream))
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
