"""The evidence that the hazard detectors weigh, for each layout."""

from georeason_jax.core.data import RISKS
from georeason_jax.core.settings import DetectorSettings
from georeason_jax.detectors.evidence import Causes, Equations, Evidence, Fields, Shape, States
from georeason_jax.readouts import (
    Branch,
    Closing,
    Doubt,
    Ending,
    Expected,
    Mean,
    Numbers,
    Question,
    Reaction,
    Readout,
    Spread,
)

_NUMBERS = Numbers().key


def blocks_at(depths: tuple[float, ...], blocks: int) -> list[int]:
    """The blocks at these shares of a model's depth."""
    return sorted({max(1, round(depth * blocks)) for depth in depths})


def own_answer(block: int) -> Causes:
    """Errors at large show in pooled states, and slips in the model's doubts about numbers."""
    summaries = Fields(_NUMBERS, 0.3, ("total_surprise", "total_entropy", "count"))
    surprise = Fields(_NUMBERS, 10.0, ("greatest_surprise",), log=False)
    pooled = States(Mean(block).key, 0.5), States(Spread(block).key, 0.5)
    return (
        (*pooled, Shape(), summaries),
        (summaries, surprise, States(Doubt(block).key, 1.5, scaled=False)),
    )


def ninths(blocks: int, *shares: float) -> list[int]:
    """The blocks at so many ninths of the depth. The reviewer reads no state past five ninths."""
    return [max(1, round(share / 9 * blocks)) for share in shares]


def review(blocks: int) -> Causes:
    """How the model would settle its doubt about each step, beside what it made of the step."""
    middle, last = ninths(blocks, 4.5, 5)
    wide: list[Readout] = [Mean(last), Mean(middle), Question(last), Branch(last)]
    wide += [Reaction(middle, after=last), Doubt(last, after=last)]
    numbers = Numbers(after=last).key
    narrow = (
        Fields(numbers, 0.1, Numbers.fields),
        Fields(numbers, 0.3, ("greatest_surprise",), log=False),
    )
    return ((*(States(each.key, 0.8) for each in wide), *narrow, Equations(), Shape(causal=True)),)


def doubts(settings: DetectorSettings, blocks: int) -> str | None:
    """The readout that says which number the reviewer doubts, at no further cost."""
    reads_numbers = settings.layout == "review" and settings.slips is not False
    return Expected(after=ninths(blocks, 5)[0]).key if reads_numbers else None


def ending(layout: str, blocks: int, column: str) -> Causes:
    """For a whole answer: the last step's `column`, any closing question, and the step risks."""
    middle, last = ninths(blocks, 4.5, 5)
    asked = [each.key for each in (Closing(last), Closing(middle), Ending(last))]
    wide = (States(key, 0.8) for key in [column, *asked * (layout == "review")])
    return ((*wide, Evidence(RISKS, 1.0)),)


def designs(settings: DetectorSettings, blocks: int) -> list[Causes]:
    """Those among which cross-validation chooses, for a model of this depth."""
    if settings.layout == "review":
        return [review(blocks)]
    return [own_answer(block) for block in blocks_at(settings.depths, blocks)]
