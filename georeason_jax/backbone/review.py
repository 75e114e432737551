"""The review layout: the model reads an answer as its own thoughts, and doubts it after each step.

A question is a side branch. It sees what precedes it and nothing sees it, so one pass asks all.
"""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from georeason_jax.backbone.layout import MARK, Encoded, Layout, Message, find_each
from georeason_jax.core.trace import SEPARATOR, Trace
from georeason_jax.readouts.questions import ABOUT_ANSWER, ABOUT_STEP
from georeason_jax.text.finals import is_worked

INSTRUCTION = "Solve the problem step by step, and check your work for mistakes."
QUESTIONS = ABOUT_STEP, ABOUT_ANSWER
_REFERENCE = "A correct solution, to compare with:\n"
_SYSTEM = "\ue001"  # Stands for the user's system prompt, so that no template obeys words in it.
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
        frame = self.tokenise([self._head, self._tail], [(), ()])
        self._head_ids, self._tail_ids = (part.ids for part in frame)
        self.branches = {question: self.ask(question) for question in QUESTIONS}

    @property
    def text_format(self) -> str:
        questions = "".join(f"[{question.text}]" for question in QUESTIONS)
        return f"{self._head}{{prompt}}{self._tail}{{step}}{SEPARATOR}{questions}"

    def _frame(self, history: Sequence[Message]) -> tuple[str, str]:
        """The text before the prompt, and that between the prompt and the answer."""
        own = [content for role, content in history if role == "system"]
        system = [INSTRUCTION, *[_SYSTEM] * bool(own)]
        turns = [(role, content) for role, content in history if role != "system"]
        messages = [("system", SEPARATOR.join(system)), *turns, ("user", MARK)]
        head, _, tail = self.chat(messages, enable_thinking=True).rpartition(MARK)
        return head.replace(_SYSTEM, SEPARATOR.join(own).rstrip(), 1), tail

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
            own = list(islice(tokens, len(each)))
            parts = [piece.ids for piece in own]
            parts[0] = np.r_[self._opening_ids(trace.history), parts[0]]
            parts[2] = np.r_[self._tail_ids, parts[2]]
            edges = len(self.bos) + np.cumsum([len(part) for part in parts]).reshape(-1, 2)
            steps = zip(own[3::2], each[3::2], strict=True)
            offsets = np.vstack([step.offsets - len(text) + len(SEPARATOR) for step, text in steps])
            ids = np.concatenate([self.bos, *parts])
            results.append(Encoded(*(x.astype(np.int32) for x in (ids, edges, offsets))))
        return results


def _pieces(trace: Trace) -> list[str]:
    """The passages and the prompt, then for each step any tools' results before it, and itself."""
    pieces = ["".join(each.strip() + SEPARATOR for each in trace.context), trace.prompt.strip()]
    if trace.reference and is_worked(trace.reference):
        pieces[1] += SEPARATOR + _REFERENCE + trace.reference
    for step, results in zip(trace.steps, trace.tool_results, strict=True):
        before = "".join(result + SEPARATOR for result in results)
        pieces += [before, _unnumbered(step.strip()) + SEPARATOR]
    return pieces
