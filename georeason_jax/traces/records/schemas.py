"""Recognises a record's schema by its fields, and turns the record into traces."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Trace
from georeason_jax.traces.benchmarks import factual_sets as factual
from georeason_jax.traces.benchmarks import grounded_sets as grounded
from georeason_jax.traces.benchmarks import maths_sets as maths
from georeason_jax.traces.benchmarks import reasoning_sets as reasoning
from georeason_jax.traces.options import DEFAULT_OPTIONS, ReadOptions
from georeason_jax.traces.records.fields import TOO_DEEP, Fields, Reading
from georeason_jax.traces.records.grounds import read_grounds
from georeason_jax.traces.records.own import is_own, read_own

Reader = Callable[[Fields, Reading], list[Trace]]

# The first entry whose fields are all present wins.
_BENCHMARKS: list[tuple[tuple[str, ...], Reader]] = [
    (("problem", "steps", "label"), maths.read_processbench),
    (("problem", "steps", "generator"), maths.read_processbench),
    (("question", "label", "labeler"), maths.read_prm800k),
    (("question", "label", "is_quality_control_question"), maths.read_prm800k),
    (("prompt", "completions", "labels"), maths.read_stepwise),
    (("input", "label", "task"), maths.read_math_shepherd),
    (("question", *maths.GSM8K_MODELS), maths.read_gsm8k_candidates),
    (("problem", "answers", "in_processbench"), maths.read_math_candidates),
    (("problem", "solution", "chunks"), maths.read_thought_anchors),
    (("source_id", "response", "labels"), grounded.read_ragtruth),
    (("source_id", "response", "source_info"), grounded.read_ragtruth),
    (("question", "passages", "prediction 1"), grounded.read_qa_feedback),
    (("question", "subject", "model_solution_steps"), reasoning.read_mr_ben),
    (("input", "steps", "mistake_index"), reasoning.read_bigbench_mistake),
    (("user_query", "chatgpt_response"), factual.read_halueval_general),
    *(
        ((problem, *names), partial(factual.read_halueval_task, task, problem, answer))
        for task, problem, answer in factual.HALUEVAL_TASKS
        for names in ((f"right_{answer}", f"hallucinated_{answer}"), (answer, "hallucination"))
    ),
    (("question", "correct_answers", "incorrect_answers"), factual.read_truthfulqa),
    (("question", "mc2_targets"), factual.read_truthfulqa_choices),
]
# What JSON makes of \frac, \boxed, \times and the like, typed with one backslash.
_BROKEN_TEX = re.compile(r"\frac|\x08[a-z]{2}|\t(?:imes|heta|ext\{)|\right")


def find_reader(fields: Fields, options: ReadOptions) -> Reader | None:
    """The reader for these fields. Naming a column rules out the benchmarks' schemas."""
    if not options.names_columns and factual.is_truthfulqa_judged(fields):
        return factual.read_truthfulqa_judged
    if not options.names_columns and fields.has("messages", "step_labels", "query_index"):
        return grounded.read_agentprocessbench
    if is_own(fields, options):
        return read_own
    if options.names_columns:
        return None
    return next((reader for names, reader in _BENCHMARKS if fields.has(*names)), None)


def unknown_schema(fields: Fields, options: ReadOptions) -> str:
    """What to say when `find_reader` finds none."""
    named = options.steps_column or options.response_column
    answer = repr(named) if named else "'steps' or 'response'"
    return (
        f"expected the fields {options.prompt_column or 'prompt'!r} and {answer}, but found "
        f"{fields.names()}; name yours with ReadOptions.prompt_column, and "
        "ReadOptions.steps_column or ReadOptions.response_column"
    )


def given_id(fields: Fields, options: ReadOptions) -> str:
    """The record's own id, or an empty string."""
    if options.id_column and options.id_column not in fields:
        raise InputError(
            f"there is no field {options.id_column!r} for the id; the record has {fields.names()}"
        )
    return fields.name(options.id_column or "id")


def read_record(fields: Fields, reading: Reading, name: str) -> list[Trace]:
    """The record's traces: none if it is left out, several if it holds several answers."""
    reader = find_reader(fields, reading.options)
    if reader is None:
        raise InputError(unknown_schema(fields, reading.options))
    grounds = read_grounds(fields, reading)
    traces = reader(fields, reading)
    if any(not trace.prompt.strip() for trace in traces):
        reading.notes["with an empty prompt"] += 1
    if any(_BROKEN_TEX.search(t.response or "".join(t.steps)) for t in traces):
        reading.notes["with TeX that became control characters (double its backslashes)"] += 1
    return [replace(t, id="-".join(filter(None, (name, t.id))), **grounds) for t in traces]


def trace_from_record(
    record: Mapping[str, Any], options: ReadOptions = DEFAULT_OPTIONS, *, labels: bool = True
) -> Trace:
    """The one trace in a record of any known schema. Without an id, it gets a digest of its text.

    Raises:
        InputError: If the record is bad, holds several answers, or is one that is left out.
    """
    fields, reading = Fields(record), Reading(options, labels)
    try:
        traces = read_record(fields, reading, given_id(fields, options))
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    if not traces:
        raise InputError(f"the record is {', '.join(reading.notes)}; pass labels=False to read it")
    if len(traces) > 1:
        raise InputError(f"the record holds {len(traces)} answers; read it with iter_records")
    trace = traces[0]
    if trace.id:
        return trace
    text = json.dumps([*trace.history, *trace.context, trace.prompt, *trace.steps])
    return replace(trace, id=hashlib.blake2b(text.encode(), digest_size=6).hexdigest())
