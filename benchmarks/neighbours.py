"""How far a score moves with what else is in the call: python neighbours.py FILE [PRECISION]"""

import sys

import numpy as np

from georeason_jax import Detector
from georeason_jax.traces import read_traces

traces, detector = read_traces(sys.argv[1:2]), Detector.load(precision=[*sys.argv, "auto"][2])
together, alone = detector.score_traces(traces), [detector.score_traces([t])[0] for t in traces]
for name in ("p_error", "p_answer_correct"):
    gaps = np.abs(
        [getattr(a, name) - getattr(b, name) for a, b in zip(together, alone, strict=True)]
    )
    print(
        f"{detector.backbone.precision}, {name}: mean {gaps.mean():.4f}, greatest {gaps.max():.4f}"
    )
