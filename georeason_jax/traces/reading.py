"""Traces from any location, with every bad record accounted for."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label, Trace
from georeason_jax.text.finals import marked_by_gold
from georeason_jax.traces.benchmarks.generated import GENERATED, generated_traces
from georeason_jax.traces.formats.locations import open_location
from georeason_jax.traces.formats.rows import Row
from georeason_jax.traces.options import DEFAULT_OPTIONS, ReadOptions
from georeason_jax.traces.records.fields import TOO_DEEP, Fields, Reading
from georeason_jax.traces.records.labels import doubts
from georeason_jax.traces.records.schemas import given_id, read_record

_log = logging.getLogger(__name__)
_RENAMED = "renamed (the id was taken, so it now ends in #2, #3 and so on)"


@dataclass(frozen=True)
class BadRecord:
    """A record that gave no trace.

    Attributes:
        id: Its name.
        message: Names the file, the record and the remedy.
        prompt: Its prompt, if that is plain text and was found.
    """

    id: str
    message: str
    prompt: str = ""


class Entry(NamedTuple):
    """A trace or a bad record, with the fields of `ReadOptions.keep_columns`."""

    record: Trace | BadRecord
    kept: dict[str, Any]


def iter_records(
    location: str, options: ReadOptions = DEFAULT_OPTIONS, *, labels: bool = True
) -> Iterator[Trace | BadRecord]:
    """Streams a location's traces in order, with a `BadRecord` in place of each bad one.

    Args:
        location: A file, a folder, a glob, `-` for standard input, `generated`, or a hub
            dataset spelled `OWNER/NAME:SPLIT`, `OWNER/NAME:CONFIG:SPLIT` or `OWNER/NAME:FILE`.
        options: Column names and the split mode.
        labels: False ignores labels, and keeps the records that a benchmark says to filter.

    Raises:
        InputError: If the location as a whole cannot be read, or holds no records.
    """
    return (entry.record for entry in iter_entries(location, options, labels=labels))


def iter_entries(
    location: str, options: ReadOptions = DEFAULT_OPTIONS, *, labels: bool = True
) -> Iterator[Entry]:
    """`iter_records`, with the fields that are kept beside each."""
    title = location = os.fspath(location)
    if location == GENERATED:
        for trace in generated_traces():
            yield Entry(trace if labels else replace(trace, first_error=Label.UNKNOWN), {})
        return
    uses, is_empty = Counter[int](), True
    try:
        for title, name, rows in open_location(location, options):
            reading = Reading(options, labels, source=name, location=title)
            for number, row in enumerate(rows, 1):
                is_empty = False
                for record, kept in _read_row(row, reading, f"{name}-{number}"):
                    if (unique := _unique(record.id, uses)) != record.id:
                        reading.notes[_RENAMED] += 1
                        record = replace(record, id=unique)
                    yield Entry(record, kept)
            notes = [f"{count:,} {note}" for note, count in reading.notes.items()]
            if notes := notes + doubts(reading):
                _log.warning("%s: %s", title, "; ".join(notes))
        if is_empty:
            raise InputError("there are no records; give at least one")
    except InputError as error:
        raise InputError(f"{title}: {error}") from error


def read_traces(locations: Sequence[str], options: ReadOptions = DEFAULT_OPTIONS) -> list[Trace]:
    """Every trace of these locations, with labels, and with ids that are unique over all.

    Raises:
        InputError: At the first bad record, or at a location that gives no trace.
    """
    return list(iter_traces(locations, options))


def iter_traces(
    locations: Sequence[str], options: ReadOptions = DEFAULT_OPTIONS, gold: str | None = None
) -> Iterator[Trace]:
    """`read_traces`, a trace at a time. The field `gold` marks those that have no label."""
    uses = Counter[int]()
    for location in [locations] if isinstance(locations, str | Path) else locations:
        count = renamed = marked = matched = 0
        for item, kept in iter_entries(location, replace(options, keep_columns=gold)):
            if isinstance(item, BadRecord):
                raise InputError(item.message)
            if gold and (judged := marked_by_gold(item, kept.get(gold))) != item:
                item, marked = judged, marked + 1
                matched += bool(item.answer_correct)
            unique = _unique(item.id, uses)
            renamed += unique != item.id
            count += 1
            yield item if unique == item.id else replace(item, id=unique)
        if not count:
            raise InputError(f"{location}: every record was left out; give other data")
        if marked and not matched:
            doubt = "%s: none of %s answers matches the field %r; check that it is the gold answer"
            _log.warning(doubt, location, f"{marked:,}", gold)
        if renamed:
            _log.warning("%s: %s %s", location, f"{renamed:,}", _RENAMED)


def _unique(name: str, uses: Counter[int]) -> str:
    """Hands out each id once. Only hashes are held, so a long id costs no more."""
    while True:
        uses[hash(name)] += 1
        if uses[hash(name)] == 1:
            return name
        name = f"{name}#{uses[hash(name)]}"


def _read_row(row: Row, reading: Reading, fallback: str) -> list[Entry]:
    name, prompt, kept = "", "", {}
    try:
        if isinstance(row.value, InputError):
            raise row.value
        fields = Fields(row.value)
        kept = _kept(fields, reading)
        name = given_id(fields, reading.options)
        column = reading.options.prompt_column or "prompt"
        prompt = fields[column] if column in fields and isinstance(fields[column], str) else ""
        return [Entry(trace, kept) for trace in read_record(fields, reading, name or fallback)]
    except (InputError, RecursionError) as error:
        place = f"{row.place} (id {name[:60]!r})" if name else row.place
        cause = TOO_DEEP if isinstance(error, RecursionError) else error
        message = f"{reading.location}, {place}: {cause}"
        bad = BadRecord(name or fallback, message, prompt)
        return [Entry(bad, kept)]


def _kept(fields: Fields, reading: Reading) -> dict[str, Any]:
    kept = {}
    for name in filter(None, map(str.strip, (reading.options.keep_columns or "").split(","))):
        try:
            kept[name] = fields[name]
        except InputError:
            kept[name] = None
            reading.notes[f"without the field {name!r} to keep"] += 1
    return kept
