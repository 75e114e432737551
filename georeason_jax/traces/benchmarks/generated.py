"""Generated word problems whose first error is known exactly.

Every problem is solved twice, rightly and with one mistake, in numbers of the same lengths. A coin
then picks the solution to keep, so nothing but the mistake can tell the two apart.
"""

import operator
from collections.abc import Callable
from random import Random
from typing import NamedTuple

from georeason_jax.core.trace import Trace

GENERATED = "generated"

_Move = tuple[str, int]  # An operation and its operand.

_SMALLEST, _LARGEST = 4, 400
_SLIPS = (-20, -12, -10, -8, -6, -4, -3, -2, -1, 1, 2, 3, 4, 6, 8, 10, 12, 20)
_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
}


class _Setting(NamedTuple):
    """One kind of story. Alternatives are separated by a bar."""

    things: str
    opening: str
    gains: str
    losses: str
    question: str


_SETTINGS = (
    _Setting(
        "marbles|stamps|cards|shells|coins|stickers",
        "{name} has {n} {things}.",
        "{name} finds {n} more.|A friend adds {n}.|{name} buys {n}.",
        "{name} loses {n}.|{name} gives away {n}.|{name} sells {n}.",
        "How many does {name} have now?",
    ),
    _Setting(
        "books|lamps|hats|mugs|toys",
        "{name}'s shop stocks {n} {things}.",
        "A van brings {n}.|{n} more arrive.|Buyers return {n}.",
        "{n} are sold.|A school buys {n}.|{n} are sent back.",
        "How many are in stock?",
    ),
    _Setting(
        "dollars|euros|pounds",
        "{name} has saved {n} {things}.",
        "{name} earns {n}.|A gift adds {n}.|A refund brings {n}.",
        "{name} spends {n}.|A bill takes {n}.|{name} donates {n}.",
        "How much is saved now?",
    ),
    _Setting(
        "sheep|goats|hens|ducks|cows",
        "{name}'s farm has {n} {things}.",
        "{n} are born.|{name} buys {n}.|{n} more join.",
        "{n} run away.|{name} sells {n}.|A neighbour takes {n}.",
        "How many are on the farm?",
    ),
    _Setting(
        "points|tokens|gems",
        "{name} starts a game with {n} {things}.",
        "{name} wins {n}.|A bonus adds {n}.|A quest pays {n}.",
        "A foul costs {n}.|{name} loses {n}.|A rival steals {n}.",
        "What is the final total?",
    ),
    _Setting(
        "liters|gallons",
        "{name}'s tank holds {n} {things}.",
        "Rain adds {n}.|{name} pours in {n}.|A pump adds {n}.",
        "{n} leak out.|{name} drains {n}.|The garden uses {n}.",
        "How much is in the tank?",
    ),
    _Setting(
        "rolls|pies|cakes|muffins|cookies",
        "{name} bakes {n} {things}.",
        "{name} bakes {n} more.|A cook adds {n}.|Another batch makes {n}.",
        "Guests eat {n}.|{n} get burnt.|A cafe takes {n}.",
        "How many are there now?",
    ),
    _Setting(
        "members|players|singers|students",
        "{name}'s club has {n} {things}.",
        "{n} more sign up.|{name} recruits {n}.|{n} come back.",
        "{n} leave.|{n} move away.|{n} drop out.",
        "How many are in the club?",
    ),
)
_NAMES = (
    "Ada|Ali|Ana|Ben|Chen|Dan|Eva|Finn|Grace|Hana|Ivan|Jack|Kim|Leo|Lily|Maya|Mia|Nina|Noah|Omar"
    "|Paul|Raj|Rosa|Sam|Sara|Tom|Uma|Vera|Wei|Zoe"
)
_SCALINGS = {
    ("*", 2): "The total doubles.|That amount is doubled.",
    ("*", 3): "The total triples.|That amount is tripled.",
    ("/", 2): "The total is halved.|Only half are kept.",
    ("/", 3): "Only a third are kept.|The total falls to a third.",
}
_FIRST_STEPS = "First, {sum}.|Start with {sum}.|We get {sum} {things}.|{sum} {things}."
_NEXT_STEPS = (
    "Then {sum}.|Next, {sum}.|That makes {sum}.|Now there are {sum}.|This gives {sum} {things}."
    "|After that, {sum}.|{sum} {things}."
)
_LAST_STEPS = (
    "Finally, {sum}.|So the answer is {sum}.|In the end, {sum} {things}.|The total is {sum}."
)


