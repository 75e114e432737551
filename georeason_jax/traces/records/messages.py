"""Chat messages and their parts, as model APIs, trainers and tracing tools log them, as turns."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import SEPARATOR, TOOL_RESULT
from georeason_jax.traces.formats.cells import parse_cell
from georeason_jax.traces.records.fields import Fields, json_text
from georeason_jax.traces.records.turns import Turn, tagged, thought

REASONING = ("reasoning_content", "reasoning", "thinking")
_CONTENT = ("content", "value", "parts", "text", "refusal")
_BESIDE = (*REASONING, "tool_calls", "function_call")
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "ai", "bot"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython", "tool_response"), "tool"),
    **dict.fromkeys(("function_call", "tool_call"), "call"),
}
# Each tool has kinds of part of its own, such as `web_search_call`. Their endings are alike.
_CALL = re.compile(r"(?:use|call|executable_?code)$")
_RESULT = re.compile(r"(?:result|output|response)$")
_MEDIA = re.compile(r"image|audio|video|file|blob|data$")
_OUTPUTS = ("content", "output", "outputs", "response", "result", "results")
_BOOKKEEPING = re.compile(r"type|status|(?:\w*_)?id|encrypted\w*")
_ONLY_RESULTS = re.compile(rf"(?:\s*+{TOOL_RESULT})++\s*+")


def is_message(value: Any) -> bool:
    """Whether the value is a message or a typed part of one."""
    return isinstance(value, Mapping) and bool(Fields(value).first("role", "from", "type"))


def holds_chat(value: Any) -> bool:
    """Whether the value is surely a message or a list of them, and no other JSON."""
    if isinstance(value, list):
        return all(isinstance(item, Mapping) for item in value) and any(map(holds_chat, value))
    if not isinstance(value, Mapping):
        return False
    role = value.get("role") or value.get("from") or value.get("type")
    is_known = isinstance(role, str) and role.lower() in _ROLES
    has_content = any(name in value for name in (*_CONTENT, *_BESIDE))
    return (is_known and has_content) or holds_chat(value.get("message"))


def read_turns(items: Sequence[Any], notes: Counter[str], role: str = "assistant") -> list[Turn]:
    """The turns of messages, or of a message's parts. `role` speaks where nobody is named."""
    parts = [Fields({"text": item} if isinstance(item, str) else item) for item in items]
    is_cited = any(part.filled("citations") for part in parts)
    turns: list[Turn] = []
    for is_text, run in groupby(parts, lambda part: _text(part) is not None):
        if is_text:
            turns.append((role, _run_on([_text(part) or "" for part in run], is_cited)))
            continue
        for part in run:
            is_untyped = not part.filled("type") and part.first(*_CONTENT[:3], *_BESIDE)
            turns += (_message if _speaker(part) or is_untyped else _part)(part, role, notes)
    return turns


def content(owner: Fields, name: str | None, role: str, notes: Counter[str]) -> list[Turn]:
    """The turns of a field that holds text, a part or a list of parts."""
    if name is None:
        return []
    if not isinstance(value := owner[name], str):
        return read_turns([value] if isinstance(value, Mapping) else owner.items(name), notes, role)
    text = owner.text(name)
    if role == "user" and _ONLY_RESULTS.fullmatch(text):  # As Qwen's template writes them.
        results = (found.partition(">")[2] for found in re.findall(TOOL_RESULT, text))
        return [("tool", result.rpartition("<")[0].strip()) for result in results]
    return [(role, text)]


def calls(message: Fields) -> list[Turn]:
    """The tool calls beside a message's content."""
    found = message.items("tool_calls") if message.filled("tool_calls") else []
    found += [message["function_call"]] if message.filled("function_call") else []
    return [_call(Fields(call)) for call in found]


def _speaker(message: Fields) -> str | None:
    """The field that names the message's role."""
    is_role = message.name("type") in _ROLES and "content" in message
    return message.first("role", "from") or ("type" if is_role else None)


def _is_set(part: Fields, name: str) -> bool:
    return part.filled(name) and part.truth(name)


def _text(part: Fields) -> str | None:
    """What a part of plain text says. None for any other part, and for a message."""
    kind = part.name("type")
    if _speaker(part) or part.first(*_BESIDE) or _is_set(part, "thought") or kind in REASONING:
        return None
    names = ("text", "refusal", "content") if kind.endswith("text") else ("text", "refusal")
    name = part.first(*names) or next((n for n in names if isinstance(part.get(n), str)), None)
    if name and (kind or not part.first(*_CONTENT[:3])):
        return part.text(name)
    return "" if kind.endswith("text") else None


