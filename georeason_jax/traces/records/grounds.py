"""What an answer is judged against: the context that it should rest on, and a reference."""

import reprlib
from collections.abc import Mapping
from numbers import Number
from typing import Any

from georeason_jax.core.errors import InputError
from georeason_jax.traces.records.fields import (
    Fields,
    Reading,
    as_list,
    checked_text,
    field_name,
    is_blank,
    json_text,
)

# DeepEval's `context` is the ideal one, so what the answer was really given comes first.
_CONTEXTS = (
    *("retrieved_contexts", "retrieval_context", "retrievalContext"),
    *("context", "contexts", "source_documents", "input_documents", "documents"),
)


def read_grounds(fields: Fields, reading: Reading) -> dict[str, Any]:
    """The `context` and the `reference` of a record's traces, where it has them."""
    found = {"context": _context(fields, reading), "reference": _reference(fields, reading)}
    return {name: value for name, value in found.items() if value}


def _candidates(fields: Fields, reading: Reading, named: str | None, *usual: str) -> list[str]:
    """The field that the user named, or else the usual ones that hold something."""
    if named is not None:
        return [named] if named and not is_blank(fields[named], words=False) else []
    taken = {field_name(name).partition(".")[0] for name in reading.options.text_columns if name}
    return [name for name in usual if name not in taken and fields.filled(name)]


def _context(fields: Fields, reading: Reading) -> list[str]:
    named = reading.options.context_column
    passages: list[str] = []
    for name in _candidates(fields, reading, named, *_CONTEXTS):
        value = fields[name]
        items = as_list(value)
        if items == []:
            continue
        if items is None or not all(map(_is_passage, items)):
            items = [value]
            # Logs also keep settings and token ids under `context`.
            is_text = isinstance(value, str) or bool(_page(value))
        else:
            is_text = True
        if passages or not (named or is_text):
            reading.notes[f"with {name!r} unread (name it with ReadOptions.context_column)"] += 1
        else:
            passages = [
                _passage(item, repr(name)) for item in items if not is_blank(item, words=False)
            ]
    return passages


def _is_passage(item: Any) -> bool:
    return isinstance(item, str | Mapping) or is_blank(item) or bool(_page(item))


def _page(item: Any) -> Any:
    """The text of a LangChain document, which may be serialised with its class."""
    if isinstance(item, Mapping):
        return item.get("page_content", item.get("pageContent", _page(item.get("kwargs"))))
    return getattr(item, "page_content", None)


def _passage(item: Any, what: str) -> str:
    item = item if (page := _page(item)) is None else page
    return checked_text(item, what) if isinstance(item, str) else json_text(item, what)


def _reference(fields: Fields, reading: Reading) -> str | None:
    named = reading.options.reference_column
    for name in _candidates(fields, reading, named, "reference"):
        value = fields[name]
        if not isinstance(value, str) and len(items := as_list(value) or []) == 1:
            [value] = items
        if isinstance(value, str | Number):
            return Fields({name: value}).name(name)
        if named:
            raise InputError(f"{name!r} is {reprlib.repr(value)}; give one text or number")
        reading.notes[f"with {name!r} unread (it is not one text or number)"] += 1
    return None
