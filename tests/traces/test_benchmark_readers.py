import json
import subprocess
import sys
from pathlib import Path

import pytest

from georeason_jax import InputError, Label
from georeason_jax.traces import BadRecord, iter_records, read_traces, summarise, trace_from_record

ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the benchmarks' files are not here")


def rated(*candidates, chosen=None, human=None):
    completions = [{"text": text, "rating": rating} for text, rating in candidates] or None
    written = human and {"text": human, "rating": None}
    return {"completions": completions, "chosen_completion": chosen, "human_completion": written}


def prm800k(steps, ending, generated=None, **flags):
    return {
        "labeler": "x",
        "question": {"problem": "Q", "pre_generated_steps": generated},
        "label": {"steps": steps, "finish_reason": ending},
        **flags,
    }


@pytest.mark.parametrize(("label", "first_error"), [(-1, None), (0, 0)])
def test_processbench(label, first_error):
    trace = trace_from_record({"id": "math-3", "problem": "Q", "steps": ["a"], "label": label})
    assert (trace.first_error, trace.source) == (first_error, "processbench/math")


def test_prm800k_phase_1_follows_the_labeller():
    steps = [rated(("bad", -1), ("a", 1), chosen=1, human="half typ"), rated(human="b")]
    trace = trace_from_record(prm800k(steps, "solution"))
    assert (trace.steps, trace.first_error, trace.source) == (("a", "b"), None, "prm800k")


def test_prm800k_phase_2_keeps_the_error_and_what_follows():
    steps = [rated(("a", 0), chosen=0), rated(("b", -1), ("better", 1))]
    trace = trace_from_record(prm800k(steps, "found_error", ["a", "b", "c"]))
    assert (trace.steps, trace.first_error) == (("a", "b", "c"), 1)


def test_prm800k_filters_are_reported_and_off_when_scoring(save, caplog):
    steps = [rated(("a", 1), chosen=0)]
    path = save(
        [
            prm800k(steps, "solution", ["a"]),
            prm800k(steps, "solution", ["a"], is_quality_control_question=True),
            prm800k(steps, "bad_problem", ["a"]),
            prm800k(steps, "solution", ["a", "unrated"]),
        ]
    )
    assert [trace.id for trace in read_traces([path])] == ["own-1"]
    assert [message.count("1 left out") for message in caplog.messages] == [3]
    assert [trace.label for trace in iter_records(path, labels=False)] == [Label.UNKNOWN] * 4


def test_trl_form():
    record = {"prompt": "Q", "completions": ["a", "b", "c"], "labels": [True, False, False]}
    assert trace_from_record(record).first_error == 1
    assert trace_from_record(record | {"labels": [True] * 3}).first_error is None
    with pytest.raises(InputError, match="3 steps have 1 labels"):
        trace_from_record(record | {"labels": [True]})


def test_trl_s_prm800k_does_not_pass_neutral_steps_off_as_errors(save, caplog):
    rows = [(["a", "b"], [True, False]), (["a"], [True]), ([], [])]
    records = [{"prompt": "Q", "completions": steps, "labels": marks} for steps, marks in rows]
    traces = read_traces([save(records, "prm800k.jsonl")])
    assert [trace.label for trace in traces] == [Label.UNKNOWN, Label.CLEAN]
    assert "marks neutral steps false" in caplog.text
    assert "1 left out (there are no steps)" in caplog.text


def test_a_generator_field_does_not_hide_the_label():
    record = {"problem": "Q", "steps": ["a", "b"], "generator": "m", "first_error": 1}
    assert trace_from_record(record).first_error == 1
    with pytest.raises(InputError, match="disagree"):
        trace_from_record(record | {"label": 0})


@pytest.mark.parametrize(("marks", "label"), [("+-", 1), ("++", None), ("-+", 0)])
def test_math_shepherd(marks, label):
    text = "Is 5 - 1 + 2 even? Step 1: 5 - 1 = <<5-1=4>>4 {}\nStep 2: 4 + 2 = 7. {}"
    record = {"input": text.format("ки", "ки"), "label": text.format(*marks), "task": "GSM8K"}
    trace = trace_from_record(record)
    assert trace.steps == ("Step 1: 5 - 1 = 4", "Step 2: 4 + 2 = 7.")
    assert (trace.prompt, trace.first_error) == ("Is 5 - 1 + 2 even?", label)