def generated_traces(count: int = 300, seed: int = 0, misread: float = 0.0) -> list[Trace]:
    """Short word problems of 2 to 7 steps, about half of them with one wrong result.

    Later steps carry the wrong value on. A smaller count gives a prefix of a larger one.

    Args:
        count: How many problems.
        seed: Of everything about them.
        misread: The share of mistakes in which the sum is true but is not the story's: it has
            the wrong operation or the wrong number.
    """
    rng = Random(seed)
    return [_trace(rng, f"{GENERATED}-{seed}-{index}", misread) for index in range(count)]


def _trace(rng: Random, name: str, misread: float) -> Trace:
    length = rng.randint(2, 7)
    slip_at = rng.randrange(length)
    misreads = misread > 0 and rng.random() < misread
    while (solutions := _solve_twice(rng, length, slip_at, misreads)) is None:
        pass
    moves, mistaken, right, wrong = solutions
    is_wrong = rng.random() < 0.5
    used, values = (mistaken, wrong) if is_wrong else (moves, right)

    setting = rng.choice(_SETTINGS)
    words = {"name": _pick(rng, _NAMES), "things": _pick(rng, setting.things)}
    story = [setting.opening.format(n=values[0], **words)]
    steps = []
    for index, (sign, operand) in enumerate(moves):
        events = _SCALINGS.get((sign, operand), setting.gains if sign == "+" else setting.losses)
        story.append(_pick(rng, events).format(n=operand, **words))
        wordings = {0: _FIRST_STEPS, length - 1: _LAST_STEPS}.get(index, _NEXT_STEPS)
        equation = f"{values[index]} {used[index][0]} {used[index][1]} = {values[index + 1]}"
        steps.append(_pick(rng, wordings).format(sum=equation, **words))
    prompt = " ".join([*story, setting.question.format(**words)])
    return Trace(prompt, steps, slip_at if is_wrong else None, id=name, source=GENERATED)


def _solve_twice(
    rng: Random, length: int, slip_at: int, misreads: bool
) -> tuple[list[_Move], list[_Move], list[int], list[int]] | None:
    """Both lists of moves and both chains of values, or None if one leaves the allowed numbers."""
    moves, mistaken, right = [], [], [rng.randint(8, 60)]
    wrong = right.copy()
    for index in range(length):
        sign = rng.choice("+++---*//")
        operand = rng.randint(2, 3) if sign in "*/" else rng.randint(2, 25)
        used = _misread(rng, sign, operand) if misreads and index == slip_at else (sign, operand)
        if (sign == "/" and right[-1] % operand) or (used[0] == "/" and wrong[-1] % used[1]):
            return None
        slip = rng.choice(_SLIPS) if index == slip_at and not misreads else 0
        right.append(_OPERATIONS[sign](right[-1], operand))
        wrong.append(_OPERATIONS[used[0]](wrong[-1], used[1]) + slip)
        low, high = sorted((right[-1], wrong[-1]))
        if low < _SMALLEST or high > _LARGEST or len(str(low)) != len(str(high)):
            return None
        moves.append((sign, operand))
        mistaken.append(used)
    return moves, mistaken, right, wrong


def _misread(rng: Random, sign: str, operand: int) -> _Move:
    """The inverse operation, or another operand of the same length."""
    if rng.random() < 0.5:
        return dict(zip("+-*/", "-+/*", strict=True))[sign], operand
    others = range(2, 4) if sign in "*/" else range(2, 10) if operand < 10 else range(10, 26)
    return sign, rng.choice([other for other in others if other != operand])


def _pick(rng: Random, alternatives: str) -> str:
    return rng.choice(alternatives.split("|"))
