"""A trace's label, from a step index, a mark for each step, or a verdict on the whole answer."""

import reprlib
from typing import Any

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label
from georeason_jax.traces.records.fields import (
    Fields,
    Reading,
    as_list,
    checked_index,
    checked_truth,
    is_blank,
    spelling,
)

_ABSENT = object()
_UNREAD = ("label", "labels", "is_correct")
# A tenth or more of first errors are at the first step, so 40 without one are hardly chance.
_ENOUGH_INDICES = 40


def read_labels(
    fields: Fields, reading: Reading, sizes: list[int], listed: bool = False
) -> list[int | None]:
    """The labels of a record's answers.

    Args:
        fields: The record.
        reading: The file's options and counts.
        sizes: Each answer's number of steps.
        listed: Whether the answers came as a list, so that the labels do too.
    """
    if not reading.labels:
        return [Label.UNKNOWN] * len(sizes)
    options = reading.options
    names = options.label_column or "first_error", options.correct_column or "correct"
    columns = [
        fields.each(name, len(sizes), listed) if named or name in fields else [_ABSENT] * len(sizes)
        for name, named in zip(names, (options.label_column, options.correct_column), strict=True)
    ]
    if not any(name in fields for name in names):
        for name in filter(fields.filled, _UNREAD):
            remedy = "ReadOptions.label_column or ReadOptions.correct_column"
            reading.notes[f"unlabelled ({name!r} is read only if named with {remedy})"] += 1
    rows = zip(columns[0], columns[1], sizes, strict=True)
    return [_label(step, whole, size, names, reading) for step, whole, size in rows]


def _label(
    step: Any, whole: Any, size: int, names: tuple[str, str], reading: Reading
) -> int | None:
    if whole is not _ABSENT and is_blank(whole) and (step is _ABSENT or is_blank(step)):
        reading.notes[f"unlabelled ({names[1]!r} is blank, and no step is marked)"] += 1
        return Label.UNKNOWN
    label = Label.UNKNOWN if step is _ABSENT else _first_error(step, size, names[0], reading)
    if whole is _ABSENT or is_blank(whole):
        return label
    while isinstance(whole, list) and len(whole) == 1:
        whole = whole[0]
    correct = checked_truth(whole, repr(names[1]))
    if label is None or label is Label.UNKNOWN:
        return None if correct else Label.SOMEWHERE
    if correct:
        raise InputError(f"{names[1]!r} is true but {names[0]!r} is {label}; remove one of the two")
    return label


def _first_error(value: Any, size: int, name: str, reading: Reading) -> int | None:
    if (marks := as_list(value, bare=True)) is not None:
        return _first_false(marks, size, name, reading)
    index = checked_index(value, repr(name))
    reading.indices["later" if index and index > 0 else str(index)] += 1
    return None if index == -1 else index


def _first_false(marks: list[Any], size: int, name: str, reading: Reading) -> int | None:
    reading.marks |= set(map(spelling, marks)) & {"0", "-1"}
    if len(reading.marks) > 1:
        raise InputError(
            f"{name!r} marks steps with both 0 and -1, so 0 may be neutral or wrong; "
            "give true or false for each step"
        )
    # Labelling often stops at the first error, so the marks after it may be missing.
    right = (checked_truth(mark, f"an item of {name!r}") for mark in marks)
    index = next((index for index, mark in enumerate(right) if not mark), None)
    if len(marks) > size or (index is None and len(marks) < size):
        raise InputError(
            f"{size} steps have {len(marks)} labels, {reprlib.repr(marks)}; give one each"
        )
    return index


def doubts(reading: Reading) -> list[str]:
    """What a whole file's labels suggest, and no single record can."""
    seen, found = reading.indices, []
    if seen["later"] >= _ENOUGH_INDICES and not seen["0"]:
        found.append(
            f"none of its {seen['later']:,} first errors is 0, so they probably count from 1 "
            "(they are read as counted from 0, so subtract 1)"
        )
    if seen["-1"] and seen["None"]:
        found.append(
            f"both -1 and {seen['None']:,} blank labels are read as clean "
            "(remove the blank ones if they are unlabelled)"
        )
    return found
