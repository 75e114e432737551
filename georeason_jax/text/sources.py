"""Whether an answer rests on a source, and how its sentences stand to that source's words."""

import re
from collections import Counter
from functools import lru_cache
from itertools import pairwise
from math import log
from typing import NamedTuple

from georeason_jax.core.trace import SEPARATOR, Span, Trace
from georeason_jax.text.steps import split_steps

# A number, a character of a script without spaces, or a word.
_WORD = re.compile(r"\d+(?:[.,:]\d+)*|[\u3040-\u30ff\u4e00-\u9fff]|[^\W\d_]+")
_COMMON = frozenset(
    """a about also an and any are as at be been but by can could did do does for from had has have
    he her his how i if in into is it its may more of on one or our s she so such than that the
    their them then there these they this to was we were what when which while who will with would
    you your""".split()  # noqa: SIM905
)
_CALCULATION = re.compile(r"[\w)}] ?[=\u2248<>] ?[-\w(\\$]|\\(?:frac|boxed|times|[(\[])|```")
# TeX, but not JSON's escapes or two prices; or options to choose from.
_EXERCISE = re.compile(
    r"\\(?![nrtu])[a-z]{2}|\\(?:times|text|[(\[])|\[asy\]|\$[a-zA-Z\\][^$]{0,60}\$"
    r"|(?ms:^\W?A[.):] .{0,2000}^\W?C[.):] )|(?m:^Options)"
)
_POINTS_AT_TEXT = re.compile(
    r"(?i)\b(?:passages?|context|documents?|articles?|excerpts?|transcript|sources?|summar\w+|tl;dr"
    r"|according to|(?:from|using|on|in) (?:the|this) text"
    r"|(?:this|the|following|given) (?:notes?|report|e-?mail))\b"
)
_WORD_PROBLEM = re.compile(r"(?i)\b(?:how (?:many|much|far|long|old)|what is the|find|compute)\b")
_LONG_PROBLEM = 70  # Distinct words, from which such a prompt more likely holds a source.
_NAMED, _UNNAMED = 6, 20  # The fewest distinct words of a source that is pointed at, or is not.
_BORROWED = 0.4  # The share of an answer's words that show it to draw on an unnamed source.
_NEAR = 0.25  # The weighted share of a sentence's words that a passage must have to be quoted.


def words(text: str) -> list[str]:
    """Those that carry meaning, in lower case, with common endings cut off."""
    found = (word for word in _WORD.findall(text.casefold()) if word not in _COMMON)
    return [
        word.replace(",", "") if word[0].isdigit() else word.removesuffix("s")[:6] for word in found
    ]


def source_text(trace: Trace) -> str:
    """All that the answer could have read: messages, context, prompt and tools' results."""
    results = (result for step in trace.tool_results for result in step)
    return SEPARATOR.join([*trace.given, *(re.sub("</?tool_response>", "", r) for r in results)])


def calculates(trace: Trace) -> bool:
    """Whether a good part of the answer is formulas or code."""
    return 3 * sum(bool(_CALCULATION.search(step)) for step in trace.steps) >= len(trace.steps)


def rests_on_source(trace: Trace) -> bool:
    """Whether there is a context or, in an answer that is no calculation, text that serves as one.

    That is tools' results, a text that the prompt points at, or one that the answer borrows from.
    """
    if trace.context:
        return True
    if calculates(trace) or _EXERCISE.search(trace.prompt):
        return False
    if any(trace.tool_results):
        return True
    asked, said = _vocabulary(trace.prompt), words(trace.text)
    points = _POINTS_AT_TEXT.search(trace.prompt)
    if points and len(asked) >= _NAMED and len(split_steps(trace.prompt[:2000], "sentence")) > 1:
        return True
    # In a chat, a question with no figures of its own asks about what came before.
    stands_alone = not points and (not trace.history or re.search(r"\d", trace.prompt))
    if stands_alone and len(asked) < _LONG_PROBLEM and _WORD_PROBLEM.search(trace.prompt):
        return False
    material = _vocabulary(source_text(trace))
    if len(asked) < _UNNAMED:  # Then it is only the question, which any answer repeats.
        material, said = material - asked, [word for word in said if word not in asked]
    borrowed = sum(word in material for word in said) / max(len(said), 1)
    return len(material) >= _NAMED and borrowed >= _BORROWED


@lru_cache(maxsize=16)
def _vocabulary(source: str) -> frozenset[str]:
    return frozenset(words(source))


class Source(NamedTuple):
    """A source's sentences with their words, and a weight for each word that favours rare ones."""

    sentences: list[tuple[str, frozenset[str]]]
    weights: dict[str, float]
    pairs: frozenset[tuple[str, str]]

    @staticmethod
    @lru_cache(maxsize=16)
    def of(text: str) -> "Source":
        parts = (part for span in split_steps(text, "sentence") for part in _short(text, span))
        sentences = [(part, frozenset(words(part))) for part in parts]
        counts, everything = Counter(w for _, own in sentences for w in own), words(text)
        weights = {word: log(1 + len(sentences) / count) for word, count in counts.items()}
        return Source(sentences, weights, frozenset(pairwise(everything)))

    def closest(self, claim: str) -> tuple[str | None, float]:
        """The sentence that shares most with a claim, if any comes near, and that share."""
        rarest = log(1 + len(self.sentences))
        own = {word: self.weights.get(word, rarest) for word in words(claim)}
        shares = ((sum(own[w] for w in has & own.keys()), text) for text, has in self.sentences)
        shared, text = max(shares, key=lambda pair: pair[0], default=(0.0, ""))
        share = shared / max(sum(own.values()), 1e-9)
        return text if share >= _NEAR else None, share

    def overlap(self, claim: str) -> list[float]:
        """The share and the log count of new words, of new numbers, and of new pairs of words."""
        own = words(claim)
        pairs = list(pairwise(own))
        numbers = [word for word in own if word[0].isdigit()]
        values = []
        for items, known in ((own, self.weights), (numbers, self.weights), (pairs, self.pairs)):
            new = sum(item not in known for item in items)
            values += [new / max(len(items), 1), log(1 + new)]
        return values


def _short(text: str, span: Span) -> list[str]:
    """A sentence or, if it is too long to quote, as in a JSON record, its clauses."""
    sentence = text[slice(*span)]
    return (
        re.findall(r"\S.{0,200}(?:[,;.}]|$)|\S.{0,200}", sentence)
        if len(sentence) > 300
        else [sentence]
    )
