import json
import logging

import numpy as np
import pytest
import support

from georeason_jax import Detector, Trace
from georeason_jax.commands import select as selecting
from georeason_jax.commands.select import Candidate, preferences, question_key, select
from georeason_jax.traces import ReadOptions

WRONG = next(t for t in support.marked_traces(40, seed=1) if t.first_error == 1)


def read_table(text):
    rows = [words for words in map(str.split, text.splitlines()) if len(words) == 3]
    return {words[0]: np.float32(words[1:]).tolist() for words in rows}


@pytest.fixture
def choose(run, tmp_path, capsys):
    def choose(records, gold=None):
        (path := tmp_path / "answers.jsonl").write_text("\n".join(map(json.dumps, records)))
        failed = select(Detector.load(run), str(path), ReadOptions(), "score", gold)
        printed = capsys.readouterr()
        return failed, support.read_lines(printed.out), printed.err

    return choose


def test_select_beats_a_misled_majority_and_reports_the_simpler_rules(run, tmp_path, capsys):
    def answer(steps, final):
        return "\n\n".join([*steps, f"..... The answer is {final}."])

    wrong, right = WRONG.steps, [step.replace("?", ".") for step in WRONG.steps]
    records = [
        [answer(wrong, 7), answer(wrong, "7.0"), answer(right, "$\\frac{1}{2}$"), "No ?????"],
        [answer(right, 0.5), answer(right[:-1], "1/2")],
    ]
    path = tmp_path / "answers.jsonl"
    path.write_text(
        "".join(
            json.dumps({"id": i, "prompt": WRONG.prompt + "!" * i, "response": each, "gold": 0.5})
            + "\n"
            for i, each in enumerate(records)
        )
    )
    for rule in ("score", "vote"):
        assert (
            support.cli("select", path, "--detector", run, "--gold-column", "gold", "--by", rule)
            == 0
        )
        printed = capsys.readouterr()
        first, second = support.read_lines(printed.out)
        assert (first["id"], first["candidates"], second["candidates"]) == ("0-3", 4, 2)
    assert read_table(printed.err) == {
        "score": [100, 100],
        "vote": [100, 100],
        "random": [62.5, 25],
        "majority": [50, 0],
        "longest": [100, 100],
        "shortest": [50, 0],
        "oracle": [100, 100],
    }


def test_only_answers_to_exactly_one_question_compete():
    def key(prompt, **fields):
        return question_key(Trace(prompt, ["a"], **fields))

    different = [key(text) for text in ("1 1/2 + 1", "11/2 + 1", "5 mW", "5 MW", "5 - 1", "5 + 1")]
    different += [key("5 mW", context="a"), key("5 mW", history=[("system", "a")])]
    assert len(set(different)) == len(different)
    assert key(" 1  1/2\n+ 1") == key("1 1/2 + 1")
    assert key("a", problem="7") == key("b", problem="7") != key("a", problem="8")


def test_votes_go_by_the_final_answer_and_none_is_no_vote():
    texts = ["Only 1.\nAnswer: B", "Not 4.\nAnswer: (B)", "I pick 15.\nAnswer: C"]
    texts += ["I don't know."] * 3
    wanted = preferences([Candidate("", text, 0.5, None, {}) for text in texts])
    assert wanted["majority"].tolist() == [2, 2, 1, 0, 0, 0]
    assert wanted["vote"] == pytest.approx([2, 2, 1, -0.5, -0.5, -0.5])


def test_one_sure_answer_outweighs_two_doubtful_ones_and_two_good_ones_outweigh_it():
    for chance, winner in ((0.6, 2), (0.85, 0)):
        answers = zip(
            ["It is 3.", "It is 3.", "It is 4."], [chance, chance - 0.01, 0.9], strict=True
        )
        wanted = preferences([Candidate("", text, score, None, {}) for text, score in answers])
        assert wanted["vote"].argmax() == winner


def test_a_pick_by_score_counts_no_votes(choose, monkeypatch):
    monkeypatch.setattr(selecting, "vote_groups", None)
    failed, [line], _ = choose([{"prompt": "q", "response": ["It is 3.", "It is $x$."]}])
    assert (failed, line["candidates"]) == (0, 2)


def test_a_problem_with_no_readable_answer_is_listed_and_is_a_miss(choose):
    records = [
        {"id": "empty", "prompt": "p", "response": ["", " "], "gold": 3},
        {"id": "has siblings", "prompt": "q", "response": "", "gold": 3},
        {"id": "fine", "prompt": "q", "response": ["It is 3.", "It is 4."], "gold": 3},
    ]
    failed, lines, errors = choose(records, "gold")
    assert (failed, lines[0]["id"], ["error" in line for line in lines]) == (2, "empty", [1, 0])
    assert read_table(errors)["oracle"] == [50, 100]


def test_it_warns_of_a_gold_that_is_missing_or_matches_nothing(choose, monkeypatch, caplog):
    monkeypatch.setattr(logging.getLogger("georeason_jax"), "propagate", True)
    records = [{"prompt": str(gold), "response": "It is 3.", "gold": gold} for gold in (7, None)]
    choose(records, "gold")
    assert "No answer matches 'gold'" in caplog.text
    assert "1 answers have no final answer" in caplog.text
