"""Final answers, found and compared by math-verify."""

from dataclasses import replace
from typing import Any

from georeason_jax.core.trace import Label, Trace


def marked_by_gold(trace: Trace, gold: Any) -> Trace:
    """A trace with no label of its own is marked right or wrong by its final answer."""
    from math_verify import parse, verify

    if trace.label != Label.UNKNOWN or gold is None or not str(gold).strip():
        return trace
    right = verify(parse(f"${gold}$") + parse(str(gold)), parse(trace.text_and_spans()[0]))
    return replace(trace, first_error=None if right else Label.SOMEWHERE)
