"""Finds the sums written in a step, in plain text or LaTeX, and checks them exactly."""

import ast
import operator
import re
from collections.abc import Sequence
from fractions import Fraction

# Not a digit of a name, an exponent, a subscript, a time or a longer number.
NUMBER = re.compile(
    r"(?<![\w^])(?<!\d[.:])(?<![\^_]\{)(?:\d{1,3}(?:,\d{3}){1,4}|\d{1,15})(?:\.\d{1,6})?"
    r"(?!\w|[.:]\d)"
)

_LOOK_BACK = 160
_MOST_TOKENS = 25
_EQUALS = re.compile(r"=[ $\\*]*(?:boxed\{)?\Z")
_GOES_ON = re.compile(r" *(?:[-+/^(%!\u00d7\u00f7]|\* *\d|x \d|\\(?:times|cdot|div|[dt]?frac|%))")
_SPELLINGS = (
    (re.compile(r"\\text\{[^{}]*\}|\\(?:left|right|[()\[\]$,])|[$&]"), " "),
    (re.compile(r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}"), r"((\1)/(\2))"),
    (re.compile(r"\\times|\\cdot|\u00d7| x (?=[\d ])"), " * "),
    (re.compile(r"\\div|\u00f7"), " / "),
    (re.compile(r"(?<![\\\w])[A-Za-z]{2,}(?:/[A-Za-z]+)?"), " "),  # Units, such as km/h.
    (re.compile(r"\( *\)"), " "),  # What is left of a unit in brackets.
)
_TOKEN = re.compile(rf"{NUMBER.pattern}|\S")
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def value_of(number: str) -> Fraction:
    """The value of a text that `NUMBER` matches."""
    return Fraction(number.replace(",", ""))


def written_like(value: Fraction, model: str) -> str | None:
    """A positive value in the style of the number `model`, if a few decimals hold it exactly."""
    places = len(model.partition(".")[2])
    for decimals in (places, places + 1, places + 2) if value > 0 else ():
        if (value * 10**decimals).denominator == 1:
            return f"{float(value):{',' if ',' in model else ''}.{decimals}f}"
    return None


def sum_behind(number: re.Match[str]) -> list[str | Fraction] | None:
    """The tokens of the sum that this number is the stated and true result of, if there is one."""
    before = number.string[max(0, number.start() - _LOOK_BACK) : number.start()]
    equals = _EQUALS.search(before)
    if not equals or _GOES_ON.match(number.string, number.end()):
        return None
    text = before[: equals.start()]
    for spelling, plain in _SPELLINGS:
        text = spelling.sub(plain, text)
    tokens: list[str | Fraction] = []
    for token in reversed(_TOKEN.findall(text)[-_MOST_TOKENS:]):
        if token not in "+-*/()" and not NUMBER.fullmatch(token):
            break
        tokens.insert(0, token if token in "+-*/()" else value_of(token))
    # The sentence may hold other numbers ahead of the sum, so try ever shorter endings.
    for start in range(len(tokens) - 2):
        ending = tokens[start:]
        operands = sum(isinstance(token, Fraction) for token in ending)
        if operands > 1 and evaluate(ending) == value_of(number[0]):
            return ending
    return None


def evaluate(tokens: Sequence[str | Fraction]) -> Fraction | None:
    """The exact value of a sum, or None if the tokens are not one."""

    def walk(node: ast.expr) -> Fraction:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](walk(node.left), walk(node.right))
        if isinstance(node, ast.Name):
            return Fraction(tokens[int(node.id[1:])])
        raise SyntaxError

    source = " ".join(t if isinstance(t, str) else f"n{i}" for i, t in enumerate(tokens))
    try:
        return walk(ast.parse(source, mode="eval").body)
    except (SyntaxError, ZeroDivisionError):
        return None
