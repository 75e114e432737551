import json
import subprocess
import sys

import pytest
import support
from support import cli, read_lines

TRACES = support.marked_traces(4, seed=1)
RECORDS = [{"id": f"00{i}", "prompt": t.prompt, "steps": t.steps} for i, t in enumerate(TRACES)]


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def test_bad_records_are_reported_in_place_and_the_rest_are_scored(run, tmp_path, capsys):
    long = {"id": "long", "prompt": "q", "steps": ["x y " * 900]}
    path = write(
        tmp_path / "in.jsonl", [RECORDS[0], {"id": "empty", "prompt": "q"}, long, *RECORDS[1:]]
    )
    assert cli("score", path, "--detector", run, "--json") == 1
    lines = read_lines(capsys.readouterr().out)
    assert [line["id"] for line in lines] == ["000", "empty", "long", "001", "002", "003"]
    assert set(lines[1]) == set(lines[2]) == {"id", "error"}
    assert [line["first_error"] for line in lines if "steps" in line] == [
        t.first_error for t in TRACES
    ]
    assert set(lines[0]["steps"][0]) == {"text", "p_first_error", "p_wrong", "p_step_wrong", "span"}


def test_a_spreadsheet_with_its_own_columns_gives_the_same_result(run, tmp_path, capsys):
    rows = [f'{r["id"]};{r["prompt"]};"' + "\n\n".join(r["steps"]) + '"' for r in RECORDS]
    (tmp_path / "in.csv").write_text(
        "\r\n".join(["ID;Task;Work", *rows]), encoding="utf-8-sig", newline=""
    )
    assert (
        cli(
            "score",
            tmp_path / "in.csv",
            "--detector",
            run,
            "--json",
            "--prompt-column",
            "task",
            "--response-column",
            "work",
        )
        == 0
    )
    assert cli("score", write(tmp_path / "in.jsonl", RECORDS), "--detector", run, "--json") == 0
    lines = read_lines(capsys.readouterr().out)
    for step in (step for line in lines for step in line["steps"]):
        del step["span"]  # Only a response has them.
    assert lines[:4] == lines[4:]


def test_markup_and_escapes_stay_text_in_the_terminal(run, tmp_path, capsys):
    nasty = "[bold]x[/bold] \x1b[2J \x9b1m \u202e"
    assert (
        cli(
            "score",
            write(tmp_path / "in.jsonl", [{"id": nasty, "prompt": nasty, "steps": [nasty]}]),
            "--detector",
            run,
        )
        == 0
    )
    printed = capsys.readouterr().out
    assert printed.count(r"[bold]x[/bold] \x1b[2J \x9b1m \u202e") == 3
    assert "\x1b" not in printed


def test_the_user_s_fields_are_carried_into_the_output(run, tmp_path, capsys):
    extra = {"doc": {"level": 3}, "p_error": float("nan")}
    path = write(tmp_path / "in.jsonl", [RECORDS[0] | extra, {"question": "Q", "p_error": "x"}])
    command = ["score", path, "--detector", run, "--keep-columns", "doc.level, p_error"]
    assert cli(*command, "--json") == 1
    good, bad = lines = read_lines(capsys.readouterr().out)
    assert good["fields"] == {"doc.level": 3, "p_error": None}
    assert bad["fields"] == {"doc.level": None, "p_error": "x"}
    assert "--prompt-column" in bad["error"]
    assert cli(*command, "--out", tmp_path / "out") == 1
    assert read_lines((tmp_path / "out" / "scores.jsonl").read_text()) == lines
    path.write_text(path.read_text().replace('"level": 3', '"level": 4'))
    assert cli(*command, "--out", tmp_path / "out") == 2


def test_a_fault_late_in_a_file_leaves_a_page_of_what_came_before(run, tmp_path):
    (tmp_path / "in.csv").write_text('prompt,response\nQ,Add.\nQ,Halve.\nQ,"cut off\n')
    assert cli("score", tmp_path / "in.csv", "--detector", run, "--html", tmp_path / "a.html") == 2
    page = (tmp_path / "a.html").read_text()
    assert page.count("<article") == 2
    assert "line 4: not valid CSV" in page


@pytest.mark.slow
def test_standard_input_is_answered_line_by_line(run):
    command = [
        sys.executable,
        "-m",
        "georeason_jax",
        "score",
        "-",
        "--detector",
        str(run),
        "--json",
    ]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        for record in RECORDS[:2]:
            print(json.dumps(record), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["id"] == record["id"]
    assert process.returncode == 0


@pytest.mark.slow
def test_loading_prints_no_notice_of_another_library(run, data_file):
    code = f"import georeason_jax as g; g.Detector.load({str(run)!r}).score('q', ['a'])"
    # The command's own progress line would come only on a slow machine.
    command = "import georeason_jax.report.terminal as p, runpy; p._LOG_SECONDS = 1e9; "
    command += "runpy.run_module('georeason_jax', run_name='__main__')"
    for words in (["-c", code], ["-c", command, "score", data_file, "--detector", run]):
        done = subprocess.run([sys.executable, *words], capture_output=True, text=True, check=True)
        assert not [line for line in done.stderr.splitlines() if not line.startswith("Scored ")]
