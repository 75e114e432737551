"""A conversation as plain turns, and the prompt, text and steps that they give.

Reasoning, tool calls and their results become tagged text, the way open models write them.
"""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import SEPARATOR, SplitMode, check_size
from georeason_jax.text.steps import split_steps

Turn = tuple[str, str]  # The role (system, user, assistant or tool), and the text.

_TOOL_TAG = re.compile(r"<(?=/?tool_(?:call|response)>)")


class Exchange(NamedTuple):
    """A conversation, cut at its last user message."""

    history: tuple[Turn, ...]
    prompt: str
    answer: Sequence[Turn]


def exchange(turns: Sequence[Turn]) -> Exchange:
    """Everything since the last user message is the answer."""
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


def steps_of(turns: Sequence[Turn], mode: SplitMode) -> list[str]:
    """An answer's steps. Only its role makes a turn a tool's result, which has none."""
    check_size(sum(len(text) for _, text in turns))
    runs = groupby(turns, lambda turn: turn[0] == "assistant")
    written = (joined(list(run)) for is_written, run in runs if is_written)
    return [text[start:end] for text in written for start, end in split_steps(text, mode)]


def joined(turns: Sequence[Turn]) -> str:
    """An answer's text, with tools' results inside tags."""
    return SEPARATOR.join(
        text if role == "assistant" else tagged("tool_response", text)
        for role, text in turns
        if text
    )


def thought(text: str) -> Turn:
    """Reasoning, as a turn."""
    return "assistant", text if "</think>" in text else f"<think>\n{text}\n</think>"


def tagged(tag: str, text: str) -> str:
    """The text inside a pair of tags that nothing in it can close."""
    return f"<{tag}>\n{_TOOL_TAG.sub('&lt;', text)}\n</{tag}>"
