"""The review layout: the model reads an answer as its own thoughts, and doubts it after each step.

A question is a side branch. It sees what precedes it and nothing sees it, so one pass asks all.
"""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from georeason_jax.backbone.layout import MARK, Encoded, Layout, Message, find_each
from georeason_jax.core.trace import SEPARATOR, TOOL_RESULT, Trace

INSTRUCTION = "Solve the problem step by step, and check your work for mistakes."
QUESTIONS = {
    "step": "Wait, is that right? It is",
    "closing": "Wait, have I reached the correct final answer? I have",
}
_THINK = "<think>"
# A step's number says nothing about its truth, so the model never sees it.
_NUMBERING = re.compile(r"\*\*step \d+[:.]?\*\*:?\s*|([#* ]{0,8})step \d+(?::|[.)]\s)\s*", re.I)


def _unnumbered(step: str) -> str:
    match = _NUMBERING.match(step)
    return (match[1] or "") + step[match.end() :] if match and match.end() < len(step) else step


class Review(Layout, name="review"):
    """Steps are tokenised apart, each with a blank line, so none depends on what follows it."""

    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer)
        self._head, tail = self._frame(())
        tail += self.opening.rstrip()
        thinks = _THINK in tokenizer.get_added_vocab() and not tail.rstrip().endswith(_THINK)
        self._tail = tail + f"{_THINK}\n" * thinks
        texts = [self._head, self._tail, *QUESTIONS.values()]
        tokens = [ids for ids, _ in self.tokenise(texts, [()] * len(texts))]
        self._head_ids, self._tail_ids, *questions = tokens
        self.branches = dict(zip(QUESTIONS, questions, strict=True))

    @property
    def text_format(self) -> str:
        questions = "".join(f"[{question}]" for question in QUESTIONS.values())
        return f"{self._head}{{prompt}}{self._tail}{{step}}{SEPARATOR}{questions}"

    def _frame(self, history: Sequence[Message]) -> tuple[str, str]:
        """The text before the prompt, and that between the prompt and the answer."""
        system = [INSTRUCTION, *(content for role, content in history if role == "system")]
        turns = [(role, content) for role, content in history if role != "system"]
        messages = [("system", SEPARATOR.join(system)), *turns, ("user", MARK)]
        head, _, tail = self.chat(messages, enable_thinking=True).rpartition(MARK)
        return head, tail

    def _opening_ids(self, history: Sequence[Message]) -> np.ndarray:
        if not history:
            return self._head_ids
        head = self._frame(history)[0]
        ordered = sorted(history, key=lambda message: message[0] != "system")
        return self.tokenise([head], [list(find_each(head, [text for _, text in ordered]))])[0].ids

    def encode(self, traces: Sequence[Trace], more: str = "") -> list[Encoded]:
        pieces = [_pieces(trace) for trace in traces]
        texts = [text for each in pieces for text in each]
        tokens = iter(self.tokenise(texts, [[(0, len(text))] for text in texts]))
        results = []
        for trace, each in zip(traces, pieces, strict=True):
            parts = [self._opening_ids(trace.history), *(t.ids for t in islice(tokens, len(each)))]
            parts[2] = np.r_[self._tail_ids, parts[2]]
            edges = len(self.bos) + np.cumsum([len(part) for part in parts])
            ids = np.concatenate([self.bos, *parts])
            results.append(Encoded(ids.astype(np.int32), edges.reshape(-1, 2).astype(np.int32)))
        return results


def _pieces(trace: Trace) -> list[str]:
    """The prompt, then for each step the context before it and the step itself."""
    (answer, spans), cursor = trace.text_and_spans(), 0
    pieces = [trace.prompt.strip()]
    for step, (start, stop) in zip(trace.steps, spans, strict=True):
        results = re.findall(TOOL_RESULT, answer[cursor:start])
        context = "".join(result + SEPARATOR for result in results)
        pieces += [context, _unnumbered(step.strip()) + SEPARATOR]
        cursor = stop
    return pieces
