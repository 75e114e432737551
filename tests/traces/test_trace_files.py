import json
import os
import sys
import tracemalloc
from types import SimpleNamespace

import pyarrow
import pyarrow.parquet
import pytest

from georeason_jax import InputError, Trace
from georeason_jax.traces import BadRecord, files, iter_records, read_traces

RECORDS = [
    {"id": "007", "prompt": "None", "steps": ["Café, 2", "", "b"], "first_error": 2},
    {"id": "8", "prompt": "Two\nlines", "steps": ["c"], "first_error": None},
]
TRACES = [Trace(**record, source="own") for record in RECORDS]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def table(delimiter=",", header="id,prompt,steps,first_error", label="2"):
    rows = [
        header.split(","),
        ["007", "None", '"[""Café, 2"", """", ""b""]"', label],
        ["8", '"Two\nlines"', "['c']", ""],
    ]
    return "".join(delimiter.join(row) + "\n" for row in rows)


SAVED = {
    "lines": ("jsonl", LINES),
    "lines in .json": ("json", LINES),
    "lines from Windows": ("jsonl", "\ufeff\r\n" + LINES.replace("\n", "\r\n\r\n")),
    "lines in .txt": ("txt", LINES),
    "array": ("json", json.dumps(RECORDS)),
    "indented array": ("JSON", "\ufeff" + json.dumps(RECORDS, indent=2)),
    "indented objects": ("json", "\n".join(json.dumps(record, indent=2) for record in RECORDS)),
    "commas": ("csv", table()),
    "spaced commas": ("csv", table(", ")),
    "tabs": ("tsv", table("\t")),
    "spreadsheet": ("csv", "\ufeff" + table(";", label="2,0").replace("\n", "\r\n")),
    "header case": ("csv", table(header="ID,Prompt ,STEPS,First Error", label="2.0")),
    "title and empty rows": ("csv", "Results, May\n,,,\n" + table() + ",,,\n\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(save, form):
    suffix, content = SAVED[form]
    assert read_traces([save(content, f"own.{suffix}")]) == TRACES


def test_parquet(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), tmp_path / "own.parquet")
    assert read_traces([str(tmp_path / "own.parquet")]) == TRACES


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"prompt": "cut', "not valid JSON"),
        (b'{"prompt": "Q",', "not valid JSON"),
        (b'{"a":' * 5000, "not valid JSON"),
        (b"7", "named fields"),
        (b'{"question": "Q"}', "--prompt-column"),
        (b'{"prompt": "caf\xe9", "steps": ["a"]}', "UTF-8"),
        (b'{"prompt": "Q", "steps": ["\\ud800"]}', "surrogate"),
        (b'{"prompt": "Q", "steps": ["a"], "steps": ["b"]}', "appears twice"),
        (b'{"prompt": "' + b"a" * 100_000 + b'"}', "the line has over"),
    ],
    ids=range(9),
)
def test_a_bad_line_spoils_only_itself(save, monkeypatch, line, message):
    monkeypatch.setattr(files, "MAX_LINE", 40_000)
    path = save(line + b"\n" + LINES.encode())
    bad, *rest = iter_records(path)
    assert bad.id == "own-1"
    assert bad.message.startswith(f"{path}, line 1: ")
    assert message in bad.message
    assert rest == TRACES
    with pytest.raises(InputError, match=message):
        read_traces([path])


def test_rows_of_the_wrong_width_are_bad(save):
    rows = list(iter_records(save("prompt,response\nQ,a, b\nQ\nQ,fine\n", "own.csv")))
    assert [type(row) for row in rows] == [BadRecord, BadRecord, Trace]
    assert "line 3: the row has 1 cells" in rows[1].message


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", "\n", "no records"),
        ("a.json", "[]", "no records"),
        ("a.csv", "prompt,response\n", "no records"),
        ("a.json", json.dumps(RECORDS)[:-5], "not valid JSON"),
        ("a.csv", table().encode("utf-16"), "not UTF-8"),
        ("a.csv", "question;answer\nQ;A\n", "found 'question', 'answer'"),
        ("a.csv", "prompt,response,Response\nQ,A,B\n", "two columns"),
        ("a.csv", 'prompt,response\nQ,"cut off\n', "line 2: not valid CSV"),
        ("a.parquet", "text", "not a valid Parquet"),
    ],
    ids=range(9),
)
def test_unreadable_files_are_named(save, name, content, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        list(iter_records(save(content, name)))


def test_ids_never_collide(save, caplog):
    plain = {"prompt": "Q", "steps": ["a"]}
    path = save([plain | {"id": "a"}, plain | {"id": "a"}, plain | {"id": "a#2"}, plain])
    assert [trace.id for trace in iter_records(path)] == ["a", "a#2", "a#2#2", "own-4"]
    assert "2 renamed" in caplog.text
    assert len({trace.id for trace in read_traces([path, path])}) == 8


def test_empty_prompts_are_reported(save, caplog):
    read_traces(
        [save([{"prompt": "", "steps": ["a"]}, {"problem": " ", "steps": ["a"], "label": 0}])]
    )
    assert "2 with an empty prompt" in caplog.text


def test_standard_input_streams(monkeypatch):
    reading, writing = os.pipe()
    os.set_blocking(reading, False)  # Reading ahead then fails the test instead of hanging it.
    with os.fdopen(reading) as stdin, os.fdopen(writing, "w") as producer:
        monkeypatch.setattr(sys, "stdin", stdin)
        records = iter_records("-")
        for record in RECORDS:
            print(json.dumps(record), file=producer, flush=True)
            assert next(records) == Trace(**record, source="stdin")


@pytest.mark.parametrize(
    ("name", "head", "line"),
    [
        ("a.jsonl", "", '{"prompt": "%s", "steps": ["a"]}\n'),
        ("a.csv", "prompt,response\n", "%s,a\n"),
    ],
)
def test_memory_does_not_grow_with_the_file(save, name, head, line):
    path = save(head + line % ("q" * 20_000) * 300, name)
    tracemalloc.start()
    count = sum(isinstance(item, Trace) for item in iter_records(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 300
    assert peak < 2_000_000


@pytest.mark.parametrize(
    ("location", "name", "split", "data_files"),
    [
        ("team/set:test", None, "test", None),
        ("team/set:qa:data", "qa", "data", None),
        ("team/set:part/test.jsonl", None, "train", "part/test.jsonl"),
    ],
)
def test_hub_spellings(monkeypatch, location, name, split, data_files):
    def load_dataset(**arguments):
        assert arguments == {
            "path": "team/set",
            "name": name,
            "split": split,
            "data_files": data_files,
        }
        return RECORDS

    monkeypatch.setitem(sys.modules, "datasets", SimpleNamespace(load_dataset=load_dataset))
    assert [trace.steps for trace in read_traces([location])] == [trace.steps for trace in TRACES]


def test_a_mistyped_path_stays_off_the_hub(monkeypatch):
    def load_dataset(**arguments):
        raise ConnectionError("offline")

    monkeypatch.setitem(sys.modules, "datasets", SimpleNamespace(load_dataset=load_dataset))
    for location in ("data/traces", "data/traces.jsonl", "C:\\traces.csv", "a" * 5000):
        with pytest.raises(InputError, match="no such file"):
            read_traces([location])
    with pytest.raises(InputError, match=r"team/set:test: cannot load this dataset \(offline\)"):
        read_traces(["team/set:test"])