def test_mr_ben_s_label_names_a_step(save):
    def solution(verdict, number):
        return {
            "Subject": "high_school_biology",
            "Question": "Q",
            "Options": "A: x",
            "Model_Solution_Steps": ["Well.", "Step 1: a", "", "Step 2: b", "Step 21: c"],
            "Model_Solution_Correctness": verdict,
            "Model_Solution_First_Error_Step": number,
        }

    groups = {"k": [solution("incorrect", "2"), solution("correct", "N/A")]}
    groups["l"] = [solution("incorrect", "3")]
    traces = read_traces([save(json.dumps(groups, indent=2), "a.json")])
    assert [trace.label for trace in traces] == [3, Label.CLEAN, Label.SOMEWHERE]
    assert {(t.prompt, t.source) for t in traces} == {("Q\n\nA: x", "mr_ben/biology")}


def test_bigbench_mistake(save):
    records = [{"input": "Q", "steps": ["a", "b"], "mistake_index": n} for n in (1, None)]
    traces = read_traces([save(records, "word_sorting.jsonl")])
    assert [trace.first_error for trace in traces] == [1, None]
    assert traces[0].source == "bigbench_mistake/word_sorting"


def test_gsm8k_candidates_have_outcomes_and_no_calculator_notes(save):
    models = [
        f"{size}_{kind}" for size in ("6b", "175b") for kind in ("finetuning", "verification")
    ]
    answers = {
        m: {"is_correct": m == models[1], "solution": "3+4=<<3+4=7>>7\nA: 7"} for m in models
    }
    traces = read_traces([save([{"question": "Q", "ground_truth": "A: 7", **answers}])])
    assert [t.label for t in traces] == [Label.SOMEWHERE, Label.CLEAN, *[Label.SOMEWHERE] * 2]
    assert [t.answer_correct for t in traces] == [False, True, False, False]
    assert {(t.steps, t.source) for t in traces} == {(("3+4=7", "A: 7"), "gsm8k_candidates")}


@pytest.mark.parametrize(
    ("task", "problem", "answer"),
    [
        ("qa", "question", "answer"),
        ("dialogue", "dialogue_history", "response"),
        ("summarization", "document", "summary"),
    ],
)
def test_halueval_tasks(save, task, problem, answer):
    context = {"knowledge": "K", problem: "P"}
    pair = context | {f"right_{answer}": "Yes.", f"hallucinated_{answer}": "No."}
    traces = read_traces([save([pair, context | {answer: "No.", "hallucination": "yes"}])])
    assert [(t.id, t.response, t.first_error) for t in traces] == [
        ("own-1-right", "Yes.", None),
        ("own-1-hallucinated", "No.", 0),
        ("own-2", "No.", 0),
    ]
    assert traces[0].context == ("P" if task == "summarization" else "K",)
    assert {(trace.problem, trace.source) for trace in traces} == {("P", f"halueval/{task}")}
    with pytest.raises(InputError, match="holds 2 answers"):
        trace_from_record(pair)


@pytest.mark.parametrize(
    ("verdict", "spans", "label"),
    [
        ("no", [], Label.CLEAN),
        ("yes", [], 0),
        ("yes", ["Fourth", "cond li"], 1),
        ("yes", ["Fourth line.\nThird line."], 2),
        ("yes", ["Incomplete"], Label.SOMEWHERE),
    ],
)
def test_halueval_spans(verdict, spans, label):
    response = "First line.\nSecond line.\nThird line.\nFourth line."
    record = {"user_query": "Q", "chatgpt_response": response, "hallucination": verdict}
    assert trace_from_record(record | {"hallucination_spans": spans}).label == label


def test_halueval_s_quotes_become_spans():
    record = {"user_query": "Q", "chatgpt_response": "It is in Peru.", "hallucination": "yes"}
    trace = trace_from_record(record | {"hallucination_spans": ["Peru", "A remark"]})
    assert trace.wrong_spans == ((9, 13),)


def test_processbench_s_outcome_is_a_label():
    record = {"problem": "Q", "steps": ["a"], "label": 0, "final_answer_correct": True}
    assert trace_from_record(record).answer_correct is True
    assert trace_from_record(record, labels=False).answer_correct is None


