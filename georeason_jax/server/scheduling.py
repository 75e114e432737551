"""Shares one model among requests: like ones share a pass, and short ones interrupt a long one."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any

from georeason_jax.core.runtime import between_blocks, on_tokens
from georeason_jax.traces import BadRecord

logger = logging.getLogger(__name__)

# A pass takes no further request past this, which bounds how long the first one waits for others.
_PASS_RECORDS = 64
# Requests within this factor in size share a pass, and a shorter one interrupts it.
_ALIKE = 3
_LEAST_SIZE = 300  # Below this, a pass's fixed costs outweigh the text.
_FAILED = "the server failed on this record; its log says why"


class QueueFull(Exception):
    """Too many records are waiting."""


class _Abandoned(BaseException):
    """Ends a pass whose clients have left. It is no `Exception`, which a library might catch."""


@dataclass(eq=False)
class Job:
    """One request. Cancelling `reply` stops its work.

    Attributes:
        size: About how many characters the model must read.
        began: When its pass began, by `time.monotonic`; None while it waits.
        done: The share of its pass that is done.
    """

    records: Sequence[Any]
    size: int
    reply: Future[list[Any]] = field(default_factory=Future)
    began: float | None = None
    done: float = 0.0


class Scheduler:
    """Runs `score`, which gives a result for each record, on one thread."""

    def __init__(self, score: Callable[[Sequence[Any]], list[Any]], capacity: int) -> None:
        self._score, self._capacity = score, capacity
        self._jobs: list[Job] = []  # Unanswered, the oldest first.
        self._lock, self._thread = threading.RLock(), ThreadPoolExecutor(1)
        self.failed = 0  # Records on which `score` raised.

    def unanswered(self) -> list[Job]:
        """The requests that wait or are in the model."""
        with self._lock:
            self._jobs = [job for job in self._jobs if not job.reply.done()]
            return list(self._jobs)

    def submit(self, records: Sequence[Any], size: int) -> Job:
        with self._lock:
            if count_records(self.unanswered()) + len(records) > self._capacity:
                raise QueueFull
            self._jobs.append(job := Job(records, max(size, _LEAST_SIZE)))
        self._thread.submit(self._work)
        return job

    def _work(self) -> None:
        while self._run_next(float("inf")):
            pass

    def _run_next(self, longest: float) -> bool:
        """Answers the oldest request up to that size, and those like it. False if none waits."""
        waiting = [job for job in self.unanswered() if job.began is None and job.size <= longest]
        jobs: list[Job] = []
        for job in waiting:
            is_alike = 1 / _ALIKE < job.size / waiting[0].size < _ALIKE
            if is_alike and count_records(jobs) < _PASS_RECORDS:
                job.began = time.monotonic()
                jobs.append(job)
        if jobs:
            copy_context().run(self._run, jobs)
        return bool(jobs)

    def _run(self, jobs: list[Job]) -> None:
        resumed = time.monotonic()

        def give_way() -> None:
            nonlocal resumed
            # Shorter requests get as long as the last block took, so that neither kind starves.
            until = 2 * time.monotonic() - resumed
            while self._run_next(min(job.size for job in jobs) / _ALIKE):
                if time.monotonic() > until:
                    break
            resumed = time.monotonic()
            wanted = sum(job.size for job in jobs if not job.reply.done())
            # Starting again for the clients that remain must save at least half of the work.
            if 2 * wanted <= sum(job.size * (1 - job.done) for job in jobs):
                raise _Abandoned

        def note(done: float, total: float) -> None:
            for job in jobs:
                job.done = done / max(total, 1)

        between_blocks.set(give_way)
        on_tokens.set(note)
        try:
            give_way()
            results = self._score_apart([record for job in jobs for record in job.records])
        except _Abandoned:
            for job in jobs:
                job.began, job.done = None, 0.0
            return
        for job in jobs:
            own, results = results[: len(job.records)], results[len(job.records) :]
            with suppress(InvalidStateError):  # Its client has left.
                job.reply.set_result(own)

    def _score_apart(self, records: list[Any]) -> list[Any]:
        """Whatever a record makes `score` raise, the others get their results."""
        try:
            return self._score(records) if records else []
        except Exception:
            if len(records) == 1:
                logger.exception("A record could not be scored.")
                self.failed += 1
                name = records[0].get("id") if isinstance(records[0], dict) else None
                return [BadRecord(str(name) if isinstance(name, str | int) else "", _FAILED)]
        half = len(records) // 2
        return self._score_apart(records[:half]) + self._score_apart(records[half:])


def count_records(jobs: Sequence[Job]) -> int:
    return sum(len(job.records) for job in jobs)
