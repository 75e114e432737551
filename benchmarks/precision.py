"""What each precision does to a detector's verdicts, on problems that it never trained on."""

import argparse

import numpy as np

from georeason_jax import Detector
from georeason_jax.commands.inputs import unseen
from georeason_jax.traces import read_traces
from georeason_jax.training.folds import sample_traces

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("detector")
parser.add_argument("data", nargs="+")
parser.add_argument("--limit", type=int, default=200)
parser.add_argument(
    "--precisions", nargs="+", default=["bfloat16", "int8"], help="the first is the reference"
)
args = parser.parse_args()
traces = unseen(read_traces(args.data), Detector.load(args.detector).trained)[0]
traces = sample_traces(traces, args.limit, seed=0)
print("| precision | flagged | same verdict | mean change in p_error |\n|---|---|---|---|")
reference = None
for precision in args.precisions:
    results = Detector.load(args.detector, precision=precision).score_traces(traces)
    pairs = list(zip(results, reference := reference or results, strict=True))
    flagged = sum(result.first_error is not None for result in results)
    same = sum(a.first_error == b.first_error for a, b in pairs)
    change = np.mean([abs(a.p_error - b.p_error) for a, b in pairs])
    print(f"| {precision} | {flagged} | {same} of {len(traces)} | {change:.3f} |", flush=True)
