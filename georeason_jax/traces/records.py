"""The project's own records, which also cover chat messages and the user's column names."""

from dataclasses import replace
from typing import Any

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label, Trace
from georeason_jax.traces.fields import Fields, Reading, field_name
from georeason_jax.traces.options import ReadOptions
from georeason_jax.traces.splitting import from_text


def to_record(trace: Trace) -> dict[str, Any]:
    """The trace in the project's format, ready for `json.dumps`."""
    record: dict[str, Any] = {"id": trace.id} if trace.id else {}
    record |= {"prompt": trace.prompt, "steps": list(trace.steps)}
    optional = {
        "response": trace.response,
        "source": trace.source or None,
        "problem": trace.problem,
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
    answers = [named] if named else ["steps", "response"]
    if (options.prompt_column or "prompt") in fields and any(name in fields for name in answers):
        return True
    return "messages" in fields and not (named or options.prompt_column)


def read_own(fields: Fields, reading: Reading) -> list[Trace]:
    """Reads a record that `is_own` accepts."""
    options = reading.options
    return [
        replace(
            _unlabelled(fields, options),
            first_error=_label(fields, options) if reading.labels else Label.UNKNOWN,
            source=fields.name("source") or reading.source,
            problem=_problem(fields, options),
        )
    ]


def _problem(fields: Fields, options: ReadOptions) -> str | None:
    # A column that serves as the prompt or the answer is not also the key of the problem.
    taken = (options.prompt_column, options.steps_column, options.response_column)
    if not fields.filled("problem") or "problem" in map(field_name, taken):
        return None
    return fields.text("problem") if isinstance(fields["problem"], str) else fields.name("problem")


def _unlabelled(fields: Fields, options: ReadOptions) -> Trace:
    steps, response = options.steps_column, options.response_column
    if not (steps or response):
        steps, response = "steps", "response"
        if fields.filled("messages") and not (fields.filled(steps) or fields.filled(response)):
            return from_text(*_chat(fields), options.split)
    prompt = fields.text(options.prompt_column or "prompt")
    text = fields.text(response) if response and fields.filled(response) else None
    if steps and fields.filled(steps):
        trace = Trace(prompt, fields.texts(steps), response=text)
        trace.text_and_spans()  # Fails now, beside the record's name, if the two disagree.
        return trace
    if text is None:
        names = " or ".join(repr(name) for name in (steps, response) if name)
        raise InputError(f"the trace has no steps; fill in {names}")
    return from_text(prompt, text, options.split)


def _label(fields: Fields, options: ReadOptions) -> int | None:
    step, whole = options.label_column or "first_error", options.correct_column or "correct"
    label = fields.index(step) if options.label_column or step in fields else Label.UNKNOWN
    if options.label_column and label == -1:
        label = None
    if options.correct_column and whole not in fields:
        raise InputError(f"there is no field {whole!r}; the record has {fields.names()}")
    if not fields.filled(whole):
        return label
    correct = fields.truth(whole)
    if label is None or label is Label.UNKNOWN:
        return None if correct else Label.SOMEWHERE
    if correct:
        raise InputError(f"{whole!r} is true but {step!r} is {label}; remove one of the two")
    return label


def _chat(fields: Fields) -> tuple[str, str]:
    """The turns before the last as the prompt, and the last as the response."""
    messages = [Fields(message) for message in fields.items("messages")]
    roles = [message.text("role").lower() for message in messages]
    if len(roles) < 2 or roles[-1] != "assistant":
        raise InputError("'messages' must hold a question and end with the assistant's answer")
    *earlier, response = map(_content, messages)
    if "assistant" in roles[:-1]:
        earlier = [f"{role.title()}: {text}" for role, text in zip(roles, earlier, strict=False)]
    for name in ("reasoning_content", "reasoning", "thinking"):
        if messages[-1].filled(name):
            response = f"<think>\n{messages[-1].text(name)}\n</think>\n\n{response}"
            break
    return "\n\n".join(earlier), response


def _content(message: Fields) -> str:
    if not message.filled("content"):
        return ""
    if isinstance(message["content"], str):
        return message.text("content")
    texts = []
    for part in map(Fields, message.items("content")):
        if part.filled("thinking"):
            texts.append(f"<think>\n{part.text('thinking')}\n</think>")
        elif "text" in part:
            texts.append(part.text("text"))
        else:
            raise InputError(f"a message has a part of type {part.name('type')!r}; give only text")
    return "\n\n".join(texts)
