import json
import subprocess
import sys

import numpy as np
import pytest

from georeason_jax import InputError, Label, Trace
from georeason_jax.traces import ReadOptions, from_text, to_record, trace_from_record

PLAIN = {"prompt": "Q", "steps": ["a", "", "c"]}


@pytest.mark.parametrize("label", [None, 0, 1, Label.UNKNOWN, Label.SOMEWHERE])
def test_records_round_trip(label):
    for trace in (
        Trace("Q", ["a", "b", ""], label, id="007"),
        from_text("Q", " a\n\n\nb", first_error=label, id="x", source="s/t", problem="P"),
    ):
        again = trace_from_record(json.loads(json.dumps(to_record(trace))))
        assert again == trace
        assert type(again.first_error) is type(trace.first_error)


@pytest.mark.parametrize(
    ("extra", "label"),
    [
        ({}, Label.UNKNOWN),
        ({"first_error": None}, Label.CLEAN),
        ({"first_error": float("nan")}, Label.CLEAN),
        ({"First Error": "2.0"}, 2),
        ({"first_error": np.int64(2)}, 2),
        ({"correct": True}, Label.CLEAN),
        ({"correct": "FALSE", "first_error": ""}, Label.SOMEWHERE),
        ({"correct": False, "first_error": 0}, 0),
    ],
)
def test_labels(extra, label):
    assert trace_from_record(PLAIN | extra).label == label


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"first_error": 3}, "from 0 to 2"),
        ({"first_error": -1}, "from 0 to 2"),
        ({"first_error": -3}, "from 0 to 2"),
        ({"first_error": 1}, "blank step"),
        ({"first_error": 1.5}, "step index"),
        ({"first_error": True}, "--correct-column"),
        ({"correct": "maybe"}, "true or false"),
        ({"correct": True, "first_error": 0}, "remove one"),
    ],
)
def test_a_bad_label_matters_only_when_labels_are_read(extra, message):
    with pytest.raises(InputError, match=message):
        trace_from_record(PLAIN | extra)
    assert trace_from_record(PLAIN | extra, labels=False).label == Label.UNKNOWN


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"steps": []}, "no steps"),
        ({"steps": "plain text"}, "--response-column"),
        ({"steps": ["a", 2]}, "item 2 of 'steps'"),
        ({"steps": ["\ud83d"]}, "surrogate"),
        ({"id": "\ud83d"}, "surrogate"),
        ({"prompt": None}, "'prompt' is None"),
        ({"response": "other"}, "not in the response"),
    ],
)
def test_bad_fields_are_named(extra, message):
    with pytest.raises(InputError, match=message):
        trace_from_record(PLAIN | extra)


@pytest.mark.parametrize(
    "cell", ['["it\'s", "a\\nb"]', "[\"it's\", 'a\\nb']", "[\"it's\"\n 'a\\nb']"]
)
def test_list_cells_from_json_python_and_numpy(cell):
    assert trace_from_record({"prompt": "Q", "steps": cell}).steps == ("it's", "a\nb")


def test_named_columns_win():
    record = {"problem": "Q", "out": "A. B.\nC.", "steps": ["x"], "label": -1, "key": 7.0}
    names = {"prompt_column": "problem", "response_column": "out", "id_column": "key"}
    trace = trace_from_record(record, ReadOptions(**names, label_column="label", split="line"))
    assert trace == Trace("Q", ["A. B.", "C."], None, id="7", response="A. B.\nC.")
    for option in ("label_column", "correct_column", "id_column", "prompt_column"):
        with pytest.raises(InputError, match="'typo'"):
            trace_from_record(record, ReadOptions(**names | {option: "typo"}))


def test_chat_messages():
    def turn(role, content, **more):
        return {"role": role, "content": content, **more}

    answer = turn("assistant", [{"type": "text", "text": "Five."}], reasoning_content="Add.")
    trace = trace_from_record({"messages": [turn("system", "S"), turn("user", "Q"), answer]})
    assert (trace.prompt, trace.steps) == ("S\n\nQ", ("Add.", "Five."))
    history = [turn("user", "Q"), turn("assistant", "A"), turn("user", "Sure?")]
    trace = trace_from_record({"messages": [*history, answer]})
    assert trace.prompt == "User: Q\n\nAssistant: A\n\nUser: Sure?"
    with pytest.raises(InputError, match="end with the assistant"):
        trace_from_record({"messages": history})
    with pytest.raises(InputError, match="'image'"):
        trace_from_record({"messages": [turn("user", [{"type": "image"}]), answer]})


def test_a_missing_id_follows_the_text():
    ids = [trace_from_record(record).id for record in (PLAIN, PLAIN, PLAIN | {"prompt": "R"})]
    assert ids[0] == ids[1] != ids[2]


def test_importing_loads_no_heavy_library():
    code = "import sys, georeason_jax.traces; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jax", "datasets", "pyarrow", "sklearn", "transformers"} & set(loaded)
