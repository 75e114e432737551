import bz2
import gzip
import json
import lzma
import os
import sys
import tracemalloc
from types import SimpleNamespace

import datasets
import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest

from georeason_jax import InputError, Trace
from georeason_jax.traces import BadRecord, ReadOptions, iter_records, read_traces
from georeason_jax.traces.formats import json_rows, rows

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
    "wrapped array": ("json", json.dumps({"version": 1, "samples": RECORDS})),
    "gzip": ("jsonl.gz", gzip.compress(LINES.encode())),
    "bzip2": ("csv.bz2", bz2.compress(table().encode())),
    "xz": ("json.xz", lzma.compress(json.dumps(RECORDS).encode())),
    "zstd": ("jsonl.zst", pyarrow.compress(LINES.encode(), "zstd", asbytes=True)),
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


@pytest.mark.parametrize(
    ("suffix", "method", "options"),
    [
        ("parquet", "to_parquet", {}),
        ("feather", "to_feather", {}),
        ("csv", "to_csv", {}),
        ("xlsx", "to_excel", {"startrow": 2}),
        *(("json", "to_json", {"orient": o}) for o in (None, "index", "split", "table")),
        ("json", "to_json", {"indent": 2}),
    ],
)
def test_files_as_pandas_writes_them(tmp_path, suffix, method, options):
    getattr(pandas.DataFrame(RECORDS), method)(tmp_path / f"own.{suffix}", **options)
    assert read_traces([tmp_path / f"own.{suffix}"]) == TRACES


def test_pandas_rows_with_names_are_told_from_nested_fields(save):
    path = save(pandas.DataFrame(RECORDS, index=["x", "y"]).to_json(), "own.json")
    assert read_traces([path]) == TRACES
    sparse = {"prompt": {"0": "Q", "1": "R"}, "response": {"0": "A"}, "note": "x"}
    assert [type(item) for item in iter_records(save([sparse]))] == [Trace, BadRecord]
    chat = {"prompt": {"role": "user", "content": "Q"}}
    chat["response"] = {"role": "assistant", "content": "A"}
    assert [(t.prompt, t.steps) for t in read_traces([save([chat])])] == [("Q", ("A",))]


def test_every_sheet_with_the_columns_is_read(tmp_path, caplog):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    for row in ([7, "Q", "A._x000D_\n\nB.", 1], ["007", "Q", 43]):
        sheet = book.create_sheet()
        sheet.append(["id", "prompt", "response", "first_error"])
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    found = [(t.id, t.steps, t.first_error) for t in read_traces([tmp_path / "a.xlsx"])]
    assert found == [("7", ("A.", "B."), 1), ("007", ("43",), None)]
    assert "sheets without the expected columns: Sheet" in caplog.text


@pytest.mark.parametrize(("encoding", "name"), [("cp1252", "own.csv"), ("utf-16", "own.txt")])
def test_excel_s_encodings(save, encoding, name):
    path = save(table("\t").encode(encoding), name)
    with pytest.raises(InputError, match=r"ReadOptions\.encoding"):
        read_traces([path])
    assert read_traces([path], ReadOptions(encoding=encoding)) == TRACES
    with pytest.raises(InputError, match="unknown encoding"):
        read_traces([path], ReadOptions(encoding="ansi-ish"))


def test_quotes_in_a_tsv(save):
    def responses(*cells):
        path = save("prompt\tresponse\n" + "".join(f"Q\t{cell}\n" for cell in cells), "a.tsv")
        return [getattr(item, "response", None) or item.message for item in iter_records(path)]

    for cells in (['"Hi," she said.', "b"], ['"Never closed', "b"], ['"Open', 'A 5" nail', "c"]):
        assert responses(*cells) == cells
    merged, last = responses('"Open', "b", 'It is 5"', "d")
    assert "line 2: a quote here closes on line 4" in merged
    assert last == "d"
    assert responses('"if a:\n\tb"') == ["if a:\n\tb"]


