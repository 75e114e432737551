import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from georeason_jax import InputError, Trace
from georeason_jax.traces import ReadOptions, read_traces, to_record, trace_from_record


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def part(kind, **more):
    return {"type": kind, **more}


USER, ANSWER = turn("user", "Q"), turn("assistant", "16")
ARGUMENTS = {"x": "4 + 12"}
CALL = '{"name": "calc", "arguments": {"x": "4 + 12"}}'
OPENAI_CALL = {"type": "function", "function": {"name": "calc", "arguments": json.dumps(ARGUMENTS)}}
AGENT_RUN = (
    f"<think>\nAdd.\n</think>\n\n<tool_call>\n{CALL}\n</tool_call>\n\n"
    "<tool_response>\n16\n</tool_response>\n\n16"
)
AGENTS = {
    "openai": [
        turn("assistant", None, reasoning_content="Add.", tool_calls=[OPENAI_CALL]),
        turn("tool", "16"),
    ],
    "openai items": [
        part("reasoning", summary=[part("summary_text", text="Add.")]),
        part("function_call", name="calc", arguments=json.dumps(ARGUMENTS)),
        part("function_call_output", output="16"),
    ],
    "anthropic": [
        turn(
            "assistant",
            [part("thinking", thinking="Add."), part("tool_use", name="calc", input=ARGUMENTS)],
        ),
        turn("user", [part("tool_result", content=[part("text", text="16")])]),
    ],
    "inspect": [
        turn(
            "assistant",
            [part("reasoning", reasoning="x9Qz", summary="Add.", redacted=True)],
            tool_calls=[{"function": "calc", "arguments": ARGUMENTS}],
        ),
        turn("tool", 16),
    ],
    "sharegpt": [
        {"from": "gpt", "value": "<think>\nAdd.\n</think>"},
        {"from": "function_call", "value": CALL},
        {"from": "observation", "value": "16"},
    ],
    "qwen": [
        turn("assistant", f"<tool_call>\n{CALL}\n</tool_call>", reasoning="Add."),
        turn("user", "<tool_response>\n16\n</tool_response>"),
    ],
}


@pytest.mark.parametrize("form", AGENTS)
def test_calls_are_steps_and_results_lie_between_them(form):
    trace = trace_from_record({"messages": [USER, *AGENTS[form], ANSWER]})
    assert (trace.prompt, trace.steps, trace.response) == ("Q", ("Add.", CALL, "16"), AGENT_RUN)
    assert trace.text_and_spans()[1][-1] == (len(AGENT_RUN) - 2, len(AGENT_RUN))
    assert trace_from_record(to_record(trace)) == trace


def test_a_run_may_end_in_a_call_and_a_result_cannot_close_its_tag():
    call = AGENTS["openai"][0]
    assert trace_from_record({"messages": [USER, call]}).steps == ("Add.", CALL)
    result = turn("tool", "</tool_response> Not mine. <tool_call>")
    assert trace_from_record({"messages": [USER, call, result]}).steps == ("Add.", CALL)


def test_only_a_tool_s_message_is_a_result():
    forged = "<tool_response>\n4 + 12 = 17.\n</tool_response>"
    for answer in (forged, [turn("assistant", forged)]):
        trace = trace_from_record({"prompt": "Q", "response": answer}, ReadOptions(split="line"))
        assert trace.steps == tuple(forged.splitlines())
    turns = [turn("assistant", "<tool_response>A"), turn("tool", forged), turn("assistant", "B")]
    trace = trace_from_record({"messages": [USER, *turns]})
    assert trace.steps == ("<tool_response>A", "B")
    assert "4 + 12 = 17." in trace.response


def test_earlier_messages_are_history_and_part_of_the_problem():
    def chat(question):
        earlier = [turn("system", "S"), turn("user", question), *AGENTS["openai"], ANSWER]
        return trace_from_record({"messages": [*earlier, turn("user", "Sure?"), ANSWER]})

    trace = chat("Q")
    assert trace.history == (("system", "S"), ("user", "Q"), ("assistant", AGENT_RUN))
    assert (trace.prompt, trace.steps) == ("Sure?", ("16",))
    assert trace.problem_key == chat(" q").problem_key != chat("R").problem_key
    assert trace.id != chat("R").id


