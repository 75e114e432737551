"""What scoring says about one trace."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from itertools import pairwise
from typing import Any, NamedTuple

from georeason_jax.core.trace import SEPARATOR

UNFAMILIAR = "This trace is unlike those that the detector was trained on; trust it less."
# A soft hyphen, a zero-width space, joiners and direction marks: writing needs them.
_INVISIBLE = "\xad\u200b\u200c\u200d\u200e\u200f\u2060"
_QUOTED_CHARACTERS = 60
# A step's own text may hold any ASCII bracket, and GSM8K's holds `<<` and `>>`.
BRACKETS = ("«", "»")
MARK_STYLES = {
    "wrong": "background:#ffd54a;color:#000;border-bottom:2px solid #d1352b",
    "mended": "background:none;color:inherit;border-bottom:2px dashed #2e8b57",
}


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

    @property
    def mark(self) -> str:
        """A key of `MARK_STYLES`."""
        return "mended" if self.mended else "wrong"

    @property
    def note(self) -> str:
        """One line for people."""
        heading = f"{self.kind.capitalize()}, {percent(self.p)}{', mended later' * self.mended}"
        return f"{heading}: {' '.join(self.reason.split())}"


class Row(NamedTuple):
    """A step as people see it: counted from 1, trimmed, and with its findings in reading order.

    The findings' spans count in `text`.
    """

    number: int
    step: StepResult
    is_first_error: bool
    text: str
    findings: Sequence[Finding]

    @property
    def shade(self) -> str:
        """A CSS colour, which is strong if either of the step's risks is."""
        return f"rgba(220,70,40,{0.45 * max(self.step.p_first_error, self.step.p_step_wrong):.2f})"


@dataclass(frozen=True)
class Result:
    """One trace.

    Attributes:
        first_error: Index of the likely first error, from 0; None if the trace is not flagged.
        p_error: The probability of any error.
        unfamiliar: Whether the trace is unlike the detector's training data.
        p_answer_correct: The probability that it ends with the right answer. Without a head that
            was trained on outcomes, that of no error. A reference settles it.
        findings: Those that reach their check's threshold, the likeliest first.
        sentences: If it was read against a source, each sentence's span and its own risk.
    """

    id: str
    prompt: str
    steps: tuple[StepResult, ...]
    first_error: int | None
    p_error: float
    unfamiliar: bool
    p_answer_correct: float = 0.0
    findings: tuple[Finding, ...] = ()
    sentences: tuple[tuple[tuple[int, int], float], ...] = ()

    def findings_by_step(self) -> list[list[Finding]]:
        """For each step its findings, with spans that count from the step's own start."""
        own, cursor = list[list[Finding]](), 0
        for index, step in enumerate(self.steps):
            start = step.span[0] if step.span else cursor
            here = (each for each in self.findings if each.step == index)
            own.append([_counted_from(start, each) for each in here])
            cursor += len(step.text) + len(SEPARATOR)
        return own

    def rows(self) -> Iterator[Row]:
        """What every display of the steps is made from."""
        for index, (step, own) in enumerate(zip(self.steps, self.findings_by_step(), strict=True)):
            indent = len(step.text) - len(step.text.lstrip())
            findings = sorted((_counted_from(indent, each) for each in own), key=lambda f: f.span)
            yield Row(index + 1, step, index == self.first_error, step.text.strip(), findings)

    @property
    def verdict(self) -> str:
        """One sentence for people. It quotes the step, which the answer may number otherwise."""
        chance = f"{percent(self.p_error)} chance of an error"
        if self.first_error is None:
            return f"{chance}: no step is flagged."
        words = " ".join(self.steps[self.first_error].text.split())
        if len(words) > _QUOTED_CHARACTERS:
            words = words[:_QUOTED_CHARACTERS].rsplit(" ", 1)[0] + " ..."
        return f'{chance}: first flagged at step {self.first_error + 1}, "{printable(words)}"'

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
            "sentences": [{"span": list(span), "p": p} for span, p in self.sentences],
            "steps": [
                {name: value for name, value in vars(step).items() if name != "place"}
                | {"span": step.span and list(step.span)}
                for step in self.steps
            ],
        }

    def __str__(self) -> str:
        lines = [self.verdict, self.outlook, *[UNFAMILIAR] * self.unfamiliar]
        for row in self.rows():
            cut = pieces(row.text, row.findings)
            text = "".join(words.join(BRACKETS) if mark else words for words, mark in cut)
            lines.append(
                f"{'>' if row.is_first_error else ' '} {row.number:>3} "
                f"{percent(row.step.p_first_error):>4}  {' '.join(text.split())}"
            )
            lines += [f"{'':12}^ {finding.note}" for finding in row.findings]
        return printable("\n".join(lines))

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr style="background:{row.shade};'
            f'font-weight:{"bold" if row.is_first_error else "normal"}"><td>{row.number}</td>'
            f"<td>{escape(percent(row.step.p_first_error))}</td>"
            f"<td>{escape(percent(row.step.p_step_wrong))}</td>"
            '<td style="text-align:left;white-space:pre-wrap">'
            + marked_html(pieces(row.text, row.findings))
            + "".join(f"<br><em>{escape(finding.note)}</em>" for finding in row.findings)
            + "</td></tr>"
            for row in self.rows()
        )
        note = f"<p><em>{UNFAMILIAR}</em></p>" * self.unfamiliar
        head = "<tr><th>step</th><th>first error here</th><th>own risk</th><th></th></tr>"
        summary = f"<p><b>{escape(self.verdict)}</b> {escape(self.outlook)}</p>"
        return f"{summary}{note}<table>{head}{rows}</table>"


def _counted_from(start: int, finding: Finding) -> Finding:
    return replace(finding, span=(finding.span[0] - start, finding.span[1] - start))


def pieces(
    text: str, findings: Sequence[Finding], part: tuple[int, int] | None = None
) -> list[tuple[str, str]]:
    """The text, or a part of it, as runs of words, each with its finding's mark or with "".

    Where findings overlap, one that stands hides one that is mended.
    """
    start, stop = part or (0, len(text))
    cuts = {start, *(at for each in findings for at in each.span if start < at < stop), stop}
    runs: list[tuple[str, str]] = []
    for left, right in pairwise(sorted(cuts)):
        over = {each.mark for each in findings if each.span[0] <= left < each.span[1]}
        mark = next((name for name in MARK_STYLES if name in over), "")
        before = runs.pop()[0] if runs and runs[-1][1] == mark else ""
        runs.append((before + text[left:right], mark))
    return runs


def marked_html(runs: Sequence[tuple[str, str]]) -> str:
    """Escaped. Each mark carries its style, since a notebook has no style sheet of ours."""
    return "".join(
        f'<mark class="{mark}" style="{MARK_STYLES[mark]}">{escape(words)}</mark>'
        if mark
        else escape(words)
        for words, mark in runs
    )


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
