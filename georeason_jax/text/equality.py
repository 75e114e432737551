"""Whether two final answers are the same: numbers, letters, words, lists and formulas."""

import math
import re
from fractions import Fraction
from typing import NamedTuple

from georeason_jax.text.symbolic import same_formula

MAX_FORMULA = 1000  # Characters. Longer answers are compared only as text.

_SIGNS = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\u00d7": r"\times ", "·": r"\cdot ", "π": r"\pi "}
    | {"∞": r"\infty ", "±": r"\pm ", "²": "^2", "³": "^3", "≤": r"\le ", "≥": r"\ge "}
    | {"\u222a": r"\cup ", "\u2019": "'"}
)
_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<=[\w)])\*\*(?=[\d(-])", "^"),
        (r"\\(?:text|math)(?:bf|rm|it|sf)? ?\{([^{}]*)\}|\\mbox\{([^{}]*)\}", r" \1\2 "),
        (r"\\?\$|[€£¥₹`\"“”]|\*\*|\\(?:left|right|displaystyle)(?![a-z])|\\!", ""),
        (r"(?<!\\)\\[][()]|\^\{? ?\\circ\}?|°", ""),
        (r"(?<!\\)\\[,;: ]|\\q?quad|~", " "),
        (r"\{,\}", ","),
        (r"\\[dt]frac", r"\\frac"),
        (r"\\%| percent\b", "%"),
        (r"(?:√|(?<!\\)\bsqrt|(?<=\d)sqrt) ?(?:\(([^()]*)\)|(\w+))", r"\\sqrt{\1\2}"),
        (r"(?<![\\a-zA-Z])pi\b", r"\\pi"),
        (r"\^\(([^()]*)\)|\^(-?\d+)", r"^{\1\2}"),
        (r"\s+", " "),
        (r"(?i)^ ?(?:about|approximately|exactly|roughly|≈|\\approx) ?", ""),
    ]
]
_NUMBER = re.compile(
    r"""(?P<sign>[-+]?) [ ]?
    (?: (?: (?P<whole>\d+) (?:[ ]|(?=\\)) )?
        (?: (?P<top>\d+) [ ]?/[ ]? (?P<bottom>0*[1-9]\d*)
          | \\frac\{(?P<over>\d+)\}\{(?P<under>0*[1-9]\d*)\} )
      | (?P<decimal> (?: [1-9]\d{0,2} (?:[, ]\d{3})+ | \d+ ) (?:\.\d+)? | \.\d+ )
        (?: [eE](?P<e>[-+]?\d{1,3}) | [ ]?(?:\\times|\\cdot|[x*])[ ]?10\^\{(?P<power>-?\d{1,3})\} )?
    )
    (?: [ ] (?P<scale>thousand|million|billion|trillion) )?
    (?: [ ]? (?P<percent>%) )?
    (?: [ ]? (?P<unit> [^\W\d_] (?: [^\W\d_] | [ /'-] | \^\{[23]\} )* ) )?""",
    re.VERBOSE,
)
_SCALES = {None: 1, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
# Each unit's spellings. A single letter is a unit only after a space, and only if it is here.
_UNITS = {
    name: names.split()[0]
    for names in re.split(
        ", ",
        "mm millimeter millimetre, cm centimeter centimetre, m meter metre, "
        "km kilometer kilometre, in inch inches, ft foot feet, yd yard, mi mile, mg milligram, "
        "g gram, kg kilogram, lb pound, oz ounce, mL ml milliliter millilitre, L l liter litre, "
        "s sec second, min minute, h hr hour, day, week, month, year, dollar, cent, am AM, pm PM, "
        "N newton, J joule, kJ, W watt, mW, kW, MW, V volt, mV, kV, K kelvin, Hz, kHz, MHz",
    )
    for name in names.split()
}
_NOT_A_UNIT = re.compile(r"\b(?:or|and|not|squared|cubed|factorial|sin|cos|tan|log|hundred)\b")
_NAMES = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty"
)
_SYNONYMS = {name: str(value) for value, name in enumerate(_NAMES.split())}
_SYNONYMS |= {"true": "yes", "false": "no", "infinity": r"\infty"}
CHOICE = re.compile(
    r"(?:(?i:option|choice) )?(?:\( ?([A-Ja-j]) ?\)|([A-J])(?=$|[:.)] |\)| - | \())[:.) -]*(.*)"
)
_SECOND_CHOICE = re.compile(r"(?:\b(?:or|and)|,) \(?[A-J]\b")
_SEPARATOR = re.compile(r"[([{]|[)\]}]|(?P<cut>[,;]? (?:and|or) |[,;])")
_WORDS = re.compile(r"(?=.*?(?:[^\W\d_]{3}|[^\x00-\u2e7f]|^no$))[^\\^=+*<>]*", re.IGNORECASE)
_NAMED = re.compile(r"(?:\\?[a-zA-Z]+(?:_\{?\w+\}?)?(?:\(\w+\))? ?= ?|[^a-zA-Z=,]+= ?)+")
_TOWER = re.compile(r"\d\)?\^\{\(?(\d+)(?:\)?\^\{(\d+))?")
_LARGEST_EXPONENT = 100_000


class _Quantity(NamedTuple):
    values: tuple[Fraction, ...]  # 25% is both 25 and 0.25.
    unit: str | None
    is_rounded: bool


def tidy(answer: str) -> str:
    """The answer without its typography: emphasis, delimiters, currency and degree signs."""
    text = " ".join(answer.translate(_SIGNS).split())
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    text = text.strip(" *_").rstrip(" .。,;*")
    text = text.removesuffix("!") if text[-2:-1].isalpha() and len(text) > 2 else text
    return _SYNONYMS.get(text.casefold(), text)


