"""`georeason select`: the best of several answers to each problem, beside simpler choices."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from georeason_jax.commands.score import chunks, result_line, results
from georeason_jax.core.errors import InputError
from georeason_jax.core.files import plain
from georeason_jax.core.result import Result
from georeason_jax.core.trace import Label, Trace
from georeason_jax.report.tables import Estimate, Table
from georeason_jax.report.terminal import print_table
from georeason_jax.scoring import Detector
from georeason_jax.scoring.votes import tally, with_votes
from georeason_jax.text.finals import marked_by_gold, vote_groups
from georeason_jax.traces import BadRecord, ReadOptions, iter_entries

logger = logging.getLogger(__name__)

Rule = Literal["score", "vote"]


class Candidate(NamedTuple):
    id: str
    text: str
    score: float
    right: bool | None
    kept: dict[str, Any]

    @classmethod
    def of(cls, trace: Trace, score: float, kept: dict[str, Any]) -> "Candidate":
        return cls(trace.id, trace.text, score, trace.outcome, kept)


def question_key(trace: Trace) -> bytes:
    """A digest of exactly what was asked, but for runs of white space."""
    asked = [*map(": ".join, trace.history), *trace.context, trace.prompt]
    asked = asked if trace.problem is None else [trace.problem]
    return hashlib.blake2b(ascii([text.split() for text in asked]).encode()).digest()


def preferences(candidates: Sequence[Candidate]) -> dict[str, np.ndarray]:
    """By each rule, how much it wants each candidate."""
    scores = np.array([each.score for each in candidates])
    lengths = np.array([len(each.text) for each in candidates])
    groups = vote_groups(each.text for each in candidates)
    return {
        "score": scores,
        "vote": with_votes(scores, groups),
        "random": np.zeros(len(candidates)),
        "majority": tally(np.array([group is not None for group in groups], float), groups),
        "longest": lengths,
        "shortest": -lengths,
        "oracle": np.array([bool(each.right) for each in candidates], float),
    }


def _scored(
    detector: Detector, location: str, options: ReadOptions, gold: str | None
) -> Iterator[tuple[Trace | BadRecord, Result | BadRecord, dict[str, Any]]]:
    wanted = ",".join(filter(None, [options.keep_columns, gold])) or None
    for chunk in chunks(iter_entries(location, replace(options, keep_columns=wanted))):
        for result, (record, kept) in zip(results(detector, chunk), chunk, strict=True):
            if isinstance(record, Trace) and gold is not None:
                unmarked = replace(record, first_error=Label.UNKNOWN, answer_correct=None)
                record = marked_by_gold(unmarked, kept[gold])
            yield record, result, kept


def accuracies(problems: Iterable[Sequence[Candidate]]) -> Table | None:
    """Of each rule, on the problems whose outcomes are all known."""
    hits, mixed = defaultdict(list), []
    for candidates in problems:
        if None not in (right := [each.right for each in candidates]):
            mixed.append(len(set(right)) > 1)
            # A tie counts as a random pick among the tied, so the file's order gives nothing away.
            for rule, values in preferences(candidates).items():
                hits[rule].append(np.mean(np.array(right)[values == values.max()]))
    if not mixed:
        return None
    rows: list[list[Estimate | str]] = [
        [
            rule,
            Estimate(float(np.mean(each))),
            Estimate(float(np.mean(each, where=mixed)) if any(mixed) else None),
        ]
        for rule, each in hits.items()
    ]
    header = ["rule", f"all {len(mixed):,}", f"the {sum(mixed):,} with right and wrong answers"]
    return Table("Problems for which the pick is right, %", header, rows)


def _pick(candidates: Sequence[Candidate], by: Rule) -> str:
    scores = [each.score for each in candidates]
    best = candidates[int(np.argmax(scores if by == "score" else preferences(candidates)[by]))]
    line = {"id": best.id, "response": best.text, "p_answer_correct": best.score}
    line |= {"candidates": len(candidates)} | ({"fields": plain(best.kept)} if best.kept else {})
    return json.dumps(line, default=str)


def _check_marks(marks: Sequence[bool | None], gold: str) -> None:
    if unmarked := marks.count(None):
        logger.warning(
            "%d answers have no final answer in %r, so the table leaves out their problems.",
            unmarked,
            gold,
        )
    if False in marks and True not in marks:
        logger.warning("No answer matches %r. Check that it holds the final answers.", gold)


def select(
    detector: Detector, location: str, options: ReadOptions, by: Rule, gold: str | None
) -> int:
    """Prints a line for each problem, and each rule's accuracy where outcomes are known.

    Returns:
        How many answers could not be read or scored.
    """
    problems: dict[object, list[Candidate]] = defaultdict(list)
    unread: dict[object, str] = {}
    failed = 0
    for record, result, kept in _scored(detector, location, options, gold):
        failed += isinstance(result, BadRecord)
        if isinstance(record, BadRecord):
            key: object = question_key(Trace(record.prompt, ["-"])) if record.prompt else record.id
            unread[key] = result_line(record, kept)
            problems.setdefault(key, [])
        else:
            score = result.p_answer_correct if isinstance(result, Result) else 0.0
            problems[question_key(record)].append(Candidate.of(record, score, kept))
    marks = [each.right for candidates in problems.values() for each in candidates]
    if not marks:
        raise InputError(f"{location} has no answer that can be read")
    for key, candidates in problems.items():
        print(_pick(candidates, by) if candidates else unread[key])
    if gold is not None:
        _check_marks(marks, gold)
    # A problem with nothing to pick from is a miss for every rule.
    nothing = [Candidate("", "", 0.0, False if set(marks) != {None} else None, {})]
    if table := accuracies(candidates or nothing for candidates in problems.values()):
        print_table(table, stderr=True)
    return failed
