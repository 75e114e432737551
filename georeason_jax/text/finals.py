"""Final answers: what a reply claims, whether that is the reference's answer, and votes."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label, Trace
from georeason_jax.text.claims import conclusion, implied, is_bare, reply_of, stated
from georeason_jax.text.equality import is_words, plain_words, same_answer, tidy

__all__ = ["final_answer", "is_worked", "marked_by_gold", "matches", "same_answer", "vote_groups"]

_NOT_ASSERTED = re.compile(r"\b(?:not|no|never|or|nor|but|than|unlike|maybe|whether)\b|n['\u2019]t")


def _claim(text: str) -> str:
    """The answer that a text announces, or else its whole reply."""
    reply = reply_of(text)
    return stated(reply) or reply


def _readings(text: str) -> list[str]:
    """The answers that a text may be taken to give, the likeliest first."""
    reply = reply_of(text)
    claim = stated(reply) or reply
    is_boxed = f"{{{claim}}}" in reply
    return [claim] if is_boxed or is_bare(claim) else implied(claim)


def final_answer(text: str) -> str | None:
    """What a reply or a worked reference ends up claiming, or None if it gives no answer.

    Reasoning blocks are passed over, and the last announced answer wins. Without one, it is read
    from the last sentence. An answer on its own is its own final answer.
    """
    return next(iter(_readings(text)), None)


def is_worked(reference: str) -> bool:
    """Whether a reference holds more than its final answer: working, or prose."""
    answer = final_answer(reference)
    if answer is None:
        return bool(reference.strip())
    around = reference.replace(answer, "", 1)
    around = re.sub(r"(?i)\\boxed|\b(?:the|final|answer|is|A)\b", "", around)
    return bool(re.search(r"\w", around))


def _gold(reference: str) -> str | None:
    """A number in passing is no answer, so prose must announce, calculate or only state one."""
    answer, claim = final_answer(reference), _claim(reference)
    if answer is None or answer == claim:
        return answer
    is_only_stated = claim == conclusion(claim) and tidy(claim).endswith(f" is {tidy(answer)}")
    return answer if is_only_stated or ("=" in claim and not is_words(tidy(answer))) else None


def _kind(answer: str) -> tuple[bool, bool]:
    text = tidy(answer)
    return text.casefold() in ("yes", "no"), is_words(text)


def matches(reference: str, response_text: str) -> bool | None:
    """Whether a response ends with the reference's answer. A hedge between answers does not.

    Returns:
        None if the reference is prose with no final answer to check.
    """
    if (gold := _gold(reference)) is None:
        return None
    readings = _readings(response_text)
    # "Yes, it is 18" answers both kinds of question, and the reference shows which was asked.
    alike = [each for each in readings if _kind(each) == _kind(gold)]
    if any(same_answer(gold, each) for each in (alike or readings)[:1]):
        return True
    if _kind(gold) != (False, True) or readings == [reply := _claim(response_text)]:
        return False
    # A name can stand anywhere in a sentence: "Canberra is the capital."
    sentence = conclusion(reply)
    is_named = f" {plain_words(tidy(gold))} " in f" {plain_words(sentence)} "
    return is_named and not _NOT_ASSERTED.search(sentence)


def vote_groups(texts: Iterable[str]) -> list[int | None]:
    """For each text a number, shared by those with the same final answer. None for no answer."""
    answers = [final_answer(text) for text in texts]
    leaders: list[str] = []
    groups: dict[str | None, int] = {}
    for answer in dict.fromkeys(filter(None, answers)):
        same = (group for group, leader in enumerate(leaders) if same_answer(leader, answer))
        groups[answer] = next(same, len(leaders))
        if groups[answer] == len(leaders):
            leaders.append(answer)
    return [groups.get(answer) for answer in answers]


def _references(gold: Any) -> list[str]:
    """The right answers in a field. A list holds an answer's parts, or the names that it has."""
    if isinstance(gold, Mapping):
        raise InputError(f"the gold answer has the fields {list(gold)}; name one, as COLUMN.FIELD")
    items = [gold] if isinstance(gold, str) or not isinstance(gold, Iterable) else gold
    texts = [str(item).strip() for item in items if item is not None]
    texts = [text for text in texts if text.casefold() not in ("", "nan")]
    if len(texts) < 2 or any(is_words(tidy(text)) for text in texts):
        return texts
    groups = dict(zip(vote_groups(texts), texts, strict=True))
    return [", ".join(groups.values())]


def marked_by_gold(trace: Trace, gold: Any) -> Trace:
    """Sets `answer_correct`, and marks a trace with no label of its own as right or wrong.

    A missing gold, or one with no final answer, leaves the trace as it is.
    """
    right = trace.answer_correct
    if right is None:
        marks = {matches(reference, trace.text) for reference in _references(gold)} - {None}
        if not marks:
            return trace
        right = True in marks
    if trace.label == Label.UNKNOWN:
        trace = replace(trace, first_error=None if right else Label.SOMEWHERE)
    return replace(trace, answer_correct=right)
