"""`Detector.score_traces` against a bare pass of transformers in bfloat16 over the same text.

    python benchmarks/scoring.py math.jsonl:100 math.jsonl:4 ragtruth.jsonl:100

Each case is a file and how many traces a call gets. No trace is read twice, and the two sides take
turns. The peer reads the detector's own tokens without its questions, and judges nothing.
"""

import argparse
import pickle
import sys
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import astuple
from itertools import islice
from pathlib import Path
from subprocess import PIPE, Popen

import extraction
import numpy as np
from extraction import Side, ask

from georeason_jax import Detector
from georeason_jax.traces import read_traces

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("cases", nargs="+", metavar="FILE:TRACES")
parser.add_argument("--peer", default=sys.executable, metavar="PYTHON", help="one that has torch")
args = parser.parse_args()

backbone, unread = Detector.load().backbone, {}
sides = {
    Side("tuned", "bfloat16", layout="review"): args.peer,
    Side("default", "auto"): sys.executable,
}
with ExitStack() as stack:
    workers = []
    for side, python in sides.items():
        command = [python, extraction.__file__, "--serve"]
        workers.append(stack.enter_context(Popen(command, stdin=PIPE, stdout=PIPE)))
        ask(workers[-1], (astuple(side), backbone.source.name))
    print(
        "| file | traces | tokens | transformers, s | ours, s | ratio |\n|---|---|---|---|---|---|"
    )
    for number, case in enumerate([args.cases[0].rpartition(":")[0] + ":1", *args.cases]):
        name, _, count = case.rpartition(":")
        if name not in unread:  # In a random order of problems, whose answers stay together.
            problems = defaultdict(list)
            for trace in read_traces([name]):
                problems[trace.problem_key].append(trace)
            order = np.random.default_rng(0).permutation(sorted(problems))
            unread[name] = iter([trace for key in order for trace in problems[key]])
        traces, seconds = list(islice(unread[name], int(count))), []
        for worker in workers:
            ask(worker, traces)
            seconds.append(pickle.load(worker.stdout)[0])
        tokens, (theirs, ours) = sum(len(e.tokens) for e in backbone.encode(traces)), seconds
        if number:  # The first call loads the model.
            cells = Path(name).name, count, f"{tokens:,}", f"{theirs:.1f}", f"{ours:.1f}"
            print("|", " | ".join(cells), f"| {theirs / ours:.2f}x |", flush=True)
    for worker in workers:
        ask(worker, None)
