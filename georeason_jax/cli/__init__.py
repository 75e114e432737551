"""The `georeason` command. It parses and calls; JAX loads only once a command runs."""

import io
import logging
import os
import sys
from collections.abc import Sequence

from georeason_jax.cli import process
from georeason_jax.core.errors import InputError
from georeason_jax.core.result import printable

_SUMMARIES = {
    "score": "Say where each answer in a file first goes wrong.",
    "select": "Pick the best of several answers to each problem.",
    "serve": "Keep a detector loaded, and score over HTTP.",
    "inspect": "Count the traces, steps and errors in data files.",
    "extract": "Run a model over traces and store their step states.",
    "train": "Train and evaluate the detectors, beside their controls.",
    "eval": "Evaluate a run again, or on new data.",
    "calibrate": "Refit a detector's probabilities and threshold on your labelled traces.",
    "outcomes": "Teach a detector whether answers end up right, from marked answers.",
    "adapt": "Move a detector to another model, using unlabelled traces.",
    "reproduce": "Run the paper's experiments.",
    "official": "Evaluate by ProcessBench's official protocol.",
    "bundle": "Build a general detector and its card, as the bundled one is built.",
}


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        from georeason_jax.traces.options import with_flags

        return printable(with_flags(super().format(record)))


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    name, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name == "--version":
        from importlib.metadata import version

        print(version("georeason-jax"))
        return 0
    if name not in _SUMMARIES:
        asked = name in ("-h", "--help")
        lines = [f"  {command:<11}{summary}" for command, summary in _SUMMARIES.items()]
        usage = ["usage: georeason COMMAND [--help] ...", "", "commands:", *lines]
        print(*usage, sep="\n", file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2

    if arguments is None:
        process.take_over()
    from georeason_jax.cli import dispatch
    from georeason_jax.cli.parser import Parser

    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows pipe cannot encode most characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    logger, handler = logging.getLogger("georeason_jax"), logging.StreamHandler()
    handler.setFormatter(_Printable())
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    try:
        return getattr(dispatch, f"run_{name}")(Parser(name, _SUMMARIES[name], rest)) or 0
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (InputError, OSError) as error:
        logger.error("georeason %s: %s", name, error)
        return 2
    except KeyboardInterrupt:
        logger.error("Interrupted. Finished work is kept for the same command.")
        return 130
    finally:
        logger.handlers, logger.propagate = [], True
