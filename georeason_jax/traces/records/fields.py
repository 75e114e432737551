"""One record's fields, read the same way whether JSON typed them or a spreadsheet did not."""

import json
import math
import re
import reprlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from georeason_jax.core.errors import InputError
from georeason_jax.traces.formats.cells import Cells, Formula, parse_cell
from georeason_jax.traces.options import ReadOptions

TOO_DEEP = "the record is nested too deeply; flatten it"

_PATH_PART = re.compile(r"\[(?P<index>-?\d{1,9}|\*)\]|(?P<name>[^.\[]+)")
_NUMBER = re.compile(r"[+-]?\d{1,9}(?:[.,]\d{1,2})?|[+-]?\d(?:\.\d{1,20})?e[+-]?0?\d")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_TRUTH = {
    **dict.fromkeys(("true", "yes", "correct", "c", "1", "+"), True),
    **dict.fromkeys(("false", "no", "incorrect", "i", "0", "-1", "-"), False),
}


@dataclass
class Reading:
    """What the records of one file share.

    Attributes:
        options: The user's columns and split mode.
        labels: False when scoring: labels are not looked at and nothing is left out.
        source: The source of records that name none.
        location: Where the records are, as the user named it.
        notes: How often each thing happened that the user should hear about.
        indices: How many step labels were blank, -1, 0 or later.
        marks: Which of 0 and -1 have marked a step.
    """

    options: ReadOptions
    labels: bool = True
    source: str = ""
    location: str = ""
    notes: Counter[str] = field(default_factory=Counter)
    indices: Counter[str] = field(default_factory=Counter)
    marks: set[str] = field(default_factory=set)


@lru_cache(maxsize=1024)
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
            "save the file as UTF-8, or set ReadOptions.encoding (Excel's CSV is often cp1252)"
        )
    return value


def json_text(value: Any, what: str) -> str:
    """A value as JSON, for a model to read."""
    return checked_text(json.dumps(value, ensure_ascii=False, default=str, skipkeys=True), what)


def is_blank(value: Any, words: bool = True) -> bool:
    """Whether the value is null, NaN or an empty cell, or with `words`, spells one of them."""
    if isinstance(value, str):
        return not value.strip() or (words and value.strip().lower() in ("null", "none", "nan"))
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_list(value: Any, bare: bool = False) -> list[Any] | None:
    """A list, also from an array or a cell. `bare` allows unquoted items, as in `[True False]`."""
    if isinstance(value, str):
        text, value = value.strip(), parse_cell(value)
        if bare and not isinstance(value, list) and text[:1] + text[-1:] == "[]":
            return [word.rstrip(".") for word in text[1:-1].replace(",", " ").split()]
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple) else None


