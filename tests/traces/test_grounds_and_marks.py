import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from georeason_jax import InputError, Label, Trace
from georeason_jax.traces import (
    ReadOptions,
    iter_traces,
    read_traces,
    summarise,
    to_record,
    trace_from_record,
)

PLAIN = {"prompt": "Q", "response": "One.\n\nTwo.\n\nThree."}
TEXTS = st.sampled_from(["a", " é ", "None", "nan", "[]", "[1]", '["a"]', '{"role": "user"}', "7"])


@st.composite
def traces(draw):
    steps = draw(st.lists(TEXTS, min_size=1, max_size=3))
    size, marks = len(steps), st.sampled_from([True, False, None])
    return Trace(
        draw(TEXTS),
        steps,
        draw(st.sampled_from([None, Label.UNKNOWN, Label.SOMEWHERE, *range(size)])),
        id="a",
        response=draw(st.sampled_from([None, " ".join(steps)])),
        context=draw(TEXTS | st.lists(TEXTS, max_size=2)),
        reference=draw(st.none() | TEXTS),
        answer_correct=draw(marks),
        wrong_steps=draw(st.none() | st.lists(marks, min_size=size, max_size=size)),
        wrong_spans=draw(st.sampled_from([None, [], [(0, 1)]])),
    )


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(traces())
def test_every_trace_survives_its_record(trace):
    record = json.loads(json.dumps(to_record(trace)))
    assert trace_from_record(record) == trace
    read = {name: getattr(trace, name) for name in ("id", "response", "context", "reference")}
    assert trace_from_record(record, labels=False) == Trace(trace.prompt, trace.steps, **read)


@pytest.mark.parametrize(
    ("extra", "context"),
    [
        ({"context": "[1] A."}, ["[1] A."]),
        ({"contexts": ["A", "B"]}, ["A", "B"]),
        ({"retrieved_contexts": "['A', 'B']"}, ["A", "B"]),
        ({"retrieved_contexts": "['A\xa0a',\xa0'B']"}, ["A\xa0a", "B"]),
        ({"retrievalContext": ["A"], "context": ["Ideal"]}, ["A"]),
        ({"retrieval_context": [], "context": ["A"]}, ["A"]),
        ({"source_documents": [{"page_content": "A", "metadata": {}}]}, ["A"]),
        ({"context": [{"lc": 1, "kwargs": {"page_content": "A"}}]}, ["A"]),
        ({"documents": [{"title": "T", "text": "é"}]}, ['{"title": "T", "text": "é"}']),
        ({"context": float("nan")}, []),
    ],
)
def test_contexts(extra, context):
    assert list(trace_from_record(PLAIN | extra).context) == context


def test_what_is_no_text_is_a_context_only_if_named(save, caplog):
    path = save([PLAIN | {"context": {"stars": 4}}, PLAIN | {"context": [128, 9]}])
    assert not any(trace.context for trace in read_traces([path]))
    assert "2 with 'context' unread" in caplog.text
    assert read_traces([path], ReadOptions(context_column="context"))[0].context == (
        '{"stars": 4}',
    )


def test_references_and_named_columns():
    for value, text in [(36.0, "36"), (0, "0"), (0.5, "0.5"), (["[1]"], "[1]"), ("", None)]:
        assert trace_from_record(PLAIN | {"reference": value}).reference == text
    record = PLAIN | {"context": "C", "reference": "R", "solution": "S", "doc": {"text": "D"}}
    trace = trace_from_record(
        record, ReadOptions(context_column="doc.text", reference_column="solution")
    )
    assert (trace.context, trace.reference) == (("D",), "S")
    for options in (
        ReadOptions(context_column="", reference_column=""),
        ReadOptions("context", response_column="reference"),
    ):
        trace = trace_from_record(record, options)
        assert (trace.context, trace.reference) == ((), None)
    for option in ("context_column", "reference_column", "spans_column"):
        with pytest.raises(InputError, match="'typo'"):
            trace_from_record(record, ReadOptions(**{option: "typo"}))


@pytest.mark.parametrize(
    ("extra", "label"),
    [
        ({"answer_correct": False}, Label.UNKNOWN),
        ({"answer_correct": True, "first_error": 1}, 1),
        ({"wrong_spans": [[13, 15], [4, 7]]}, 1),
        ({"wrong_spans": "[(12, 14)]", "first_error": ""}, 2),
        ({"wrong_spans": [{"start": 6, "end": 9, "text": "Two"}]}, 1),
        ({"wrong_spans": [[4, 6]]}, Label.SOMEWHERE),
        ({"wrong_spans": []}, Label.CLEAN),
        ({"wrong_spans": ""}, Label.UNKNOWN),
        ({"wrong_spans": [[0, 1]], "first_error": 2}, 2),
        ({"wrong_steps": [False, None, True]}, 2),
        ({"wrong_steps": "[False False False]"}, Label.CLEAN),
        ({"wrong_steps": []}, Label.CLEAN),
        ({"wrong_steps": [False, None, None]}, Label.UNKNOWN),
    ],
)
def test_the_first_error_follows_the_marks(extra, label):
    assert trace_from_record(PLAIN | extra).label == label


def test_marks_after_the_first_error_are_kept():
    assert trace_from_record(PLAIN | {"first_error": [0, 1]}).wrong_steps == (True, False, None)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"wrong_spans": [[0, 99]]}, "not in the answer"),
        ({"wrong_spans": [0, 3]}, "start, stop"),
        ({"wrong_spans": [[0, float("nan")]]}, "start, stop"),
        ({"wrong_spans": [{"start": 7, "end": 10, "text": "Two"}]}, "count characters from 0"),
        ({"wrong_steps": [2]}, "each of 3 steps"),
        ({"wrong_spans": [[0, 3]], "correct": True}, "remove one"),
    ],
)
def test_bad_marks_are_named(extra, message):
    with pytest.raises(InputError, match=message):
        trace_from_record(PLAIN | extra)


def test_other_fields_pass_in_silence(save, caplog):
    extra = {"edit": "bullets", "original": "a", "prm": [0.5], "drawn_from": "b"}
    summary = summarise(read_traces([save([PLAIN | extra | {"context": "C", "reference": 3}])]))
    assert (summary["with_context"], summary["with_reference"], caplog.text) == (1, 1, "")


@pytest.mark.parametrize(("gold", "warns"), [("7", True), ("36", False)])
def test_a_gold_that_no_answer_matches_is_doubted(save, caplog, gold, warns):
    path = save([{"prompt": "Q", "response": f"It is {n}.", "gold": gold} for n in (35, 36)])
    list(iter_traces([path], gold="gold"))
    assert ("none of 2 answers matches the field 'gold'" in caplog.text) == warns
