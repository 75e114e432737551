import os
import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import support
from fake_detector import FakeDetector, served

from georeason_jax import Detector, InputError
from georeason_jax.rewards import Reward

TRACE = next(t for t in support.marked_traces(40, seed=1) if t.first_error == 1)
WRONG = "\n\n".join([*TRACE.steps, "..... So 12."])
RIGHT = WRONG.replace("?", ".")


@pytest.fixture(scope="module", params=["local", pytest.param("served", marks=pytest.mark.slow)])
def reward(request, run):
    """The run has no head for outcomes, which the tests of scores pass over."""
    reward = Reward(run if request.param == "local" else request.getfixturevalue("server"))
    assert not reward._scorer.judges_answers
    reward._scorer.judges_answers = True
    return reward


@pytest.fixture(params=["local", "served"])
def faked(request):
    """A pretended detector, and what `Reward` takes to reach it."""
    detector = FakeDetector()
    if request.param == "local":
        yield detector, detector
    else:
        with served(detector) as (url, _):
            yield detector, url


def test_texts_and_messages_get_the_detector_s_score_and_the_unreadable_get_0(reward, run):
    unreadable = ["", None, "x y " * 900, "\ud800", "x" * 9_000_000]
    found = reward(prompts=[TRACE.prompt] * 7, completions=[RIGHT, WRONG, *unreadable], step=3)
    assert found[0] == pytest.approx(
        1 - Detector.load(run).score(TRACE.prompt, RIGHT).p_error, abs=1e-4
    )
    assert found[0] > 0.5 > found[1] > 0
    assert found[2:] == [0] * 5
    chat = reward(
        prompts=[[{"role": "user", "content": TRACE.prompt}]] * 2,
        completions=[[{"role": "assistant", "content": text}] for text in (RIGHT, "")],
    )
    np.testing.assert_allclose(chat, [found[0], 0], atol=1e-4)
    assert reward.compute_score("gsm8k", WRONG, None, {"question": TRACE.prompt}) == pytest.approx(
        found[1], abs=1e-4
    )
    with pytest.raises(InputError, match="extra_info"):
        reward.compute_score("gsm8k", WRONG, "5")


def test_the_wrong_step_gets_the_least_reward_at_its_place(reward):
    steps, empty = reward.steps([TRACE.prompt] * 2, [WRONG, ""])
    assert WRONG[slice(*min(steps, key=lambda step: step["reward"])["span"])] == TRACE.steps[1]
    assert empty == []


@pytest.mark.slow
def test_grpo_takes_real_steps_with_it(reward, tiny_model, tmp_path):
    trl = pytest.importorskip("trl")
    from datasets import Dataset
    from transformers import AutoModelForCausalLM

    config = trl.GRPOConfig(
        output_dir=str(tmp_path),
        max_steps=2,
        per_device_train_batch_size=4,
        num_generations=4,
        max_completion_length=24,
        temperature=10.0,  # Or this model repeats one token, and all rewards are equal.
        learning_rate=0.01,
        logging_steps=1,
        use_cpu=True,
        bf16=False,
        report_to=[],
        save_strategy="no",
    )
    prompts = Dataset.from_dict({"prompt": [[{"role": "user", "content": TRACE.prompt}]] * 4})
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    trainer = trl.GRPOTrainer(model, reward, config, prompts)
    before = trainer.model.lm_head.weight.detach().clone()
    trainer.train()
    logs = [log for log in trainer.state.log_history if "rewards/georeason/mean" in log]
    assert len(logs) >= 2
    assert all(0 < log["rewards/georeason/mean"] < 1 for log in logs)
    assert (trainer.model.lm_head.weight != before).any()


def test_a_server_s_client_loads_no_jax_and_a_local_one_would_leave_the_gpu_s_memory():
    code = (
        "import os, sys; os.environ.pop('XLA_PYTHON_CLIENT_PREALLOCATE', 0);"
        "from georeason_jax.rewards import Reward; Reward('http://127.0.0.1:8000');"
        "print('jax' in sys.modules, os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'])"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=support.ROOT)
    assert output.split() == ["False", "false"]


