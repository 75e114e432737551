"""The parts of a conversation that a record keeps beside its question and its answer."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Trace
from georeason_jax.traces.formats.cells import parse_cell
from georeason_jax.traces.options import ReadOptions
from georeason_jax.traces.records.fields import Fields, Reading, as_list, checked_text, field_name
from georeason_jax.traces.records.messages import content, holds_chat, is_message, read_turns
from georeason_jax.traces.records.turns import Turn, exchange

_SYSTEM = (
    *("system_prompt", "systemPrompt", "system_message"),
    *("system_instruction", "systemInstruction", "system_instructions"),
    "gen_ai.system_instructions",
)
_SYSTEM_OF_A_CHAT = ("system", "instructions")  # Elsewhere, `system` often names the model.
_SPOKEN = re.compile(r"system|instructions?|input|preamble|\w*history|prefill")
_THOUGHT = re.compile(r"(?:reasoning|thinking|thought)s?(?:_?(?:content|text|details))?")
_TURNS_SOUGHT = 8  # Each is sought in the whole trace.


def earlier_turns(fields: Fields, options: ReadOptions, is_chat: bool) -> list[Turn]:
    """The system prompt and history that a record keeps in fields of their own."""
    names = [*_SYSTEM, *_SYSTEM_OF_A_CHAT * is_chat]
    system: list[Turn] = []
    for path, owner in _owners(fields, options.prompt_column):
        free = (n for n in names if owner.has_key(n) and path + n not in options.text_columns)
        if name := owner.first(*free):
            parts = as_list(owner[name])
            given = Fields({name: parts}) if parts and all(map(is_message, parts)) else owner
            system = [("system", text) for _, text in content(given, name, "system", Counter())]
    items = as_list(fields["history"]) if fields.filled("history") else []
    if items is None or not all(map(is_message, items)):
        raise InputError(
            "'history' is not a list of messages with 'role' and 'content'; convert or rename it"
        )
    if all(set(item) == {"role", "content"} and isinstance(item["content"], str) for item in items):
        written = ((item["role"], item["content"]) for item in items)  # As `to_record` wrote.
        return system + [
            (checked_text(a, "a role"), checked_text(b, "'history'")) for a, b in written
        ]
    return system + list(exchange([*read_turns(items, Counter()), ("user", "")]).history)


def note_unread(fields: Fields, reading: Reading, traces: Sequence[Trace]) -> None:
    """Counts the fields that look like part of the conversation, and whose words no trace has."""
    options = reading.options
    owners = dict(_owners(fields, options.prompt_column, options.response_column))
    for path, owner in owners.items():
        for key in map(str, owner.keys):
            name = field_name(key)
            is_thought = _THOUGHT.fullmatch(name) or path + key == options.reasoning_column
            if is_thought and options.reasoning_column == "":
                continue
            with suppress(InputError):  # What cannot be read as words is no conversation.
                if not (is_thought or _SPOKEN.fullmatch(name) or holds_chat(owner[key])):
                    continue
                value = owner[key]
                if isinstance(value, str) and holds_chat(parsed := parse_cell(value)):
                    value = parsed
                items = [value] if isinstance(value, str | Mapping) else as_list(value) or []
                said = (turn for item in items for turn in read_turns([item], Counter()))
                if any(_is_unread(text, traces) for _, text in islice(said, _TURNS_SOUGHT)):
                    remedy = "ReadOptions.reasoning_column reads it, unless the steps are given"
                    why = remedy if is_thought else "it looks like part of the conversation"
                    reading.notes[f"with {path + key!r} unread ({why})"] += 1


def _is_unread(text: str, traces: Sequence[Trace]) -> bool:
    text = text.strip()
    # One word, as in `"reasoning": "high"`, is a setting.
    return not (text.isascii() and len(text.split(maxsplit=1)) < 2) and not any(
        text in read
        for trace in traces
        for read in (trace.text, trace.prompt, *trace.context, *(t for _, t in trace.history))
    )


def _owners(fields: Fields, *columns: str | None) -> Iterator[tuple[str, Fields]]:
    """The record and each object on the way to these columns, after its path."""
    yield "", fields
    for column in filter(None, columns):
        for dot in re.finditer(r"\.", column):
            with suppress(InputError):  # The dot is part of a name, or follows a list.
                value = fields[column[: dot.start()]]
                yield (
                    column[: dot.end()],
                    Fields(parse_cell(value) if type(value) is str else value),
                )
