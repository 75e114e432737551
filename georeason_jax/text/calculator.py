"""The exact value of a numeric expression. Python's parser gives the tree; nothing is executed."""

import ast
import math
import operator
import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Context, Decimal
from fractions import Fraction
from typing import NamedTuple

from georeason_jax.text.notation import Token

MAX_TOKENS = 200
_MAX_BITS = 2000
_MAX_FACTORIAL = 250
_MAX_DECIMALS = 16
_WORKING, _KEPT = Context(prec=50), Context(prec=40)  # Digits of a root.
_PI = Fraction("3.141592653589793238462643383279502884197")
_BRACKETS = {"(": ")", "[": "]", "{": "}", r"\lfloor": r"\rfloor", r"\lceil": r"\rceil"}
_MIXED = re.compile(r"(\d*) ?(?:(?<= )(\d+)/(\d+)|([¼-¾⅓-⅞]))|\\[dt]?frac ?(\d)(\d)")


class Undecided(ArithmeticError):
    """The expression is malformed, undefined or too large."""


class Number(NamedTuple):
    value: Fraction
    last_place: Fraction  # The worth of its last decimal. Zero if it has none.
    digits: int  # Significant ones.


def read_number(text: str) -> Number:
    if len(text) > 100:
        raise Undecided
    if text.isdecimal():
        return Number(Fraction(int(text)), Fraction(0), len(text))
    if text in (r"\pi", "π"):
        return Number(_PI, Fraction(0), 40)
    bare = re.sub(r" ?(?:\\?%|per ?cent)$", "", text)
    scale = Fraction(1, 1 if bare == text else 100)
    if mixed := _MIXED.fullmatch(bare):
        whole, top, bottom, sign, over, under = mixed.groups()
        if sign:
            top, bottom = unicodedata.normalize("NFKC", sign).split("\u2044")
        value = int(whole or 0) + Fraction(int(top or over), int(bottom or under))
        return Number(value * scale, Fraction(0), 0)
    decimal = Decimal(re.sub(r"\.\.\.|\\l?dots|[…,{}\\! ]", "", bare))
    _, digits, exponent = decimal.as_tuple()
    place = Fraction(10) ** int(exponent) if "." in bare else 0
    return Number(Fraction(decimal) * scale, place * scale, len(digits))


def _whole(value: Fraction, most: int) -> int:
    if value.denominator != 1 or not 0 <= value <= most:
        raise Undecided
    return value.numerator


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    if (_bits(base) - 1) * abs(exponent) > _MAX_BITS or not (base or exponent):
        raise Undecided
    if exponent.denominator == 1:
        return base**exponent.numerator
    if base < 0:
        raise Undecided
    x, y = (_WORKING.divide(each.numerator, each.denominator) for each in (base, exponent))
    return Fraction(_KEPT.plus(_WORKING.sqrt(x) if 2 * exponent == 1 else _WORKING.power(x, y)))