def test_folders_and_globs(save, tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("b.jsonl", "a.jsonl", "sub/c.jsonl", ".hidden.jsonl", "README.md"):
        save([{"prompt": "Q", "steps": ["a"]}], name)
    for pattern, ids in [("", "abc"), ("*.jsonl", "ab"), ("**/*.jsonl", "abc"), ("s*", "c")]:
        assert [t.id for t in read_traces([tmp_path / pattern])] == [f"{n}-1" for n in ids]


def test_folders_and_files_that_datasets_saved(tmp_path):
    data = datasets.Dataset.from_list(RECORDS)
    datasets.DatasetDict(train=data, test=data.select([1])).save_to_disk(tmp_path / "set")
    for end, ids in [("", ["007", "8", "8#2"]), (":test", ["8"]), ("/train", ["007", "8"])]:
        assert [trace.id for trace in read_traces([f"{tmp_path}/set{end}"])] == ids
    assert read_traces([f"{tmp_path}/set/train/*.arrow"])[0].steps == TRACES[0].steps
    with pytest.raises(InputError, match="no split 'dev'; use all, train, test"):
        read_traces([f"{tmp_path}/set:dev"])


@pytest.mark.parametrize("split", ["test", "test.csv", "all", "test+test"])
def test_a_csv_in_a_dataset_keeps_its_text(save, tmp_path, monkeypatch, split):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / ".cache")
    save(table(), "test.csv")
    traces = read_traces([f"{tmp_path}:{split}"])[:2]
    assert [(t.id, t.prompt, t.label) for t in traces] == [
        (t.id, t.prompt, t.label) for t in TRACES
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"prompt": "cut', "not valid JSON"),
        (b'{"prompt": "Q",', "not valid JSON"),
        (b'{"a":' * 5000, "not valid JSON"),
        (b"7", "named fields"),
        (b'{"question": "Q"}', "ReadOptions.prompt_column"),
        (b'{"prompt": "caf\xe9", "steps": ["a"]}', "UTF-8"),
        (b'{"prompt": "Q", "steps": ["\\ud800"]}', "surrogate"),
        (b'{"prompt": "Q", "steps": ["a"], "steps": ["b"]}', "appears twice"),
        (b'{"prompt": "' + b"a" * 100_000 + b'"}', "the line has over"),
    ],
    ids=range(9),
)
def test_a_bad_line_spoils_only_itself(save, monkeypatch, line, message):
    for module in (rows, json_rows):
        monkeypatch.setattr(module, "MAX_LINE", 40_000)
    path = save(line + b"\n" + LINES.encode())
    bad, *rest = iter_records(path)
    assert bad.id == "own-1"
    assert bad.message.startswith(f"{path}, line 1: ")
    assert message in bad.message
    assert rest == TRACES
    with pytest.raises(InputError, match=message):
        read_traces([path])


def test_rows_of_the_wrong_width_are_bad(save):
    found = list(iter_records(save("prompt,response\nQ,a, b\nQ\nQ,fine\n", "own.csv")))
    assert [type(row) for row in found] == [BadRecord, BadRecord, Trace]
    assert "line 3: the row has 1 cells" in found[1].message


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", "\n", "no records"),
        ("a.json", "[]", "no records"),
        ("a.csv", "prompt,response\n", "no records"),
        ("a.json", json.dumps(RECORDS)[:-5], "not valid JSON"),
        ("a.csv", table().encode("utf-16"), "ReadOptions.encoding to utf-16"),
        ("a.jsonl.gz", gzip.compress(LINES.encode())[:-12], "cannot be read"),
        ("a.zip", "PK\x03\x04\0", "zip archive"),
        ("a.xls", "text", ".xls files are not read"),
        ("a.xlsx", "text", "not a valid Excel"),
        ("a.csv", "question;answer\nQ;A\n", "found 'question', 'answer'"),
        ("a.csv", "prompt,response,Response\nQ,A,B\n", "two columns"),
        ("a.csv", 'prompt,response\nQ,"cut off\n', "line 2: not valid CSV"),
        ("a.parquet", "text", "not a valid Parquet"),
    ],
    ids=range(13),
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
        ("group/set:test", None, "test", None),
        ("group/set:qa:data", "qa", "data", None),
        ("group/set:part/test.jsonl", None, "train", "part/test.jsonl"),
    ],
)
def test_hub_spellings(monkeypatch, location, name, split, data_files):
    def load_dataset(**arguments):
        assert arguments == {
            "path": "group/set",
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
    with pytest.raises(InputError, match=r"group/set:test: cannot load this dataset \(offline\)"):
        read_traces(["group/set:test"])
