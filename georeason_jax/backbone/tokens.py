"""The paper's layout: the model reads an answer as if it had written it."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from georeason_jax.backbone.layout import MARK, Encoded, Layout, find_each
from georeason_jax.core.trace import MARKER, SEPARATOR, Span, Trace

_THINKING = re.compile(r"\s*<think>\s*")
_THOUGHT = re.compile(r"\s*</think>\s*")
_MARKUP = re.compile(rf"(?:\s|{MARKER})*+")
_CHANNEL = "<|channel|>"


class Encoder(Layout, name="answer"):
    """Tokenises each whole text once, as the model would have written it."""

    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer)
        self._head, _, self._tail = self.render(MARK).partition(MARK)

    @property
    def text_format(self) -> str:
        return f"{self._head}{{prompt}}{self._tail}{self.opening}{{step}}{SEPARATOR}{{step}}"

    def match(self, text_format: str) -> None:
        # A detector that was trained without the answer's opening must go on without it.
        if text_format.endswith(f"{{prompt}}{self._tail}{{step}}{SEPARATOR}{{step}}"):
            self.opening = ""

    def render(self, prompt: str) -> str:
        """Everything that comes before the model starts to write."""
        return self.chat([("user", prompt)])

    def encode(self, traces: Sequence[Trace], more: str = "") -> list[Encoded]:
        laid_out = [self._lay_out(trace) for trace in traces]
        texts = [text + more for text, _, _ in laid_out]
        results = []
        for (_, spans, _), (ids, offsets) in zip(
            laid_out, self.tokenise(texts, [given for _, _, given in laid_out]), strict=True
        ):
            ranges = token_spans(offsets, np.array(spans))
            own = [offsets[a:b] - end for (a, b), (_, end) in zip(ranges, spans, strict=True)][1:]
            ranges += len(self.bos)
            tokens = np.concatenate([self.bos, ids])[: ranges[-1, 1]]
            results.append(Encoded(*(x.astype(np.int32) for x in (tokens, ranges, np.vstack(own)))))
        return results

    def _lay_out(self, trace: Trace) -> tuple[str, list[Span], list[Span]]:
        """The text, the places of its prompt and steps, and those of all that the user gave."""
        head, tail = self._head, self._tail
        if trace.history:
            head, _, tail = self.chat([*trace.history, ("user", MARK)]).rpartition(MARK)
        asked = SEPARATOR.join([*trace.context, trace.prompt])
        text = self.chat([*trace.history, ("user", asked)])
        spans = [(len(head), len(text) - len(tail))]
        given = [*find_each(head, [content for _, content in trace.history]), spans[0]]
        answer, steps = trace.text_and_spans()
        gaps = [answer[a:b] for (_, a), (b, _) in zip([(0, 0), *steps], steps, strict=False)]
        for gap, step, written in zip(gaps, trace.steps, self._gaps(text, gaps), strict=True):
            # The markers between steps are the model's own. A tool's result is not.
            if not _MARKUP.fullmatch(gap):
                given.append((len(text) + len(written) - len(gap), len(text) + len(written)))
            text += written + step
            spans.append((len(text) - len(step), len(text)))
        given += [*spans[1:-1], (spans[-1][0], len(text) + len(answer))]
        return text + answer[steps[-1][1] :], spans, given

    def _gaps(self, before: str, gaps: list[str]) -> list[str]:
        """What precedes each step, with reasoning marked in this model's own way."""
        first, *rest = gaps
        thinks = _THINKING.match(first)
        if thinks and before.rstrip().endswith("<think>"):
            return [first[thinks.end() :], *rest]
        if thinks and self.opening.startswith(_CHANNEL):
            final = f"<|end|><|start|>assistant{self.opening}"
            rest = [final if _THOUGHT.fullmatch(gap) else gap for gap in rest]
            return [f"{_CHANNEL}analysis<|message|>{first[thinks.end() :]}", *rest]
        opened = first.startswith((self.opening, _CHANNEL))
        return gaps if opened else [self.opening + first, *rest]


def token_spans(offsets: np.ndarray, characters: np.ndarray) -> np.ndarray:
    """Tokens that overlap each character range. One that overlaps two goes to the first."""
    starts = np.searchsorted(offsets[:, 1], characters[:, 0], side="right")
    stops = np.searchsorted(offsets[:, 0], characters[:, 1], side="left")
    # An empty prompt stands on the token before it, so that row 0 is always defined.
    stops[0] = max(stops[0], 1)
    starts[0] = min(starts[0], stops[0] - 1)
    stops = np.where(characters[:, 0] < characters[:, 1], stops, stops[0])
    stops = np.maximum.accumulate(stops)
    starts[1:] = np.clip(starts[1:], stops[:-1], stops[1:])
    return np.stack([starts, stops], axis=1)
