"""Cuts free text into steps, keeping character offsets.

Maths and code are first overwritten with letters in a copy of the same length. Every later rule
looks at that copy, so none can cut them and the offsets hold for the original.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, get_args

import sentencex

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Trace, check_size
from georeason_jax.traces.options import SplitMode

Span = tuple[int, int]

_BLOCK_START = re.compile(
    r"(?P<fence>`{3,8}|~{3,8})|(?<!\\)(?P<maths>\$\$|\\\[)"
    r"|\\begin\{(?P<environment>(?:equation|align|aligned|gather|multline|eqnarray|array|cases"
    r"|tabular|[pbvV]?matrix)\*?)\}"
)
# A closing dollar follows no space and precedes no digit, which tells maths from two prices.
_INLINE = re.compile(
    r"(?<!\\)\$(?=\S)[^$\n]++(?<=\S)\$(?!\d)|\\\((?:(?!\\[()]).)*+\\\)"
    r"|(?<=\d)!(?= ?[^A-Z\s])|[\ud800-\udfff]"  # Factorials, and what the library cannot encode.
)
_THINK_TAG = re.compile(r"</?think(?:ing)?>", re.IGNORECASE)
_PARAGRAPH_BREAK = re.compile(r"\n[^\S\n]*+\n")
_LINE_BREAK = re.compile(r"[\r\n]+")
_LIST_ITEM = re.compile(r"(?:\*\*)?(?:(?:step )?\d{1,3}[.):]|[-*•])(?:\*\*)?\s", re.IGNORECASE)
_HEADING = re.compile(r"#{1,6} [^\n]{1,80}|\*\*[^\n*=]{1,80}\*\*|step \d+\.?|\W+", re.IGNORECASE)

# The sentence library is quadratic in unpaired quotes and brackets, so it sees a window at a time.
_WINDOW, _MARGIN = 2000, 200


def split_steps(text: str, mode: SplitMode = "auto") -> list[Span]:
    """Finds the steps of a text, in linear time.

    Returns:
        Each step's start and end, in order. Only white space and think tags lie outside them.
    """
    if mode not in get_args(SplitMode):
        raise InputError(f"the split mode is {mode!r}; use one of {', '.join(get_args(SplitMode))}")
    masked, blocks = _mask(text)
    steps = []
    for section in _between(_THINK_TAG, masked, (0, len(text))):
        if mode == "paragraph":
            steps += _between(_PARAGRAPH_BREAK, masked, section)
        elif mode == "line":
            steps += _between(_LINE_BREAK, masked, section)
        else:
            steps += _thoughts(masked, section, blocks, only_sentences=mode == "sentence")
    return steps


def from_text(prompt: str, text: str, mode: SplitMode = "auto", **trace_fields: Any) -> Trace:
    """A trace whose steps are cut from `text`. The model reads `text` exactly as given."""
    if not isinstance(text, str):
        raise InputError(f"the response must be text, not {type(text).__name__}")
    check_size(len(text))
    steps = [text[start:end] for start, end in split_steps(text, mode)]
    return Trace(prompt=prompt, steps=steps, response=text, **trace_fields)


def _mask(text: str) -> tuple[str, set[int]]:
    """The text with maths and code overwritten, and where each display block starts."""
    pieces, starts, unclosed = [], set(), set()
    copied = cursor = 0
    while opener := _BLOCK_START.search(text, cursor):
        if opener["environment"]:
            closer = f"\\end{{{opener['environment']}}}"
        else:
            closer = opener[0].replace("[", "]")
        # Searching again for a closer known to be missing would be quadratic.
        end = -1 if closer in unclosed else text.find(closer, opener.end())
        if end < 0:
            unclosed.add(closer)
            cursor = opener.end()
            continue
        cursor = end + len(closer)
        pieces += [text[copied : opener.start()], "X" * (cursor - opener.start())]
        starts.add(opener.start())
        copied = cursor
    masked = "".join(pieces) + text[copied:]
    return _INLINE.sub(_mask_inline, masked), starts


def _mask_inline(match: re.Match[str]) -> str:
    return match[0] if _THINK_TAG.search(match[0]) else "X" * len(match[0])


def _trimmed(text: str, spans: Iterable[Span]) -> Iterator[Span]:
    for start, end in spans:
        piece = text[start:end].lstrip()
        if piece:
            yield end - len(piece), end - len(piece) + len(piece.rstrip())


def _between(separator: re.Pattern[str], text: str, span: Span) -> list[Span]:
    edges = [span[0]]
    for match in separator.finditer(text, *span):
        edges += match.span()
    edges.append(span[1])
    return list(_trimmed(text, zip(edges[::2], edges[1::2], strict=True)))


def _thoughts(text: str, section: Span, blocks: set[int], only_sentences: bool) -> list[Span]:
    """The coarsest cut that gives more than one step, unless sentences were asked for."""
    for separator in () if only_sentences else (_PARAGRAPH_BREAK, _LINE_BREAK):
        steps = _join_fragments(text, _between(separator, text, section), blocks)
        if len(steps) > 1:
            return steps
    lines = _between(_LINE_BREAK, text, section)
    sentences = [span for line in lines for span in _sentences(text, line, len(lines) > 1)]
    return _join_fragments(text, sentences, blocks)


def _sentences(text: str, line: Span, keep_items: bool) -> Iterable[Span]:
    start, end = line
    if keep_items and _LIST_ITEM.match(text, start, end):
        return [line]
    cuts = [start]
    for window in range(start, end, _WINDOW):
        left = max(start, window - _MARGIN)
        piece = text[left : min(end, window + _WINDOW + _MARGIN)]
        for sentence in sentencex.get_sentence_boundaries("en", piece):
            cut = left + sentence["start_index"]
            # A number alone is the marker of the sentence after it, as in "1. Add. 2. Halve."
            if max(window, cuts[-1] + 1) <= cut < window + _WINDOW:
                marker = _LIST_ITEM.fullmatch(text, cuts[-1], cut)
                cuts += [] if marker else [cut]
    return _trimmed(text, pairwise([*cuts, end]))


def _join_fragments(text: str, spans: list[Span], blocks: set[int]) -> list[Span]:
    """Joins a heading or lead-in to what follows, and a display block to its open sentence."""
    steps: list[Span] = []
    leads_in = unfinished = False
    for start, end in spans:
        if leads_in or (unfinished and start in blocks):
            steps[-1] = (steps[-1][0], end)
        else:
            steps.append((start, end))
        piece = text[start:end]
        leads_in = piece.rstrip("*").endswith(":") or bool(_HEADING.fullmatch(piece))
        unfinished = start not in blocks and piece[-1] not in ".!?"
    return steps
