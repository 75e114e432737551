"""Draws the default detector's real traces: python benchmarks/bundle_data.py DATA OUT

A sample is the first traces of a file in the order of a hash of their text, so a larger one holds
a smaller. PRM800K's problems that ProcessBench also has are left out. OUT/outcomes.jsonl has other
answers, marked by their final result. OUT/math100.jsonl is the smaller models' sample of math.
"""

import hashlib
import json
import sys
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path

from georeason_jax import Label, Trace
from georeason_jax.core.spool import windows
from georeason_jax.traces import read_traces, to_record

SIZES = {
    "processbench/gsm8k": 200,
    "processbench/math": 200,
    "processbench/olympiadbench": 60,
    "processbench/omnimath": 60,
    "prm800k/sample500": 60,
}
# For outcomes: GSM8K problems with both right and wrong candidates, and ProcessBench's next traces.
MIXED_PROBLEMS, NEXT_TRACES = 120, 40


def place(trace: Trace) -> bytes:
    text = "\n".join([trace.prompt, *trace.steps])
    return hashlib.blake2b(text.encode(), digest_size=8).digest()


def write(path: Path, traces: Iterable[Trace]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(to_record(trace)) + "\n" for trace in traces))


data, out = map(Path, sys.argv[1:])
earlier: set[str] = set()
for name, size in SIZES.items():
    traces = read_traces([str(data / f"{name}.jsonl")])
    ordered = sorted((t for t in traces if t.problem_key not in earlier), key=place)
    earlier |= {trace.problem_key for trace in traces}
    write(out / f"{name}.jsonl", ordered[:size])
    if name == "processbench/math":
        write(out / "math100.jsonl", ordered[:100])

fours = windows(read_traces([str(data / "gsm8k_candidates/solutions.jsonl")]), 4)
mixed = islice((four for four in fours if len({t.label for t in four}) > 1), MIXED_PROBLEMS)
outcomes, path = [trace for four in mixed for trace in four], data / "processbench/gsm8k.jsonl"
rows = map(json.loads, path.read_text(encoding="utf-8").splitlines())
right = {row["id"] for row in rows if row["final_answer_correct"]}
later = sorted(read_traces([str(path)]), key=place)[SIZES["processbench/gsm8k"] :][:NEXT_TRACES]
outcomes += [replace(t, first_error=None if t.id in right else Label.SOMEWHERE) for t in later]
write(out / "outcomes.jsonl", outcomes)
