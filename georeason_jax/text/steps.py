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
from georeason_jax.core.trace import MARKER, Span, SplitMode, Trace, check_size

_CALL = re.compile(r"<tool_call>((?:(?!</?tool_call>).)*+)</tool_call>", re.DOTALL)
_MARKER = re.compile(MARKER)
# The words of chat formats. A marker with any other could carry text past every step.
_MARKER_WORD = re.compile(
    r"think|thinking|thought|reasoning|answer|solution|analysis|commentary|final|json|response"
    r"|start|begin|end|of|im|header|id|sentence|text|turn|token|message|channel|constrain|return"
    r"|assistant|user|system|tool|calls?|box|sep|pad|endoftext|startoftext|eo[mst]|s",
    re.IGNORECASE,
)
_LETTERS = re.compile(r"[^\W_]+")
# A block gives up at the next opener and at the end of the reasoning. So a stray opener swallows
# nothing, and the search is linear.
_BLOCK = re.compile(
    r"""
    (?: ^[ \t]*+ (?=(?:```|~~~)[^\n]*+\n) | (?<![`~]) (?=(?:`{3,8}|~{3,8})[\w+#-]*+[ \t\r]*+\n) )
    (?P<fence> `{3,8}+ | ~{3,8}+ ) [^`\n]*+ \n
    (?: (?! ^[ \t]*+(?P=fence) | (?P=fence)[\w+#-]*+[ \t\r]*+(?:$|<) | ^</think> ) . )*+
    [ \t]*+ (?P=fence) [`~]*+ (?!\w)
    | (?<!\\) \$\$ (?: (?! \$\$ | </think> ) . )*+ \$\$
    | (?<!\\) \\\[ (?: (?! \\\] | (?<!\\)\\\[ | </think> ) . )*+ \\\]
    | \\begin\{ (?P<name> (?: equation | align | aligned | gather | multline | eqnarray | array
                            | cases | tabular | [pbvV]?matrix ) \*? ) \}
      (?: (?! \\(?:begin|end)\{(?P=name)\} | </think> ) . )*+ \\end\{(?P=name)\}
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
# A closing dollar follows no space and precedes no digit, which tells maths from two prices.
_INLINE = re.compile(
    r"(?P<code>`[^`\n]++`)|(?<!\\)\$(?=\S)(?P<dollars>[^$\n]++)(?<=\S)\$(?!\d)"
    r"|\\\((?:(?!\\[()]).)*+\\\)"
    r"|(?<=\d)!(?= ?[^A-Z\s])|[\ud800-\udfff]"  # Factorials, and what the library cannot encode.
    r"|(?:\.{3}|…)(?= ?[,+*=\xd7])|(?<=, )(?:\.{3}|…)(?= ?[a-z\d])"  # As in "1, 2, ..., 9".
    r"|(?<=[^.!?:\s] )\w{1,3}\)"  # In "(7 + 3)", the library would see item "3)" of a list.
)
_TEX_NAME = re.compile(r"\\[a-zA-Z]++(?:\{[^{}]*+\})?")
_WORD = re.compile(r"(?<![\w^{])[^\W\d_]{2}")
_PARAGRAPH_BREAK = re.compile(r"\n[^\S\n]*+\n")
_LINE_BREAK = re.compile(r"[\r\n]+")
_NUMBERED = r"(?:\*\*)?(?:step )?\d{1,3}[.):](?:\*\*)?\s"
_LIST_ITEM = re.compile(rf"{_NUMBERED}|(?:\*\*)?[-*•](?:\*\*)?\s", re.IGNORECASE)
_ITEM_START = re.compile(rf"^(?={_NUMBERED})", re.IGNORECASE | re.MULTILINE)
# Bold text is a heading if it is numbered as one, or has neither a number nor a full stop.
_HEADING = re.compile(
    r"#{1,6} [^\n]{1,80}|step \d+\.?"
    r"|\*\*(?:(?:(?:step|case|part) \d|\d+[.)] )[^\n*=]{0,80}|[^\n*=\d]{1,80}(?<![.!]))\*\*",
    re.IGNORECASE,
)
_LINK = re.compile(r"(?:and|or|but|so|then|thus|hence|therefore|where|i\.e\.),?", re.IGNORECASE)
_CLAUSE = re.compile(r"[,;]|[a-z]{2,}\b")
_SYMBOLS = re.compile(r"\W+")
_RULE = re.compile(r"(?:[-*_=] ?){3,}+|\.")

_RESULT = re.compile(r"=[^=\d\n]{0,12}\d")
# A step is cut further if it has this many lines that stand alone, or sentences that calculate.
_MANY_LINES, _MANY_SUMS = 3, 4

# The sentence library is quadratic in unpaired quotes and brackets, so it sees a window at a time.
_WINDOW, _MARGIN = 2000, 200


def split_steps(text: str, mode: SplitMode = "auto") -> list[Span]:
    """Finds the steps of a text, in linear time.

    Returns:
        Each step's start and end, in order. Only white space, markers such as think tags and
        rules lie outside them. A text cannot pass a part of itself off as a tool's result.
    """
    if mode not in get_args(SplitMode):
        raise InputError(f"the split mode is {mode!r}; use one of {', '.join(get_args(SplitMode))}")
    steps, cursor = [], 0
    for tool in [*_CALL.finditer(text), None]:
        written = text[cursor : tool.start() if tool else None]
        steps += [(cursor + start, cursor + end) for start, end in _split(written, mode)]
        if tool:
            steps += _trimmed(text, [tool.span(1)])
            cursor = tool.end()
    return steps


def from_text(prompt: str, text: str, mode: SplitMode = "auto", **trace_fields: Any) -> Trace:
    """A trace whose steps are cut from `text`. The model reads `text` exactly as given."""
    if not isinstance(text, str):
        raise InputError(f"the response must be text, not {type(text).__name__}")
    check_size(len(text))
    steps = [text[start:end] for start, end in split_steps(text, mode)]
    return Trace(prompt=prompt, steps=steps, response=text, **trace_fields)


def is_prices(between_dollars: str) -> bool:
    """Whether two dollar signs belong to prices, as in "$5, so 2 cost 10$", and not to maths."""
    return between_dollars[0].isdigit() and bool(_WORD.search(_TEX_NAME.sub("", between_dollars)))


def _split(text: str, mode: SplitMode) -> Iterator[Span]:
    masked, blocks = _mask(text)
    for section in _between(_MARKER, masked, (0, len(text))):
        if mode == "paragraph":
            yield from _between(_PARAGRAPH_BREAK, masked, section)
        elif mode == "line":
            yield from _between(_LINE_BREAK, masked, section)
        elif mode == "sentence":
            yield from _thoughts(masked, section, blocks, only_sentences=True)
        else:
            for step in _thoughts(masked, section, blocks, only_sentences=False):
                for part in _listed(masked, text, step, blocks):
                    yield from _sums(masked, text, part, blocks)


def _mask(text: str) -> tuple[str, set[int]]:
    """The text with maths and code overwritten, and where display blocks start and end."""
    edges: set[int] = set()

    def block(match: re.Match[str]) -> str:
        size = len(match[0].lstrip())
        edges.update((match.end() - size, match.end()))
        return ("X" * size).rjust(len(match[0]))

    masked = _BLOCK.sub(block, _MARKER.sub(_mask_false_marker, text))
    return _INLINE.sub(_mask_inline, masked), edges


def _mask_false_marker(match: re.Match[str]) -> str:
    is_marker = all(map(_MARKER_WORD.fullmatch, _LETTERS.findall(match[0])))
    return match[0] if is_marker else "X" * len(match[0])


def _mask_inline(match: re.Match[str]) -> str:
    is_text = _MARKER.search(match[0]) or (match["dollars"] and is_prices(match["dollars"]))
    return match[0] if is_text and not match["code"] else "X" * len(match[0])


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
    lines = _between(_LINE_BREAK, text, section)
    if not only_sentences:
        paragraphs = _between(_PARAGRAPH_BREAK, text, section)
        if len(_join_fragments(text, paragraphs, blocks)) > 1:
            items = [item for paragraph in paragraphs for item in _items(text, paragraph)]
            return _join_fragments(text, items, blocks)
        if len(steps := _join_fragments(text, lines, blocks)) > 1:
            return steps
    sentences = [span for line in lines for span in _sentences(text, line, len(lines) > 1)]
    return _join_fragments(text, sentences, blocks)


def _items(text: str, paragraph: Span) -> list[Span]:
    """A paragraph's numbered items, if it has several."""
    is_list = len(_ITEM_START.findall(text, *paragraph)) > 1
    return _between(_ITEM_START, text, paragraph) if is_list else [paragraph]


def _listed(text: str, written: str, step: Span, blocks: set[int]) -> list[Span]:
    """A step's lines, if it is a list of items, calculations or whole sentences."""
    lines: list[Span] = []
    item_depth = None
    for start, end in _between(_LINE_BREAK, text, step):
        depth = len(text[max(0, start - 40) : start].rpartition("\n")[2])
        if item_depth is not None and depth > item_depth:
            lines[-1] = (lines[-1][0], end)
        else:
            lines.append((start, end))
            item_depth = depth if _LIST_ITEM.match(text, start, end) else None
    whole = sum(
        bool(_LIST_ITEM.match(text, start, end) or _RESULT.search(written, start, end))
        or text[end - 1] in ".!?"
        for start, end in lines
        if start not in blocks and text[start] != "|"  # A table stays whole.
    )
    return _join_fragments(text, lines, blocks) if whole >= _MANY_LINES else [step]


def _sums(text: str, written: str, step: Span, blocks: set[int]) -> list[Span]:
    """A step's sentences, if many of them calculate."""
    if written.count("=", *step) < _MANY_SUMS:
        return [step]
    lines = _between(_LINE_BREAK, text, step)
    sentences = [span for line in lines for span in _sentences(text, line, keep_items=True)]
    whole_lines = set(lines)  # `_listed` has judged those.
    sums = sum(
        bool(_RESULT.search(written, start, end))
        for start, end in sentences
        if start not in blocks and (start, end) not in whole_lines
    )
    return _join_fragments(text, sentences, blocks) if sums >= _MANY_SUMS else [step]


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
    """Drops rules, and joins what cannot stand alone to the step that it belongs to."""
    steps: list[Span] = []
    leads_in = unfinished = after_block = False
    spans = [span for span in spans if not _RULE.fullmatch(text, *span)]
    for start, end in spans:
        piece = text[start:end]
        is_link, is_symbols = bool(_LINK.fullmatch(piece)), bool(_SYMBOLS.fullmatch(piece))
        if steps and (
            leads_in
            or (unfinished and start in blocks)
            or (after_block and _CLAUSE.match(piece))
            or (is_link and (unfinished or after_block))
            or ((is_link or is_symbols) and end == spans[-1][1])
        ):
            steps[-1] = (steps[-1][0], end)
        else:
            steps.append((start, end))
        last = piece.rstrip("*")[-1:]
        leads_in = is_link or is_symbols or last == ":" or bool(_HEADING.fullmatch(piece))
        unfinished = start not in blocks and last not in ".!?"
        after_block = end - (last == ",") in blocks
    return steps
