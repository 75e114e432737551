"""What a readout is, and what it is given."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import numpy as np
from jax.typing import ArrayLike

from georeason_jax.core.errors import InputError

_KEY = re.compile(r"(?P<random>random/)?(?P<kind>\w+)(?:@(?P<block>\d+))?(?P<own>\{.*)?")
_KINDS: dict[str, type["Readout"]] = {}


class SideBranch(NamedTuple):
    """A question that sees the text before it, and that nothing else sees."""

    text: str
    at_end: bool = False  # Whether it follows only the last step, and not each one.


# Which of a pack's rows a readout gives a trace: those of its steps, of a branch, or `EACH_TOKEN`.
Rows = SideBranch | str | None
EACH_TOKEN = "each token"


class Slots(NamedTuple):
    """The spans to pool. Each prompt, step and side branch of a pack has one slot."""

    owner: ArrayLike  # (tokens,): the token's slot, or one past the last slot
    last: ArrayLike  # (slots,): the span's last token
    before: ArrayLike  # (slots,): the token that precedes the span in its trace
    sizes: ArrayLike  # (slots,): at least 1


class Targets(NamedTuple):
    """The steps' tokens, which come first in each `(tokens,)` array."""

    token: ArrayLike
    place: ArrayLike  # Index of its own state.
    source: ArrayLike  # Index of the state that predicts it.
    owner: ArrayLike
    number: ArrayLike  # (): how many there are


class OutputHead(Protocol):
    """A model's predictions of the targets. The whole matrix of logits is never formed."""

    def logits(self, ids: np.ndarray, targets: Targets) -> jax.Array:
        """`(tokens, ids)`: the logits of a few tokens, before each target."""

    def statistics(self, targets: Targets) -> jax.Array:
        """`(tokens, 2)`: each target's log-likelihood, and the entropy before it."""


@dataclass(frozen=True)
class TokenStates:
    """What an engine gives for one pack. It holds only what the readouts asked for.

    Attributes:
        hidden: For each block, the residual stream `(tokens, width)` after it.
        self_attention: For each block, `(tokens,)` log weights on oneself, summed over heads.
        numbers: The ids of the tokens that are all digits.
        values: The number that each of those spells.
        shared: Work that several readouts need, kept by the first of them.
    """

    hidden: Mapping[int | None, Any]
    slots: Slots
    targets: Targets
    self_attention: Mapping[int | None, Any] = field(default_factory=dict)
    head: Any = None  # An `OutputHead`.
    numbers: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    values: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    shared: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Readout:
    """A pure function of token states. A subclass that names its `kind` is known everywhere.

    A subclass may be a dataclass with more fields of JSON's types, which then enter its key.

    Attributes:
        block: The block whose states it reads, counted from 1, if it reads any.
        random: Whether the model has random weights, as a control.
        fields: The names of its columns. Without them it is as wide as a state.
        per_token: Whether it has a row for each token of the steps, in place of each step.
        reads_logits: Whether it needs the output head, and so the model's whole depth.
    """

    block: int | None = None
    random: bool = False
    kind: ClassVar[str]
    fields: ClassVar[tuple[str, ...]] = ()
    per_token: ClassVar[bool] = False
    has_block: ClassVar[bool] = True
    reads_logits: ClassVar[bool] = False
    reads_attention: ClassVar[bool] = False

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is not None:
            cls.kind, _KINDS[kind] = kind, cls

    @property
    def branch(self) -> SideBranch | None:
        """The side branch that it reads in place of the step."""
        return None

    @property
    def skim(self) -> int | None:
        """The block after which it needs only the tokens that bear on numbers, if any."""
        return None

    @property
    def rows(self) -> Rows:
        return EACH_TOKEN if self.per_token else self.branch

    @property
    def key(self) -> str:
        """Its name in files and in `Backbone.extract`, such as `mean@21`.

        Any other field that is not at its default follows as JSON.
        """
        name = "random/" * self.random + self.kind + f"@{self.block}" * self.has_block
        values = ((each, getattr(self, each.name)) for each in fields(self)[2:])
        own = {each.name: value for each, value in values if value != each.default}
        # Saved arrays' names are joined by a bar.
        return name + json.dumps(own).replace("|", "\\u007c") if own else name

    def __call__(self, states: TokenStates) -> jax.Array:
        """`(slots, width)`, or `(tokens, width)`."""
        raise NotImplementedError


def readout(key: "str | Readout") -> Readout:
    """The readout with this key."""
    if isinstance(key, Readout):
        return key
    match = _KEY.fullmatch(key)
    kind = match and _KINDS.get(match["kind"])
    if not match or not kind or kind.has_block != bool(match["block"]):
        known = ", ".join(name + "@BLOCK" * each.has_block for name, each in _KINDS.items())
        raise InputError(
            f"unknown pooling or readout {key!r}; choose from {known}, or import the module that "
            "defines it"
        )
    own = json.loads(match["own"] or "{}")
    own = {name: tuple(value) if isinstance(value, list) else value for name, value in own.items()}
    return kind(int(match["block"]) if kind.has_block else None, bool(match["random"]), **own)