def is_words(answer: str) -> bool:
    """Whether a tidy answer is a word or a phrase, as opposed to a number or a formula."""
    return bool(_WORDS.fullmatch(answer)) and not any(map(_quantity, _parts(answer)))


def plain_words(text: str) -> str:
    """Lower case, without punctuation or articles."""
    words = re.findall(r"\w+[+#]*", text.casefold())
    return " ".join(word for word in words if word not in ("the", "a", "an"))


def same_answer(gold: str, given: str) -> bool:
    """Whether two final answers are equal, however each is written.

    A list matches in any order, but only as a whole. Only formulas that differ as text go to
    math-verify, which has a few seconds. Any thread or process may call this.
    """
    if max(len(gold), len(given)) > MAX_FORMULA:
        return gold.split() == given.split()
    return _same(tidy(gold), tidy(given))


def _same(gold: str, given: str) -> bool:
    if not gold or not given:
        return False
    if _squeezed(gold) == _squeezed(given):
        return True
    if ("=" in gold) != ("=" in given):
        gold, given = _value(gold), _value(given)
    first, second = _choice(gold), _choice(given)
    if first and second:
        return first[0] == second[0]
    if first or second:  # "(B) whale" is also "whale".
        return _same(first[1] if first else gold, second[1] if second else given)
    wanted, found = _quantity(gold), _quantity(given)
    if wanted and found:
        return _same_quantity(wanted, found)
    if is_words(gold) or is_words(given):
        return plain_words(gold) == plain_words(given)
    golds, givens = _parts(gold), _parts(given)
    if len(golds) + len(givens) > 2:
        # The other side may write the whole list as one formula: a set, a tuple, or with a sign.
        if min(len(golds), len(givens)) == 1 and re.search(r"\\pm|\\\{|\(.*,", gold + given):
            return _symbolic(", ".join(golds), ", ".join(givens))
        if len(golds) > 1 and len(golds) != len(givens):
            return False
        return all(any(_same(a, b) for b in givens) for a in golds) and all(
            any(_same(a, b) for a in golds) for b in givens
        )
    return _symbolic(gold, given)


def _squeezed(text: str) -> str:
    """Without spaces, but for those that tell "1 1/2" from "11/2"."""
    return re.sub(r"(?<!\d) | (?!\d)", "", text)


def _value(text: str) -> str:
    """The 6 of "x = 6" and of "3 * 2 = 6"."""
    named = _NAMED.match(text)
    return text[named.end() :] if named and "=" not in text[named.end() :] else text


def _choice(text: str) -> tuple[str, str] | None:
    """The letter of an option, and the words after it."""
    if re.fullmatch("[a-j]", text):
        return text.upper(), ""
    choice = CHOICE.fullmatch(text)
    if not choice or _SECOND_CHOICE.search(text):
        return None
    rest = choice[3].removeprefix("(").removesuffix(")") if choice[3][:1] == "(" else choice[3]
    return (choice[1] or choice[2]).upper(), tidy(rest)


def _parts(text: str) -> list[str]:
    """The items of a list, cut outside all brackets."""
    if _quantity(text):
        return [text]
    parts, depth, start = [], 0, 0
    for mark in _SEPARATOR.finditer(text):
        if not mark["cut"]:
            depth += 1 if mark[0] in "([{" else -1
        elif not depth:
            parts.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*parts, text[start:].strip()]


def _quantity(text: str) -> _Quantity | None:
    if not (number := _NUMBER.fullmatch(text)):
        return None
    name = number["unit"] or ""
    unit = _UNITS.get(name) or _UNITS.get(name.lower().removesuffix("s")) if name else None
    is_attached = name and text[number.start("unit") - 1] != " "
    is_variable = len(name) == 1 if unit else not re.search(r"[^\W\d_]{3}|[cm/][ms]|[^ -~]", name)
    if name and (_NOT_A_UNIT.search(name) or (is_variable and (is_attached or not unit))):
        return None
    if digits := number["decimal"]:
        value = Fraction(re.sub("[, ]", "", digits))
        value *= Fraction(10) ** int(number["e"] or number["power"] or 0)
    else:
        top, bottom = number["top"] or number["over"], number["bottom"] or number["under"]
        value = int(number["whole"] or 0) + Fraction(int(top), int(bottom))
    value *= _SCALES[number["scale"]] * (-1 if number["sign"] == "-" else 1)
    is_rounded = len((digits or "").partition(".")[2].strip("0")) >= 6
    return _Quantity((value, value / 100) if number["percent"] else (value,), unit, is_rounded)


def _same_quantity(gold: _Quantity, given: _Quantity) -> bool:
    if gold.unit and given.unit and gold.unit != given.unit:
        return False
    pairs = [(a, b) for a in gold.values for b in given.values]
    if len(gold.values) == len(given.values):
        pairs = pairs[:1]
    if not (gold.is_rounded or given.is_rounded):
        return any(a == b for a, b in pairs)
    # Six decimals stand for a fraction that has more, unless the number itself is that small.
    return any(abs(a - b) * 10**6 <= min(Fraction(1), abs(10 * a)) for a, b in pairs)


def _symbolic(gold: str, given: str) -> bool:
    for base, exponent in _TOWER.findall(f"{gold} {given}"):
        if math.log10(int(base) or 1) * min(int(exponent or 1), 99) > math.log10(_LARGEST_EXPONENT):
            return False
    return same_formula(gold, given)
