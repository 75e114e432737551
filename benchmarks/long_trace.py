"""Peak memory for one 8,000-token trace with every statistic: python long_trace.py DATA"""

import resource
import sys
import time

import numpy as np

from georeason_jax import Backbone, Trace
from georeason_jax.traces import read_traces

backbone = Backbone.load("HuggingFaceTB/SmolLM2-135M-Instruct")
steps = [step for trace in read_traces(sys.argv[1:])[:40] for step in trace.steps]
ends = backbone.encoder.encode([Trace("Go on.", steps)])[0].spans[1:, 1]
count = int(np.searchsorted(ends, 8000)) + 1
start = time.perf_counter()
backbone.extract([Trace("Go on.", steps[:count])], ["mean@30", "likelihood", "attention@20"])
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
print(f"{ends[count - 1]:,} tokens, {time.perf_counter() - start:.1f} s, peak {peak:.2f} GB")
