"""Compares two formulas with math-verify, in a process of its own.

SymPy can spend hours in one call that nothing interrupts, and math-verify's timeouts need signals
and the main thread. So a worker does the work, and ends itself when it runs over. It is started
with `subprocess`, which unlike `multiprocessing` also serves daemons and unguarded scripts.
"""

import atexit
import faulthandler
import json
import logging
import os
import subprocess
import sys
import threading
from functools import cache, lru_cache
from typing import Any

logger = logging.getLogger(__name__)

SECONDS = 5.0


class _Worker:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.process: subprocess.Popen[str] | None = None
        atexit.register(self.stop)

    def start(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        assert self.process.stdout
        if not self.process.stdout.readline():
            self.stop()
            raise RuntimeError(
                f"math-verify did not start; see why: {sys.executable} -m {__name__}"
            )

    def stop(self) -> None:
        if process := self.process:
            self.process = None
            with process:
                process.kill()

    def ask(self, question: str) -> str:
        """The worker's reply, which is empty if it ran out of time."""
        with self.lock:
            reply = ""
            try:
                if self.process is None or self.process.poll() is not None:
                    self.stop()
                    self.start()
                assert self.process and self.process.stdout
                print(question, file=self.process.stdin, flush=True)
                reply = self.process.stdout.readline()
            finally:
                if not reply:  # After an interrupt, its late reply would answer the next question.
                    self.stop()
            return reply


@cache
def _worker(pid: int) -> _Worker:
    """One for each process, so that a fork does not share its parent's pipes."""
    return _Worker()


@lru_cache(maxsize=4096)
def same_formula(gold: str, given: str) -> bool:
    """Whether two formulas in TeX are equal. False, with a warning, after `SECONDS`."""
    reply = _worker(os.getpid()).ask(json.dumps([gold, given, SECONDS]))
    if not reply:
        logger.warning("Comparing %r with %r took too long, so they count as unequal.", gold, given)
    return reply.strip() == "True"


def _serve() -> None:
    from math_verify import LatexExtractionConfig, parse, verify

    @lru_cache(maxsize=4096)
    def read(formula: str) -> Any:
        # Only the whole formula: left to search, math-verify finds the 9 in `9\pi`.
        return parse(
            rf"\boxed{{{formula}}}",
            [LatexExtractionConfig(boxed_match_priority=0)],
            extraction_mode="first_match",
            parsing_timeout=None,
        )

    verify(read("x + 1"), read("1"), timeout_seconds=None)  # Late imports are not on the clock.
    print("ready", flush=True)
    for line in sys.stdin:
        gold, given, seconds = json.loads(line)
        faulthandler.dump_traceback_later(seconds, exit=True)  # Its thread needs no GIL.
        same = verify(read(gold), read(given), allow_set_relation_comp=True, timeout_seconds=None)
        faulthandler.cancel_dump_traceback_later()
        print(same, flush=True)


if __name__ == "__main__":
    _serve()
