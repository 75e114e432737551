"""`georeason score`: records in, results out, in order and as they come."""

import json
import logging
import queue
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from contextvars import copy_context
from itertools import chain
from pathlib import Path
from typing import Any

from georeason_jax.core.errors import InputError
from georeason_jax.core.files import plain, write_atomically
from georeason_jax.core.result import Result
from georeason_jax.core.runtime import on_tokens
from georeason_jax.core.trace import Trace
from georeason_jax.report.terminal import Meter, print_result
from georeason_jax.scoring import Detector
from georeason_jax.scoring.lines import as_line
from georeason_jax.traces import BadRecord, Entry, ReadOptions, iter_entries
from georeason_jax.traces.options import with_flags

logger = logging.getLogger(__name__)

_CHUNK_RECORDS, _CHUNK_CHARACTERS = 512, 200_000
# Reading runs this far ahead of the model, so that the time left is that of the whole input.
_AHEAD_RECORDS, _AHEAD_CHARACTERS = 10_000, 10_000_000
_PACK_CHARACTERS = 3_000  # About as much text as one pack holds on a CPU.
_PAUSE_SECONDS = 0.05


class _Progress:
    """Turns the model's progress through one chunk into progress through the input."""

    def __init__(self, name: str) -> None:
        self.meter = Meter(name)
        self.read = self.taken = 0  # Characters from the input, and those given to the model.
        self.is_reading = False
        self._tokens = self._before = 0.0

    def start(self, entries: Sequence[Entry]) -> None:
        self.taken += sum(map(_characters, entries))
        self._before = self._tokens

    def update(self, done: float, total: float) -> None:
        self._tokens = self._before + total
        # Text that the model has yet to see is taken to have as many tokens to a character.
        whole = self._tokens * max(self.read / max(self.taken, 1), 1)
        self.meter.update(self._before + done, whole, more=self.is_reading)


def _arrivals(records: Iterator[Entry], progress: _Progress) -> Iterator[Entry | None]:
    """The records, with None at each pause of a slow pipe and before an error."""
    arrived: queue.Queue[Entry | Exception | None] = queue.Queue(_AHEAD_RECORDS)
    progress.is_reading = True

    def read() -> None:
        try:
            for record in records:
                while progress.read - progress.taken > _AHEAD_CHARACTERS:
                    time.sleep(_PAUSE_SECONDS)
                progress.read += _characters(record)
                arrived.put(record)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)
        progress.is_reading = False

    threading.Thread(target=read, daemon=True).start()
    while True:
        try:
            item = arrived.get(timeout=_PAUSE_SECONDS)
        except queue.Empty:
            yield None
            item = arrived.get()
        if item is None:
            return
        if isinstance(item, Exception):
            yield None
            raise item
        yield item


def _characters(entry: Entry | None) -> int:
    if entry is None or not isinstance(trace := entry.record, Trace):
        return 0
    # Stored parts were cut by this count, so the white space between steps stays out of it.
    return sum(map(len, (*(text for _, text in trace.history), trace.prompt, *trace.steps)))


def chunks(records: Iterable[Entry | None]) -> Iterator[list[Entry]]:
    """Lists of records that fill several packs. None ends a list early."""
    chunk: list[Entry] = []
    size = 0
    for item in chain(records, [None]):
        chunk += [item] if item else []
        size += _characters(item)
        if chunk and (item is None or size > _CHUNK_CHARACTERS or len(chunk) == _CHUNK_RECORDS):
            yield chunk
            chunk, size = [], 0


def results(
    detector: Detector, entries: Sequence[Entry], progress: _Progress | None = None
) -> list[Result | BadRecord]:
    """Scores the records, showing progress, and logs each that cannot be scored."""
    progress = progress or _Progress(f"These {len(entries)} records")
    progress.start(entries)
    context = copy_context()
    context.run(on_tokens.set, progress.update)
    with closing(progress.meter):
        scored = context.run(detector.score_each, [entry.record for entry in entries])
    for result in scored:
        if isinstance(result, BadRecord):
            logger.error("Not scored: %s", result.message)
    return scored


def result_line(result: Result | BadRecord, kept: dict[str, Any]) -> str:
    """The user's fields go under `fields`, where they cannot collide with the result's."""
    line = as_line(result)
    line |= {"error": with_flags(line["error"])} if "error" in line else {}
    return json.dumps(line | {"fields": plain(kept)} if kept else line, default=str)


def _scored(
    detector: Detector, location: str, options: ReadOptions
) -> Iterator[tuple[Result | BadRecord, Entry]]:
    progress = _Progress("Scoring")
    for chunk in chunks(_arrivals(iter_entries(location, options, labels=False), progress)):
        if not progress.taken and 0 < sum(map(_characters, chunk)) < _PACK_CHARACTERS:
            detector.expect_little()
        yield from zip(results(detector, chunk, progress), chunk, strict=True)
        sys.stdout.flush()


def _write_page(
    path: Path, detector: Detector, outcomes: Sequence[tuple[Result | BadRecord, Any]]
) -> None:
    """Each outcome comes with its record."""
    from georeason_jax.report.pages import scores_page

    scored = [(each, trace) for each, trace in outcomes if isinstance(each, Result)]
    failures = [with_flags(each.message) for each, _ in outcomes if isinstance(each, BadRecord)]
    name = f"the {detector.trained.name} detector on {Path(detector.trained.origin.model).name}"
    write_atomically(path, scores_page(scored, failures, name).encode(errors="backslashreplace"))


def score(
    detector: Detector, location: str, options: ReadOptions, as_json: bool, html: Path | None
) -> int:
    """Prints each record's result. Returns how many could not be scored."""
    if html is not None and (html.is_dir() or html.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"--html is {html}; give a file name that ends in .html")
    if options.keep_columns and not as_json:
        raise InputError("--keep-columns adds fields to lines of JSON; give --json or --out")
    for_page: list[tuple[Result | BadRecord, Any]] = []
    count = failed = 0
    try:
        for result, entry in _scored(detector, location, options):
            count, failed = count + 1, failed + isinstance(result, BadRecord)
            for_page += [(result, entry.record)] * (html is not None)
            if as_json:
                print(result_line(result, entry.kept))
            elif html is None and isinstance(result, Result):
                print_result(result)
    except InputError as error:
        if html is not None and for_page:
            stop = BadRecord("", f"Nothing was read after this. {error}")
            _write_page(html, detector, [(stop, None), *for_page])
            logger.info("%s holds the %d records before the fault.", html, count)
        raise
    if not count:
        raise InputError(f"{location} has no records; give at least one prompt with its steps")
    if html is not None:
        _write_page(html, detector, for_page)
    logger.info(
        "Scored %d of %d records%s.", count - failed, count, f" into {html}" if html else ""
    )
    return failed
