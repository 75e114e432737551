"""Everything that needs a GPU, within eight minutes: python benchmarks/accelerator.py DATA...

Give ProcessBench's gsm8k and math. The models are random weights in Qwen2.5's shapes. A part that
runs out of time is cut off, and what it has printed stands.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import peers
from transformers import AutoTokenizer

from georeason_jax.commands.arguments import DEFAULT_MODEL

HERE, DEADLINE, DATA = Path(__file__).parent, time.monotonic() + 470, ["--data", *sys.argv[1:]]


def part(title: str, seconds: float, *words: object) -> None:
    print(f"\n## {title}", flush=True)
    process = subprocess.Popen([sys.executable, "-u", *map(str, words)], start_new_session=True)
    try:
        process.wait(max(0, min(seconds, DEADLINE - time.monotonic())))
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        print("Cut off.", flush=True)


with tempfile.TemporaryDirectory() as folder:
    model = peers.random_qwen("1.5B", Path(folder), AutoTokenizer.from_pretrained(DEFAULT_MODEL))
    part("A whole run", 150, HERE / "training.py", "--", *DATA, "--model", model)
sides = ["--cases", "depth", "--sides", "tuned:bfloat16", "ours:bfloat16", "ours:float8"]
for shape, tokens in (("1.5B", 200_000), ("7B", 60_000)):
    size = ["--shape", shape, "--tokens", tokens, "--rounds", 2]
    part(f"Step states, {shape}", 110, HERE / "extraction.py", *DATA, *size, *sides)
part("Tests", 470, "-m", "pytest", "-v", "-m", "not slow", HERE.parent / "tests")
