"""A detector on the held-out short cases: python benchmarks/cases.py [DETECTOR]"""

import json
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path

from georeason_jax import Detector

CASES = Path(__file__).parents[1] / "tests" / "cases"
detector = Detector.load(*sys.argv[1:])


def scored(name: str) -> list[tuple[dict, object]]:
    rows = [json.loads(line) for line in (CASES / name).read_text(encoding="utf-8").splitlines()]
    return list(zip(rows, detector.score_traces(rows), strict=True))


def show(title: str, hits: dict[str, list[bool]]) -> None:
    hits["all"] = [hit for each in hits.values() for hit in each]
    print(
        title, *(f"  {kind}: {sum(each)} of {len(each)}" for kind, each in hits.items()), sep="\n"
    )


plain, exact = scored("plain.jsonl"), defaultdict(list)
for row, result in plain:
    exact[row["source"]].append(result.first_error == row["first_error"])
show("Exact verdicts", exact)
right = [result for row, result in plain if row["first_error"] is None]
print(f"  right answers flagged: {sum(result.first_error is not None for result in right)}")
print(f"  right answers above 80%: {sum(result.p_error > 0.8 for result in right)}")

grounded = defaultdict(list)
for row, result in scored("grounded.jsonl"):
    grounded[row["source"]].append((result.first_error is not None) == bool(row["wrong_spans"]))
show("Right verdicts against a source", grounded)

above = defaultdict(list)
for (a, ours), (b, theirs) in product(scored("endings.jsonl"), repeat=2):
    if a["prompt"] == b["prompt"] and a["correct"] and not b["correct"]:
        above[f"{a['kind']} > {b['kind']}"].append(ours.p_answer_correct > theirs.p_answer_correct)
show("Pairs in the right order", above)
