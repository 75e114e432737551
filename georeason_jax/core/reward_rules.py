"""When scores may be paid as rewards. `Reward` and the server's `/get_reward` share these rules."""

from collections.abc import Mapping, Sequence
from typing import Any

from georeason_jax.core.errors import InputError

LOWEST = 0.0
NO_JUDGE = (
    "this detector has no head trained on outcomes, so it pays for having no doubtful step, and a "
    "bare wrong answer can beat a right solution. Use the default detector, train such a head "
    "with `georeason outcomes`, or give every row a reference"
)

Record = Mapping[str, Any]


def lacks_reference(record: Record) -> bool:
    reference = record.get("reference")
    return reference is None or reference == [] or not str(reference).strip()


def controls(records: Sequence[Record], lines: Sequence[Record]) -> list[Record]:
    """Each question none of whose answers could be scored, with an answer that cannot be at fault.

    The policy is to blame only for its own text. Whatever else spoils a record, such as an image,
    a prompt beyond the model's context or a broken model, spoils its control too.
    """
    if not any("error" in line for line in lines):
        return []
    pairs = list(zip([{**record, "response": "0"} for record in records], lines, strict=True))
    read = {repr(control) for control, line in pairs if "error" not in line}
    return list({repr(c): c for c, _ in pairs if repr(c) not in read}.values())


def check_controls(lines: Sequence[Record]) -> None:
    """Raises if a control failed, since a batch of zeros would pass for a result."""
    for line in lines:
        if "error" in line:
            raise InputError(f"no answer to one of the prompts can be scored: {line['error']}")


def paid(lines: Sequence[Record]) -> list[float]:
    return [line.get("p_answer_correct", LOWEST) for line in lines]
