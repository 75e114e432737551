"""Names of the per-step quantities that one forward pass can give.

A column of one trace is an array `(1 + steps, width)`, whose row 0 describes the prompt. Its name
is `KIND@BLOCK`, such as `mean@20`, with blocks counted from 1.
"""

from typing import Literal

Pooling = Literal["mean", "last", "max", "spread", "before"]

# Width 4: mean and least token log-likelihood, mean and greatest token entropy.
LIKELIHOOD = "likelihood"
# Width 1, at a block: LLM-Check's score.
ATTENTION = "attention"
# Width 4, over a step's number tokens: greatest and total surprise, total entropy, and their count.
NUMBERS = "numbers"
# At a block: the states that predict those tokens, weighted by a softmax of their surprise.
DOUBT = "doubt"
# The columns that have no block.
WHOLE_MODEL = (LIKELIHOOD, NUMBERS)


def column(kind: str, block: int) -> str:
    """The name of a pooling, `ATTENTION` or `DOUBT` at a block."""
    return f"{kind}@{block}"


def kind_of(name: str) -> str:
    return name.partition("@")[0]


def block_of(name: str) -> int | None:
    """The column's block, if it has one."""
    block = name.partition("@")[2]
    return int(block) if block else None


def reads_numbers(name: str) -> bool:
    return kind_of(name) in (NUMBERS, DOUBT)


def needs_logits(name: str) -> bool:
    """Whether the model must run to its end for this column."""
    return name == LIKELIHOOD or reads_numbers(name)
