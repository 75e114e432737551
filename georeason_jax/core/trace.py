"""A reasoning trace, and what is known about its first error."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from numbers import Integral

from georeason_jax.core.errors import InputError

SEPARATOR = "\n\n"
MAX_STEPS = 4096
MAX_CHARACTERS = 2_000_000


class Label(IntEnum):
    """The labels that are not a step index. Arrays of labels hold these beside indices."""

    CLEAN = -1
    UNKNOWN = -2
    SOMEWHERE = -3  # Wrong as a whole, at a step that nobody marked.


@dataclass(frozen=True)
class Trace:
    """A prompt and the steps of one answer to it.

    Attributes:
        prompt: The question, without any chat template.
        steps: The answer's steps, in order. Blank ones keep their place in the numbering.
        first_error: Index of the first wrong step, None for a clean trace, or a `Label`.
        id: The record's name in messages and results.
        source: The dataset that it belongs to. Splits are stratified by it.
        response: The answer as written, if `steps` were cut from it. The model reads this;
            otherwise it reads the steps joined by a blank line.
        problem: What answers that must share a split have in common, if not the prompt.
    """

    prompt: str
    steps: Sequence[str]
    first_error: int | None = Label.UNKNOWN
    id: str = ""
    source: str = ""
    response: str | None = None
    problem: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.prompt, str):
            raise InputError(f"the prompt must be text, not {type(self.prompt).__name__}")
        if isinstance(self.steps, str) or not all(isinstance(s, str) for s in self.steps):
            raise InputError("steps must be a list of texts; give unsplit text as the response")
        object.__setattr__(self, "steps", tuple(self.steps))
        if not any(step.strip() for step in self.steps):
            raise InputError("the trace has no steps; give at least one that is not blank")
        check_size(len(self.prompt) + sum(map(len, self.steps)), len(self.steps))
        if self.first_error is Label.CLEAN:
            object.__setattr__(self, "first_error", None)
        index = self.first_error
        if index is None or isinstance(index, Label):
            return
        is_integer = isinstance(index, Integral) and not isinstance(index, bool)
        if not is_integer or not 0 <= index < len(self.steps):
            raise InputError(
                f"first_error is {index!r}; give a step index from 0 to {len(self.steps) - 1}, "
                "or null for a clean trace"
            )
        if not self.steps[index].strip():
            raise InputError(f"first_error is {index}, a blank step; indices start at 0")

    @property
    def label(self) -> int:
        """`first_error` as one integer: a step index or a `Label`."""
        return int(Label.CLEAN if self.first_error is None else self.first_error)

    @property
    def problem_key(self) -> str:
        """A digest of the problem that ignores white space and case."""
        text = "".join((self.prompt if self.problem is None else self.problem).split())
        return hashlib.blake2b(text.casefold().encode(), digest_size=8).hexdigest()

    @property
    def written_steps(self) -> list[int]:
        """Indices of the steps that are not blank."""
        return [index for index, step in enumerate(self.steps) if step.strip()]

    def without_blanks(self) -> "Trace":
        """The trace that detectors see. `written_steps` maps its indices back."""
        kept = self.written_steps
        if len(kept) == len(self.steps):
            return self
        first_error = kept.index(self.label) if self.label >= 0 else self.first_error
        return replace(self, steps=[self.steps[i] for i in kept], first_error=first_error)

    def text_and_spans(self) -> tuple[str, list[tuple[int, int]]]:
        """The answer as the model reads it, and each step's character range in it."""
        text = SEPARATOR.join(self.steps) if self.response is None else self.response
        spans, cursor = [], 0
        for number, step in enumerate(self.steps, 1):
            start = text.find(step, cursor)
            if start < 0:
                raise InputError(f"step {number} is not in the response; give only one of the two")
            spans.append((start, start + len(step)))
            cursor = start + len(step) + (len(SEPARATOR) if self.response is None else 0)
        return text, spans


def check_size(characters: int, steps: int = 0) -> None:
    """Refuses a trace past the stated limits, before any costly work on it."""
    if characters > MAX_CHARACTERS:
        raise InputError(
            f"the trace has {characters:,} characters; the limit is {MAX_CHARACTERS:,}"
        )
    if steps > MAX_STEPS:
        raise InputError(
            f"the trace has {steps:,} steps; the limit is {MAX_STEPS:,}, so merge some"
        )
