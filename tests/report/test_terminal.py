import io
import json
import logging
import re
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from fake_detector import FakeDetector
from rich.console import Console

from georeason_jax.commands import score
from georeason_jax.core.result import Finding, Result, StepResult, printable
from georeason_jax.core.runtime import on_tokens
from georeason_jax.report import terminal
from georeason_jax.report.terminal import print_result
from georeason_jax.traces import ReadOptions

STEPS = ["3. First 6 * 7 = 48, no, 42.", "\n 4. So 72 - 25 = 57 <b>eggs</b>."]
TEXT = "\n\n".join(STEPS)


def finding(step, words, reason, mended=False):
    start = TEXT.index(words)
    return Finding(step, (start, start + len(words)), 0.999, "arithmetic", reason, mended)


FINDINGS = (finding(1, "72 - 25 = 57", "47, not 57 \x1b[2J<i>"), finding(0, "48", "it is 42", True))
FOUND = Result("a", "Q", tuple(StepResult(s, 0.4, 0.4) for s in STEPS), 1, 0.8, False, 0, FINDINGS)


def printed(result):
    console = Console(file=io.StringIO(), width=120)
    print_result(result, console)
    return console.file.getvalue()


@pytest.mark.parametrize("show", [printed, str])
def test_findings_are_marked_and_explained_without_colour(show):
    text = show(FOUND)
    assert "6 * 7 = «48», no" in text
    assert "So «72 - 25 = 57» <b>" in text
    assert "^ Arithmetic, >99%, mended later: it is 42" in text
    assert r"^ Arithmetic, >99%: 47, not 57 \x1b[2J<i>" in text
    assert 'first flagged at step 2, "4. So 72 - 25 = 57 <b>eggs</b>."' in text


def test_a_notebook_marks_findings_and_keeps_their_text_as_text():
    html = FOUND._repr_html_()
    assert re.findall(r'<mark class="(\w+)"[^>]*>(.*?)</mark>', html) == [
        ("mended", "48"),
        ("wrong", "72 - 25 = 57"),
    ]
    assert "mended later: it is 42" in html
    assert "<i>" not in html
    assert "<b>eggs" not in html


def test_a_verdict_quotes_only_the_start_of_a_long_step():
    result = replace(FOUND, steps=(StepResult("\x1b\nword " * 99, 1, 1),), first_error=0)
    assert result.verdict.endswith(r'\x1b ..."')
    assert result.verdict.isprintable()
    assert len(result.verdict) < 150


def test_a_long_trace_prints_a_mended_step_however_low_its_risk():
    steps = (StepResult(STEPS[0], 0, 0), *[StepResult("Risky.", 0, 0, 0.5)] * 50)
    assert "«48»" in printed(Result("a", "Q", steps, None, 0.1, False, 0, FINDINGS[1:]))


class Timed(FakeDetector):
    """Takes a second of a pretended clock for every 10 characters, which are one token."""

    now = 0.0

    def score_each(self, traces):
        total = sum(len(trace.prompt + trace.text) for trace in traces) / 10
        time.sleep(0.05)  # For the reader to reach the end of the file.
        for tenth in range(11):
            self.now += total / 10 * bool(tenth)
            on_tokens.get()(total * tenth / 10, total)
        return super().score_each(traces)


@pytest.fixture
def score_file(tmp_path, monkeypatch, caplog):
    def run(records, characters):
        detector, path = Timed(), tmp_path / "in.jsonl"
        monkeypatch.setattr(terminal, "time", SimpleNamespace(monotonic=lambda: detector.now))
        path.write_text(
            (json.dumps({"prompt": "Q", "steps": ["a" * (characters - 1)]}) + "\n") * records
        )
        with caplog.at_level(logging.INFO):
            score.score(detector, str(path), ReadOptions(), True, None)
        return caplog.messages

    return run


def test_a_short_file_logs_only_its_end(score_file):
    assert score_file(4, 30) == ["Scored 4 of 4 records."]


def test_a_long_file_logs_the_tokens_and_the_time_left_of_the_whole_input(score_file, monkeypatch):
    monkeypatch.setattr(score, "_CHUNK_RECORDS", 2)
    messages = score_file(6, 1000)
    assert messages[0] == "Scoring: 20 of 600 tokens, 1 tokens/s, 0:09:40 left"
    assert messages[-2] == "Scoring: 580 of 600 tokens, 1 tokens/s, 0:00:20 left"


def test_a_terminal_s_bar_leaves_the_results_on_standard_output(score_file, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(score, "_CHUNK_RECORDS", 2)
    assert score_file(4, 1000) == ["Scored 4 of 4 records."]
    out, err = capsys.readouterr()
    assert len([json.loads(line) for line in out.splitlines()]) == 4
    assert "380 of 400 tokens" in err


def test_a_windows_code_page_gets_plain_marks_and_spelled_out_text():
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252")
    result = Result("a", "Q" * 400, (StepResult("Café ≤ 2", 0.9, 0.9),), 0, 0.9, False)
    print_result(result, Console(file=stream, width=100))
    printed = " ".join(stream.buffer.getvalue().decode("cp1252").split())
    assert r"> 1 | 90% ####### | <1% | Café \u2264 2" in printed


def test_spaces_and_joiners_print_and_controls_do_not():
    text = "1\u2009000\u202f€ 👩\u200d🔬 \u3000\u200c"
    assert printable(text) == text
    assert printable("\x1b\x9b\u202e\u2028") == r"\x1b\x9b\u202e\u2028"
