"""The text that the model reads, its tokens, and which of them belong to each step."""

import hashlib
import re
from collections.abc import Sequence
from datetime import date
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from georeason_jax.core.trace import SEPARATOR, Trace

# Some chat templates print today's date, which would change every state overnight.
_TEMPLATE_DATE = date(2024, 7, 26)
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
# Byte-level and SentencePiece vocabularies each have a sign for a leading space.
_NUMBER = re.compile("[ \u0120\u2581]?[0-9]+")
_MARK = "\ue000"

Span = tuple[int, int]


class Encoded(NamedTuple):
    """A tokenised trace, which ends with its last step."""

    tokens: np.ndarray  # (tokens,) int32
    spans: np.ndarray  # (1 + steps, 2) int32: token ranges of the prompt and of each step

    @property
    def key(self) -> bytes:
        """Identifies the trace's states, given the weights."""
        content = np.int32(len(self.tokens)).tobytes() + self.tokens.tobytes()
        return hashlib.blake2b(content + self.spans.tobytes(), digest_size=16).digest()

    @property
    def counts(self) -> np.ndarray:
        """The `tokens` column."""
        return np.diff(self.spans, axis=1).astype(np.float32)


class Encoder:
    """Wraps a fast transformers tokenizer."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.items()
        self._special = [i for i, token in added if token.special and i != tokenizer.unk_token_id]
        self._special += [
            i for i in (tokenizer.bos_token_id, tokenizer.eos_token_id) if i is not None
        ]
        template = tokenizer.get_chat_template() if tokenizer.chat_template else ""
        self._template = _TODAY.sub(lambda call: repr(_TEMPLATE_DATE.strftime(call[2])), template)
        self._head, _, self._tail = self.render(_MARK).partition(_MARK)
        # A chat template writes its own BOS.
        adds_bos = tokenizer("a")["input_ids"][:1] == [tokenizer.bos_token_id]
        self._bos = [tokenizer.bos_token_id] if adds_bos and not self._template else []

    @property
    def text_format(self) -> str:
        """The text around a prompt and its steps. Detectors record it."""
        return f"{self._head}{{prompt}}{self._tail}{{step}}{SEPARATOR}{{step}}"

    @cached_property
    def numbers(self) -> np.ndarray:
        """The ids of the tokens that are all digits, in order; `[-1]` if there is none."""
        vocabulary = self.tokenizer.get_vocab()
        ids = sorted(vocabulary[token] for token in filter(_NUMBER.fullmatch, vocabulary))
        return np.array(ids or [-1], np.int32)

    def render(self, prompt: str) -> str:
        """Everything that comes before the answer."""
        if not self._template:
            return prompt + SEPARATOR
        return self.tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}],
            tokenize=False,
            add_generation_prompt=True,
            chat_template=self._template,
        )

    def encode(self, traces: Sequence[Trace], more: str = "") -> list[Encoded]:
        """Tokenises each whole text once.

        Args:
            traces: What to tokenise.
            more: Text assumed to follow the answer, which can change its last token.
        """
        if not traces:
            return []
        heads = [self.render(trace.prompt) for trace in traces]
        answers = [trace.text_and_spans() for trace in traces]
        texts = [head + answer + more for head, (answer, _) in zip(heads, answers, strict=True)]
        results = []
        for text, head, (_, steps), (ids, offsets) in zip(
            texts, heads, answers, self._tokenise(texts), strict=True
        ):
            prompt = (len(self._head), len(head) - len(self._tail))
            ids, offsets = self._keep_as_text(text, ids, offsets, prompt, len(head))
            characters = np.concatenate([[prompt], np.array(steps) + len(head)])
            spans = _token_spans(offsets, characters) + len(self._bos)
            tokens = np.concatenate([self._bos, ids])[: spans[-1, 1]]
            results.append(Encoded(tokens.astype(np.int32), spans.astype(np.int32)))
        return results

    def _tokenise(self, texts: list[str], plain: bool = False) -> list[tuple[np.ndarray, ...]]:
        batch = self.tokenizer(
            texts,
            add_special_tokens=False,
            return_offsets_mapping=True,
            return_attention_mask=False,
            split_special_tokens=plain,
            verbose=False,
        )
        return [
            (np.array(ids, np.int64), np.array(offsets, np.int64).reshape(-1, 2))
            for ids, offsets in zip(batch["input_ids"], batch["offset_mapping"], strict=True)
        ]

    def _keep_as_text(
        self, text: str, ids: np.ndarray, offsets: np.ndarray, prompt: Span, answer_start: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Re-reads as plain text each stretch where the user's text spelt a special token."""
        special = np.isin(ids, self._special)
        starts, stops = offsets.T
        from_user = ((starts >= prompt[0]) & (stops <= prompt[1])) | (stops > answer_start)
        if not (special & from_user).any():
            return ids, offsets
        kept = np.flatnonzero(special & ~from_user)
        parts = []
        for left, right in pairwise([-1, *kept, len(ids)]):
            inside = slice(left + 1, right)
            if special[inside].any():
                start = stops[left] if left >= 0 else 0
                stop = starts[right] if right < len(ids) else len(text)
                [(plain, places)] = self._tokenise([text[start:stop]], plain=True)
                parts.append((plain, places + start))
            else:
                parts.append((ids[inside], offsets[inside]))
            parts.append((ids[right : right + 1], offsets[right : right + 1]))
        return np.concatenate([p[0] for p in parts]), np.concatenate([p[1] for p in parts])


def _token_spans(offsets: np.ndarray, characters: np.ndarray) -> np.ndarray:
    """Tokens that overlap each character range. One that overlaps two goes to the first."""
    starts = np.searchsorted(offsets[:, 1], characters[:, 0], side="right")
    stops = np.searchsorted(offsets[:, 0], characters[:, 1], side="left")
    # An empty prompt stands on the token before it, so that row 0 is always defined.
    stops[0] = max(stops[0], 1)
    starts[0] = min(starts[0], stops[0] - 1)
    stops = np.where(characters[:, 0] < characters[:, 1], stops, stops[0])
    stops = np.maximum.accumulate(stops)
    starts[1:] = np.clip(starts[1:], stops[:-1], stops[1:])
    return np.stack([starts, stops], axis=1)
