"""Records in and lines of `georeason score --json` out, for callers that must never stop."""

from collections.abc import Sequence
from typing import Any

from georeason_jax.core.result import Result
from georeason_jax.scoring.detector import Detector
from georeason_jax.traces import BadRecord

Line = dict[str, Any]


def as_line(outcome: Result | BadRecord) -> Line:
    if isinstance(outcome, BadRecord):
        return {"id": outcome.id, "error": outcome.message}
    return outcome.to_dict()


def score_lines(detector: Detector, records: Sequence[Any]) -> list[Line]:
    """One line for each record. That of a record that cannot be scored has an `error`."""
    return [as_line(outcome) for outcome in detector.score_each(records)]
