"""Scores steps as they arrive."""

import copy
from dataclasses import replace

import numpy as np

from georeason_jax.backbone.model import Backbone, check_finite
from georeason_jax.backbone.readout import Columns
from georeason_jax.backbone.stream import Reader
from georeason_jax.checks.check import applying, as_read, columns_of_checks
from georeason_jax.core.data import OFFSETS, TOKENS, StepData
from georeason_jax.core.errors import InputError
from georeason_jax.core.result import Result
from georeason_jax.core.trace import SEPARATOR, Trace
from georeason_jax.scoring.results import Plan, judged
from georeason_jax.scoring.saving import Trained


class Stream:
    """One growing answer. Made by `Detector.stream`; earlier steps stay in the model's cache.

    Which checks apply is settled at the first step.
    """

    def __init__(self, trained: Trained, backbone: Backbone, asked: Trace) -> None:
        self._trained, self._backbone, self._asked = trained, backbone, asked
        self._reader: Reader | None = None
        self._checks = trained.checks
        self._steps: list[str] = []
        self._columns: Columns = {}
        self._read = 0  # How many steps, or sentences, the columns hold.

    def fork(self) -> "Stream":
        """The same answer so far, to be continued another way. The model's cache is shared."""
        other = copy.copy(self)
        other._reader, other._steps = self._reader and self._reader.fork(), list(self._steps)
        return other

    def add(self, step: str, last: bool = False) -> Result:
        """Reads one more step, and returns the result for the answer so far.

        Args:
            step: Its text, without the blank line after it.
            last: Whether the answer ends here. Only then may a later step, or a reference's final
                answer, change the verdict.
        """
        trace = replace(self._asked, steps=[*self._steps, step])
        if self._reader is None:
            self._checks = applying(self._trained.checks, trace)
            self._reader = Reader(self._backbone, columns_of_checks(self._checks))
        read = as_read(self._checks, trace)
        more = "" if last else SEPARATOR + "The"  # Some tokenizers join a step to what follows.
        [encoded] = self._backbone.encoder.encode([read.without_blanks()], more)
        if problem := self._backbone.cannot_read(encoded):
            raise InputError(f"step {len(trace.steps)}: {problem}")
        for start, stop in encoded.spans[1 + self._read :].tolist():
            rows = self._reader.read(encoded.tokens[:stop], min(start, stop - 1))
            check_finite(rows, trace)
            # No check reads the prompt's row.
            before = self._columns or {name: np.zeros_like(row[:1]) for name, row in rows.items()}
            self._columns = {name: np.vstack([old, rows[name]]) for name, old in before.items()}
            self._read += 1
        self._steps.append(step)
        known = {TOKENS: encoded.counts, OFFSETS: encoded.characters}
        plan = Plan(trace, self._checks, read)
        if not last:  # It has no final answer yet to compare with a reference.
            trace, read = (replace(each, reference=None) for each in (trace, read))
            plan = Plan(trace, tuple(check.growing() for check in self._checks), read)
        return judged(self._trained, [plan], StepData.of([self._columns | known]))[0]
