import pytest
import support
from support import cli, read_lines

from georeason_jax.commands import score as scoring

TRACES = support.marked_traces(12, seed=1)


@pytest.fixture
def command(run, tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "_CHUNK_CHARACTERS", 800)
    path = support.write_traces(tmp_path / "in.jsonl", TRACES)
    return ["score", path, "--detector", run, "--out", tmp_path / "out"]


def test_the_file_holds_what_json_prints_with_bad_records_in_place(command, tmp_path, capsys):
    command[1].write_text('{"id": "empty", "prompt": "q"}\n' + command[1].read_text())
    assert cli(*command[:4], "--json") == 1
    printed = read_lines(capsys.readouterr().out)
    for _ in range(2):
        assert cli(*command) == 1
        assert read_lines((tmp_path / "out" / "scores.jsonl").read_text()) == printed
    assert [line["id"] for line in printed] == ["empty", *(trace.id for trace in TRACES)]


def test_only_missing_and_damaged_parts_are_scored_again(command, tmp_path, capsys):
    assert cli(*command) == 0
    scores = tmp_path / "out" / "scores.jsonl"
    whole, parts = scores.read_text(), sorted((tmp_path / "out" / "parts").iterdir())
    assert capsys.readouterr().err.count("Scored records") == len(parts) > 2
    scores.unlink()
    parts[0].write_text(parts[0].read_text().replace('"p_error": 0.', '"p_error": 1.'))
    parts[-1].unlink()
    assert cli(*command) == 0
    assert capsys.readouterr().err.count("Scored records") == 2
    assert scores.read_text() == whole


def test_other_records_or_another_detector_are_refused(command, tmp_path, capsys):
    assert cli(*command) == 0
    whole = (tmp_path / "out" / "scores.jsonl").read_text()
    assert cli(*command, "--head", "student") == 2
    assert "other detector" in capsys.readouterr().err
    support.write_traces(command[1], TRACES[::-1])
    assert cli(*command) == 2
    assert "other records" in capsys.readouterr().err
    assert (tmp_path / "out" / "scores.jsonl").read_text() == whole