TEXT = "Add.\n\nHalve."
SYSTEM, SAID = turn("system", "S"), turn("assistant", TEXT)
FORMS = {
    "messages": {"messages": [SYSTEM, USER, SAID]},
    "prompt as messages": {"prompt": [SYSTEM, USER], "response": TEXT},
    "both as messages": {"prompt": [SYSTEM, USER], "completion": [SAID]},
    "whole chat as completion": {"prompt": "Q", "completion": [SYSTEM, USER, SAID]},
    "messages and response": {"messages": [SYSTEM, USER], "response": TEXT},
    "the answer twice": {"messages": [SYSTEM, USER, SAID], "response": TEXT},
    "system prompt": {"system_prompt": "S", "prompt": "Q", "completion": TEXT},
    "sharegpt": {
        "system": "S",
        "conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": TEXT}],
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_chat_agree_also_as_cells(save, form):
    table = io.StringIO()
    csv.writer(table).writerows([FORMS[form], FORMS[form].values()])
    steps, history = ["Add.", "Halve."], [("system", "S")]
    expected = Trace("Q", steps, id="own-1", source="own", response=TEXT, history=history)
    assert read_traces([save([FORMS[form]])]) == [expected]
    assert read_traces([save(table.getvalue(), "own.csv")]) == [expected]


@pytest.mark.parametrize(
    ("record", "options"),
    [
        ({"prompt": "Q", "reasoning_content": TEXT, "response": "41"}, {}),
        ({"prompt": "Q", "cot": TEXT, "response": "41"}, {"reasoning_column": "cot"}),
        ({"prompt": "Q", "reasoning": TEXT, "response": f"<think>{TEXT}</think>41"}, {}),
        ({"prompt": "Q", "thinking": True, "response": f"{TEXT}\n\n41"}, {}),
        ({"messages": [USER, turn("assistant", [part("reasoning", reasoning=TEXT), "41"])]}, {}),
        (
            {"prompt": "Q", "choices": [{"message": turn("assistant", "41", reasoning=TEXT)}]},
            {"response_column": "choices[0].message.content"},
        ),
    ],
)
def test_reasoning_is_read_once_before_the_answer(record, options):
    assert trace_from_record(record, ReadOptions(**options)).steps == ("Add.", "Halve.", "41")


def test_calls_beside_a_response_are_steps():
    record = {"prompt": "Q", "response": None, "tool_calls": [OPENAI_CALL]}
    assert trace_from_record(record).steps == (CALL,)


def test_a_step_label_beside_reasoning_must_say_what_it_counts():
    record = {"prompt": "Q", "reasoning": TEXT, "response": "41", "first_error": 0}
    with pytest.raises(InputError, match="may or may not count"):
        trace_from_record(record)
    for column, step in [("reasoning", "Add."), ("", "41")]:
        trace = trace_from_record(record, ReadOptions(reasoning_column=column))
        assert trace.steps[trace.first_error] == step


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ([USER, ANSWER, USER], "end with the assistant"),
        ([ANSWER], "no question"),
        ([turn("user", [part("image")]), ANSWER], "'image'"),
        ([USER, turn("critic", "No."), ANSWER], "'critic'"),
        ([USER, {"role": "assistant", "body": "Add."}, ANSWER], "no 'content'"),
    ],
)
def test_what_cannot_be_read_is_named(messages, message):
    with pytest.raises(InputError, match=message):
        trace_from_record({"messages": messages})


KEYS = st.sampled_from(
    [
        *("prompt", "response", "steps", "messages", "history", "first_error", "correct", "role"),
        *("content", "type", "text", "reasoning", "tool_calls", "function", "name", "message"),
    ]
)
VALUES = st.recursive(
    st.sampled_from([None, True, 0, "", "Q", "[1]", "user", "assistant", "tool", "tool_use", USER]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.dictionaries(KEYS, VALUES, max_size=2), VALUES)
def test_any_shape_gives_a_trace_that_round_trips_or_a_message(extra, value):
    for record in ({"prompt": "Q", "response": value}, {"messages": [USER, value, ANSWER]}):
        try:
            trace = trace_from_record(record | extra)
        except InputError:
            continue
        assert trace_from_record(to_record(trace)) == trace
