"""The project's own records, which also cover chats, lists of answers and the user's columns."""

from dataclasses import replace
from typing import Any

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label, Trace
from georeason_jax.traces.options import ReadOptions
from georeason_jax.traces.records.conversation import CHATS, RESPONSES, read_answers, reasoning_name
from georeason_jax.traces.records.fields import Fields, Reading, field_name
from georeason_jax.traces.records.labels import WORDS, read_labels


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
    if trace.wrong_steps is not None or trace.wrong_spans is not None:
        # A null or absent first error would be read as the first that is marked.
        words: dict[int, str] = {label: word for word, label in WORDS.items()}
        record["first_error"] = words.get(trace.label, trace.label)
    elif trace.label == Label.SOMEWHERE:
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
    source, problem = fields.name("source") or reading.source, _problem(fields, reading.options)
    names = [str(number) for number in range(1, len(traces) + 1)] if len(traces) > 1 else [""]
    named = [
        trace and replace(trace, id=name, source=source, problem=problem)
        for name, trace in zip(names, traces, strict=True)
    ]
    labelled = read_labels(fields, reading, named, listed)
    is_located = any(trace.label >= 0 for trace in labelled)
    if is_located and not reading.options.reasoning_column and reasoning_name(fields, reading):
        raise InputError(
            "the label may or may not count the steps of the reasoning; give 'steps', or set "
            "ReadOptions.reasoning_column to the reasoning's field if it does and to '' if not"
        )
    return labelled


def _problem(fields: Fields, options: ReadOptions) -> str | None:
    # A column that serves as the prompt or the answer is not also the key of the problem.
    if not fields.filled("problem") or "problem" in map(field_name, options.text_columns):
        return None
    return fields.text("problem") if isinstance(fields["problem"], str) else fields.name("problem")
