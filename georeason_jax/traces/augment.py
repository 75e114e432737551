"""More training traces from those at hand: planted slips, and other styles of numbering."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple, Protocol, TypeVar

from georeason_jax.core.trace import Label, Trace
from georeason_jax.traces.arithmetic import NUMBER, evaluate, sum_behind, value_of, written_like

_Item = TypeVar("_Item")

_ATTEMPTS = 24
_SLIPS = (-10, -6, -4, -3, -2, -1, 1, 2, 3, 4, 6, 10)
_STYLES = ("Step {}: ", "Step {}. ", "**Step {}:** ", "### Step {}\n", "{}. ", "{}) ")
_PREFIX = re.compile(
    r"\s*(?:#{1,6} )?(?:\*\*step \d+[:.]?\*\*:?|(?P<bold>\*\*)?step \d+(?:[:.]|(?=\n))"
    r"|\d{1,3}[.)])\s+(?=\S)",
    re.IGNORECASE,
)
_NUMBERING = re.compile(r"(?:\bsteps? |^[ #*]*(?=\d+[.)]\s))(\d+)", re.IGNORECASE | re.MULTILINE)


class RandomSource(Protocol):
    """A `random.Random` or a NumPy `Generator`."""

    def random(self) -> Any:
        """A float from 0 up to 1."""


class _Number(NamedTuple):
    """A number in a step, with the sum that it is the true result of, if any."""

    step: int
    match: re.Match[str]
    value: Fraction
    sum: list[str | Fraction] | None


def corrupt(trace: Trace, rng: RandomSource) -> Trace | None:
    """The trace with one true result changed to a near number of the same length.

    The changed step is among those known to be right, and becomes the first error. Later steps
    use the new value, and their plain sums are worked out again; algebra is not.

    Returns:
        A new trace for the same problem, or None if no result can be changed unambiguously.
    """
    if trace.label in (Label.UNKNOWN, Label.SOMEWHERE):
        return None
    known_right = len(trace.steps) if trace.first_error is None else trace.label
    numbers = _numbers(trace.steps)
    results = [i for i, number in enumerate(numbers) if number.sum and number.step < known_right]
    given = {value_of(number) for number in NUMBER.findall(trace.prompt)}
    for _ in range(_ATTEMPTS if results else 0):
        target = _choose(rng, results)
        slipped = _slip(numbers[target], rng)
        changes = None if slipped is None else _carry(numbers, target, slipped, given)
        if not changes:
            continue
        steps = list(trace.steps)
        for number, text in reversed(changes):
            step = steps[number.step]
            steps[number.step] = step[: number.match.start()] + text + step[number.match.end() :]
        digest = hashlib.blake2b("\n".join(steps).encode(), digest_size=4).hexdigest()
        name = f"{trace.id}-corrupted-{digest}"
        return replace(_with_steps(trace, steps), first_error=numbers[target].step, id=name)
    return None


def restyle(trace: Trace, rng: RandomSource) -> Trace:
    """Strips prefixes such as "Step 1:" from a trace that has them, and adds them otherwise."""
    bare = [_without_prefix(step) for step in trace.steps]
    if bare != list(trace.steps):
        return _with_steps(trace, bare)
    style = _choose(rng, _STYLES)
    for number, index in enumerate(trace.written_steps, 1):
        bare[index] = style.format(number) + bare[index].lstrip()
    return _with_steps(trace, bare)


def _without_prefix(step: str) -> str:
    prefix = _PREFIX.match(step)
    # In "**Step 1: Add.**" the bold mark also opens the title, which stays.
    return (prefix["bold"] or "") + step[prefix.end() :] if prefix else step


def _choose(rng: RandomSource, items: Sequence[_Item]) -> _Item:
    return items[int(rng.random() * len(items))]


def _numbers(steps: Sequence[str]) -> list[_Number]:
    numbers = []
    for index, step in enumerate(steps):
        numbering = {match.start(1) for match in _NUMBERING.finditer(step)}
        for match in NUMBER.finditer(step):
            if match.start() not in numbering:
                numbers.append(_Number(index, match, value_of(match[0]), sum_behind(match)))
    return numbers


def _slip(number: _Number, rng: RandomSource) -> Fraction | None:
    # Moving the last digit that is not zero keeps a round number round, so its look is no clue.
    unit = Fraction(1, 10**6)
    while number.value % (10 * unit) == 0 and 100 * unit <= max(number.value, Fraction(10)):
        unit *= 10
    value = number.value + unit * _choose(rng, _SLIPS)
    text = written_like(value, number.match[0])
    return value if text and len(text) == len(number.match[0]) else None


def _carry(
    numbers: list[_Number], target: int, slipped: Fraction, given: set[Fraction]
) -> list[tuple[_Number, str]] | None:
    """Every number to rewrite, or None if the slip cannot be followed to the end."""
    meanings = given | {number.value for number in numbers[:target]}
    last_use = {number.value: index for index, number in enumerate(numbers)}
    moved: dict[Fraction, Fraction] = {}
    changes = []
    for index, number in enumerate(numbers[target:], target):
        old = number.value
        new: Fraction | None = moved.get(old, old)
        if number.sum:
            tokens = [moved.get(t, t) if isinstance(t, Fraction) else t for t in number.sum]
            new = slipped if index == target else evaluate(tokens)
            # If the old value also stands for something else, a later use could mean either.
            ambiguous = old in meanings and new != moved.get(old, old) and last_use[old] > index
            if new is None or ambiguous:
                return None
            moved[old] = new
        meanings.add(old)
        if new is not None and new != old:
            if (text := written_like(new, number.match[0])) is None:
                return None
            changes.append((number, text))
    return changes


def _with_steps(trace: Trace, steps: list[str]) -> Trace:
    """The trace with these steps in place of its own, also within its response."""
    if trace.response is None:
        return replace(trace, steps=steps)
    text, spans = trace.text_and_spans()
    for (start, end), step in reversed(list(zip(spans, steps, strict=True))):
        text = text[:start] + step + text[end:]
    return replace(trace, steps=steps, response=text)
