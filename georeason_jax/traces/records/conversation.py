"""A record's question and answers, given as text, steps, messages or lists of these."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import SEPARATOR, Trace
from georeason_jax.traces.formats.cells import parse_cell
from georeason_jax.traces.options import ReadOptions
from georeason_jax.traces.records.fields import (
    Fields,
    Reading,
    as_list,
    checked_text,
    field_name,
    is_blank,
)
from georeason_jax.traces.records.messages import (
    REASONING,
    calls,
    holds_chat,
    is_message,
    read_turns,
)
from georeason_jax.traces.records.surroundings import earlier_turns, note_unread
from georeason_jax.traces.records.turns import Exchange, Turn, exchange, joined, steps_of, thought

CHATS = ("messages", "conversations", "conversation")
RESPONSES = ("response", "completion", "responses")


def read_answers(fields: Fields, reading: Reading) -> tuple[list[Trace | None], bool]:
    """Each answer's trace, or None if it is empty, and whether the answers came as a list."""
    steps_name, response_name = names = _answer_names(fields, reading.options)
    asked = _question_name(fields, reading.options, any(fields.filled(n) for n in names if n))
    question, is_chat = _question(fields, asked, reading)
    earlier = earlier_turns(fields, reading.options, is_chat)
    step_lists, steps_listed = _step_lists(fields, steps_name)
    answers, listed = _answers(fields, response_name, reading)
    if step_lists and answers and len(step_lists) != len(answers):
        raise InputError(f"{len(answers)} answers have {len(step_lists)} lists of steps")
    count, listed = max(len(step_lists), len(answers), 1), listed or steps_listed
    thoughts = _thoughts(fields, reading, count, listed)
    traces: list[Trace | None] = []
    for reasoning, steps, answer in zip_longest(thoughts, step_lists, answers):
        history, prompt, turns = _conversation(question, answer or [], asked == "prompt")
        text = joined(turns)
        history = tuple(turn for turn in earlier if turn not in history[:1]) + history
        if steps is not None:
            given = Trace(prompt, steps, response=text or None, history=history)
            given.text_and_spans()  # Fails now, beside the record's name, if the two disagree.
            traces.append(given)
            continue
        if reasoning.strip() not in text:
            turns = [thought(reasoning), *turns]
        steps = steps_of(turns, reading.options.split)
        trace = Trace(prompt, steps, response=joined(turns), history=history) if steps else None
        traces.append(trace)
    if any(traces):
        note_unread(fields, reading, list(filter(None, traces)))
        return traces, listed
    if fields.first(*CHATS):
        raise InputError("the messages must hold a question and end with the assistant's answer")
    raise InputError(f"the trace has no steps; fill in {' or '.join(repr(n) for n in names if n)}")


def _answer_names(fields: Fields, options: ReadOptions) -> tuple[str | None, str | None]:
    """The fields of the steps and of the response."""
    if options.steps_column or options.response_column:
        return options.steps_column, options.response_column
    return "steps", (not fields.filled("steps") and fields.first(*RESPONSES)) or "response"


def _question_name(fields: Fields, options: ReadOptions, is_answered: bool) -> str:
    order = ("prompt", *CHATS) if is_answered else (*CHATS, "prompt")
    return options.prompt_column or fields.first(*order) or "prompt"


def _question(fields: Fields, name: str, reading: Reading) -> tuple[list[Turn], bool]:
    """The turns before the answer, or all of a chat's, and whether they came as messages."""
    value = (name in CHATS and as_list(fields[name])) or _structured(fields, name, reading)
    value = [value] if is_message(value) else value
    if isinstance(value, list) and value and all(isinstance(item, Mapping) for item in value):
        if turns := read_turns(value, reading.notes, "user"):
            return turns, True
    elif isinstance(value, list) and len(value) == 1:
        value = value[0]
    return [("user", checked_text(value, repr(name)))], False


