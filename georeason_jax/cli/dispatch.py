"""One function a command: declare its flags, then import and call what does the work."""

import json
import logging
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from georeason_jax.cli.parser import Parser, build
from georeason_jax.cli.process import import_transformers_without_torch
from georeason_jax.commands.arguments import (
    DataOptions,
    DataSettings,
    ModelOptions,
    PaperOptions,
    PaperSettings,
    RunOptions,
    RunSettings,
)
from georeason_jax.core.errors import InputError
from georeason_jax.core.settings import DetectorSettings
from georeason_jax.traces.options import ReadOptions

logger = logging.getLogger(__name__)

_KEPT = "keep_columns"  # Only `score` has output to copy them into.


def _start() -> None:
    from georeason_jax.core.cluster import join_cluster
    from georeason_jax.core.runtime import use_compile_cache

    join_cluster()
    use_compile_cache()


def run_settings(parser: Parser, out: str, skip: tuple[str, ...] = ()) -> tuple[RunSettings, Any]:
    parser.add_config()
    parser.add("--out", type=Path, default=Path(out), help="The folder for the results.")
    parser.add_groups(
        RunOptions, DataOptions, ModelOptions, DetectorSettings, ReadOptions, skip=(*skip, _KEPT)
    )
    parsed = parser.parse()
    settings = build(RunSettings, parsed)
    _start()
    from georeason_jax.commands.folder import resolved

    return resolved(parsed.out, settings), parsed


def _detector_flags(parser: Parser) -> None:
    parser.add(
        "--detector", help="A run, a saved detector, a hub id, or the bundled `default` or `small`."
    )
    parser.add("--head", help="Another detector of the run, such as hazard_causal or student.")


def _scoring_flags(parser: Parser) -> None:
    _detector_flags(parser)
    parser.add("--model", help="Where the detector's own model is now, if it has moved.")
    parser.add_groups(ModelOptions)


def _load_detector(parsed: Any) -> Any:
    if parsed.detector in (None, "default", "small"):  # Their models run on the JAX decoder.
        import_transformers_without_torch()
    from georeason_jax.scoring import Detector

    options = vars(build(ModelOptions, parsed))
    return Detector.load(parsed.detector, parsed.head, model=parsed.model, **options)


def _show(report: dict[str, Any] | None) -> None:
    from georeason_jax.report.tables import run_tables
    from georeason_jax.report.terminal import print_table

    if report is not None:
        for table in run_tables(report):
            print_table(table)
        logger.info("Results are in %s", report["folder"])


def run_inspect(parser: Parser) -> None:
    parser.positional("file", nargs="+", help="Files, or hub datasets as OWNER/NAME:SPLIT.")
    parser.add("--json", action="store_true", help="Print one JSON object.")
    parser.add_groups(ReadOptions, skip=[_KEPT])
    parsed = parser.parse()
    import yaml

    from georeason_jax.traces import read_traces, summarise

    summary = summarise(read_traces(parsed.file, build(ReadOptions, parsed)))
    print(json.dumps(summary) if parsed.json else yaml.safe_dump(summary, sort_keys=False).strip())


def run_score(parser: Parser) -> int:
    parser.positional(
        "file", help="A file, a hub dataset as OWNER/NAME:SPLIT, or - for standard input."
    )
    _scoring_flags(parser)
    parser.add("--states", type=Path, help="A store or exported states, in place of the model.")
    parser.add("--json", action="store_true", help="Print a line of JSON for each record.")
    parser.add("--html", type=Path, help="Write one self-contained page.")
    parser.add("--out", type=Path, help="Write OUT/scores.jsonl, resumably and on many hosts.")
    parser.add_groups(ReadOptions)
    parsed = parser.parse()
    if parsed.out and (parsed.json or parsed.html):
        raise InputError("--out writes JSON lines to its folder; leave out --json and --html")
    if parsed.out and parsed.states:
        raise InputError("--states needs no long pass to resume; use --json in place of --out")
    if parsed.out:
        _start()
    detector = _load_detector(parsed)
    from georeason_jax.commands.score import score

    if parsed.states:
        from georeason_jax.scoring.given import StatesDetector

        detector = StatesDetector(detector.trained, parsed.states)
    reading = build(ReadOptions, parsed)
    if parsed.out:
        from georeason_jax.commands.score_job import score_to

        return min(1, score_to(detector, parsed.file, reading, parsed.out))
    return min(1, score(detector, parsed.file, reading, parsed.json, parsed.html))


def run_select(parser: Parser) -> int:
    parser.positional("file", help="Answers, of which those to one prompt compete.")
    _scoring_flags(parser)
    parser.add(
        "--by",
        type=Literal["score", "vote"],
        default="vote",
        help="The final answer whose odds of being right add up to most, or the best score.",
    )
    parser.add("--gold_column", help="The field that holds the right final answer.")
    parser.add_groups(ReadOptions)
    parsed = parser.parse()
    detector, options = _load_detector(parsed), build(ReadOptions, parsed)
    from georeason_jax.commands.select import select

    return min(1, select(detector, parsed.file, options, parsed.by, parsed.gold_column))


