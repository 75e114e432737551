"""The reasons why an equation that is false to the letter may be no error."""

import re
from fractions import Fraction
from functools import cached_property
from itertools import pairwise

from georeason_jax.core.trace import Span
from georeason_jax.text.sides import Side

_REACH = 200  # Characters around an equation, in which the step may disown it.
_SUPPOSED = re.compile(
    r"\b(?:(?:suppos|assum|claim|pretend|imagin)\w*|whether|says?|said|wrote|writes?|stated?s?"
    r"|(?:check|see|verify|test)\w* (?:if|that)|would|wrong\w*|incorrect\w*|false|mistake\w*|error"
    r"|not true|cannot|can.t|contradict\w*|impl(?:y|ies) that)\b(?:[^.\n]|\.\d)*+\s*+(?:\\\[\s*)?\Z"
    r"|\b(?:if|unless|not|want|need|requires?)(?: that)?[\s$\\(\[]*\Z|[\"“'][$\\( ]*\Z",
    re.IGNORECASE,
)
_REFUTED = re.compile(
    r"^[\s$\\)\]}*]*(?:\?|[,.(]? ?no\b)|[✗✘❌≠]|\\neq?\b"
    r"|\b(?:false|untrue|wrong|incorrect|invalid|impossible|absurd|nonsense|contradict\w*|mistake\w*"
    r"|error|typo|oops|wait|nope|fails?|inconsistent|extraneous|I mean|sorry|correction|actually)\b"
    r"|(?:\bnot|n.t|\bnever) (?:\w+ ){0,2}"
    r"(?:true|right|correct|equal|hold|work|possible|valid|satisf|solution|match|case|sense)",
    re.IGNORECASE,
)
_OTHER_ARITHMETIC = re.compile(
    r"\bbase[- ]?[$\\(]*(?:\d+\b(?! ?(?:[cm]?m|in|ft|feet|units?)\b)|[a-z]\b|two|three|four|five"
    r"|six|seven|eight|nine|twelve)|\d\}?_\{?\d|\\mathbb ?\{?[FZ]\}?_|\bGF\("
    r"|\b(?:binary|ternary|octal|hex|hexadecimal|xor|bitwise|boolean|nim|clock|defined?s?)\b",
    re.IGNORECASE,
)
_MODULUS = re.compile(r"(?:\b|\\[pb])mod(?:ulo|ular|ulus)?\b[\s{}$\\(]*+(\d{1,9}\b(?!\^))?")
_RESIDUES = re.compile(r"\b(?:remainder|residue|congruen|(?:last|units?|ones) (?:\w+ )?digit)")
# The units of each dimension. Between two of them, numbers change without any arithmetic.
_DIMENSIONS = [
    re.compile(rf"\b({names})(?:e?s)?\b")
    for names in [
        "sec|second|s|min|minute|h|hr|hour|day|week|month|year|decade|mph",
        "mm|cm|m|km|[a-z]*met(?:er|re)|in|inch|ft|foot|feet|yd|yard|mi|mile|acre|hectare",
        "mg|g|kg|[a-z]*gram|oz|ounce|lb|pound|ton|tonne",
        "ml|l|[a-z]*lit(?:er|re)|cup|pint|quart|gallon|[a-z]+spoon|oz|ounce",
        "cent|dollar|penny|pennie|pence|nickel|dime|euro|pound|yen|usd|eur",
        "[kmgt]b|[a-z]*byte|bit|[km]?wh?|[a-z]*watt|[a-z]*joule|k?j|k?cal|radian|degree|circ|c|f",
    ]
]
_FACTORS = (7, 12, 16, 24, 60, 100, 1000, 1024, 3600, 5280, 10**4, 10**6)
_SHORT_THIRDS_AND_SIXTHS = {Fraction(text) for text in (".33", ".66", ".67", ".17", ".83")}