_OPERATIONS: dict[object, Callable[..., Fraction | int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    "frac": operator.truediv,
    "binom": lambda n, k: math.comb(_whole(n, _MAX_BITS), _whole(k, _MAX_BITS)),
    "sqrt": lambda x: _power(x, Fraction(1, 2)),
    "root": lambda n, x: _power(x, 1 / n),
    "floor": lambda x: math.floor(round(x, 30)),  # The square of a root may fall just short.
    "ceil": lambda x: math.ceil(round(x, 30)),
    "factorial": lambda n: math.factorial(_whole(n, _MAX_FACTORIAL)),
}


def _evaluate(node: ast.expr, values: Sequence[Fraction]) -> Fraction:
    name: object
    match node:
        case ast.Constant(value=int(index)):
            return values[index]
        case ast.BinOp(left, sign, right):
            name, operands = type(sign), [left, right]
        case ast.UnaryOp(sign, operand):
            name, operands = type(sign), [operand]
        case ast.Call(ast.Name(name), operands):
            pass
        case ast.Attribute(operand, name):
            operands = [operand]
        case _:
            raise Undecided
    if name not in _OPERATIONS:
        raise Undecided
    value = _OPERATIONS[name](*[_evaluate(each, values) for each in operands])
    value = value if isinstance(value, Fraction) else Fraction(value)
    if _bits(value) > _MAX_BITS:
        raise Undecided
    return value


def _is_fraction(tokens: Sequence[Token]) -> bool:
    """Whether these start with a fraction written as one word, such as 3/4."""
    shape = [token.text if token.kind == "sign" else token.kind for token in tokens[:3]]
    return shape == ["number", "/", "number"] and tokens[0].stop + 1 == tokens[2].start


def _is_mixed(tokens: Sequence[Token]) -> bool:
    r"""Whether these start with a mixed number in TeX, such as 2\frac{1}{3}."""
    shape = re.fullmatch(r"\d+ frac \{ (\d+) \} \{ (\d+) \}", " ".join(t.text for t in tokens[:8]))
    return bool(shape and int(shape[1]) < int(shape[2]))


class Expression:
    """Tokens without words, as a tree in which each number stands as its index.

    Attributes:
        is_ambiguous: Whether people read it in more than one way, as they do 6/2(3).
    """

    def __init__(self, tokens: Sequence[Token]) -> None:
        self.numbers: list[Number] = []
        self.is_ambiguous = False
        try:
            self._tree = ast.parse(self._source(tokens), mode="eval").body
            self.value = _evaluate(self._tree, [number.value for number in self.numbers])
        except (SyntaxError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
            raise Undecided from error

    def _number(self, token: Token) -> str:
        self.numbers.append(read_number(token.text))
        return f"({len(self.numbers) - 1})"

    def _term(self, ahead: Sequence[Token], before: Token | None) -> tuple[str, int]:
        """The number that these tokens start with, and how many of them it takes."""
        if _is_mixed(ahead):
            whole, top, bottom = (self._number(ahead[index]) for index in (0, 3, 6))
            return f"({whole}+{top}/{bottom})", 8
        if before and before.text in ("/", "÷", "**") and _is_fraction(ahead):
            is_spaced = before.text == "÷" or before.stop < ahead[0].start
            self.is_ambiguous |= not is_spaced and not (
                before.text == "**" and ahead[0].text != "1"
            )
            if before.text != "**":  # 6 ÷ 1/2 is 12.
                return f"({self._number(ahead[0])}/{self._number(ahead[2])})", 3
        return self._number(ahead[0]), 1

    def _source(self, tokens: Sequence[Token]) -> str:
        source, index = "", 0
        closers: list[tuple[str, str]] = []  # Each open bracket's partner, and what that becomes.
        while index < len(tokens):
            token, ahead, index = tokens[index], tokens[index : index + 8], index + 1
            before = tokens[index - 2] if index > 1 else None
            follows_a_value = source.endswith((")", ".factorial "))
            if before and follows_a_value and token.kind in ("number", "function", "open"):
                if token.kind == "number" and token.text not in (r"\pi", "π"):
                    raise Undecided
                is_remark = before.stop < token.start and not token.in_tex
                self.is_ambiguous |= is_remark or "/" in source
                source += "*"
            if token.kind == "number":
                term, used = self._term(ahead, before)
                source, index = source + term, index + used - 1
            elif token.kind == "function":
                is_root = token.text == "sqrt" and [t.text for t in ahead[1:2]] == ["["]
                source += "root" if is_root else token.text
                if token.text == "sqrt" and [t.kind for t in ahead[1:2]] == ["number"]:  # √2
                    source, index = f"{source}({self._number(ahead[1])})", index + 1
            elif token.kind == "open":
                is_first_of_two = source.endswith(("frac", "binom", "root"))
                closers.append((_BRACKETS[token.text], "," if is_first_of_two else ")"))
                is_second = before and before.kind == "close" and source.endswith(",")
                source += "" if is_second else f"{token.text[2:]}("  # As in "floor(".
                self.is_ambiguous |= token.text == "[" and index == 1 and tokens[-1].text == "]"
            elif token.kind == "close":
                if not closers or closers[-1][0] != token.text:
                    raise Undecided
                source += closers.pop()[1]
            elif token.kind == "factorial":
                source += ".factorial "
            else:
                self.is_ambiguous |= token.text == "%" and len(tokens) > 3
                source += f" {token.text.replace('÷', '/')}"
        return source.strip()

    def slack(self, least_digits: int) -> Fraction:
        """How far the value moves if decimals of that many digits are off in their last place."""
        values, total = [number.value for number in self.numbers], Fraction(0)
        rounded = [
            i for i, n in enumerate(self.numbers) if n.last_place and n.digits >= least_digits
        ]
        if len(rounded) > _MAX_DECIMALS:
            raise Undecided
        for index in rounded:
            moved = values.copy()
            moved[index] += self.numbers[index].last_place
            total += abs(_evaluate(self._tree, moved) - self.value)
        return total
