"""`georeason select`: the best of several answers to each problem, beside simpler choices."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from math_verify import parse, verify

from georeason_jax.commands.score import chunks, results
from georeason_jax.core.errors import InputError
from georeason_jax.core.files import plain
from georeason_jax.core.result import Result
from georeason_jax.core.trace import Label, Trace
from georeason_jax.report.tables import Estimate, Table
from georeason_jax.scoring import Detector
from georeason_jax.text.finals import marked_by_gold
from georeason_jax.traces import ReadOptions, iter_entries

logger = logging.getLogger(__name__)

Rule = Literal["score", "vote"]


class Candidate(NamedTuple):
    id: str
    text: str
    score: float
    final: list[Any]  # Its final answer as math-verify reads it; empty if it has none.
    right: bool | None
    kept: dict[str, Any]

    @classmethod
    def of(cls, trace: Trace, score: float, kept: dict[str, Any]) -> "Candidate":
        text, known = trace.text_and_spans()[0], trace.label != Label.UNKNOWN
        right = trace.label == Label.CLEAN if known else None
        return cls(trace.id, text, score, parse(text), right, kept)


def _votes(candidates: Sequence[Candidate], weights: np.ndarray) -> np.ndarray:
    """For each candidate, the total weight of those with its final answer."""
    leaders: list[int] = []
    for index, each in enumerate(candidates):
        same = (i for i in dict.fromkeys(leaders) if verify(candidates[i].final, each.final))
        leaders.append(next(same, index))
    return np.bincount(leaders, weights)[leaders]


def preferences(candidates: Sequence[Candidate]) -> dict[str, np.ndarray]:
    """By each rule, how much it wants each candidate."""
    scores = np.array([each.score for each in candidates])
    lengths = np.array([len(each.text) for each in candidates])
    has_final = np.array([bool(each.final) for each in candidates], float)
    votes = _votes(candidates, scores)
    return {
        "score": scores,
        "vote": np.where(votes == votes.max(), 1 + scores, 0),  # Its best-scored answer.
        "random": np.zeros(len(candidates)),
        "majority": _votes(candidates, has_final),
        "longest": lengths,
        "shortest": -lengths,
        "oracle": np.array([bool(each.right) for each in candidates], float),
    }


def _candidates(
    detector: Detector, location: str, options: ReadOptions, gold: str | None
) -> Iterator[tuple[str, Candidate]]:
    wanted = ",".join(filter(None, [options.keep_columns, gold])) or None
    for chunk in chunks(iter_entries(location, replace(options, keep_columns=wanted))):
        for result, (trace, kept) in zip(results(detector, chunk), chunk, strict=True):
            if isinstance(trace, Trace):
                if gold is not None:
                    trace = marked_by_gold(replace(trace, first_error=Label.UNKNOWN), kept[gold])
                score = result.p_answer_correct if isinstance(result, Result) else 0.0
                yield trace.problem_key, Candidate.of(trace, score, kept)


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


def select(
    detector: Detector, location: str, options: ReadOptions, by: Rule, gold: str | None
) -> Table | None:
    """Prints a line for each problem. Returns each rule's accuracy, where outcomes are known."""
    problems = defaultdict(list)
    for problem, candidate in _candidates(detector, location, options, gold):
        problems[problem].append(candidate)
    if not problems:
        raise InputError(f"{location} has no answer that can be read")
    for candidates in problems.values():
        best = candidates[preferences(candidates)[by].argmax()]
        line = {"id": best.id, "response": best.text, "p_answer_correct": best.score}
        line |= {"candidates": len(candidates)} | (
            {"fields": plain(best.kept)} if best.kept else {}
        )
        print(json.dumps(line, default=str))
    return accuracies(problems.values())