def _structured(fields: Fields, name: str, reading: Reading) -> Any:
    """A field that may be text, a message or a list of either, also in a cell or held as JSON."""
    value = fields[name]
    is_text = isinstance(value, str)
    # A live completion is never decoded, or it could write itself a tool's message.
    is_logged = (reading.location or reading.options.names_columns) and not fields.filled("steps")
    items = as_list(value)
    if not (is_logged or fields.is_row):
        return value if is_text or items is None else items
    found = parse_cell(value) if is_text else value if items is None else items
    if isinstance(found, list) and all(isinstance(item, str) for item in found):
        decoded = list(map(parse_cell, found))
        found, is_text = (decoded, True) if holds_chat(decoded) else (found, is_text)
    if not is_text or (fields.is_row and (holds_chat(found) or _holds_answers(found))):
        return found
    if not holds_chat(found):
        return value
    reading.notes[f"with JSON in {name!r} read as messages"] += 1
    return found


def _holds_answers(value: Any) -> bool:
    items = value if isinstance(value, list) else []
    return bool(items) and all(
        isinstance(item, str) or holds_chat(item) or _holds_answers(item) for item in items
    )


def _conversation(question: list[Turn], answer: list[Turn], is_prompt: bool) -> Exchange:
    """Either field may hold the whole conversation, which is then not read twice."""
    if answer and answer[0][0] in ("system", "user"):
        return exchange(answer)
    if not (answer and question[-1][0] == answer[0][0] == "assistant"):
        return exchange(question + answer)
    if not is_prompt and len(answer) == 1 and answer[0][1] in question[-1][1]:
        return exchange(question)
    # The answer goes on from a prefill, which its model did not write.
    history, prompt, prefill = exchange(question)
    if steps_of(prefill, "paragraph"):
        prompt += SEPARATOR + joined(prefill).strip()
    return Exchange(history, prompt, answer)


def _step_lists(fields: Fields, name: str | None) -> tuple[list[list[str]], bool]:
    """Each answer's steps, and whether they came as a list of lists."""
    if not (name and fields.filled(name)):
        return [], False
    items = fields.items(name)
    if items and all(isinstance(item, list) for item in items):
        return [Fields({name: item}).texts(name) for item in items], True
    return [Fields({name: items}).texts(name)], False


def _answers(fields: Fields, name: str | None, reading: Reading) -> tuple[list[list[Turn]], bool]:
    """Each answer's turns, and whether they came as a list."""
    if not (name and name in fields):
        return [], False
    # A path to a message's content would leave its reasoning and calls behind.
    if name.endswith((".content", ".parts")) and name not in fields.keys:
        name = name.rpartition(".")[0]
    value = _structured(fields, name, reading)
    listed = isinstance(value, list) and ("[*]" in name or not all(map(is_message, value)))
    if listed and fields.is_row:
        reading.notes[f"with a list in the cell {name!r}, read as separate answers"] += 1

    def read(item: Any) -> list[list[Turn]]:
        if isinstance(item, Mapping):
            return [read_turns([item.get("message") or item], reading.notes)]
        if not isinstance(item, list):
            return [
                []
                if is_blank(item, words=False)
                else [("assistant", checked_text(item, repr(name)))]
            ]
        if item and all(map(is_message, item)):
            return [read_turns(item, reading.notes)]
        return [answer for inner in item for answer in read(inner)]

    answers = [answer for item in (value if listed else [value]) for answer in read(item)]
    if len(answers) == 1 and as_list(fields.get("tool_calls")):
        answers[0] += [] if any("<tool_call>" in text for _, text in answers[0]) else calls(fields)
    return answers if listed or any(answers) else [], listed


def reasoning_name(fields: Fields, reading: Reading) -> str | None:
    """The field whose text goes before the response."""
    steps, response = _answer_names(fields, reading.options)
    if steps and fields.filled(steps):
        return None
    if reading.options.reasoning_column is not None:
        return reading.options.reasoning_column or None
    # Logs also keep settings under these names, such as `"thinking": true`.
    names = [name for name in REASONING if name != field_name(response) and fields.filled(name)]
    return next((name for name in names if isinstance(fields[name], str | list)), None)


def _thoughts(fields: Fields, reading: Reading, count: int, listed: bool) -> list[str]:
    if (name := reasoning_name(fields, reading)) is None:
        return [""] * count
    if not reading.options.reasoning_column:
        reading.notes[f"with {name!r} read as the start of the answer"] += 1
    values = fields.each(name, count, listed)
    return ["" if is_blank(value) else checked_text(value, repr(name)) for value in values]
