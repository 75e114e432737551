"""What a check is: when it applies, what it reads, how it is fitted and what it may say."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from operator import attrgetter
from typing import ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from georeason_jax.core.data import StepData
from georeason_jax.core.settings import DetectorSettings
from georeason_jax.core.trace import Span, Trace
from georeason_jax.detectors.heads import Part
from georeason_jax.metrics import Scores
from georeason_jax.text.sentences import by_sentence

CHECKS: dict[str, type["Check"]] = {}
C = TypeVar("C", "Check", type["Check"])


class Remark(NamedTuple):
    """A finding as a check sees it. Its span counts from the start of its step."""

    step: int
    span: Span
    p: float
    reason: str


@dataclass(frozen=True)
class Opinion:
    """What one check says of one trace.

    Attributes:
        risks: `(steps,)`, each step's own chance of being wrong.
        remarks: Those that reach the check's threshold.
        so_far: `(steps,)`, the chance of an error up to each step, if the risks do not imply it.
        right: The chance that the final answer is right.
        raw: `(steps,)` risks before any calibration or reference, for other checks to read.
        mended: How many of the first steps the answer has since put right.
    """

    risks: np.ndarray | None = None
    remarks: Sequence[Remark] = ()
    so_far: np.ndarray | None = None
    right: float | None = None
    raw: np.ndarray | None = None
    mended: int = 0


Earlier = Mapping[str, Sequence[Opinion]]  # By kind, the earlier checks' opinion of each trace.


@dataclass(frozen=True)
class Course:
    """What fitting a check may use, beside its traces.

    Attributes:
        blocks: The model's depth.
        risks: The reasoning check's scores of any traces, by a fit that never saw their problems.
        columns: The readouts that those scores need.
    """

    settings: DetectorSettings
    blocks: int
    seed: int = 0
    risks: Callable[[StepData], Scores] | None = None
    columns: list[str] = field(default_factory=list)


class Check(Part):
    """A frozen dataclass that judges traces. A subclass that names its `kind` is known everywhere.

    Attributes:
        kind: Its name in findings and in `--checks`.
        by_sentence: Whether the traces that it applies to are read a sentence at a time.
        after: The kinds whose opinions it reads. It applies only where they do.
    """

    kind: ClassVar[str]
    by_sentence: ClassVar[bool] = False
    after: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        if kind is not None:
            cls.kind, CHECKS[kind] = kind, cls

    @classmethod
    def applies(cls, trace: Trace) -> bool:
        return True

    @classmethod
    def replaces(cls, trace: Trace) -> tuple[str, ...]:
        """The kinds that have nothing to add on a trace that this check applies to."""
        return ()

    @classmethod
    def learns_from(cls, trace: Trace) -> bool:
        """Whether the trace has the labels that it needs."""
        return False

    @classmethod
    def reads(cls, course: Course) -> list[str]:
        """The readouts that fitting needs. Their questions are the ones that it asks."""
        return []

    @classmethod
    def needs_fitting(cls) -> bool:
        """One with no fields has nothing to learn."""
        return is_dataclass(cls) and bool(fields(cls))

    @classmethod
    def fit(cls, data: StepData, course: Course) -> Self:
        raise NotImplementedError

    @property
    def columns(self) -> list[str]:
        """The readouts that judging needs."""
        return []

    def judge(self, data: StepData, earlier: Earlier) -> list[Opinion]:
        raise NotImplementedError

    def recalibrated(self, data: StepData, rate: float | None) -> Self:
        """With probabilities and threshold that suit these traces. `rate` bounds false alarms."""
        return self

    def growing(self) -> Self:
        """The form for an answer that may go on."""
        return self


def applying(checks: Sequence[C], trace: Trace) -> tuple[C, ...]:
    """The checks, or kinds of check, that judge this trace."""
    own = [check for check in checks if check.applies(trace)]
    kinds = {check.kind for check in own}
    for check in own:
        kinds -= set(check.replaces(trace))
    return tuple(each for each in own if each.kind in kinds and kinds.issuperset(each.after))


def as_read(checks: Sequence[C], trace: Trace) -> Trace:
    """The trace that the model reads for these checks, which all apply."""
    return by_sentence(trace) if any(map(attrgetter("by_sentence"), checks)) else trace


def columns_of_checks(checks: Sequence[Check]) -> list[str]:
    return list(dict.fromkeys(name for check in checks for name in check.columns))


def by_trace(values: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    """`(all steps, ...)` cut into traces."""
    return np.split(values, np.cumsum(lengths)[:-1])