def may_be_rounding(left: Side, right: Side, is_approximate: bool) -> bool:
    """Whether rounding, up or down and here or in an earlier step, could explain the gap."""
    a, b = left.expression, right.expression
    gap, size = abs(a.value - b.value), max(abs(a.value), abs(b.value))
    worked, claimed = (b, a) if left.is_a_number else (a, b)
    if gap < worked.slack(3) + claimed.slack(0):
        return True
    if gap < size / 20 and any(n.value in _SHORT_THIRDS_AND_SIXTHS for n in worked.numbers):
        return True
    if gap < size / 1000 and any(n.last_place and n.digits >= 5 for n in claimed.numbers):
        return True  # Only far decimals differ.
    if is_approximate and gap < size / 10:
        return True
    if claimed.value.denominator != 1 or any(number.last_place for number in claimed.numbers):
        return False
    digits = str(claimed.value)
    zeros = len(digits) - len(digits.rstrip("0"))
    keeps_figures = is_approximate or (zeros >= 3 and gap < size / 100)
    return gap < 1 or (keeps_figures and 2 * gap <= 10**zeros)


def may_be_shorthand(left: Side, right: Side) -> bool:
    """Whether percentages, units or a running total could explain the gap."""
    a, b = left.expression, right.expression
    tokens, units = [*left.tokens, *right.tokens], [*left.units, *right.units]
    ratio = max(abs(a.value / b.value), abs(b.value / a.value)) if a.value and b.value else 0
    factors = [factor for factor in _FACTORS if 99 * factor < 100 * ratio < 101 * factor]
    adds = any(t.text in ("+", "-") and p.kind != "sign" for p, t in pairwise(left.tokens))

    percents = [token.text.endswith(("%", "cent")) for token in tokens if token.kind == "number"]
    if any(percents) and (100 in factors or left.is_a_number or (adds and not all(percents))):
        return True  # "15/60 * 100 = 25%", "20% = 5 * 3" and "80 + 10% = 88"
    measures = [set(dimension.findall(" ".join(units))) for dimension in _DIMENSIONS]
    if any(len(names) > 1 for names in measures) or (any(measures) and factors):
        return True  # "1 h + 20 min = 80 min" and "2 * 30 = 1 hour"
    if re.search("circ|°|degree", " ".join(units)) and (
        (a.value - b.value) % 360 == 0 or any(token.text in (r"\pi", "π") for token in tokens)
    ):
        return True
    nouns = {unit.split()[0].removesuffix("s") for unit in units if unit}
    if left.units and (left.is_a_number or (adds and (len(nouns) > 1 or not right.units))):
        return True  # "1 box = 3 * 4" and "2 adults + 1 child = 25"
    if right.is_chained and any(abs(a.value) == number.value for number in b.numbers):
        return True  # "3 * 4 = 5 + 12 = 17"
    is_share = len(left.tokens) == 3 and left.tokens[1].text == "/" and a.value < 1 < b.value
    return is_share and not left.is_chained  # "2/3 = 40 pupils"


class Surroundings:
    """What the rest of a step says about its equations."""

    def __init__(self, step: str) -> None:
        self._step = step

    @cached_property
    def _moduli(self) -> set[int]:
        """Numbers that differ by a multiple of one count as equal. With 1 among them, all do."""
        named = _MODULUS.findall(self._step)
        moduli = {int(each) for each in named[:20] if each} - {0}
        is_unknown = _OTHER_ARITHMETIC.search(self._step) or (named and not moduli)
        return {1} if is_unknown else moduli

    def excuse(self, left: Side, right: Side, span: Span) -> bool:
        """Whether the step works in another arithmetic, or supposes or disowns the equation."""
        before = self._step[max(0, span[0] - _REACH) : span[0]]
        after = self._step[span[1] : span[1] + _REACH]
        a, b = left.expression.value, right.expression.value
        is_reduced = any((a - b).denominator > 1 or (a - b) % m == 0 for m in self._moduli)
        if is_reduced and not any(token.text == "%" for token in left.tokens):
            return True
        is_residue = 0 <= b < a and _RESIDUES.search(before)
        return bool(is_residue or _SUPPOSED.search(before) or _REFUTED.search(after))
