"""Time and peak memory of scoring one long trace, made of the steps of many."""

import argparse
import resource
import time

import numpy as np

from georeason_jax import Detector, Trace
from georeason_jax.traces import read_traces

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="+")
parser.add_argument("--detector", default="default")
parser.add_argument("--tokens", type=int, default=30_000)
args = parser.parse_args()

detector = Detector.load(args.detector)
steps = [step for trace in read_traces(args.data)[:200] for step in trace.without_blanks().steps]
ends = detector.backbone.encoder.encode([Trace("Go on.", steps)])[0].spans[1:, 1]
count = int(np.searchsorted(ends, args.tokens)) + 1
start = time.perf_counter()
result = detector.score("Go on.", steps[:count])
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
print(f"{ends[count - 1]:,} tokens in {len(result.steps)} steps, {detector.backbone.precision}")
seconds, busy = time.perf_counter() - start, time.process_time()
print(f"{seconds:.0f} s, {busy:.0f} s of processor time, peak {peak:.1f} GB")