def run_serve(parser: Parser) -> None:
    _scoring_flags(parser)
    parser.add("--host", default="127.0.0.1", help="Any but loopback needs GEOREASON_API_KEY.")
    parser.add("--port", type=int, default=8000)
    parsed = parser.parse()
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError('the server is an extra; install it with pip install ".[serve]"')
    detector = _load_detector(parsed)
    from georeason_jax.server.app import serve

    serve(detector, parsed.host, parsed.port, os.environ.get("GEOREASON_API_KEY"))


def run_extract(parser: Parser) -> None:
    settings, parsed = run_settings(parser, "runs/states")
    from georeason_jax.commands.train import extract_to

    states = extract_to(settings, parsed.out)
    logger.info(
        "%s holds %s for %d traces.", parsed.out, ", ".join(states.columns), len(states.traces)
    )


def run_train(parser: Parser) -> None:
    settings, parsed = run_settings(parser, "runs/default")
    from georeason_jax.commands.train import train

    _show(train(settings, parsed.out))


def run_eval(parser: Parser) -> None:
    parser.add("--run", type=Path, help="A run, a saved detector, `default` or `small`.")
    parser.add("--out", type=Path, help="The folder for the results. By default under RUN/eval.")
    parser.add_groups(DataOptions, ModelOptions, ReadOptions, skip=[_KEPT])
    parsed = parser.parse()
    _start()
    from georeason_jax.commands.evaluate import evaluate

    _show(evaluate(parsed.run, build(DataSettings, parsed), parsed.out))


def _tuning(parser: Parser) -> tuple[Any, DataSettings, Any]:
    _detector_flags(parser)
    parser.add("--out", type=Path, required=True, help="The folder for the new detector.")
    parser.add_groups(DataOptions, ModelOptions, ReadOptions, skip=[_KEPT])
    parsed = parser.parse()
    if not (parsed.data or parsed.states):
        raise InputError("give your traces with --data")
    from georeason_jax.scoring import Detector

    return Detector.load(parsed.detector, parsed.head).trained, build(DataSettings, parsed), parsed


def _show_saved(tables: list[Any], out: Path) -> None:
    from georeason_jax.report.terminal import print_table

    for table in tables:
        print_table(table)
    logger.info("Saved %s.", out)


def run_calibrate(parser: Parser) -> None:
    parser.add("--false_alarm_rate", type=float, help="Flag at most this share of clean traces.")
    trained, settings, parsed = _tuning(parser)
    from georeason_jax.commands.tuning import calibrate

    _show_saved(calibrate(trained, settings, parsed.false_alarm_rate, parsed.out), parsed.out)


def run_outcomes(parser: Parser) -> None:
    trained, settings, parsed = _tuning(parser)
    from georeason_jax.commands.outcomes import learn_outcomes

    _show_saved(learn_outcomes(trained, settings, parsed.out), parsed.out)


def run_adapt(parser: Parser) -> None:
    parser.add("--model", required=True, help="The new model: a hub id or a folder.")
    trained, settings, parsed = _tuning(parser)
    from georeason_jax.commands.tuning import adapt

    alignment = adapt(trained, parsed.model, settings, parsed.out).classifier.alignment
    assert alignment is not None
    shares = ", ".join(f"{share:.0%} of {name}" for name, share in alignment.explained.items())
    logger.info("Saved %s. On held-out traces the map explains %s.", parsed.out, shares)


def run_reproduce(parser: Parser) -> None:
    parser.add_config()
    parser.add("--out", type=Path, default=Path("runs/paper"), help="The folder for the results.")
    parser.add_groups(PaperOptions, DetectorSettings)
    parsed = parser.parse()
    settings = build(PaperSettings, parsed)
    _start()
    from georeason_jax.commands.folder import resolved
    from georeason_jax.paper import reproduce

    reproduce(resolved(parsed.out, settings), parsed.out)
    logger.info("The report is %s", parsed.out / "report.html")


_FIXED = ("folds", "false_alarm_rate", "states", "distil_from", "label_share")


def run_official(parser: Parser) -> None:
    parser.add("--test", nargs="+", required=True, help="The four subsets of ProcessBench.")
    settings, parsed = run_settings(parser, "runs/official", (*_FIXED, "detectors"))
    from georeason_jax.commands.official import official
    from georeason_jax.report.tables import official_table
    from georeason_jax.report.terminal import print_table

    print_table(official_table(official(settings, parsed.test, parsed.out)))


def run_bundle(parser: Parser) -> None:
    parser.add("--trials", nargs="+", default=[], help="Traces to score but never to train on.")
    settings, parsed = run_settings(parser, "runs/bundle", _FIXED)
    from georeason_jax.commands.bundle import bundle

    print(bundle(settings, parsed.trials, parsed.out))
