"""The evidence that the hazard detectors weigh, for each layout."""

from georeason_jax.core.data import RISKS
from georeason_jax.core.settings import DetectorSettings
from georeason_jax.detectors.evidence import Causes, Evidence, Fields, Shape, States
from georeason_jax.readouts import (
    Branch,
    Closing,
    Doubt,
    Ending,
    Mean,
    Numbers,
    Question,
    Reaction,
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


def review(blocks: int) -> Causes:
    """How the model would settle its doubt about each step, beside what it made of the step."""
    early, middle, late, later = (max(1, round(n / 12 * blocks)) for n in (6, 7, 8, 9))
    wide = Mean(middle), Mean(later), Question(late), Branch(late), Reaction(early), Doubt(late)
    numbers = (
        Fields(_NUMBERS, 0.1, Numbers.fields),
        Fields(_NUMBERS, 0.3, ("greatest_surprise",), log=False),
    )
    return ((*(States(each.key, 0.8) for each in wide), *numbers, Shape(causal=True)),)


def ending(layout: str, blocks: int, column: str) -> Causes:
    """For the final answer: step risks, and the closing question or else the last step."""
    late, later = (max(1, round(depth * blocks)) for depth in (2 / 3, 5 / 6))
    asked = [each.key for each in (Closing(late), Closing(later), Ending(late))]
    wide = (States(key, 0.8) for key in (asked if layout == "review" else [column]))
    return ((*wide, Evidence(RISKS, 1.0)),)


def designs(settings: DetectorSettings, blocks: int) -> list[Causes]:
    """Those among which cross-validation chooses, for a model of this depth."""
    if settings.layout == "review":
        return [review(blocks)]
    return [own_answer(block) for block in blocks_at(settings.depths, blocks)]
