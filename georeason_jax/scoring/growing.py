"""Scores steps as they arrive."""

import copy

import numpy as np

from georeason_jax.backbone.model import Backbone, check_finite
from georeason_jax.backbone.readout import Columns
from georeason_jax.backbone.stream import Reader
from georeason_jax.core.data import TOKENS, StepData
from georeason_jax.core.errors import InputError
from georeason_jax.core.result import Result
from georeason_jax.core.trace import SEPARATOR, Trace
from georeason_jax.scoring.results import make_results
from georeason_jax.scoring.saving import Trained


class Stream:
    """One growing answer. Made by `Detector.stream`; earlier steps stay in the model's cache."""

    def __init__(self, trained: Trained, backbone: Backbone, prompt: str) -> None:
        self._trained, self._backbone, self._prompt = trained, backbone, prompt
        self._reader = Reader(backbone, trained.columns)
        self._steps: list[str] = []
        self._columns: Columns = {}

    def fork(self) -> "Stream":
        """The same answer so far, to be continued another way. The model's cache is shared."""
        other = copy.copy(self)
        other._reader, other._steps = self._reader.fork(), list(self._steps)
        return other

    def add(self, step: str, last: bool = False) -> Result:
        """Reads one more step, and returns the result for the answer so far.

        Args:
            step: Its text, without the blank line after it.
            last: Whether the answer ends here. Some tokenizers join a step's end to what follows.
        """
        trace = Trace(self._prompt, [*self._steps, step])
        more = "" if last else SEPARATOR + "The"
        [encoded] = self._backbone.encoder.encode([trace.without_blanks()], more)
        if problem := self._backbone.cannot_read(encoded):
            raise InputError(f"step {len(trace.steps)}: {problem}")
        if step.strip():
            first = min(encoded.spans[-1, 0], len(encoded.tokens) - 1)
            rows = self._reader.read(encoded.tokens, first)
            check_finite(rows, trace)
            # The hazard model does not read the prompt's row.
            before = self._columns or {name: np.zeros_like(row) for name, row in rows.items()}
            self._columns = {name: np.vstack([old, rows[name]]) for name, old in before.items()}
        self._steps.append(step)
        data = StepData.of([self._columns | {TOKENS: encoded.counts}])
        return make_results(self._trained, [trace], data)[0]