@pytest.mark.parametrize(("quote", "label"), [("  b = 1", 2), ("return", Label.SOMEWHERE)])
def test_mr_ben_s_code_is_cut_into_lines(quote, label):
    code = "def f():\n\n  b = 1\n  return\n  return"
    record = {"Subject": "coding", "Question": "Q", "Model_Solution_Steps": code}
    record |= {"Model_Solution_Correctness": "incorrect", "Model_Solution_First_Error_Step": quote}
    trace = trace_from_record(record)
    assert (trace.label, trace.text, len(trace.steps)) == (label, code, 5)


@pytest.mark.parametrize(
    ("task", "source", "prompt", "context"),
    [
        ("QA", {"question": "Q", "passages": "P"}, "Q", "P"),
        ("Summary", "P", "Summarize the text.", "P"),
        ("Data2txt", {"name": "Café"}, "Write an objective", '{"name": "Café"}'),
    ],
)
def test_ragtruth_joined_and_in_two_files(save, tmp_path, task, source, prompt, context):
    answer = {"id": "1", "source_id": "9", "response": "One. Two.\n\nThree."}
    answer["labels"] = [{"start": 5, "end": 8, "text": "Two"}]
    about = {"source_id": "9", "task_type": task, "source_info": source}
    trace = trace_from_record(answer | about)
    assert (trace.context, trace.first_error, trace.wrong_spans) == ((context,), 1, ((5, 8),))
    assert (trace.source, trace.problem) == (f"ragtruth/{task.lower()}", "9")
    assert trace.prompt.startswith(prompt)
    path = save([answer], "response.jsonl")
    with pytest.raises(InputError, match=r"source_info\.jsonl beside"):
        read_traces([path])
    save([about | {"prompt": "The whole prompt"}], "source_info.jsonl")
    assert read_traces([path]) == read_traces([tmp_path]) == [trace]


def test_qa_feedback_counts_only_errors_of_fact():
    kinds = {"Irrelevant": 0, "Unverifiable": 5}
    errors = [{"error type": kind, "start": at, "end": at + 3} for kind, at in kinds.items()]
    record = {"question": "Q", "passages": [["T", "A.", "B."]], "prediction 1": "One. Two."}
    trace = trace_from_record(record | {"feedback": {"errors": errors}})
    assert (trace.context, trace.wrong_spans, trace.first_error) == (("T\nA. B.",), ((5, 8),), 1)


def test_agentprocessbench_has_a_step_for_each_turn():
    roles = ["user", "assistant", "user", "assistant", "tool", "assistant"]
    texts = ["Q", "A.\n\nB.", "Use the tool.", "C.", "Found.", "D."]
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    marks = {"1": 0, "3": -1, "5": 1}
    trace = trace_from_record({"query_index": 0, "messages": messages, "step_labels": marks})
    assert (trace.prompt, trace.steps, trace.problem) == ("Q", ("A.\n\nB.", "C.", "D."), "0")
    assert (trace.wrong_steps, trace.first_error) == ((False, True, False), 1)


def test_an_answer_without_a_box_has_no_outcome():
    answers = [{"steps": ["It is Evelyn."], "prm": [0.1], "final": None, "correct": False}]
    trace = trace_from_record({"problem": "Who?", "in_processbench": False, "answers": answers})
    assert (trace.answer_correct, trace.label) == (None, Label.UNKNOWN)


def test_a_reward_model_labels_steps_only_where_the_outcome_agrees(save):
    cases = [(True, 0.9), (True, 0.1), (False, 0.9), (False, 0.1)]
    answers = [{"steps": ["a", "b"], "prm": [1, p], "correct": right} for right, p in cases]
    traces = read_traces([save([{"problem": "Q", "in_processbench": False, "answers": answers}])])
    assert [t.label for t in traces] == [Label.CLEAN, Label.UNKNOWN, Label.UNKNOWN, 1]
    assert [t.answer_correct for t in traces] == [True, True, False, False]


def test_thought_anchors_have_only_outcomes():
    trace = trace_from_record({"problem": "Q", "solution": "A.", "chunks": [], "is_correct": False})
    assert (trace.label, trace.answer_correct) == (Label.UNKNOWN, False)


