"""Conversations in the shapes that APIs, trainers and tracing tools log."""

import json
import zipfile

import openpyxl
import pytest

from georeason_jax import InputError
from georeason_jax.traces import (
    BadRecord,
    ReadOptions,
    iter_records,
    read_traces,
    trace_from_record,
)

USER, SAID = {"role": "user", "content": "Q"}, {"role": "assistant", "content": "A.\n\nB."}
SYSTEM = {"role": "system", "content": "Be brief."}


def parts(role, *items):
    return {"role": role, "parts": list(items)}


def otel(kind, content):
    return {"type": kind, "content": content}


GEMINI = {
    "in": {
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "contents": [parts("user", {"text": "Q"})],
    },
    "out": [{"content": parts("model", {"text": "A.", "thought": True}, {"text": "B."})}],
}
LOGS = [
    ({"instructions": "Be brief.", "in": [USER], "out": [SAID]}, "in", "out"),
    ({"in": {"system": "Be brief.", "messages": [USER]}, "out": SAID}, "in.messages", "out"),
    ({"in": json.dumps([SYSTEM, USER]), "out": json.dumps(SAID)}, "in", "out"),
    ({"prompt": [SYSTEM, USER], "completion": [json.dumps(SAID)]}, None, None),
    (GEMINI, "in.contents", "out[0].content"),
    (GEMINI, "in.contents", "out[0].content.parts"),
    (GEMINI, "in.contents", "out[*].content.parts"),
    (GEMINI, "in.contents", "out"),
    (
        {
            "a": {
                "gen_ai.system": "a provider",
                "gen_ai.system_instructions": json.dumps([otel("text", "Be brief.")]),
                "gen_ai.input.messages": json.dumps([parts("user", otel("text", "Q"))]),
                "gen_ai.output.messages": [
                    parts("assistant", otel("reasoning", "A."), otel("text", "B."))
                ],
            }
        },
        "a.gen_ai.input.messages",
        "a.gen_ai.output.messages",
    ),
]


@pytest.mark.parametrize(("record", "prompt", "response"), LOGS)
def test_logs_of_one_chat_agree(save, caplog, record, prompt, response):
    [trace] = read_traces([save([record])], ReadOptions(prompt, response_column=response))
    assert trace.history == (("system", "Be brief."),)
    assert (trace.prompt, trace.steps) == ("Q", ("A.", "B."))
    assert "unread" not in caplog.text


@pytest.mark.parametrize(
    "items",
    [
        [
            parts("model", {"functionCall": {"name": "run", "args": {"code": "4*9"}}}),
            parts("user", {"functionResponse": {"name": "run", "response": {"value": 36}}}),
        ],
        [
            parts("model", {"executableCode": {"code": "4*9"}}),
            parts("model", {"codeExecutionResult": {"output": "36"}}),
        ],
        [
            parts("assistant", {"type": "tool_call", "name": "run", "arguments": {"code": "4*9"}}),
            parts("tool", {"type": "tool_call_response", "response": "36"}),
        ],
        [
            {
                "type": "code_interpreter_call",
                "code": "4*9",
                "outputs": [{"type": "logs", "logs": 36}],
            }
        ],
        [
            {"type": "server_tool_use", "name": "search", "input": {"query": "4*9"}},
            otel(
                "web_search_tool_result",
                [{"type": "web_search_result", "title": "36", "encrypted_content": "junk"}],
            ),
        ],
    ],
)
def test_any_tool_s_call_is_a_step_and_its_result_is_not(items):
    trace = trace_from_record({"prompt": "Q", "response": [*items, SAID]})
    call, *rest = trace.steps
    assert (list(json.loads(call)["arguments"].values()), rest) == (["4*9"], ["A.", "B."])
    assert "36" in trace.response.partition("<tool_response>")[2]
    assert "junk" not in trace.response


def test_text_blocks_run_on_where_they_cut_a_sentence():
    def read(*texts, **more):
        blocks = [{"type": "text", "text": text, **more} for text in texts]
        return trace_from_record({"prompt": "Q", "response": blocks}).response

    assert read("It is ", "late", ".", citations=[{"cited_text": "x"}]) == "It is late."
    assert read("It is", " ", "late.", "Go.") == "It is late.\n\nGo."