class Fields:
    """Typed access to a record, with errors that name the field.

    A name may be a path such as `doc.question`, `choices[0].text` or `choices[*].text`.
    """

    def __init__(self, record: Any) -> None:
        if not isinstance(record, Mapping):
            raise InputError(f"found {reprlib.repr(record)}; give an object with named fields")
        self.keys = record.keys()
        self.is_row = isinstance(record, Cells)
        self._record = record
        self._spellings = {field_name(key): key for key in record}

    def __contains__(self, name: str) -> bool:
        """For a path, whether its first field exists: a table's header can show no more."""
        root = name.partition(".")[0].partition("[")[0]
        return self.has_key(name) or self.has_key(root)

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise InputError(f"there is no field {name!r}; the record has {self.names()}")
        if not self.has_key(name):
            return _follow(self._record, list(_PATH_PART.finditer(name)))
        value = self._record[name if name in self._record else self._spellings[field_name(name)]]
        if isinstance(value, Formula):
            raise InputError(
                f"{name!r} in {value} is a formula with no saved value; "
                "open the workbook in a spreadsheet program and save it"
            )
        return value

    def has_key(self, name: str) -> bool:
        """Whether this is a field's whole name, which may hold dots."""
        return field_name(name) in self._spellings

    def get(self, name: str) -> Any:
        """An optional field's value."""
        return self[name] if name in self else None  # noqa: SIM401

    def names(self) -> str:
        """The first few field names, for a message."""
        return ", ".join(reprlib.repr(key) for key in list(self._record)[:12]) or "no fields"

    def has(self, *names: str) -> bool:
        """Whether all these fields exist, even if empty."""
        return all(name in self for name in names)

    def filled(self, name: str) -> bool:
        """Whether the field exists and is not null, NaN or a blank cell."""
        return not is_blank(self.get(name), words=False)

    def first(self, *names: str) -> str | None:
        """The first of these fields that is filled."""
        return next(filter(self.filled, names), None)

    def each(self, name: str, count: int, listed: bool) -> list[Any]:
        """The field's value for each of `count` answers, which were `listed` or not."""
        value = self[name]
        items = as_list(value, bare=True) if listed else None
        if items is None and (count == 1 or is_blank(value)):
            return [value] * count
        if items is None or len(items) != count:
            raise InputError(
                f"{name!r} is {reprlib.repr(value)}; give a list with an item for each of the "
                f"{count} answers"
            )
        return items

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
        if (items := as_list(self[name])) is None:
            raise InputError(
                f'{name!r} is {reprlib.repr(self[name])}; give a list such as ["a", "b"], '
                "or give unsplit text as the response (ReadOptions.response_column)"
            )
        return items

    def texts(self, name: str) -> list[str]:
        """A list of texts."""
        items = enumerate(self.items(name), 1)
        return [checked_text(item, f"item {number} of {name!r}") for number, item in items]

    def index(self, name: str) -> int | None:
        """A whole number such as 2, 2.0 or "2", or None for any spelling of null."""
        return checked_index(self[name], repr(name))

    def truth(self, name: str) -> bool:
        """True or false, also spelled yes or no and 1 or 0."""
        return checked_truth(self[name], repr(name))


def checked_index(value: Any, what: str) -> int | None:
    """The value as a whole number, or None if it is blank."""
    if is_blank(value):
        return None
    if (number := whole_number(value)) is not None:
        return number
    raise InputError(
        f"{what} is {reprlib.repr(value)}; give a step index counted from 0, or null for a "
        "clean trace (for true or false, use ReadOptions.correct_column)"
    )


def checked_truth(value: Any, what: str) -> bool:
    """The value as a boolean, if it spells one. A reward of -1 is false."""
    word = spelling(value)
    if word not in _TRUTH:
        raise InputError(f"{what} is {reprlib.repr(value)}; give true or false")
    return _TRUTH[word]


def spelling(value: Any) -> str:
    """One spelling for equal marks: "1" for 1.0 and 1E+00, and "true" for True."""
    number = whole_number(value)
    return str(value).strip().lower() if number is None else str(number)


def whole_number(value: Any) -> int | None:
    """The whole number that a value spells, or None."""
    text = str(value).strip().lower().replace("\u2212", "-")
    number = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
    return int(number) if number.is_integer() else None


def _follow(value: Any, path: list[re.Match[str]]) -> Any:
    if not path:
        return value
    if is_blank(value, words=False):
        return None
    part, *rest = path
    found = parse_cell(value) if isinstance(value, str) else value
    if part["name"] and isinstance(found, Mapping):
        fields = Fields(found)
        for size in range(len(path), 1, -1):  # A name may hold dots, as OpenTelemetry's do.
            if fields.has_key(name := part.string[part.start() : path[size - 1].end()]):
                return _follow(fields[name], path[size:])
        return _follow(fields[part["name"]], rest)
    items, index = as_list(found), part["index"] or part["name"]
    if items is not None and index == "*":
        return [_follow(item, rest) for item in items]
    if items and re.fullmatch(r"-?\d{1,9}", index) and -len(items) <= int(index) < len(items):
        return _follow(items[int(index)], rest)
    here = f"{part.string[: part.start()].rstrip('.')!r} is {reprlib.repr(value)}"
    raise InputError(f"{here}, which has no {part[0]!r}; check the path {part.string!r}")
