"""Replies that give no answer. They hold no wrong step, so step risks alone would prefer them."""

import re

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
_DECLINES = re.compile(
    r"\bi(?: a|['\u2019])?m (?:not (?:sure|certain|able)|unsure|unable|stuck|sorry)\b"
    r"|\bi (?:really |just )?(?:do ?n.?t|can ?n?.?t|could ?n.?t|wo ?n.?t) "
    r"(?:really )?(?:know|tell|say|help|answer|solve|do|work|figure|determine|be)\b"
    r"|\b(?:no idea|not sure|hard to say|give up)\b"
    r"|\b(?:good|great|tricky|interesting) (?:question|one)\b",
    re.IGNORECASE,
)
_PROMISES = re.compile(
    r"\W*+(?:(?:ok(?:ay)?|so|now|next|first|then|hm+|well|wait|sure|alright)\b\W*+)*+"
    r"(?:$|let(?: me| us|.s)\b|(?:i|we)(?: will|.ll| (?:still )?need to| should| must) (?:now )?"
    r"(?:add|subtract|multiply|divide|calculate|compute|find|check|solve|think|work|figure|try)\b)",
    re.IGNORECASE,
)
_BREAKS_OFF = re.compile(
    r"(?:[:,=(]|(?<![\d.])(?:\u2026|\.{3,})|\s[-+*/\u00d7]|\b(?:is|are|the|and|to|of|so|by|then))\s*$"
)
_CONCLUDES = re.compile(r"\\boxed|\banswer is \S|\banswer:\s*\S|^####|^A: ", re.I | re.M)
_ENDING = 400  # Characters that are looked at.


def gives_no_answer(text: str) -> bool:
    """Whether an English reply ends by declining, by promising more work, or in mid-sentence."""
    ending = text.strip()[-_ENDING:]
    last = _SENTENCE_END.split(ending)[-1]
    if _BREAKS_OFF.search(last) and not re.match(r"(?:yes|no)\b", last, re.IGNORECASE):
        return True
    # A courtesy after the answer, such as "Let me know if that helps", is not a promise.
    if _CONCLUDES.search(ending) or re.match(r"let me know\b", last, re.IGNORECASE):
        return False
    if _DECLINES.search(last):
        return not re.search(r"\d", last)
    return bool(re.search(r"\w", last) and _PROMISES.match(last) and "=" not in last)