def _run_on(texts: list[str], is_cited: bool) -> str:
    """Citations and streams cut a text anywhere. Other parts stand apart."""
    pieces: list[str] = []
    for text in filter(None, texts):
        is_apart = pieces and not (is_cited or pieces[-1][-1].isspace() or text[0].isspace())
        pieces += [SEPARATOR, text] if is_apart else [text]
    return "".join(pieces)


def _message(message: Fields, role: str, notes: Counter[str]) -> Iterator[Turn]:
    if (speaker := _speaker(message)) and not (
        role := _ROLES.get(message.name(speaker).lower(), "")
    ):
        raise InputError(
            f"a message has the role {message.name(speaker)[:40]!r}; "
            "use system, user, assistant or tool"
        )
    if not any(name in message for name in (*_CONTENT, *_BESIDE)):
        raise InputError(f"a message has no 'content', only {message.names()}; give its text")
    name = message.first(*_CONTENT)
    if role == "call":
        yield "assistant", tagged("tool_call", message.text(name or "content"))
    elif role == "tool":
        yield "tool", _result(message, name or message.first("error"), notes)
    else:
        parts = content(message, name, role, notes)
        if reasoning := message.first(*REASONING):
            parts.insert(0, thought(message.text(reasoning)))
        for speaking, run in groupby([*parts, *calls(message)] or [(role, "")], lambda t: t[0]):
            yield speaking, SEPARATOR.join(text for _, text in run if text)


def _part(part: Fields, role: str, notes: Counter[str]) -> Iterator[Turn]:
    kind = part.name("type")
    # Without a type, the name of the field that holds the part is its kind.
    if not kind and (held := [k for k in part.keys if isinstance(part[str(k)], Mapping)]):
        kind, part = str(held[0]).lower(), Fields(part[str(held[0])])
    output = part.first(*_OUTPUTS)
    if kind in (*REASONING, "redacted_thinking") or _is_set(part, "thought"):
        readable = () if _is_set(part, "redacted") else (*REASONING, "text", "content")
        texts = content(part, part.first(*readable, "summary"), role, notes)
        if text := SEPARATOR.join(text for _, text in texts):
            yield thought(text)
        else:
            notes["with reasoning that is redacted or empty, and so not read"] += 1
    elif _CALL.search(kind):
        yield _call(part, kind)
        if output:
            yield "tool", _result(part, output, notes)
    elif _RESULT.search(kind) and output:
        yield "tool", _result(part, output, notes)
    elif _RESULT.search(kind) or (role == "tool" and not _MEDIA.search(kind)):
        yield "tool", json_text(_details(part), "a tool's result")
    elif part.first(*_BESIDE):
        yield from _message(part, role, notes)
    elif kind or not any(name in part for name in _CONTENT):
        what = f"of type {kind[:40]!r}" if kind else f"with only {part.names()}"
        raise InputError(f"a message has a part {what}; give only text")


def _details(part: Fields) -> dict[str, Any]:
    """A part without its output, and without what only the API reads."""
    names = (name for name in map(str, part.keys) if not _BOOKKEEPING.fullmatch(name))
    return {name: part[name] for name in names if name not in _OUTPUTS and part.filled(name)}


def _call(call: Fields, kind: str = "") -> Turn:
    """The call of a provider's own tool has no name but its `kind`."""
    if call.filled("function") and isinstance(call["function"], Mapping):
        call = Fields(call["function"])
    name, given = call.first("name", "function"), call.first("arguments", "input", "args")
    if not (name or kind):
        raise InputError("a tool call's 'name' is missing or blank; give the tool's name")
    arguments = call[given] if given else {} if name else _details(call)
    if isinstance(arguments, str) and (parsed := parse_cell(arguments)) is not None:
        arguments = parsed
    text = json_text({"name": call[name] if name else kind, "arguments": arguments}, "a tool call")
    return "assistant", tagged("tool_call", text)


def _result(owner: Fields, name: str | None, notes: Counter[str]) -> str:
    value = owner[name] if name else ""
    if isinstance(value, str) or (isinstance(value, list) and all(map(is_message, value))):
        return SEPARATOR.join(text for _, text in content(owner, name, "tool", notes))
    return json_text(value, "a tool's result")
