"""What every layout has: a tokenizer, a chat template, and care that users' text stays text."""

import copy
import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jinja2 import TemplateError

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import SEPARATOR, Span, Trace
from georeason_jax.readouts import SideBranch

# Some chat templates print today's date, which would change every state overnight.
_TEMPLATE_DATE = date(2024, 7, 26)
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
# Byte-level and SentencePiece vocabularies each have a sign for a leading space.
_NUMBER = re.compile("[ \u0120\u2581]?[0-9]+")
_SAMPLE = "the sum is odd"
MARK = "\ue000"  # Stands for a message's text, to find what a template puts around it.

Message = tuple[str, str]  # A role and its text.
LAYOUTS: dict[str, type["Layout"]] = {}


@dataclass(frozen=True)
class Encoded:
    """A tokenised trace, which ends with its last step. It unpacks as its tokens and spans."""

    tokens: np.ndarray  # (tokens,) int32
    spans: np.ndarray  # (1 + steps, 2) int32: token ranges of the prompt and of each step
    # (tokens of the steps, 2): each one's characters, counted from the end of its step's text.
    offsets: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int32))

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.tokens, self.spans))

    @property
    def characters(self) -> np.ndarray:
        """The `OFFSETS` column, whose first row stands for the prompt."""
        return np.pad(self.offsets, [(1, 0), (0, 0)])

    @property
    def counts(self) -> np.ndarray:
        """The `tokens` column."""
        return np.diff(self.spans, axis=1).astype(np.float32)


class Tokens(NamedTuple):
    ids: np.ndarray  # (tokens,)
    offsets: np.ndarray  # (tokens, 2): each one's characters in the text


class Layout:
    """Turns traces into tokens, step spans and side branches. Threads may share one.

    Attributes:
        tokenizer: A fast transformers tokenizer.
        branches: The tokens of its standard questions. With none, it can ask no other either.
        opening: What the model writes before an answer's text, such as a space or a channel.
    """

    name: ClassVar[str]

    def __init_subclass__(cls, name: str) -> None:
        cls.name, LAYOUTS[name] = name, cls

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer, self.branches = tokenizer, dict[SideBranch, np.ndarray]()
        added = tokenizer.added_tokens_decoder.items()
        self._special = [i for i, token in added if token.special and i != tokenizer.unk_token_id]
        self._special += [
            i for i in (tokenizer.bos_token_id, tokenizer.eos_token_id) if i is not None
        ]
        template = tokenizer.get_chat_template() if tokenizer.chat_template else ""
        self._template = _TODAY.sub(lambda call: repr(_TEMPLATE_DATE.strftime(call[2])), template)
        # This call also clears any padding or truncation that was saved with the tokenizer.
        first = tokenizer("a", split_special_tokens=False)["input_ids"][:1]
        # A chat template writes its own BOS.
        self.bos = first if first == [tokenizer.bos_token_id] and not self._template else []
        self._backend = tokenizer.backend_tokenizer
        asked = self.chat([("user", "q")])
        written = self.chat([("user", "q"), ("assistant", MARK)], reply=False).partition(MARK)
        opening = written[0][len(asked) :] if written[1] and written[0].startswith(asked) else ""
        self.opening = "" if "<think>" in opening else opening

    @property
    def text_format(self) -> str:
        """All the text that it adds to a trace. Detectors record it."""
        raise NotImplementedError

    def match(self, text_format: str) -> None:
        """Takes this recorded format, if it is one that the layout can also write."""

    def encode(self, traces: Sequence[Trace], more: str = "") -> list[Encoded]:
        """`more` is text assumed to follow each answer, which can change its last token."""
        raise NotImplementedError

    def ask(self, branch: SideBranch) -> np.ndarray:
        """A question's tokens."""
        return self.tokenise([branch.text], [()])[0].ids

    def key(self, trace: Encoded) -> bytes:
        """Identifies the trace's states, given the weights and each column's own key."""
        parts = [np.int32(len(trace.tokens)), trace.tokens, trace.spans]
        for tokens in self.branches.values():
            parts += [np.int32(-len(tokens)), tokens]
        return hashlib.blake2b(b"".join(p.tobytes() for p in parts), digest_size=16).digest()

    def chat(self, messages: Sequence[Message], reply: bool = True, **options: Any) -> str:
        """The template's text for these messages and, with `reply`, its prompt for an answer."""
        if not self._template:
            return "".join(text + SEPARATOR for _, text in messages)
        cause = "it writes nothing"
        try:
            text = self.tokenizer.apply_chat_template(
                [{"role": role, "content": content} for role, content in messages],
                tokenize=False,
                add_generation_prompt=reply,
                chat_template=self._template,
                **options,
            )
        except TemplateError as error:
            text, cause = "", str(error)
        (role, system), *rest = messages
        probe = system.strip().partition("\n")[0][:40].partition("/")[0].strip()
        if role == "system" and (not text or probe not in text):
            # The template has no place for a system prompt, so the next message carries it.
            carried = [(rest[0][0], system + SEPARATOR + rest[0][1]), *rest[1:]]
            return self.chat(carried, reply, **options)
        if reply and not text:
            raise InputError(f"the model's chat template cannot take these messages: {cause}")
        return text

    def tokenise(self, texts: Sequence[str], given: Sequence[Sequence[Span]]) -> list[Tokens]:
        """Tokenises each text. Within its `given` ranges, a special token's spelling is text."""
        return [
            self._keep_as_text(text, tokens, np.reshape(ranges, (-1, 2)))
            for text, tokens, ranges in zip(texts, _split(self._backend, texts), given, strict=True)
        ]

    @cached_property
    def _plain_backend(self) -> Any:
        """A copy, since switching the setting on the original would reach other threads."""
        backend = copy.deepcopy(self._backend)
        backend.encode_special_tokens = True
        return backend

    def _keep_as_text(self, text: str, tokens: Tokens, given: np.ndarray) -> Tokens:
        ids, offsets = tokens
        special = np.isin(ids, self._special)
        (starts, stops), own = offsets.T.copy(), special.copy()
        for place in np.flatnonzero(special):
            # Some special tokens swallow the white space around them, which may be the user's.
            spelt = text[starts[place] : stops[place]]
            start = starts[place] + len(spelt) - len(spelt.lstrip())
            offsets[place] = start, start + len(spelt.strip())
            own[place] = not ((given[:, 0] < offsets[place, 1]) & (given[:, 1] > start)).any()
        if (own == special).all():
            return tokens
        parts = []
        for left, right in pairwise([-1, *np.flatnonzero(own), len(ids)]):
            inside = slice(left + 1, right)
            if special[inside].any():
                start = stops[left] if left >= 0 else 0
                stop = starts[right] if right < len(ids) else len(text)
                [(plain, places)] = _split(self._plain_backend, [text[start:stop]])
                parts.append((plain, places + start))
            else:
                parts.append((ids[inside], offsets[inside]))
            parts.append((ids[right : right + 1], offsets[right : right + 1]))
        return Tokens(*map(np.concatenate, zip(*parts, strict=True)))

    @cached_property
    def _vocabulary(self) -> dict[str, int]:
        return self._backend.get_vocab()

    @cached_property
    def numbers(self) -> np.ndarray:
        return number_ids(self._vocabulary)

    @cached_property
    def values(self) -> np.ndarray:
        """The number that each of `numbers` spells."""
        spelt = (self._backend.id_to_token(max(each, 0)) for each in self.numbers.tolist())
        return np.array([re.sub("[^0-9]", "", token) or 0 for token in spelt], np.float32)

    @cached_property
    def identity(self) -> str:
        """A digest of the vocabulary, its merges and how a sample is split."""
        model = json.loads(self._backend.to_str())["model"]
        sample = _split(self._backend, ["So 17 * 2400 = 40800.\n\n\u00c9\ufb01 \t isn't"])[
            0
        ].ids.tolist()
        content = json.dumps([sorted(self._vocabulary.items()), model.get("merges"), sample])
        return hashlib.sha256(content.encode()).hexdigest()[:40]


