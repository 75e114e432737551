"""Which words of a flagged step the model doubts, in a sentence for people."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from georeason_jax.checks.check import by_trace
from georeason_jax.core.data import OFFSETS, TOKENS, StepData
from georeason_jax.core.trace import Span

_SURPRISING = 2.0  # In nats: the model gave the number one chance in seven, or less.
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_GENERAL = "The model doubts this step."


def token_places(one: StepData) -> list[np.ndarray]:
    """For each step of one trace, `(tokens, 2)`: their `[start, stop)` in the step."""
    steps = zip(_by_step(one, OFFSETS), one.traces[0].steps, strict=True)
    return [(own.astype(int) + len(step.rstrip())).clip(0, len(step)) for own, step in steps]


def _by_step(one: StepData, column: str) -> list[np.ndarray]:
    return by_trace(one.matrix(column), one.matrix(TOKENS)[:, 0].astype(int))


def doubted_words(
    one: StepData, column: str | None, steps: Sequence[int]
) -> Iterator[tuple[Span, str]]:
    """For each of these steps, its most surprising number or else all of it, with a reason."""
    rows, places = (_by_step(one, column), token_places(one)) if column and steps else ([], [])
    for step in steps:
        text = one.traces[0].steps[step]
        found = rows and _number(text, rows[step], places[step])
        yield found or ((0, len(text)), _GENERAL)


def _number(text: str, rows: np.ndarray, places: np.ndarray) -> tuple[Span, str] | None:
    if not len(rows) or rows[:, 0].max() < _SURPRISING:
        return None
    token = rows[:, 0].argmax()
    (start, stop), expected = places[token].tolist(), int(rows[token, 1])
    number = next((m for m in _NUMBER.finditer(text) if m.start() < stop <= m.end()), None)
    if number is None:
        return None
    # A token holds only a few digits, so of a longer number the model has chosen only so much.
    before = text[number.start() : max(start, number.start())]
    digits = f"{expected:0{stop - start if before else 1}d}"
    guess = before + digits + "\u2026" * (stop < number.end())
    return number.span(), f"The model doubts {number[0]}: it expected {guess}."
