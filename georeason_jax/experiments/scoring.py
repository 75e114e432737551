"""`georeason score`: records in, results out, in order and as they come."""

import json
import logging
import queue
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from georeason_jax.core.errors import InputError
from georeason_jax.core.files import write_atomically
from georeason_jax.core.result import Result
from georeason_jax.core.trace import Trace
from georeason_jax.pipeline import Detector
from georeason_jax.report.terminal import print_result
from georeason_jax.traces import BadRecord, ReadOptions, iter_records

logger = logging.getLogger(__name__)

Record = Trace | BadRecord
_WAITING = 512
_CHUNK_CHARACTERS = 200_000
_PACK_CHARACTERS = 3_000  # About as much text as one pack holds on a CPU.
_LOG_SECONDS = 5
_PAUSE_SECONDS = 0.05


def _arrivals(records: Iterator[Record]) -> Iterator[Record | None]:
    """The records, with None at each pause of a slow pipe and before an error."""
    arrived: queue.Queue[Record | Exception | None] = queue.Queue(_WAITING)

    def read() -> None:
        try:
            for record in records:
                arrived.put(record)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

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


def _characters(record: Record | None) -> int:
    return len(record.prompt) + sum(map(len, record.steps)) if isinstance(record, Trace) else 0


def chunks(records: Iterable[Record | None]) -> Iterator[list[Record]]:
    """Lists of records that fill several packs. None ends a list early."""
    chunk: list[Record] = []
    size = 0
    for item in chain(records, [None]):
        chunk += [item] if item else []
        size += _characters(item)
        if chunk and (item is None or size > _CHUNK_CHARACTERS or len(chunk) == _WAITING):
            yield chunk
            chunk, size = [], 0


def results(detector: Detector, records: Sequence[Record]) -> list[Result | BadRecord]:
    """Scores the records, and logs each that cannot be scored."""
    scored = detector.score_each(records)
    for result in scored:
        if isinstance(result, BadRecord):
            logger.error("Not scored: %s", result.message)
    return scored


def result_line(result: Result | BadRecord) -> str:
    if isinstance(result, BadRecord):
        return json.dumps({"id": result.id, "error": result.message})
    return json.dumps(result.to_dict())


def score(
    detector: Detector, location: str, options: ReadOptions, as_json: bool, html: Path | None
) -> int:
    """Prints each record's result. Returns how many could not be scored."""
    if html is not None and (html.is_dir() or html.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"--html is {html}; give a file name that ends in .html")
    kept: list[Result] = []
    failures: list[str] = []
    count, failed, logged = 0, 0, time.monotonic()
    for chunk in chunks(_arrivals(iter_records(location, options, labels=False))):
        if not count and 0 < sum(map(_characters, chunk)) < _PACK_CHARACTERS:
            detector.backbone.expect_one_pack()
        for result in results(detector, chunk):
            count += 1
            if isinstance(result, BadRecord):
                failed += 1
                failures += [result.message] * (html is not None)
            else:
                kept += [result] * (html is not None)
            if as_json:
                print(result_line(result))
            elif html is None and isinstance(result, Result):
                print_result(result)
        sys.stdout.flush()
        if time.monotonic() - logged > _LOG_SECONDS:
            logged = time.monotonic()
            logger.info("%d records so far", count)
    if not count:
        raise InputError(f"{location} has no records; give at least one prompt with its steps")
    if html is not None:
        from georeason_jax.report.pages import scores_page

        name = f"the {detector.trained.name} detector on {Path(detector.trained.origin.model).name}"
        write_atomically(html, scores_page(kept, failures, name))
    logger.info(
        "Scored %d of %d records%s.", count - failed, count, f" into {html}" if html else ""
    )
    return failed