def number_ids(vocabulary: dict[str, int]) -> np.ndarray:
    """The ids of the tokens that are all digits, in order; `[-1]` if there is none."""
    ids = sorted(vocabulary[token] for token in filter(_NUMBER.fullmatch, vocabulary))
    return np.array(ids or [-1], np.int32)


def load_layout(name: str, folder: Path, remote_code: bool) -> tuple[Any, Layout]:
    """A model's config, and this layout over its tokenizer."""
    if name not in LAYOUTS:
        raise InputError(f"layout is {name!r}; choose from {', '.join(LAYOUTS)}")
    # On import, transformers would otherwise advise installing PyTorch, which is not needed.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    from transformers import AutoConfig, AutoTokenizer, PreTrainedTokenizerFast

    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=remote_code)
        tokenizer = AutoTokenizer.from_pretrained(
            folder, config=config, trust_remote_code=remote_code
        )
        if (
            tokenizer.is_fast
            and not _keeps_text(tokenizer)
            and (folder / "tokenizer.json").exists()
        ):
            # Some versions rebuild a tokenizer from its class's name. This reads the file as it is.
            tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"cannot read the config or tokenizer in {folder}: {error}") from error
    if not tokenizer.is_fast or not _keeps_text(tokenizer):
        raise InputError(
            f"{folder} has no usable tokenizer.json: text does not come back from its tokens; "
            "save the model's own tokenizer beside it"
        )
    return config, LAYOUTS[name](tokenizer)


def _keeps_text(tokenizer: Any) -> bool:
    restored = tokenizer.backend_tokenizer.decode(
        _split(tokenizer.backend_tokenizer, [_SAMPLE])[0].ids
    )
    return restored.casefold().split() == _SAMPLE.casefold().split()


def _split(backend: Any, texts: Sequence[str]) -> list[Tokens]:
    return [
        Tokens(
            np.array(each.ids, np.int32),
            np.fromiter(chain.from_iterable(each.offsets), int).reshape(-1, 2),
        )
        for each in backend.encode_batch(list(texts), add_special_tokens=False)
    ]


def find_each(text: str, messages: Sequence[str]) -> Iterator[Span]:
    """Where a template put these messages. Many trim them, and drop earlier turns' reasoning."""
    cursor = 0
    for part in (part.strip() for message in messages for part in re.split("</?think>", message)):
        if part and (start := text.find(part, cursor)) >= 0:
            cursor = start + len(part)
            yield start, cursor
