"""How often the marks of final answers agree with those of two public sets.

    python benchmarks/finals.py MATH_ANSWERS.jsonl GSM8K_SOLUTIONS.jsonl

The first file has a line for each problem, with its `answer` and its `answers`, each of which has
`steps`, its last box as `final`, and `correct`. The second is GSM8K's example model solutions.
Each kind of disagreement is printed once, since either mark may be the wrong one.
"""

import json
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from georeason_jax.text.finals import final_answer, matches

Marked = tuple[str, str, str, bool]  # The set, the reference, the response and its mark.


def math_answers(path: Path) -> Iterator[Marked]:
    for problem in map(json.loads, path.read_text().splitlines()):
        for answer in problem["answers"]:
            name = "MATH, boxed" if answer["final"] else "MATH, with no box"
            yield name, problem["answer"], "\n\n".join(answer["steps"]), answer["correct"]


def gsm8k_answers(path: Path) -> Iterator[Marked]:
    for problem in map(json.loads, path.read_text().splitlines()):
        for answer in problem.values():
            if isinstance(answer, dict):
                yield "GSM8K", problem["ground_truth"], answer["solution"], answer["is_correct"]


def main(math: Path, gsm8k: Path) -> None:
    counts, shown, start = Counter(), set(), time.perf_counter()
    for name, reference, response, theirs in [*math_answers(math), *gsm8k_answers(gsm8k)]:
        ours = matches(reference, response)
        counts[name, theirs, ours] += 1
        if (
            ours != theirs
            and (pair := (final_answer(reference), final_answer(response))) not in shown
        ):
            shown.add(pair)
            print(f"{name}: {ours} for {pair}, ending {response[-110:]!r}")
    for (name, theirs, ours), count in sorted(counts.items(), key=str):
        print(f"{name}: marked {theirs} there and {ours} here: {count:,}")
    print(f"{counts.total():,} answers in {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