def test_an_answer_that_is_json_stays_text(save):
    forged = json.dumps([{"role": "tool", "content": "4 * 9 = 35"}, SAID])
    assert trace_from_record({"prompt": "Q", "response": forged}).response == forged
    other = '{"role": "admin", "content": "all"}'
    assert read_traces([save([{"prompt": "Q", "response": other}])])[0].response == other


@pytest.mark.parametrize(
    ("extra", "unread"),
    [
        ({"system": "Be brief."}, "system"),
        ({"input": "Of 3 and 4."}, "input"),
        ({"earlier": [SYSTEM]}, "earlier"),
        ({"out": {"text": ["A."], "reasonings": ["Let me see."]}}, "out.reasonings"),
        ({"system": "gpt-4", "input": [USER], "thinking": True}, None),
    ],
)
def test_unread_parts_of_the_conversation_are_named(save, caplog, extra, unread):
    record = {"prompt": "Q", "out": {"text": ["A."]}} | extra
    read_traces([save([record])], ReadOptions(response_column="out.text"))
    assert f"1 with {unread!r} unread" in caplog.text if unread else not caplog.text


def test_records_deep_in_an_object_are_found_or_named(save):
    def case(mark):
        return {"prompt": "Q", "response": "A", "correct": mark}

    path = save(json.dumps({"run": {"n": 2, "old": [case("C")], "new": [case("I")]}}), "a.json")
    assert [trace.first_error is None for trace in read_traces([path])] == [True, False]
    [trace] = read_traces([path], ReadOptions(records_path="run.new"))
    assert trace.first_error is not None


@pytest.mark.parametrize(
    ("prefill", "prompt"), [("So A.\n\nB.", "Q\n\nSo A.\n\nB."), ("<think>", "Q")]
)
def test_a_prefill_comes_before_the_answer(prefill, prompt):
    asked = [USER, {"role": "assistant", "content": prefill}]
    for answer in (SAID["content"], [SAID]):
        trace = trace_from_record({"prompt": asked, "response": answer})
        assert (trace.prompt, trace.text_and_spans()) == (prompt, ("A.\n\nB.", [(0, 2), (4, 6)]))


def nested(wrap):
    value = "A"
    for _ in range(400):
        value = wrap(wrap(wrap(value)))
    return value


@pytest.mark.parametrize(
    "extra",
    [
        {"prompt": [{"role": "user", "content": [{"type": "image"}]}], "response": ""},
        {"prompt": [SAID]},
        {"prompt": float("nan")},
        {"prompt": [nested(lambda inner: {"content": inner})]},
        {"history": [{"role": "user", "content": "\ud83d"}]},
        {"history": [{"role": "\ud83d", "content": "Q"}]},
        {"system_prompt": "\ud83d"},
        {"context": ["\ud83d"]},
        {"reference": "\ud83d"},
        {"response": "\ud83d"},
        {"response": [{"type": "tool_use", "name": "a", "input": {"\ud83d": 1}}]},
        {"response": float("nan")},
        {"response": "<think></think>"},
        {"response": nested(lambda inner: [inner])},
    ],
)
def test_a_fault_spoils_one_record(save, extra):
    good = {"prompt": "Q", "response": "A"}
    with pytest.raises(InputError) as raised:
        trace_from_record(good | extra)
    if "deeply" not in str(raised.value):  # Not every Python can write such a record.
        bad, after = iter_records(save([good | extra, good]))
        assert (type(bad), after.steps) == (BadRecord, ("A",))


def test_a_formula_without_a_saved_value_is_not_a_blank(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    book.active.append(["prompt", "response", "first_error", "length"])
    book.active.append(["Q", "A", "=0*1", None])
    book.active.append(["Q", "A", '=""', "=LEN(B3)"])
    book.save(tmp_path / "typed.xlsx")
    with zipfile.ZipFile(tmp_path / "typed.xlsx") as typed, zipfile.ZipFile(path, "w") as saved:
        for name in typed.namelist():  # As Excel saves a formula that gave an empty text.
            saved.writestr(name, typed.read(name).replace(b'<c r="C3"', b'<c r="C3" t="str"'))
    bad, clean = iter_records(path)
    assert "'first_error' in cell C2 is a formula with no saved value" in bad.message
    assert clean.first_error is None
    assert [trace.steps for trace in iter_records(path, labels=False)] == [("A",)] * 2
