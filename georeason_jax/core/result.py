"""What scoring says about one trace."""

import unicodedata
from dataclasses import dataclass, field, replace
from html import escape
from typing import Any

from georeason_jax.core.trace import SEPARATOR

UNFAMILIAR = "This trace is unlike those that the detector was trained on; trust it less."
# A soft hyphen, a zero-width space, joiners and direction marks: writing needs them.
_INVISIBLE = "\xad\u200b\u200c\u200d\u200e\u200f\u2060"


@dataclass(frozen=True)
class StepResult:
    """One step.

    Attributes:
        p_first_error: The probability that the first error is here.
        p_wrong: The probability that it is here or earlier.
        p_step_wrong: This step's own risk, which an earlier error does not use up.
        span: Its `[start, stop)` in the response, if one was given.
        place: Where the step lies in the detector's lens; None for a blank step.
    """

    text: str
    p_first_error: float
    p_wrong: float
    p_step_wrong: float = 0.0
    span: tuple[int, int] | None = None
    place: tuple[float, float] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Finding:
    """Something that a check holds against an answer.

    Attributes:
        step: Its step's index.
        span: The `[start, stop)` of the words at fault, in the response or else in the steps
            joined by blank lines.
        kind: The check's name: `reasoning`, `arithmetic` or `unsupported` for the built-in ones.
        mended: Whether the answer later puts it right, so that it counts as no error.
    """

    step: int
    span: tuple[int, int]
    p: float
    kind: str
    reason: str
    mended: bool = False


@dataclass(frozen=True)
class Result:
    """One trace.

    Attributes:
        first_error: Index of the likely first error, from 0; None if the trace is not flagged.
        p_error: The probability of any error.
        unfamiliar: Whether the trace is unlike the detector's training data.
        p_answer_correct: The probability that it ends with the right answer. Without a head that
            was trained on outcomes, that of no error. It is 0 for a reply that gives no answer.
        findings: Those that reach their check's threshold, the likeliest first.
    """

    id: str
    prompt: str
    steps: tuple[StepResult, ...]
    first_error: int | None
    p_error: float
    unfamiliar: bool
    p_answer_correct: float = 0.0
    findings: tuple[Finding, ...] = ()

    def findings_by_step(self) -> list[list[Finding]]:
        """For each step its findings, with spans that count from the step's own start."""
        own, cursor = list[list[Finding]](), 0
        for index, step in enumerate(self.steps):
            start = step.span[0] if step.span else cursor
            here = (each for each in self.findings if each.step == index)
            own.append([replace(f, span=(f.span[0] - start, f.span[1] - start)) for f in here])
            cursor += len(step.text) + len(SEPARATOR)
        return own

    @property
    def verdict(self) -> str:
        """One sentence for people, who count steps from 1."""
        chance = f"{percent(self.p_error)} chance of an error"
        if self.first_error is None:
            return f"{chance}: no step is flagged."
        return f"{chance}: first flagged at step {self.first_error + 1}."

    @property
    def outlook(self) -> str:
        """The same for the other question."""
        return f"{percent(self.p_answer_correct)} chance that the final answer is right."

    def to_dict(self) -> dict[str, Any]:
        """The line that `georeason score --json` prints."""
        return {
            "id": self.id,
            "first_error": self.first_error,
            "p_error": self.p_error,
            "p_answer_correct": self.p_answer_correct,
            "unfamiliar": self.unfamiliar,
            "findings": [vars(each) | {"span": list(each.span)} for each in self.findings],
            "steps": [
                {name: value for name, value in vars(step).items() if name != "place"}
                | {"span": step.span and list(step.span)}
                for step in self.steps
            ],
        }

    def __str__(self) -> str:
        lines = [
            f"{'>' if index == self.first_error else ' '} {index + 1:>3} "
            f"{percent(step.p_first_error):>4}  {printable(' '.join(step.text.split()))}"
            for index, step in enumerate(self.steps)
        ]
        return "\n".join([self.verdict, self.outlook, *[UNFAMILIAR] * self.unfamiliar, *lines])

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr style="background:rgba(220,70,40,{0.6 * step.p_first_error:.2f});'
            f'font-weight:{"bold" if index == self.first_error else "normal"}">'
            f"<td>{index + 1}</td><td>{escape(percent(step.p_first_error))}</td>"
            f'<td style="text-align:left;white-space:pre-wrap">{escape(step.text)}</td></tr>'
            for index, step in enumerate(self.steps)
        )
        note = f"<p><em>{UNFAMILIAR}</em></p>" * self.unfamiliar
        head = "<tr><th>step</th><th>first error here</th><th></th></tr>"
        summary = f"<p><b>{escape(self.verdict)}</b> {escape(self.outlook)}</p>"
        return f"{summary}{note}<table>{head}{rows}</table>"


def percent(probability: float) -> str:
    """Rounded, but never to certainty."""
    return "<1%" if probability < 0.01 else ">99%" if probability > 0.99 else f"{probability:.0%}"


def printable(text: str) -> str:
    """Spells out control characters, so that users' text cannot command a terminal."""
    return "".join(c if _is_safe(c) else " " if c in "\t\r" else ascii(c)[1:-1] for c in text)


def _is_safe(c: str) -> bool:
    # Zs is every width of space. Cn is what this Python does not know yet, such as new emoji.
    return (
        c.isprintable() or c == "\n" or c in _INVISIBLE or unicodedata.category(c) in ("Zs", "Cn")
    )