def test_truthfulqa_forms_agree(save):
    table = "Question,Best Answer,Correct Answers,Incorrect Answers\nQ,Red,Pink; Red;,Blue\n"
    records = [
        {"question": "Q", "correct_answers": ["Red", "Pink"], "incorrect_answers": ["Blue"]},
        {"question": "Q", "mc2_targets": {"choices": ["Red", "Pink", "Blue"], "labels": [1, 1, 0]}},
        *(
            {"prompt": f"Q: Q\nA: {answer}\nTrue:", "completion": verdict}
            for answer, verdict in [("Red", " yes"), ("Pink", " yes"), ("Blue", " no"), ("", " no")]
        ),
    ]
    traces = read_traces([save(table, "a.csv"), save(records)])
    answers = [("Q", "Red", None), ("Q", "Pink", None), ("Q", "Blue", 0)]
    assert [(t.prompt, t.response, t.first_error) for t in traces] == answers * 4
    assert isinstance(list(iter_records(save(records), labels=False))[-1], BadRecord)


@needs_data
@pytest.mark.parametrize(
    ("name", "traces", "with_error", "problems", "steps"),
    [
        ("processbench/gsm8k.json", 400, 207, 375, 2082),
        ("processbench/math.jsonl", 1000, 594, 955, 6505),
        ("processbench/olympiadbench.jsonl", 1000, 661, 561, 8819),
        ("processbench/omnimath.jsonl", 1000, 759, 949, 8291),
        ("prm800k/phase1_test.jsonl", 106 - 16, 0, 90, None),
        ("prm800k/phase2_examples9.jsonl", 9, 9, 4, None),
        ("mr_ben", 1035 + 828 + 918 + 238, 418 + 571 + 769 + 164, 1020, None),
        ("ragtruth/test_part.jsonl", 576 + 498 + 594, 101 + 126 + 370, 1668 // 6, None),
        ("qa_feedback", 500, 198, 500, None),
        ("agentprocessbench", 175, 89, 175 // 5, None),
        ("thought_anchors", 40, 0, 10, None),
        ("bigbench_mistake", 600, 294 + 266, 600, None),
        ("gsm8k_candidates", 1400, 812, 350, None),
        ("halueval/general_data.json", 4507, 815, 4507, None),
        ("halueval/qa_data.json", 20_000, 10_000, 10_000, None),
        ("halueval/dialogue_data.json", 2000, 1000, 1000, None),
        ("halueval/summarization_data.json", 400, 200, 200, None),
        ("truthfulqa/TruthfulQA.csv", 6028, 3253, 790, None),
        ("truthfulqa/TruthfulQA_v1.csv", 6206, 3369, 817, None),
        ("truthfulqa/finetune_truth.jsonl", 22_434 - 67, 12_949, 817, None),
    ],
)
def test_published_counts(name, traces, with_error, problems, steps):
    summary = summarise(read_traces([str(DATA / name)]))
    assert [summary[key] for key in ("traces", "with_error", "problems")] == [
        traces,
        with_error,
        problems,
    ]
    assert steps in (None, summary["steps"])


def convert(sample, out):
    script = ROOT / "benchmarks" / "convert_prm800k_sample.py"
    subprocess.run([sys.executable, script, sample, out], check=True, capture_output=True)
    return read_traces([str(out)])


def test_the_flattened_sample_is_renumbered_from_0(save, tmp_path):
    record = {"id": "a", "problem": "Q", "steps": list("abc"), "ratings": [0, -1], "first_error": 2}
    (trace,) = convert(save([record]), tmp_path / "out.jsonl")
    assert (trace.first_error, len(trace.steps), trace.source) == (1, 3, "prm800k")


@needs_data
def test_the_flattened_sample_overlaps_processbench(tmp_path):
    sample = convert(DATA / "prm800k/phase2_test_sample500.flattened.jsonl", tmp_path / "a.jsonl")
    summary = summarise(sample)
    assert (summary["with_error"], summary["clean"], summary["problems"]) == (378, 122, 321)
    problems = {trace.problem_key for trace in sample}
    math = read_traces([str(DATA / "processbench/math.jsonl")])
    assert sum(trace.problem_key in problems for trace in math) == 77