def test_named_columns_and_verl_s_ground_truth_reach_the_detector(faked):
    detector, where = faked
    reward = Reward(where, reference="solution", context="documents")
    columns = {"solution": np.array([42, 7]), "documents": ["One.", ["Two.", "Three."]], "x": 1}
    assert reward(["Q"] * 2, ["A.", "1 = 57"], **columns) == [0.9, 0.1]
    reward.steps(["Q"], ["A."], solution=["8"], documents=[None])
    reward.compute_score("gsm8k", "A.", "5", {"question": "Q", "documents": "Four."})
    Reward(where).compute_score("gsm8k", "A.", 6, {"question": "Q"})
    assert [(trace.reference, trace.context) for trace in detector.scored] == [
        ("42", ("One.",)),
        ("7", ("Two.", "Three.")),
        ("8", ()),
        ("5", ("Four.",)),
        ("6", ()),
    ]
    with pytest.raises(InputError, match=r"no column 'solution' for the reference.*'answer'"):
        reward(["Q"], ["A."], answer=["42"], documents=[""])
    with pytest.raises(InputError, match="one reference for each"):
        reward(["Q"] * 2, ["A."] * 2, solution="42", documents=["", ""])


def test_a_detector_that_never_saw_outcomes_pays_only_with_references(faked):
    detector, where = faked
    detector.judges_answers = False
    with pytest.raises(InputError, match=r"no head trained on outcomes.*reference="):
        Reward(where)(["Q"], ["52"])
    reward = Reward(where, reference="gold")
    for blank in (None, " ", float("nan")):
        with pytest.raises(InputError, match="every row"):
            reward(["Q"] * 2, ["A."] * 2, gold=["1", blank])
    assert not detector.scored
    assert reward(["Q"], ["A."], gold=[0]) == [0.9]
    assert Reward(where).compute_score("gsm8k", "A.", "5", {"question": "Q"}) == 0.9
    assert len(Reward(where).steps(["Q"], ["A."])[0]) == 1


@pytest.mark.parametrize(
    "prompt", [[{"role": "user", "content": [{"type": "image"}]}], "\ud800"], ids=len
)
def test_an_unreadable_prompt_raises_and_an_unreadable_completion_gets_0(faked, prompt):
    reward = Reward(faked[1])
    assert reward(["Q", "R", "R"], ["", "A.", "\ud800"]) == [0, 0.9, 0]
    for call in (reward, reward.steps):
        with pytest.raises(InputError, match="no answer to one of the prompts"):
            call(["Q", prompt], ["A.", "A."])


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, "all"),
        ({"LOCAL_RANK": "2"}, "2"),
        ({"LOCAL_RANK": "1", "CUDA_VISIBLE_DEVICES": "4,5"}, "1"),
        ({"LOCAL_RANK": "3", "CUDA_VISIBLE_DEVICES": "7"}, "0"),
    ],
)
def test_a_rank_tells_jax_of_its_own_gpu_only(environment, expected, monkeypatch):
    settings = dict.fromkeys(["jax_cuda_visible_devices", "jax_rocm_visible_devices"], "all")
    assert settings.items() <= jax.config.values.items()
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    Reward(FakeDetector())
    assert set(settings.values()) == {expected}


def test_a_rank_that_already_holds_several_gpus_is_refused(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(platform="gpu")] * 2)
    with pytest.raises(InputError, match="before anything starts JAX"):
        Reward(FakeDetector())(["Q"], ["A."])


@pytest.mark.parametrize("prefill", ["I will add 1 and 2.\n\n", "<think>\n", "It is 3."])
def test_a_prefill_is_no_step_and_shifts_no_span(faked, prefill):
    prompt = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": prefill}]
    texts = ["1 + 2 = 3.\n\nSo 3.", "3."]
    completions = [[{"role": "assistant", "content": text}] for text in texts]
    found = Reward(faked[1]).steps([prompt] * 2, completions)
    assert [[step["span"] for step in steps] for steps in found] == [[[0, 10], [12, 17]], [[0, 2]]]
