"""A detector with no model, and a server around it in this process."""

import re
import socket
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import uvicorn

from georeason_jax.core.errors import InputError
from georeason_jax.core.result import Finding, Result, StepResult
from georeason_jax.core.runtime import between_blocks, on_tokens
from georeason_jax.core.trace import Trace
from georeason_jax.traces import BadRecord, trace_from_record


def judge(trace):
    """Every 57 is wrong, and every 48 is wrong but mended."""
    text, spans = trace.text_and_spans()
    findings = tuple(
        Finding(index, found.span(), 0.97, "arithmetic", f"it is not {found[0]}", found[0] == "48")
        for index, span in enumerate(spans)
        for found in re.compile("57|48").finditer(text, *span)
    )
    wrong = [each.step for each in findings if not each.mended]
    first = min(wrong, default=None)
    steps = tuple(
        StepResult(step, 0.9 * (i == first), 0.0, 0.97 * (i in wrong), spans[i], (i, i * i))
        for i, step in enumerate(trace.steps)
    )
    risk, right = (0.9, 0.1) if wrong else (0.1, 0.9)
    return Result(trace.id, trace.prompt, steps, first, risk, False, right, findings)


class FakeDetector:
    """The prompt SLOW holds a pass at 40% until `release` is set, and CRASH makes it raise."""

    trained = SimpleNamespace(name="fake", origin=SimpleNamespace(model="none"))
    judges_answers = True

    def __init__(self):
        self.scored, self.holding, self.release = [], False, threading.Event()

    def expect_little(self):
        pass

    def score_each(self, records):
        read = [self._read(record) for record in records]
        traces = [each for each in read if isinstance(each, Trace)]
        if any(trace.prompt == "CRASH" for trace in traces):
            raise RuntimeError("out of memory")
        if any(trace.prompt == "SLOW" for trace in traces):
            self._hold()
        self.scored += traces
        return [judge(each) if isinstance(each, Trace) else each for each in read]

    def _read(self, record):
        try:
            return record if isinstance(record, Trace) else trace_from_record(record, labels=False)
        except InputError as error:
            return BadRecord("", str(error))

    def _hold(self):
        self.holding = True
        try:
            while not self.release.wait(0.02):
                on_tokens.get()(40, 100)
                between_blocks.get()()
        finally:
            self.holding = False


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def served(detector, key=None):
    """The server's URL, and the server. It must stop by itself at the end."""
    from georeason_jax.server.app import Server, make_app

    server = Server(uvicorn.Config(make_app(detector, key), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        url = f"http://127.0.0.1:{listening.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield url, server
        finally:
            server.should_exit = True
            detector.release.set()
            thread.join(20)
    assert not thread.is_alive()
