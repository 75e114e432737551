"""A trace's labels: a step index, marks on steps or characters, and verdicts on the whole."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label, Span, Trace
from georeason_jax.traces.records.fields import (
    Fields,
    Reading,
    as_list,
    checked_index,
    checked_truth,
    is_blank,
    spelling,
    whole_number,
)

# A `first_error` that says that no step is meant, whatever the marks beside it.
WORDS = {"unknown": Label.UNKNOWN, "somewhere": Label.SOMEWHERE}
_UNREAD = ("label", "labels", "is_correct")
# A tenth or more of first errors are at the first step, so 40 without one are hardly chance.
_ENOUGH_INDICES = 40


def read_labels(
    fields: Fields, reading: Reading, traces: Sequence[Trace | None], listed: bool = False
) -> list[Trace]:
    """A record's traces with their labels, and without the empty answers.

    Args:
        fields: The record.
        reading: The file's options and counts.
        traces: Each answer's trace, or None if it is empty.
        listed: Whether the answers came as a list, so that the labels do too.
    """
    if not reading.labels:
        return list(filter(None, traces))
    options = reading.options
    named = {
        "first_error": options.label_column,
        "correct": options.correct_column,
        "wrong_spans": options.spans_column,
        "wrong_steps": None,
        "answer_correct": None,
    }
    names = {kind: name or kind for kind, name in named.items() if name or kind in fields}
    if not names:
        for name in filter(fields.filled, _UNREAD):
            remedy = "ReadOptions.label_column or ReadOptions.correct_column"
            reading.notes[f"unlabelled ({name!r} is read only if named with {remedy})"] += 1
    columns = {kind: fields.each(name, len(traces), listed) for kind, name in names.items()}
    return [
        _labelled(trace, {kind: column[n] for kind, column in columns.items()}, names, reading)
        for n, trace in enumerate(traces)
        if trace
    ]


def first_marked(trace: Trace) -> int | None:
    """The first error that a trace's wrong steps and wrong spans imply."""
    marks, spans = trace.wrong_steps or (), trace.wrong_spans or ()
    wrong = [index for index, mark in enumerate(marks) if mark]
    if spans:
        steps = trace.text_and_spans()[1]
        touched = (
            index
            for index in trace.written_steps
            if any(start < steps[index][1] and steps[index][0] < stop for start, stop in spans)
        )
        wrong += islice(touched, 1)
    if wrong or spans:
        return min(wrong, default=Label.SOMEWHERE)
    is_judged = marks and all(marks[index] is not None for index in trace.written_steps)
    return None if is_judged or trace.wrong_spans is not None else Label.UNKNOWN


def with_spans(trace: Trace, spans: Any, what: str) -> Trace:
    """The trace with these wrong spans, and with the first error that they imply."""
    if (items := as_list(spans)) is None:
        raise InputError(f"{what} is {reprlib.repr(spans)}; give a list of [start, stop] pairs")
    text = trace.text
    trace = replace(trace, wrong_spans=[_span(item, text, what) for item in items])
    return replace(trace, first_error=first_marked(trace))


def _span(item: Any, text: str, what: str) -> Span:
    quote, pair = None, as_list(item) or []
    if isinstance(item, Mapping):
        quote, pair = item.get("text"), [item.get("start"), item.get("end", item.get("stop"))]
    edges = [edge for edge in map(whole_number, pair) if edge is not None]
    if not len(edges) == len(pair) == 2:
        raise InputError(
            f"{what} holds {reprlib.repr(item)}; give [start, stop] or an object with start and end"
        )
    start, stop = edges
    if isinstance(quote, str) and quote.strip() != text[start:stop].strip():
        raise InputError(
            f"{what} quotes {reprlib.repr(quote)}, but characters {start} to {stop} of the answer "
            f"are {reprlib.repr(text[start:stop])}; count characters from 0, and leave the end out"
        )
    return start, stop


def _labelled(
    trace: Trace, given: dict[str, Any], names: dict[str, str], reading: Reading
) -> Trace:
    """`given` has the value of each kind of label that the record has a field for."""
    filled = {kind: value for kind, value in given.items() if not is_blank(value)}
    if "answer_correct" in filled:
        trace = replace(trace, answer_correct=_verdict(filled["answer_correct"], "answer_correct"))
    if (marks := as_list(filled.get("first_error"), bare=True)) is not None:
        wrong = _step_labels(marks, len(trace.steps), names["first_error"], reading)
        trace = replace(trace, wrong_steps=wrong)
    elif "wrong_steps" in filled:
        trace = replace(trace, wrong_steps=_wrong_steps(filled["wrong_steps"], len(trace.steps)))
    if "wrong_spans" in filled:
        trace = with_spans(trace, filled["wrong_spans"], repr(names["wrong_spans"]))

    label: int | None = Label.UNKNOWN
    if marks is None and "first_error" in filled:
        label = _first_error(filled["first_error"], names["first_error"], reading)
    elif trace.wrong_steps is not None or trace.wrong_spans is not None:
        label = first_marked(trace)
    elif "correct" in given and "correct" not in filled:
        reading.notes[f"unlabelled ({names['correct']!r} is blank, and no step is marked)"] += 1
    elif "first_error" in given:
        label = _first_error(None, names["first_error"], reading)

    if "correct" in filled:
        correct = _verdict(filled["correct"], names["correct"])
        if label is None or label is Label.UNKNOWN:
            label = None if correct else Label.SOMEWHERE
        elif correct:
            raise InputError(
                f"{names['correct']!r} is true but the answer is marked wrong; remove one of the "
                "two, or call a verdict on the final answer alone 'answer_correct'"
            )
    return replace(trace, first_error=label)


def _verdict(value: Any, name: str) -> bool:
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    return checked_truth(value, repr(name))


def _first_error(value: Any, name: str, reading: Reading) -> int | None:
    if spelling(value) in WORDS:
        return WORDS[spelling(value)]
    index = checked_index(value, repr(name))
    reading.indices["later" if index and index > 0 else str(index)] += 1
    return None if index == -1 else index


def _marks(marks: list[Any], name: str) -> list[bool | None]:
    return [None if is_blank(m) else checked_truth(m, f"an item of {name!r}") for m in marks]


def _wrong_steps(value: Any, size: int) -> list[bool | None]:
    marks = as_list(value, bare=True)
    if marks is None or len(marks) not in (0, size):
        raise InputError(
            f"'wrong_steps' is {reprlib.repr(value)}; give true or false for each of {size} steps"
        )
    return _marks(marks or [False] * size, "wrong_steps")


def _step_labels(marks: list[Any], size: int, name: str, reading: Reading) -> list[bool | None]:
    """Whether each step is wrong, from marks that say whether it is right."""
    reading.marks |= set(map(spelling, marks)) & {"0", "-1"}
    if len(reading.marks) > 1:
        raise InputError(
            f"{name!r} marks steps with both 0 and -1, so 0 may be neutral or wrong; "
            "give true or false for each step"
        )
    wrong = [None if right is None else not right for right in _marks(marks, name)]
    # Labelling often stops at the first error, so the marks after it may be missing.
    if len(marks) > size or (not any(wrong) and len(marks) < size):
        raise InputError(
            f"{size} steps have {len(marks)} labels, {reprlib.repr(marks)}; give one each"
        )
    return wrong + [None] * (size - len(wrong))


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
