"""`georeason score --out`: scoring that continues after a kill, and spreads over hosts.

The records are cut into parts that depend on the input alone. A part's file has a heading, with a
digest of its records and a checksum, and then a line for each record.
"""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import jax

from georeason_jax.commands.folder import claim, digest
from georeason_jax.commands.score import chunks, result_line, results
from georeason_jax.core.cluster import wait_for_all
from georeason_jax.core.errors import InputError
from georeason_jax.core.files import write_atomically
from georeason_jax.core.trace import Trace
from georeason_jax.scoring import Detector
from georeason_jax.scoring.saving import fingerprint
from georeason_jax.traces import BadRecord, Entry, ReadOptions, iter_entries

logger = logging.getLogger(__name__)

SCORES = "scores.jsonl"


class _Part(NamedTuple):
    records: str  # Their digest.
    failed: int
    lines: bytes


def _write_part(path: Path, part: _Part) -> None:
    content = f"{part.records} {part.failed}\n".encode() + part.lines
    write_atomically(path, [hashlib.sha256(content).hexdigest().encode(), b" ", content])


def _read_part(path: Path) -> _Part | None:
    """None if the part is missing or damaged."""
    checksum, _, content = (path.read_bytes() if path.exists() else b"").partition(b" ")
    if checksum != hashlib.sha256(content).hexdigest().encode():
        return None
    heading, _, lines = content.partition(b"\n")
    records, failed = heading.decode().split()
    return _Part(records, int(failed), lines)


def _digest(entries: Sequence[Entry]) -> str:
    traces = digest(
        r if isinstance(r, Trace) else Trace("", ["unread"], id=r.id) for r, _ in entries
    )
    kept = [entry.kept for entry in entries if entry.kept]
    return hashlib.sha256(repr((traces, kept)).encode()).hexdigest() if kept else traces


def _score_part(detector: Detector, entries: Sequence[Entry]) -> _Part:
    scored = results(detector, entries)
    pairs = zip(scored, entries, strict=True)
    lines = "".join(result_line(result, entry.kept) + "\n" for result, entry in pairs)
    failed = sum(isinstance(result, BadRecord) for result in scored)
    return _Part(_digest(entries), failed, lines.encode())


def _join(paths: Sequence[Path], target: Path) -> int:
    """Writes the parts' lines to one file, and counts the records that were not scored."""
    failures = []

    def lines() -> Iterator[bytes]:
        for path in paths:
            if (part := _read_part(path)) is None:
                raise InputError(f"{path} is missing or damaged; repeat the command")
            failures.append(part.failed)
            yield part.lines

    write_atomically(target, lines())
    return sum(failures)


def score_to(detector: Detector, location: str, options: ReadOptions, out: Path) -> int:
    """Fills `out/scores.jsonl`. Returns how many records failed, on the first process."""
    group, origin = detector.backbone.group, asdict(detector.backbone.origin)
    paths, count = list[Path](), 0
    with claim(out, options, detector=fingerprint(detector.trained), origin=origin):
        for number, records in enumerate(chunks(iter_entries(location, options, labels=False))):
            paths.append(out / "parts" / f"{number:06}.txt")
            count += len(records)
            if (part := _read_part(paths[-1])) and part.records != _digest(records):
                raise InputError(f"{out} holds scores of other records; choose another --out")
            if part is None and group.takes(number):
                part = _score_part(detector, records)
                if group.leads:
                    _write_part(paths[-1], part)
                logger.info("Scored records %d to %d.", count - len(records) + 1, count)
        wait_for_all("scoring")
        if jax.process_index():
            return 0
        failed = _join(paths, out / SCORES)
    logger.info("Scored %d of %d records into %s.", count - failed, count, out / SCORES)
    return failed
