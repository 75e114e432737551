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


def column(kind: str, block: int) -> str:
    """The name of a pooling, or of `ATTENTION`, at a block."""
    return f"{kind}@{block}"


def kind_of(name: str) -> str:
    return name.partition("@")[0]


def block_of(name: str) -> int | None:
    """The column's block, or None for one that needs the whole model."""
    block = name.partition("@")[2]
    return int(block) if block else None
