"""Step states against transformers, side by side, on fresh real traces in every round.

    python benchmarks/extraction.py --data math.jsonl
    python benchmarks/extraction.py --data math.jsonl --shape 1.5B 7B --tokens 200000   # a GPU

Each side runs in a process of its own, so that cold time and peak memory are its own. They take
turns within each round, so that a drifting machine affects all alike.
"""

import argparse
import os
import pickle
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

import numpy as np
import peers

from georeason_jax import Trace
from georeason_jax.traces import read_traces

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Side:
    """`kind` is ours, tuned, compiled, usual or a bundled detector. `depth` is a share."""

    kind: str
    precision: str
    depth: float = 1.0
    python: str = ""
    layout: str = "answer"

    def __str__(self) -> str:
        return f"{self.kind}, {self.precision}, {self.depth:.0%} depth" + ", newer JAX" * bool(
            self.python
        )

    def start(self, model: str) -> Callable[[Sequence[Trace]], list[np.ndarray]]:
        if self.kind not in ("ours", "default"):
            return peers.start(self.kind, model, self.precision, self.layout)
        from georeason_jax import Backbone, Detector

        if self.kind == "default":
            detector = Detector.load(precision=self.precision)
            return lambda traces: [np.array([r.p_error]) for r in detector.score_traces(traces)]
        backbone = Backbone.load(model, precision=self.precision)
        return lambda traces: backbone.step_states(traces, round(self.depth * backbone.blocks))


def serve() -> None:
    """A side's process: its settings and then each round arrive on standard input."""
    settings, model = pickle.load(sys.stdin.buffer)
    side, start, run = Side(*settings), time.perf_counter(), None
    while traces := pickle.load(sys.stdin.buffer):
        start = time.perf_counter() if run else start
        run = run or side.start(model)
        states = run(traces)
        result = time.perf_counter() - start, peak_megabytes(side), np.concatenate(states).tolist()
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.flush()


def ask(process: Any, message: Any) -> None:
    pickle.dump(message, process.stdin)
    process.stdin.flush()


def peak_megabytes(side: Side) -> float:
    """Of the accelerator if there is one, and otherwise of the process."""
    if side.kind in ("ours", "default"):
        import jax

        on_device = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
    else:
        on_device = peers.peak_bytes()
    return on_device / 2**20 or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10


def race(title: str, model: str, sides: list[Side], rounds: list[list[Trace]], count: Any) -> None:
    """The first round is cold: it includes imports, loading, and compiling with no cache."""
    workers, rows = {}, {side: [] for side in sides}
    with tempfile.TemporaryDirectory() as cache, ExitStack() as stack:
        for traces in rounds:
            for index, side in enumerate(sides):
                if side not in workers:
                    os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{cache}/{index}"
                    command = [side.python or sys.executable, __file__, "--serve"]
                    workers[side] = stack.enter_context(Popen(command, stdin=PIPE, stdout=PIPE))
                    ask(workers[side], (astuple(side), model))
                ask(workers[side], traces)
                rows[side].append(pickle.load(workers[side].stdout))
        for process in workers.values():
            ask(process, None)
    tokens = [count(traces) for traces in rounds]
    print(f"\n{title}: {model}, {len(rounds) - 1} warm rounds of about {tokens[1]:,} tokens\n")
    print("| side | cold, s | warm, tokens/s | against the first | peak MB | state error |")
    print("|---|---|---|---|---|---|")
    first = rows[sides[0]]
    for side, results in rows.items():
        rate = statistics.median(n / r[0] for n, r in zip(tokens[1:], results[1:], strict=True))
        ratio = statistics.median(a[0] / b[0] for a, b in zip(first[1:], results[1:], strict=True))
        exact = next(rows[other][-1][2] for other in sides if other.depth == side.depth)
        error = np.linalg.norm(np.subtract(results[-1][2], exact)) / np.linalg.norm(exact)
        cells = f"{results[0][0]:.1f} | {rate:,.0f} | {ratio:.2f}x | {results[-1][1]:,.0f}"
        print(f"| {side} | {cells} | {error:.0e} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--model", default=SMALL)
    parser.add_argument(
        "--shape", nargs="+", choices=peers.SHAPES, help="random Qwen2.5 weights, for a GPU"
    )
    parser.add_argument("--tokens", type=int, default=6000, help="in each round")
    parser.add_argument("--newer-jax", metavar="PYTHON", help="another environment, for more sides")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--cases", nargs="+", default=["depth", "shared"], choices=["depth", "shared"]
    )
    parser.add_argument(
        "--sides", nargs="+", metavar="KIND:PRECISION", help="only these, such as tuned:bfloat16"
    )
    args = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

    from transformers import AutoTokenizer

    from georeason_jax.backbone.tokens import Encoder

    encoder = Encoder(AutoTokenizer.from_pretrained(args.model))
    traces = read_traces(args.data)
    traces = [traces[i] for i in np.random.default_rng(0).permutation(len(traces))]

    def count(some: Sequence[Trace]) -> int:
        return sum(len(encoded.tokens) for encoded in encoder.encode(some))

    ends = np.cumsum([len(encoded.tokens) for encoded in encoder.encode(traces)])
    rounds = [
        [traces[i] for i in np.flatnonzero(ends // args.tokens == n)]
        for n in range(1 + args.rounds)
    ]
    if not rounds[-1]:
        parser.error("the data is too small for these rounds; give more, or fewer --tokens")

    def piece(start: int, length: int) -> str:
        text = " ".join(step for trace in traces[-start - 9 : -start - 1] for step in trace.steps)
        return encoder.tokenizer.decode(encoder.tokenizer(text)["input_ids"][:length])

    template = count([Trace("a", ["b"])]) - 2
    shared = [
        [Trace(piece(20 * n, 240 - template), [piece(20 * n + k, 120)]) for k in range(1, 17)]
        for n in range(1 + args.rounds)
    ]
    exact, rough = ("bfloat16", ["float8"]) if args.shape else ("float32", ["int8"])
    tuned, ours = Side("tuned", exact), Side("ours", exact)
    sides = [tuned, Side("usual", exact), *[Side("compiled", exact)] * bool(args.shape), ours]
    sides += [Side("ours", precision, 2 / 3) for precision in (exact, *rough)]
    if not args.shape:
        sides += [Side("tuned", "bfloat16"), Side("ours", "bfloat16")]
    if args.newer_jax:
        sides += [Side("ours", precision, 2 / 3, args.newer_jax) for precision in (exact, *rough)]
    if args.sides:
        sides = [Side(*name.split(":")) for name in args.sides]
        sides = [replace(s, python=args.newer_jax or "") if s.kind == "ours" else s for s in sides]
    with tempfile.TemporaryDirectory() as folder:
        models = [
            peers.random_qwen(s, Path(folder) / s, encoder.tokenizer) for s in args.shape or ()
        ]
        for model in models or [args.model]:
            # Several copies of a 7B model do not fit one card, so each races the tuned peer alone.
            for group in [[tuned, side] for side in sides[1:]] if args.shape else [sides]:
                if "depth" in args.cases:
                    race("Real traces", model, group, rounds, count)
            if "shared" in args.cases:
                race("16 answers to one prompt", model, [tuned, ours], shared, count)
            if args.shape:
                print(f"\nThe card's matmul rate allows {peers.matmul_limit(model):,.0f} tokens/s.")


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["--serve"] else main()
