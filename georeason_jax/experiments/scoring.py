"""`georeason score`: records in, results out, in order and as they come."""

import json
import logging
import queue
import sys
import threading
import time
from collections.abc import Iterator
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
_LOG_SECONDS = 5


def _chunks(records: Iterator[Record]) -> Iterator[list[Record]]:
    """Whatever has arrived, up to a size: full packs from a file, and no waiting on a slow pipe."""
    arrived: queue.Queue[Record | Exception | None] = queue.Queue(_WAITING)

    def read() -> None:
        try:
            for record in records:
                arrived.put(record)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    chunk: list[Record] = []
    size = 0
    while True:
        try:
            item = arrived.get(timeout=0.05 if chunk else None)
        except queue.Empty:
            yield chunk
            chunk, size = [], 0
            continue
        if item is None or isinstance(item, Exception):
            yield chunk
            if item is None:
                return
            raise item
        chunk.append(item)
        size += len(item.prompt) + sum(map(len, item.steps)) if isinstance(item, Trace) else 0
        if size > _CHUNK_CHARACTERS or len(chunk) == _WAITING:
            yield chunk
            chunk, size = [], 0


def score(
    detector: Detector, location: str, options: ReadOptions, as_json: bool, html: Path | None
) -> int:
    """Prints each record's result. Returns how many could not be scored."""
    if html is not None and (html.is_dir() or html.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"--html is {html}; give a file name that ends in .html")
    kept: list[Result] = []
    failures: list[str] = []
    count, failed, logged = 0, 0, time.monotonic()
    for chunk in _chunks(iter_records(location, options, labels=False)):
        for result in detector.score_each(chunk):
            count += 1
            if isinstance(result, BadRecord):
                failed += 1
                failures += [result.message] * (html is not None)
                logger.error("Not scored: %s", result.message)
                line = {"id": result.id, "error": result.message}
            else:
                kept += [result] * (html is not None)
                line = result.to_dict()
            if as_json:
                print(json.dumps(line))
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
