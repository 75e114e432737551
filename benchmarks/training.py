"""Times whole runs of `georeason train`, with an empty compile cache and then a warm one.

    python benchmarks/training.py --also OLD/bin/python -- --data FILE... --folds 5 --store DIR

Without `--store`, each run extracts its states afresh.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--also", metavar="PYTHON", help="another version's environment")
parser.add_argument("flags", nargs="*", help="for `georeason train`")
args = parser.parse_args()

print("| side | cache | seconds | programs | extraction, tokens/s |\n|---|---|---|---|---|")
with tempfile.TemporaryDirectory() as folder:
    for cache in ("empty", "warm"):
        for side, python in {"this": sys.executable, "other": args.also}.items():
            if python is None:
                continue
            compiled, out = Path(folder, side), Path(folder, f"{side}-{cache}")
            variables = {
                "JAX_COMPILATION_CACHE_DIR": str(compiled),
                "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            }
            # -P keeps this checkout from shadowing the other version.
            command = [python, "-Pm", "georeason_jax", "train", "--store", f"{out}-store"]
            start = time.perf_counter()
            done = subprocess.run(
                [*command, "--out", out, *args.flags],
                env=os.environ | variables,
                capture_output=True,
                text=True,
            )
            if done.returncode:
                sys.exit(done.stderr)
            seconds, programs = time.perf_counter() - start, len(list(compiled.glob("*-cache")))
            rate = ["", *re.findall(r"(\d+) tokens/s", done.stderr)][-1]
            print(f"| {side} | {cache} | {seconds:.0f} | {programs} | {rate} |", flush=True)
