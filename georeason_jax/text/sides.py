"""Finds the numeric expression on each side of an equals sign, among the words around it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from georeason_jax.text.calculator import MAX_TOKENS, Expression, Undecided
from georeason_jax.text.notation import UNSURE_BREAK, Token

_NUMERIC = ("number", "sign", "function", "open", "close", "factorial")
_ENDS_A_VALUE = ("number", "close", "factorial")
_LONGEST_UNIT = 4  # Words, as in "3 cups of flour".
# Words that change the number beside them.
_CHANGES = re.compile(
    r"\b(?:times|plus|minus|divided|multiplied|over|twice|thrice|double|triple|half|halves|thirds?"
    r"|quarters?|(?:four|fif|six|seven|eigh|nin|ten)ths?|squared|cubed|factorial|root|power|choose"
    r"|percent|dozens?|tens|ones|hundred\w*|thousand\w*|[mbtr]+illion\w*|negative|out|mod\w*|pi"
    r"|sqrt|sin|cos|tan|log|ln|exp|[ap]\.?m|o.clock|noon|midnight|bce?|ad|x|k|i|r|remainder)\b"
)
_JOINS_CLAUSES = re.compile(
    r"\b(?:and|or|is|are|was|were|so|then|but|than|which|gives?|has|have|more|less|fewer)\b"
)
# After these a calculation may be only a part of what the sign equates.
_GOVERNS = re.compile(r"\b(?:by|than|from|into|less|of|between)$")
_NAMES_A_TOTAL = re.compile(
    r"\b(?:total|cost|price|profit|loss|amount|distance|length|area|volume|rate|speed|value"
    r"|weight|time|difference|discount) of$"
)
_LINKS_NUMBERS = re.compile(r"\b(?:of|at|per|each|with|for|and|to|in|on|a|every)$")


class Side(NamedTuple):
    """One side of an equation.

    Attributes:
        units: The words attached to its numbers.
        is_doubtful: Whether it may be only a part of that side, or may be meant otherwise.
        is_chained: Whether another equals sign lies beyond it.
    """

    tokens: Sequence[Token]
    expression: Expression
    units: list[str]
    is_doubtful: bool
    is_chained: bool

    @property
    def is_a_number(self) -> bool:
        """As opposed to a calculation."""
        return len(self.expression.numbers) == 1 and not any(
            token.kind in ("function", "factorial") for token in self.tokens
        )


def words(tokens: Sequence[Token]) -> str:
    text = " ".join(token.text for token in tokens if token.kind == "word").lower()
    return " ".join(re.sub(r"\\\w+\{|\}", " ", text).split())


def _word_run(tokens: Sequence[Token], index: int, step: int) -> int:
    """The index of the first token that is no word, going either way. It may be out of range."""
    while 0 <= index < len(tokens) and tokens[index].kind == "word":
        index += step
    return index


def _is_unit(tokens: Sequence[Token], start: int, stop: int) -> bool:
    """Whether these words stand after a number and inside a calculation."""
    return (
        0 < start < stop <= start + _LONGEST_UNIT
        and tokens[start - 1].kind in _ENDS_A_VALUE
        and (stop == len(tokens) or tokens[stop].kind in ("sign", "close"))
        and not _JOINS_CLAUSES.search(words(tokens[start:stop]))
    )


def _without_remarks(tokens: Sequence[Token]) -> list[Token]:
    """With "5 (apples)" as "5 apples", and "20% of 50" as a product."""
    kept: list[Token] = []
    index = 0
    while index < len(tokens):
        token = tokens[index]
        stop = _word_run(tokens, index + 1, 1) if token.text == "(" else 0
        if index + 1 < stop < len(tokens) and tokens[stop].text == ")":
            kept += tokens[index + 1 : stop]
            index = stop + 1
            continue
        is_of = token.kind == "word" and words([token]) == "of"
        if is_of and kept and [t.kind for t in tokens[index + 1 : index + 2]] == ["number"]:
            is_fraction = len(kept) > 2 and kept[-2].text == "/" and kept[-1].kind == "number"
            if is_fraction or kept[-1].text.endswith("%"):
                token = token._replace(kind="sign", text="*")
        kept.append(token)
        index += 1
    return kept


def _side(tokens: Sequence[Token], is_doubtful: bool, beyond: Token) -> Side | None:
    numeric = [token for token in tokens if token.kind != "word"]
    if not numeric or len(tokens) > MAX_TOKENS:
        return None
    units = [
        words(tokens[index : _word_run(tokens, index, 1)])
        for index, token in enumerate(tokens)
        if token.kind == "word" and tokens[index - 1].kind != "word"
    ]
    try:
        expression = Expression(numeric)
    except Undecided:
        return None
    is_doubtful |= expression.is_ambiguous or any(_CHANGES.search(unit) for unit in units)
    return Side(numeric, expression, units, is_doubtful, beyond.kind == "equals")


def left_side(clause: Sequence[Token], opener: Token) -> Side | None:
    """The expression that ends a clause. `opener` is the token before the clause."""
    tokens = _without_remarks(clause[-2 * MAX_TOKENS :])
    start, depth = len(tokens), 0
    while start:
        token = tokens[start - 1]
        if token.kind == "word":
            first = _word_run(tokens, start - 1, -1) + 1
            if not _is_unit(tokens, first, start):
                break
            start = first
            continue
        if token.kind not in _NUMERIC:
            return None
        if token.kind == "open" and not depth:
            break
        depth += (token.kind == "close") - (token.kind == "open")
        start -= 1
    if start == len(tokens) or tokens[start].kind == "word":
        return None
    first = _word_run(tokens, start - 1, -1) + 1
    lead = words(tokens[max(first, start - 3) : start])
    is_near_a_number = first and 0 < start - first <= _LONGEST_UNIT  # "3 bags of 4 + 2 = 14"
    is_next_equation = opener.kind == "equals" and lead.endswith("and")
    is_doubtful = bool(
        _CHANGES.search(lead.rpartition(" ")[2])
        or (_GOVERNS.search(lead) and not _NAMES_A_TOTAL.search(lead))
        or (is_near_a_number and _LINKS_NUMBERS.search(lead) and not is_next_equation)
        or (is_near_a_number and tokens[start - 1].in_tex and not is_next_equation)
        or (first and lead and tokens[first - 1].kind == "sign")
    )
    if tokens[start].text == "-":  # It may be a dash, or subtract from what came before.
        is_spaced = start + 1 < len(tokens) and tokens[start].stop < tokens[start + 1].start
        is_doubtful |= not tokens[start].in_tex and (bool(lead) or is_spaced)
        is_doubtful |= not start and opener.text == UNSURE_BREAK
    side = _side(tokens[start:], is_doubtful, opener)
    if side and side.is_a_number and lead and not tokens[start].in_tex:  # "Day 2 = 3 + 4"
        return side._replace(is_doubtful=True)
    return side


def right_side(clause: Sequence[Token], closer: Token) -> Side | None:
    """The expression that starts a clause. `closer` is the token after the clause."""
    tokens = _without_remarks(clause[: 2 * MAX_TOKENS])
    stop, depth, opened = 0, 0, 0
    while stop < len(tokens):
        token = tokens[stop]
        if token.kind == "word":
            last = _word_run(tokens, stop, 1)
            if last == len(tokens) or not _is_unit(tokens, stop, last):
                break
            stop = last
            continue
        if token.kind not in _NUMERIC:
            return None
        if token.kind == "close" and not depth:
            break
        opened = opened if depth else stop
        depth += (token.kind == "open") - (token.kind == "close")
        stop += 1
    if depth and tokens[opened].text == "(" and not tokens[opened].in_tex:  # A remark follows.
        stop = opened
    last = _word_run(tokens, stop, 1)
    tail = words(tokens[stop : min(last, stop + 3)])
    goes_on = last < len(tokens) and tokens[last].kind == "number"
    goes_on &= not (closer.kind == "equals" and tail.endswith(("and", "or")))
    is_doubtful = bool(
        _CHANGES.search(tail)
        # "2 hours and 30 minutes", and "3 more than 4".
        or (goes_on and (last - stop <= 2 or tail.endswith(("than", "of"))))
        or re.match(r"(?:more|less|fewer) than|of\b|/", tail)
        or (stop == len(tokens) and closer.text == UNSURE_BREAK)
    )
    side = _side(tokens[:stop], is_doubtful, closer)
    return side._replace(units=[*side.units, tail]) if side and tail else side
