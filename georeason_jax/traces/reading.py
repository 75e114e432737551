"""Traces from files, standard input and hub datasets, with every bad record accounted for."""

import logging
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label, Trace
from georeason_jax.traces.fields import Fields, Reading
from georeason_jax.traces.files import Row, file_rows, stdin_rows
from georeason_jax.traces.generated import GENERATED, generated_traces
from georeason_jax.traces.hub import hub_rows, parse_hub_location
from georeason_jax.traces.options import DEFAULT_OPTIONS, ReadOptions
from georeason_jax.traces.schemas import given_id, read_record

_log = logging.getLogger(__name__)
_RENAMED = "renamed (the id was taken, so it now ends in #2, #3 and so on)"


@dataclass(frozen=True)
class BadRecord:
    """A record that gave no trace. The message names the file, the record and the remedy."""

    id: str
    message: str


class _Ids:
    """Hands out each id once. A temporary database spills to disk, where a set would grow."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE ids (id TEXT PRIMARY KEY, uses INT) WITHOUT ROWID")

    def claim(self, wanted: str) -> str:
        name = wanted
        while row := self._database.execute("SELECT uses FROM ids WHERE id = ?", [name]).fetchone():
            self._database.execute("UPDATE ids SET uses = uses + 1 WHERE id = ?", [name])
            name = f"{name}#{row[0] + 1}"
        self._database.execute("INSERT INTO ids VALUES (?, 1)", [name])
        return name

    def close(self) -> None:
        self._database.close()


def iter_records(
    location: str, options: ReadOptions = DEFAULT_OPTIONS, *, labels: bool = True
) -> Iterator[Trace | BadRecord]:
    """Streams a location's traces in order, with a `BadRecord` in place of each bad one.

    Args:
        location: A file, `-` for standard input, `generated`, or a hub dataset spelled
            `OWNER/NAME:SPLIT`, `OWNER/NAME:CONFIG:SPLIT` or `OWNER/NAME:FILE`.
        options: Column names and the split mode.
        labels: False ignores labels, and keeps the records that a benchmark says to filter.

    Raises:
        InputError: If the location as a whole cannot be read, or holds no records.
    """
    location = os.fspath(location)
    if location == GENERATED:
        for trace in generated_traces():
            yield trace if labels else replace(trace, first_error=Label.UNKNOWN)
        return
    title = "standard input" if location == "-" else location
    try:
        name, rows = _open(location, options)
        reading = Reading(options, labels, source=name)
        number = 0
        with closing(_Ids()) as ids:
            for number, row in enumerate(rows, 1):
                for item in _read_row(row, reading, title, f"{name}-{number}"):
                    if (unique := ids.claim(item.id)) != item.id:
                        reading.notes[_RENAMED] += 1
                        item = replace(item, id=unique)
                    yield item
        if number == 0:
            raise InputError("there are no records; give at least one")
    except InputError as error:
        raise InputError(f"{title}: {error}") from error
    if reading.notes:
        notes = "; ".join(f"{count:,} {note}" for note, count in reading.notes.items())
        _log.warning("%s: %s", title, notes)


def read_traces(locations: Sequence[str], options: ReadOptions = DEFAULT_OPTIONS) -> list[Trace]:
    """Every trace of these locations, with labels, and with ids that are unique over all.

    Raises:
        InputError: At the first bad record, or at a location that gives no trace.
    """
    return list(iter_traces(locations, options))


def iter_traces(
    locations: Sequence[str], options: ReadOptions = DEFAULT_OPTIONS
) -> Iterator[Trace]:
    """`read_traces`, a trace at a time."""
    with closing(_Ids()) as ids:
        for location in [locations] if isinstance(locations, str | Path) else locations:
            count = renamed = 0
            for item in iter_records(location, options):
                if isinstance(item, BadRecord):
                    raise InputError(item.message)
                unique = ids.claim(item.id)
                renamed += unique != item.id
                count += 1
                yield item if unique == item.id else replace(item, id=unique)
            if not count:
                raise InputError(f"{location}: every record was left out; give other data")
            if renamed:
                _log.warning("%s: %s %s", location, f"{renamed:,}", _RENAMED)


def _open(location: str, options: ReadOptions) -> tuple[str, Iterator[Row]]:
    """The location's short name, for default ids and sources, and its rows."""
    if location == "-":
        return "stdin", stdin_rows()
    path = Path(location)
    if os.path.isdir(location):  # noqa: PTH112 (pathlib raises on a name that is too long)
        raise InputError("this is a folder; name the files in it, or a split as FOLDER:SPLIT")
    if os.path.exists(location):  # noqa: PTH110
        return path.stem.encode(errors="replace").decode(), file_rows(path, options)
    if dataset := parse_hub_location(location):
        part = Path(dataset.data_files).stem if dataset.data_files else dataset.split
        return f"{Path(dataset.path).name}/{part}", hub_rows(dataset)
    raise InputError("no such file; check the path, or name a hub dataset as OWNER/NAME:SPLIT")


def _read_row(row: Row, reading: Reading, title: str, fallback: str) -> Sequence[Trace | BadRecord]:
    name = ""
    try:
        if isinstance(row.value, InputError):
            raise row.value
        fields = Fields(row.value)
        name = given_id(fields, reading.options)
        return read_record(fields, reading, name or fallback)
    except InputError as error:
        place = f"{row.place} (id {name[:60]!r})" if name else row.place
        return [BadRecord(name or fallback, f"{title}, {place}: {error}")]
