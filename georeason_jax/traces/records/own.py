"""The project's own records, which also cover chats, lists of answers and the user's columns."""

from dataclasses import replace
from typing import Any

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label, Trace
from georeason_jax.traces.options import ReadOptions
from georeason_jax.traces.records.conversation import CHATS, RESPONSES, read_answers, reasoning_name
from georeason_jax.traces.records.fields import Fields, Reading, field_name
from georeason_jax.traces.records.labels import read_labels


def to_record(trace: Trace) -> dict[str, Any]:
    """The trace in the project's format, ready for `json.dumps`."""
    record: dict[str, Any] = {"id": trace.id} if trace.id else {}
    record |= {"prompt": trace.prompt, "steps": list(trace.steps)}
    optional = {
        "response": trace.response,
        "source": trace.source or None,
        "problem": trace.problem,
        "history": [{"role": role, "content": text} for role, text in trace.history] or None,
        "context": list(trace.context) or None,
        "reference": trace.reference,
        "answer_correct": trace.answer_correct,
        "wrong_steps": trace.wrong_steps and list(trace.wrong_steps),
        "wrong_spans": None if trace.wrong_spans is None else list(map(list, trace.wrong_spans)),
    }
    record |= {name: value for name, value in optional.items() if value is not None}
    if trace.label == Label.SOMEWHERE:
        record["correct"] = False
    elif trace.label != Label.UNKNOWN:
        record["first_error"] = None if trace.first_error is None else trace.label
    return record


def is_own(fields: Fields, options: ReadOptions) -> bool:
    """Whether the record has a prompt and an answer under the expected names, or is a chat."""
    named = options.steps_column or options.response_column
    is_chat = not options.prompt_column and any(name in fields for name in CHATS)
    has_answer = any(name in fields for name in ([named] if named else ["steps", *RESPONSES]))
    if is_chat:
        return has_answer or not named
    return has_answer and (options.prompt_column or "prompt") in fields


def read_own(fields: Fields, reading: Reading) -> list[Trace]:
    """Reads a record that `is_own` accepts: a trace for each of its answers."""
    traces, listed = read_answers(fields, reading)
    if None in traces:
        reading.notes["left out (the answer is empty)"] += traces.count(None)
    labels = read_labels(fields, reading, [len(t.steps) if t else 0 for t in traces], listed)
    is_located = any(label is not None and label >= 0 for label in labels)
    if is_located and not reading.options.reasoning_column and reasoning_name(fields, reading):
        raise InputError(
            "the label may or may not count the steps of the reasoning; give 'steps', or set "
            "ReadOptions.reasoning_column to the reasoning's field if it does and to '' if not"
        )
    source, problem = fields.name("source") or reading.source, _problem(fields, reading.options)
    names = [str(number) for number in range(1, len(traces) + 1)] if len(traces) > 1 else [""]
    return [
        replace(trace, first_error=label, id=name, source=source, problem=problem)
        for name, trace, label in zip(names, traces, labels, strict=True)
        if trace
    ]


def _problem(fields: Fields, options: ReadOptions) -> str | None:
    # A column that serves as the prompt or the answer is not also the key of the problem.
    taken = (options.prompt_column, options.steps_column, options.response_column)
    if not fields.filled("problem") or "problem" in map(field_name, taken):
        return None
    return fields.text("problem") if isinstance(fields["problem"], str) else fields.name("problem")
