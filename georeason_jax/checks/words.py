"""A probe on single tokens, which marks the words at fault in a sentence."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from georeason_jax.checks.check import by_trace
from georeason_jax.checks.doubts import token_places
from georeason_jax.core.data import RISKS, TOKENS, StepData
from georeason_jax.core.trace import Span
from georeason_jax.detectors.crossfit import fit_hazard
from georeason_jax.detectors.evidence import States
from georeason_jax.detectors.hazard import Hazard
from georeason_jax.detectors.heads import with_column
from georeason_jax.metrics.scores import starts

_RIGHT_KEPT = 0.15  # The share of right tokens that are trained on. Nearly all tokens are right.
_WINDOW = 5  # Tokens over which scores are averaged, since a fault shows a little after its word.
_MARGIN = 2.0  # In logits: how far below a sentence's peak a token may be and still be marked.
_WORD = re.compile(r"\w+(?:[.,:'\u2019-]\w+)*%?")


def _as_tokens(data: StepData) -> StepData:
    """With each token as a step."""
    counts = np.add.reduceat(data.matrix(TOKENS)[:, 0], starts(data.lengths))
    return replace(data, lengths=counts.astype(int))


def word_logits(probe: Hazard, data: StepData) -> list[np.ndarray]:
    """For each trace, `(tokens,)`."""
    tokens = _as_tokens(data)
    return by_trace(probe.logits(tokens), tokens.lengths)


def fit_words(data: StepData, column: str, seed: int) -> tuple[Hazard, list[np.ndarray]]:
    """The probe, and each trace's logits from a fit that did not see its problem."""
    tokens = _as_tokens(data)
    marks = np.concatenate([_token_marks(data.take(np.array([i]))) for i in range(len(data))])
    marks[(marks == 0) & (np.random.default_rng(seed).random(len(marks)) > _RIGHT_KEPT)] = np.nan
    found = fit_hazard(tokens, [((States(column, 0.8),),)], seed=seed, marks=marks)
    return found.hazard, by_trace(found.blind(tokens), tokens.lengths)


def _token_marks(one: StepData) -> np.ndarray:
    [trace] = one.traces
    steps = zip(token_places(one), trace.text_and_spans()[1], strict=True)
    firsts, stops = np.concatenate([places + start for places, (start, _) in steps]).T[..., None]
    left, right = np.reshape(trace.wrong_spans or (), (-1, 2)).T
    return ((left < stops) & (firsts < right)).any(axis=1).astype(np.float32)


def _smoothed(one: StepData, logits: np.ndarray) -> Iterator[np.ndarray]:
    """For each step, its tokens' running means. None crosses a step's end."""
    for own in by_trace(logits, one.matrix(TOKENS)[:, 0].astype(int)):
        padded = np.pad(own if len(own) else np.zeros(1), _WINDOW // 2, "edge")
        yield np.convolve(padded, np.ones(_WINDOW) / _WINDOW, "valid")


def with_word_scores(data: StepData, logits: Sequence[np.ndarray]) -> StepData:
    """Adds each step's greatest and mean token score, as its `RISKS` column."""
    traces = (_smoothed(data.take(np.array([i])), own) for i, own in enumerate(logits))
    rows = [(step.max(), step.mean()) for trace in traces for step in trace]
    return with_column(data, RISKS, np.array(rows, np.float32))


def marked_words(one: StepData, logits: np.ndarray, steps: Sequence[int]) -> Iterator[Span]:
    """In each of these steps, the run of whole words around its highest score."""
    if not steps:
        return
    scores, places, [trace] = list(_smoothed(one, logits)), token_places(one), one.traces
    for step in steps:
        own, text = scores[step], trace.steps[step]
        low = np.flatnonzero(np.r_[True, own < own.max() - _MARGIN, True]) - 1
        after = np.searchsorted(low, own.argmax())
        run = places[step][low[after - 1] + 1 : low[after]]
        words = [
            m.span()
            for m in _WORD.finditer(text)
            if len(run) and m.end() > run[0, 0] and m.start() < run[-1, 1]
        ]
        yield (words[0][0], words[-1][1]) if words else (0, len(text))
