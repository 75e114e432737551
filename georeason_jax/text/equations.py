"""An exact check of the numeric equations in a step. In doubt, it says nothing.

An equation that holds as written is reported as true. One that does not is reported as false only
if no ordinary reading makes it right, and the step asserts it.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Context
from fractions import Fraction
from typing import NamedTuple

from georeason_jax.core.trace import Span
from georeason_jax.text.excuses import Surroundings, may_be_rounding, may_be_shorthand
from georeason_jax.text.notation import Token, tokenise
from georeason_jax.text.sides import Side, left_side, right_side, words

MAX_CHARACTERS = 100_000  # A longer step is not checked.

_MAY_HOLD_ONE = re.compile(r"[=≈|]|\\approx|(?:is|equals|equal to) [-$\\(]*+\d")
_ORDERS = ("<", ">", "≤", "≥", r"\le", r"\leq", r"\ge", r"\geq")
_REMAINDER = re.compile(
    r"[\s,$]*+(?:with )?(?:a )?(?:remainder(?: of)?|[rR]) ?(\d{1,30})(?![.,]?\d)"
)


class Equation(NamedTuple):
    """An equation's `[start, stop)` in the step, whether it holds, and if not, why."""

    span: Span
    holds: bool
    reason: str


def check_equations(step: str) -> list[Equation]:
    """The step's numeric equations that can be decided, in order. Time is linear in the text.

    Each sign of a chain is an equation of its own. One that is rounded correctly holds.
    """
    if len(step) > MAX_CHARACTERS or not _MAY_HOLD_ONE.search(step):
        return []
    found, surroundings = [], Surroundings(step)
    for left, sign, right in _equations(tokenise(step)):
        span, is_approximate = _span(step, left, right), sign.text == "≈"
        with suppress(ArithmeticError):
            if _holds(left, right, is_approximate) or _leaves_its_remainder(step, left, right):
                found.append(Equation(span, True, ""))
            elif not (
                left.is_doubtful
                or right.is_doubtful
                or may_be_rounding(left, right, is_approximate)
                or may_be_shorthand(left, right)
                or surroundings.excuse(left, right, span)
            ):
                found.append(Equation(span, False, _reason(step, left, right)))
    return found


def _equations(tokens: Sequence[Token]) -> Iterator[tuple[Side, Token, Side]]:
    """Each equals sign that has a calculation on one side and a value on the other."""
    edge = Token("stop", "", 0, 0, False)
    tokens = [edge, *tokens, edge]
    cuts = [index for index, token in enumerate(tokens) if token.kind in ("stop", "equals")]
    for start, at, stop in zip(cuts, cuts[1:], cuts[2:], strict=False):
        if (sign := tokens[at]).kind != "equals":
            continue
        before, after = tokens[start + 1 : at], tokens[at + 1 : stop]
        left = left_side(before, tokens[start])
        right = left and right_side(after, tokens[stop])
        if not left or not right or (left.is_a_number and right.is_a_number):
            continue
        if sign.text == "is":  # "The last digit of 7^2 is 9", and "9 - 2 is 3 more than 4".
            is_whole = words(before) in ("", "so", "and", "then", "thus") and not words(after)
            if left.is_a_number or not is_whole:
                left = left._replace(is_doubtful=True)
        if tokens[start].text in _ORDERS and tokens[stop].text in _ORDERS:
            left = left._replace(is_doubtful=True)  # "1/3 < x < 1/2 ≈ 0.33 < x < 0.5"
        yield left, sign, right


def _holds(left: Side, right: Side, is_approximate: bool) -> bool:
    a, b = left.expression, right.expression
    gap = abs(a.value - b.value)
    if not gap:
        return True
    if max(a.value.denominator, b.value.denominator) > 10**20:  # Roots are cut at 40 digits.
        largest = max(abs(a.value), abs(b.value)) if a.value and b.value else 1
        if gap * 10**30 < largest:
            return True
    if right.is_a_number:
        return gap < b.slack(0) or (is_approximate and 2 * gap <= 1 and not b.slack(0))
    # In "3 + 4 = 7 * 2 = 14" the first sign means "and then", and "= 7!" may be an exclamation.
    first, *rest = right.tokens
    goes_on = right.is_chained and rest[0].text in ("+", "-", "*", "/", "÷")
    is_exclaimed = [token.kind for token in rest] == ["factorial"]
    return first.kind == "number" and a.value == b.numbers[0].value and (goes_on or is_exclaimed)


def _leaves_its_remainder(step: str, left: Side, right: Side) -> bool:
    """Whether it is a true division such as "17 / 5 = 3 remainder 2"."""
    remainder = _REMAINDER.match(step, right.tokens[-1].stop)
    if not remainder or [token.text for token in left.tokens[1:-1]] not in (["/"], ["÷"]):
        return False
    dividend, divisor = (number.value for number in left.expression.numbers)
    return dividend == divisor * right.expression.value + int(remainder[1])


def _span(step: str, first: Side, last: Side) -> Span:
    start, stop = first.tokens[0].start, last.tokens[-1].stop
    sign = re.search(r"(?:\\left|\\\$|[€£¥₹])\Z", step[max(0, start - 5) : start])
    is_price = step[start - 1 : start] == "$" and not first.tokens[0].in_tex
    return start - (len(sign[0]) if sign else is_price), stop


def _quoted(step: str, side: Side) -> str:
    text = step[slice(*_span(step, side, side))]
    return " ".join(re.sub(r"\\[][()]|\\\\|&|\*\*(?![ \d(])", " ", text).split())


def _shown(value: Fraction, as_fraction: bool) -> str:
    if value.denominator == 1 or (as_fraction and value.denominator < 10**9):
        return str(value)
    decimal = Context(prec=12).divide(value.numerator, value.denominator)
    if Fraction(decimal) == value:
        return f"{decimal:f}"
    return f"about {Context(prec=max(6, decimal.adjusted() + 3)).plus(decimal):g}"


def _reason(step: str, left: Side, right: Side) -> str:
    worked, claimed = (right, left) if left.is_a_number else (left, right)
    value, claim = worked.expression.value, _quoted(step, claimed)
    as_fraction = bool(re.search("/|frac", claim)) and "." not in claim
    is_percent = claimed.is_a_number and claim.endswith("%")
    shown = f"{_shown(100 * value, False)}%" if is_percent else _shown(value, as_fraction)
    said = f"{_quoted(step, worked)} is {shown}"
    other = _shown(claimed.expression.value, as_fraction)
    if claimed.is_a_number or re.fullmatch(r"-?(?:\d+/\d+|-?\\.?frac\{-?\d+\}\{\d+\})", claim):
        return f"{said}, not {claim}"
    return f"{said}, but {claim} is {other}"
