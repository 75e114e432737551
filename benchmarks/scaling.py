"""Time and peak private memory of training, from 100,000 to 1,000,000 stored steps.

The states are generated. The run is `georeason train --states`, with the teacher, its controls,
the student and the hazard, and a fixed number of epochs.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from georeason_jax import Trace
from georeason_jax.core.data import Origin
from georeason_jax.states.collection import States, TokenCounts, step_data
from georeason_jax.states.manifest import write_manifest
from georeason_jax.states.store import KEY, Store

WIDTH, STEPS, SHARD = 128, 8, 2500


def write_store(root: Path, steps: int) -> None:
    rng, origin = (
        np.random.default_rng(0),
        Origin("generated states", 1, WIDTH, "none", None, "float32"),
    )
    store, count = Store(root, origin), steps // STEPS
    labels = np.where(rng.random(count) < 0.5, rng.integers(STEPS, size=count), -1).tolist()
    keys = [index.to_bytes(16) for index in range(count)]
    for start in range(0, count, SHARD):
        states = rng.standard_normal((SHARD, 1 + STEPS, WIDTH), np.float32)
        for trace, label in zip(states, labels[start:], strict=False):
            trace[1 + label, 0] += 2 * (label >= 0)
        store.write({key: {"mean@1": x} for key, x in zip(keys[start:], states, strict=False)})
    steps_text = [f"Step {number}." for number in range(STEPS)]
    traces = [
        Trace(f"{i}", steps_text, None if at < 0 else at, f"{i}", "generated")
        for i, at in enumerate(labels)
    ]
    read = store.reader(np.array(keys, KEY), TokenCounts([[20] * (1 + STEPS)] * count))
    write_manifest(
        root, States(traces, step_data(traces, read), origin, ["mean@1"], np.array(keys, KEY))
    )


def measure(folder: Path, steps: int) -> tuple[float, float]:
    """Seconds, and the peak of anonymous resident memory in MB. Mapped shards do not count."""
    write_store(folder / f"store{steps}", steps)
    command = [sys.executable, "-m", "georeason_jax", "train", "--detectors", "student", "hazard"]
    command += ["--states", f"store{steps}", "--out", f"run{steps}", "--draws", "100"]
    command += ["--teacher.epochs", "2", "--student.epochs", "1"]
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = max([peak, *(int(line.split()[1]) for line in lines if "RssAnon" in line)])
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit("training failed")
    return time.perf_counter() - start, peak / 1024


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch), 10_000)  # Fills the compile cache.
        print("| steps | seconds | peak private MB |\n|---|---|---|")
        for size in (100_000, 1_000_000):
            seconds, megabytes = measure(Path(scratch), size)
            print(f"| {size:,} | {seconds:.0f} | {megabytes:,.0f} |", flush=True)
