"""How fast the host can feed an accelerator: everything but the model, which here costs nothing.

Traces are tokenised, packed as for a GPU, and read out at a real width. With a store, every
default column is also checked and written.
"""

import argparse
import tempfile
import time
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from georeason_jax import Backbone
from georeason_jax.commands.arguments import DEFAULT_MODEL
from georeason_jax.core.settings import DetectorSettings
from georeason_jax.detectors.catalogue import chosen_detectors, columns_for
from georeason_jax.states.extraction import extract
from georeason_jax.traces import read_traces

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="+")
parser.add_argument("--width", type=int, default=1536)
args = parser.parse_args()


@cache
def ones(rows: int, width: int) -> np.ndarray:
    return np.ones((rows, width), np.float32)


def free_readouts(readouts: list[Any], pack: Any) -> dict[str, np.ndarray]:
    return {r.key: ones(len(pack.slots.sizes), len(r.fields) or args.width) for r in readouts}


backbone: Any = Backbone.load(DEFAULT_MODEL)
backbone.pack_tokens, backbone.pack_rows, backbone.apply = 16384, 8, free_readouts
backbone._engine = SimpleNamespace(
    replicas=1, shares_prefixes=True, run=lambda pack, _: pack, gather=lambda results: results
)
traces = read_traces(args.data)
columns = columns_for(chosen_detectors(), DetectorSettings(), backbone.blocks)
with tempfile.TemporaryDirectory() as folder:
    cases = {
        "step_states": backbone.step_states,
        "into a store": lambda some: extract(backbone, some, columns, Path(folder)),
    }
    # Each case gets traces that the tokenizer has not seen.
    for index, (name, run) in enumerate(cases.items()):
        start = time.perf_counter()
        run(traces[index::2])
        seconds = time.perf_counter() - start
        tokens = sum(len(each.tokens) for each in backbone.tokenise(traces[index::2]))
        print(f"{name}: {tokens / seconds:,.0f} tokens/s over {tokens:,} tokens", flush=True)
