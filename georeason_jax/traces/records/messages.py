"""Chat messages as OpenAI, Anthropic, TRL, Inspect and ShareGPT log them, read as plain turns.

Reasoning, tool calls and their results become tagged text, the way open models write them.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import SEPARATOR, TOOL_RESULT, SplitMode, check_size
from georeason_jax.text.steps import split_steps
from georeason_jax.traces.formats.cells import parse_cell
from georeason_jax.traces.records.fields import Fields, json_text

Turn = tuple[str, str]  # The role (system, user, assistant or tool), and the text.

REASONING = ("reasoning_content", "reasoning", "thinking")
_CONTENT = ("content", "value", "text", "parts", "refusal")
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "ai", "bot"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython", "tool_response"), "tool"),
    **dict.fromkeys(("function_call", "tool_call"), "call"),
}
_TOOL_TAG = re.compile(r"<(?=/?tool_(?:call|response)>)")
_ONLY_RESULTS = re.compile(rf"(?:\s*+{TOOL_RESULT})++\s*+")


class Exchange(NamedTuple):
    """A conversation, cut at its last user message."""

    history: tuple[Turn, ...]
    prompt: str
    answer: Sequence[Turn]


def is_message(value: Any) -> bool:
    """Whether the value is a message or a typed part of one."""
    return isinstance(value, Mapping) and bool(Fields(value).first("role", "from", "type"))


def read_turns(messages: Sequence[Any], notes: Counter[str], role: str = "assistant") -> list[Turn]:
    """The messages' turns. `role` speaks where a message names nobody."""
    return [turn for message in messages for turn in _turns(Fields(message), role, notes)]


def exchange(turns: Sequence[Turn]) -> Exchange:
    """Everything since the last user message is the response."""
    roles = [role for role, _ in turns]
    asker = "user" if "user" in roles else "system"
    if asker not in roles:
        raise InputError("the messages hold no question; give a user's message")
    last = len(roles) - 1 - roles[::-1].index(asker)
    # Many chat templates know no tool role, so a run of calls and results is one answer.
    history: list[Turn] = []
    for is_answer, run in groupby(turns[:last], lambda turn: turn[0] in ("assistant", "tool")):
        together = list(run)
        history += [("assistant", joined(together))] if is_answer else together
    return Exchange(tuple(history), turns[last][1], turns[last + 1 :])


def thought(text: str) -> Turn:
    """Reasoning, as a turn."""
    return "assistant", text if "</think>" in text else f"<think>\n{text}\n</think>"


def calls(message: Fields) -> list[Turn]:
    """The tool calls beside a message's content."""
    found = message.items("tool_calls") if message.filled("tool_calls") else []
    found += [message["function_call"]] if message.filled("function_call") else []
    return [_call(Fields(call)) for call in found]


def steps_of(turns: Sequence[Turn], mode: SplitMode) -> list[str]:
    """An answer's steps. Only its role makes a turn a tool's result, which has none."""
    check_size(sum(len(text) for _, text in turns))
    runs = groupby(turns, lambda turn: turn[0] == "assistant")
    written = (joined(list(run)) for is_written, run in runs if is_written)
    return [text[start:end] for text in written for start, end in split_steps(text, mode)]


def joined(turns: Sequence[Turn]) -> str:
    """An answer's text, with tools' results inside tags."""
    return SEPARATOR.join(
        text if role == "assistant" else _tagged("tool_response", text)
        for role, text in turns
        if text
    )


def _tagged(tag: str, text: str) -> str:
    return f"<{tag}>\n{_TOOL_TAG.sub('&lt;', text)}\n</{tag}>"


def _turns(message: Fields, role: str, notes: Counter[str]) -> Iterator[Turn]:
    if speaker := message.first("role", "from") or (
        message.name("type") in _ROLES and "content" in message and "type"
    ):
        if (role := _ROLES.get(message.name(speaker).lower(), "")) == "":
            raise InputError(
                f"a message has the role {message.name(speaker)[:40]!r}; "
                "use system, user, assistant or tool"
            )
    elif message.filled("type"):
        yield from _part(message, role, notes)
        return
    if not any(name in message for name in (*_CONTENT, *REASONING, "tool_calls", "function_call")):
        raise InputError(f"a message has no 'content', only {message.names()}; give its text")
    name = message.first(*_CONTENT)
    if role == "call":
        yield "assistant", _tagged("tool_call", message.text(name or "content"))
    elif role == "tool":
        yield "tool", _result(message, name or message.first("error"), notes)
    else:
        parts = _content(message, name, role, notes)
        if reasoning := message.first(*REASONING):
            parts.insert(0, thought(message.text(reasoning)))
        for speaking, run in groupby([*parts, *calls(message)] or [(role, "")], lambda t: t[0]):
            yield speaking, SEPARATOR.join(text for _, text in run)


def _content(owner: Fields, name: str | None, role: str, notes: Counter[str]) -> list[Turn]:
    """A field that holds text or a list of parts."""
    if name is None:
        return []
    if isinstance(owner[name], str):
        text = owner.text(name)
        if role == "user" and _ONLY_RESULTS.fullmatch(text):  # As Qwen's template writes them.
            results = (found.partition(">")[2] for found in re.findall(TOOL_RESULT, text))
            return [("tool", result.rpartition("<")[0].strip()) for result in results]
        return [(role, text)]
    parts = [owner[name]] if isinstance(owner[name], Mapping) else owner.items(name)
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    return [turn for part in parts for turn in _part(Fields(part), role, notes)]


def _part(part: Fields, role: str, notes: Counter[str]) -> Iterator[Turn]:
    def is_set(name: str) -> bool:
        return part.filled(name) and part.truth(name)

    kind = part.name("type")
    if kind in ("tool_use", "tool_call", "function_call"):
        yield _call(part)
        if part.filled("result"):
            yield "tool", _result(part, "result", notes)
    elif kind in ("tool_result", "function_call_output"):
        yield "tool", _result(part, part.first("content", "output"), notes)
    elif kind in (*REASONING, "redacted_thinking") or part.first(*REASONING) or is_set("thought"):
        readable = () if is_set("redacted") else (*REASONING, "text", "content")
        texts = _content(part, part.first(*readable, "summary"), role, notes)
        if texts:
            yield thought(SEPARATOR.join(text for _, text in texts))
        else:
            notes["with reasoning that is redacted or empty, and so not read"] += 1
    elif name := part.first("text", "refusal"):
        yield role, part.text(name)
    elif not kind.endswith("text") and (kind or "text" not in part):
        raise InputError(f"a message has a part of type {kind[:40]!r}; give only text")


def _call(call: Fields) -> Turn:
    if call.filled("function") and isinstance(call["function"], Mapping):
        call = Fields(call["function"])
    name, given = call.first("name", "function"), call.first("arguments", "input", "args")
    if name is None:
        raise InputError("a tool call's 'name' is missing or blank; give the tool's name")
    arguments = call[given] if given else {}
    if isinstance(arguments, str) and (parsed := parse_cell(arguments)) is not None:
        arguments = parsed
    return "assistant", _tagged(
        "tool_call", json_text({"name": call[name], "arguments": arguments}, "a tool's call")
    )


def _result(owner: Fields, name: str | None, notes: Counter[str]) -> str:
    value = owner[name] if name else ""
    if isinstance(value, str) or (isinstance(value, list) and all(map(is_message, value))):
        return SEPARATOR.join(text for _, text in _content(owner, name, "tool", notes))
    return json_text(value, "a tool's result")
