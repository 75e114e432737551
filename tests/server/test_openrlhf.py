import pytest
from fake_detector import FakeDetector
from fastapi.testclient import TestClient

from georeason_jax.server.app import make_app

ANSWER = "4 * 9 = 36.\n\nThey hold 36 jars."
QUESTION = "A shelf holds 9 jars. How many jars do 4 shelves hold, if each shelf is full?"


def ask(detector, **body):
    return TestClient(make_app(detector), "http://127.0.0.1").post("/get_reward", json=body)


def test_each_answer_gets_one_number_and_its_label_as_the_reference():
    detector, queries = FakeDetector(), [f"{QUESTION}\n{answer}" for answer in (ANSWER, "57", "")]
    reply = ask(detector, query=queries, prompts=[f"{QUESTION}\n"] * 3, labels=["36", 36, "36"])
    assert reply.json() == {"rewards": [0.9, 0.1, 0]}
    assert [(t.text, t.reference) for t in detector.scored[:2]] == [(ANSWER, "36"), ("57", "36")]


@pytest.mark.parametrize(
    "template",
    [
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n"
        "<|im_start|>assistant\n",
        "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nBe brief.<|eot_id|>"
        "<|start_header_id|>user<|end_header_id|>\n\n{}<|eot_id|>"
        "<|start_header_id|>assistant<|end_header_id|>\n\n",
        "<｜begin▁of▁sentence｜>Be brief.<｜User｜>{}<｜Assistant｜><think>\n",
        "<|system|>\nBe brief.</s>\n<|user|>\n{}</s>\n<|assistant|>\n",
        "<bos>Be brief.<start_of_turn>user\n{}<end_of_turn>\n<start_of_turn>model\n",
    ],
)
def test_the_policy_s_chat_template_is_taken_off(template):
    detector, prompt = FakeDetector(), template.format(QUESTION)
    ask(detector, query=[f"{prompt}{ANSWER}<|im_end|>"], prompts=[prompt], labels=[""])
    [trace] = detector.scored
    assert (trace.history, trace.prompt) == ((("system", "Be brief."),), QUESTION)
    assert trace.steps == tuple(ANSWER.split("\n\n"))


def test_a_prompt_that_the_trainer_cut_is_still_found():
    ask(detector := FakeDetector(), query=[QUESTION[5:] + ANSWER], prompts=[QUESTION])
    assert [(trace.prompt, trace.text) for trace in detector.scored] == [(QUESTION, ANSWER)]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"query": ["Other A."], "prompts": ["Q"], "labels": [1]}, "does not start with"),
        ({"query": ["Q A."], "prompts": ["Q"], "labels": [1, 2]}, "equally long"),
        ({"query": ["CRASHA."], "prompts": ["CRASH"], "labels": [1]}, "no answer to one"),
        ({"query": ["Q A."], "prompts": ["Q"], "labels": [""]}, "no head trained on outcomes"),
    ],
)
def test_what_would_be_paid_wrongly_is_refused(body, cause):
    detector = FakeDetector()
    detector.judges_answers = False
    reply = ask(detector, **body)
    assert reply.status_code == 422
    assert cause in reply.json()["detail"]
