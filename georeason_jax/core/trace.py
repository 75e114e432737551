"""A reasoning trace, and what is known about its first error."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from numbers import Integral
from typing import Literal

from georeason_jax.core.errors import InputError

SEPARATOR = "\n\n"
MAX_STEPS = 4096
MAX_CHARACTERS = 2_000_000

Span = tuple[int, int]  # `[start, stop)` in characters.
SplitMode = Literal["auto", "paragraph", "line", "sentence"]

# What an answer holds beside its steps: tools' results, and the markers of chat formats.
TOOL_RESULT = r"<tool_response>(?s:(?!</?tool_response>).)*+</tool_response>"
MARKER = (
    r"(?i:</?(?:think|thinking|reasoning|answer|tool_call)>)|\[/?THINK\]"
    r"|<\|(?:start|channel|constrain)\|>[\w .=-]{0,80}(?=<\|)"
    r"|<\|(?:im_start|start_header_id)\|>(?:assistant)?"
    r"|<[|\uff5c][\w\u2581]{2,40}[|\uff5c]>|<end_of_turn>|<eos>|</s>(?=\s*+\Z)"
)
_NOT_A_STEP = re.compile(f"{TOOL_RESULT}|{MARKER}")
_OPENING = re.compile(r"[<\[]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_NOTATION = re.compile(r"\\[a-zA-Z]+|[\W_]")


class Label(IntEnum):
    """The labels that are not a step index. Arrays of labels hold these beside indices."""

    CLEAN = -1
    UNKNOWN = -2
    SOMEWHERE = -3  # Wrong as a whole, at a step that nobody marked.


@dataclass(frozen=True)
class Trace:
    """A prompt and the steps of one answer to it.

    Attributes:
        prompt: The question, or a conversation's last user message, without any chat template.
        steps: The answer's steps, in order. Blank ones keep their place in the numbering.
        first_error: Index of the first wrong step, None for a clean trace, or a `Label`.
        id: The record's name in messages and results.
        source: The dataset that it belongs to. Splits are stratified by it.
        response: The answer as written, if `steps` were cut from it. The model reads this;
            otherwise it reads the steps joined by a blank line. Tools' results lie in it between
            steps, inside `<tool_response>` tags.
        problem: What answers that must share a split have in common, if not the prompt.
        history: The (role, content) messages before the prompt, the system prompt included.
        context: The text that the answer should rest on, or a list of passages.
        reference: A right answer to the prompt, final or worked.
        answer_correct: Whether the final answer is right, which it may be after a wrong step.
        wrong_steps: For each step, whether it is wrong; None for one that nobody judged.
        wrong_spans: The characters of `text` that are wrong. Empty if none is, None if unmarked.
    """

    prompt: str
    steps: Sequence[str]
    first_error: int | None = Label.UNKNOWN
    id: str = ""
    source: str = ""
    response: str | None = None
    problem: str | None = None
    history: tuple[tuple[str, str], ...] = ()
    context: Sequence[str] = ()
    reference: str | None = None
    answer_correct: bool | None = None
    wrong_steps: Sequence[bool | None] | None = None
    wrong_spans: Sequence[Span] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.prompt, str):
            raise InputError(f"the prompt must be text, not {type(self.prompt).__name__}")
        if isinstance(self.steps, str) or not all(isinstance(s, str) for s in self.steps):
            raise InputError("steps must be a list of texts; give unsplit text as the response")
        object.__setattr__(self, "steps", tuple(self.steps))
        if not any(step.strip() for step in self.steps):
            raise InputError("the trace has no steps; give at least one that is not blank")
        if not isinstance(self.response, str | None):
            raise InputError(f"the response must be text, not {type(self.response).__name__}")
        if not all(map(_is_message, self.history)):
            raise InputError("history must be a list of (role, content) pairs of text")
        object.__setattr__(self, "history", tuple(map(tuple, self.history)))
        passages = [self.context] if isinstance(self.context, str) else self.context or ()
        if not (isinstance(passages, Sequence) and all(isinstance(p, str) for p in passages)):
            raise InputError("the context must be a text, or a list of texts")
        object.__setattr__(self, "context", tuple(p for p in passages if p.strip()))
        if not isinstance(self.reference, str | None):
            raise InputError(f"the reference must be text, not {type(self.reference).__name__}")
        object.__setattr__(self, "reference", (self.reference or "").strip() or None)
        check_size(self.characters, len(self.steps))
        if any(map(_SURROGATE.search, [*self.given, self.reference or "", self.text])):
            raise InputError("the text holds half of an emoji (a lone surrogate); remove it")
        self._check_marks()
        self._check_first_error()

    def _check_marks(self) -> None:
        if self.wrong_steps is not None:
            object.__setattr__(self, "wrong_steps", tuple(self.wrong_steps))
            if (marks := len(self.wrong_steps)) != len(self.steps):
                raise InputError(f"there are {marks} labels for {len(self.steps)} steps")
        if self.wrong_spans is not None:
            spans, size = tuple((int(a), int(b)) for a, b in self.wrong_spans), len(self.text)
            if outside := [span for span in spans if not 0 <= span[0] < span[1] <= size]:
                raise InputError(f"the span {outside[0]} is not in the answer's {size} characters")
            object.__setattr__(self, "wrong_spans", spans)

    def _check_first_error(self) -> None:
        if self.first_error is Label.CLEAN:
            object.__setattr__(self, "first_error", None)
        index = self.first_error
        if index is None or isinstance(index, Label):
            return
        is_integer = isinstance(index, Integral) and not isinstance(index, bool)
        if not is_integer or not 0 <= index < len(self.steps):
            raise InputError(
                f"first_error is {index!r}; give a step index from 0 to {len(self.steps) - 1}, "
                "or null for a clean trace (steps count from 0)"
            )
        if not self.steps[index].strip():
            raise InputError(f"first_error is {index}, a blank step; indices start at 0")

    @property
    def label(self) -> int:
        """`first_error` as one integer: a step index or a `Label`."""
        return int(Label.CLEAN if self.first_error is None else self.first_error)

    @property
    def outcome(self) -> bool | None:
        """Whether it ends right: by `answer_correct`, or else only if it is clean."""
        if self.answer_correct is not None or self.label == Label.UNKNOWN:
            return self.answer_correct
        return self.label == Label.CLEAN

    @property
    def characters(self) -> int:
        """How much text the model reads."""
        answer = max(sum(map(len, self.steps)), len(self.response or ""))
        return sum(map(len, self.given)) + len(self.reference or "") + answer

    @property
    def given(self) -> list[str]:
        """All that came before the answer: the earlier messages, the context and the prompt."""
        return [*(content for _, content in self.history), *self.context, self.prompt]

    @property
    def tool_results(self) -> list[list[str]]:
        """For each step, the tools' results between it and the step before, with their tags."""
        text, spans = self.text_and_spans()
        gaps = zip([(0, 0), *spans], spans, strict=False)
        return [re.findall(TOOL_RESULT, text[before[1] : own[0]]) for before, own in gaps]

    @property
    def text(self) -> str:
        """The answer, in which spans count."""
        return SEPARATOR.join(self.steps) if self.response is None else self.response

    @property
    def content_key(self) -> bytes:
        """The trace's identity: a digest of all that a model may read of it, and of no label."""
        read = self.history, self.context, self.reference, self.prompt, self.steps, self.response
        return hashlib.blake2b(ascii(read).encode(), digest_size=16).digest()

    @property
    def problem_key(self) -> str:
        """A digest of the problem's letters and digits, without TeX or any system prompt.

        It errs towards joining problems, since it keeps test problems out of training.
        """
        turns = [content for role, content in self.history if role != "system"]
        asked = "".join([*turns, *self.context, self.prompt])
        asked = asked if self.problem is None else self.problem
        text = _NOTATION.sub("", asked).casefold() or asked
        return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()

    @property
    def written_steps(self) -> list[int]:
        """Indices of the steps that are not blank."""
        return [index for index, step in enumerate(self.steps) if step.strip()]

    def unlabelled(self) -> "Trace":
        marks = dict.fromkeys(("answer_correct", "wrong_steps", "wrong_spans"), None)
        return replace(self, first_error=Label.UNKNOWN, **marks)  # type: ignore[arg-type]

    def without_blanks(self) -> "Trace":
        """The trace that detectors see. `written_steps` maps its indices back."""
        kept = self.written_steps
        if len(kept) == len(self.steps):
            return self
        first_error = kept.index(self.label) if self.label >= 0 else self.first_error
        steps = [self.steps[index] for index in kept]
        marks = self.wrong_steps and [self.wrong_steps[index] for index in kept]
        # Spans count in the text, which must then stay as it is.
        response = self.text if self.wrong_spans else self.response
        return replace(
            self, steps=steps, first_error=first_error, wrong_steps=marks, response=response
        )

    def text_and_spans(self) -> tuple[str, list[Span]]:
        """The answer as the model reads it, and each step's character range in it."""
        text = self.text
        spans, cursor = [], 0
        for number, step in enumerate(self.steps, 1):
            start = text.find(step, cursor)
            if start < 0:
                raise InputError(f"step {number} is not in the response; give only one of the two")
            # A short step such as "16" often repeats the tool result before it.
            while self.response and (skipped := _covering(text, cursor, start, start + len(step))):
                if (later := text.find(step, cursor := skipped)) < 0:
                    break
                start = later
            spans.append((start, start + len(step)))
            cursor = start + len(step) + (len(SEPARATOR) if self.response is None else 0)
        return text, spans


def touches(span: Span, others: Iterable[Span]) -> bool:
    """Whether any of the others shares a character with the span."""
    return any(start < span[1] and span[0] < stop for start, stop in others)


def _covering(text: str, cursor: int, start: int, stop: int) -> int:
    """The end of a tool's result or a marker that begins after `cursor` and holds the span."""
    for opening in _OPENING.finditer(text, cursor, start):
        if (match := _NOT_A_STEP.match(text, opening.start())) and match.end() >= stop:
            return match.end()
    return 0


def _is_message(pair: object) -> bool:
    return isinstance(pair, tuple | list) and [isinstance(x, str) for x in pair] == [True, True]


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
