"""Each feature through the command line and Python, cold and warm, on small and large inputs."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from georeason_jax import Detector, Trace
from georeason_jax.traces import read_traces, to_record
from georeason_jax.training.folds import sample_traces

_SMALL = ["--detector", "small", "--precision", "float32"]


def _seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _answers(one: Trace) -> list[Trace]:
    return [Trace(one.prompt, [f"It takes {n} * 3 = {n * 3}.", f"So {n * 3}."]) for n in range(16)]


def _commands(
    data: list[str], one: Trace, many: list[Trace], folder: Path, quick: bool
) -> Iterator[dict[str, Any]]:
    """Cold is with an empty compile cache. Every figure is for the whole process."""
    for name, traces in (("one", [one]), ("many", many), ("answers", _answers(one))):
        (folder / f"{name}.jsonl").write_text(
            "".join(json.dumps(to_record(t)) + "\n" for t in traces)
        )
    cases = {
        "--help": ["--help"],
        "train --help": ["train", "--help"],
        "inspect, one trace": ["inspect", "one.jsonl"],
        "inspect, all the data": ["inspect", *data],
        "score, one trace of 400 tokens": ["score", "one.jsonl", *_SMALL],
        f"score --html, {len(many)} traces": ["score", "many.jsonl", "--html", "p.html", *_SMALL],
        "select, 16 answers": ["select", "answers.jsonl", *_SMALL],
    }
    if not quick:
        cases["score, that one trace, default detector"] = ["score", "one.jsonl"]
    for index, (case, words) in enumerate(cases.items()):
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / f"cache{index}")}
        environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        times = []
        for _ in range(2):
            command = [sys.executable, "-m", "georeason_jax", *words]
            start = time.perf_counter()
            subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
            times.append(time.perf_counter() - start)
        yield {"case": f"`georeason` {case}", "cold_seconds": times[0], "seconds": times[1]}


def _python(detector: Detector, one: Trace, many: list[Trace]) -> Iterator[dict[str, Any]]:
    """Cold is the first call in this process. The peer is the LLM pass that the call contains."""

    def stream() -> None:
        answer = detector.stream(one.prompt)
        for step in one.steps:
            answer.add(step)

    columns = detector.trained.columns
    answers = _answers(one)
    cases = {
        "score, one trace": (lambda: detector.score(one.prompt, one.steps), [one]),
        f"score_traces, {len(many)} traces": (lambda: detector.score_traces(many), many),
        "rank, 16 answers": (
            lambda: detector.rank(one.prompt, [a.steps for a in answers]),
            answers,
        ),
        f"stream, {len(one.steps)} steps": (stream, [one]),
    }
    for case, (call, traces) in cases.items():
        cold = _seconds(call)
        seconds = _seconds(call)
        peer = _seconds(lambda t=traces: detector.backbone.extract(t, columns))
        yield {
            "case": f"`Detector` {case}",
            "peer": "its LLM pass alone",
            "peer_seconds": peer,
            "cold_seconds": cold,
            "seconds": seconds,
        }


def rows(data: list[str], quick: bool) -> Iterator[dict[str, Any]]:
    data, detector = (
        [str(Path(name).resolve()) for name in data],
        Detector.load("small", "hazard_causal", precision="float32"),
    )
    traces = read_traces(data)
    lengths = [len(encoded.tokens) for encoded in detector.backbone.encode(traces)]
    one = min(zip(traces, lengths, strict=True), key=lambda pair: abs(pair[1] - 400))[0]
    many = sample_traces(traces, 8, seed=1)
    with tempfile.TemporaryDirectory() as folder:
        yield from _commands(data, one, many, Path(folder), quick)
    yield from _python(detector, one, many)
