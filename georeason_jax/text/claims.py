"""Finds the answer that a text ends up claiming."""

import re
from collections.abc import Iterator

from georeason_jax.core.trace import MARKER, TOOL_RESULT
from georeason_jax.text.equality import CHOICE, MAX_FORMULA, is_words, tidy
from georeason_jax.text.notation import MATHS

_THOUGHT = r"think|thinking|reasoning"
_REASONING_END = re.compile(rf"</(?:{_THOUGHT})>|\[/THINK\]|<\|channel\|>final", re.IGNORECASE)
_REASONING_START = re.compile(rf"<(?:{_THOUGHT})>|\[THINK\]|<\|channel\|>analysis", re.IGNORECASE)
_NOT_THE_REPLY = re.compile(rf"{TOOL_RESULT}|(?!(?i:</?answer>))(?:{MARKER})|<<[^<>\n]*+>>")
_MOST_CLAIMS = 50  # Only the last of them are looked at.

_ANNOUNCEMENT = re.compile(
    r"""(?P<box> \\(?:boxed|fbox) [ ]? ) | (?P<tag> <answer> )
    | ^(?:\#{4}|(?-i:A:)) [ ]*+ (?=[^\n]++\s*+\Z) | ^\#{4} [ ]*+ (?=[-$\d.,/]++[ \r]*+$)
    | \banswer [*"]*+ [ ]?[:\uff1a] | ^[\#* ]*+ (?:final[ ])?answer [* \r]*+ $ | 答案[是为:\uff1a]
    | (?P<phrase> (?<!\bif[ ]the[ ]) (?<!whether[ ]the[ ]) (?<!suppose[ ]the[ ])
        \b(?: answer | correct[ ](?:option|choice) ) (?: [ ]to[ ][^.\n]{1,60}? )? \** [ ]
        (?: is | (?:should|must|would|will)[ ]be ) \b
      | \b(?:actually|wait|sorry|correction) [,:] [ ] it (?:.s|[ ]is|[ ]should[ ]be) \b )""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
_BRACE = re.compile(r"\\.|[{}]")
_LINK = re.compile(r"\W*(?:(?:and|or)\b(?: (?:maybe|perhaps|possibly))?|,)\W*(?:\w ?= ?)?", re.I)
_SENTENCE_END = re.compile(
    r"(?<!\b[MDS][rt])(?:\.|(?<![\d)])[!?])\**+(?=\s|$)(?!\s+or\b)|[。\n]", re.IGNORECASE
)
_DOUBT = re.compile(r"[.,]? or(?: (?:maybe|perhaps|possibly|it (?:could|might) be))?\b", re.I)
_RETRACTION = re.compile(r".*\b(?:or rather|I mean),? ")
_REMARK = re.compile(
    r",? (?:which|because|since|as|so|but|I hope)\b.*|, (?:the|an?) .*| \([^()]*[a-z]{3}[^()]*\)"
)
_FILLER = re.compile(r"^(?:[\s:]|\*+(?=[\s:])|(?:indeed|actually|therefore|thus|simply)\b,?)*+")
# What is said about an answer, in "the answer is correct", is not an answer.
_COMMENT = re.compile(
    r"(?:not|in|an? \w+ (?:of|that)|the same|to|as|that|what|also|still|already|too|very|correct"
    r"|incorrect|right|wrong|valid|consistent|reasonable|unique|final|plausible|unclear|unknown"
    r"|below|above|given|shown|[a-z]{3,}(?:ed|ly))\b"
)
_SENTENCE = re.compile(
    r"\b(?:I|(?i:we|you|he|she|it|they|there|is|are|was|were|has|have|had|will|would|can|cannot"
    r"|do|does|let|so|thus|therefore|hence|sorry|sure|idea|hm+|wait|ok|okay))\b|[a-z]{3}\**: "
    r"|\b(?!or |and |to |about |approximately |sqrt |sin |cos |tan |log |ln |mod )(?<!\\)[a-z]{2,} "
    r"\**[$€£\0]?[\d\0]|[:,=]$"
)
_COURTESY = re.compile(r"\W*(?:let me know|(?:I )?hope|feel free|if you|would you|do you)\b", re.I)
_UNFINISHED = re.compile(
    r"(?:[:,=+(-]|\b(?:is|are|the|and|of))\s*$|\?\W*$"
    r"|^\W*(?:(?:now|next|first|so),? )?let(?: me| us|.s)\b",
    re.IGNORECASE,
)
_VERDICT = re.compile(r"\W*(yes|no|true|false)\**(?:[.,!:;\n]| [-\u2013\u2014]|$)", re.IGNORECASE)
_VALUE = re.compile(
    r"\0+|(?<![\w.^/])-?[$€£]?(?:\d+ (?=\d+/))?\.?\d(?:[\d/:^]*\d|[,.]\d+)*+(?:e-?\d+)?"
    r"(?:%| (?:thousand|million|billion))?(?!th\b|st\b|nd\b|rd\b|-[a-z])"
)
_STATES = re.compile(
    r"(?:[=≈:]|\b(?:is|are|be|was|equals?|equal to|of))[\s*]*(?:about |approximately )?$"
)
_ASIDE = re.compile(
    r"\b(?:in|for|after|from|per|than|by|over|with|on|at|if|when|all|both)(?: the)? $"
)
_PREDICATE = re.compile(r".*(?:\b(?:is|are|was|were)|\b[Ii]t's|:) (.+)", re.DOTALL)


def reply_of(text: str) -> str:
    """What follows the reasoning. Reasoning that never ends leaves nothing."""
    after = _REASONING_START.split(_REASONING_END.split(text)[-1])[0]
    return _NOT_THE_REPLY.sub("", after).strip()


def is_bare(text: str) -> bool:
    """Whether the text is an answer and nothing else: a formula, or a few words with no verb."""
    if len(text) > MAX_FORMULA or _ANNOUNCEMENT.search(text) or not re.search(r"[\w∞π∅]", text):
        return False
    if CHOICE.fullmatch(tidy(text)) and "\n" not in text:
        return True
    masked = _masked(text)
    words = re.findall(r"(?<![\\\w{])[^\W\d_]{2,}", masked)
    is_one_line = not _SENTENCE_END.search(masked.rstrip(".!。* ")) or text.startswith(r"\begin")
    is_calculation = "=" in masked and len(words) > 1 and not {"or", "and"} & set(words)
    return is_one_line and len(words) <= 6 and not is_calculation and not _SENTENCE.search(masked)


def stated(reply: str) -> str | None:
    """The last answer that the reply announces, in a box, a tag or words such as "Answer:"."""
    marks = list(_ANNOUNCEMENT.finditer(reply))[-_MOST_CLAIMS:]
    while marks:
        mark = marks.pop()
        after = reply[mark.end() : mark.end() + 2 * MAX_FORMULA]
        if mark["box"]:
            answer = _boxes(reply, mark, marks)
        elif mark["tag"]:
            answer = re.split("(?i)</answer>", after)[0].strip()
        else:
            answer = _announced(after, bool(mark["phrase"]), bool(marks))
        if answer:
            return answer
    return None


def _box(reply: str, start: int) -> tuple[str, int]:
    """The content of the box whose brace is at `start`, and where it ends."""
    if not reply.startswith("{", start):
        word = re.match(r"[^\s$]*", reply[start : start + MAX_FORMULA])
        return (word[0] if word else ""), start
    depth = 0
    for brace in _BRACE.finditer(reply, start, start + MAX_FORMULA):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return reply[start + 1 : brace.start()].strip(), brace.end()
    return "", start


def _boxes(reply: str, last: re.Match[str], earlier: list[re.Match[str]]) -> str:
    """The last box, with those that only a comma, "and" or "or" joins to it."""
    answer, end = _box(reply, last.end())
    answers, start = [answer], last.start()
    if doubt := _DOUBT.match(after := reply[end : end + 80].lstrip("$\\)]")):
        other = _VALUE.match(after[doubt.end() :].lstrip())
        answers += [other[0]] if other else []
    for mark in reversed(earlier):
        answer, end = _box(reply, mark.end())
        link = re.sub(r"\\(?:text|q?quad)", "", reply[end:start])
        if not (mark["box"] and len(link) < 60 and _LINK.fullmatch(link)):
            break
        answers, start = [answer, *answers], mark.start()
    return ", ".join(filter(None, answers))


def _announced(after: str, in_a_sentence: bool, follows_another: bool) -> str:
    """The answer at the start of `after`, up to the end of its sentence. It may be empty."""
    sentences = list(_sentences(_FILLER.sub("", after)))
    if not sentences or (in_a_sentence and _COMMENT.match(sentences[0])):
        return ""
    if sentences[0].endswith("?") and not _DOUBT.search(sentences[0]):
        return ""
    sentence = _DOUBT.sub(" or", _RETRACTION.sub("", sentences[0])).rstrip(".?。* ").strip("* ")
    remark = _REMARK.search(_masked(sentence))
    answer = sentence[: remark.start()] if remark and " or " not in remark[0] else sentence
    if is_bare(answer):
        return answer
    # A long remark on an answer that was already given does not replace it.
    return "" if in_a_sentence and follows_another else sentence


def _masked(text: str) -> str:
    """With each formula overwritten by as many null characters."""
    return MATHS.sub(lambda maths: "\0" * len(maths[0]), text)


def _sentences(text: str) -> Iterator[str]:
    start = 0
    for end in [*(mark.end() for mark in _SENTENCE_END.finditer(_masked(text))), len(text)]:
        if re.search(r"\w", sentence := text[start:end].strip()):
            yield sentence
        start = end


def conclusion(reply: str) -> str:
    """The last sentence but for courtesies. Empty if the reply breaks off."""
    ending = reply[-2 * MAX_FORMULA :]
    if re.search(r"\\[(\[]|\$\$", _masked(ending).rpartition("\n\n")[2]):  # An open formula.
        return ""
    sentences = [each for each in _sentences(ending) if not _COURTESY.match(each)]
    last = sentences[-1] if sentences else ""
    return "" if _UNFINISHED.search(_masked(last)) else last


def implied(reply: str) -> list[str]:
    """What a reply that announces no answer may be taken to claim, the likeliest first."""
    sentence = conclusion(reply)
    verdict = _VERDICT.match(reply[:100]) or _VERDICT.match(sentence)
    bold = re.findall(r"\*\*([^*]+)\*\*", sentence)
    predicate = _PREDICATE.match(sentence)
    rest = predicate[1].rstrip(".!* ") if predicate else ""
    is_name = is_words(tidy(rest)) or CHOICE.fullmatch(tidy(rest))
    found = [
        verdict and verdict[1],
        bold and is_bare(bold[-1]) and not bold[-1].endswith(":") and bold[-1],
        _main_value(sentence),
        is_name and is_bare(rest) and not _COMMENT.match(rest) and rest,
    ]
    return [each for each in found if each and isinstance(each, str)]


def _main_value(sentence: str) -> str | None:
    """The number or formula that a sentence states, as opposed to those that set the scene."""
    masked = re.sub(r"\([^()]*[a-z]{3}[^()]*\)", lambda m: " " * len(m[0]), _masked(sentence))
    values = list(_VALUE.finditer(masked))
    if not values:
        return None

    def weight(value: re.Match[str]) -> tuple[bool, bool, bool, int]:
        before = masked[max(0, value.start() - 30) : value.start()]
        states = _STATES.search(before)
        is_result = bool(states and not states[0].startswith("of"))
        is_result |= "=" in sentence[value.start() : value.end()]
        return is_result, bool(states), not _ASIDE.search(before.lower()), value.start()

    first = last = values.index(max(values, key=weight))
    while first and _LINK.fullmatch(masked[values[first - 1].end() : values[first].start()]):
        if not re.search("or|and", masked[values[first - 1].end() : values[last].start()]):
            break
        first -= 1
    while values[last + 1 :] and _LINK.fullmatch(
        masked[values[last].end() : values[last + 1].start()]
    ):
        last += 1
    chosen = [sentence[value.start() : value.end()] for value in values[first : last + 1]]
    return ", ".join(re.split(r"=|\\approx", tidy(each))[-1].strip() for each in chosen)
