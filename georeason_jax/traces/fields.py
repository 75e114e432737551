"""One record's fields, read the same way whether JSON typed them or a spreadsheet did not."""

import ast
import json
import math
import re
import reprlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from georeason_jax.core.errors import InputError
from georeason_jax.traces.options import ReadOptions

_QUOTED = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_PRINTED_LIST = re.compile(rf"\[\s*+(?:(?:{_QUOTED})(?:\s*+,\s*+|\s++|(?=\])))*+\]")
_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,9})(?:[.,]0{1,2})?")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass
class Reading:
    """What the records of one file share.

    Attributes:
        options: The user's columns and split mode.
        labels: False when scoring: labels are not looked at and nothing is left out.
        source: The source of records that name none.
        notes: How often each thing happened that the user should hear about.
    """

    options: ReadOptions
    labels: bool = True
    source: str = ""
    notes: Counter[str] = field(default_factory=Counter)


def field_name(name: object) -> str:
    """The spelling by which fields are matched: "First Error " is `first_error`."""
    return re.sub(r"[\s-]+", "_", str(name).strip().casefold())


def checked_text(value: Any, what: str) -> str:
    """The value, if it is text that a tokenizer can encode."""
    if not isinstance(value, str):
        raise InputError(f"{what} is {reprlib.repr(value)}; give text")
    if not value.isascii() and _SURROGATE.search(value):
        raise InputError(
            f"{what} holds a byte that is not UTF-8, or half of a surrogate pair; "
            "save the file as UTF-8 with whole characters"
        )
    return value


class Fields:
    """Typed access to a record, with errors that name the field."""

    def __init__(self, record: Any) -> None:
        if not isinstance(record, Mapping):
            raise InputError(f"found {reprlib.repr(record)}; give an object with named fields")
        self._record = record
        self._keys = {field_name(key): key for key in record}

    def __contains__(self, name: str) -> bool:
        return field_name(name) in self._keys

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise InputError(f"there is no field {name!r}; the record has {self.names()}")
        return self._record[name if name in self._record else self._keys[field_name(name)]]

    def names(self) -> str:
        """The first few field names, for a message."""
        return ", ".join(reprlib.repr(key) for key in list(self._record)[:12]) or "no fields"

    def has(self, *names: str) -> bool:
        """Whether all these fields exist, even if empty."""
        return all(name in self for name in names)

    def filled(self, name: str) -> bool:
        """Whether the field exists and is not null, NaN or a blank cell."""
        if name not in self:
            return False
        value = self[name]
        if isinstance(value, str):
            return bool(value.strip())
        return value is not None and not (isinstance(value, float) and math.isnan(value))

    def text(self, name: str) -> str:
        """A field that must be text."""
        return checked_text(self[name], repr(name))

    def name(self, name: str) -> str:
        """An optional id or source. Text is kept as written, so 007 stays 007."""
        if not self.filled(name):
            return ""
        value = self[name]
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return checked_text(str(value).strip(), repr(name))

    def items(self, name: str) -> list[Any]:
        """A list, or a cell that holds one as JSON or as Python or NumPy print it."""
        value = self[name]
        if hasattr(value, "tolist"):
            value = value.tolist()
        if isinstance(value, str):
            value = _parse_list(value.strip())
        if not isinstance(value, list | tuple):
            raise InputError(
                f'{name!r} is {reprlib.repr(self[name])}; give a list such as ["a", "b"], '
                "or give unsplit text as the response (--response-column)"
            )
        return list(value)

    def texts(self, name: str) -> list[str]:
        """A list of texts."""
        items = enumerate(self.items(name), 1)
        return [checked_text(item, f"item {number} of {name!r}") for number, item in items]

    def index(self, name: str) -> int | None:
        """A whole number such as 2, 2.0 or "2", or None for any spelling of null."""
        value = self[name]
        if not self.filled(name) or str(value).strip().lower() in ("null", "none", "nan"):
            return None
        if isinstance(value, str | Real) and (match := _WHOLE_NUMBER.fullmatch(str(value).strip())):
            return int(match[1])
        raise InputError(
            f"{name!r} is {reprlib.repr(value)}; give a step index counted from 0, or null for a "
            "clean trace (for true or false, use --correct-column)"
        )

    def truth(self, name: str) -> bool:
        """True or false, also spelled yes or no and 1 or 0."""
        return checked_truth(self[name], repr(name))


def checked_truth(value: Any, what: str) -> bool:
    """The value as a boolean, if it spells one."""
    word = str(value).strip().lower().removesuffix(".0")
    if word not in _TRUTH:
        raise InputError(f"{what} is {reprlib.repr(value)}; give true or false")
    return _TRUTH[word]


def _parse_list(cell: str) -> Any:
    try:
        return json.loads(cell, strict=False)
    except (ValueError, RecursionError):
        if not _PRINTED_LIST.fullmatch(cell):
            return None
    # Item by item: NumPy prints no commas, and Python would join such items into one.
    try:
        return [ast.literal_eval(item) for item in re.findall(_QUOTED, cell)]
    except (ValueError, SyntaxError):
        return None
