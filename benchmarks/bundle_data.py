"""Draws the default detector's real traces: python benchmarks/bundle_data.py DATA OUT

A sample is the first traces of a file in the order of a hash of their text, so a larger one holds
a smaller. PRM800K's problems that ProcessBench also has are left out. OUT/outcomes.jsonl has other
answers, marked by their final result. OUT/small.jsonl is the smaller models' sample.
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
    "processbench/gsm8k.jsonl": 400,
    "processbench/math.jsonl": 200,
    "processbench/olympiadbench.jsonl": 200,
    "processbench/omnimath.jsonl": 200,
    "prm800k/sample500.jsonl": 200,
    "mr_ben/biology.json": 50,
    "mr_ben/medicine.json": 50,
    "bigbench_mistake/logical_deduction.jsonl": 50,
    "halueval/general_data.json": 100,
}
SMALL = {"processbench/gsm8k.jsonl": 200, "processbench/math.jsonl": 100}
# For outcomes: GSM8K problems with both right and wrong candidates, and the last traces of math.
MIXED_PROBLEMS, LAST_TRACES = 120, 40


def place(trace: Trace) -> bytes:
    text = "\n".join([trace.prompt, *trace.steps])
    return hashlib.blake2b(text.encode(), digest_size=8).digest()


def write(path: Path, traces: Iterable[Trace]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(to_record(trace)) + "\n" for trace in traces))


data, out = map(Path, sys.argv[1:])
earlier, small = set[str](), list[Trace]()
for name, size in SIZES.items():
    traces = [t for t in read_traces([str(data / name)]) if t.label >= Label.CLEAN]
    ordered = sorted((t for t in traces if t.problem_key not in earlier), key=place)
    earlier |= {trace.problem_key for trace in traces}
    write((out / name).with_suffix(".jsonl"), ordered[:size])
    small += ordered[: SMALL.get(name, 0)]
write(out / "small.jsonl", small)

fours = windows(read_traces([str(data / "gsm8k_candidates/solutions.jsonl")]), 4)
mixed = islice((four for four in fours if len({t.label for t in four}) > 1), MIXED_PROBLEMS)
outcomes, path = [trace for four in mixed for trace in four], data / "processbench/math.jsonl"
rows = map(json.loads, path.read_text(encoding="utf-8").splitlines())
right = {row["id"] for row in rows if row["final_answer_correct"]}
later = sorted(read_traces([str(path)]), key=place)[-LAST_TRACES:]
outcomes += [replace(t, first_error=None if t.id in right else Label.SOMEWHERE) for t in later]
write(out / "outcomes.jsonl", outcomes)
