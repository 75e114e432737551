import json
import multiprocessing
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from types import SimpleNamespace

import numpy as np
import pytest
import support

from georeason_jax import Detector, InputError, Trace
from georeason_jax.core.runtime import between_blocks, on_tokens
from georeason_jax.states.extraction import extract

TRACES = support.marked_traces(40, seed=1)
WRONG = next(t for t in TRACES if t.first_error == 2)


@pytest.fixture(scope="module")
def detector(run):
    return Detector.load(run)


def risks(result):
    return [step.p_first_error for step in result.steps]


def test_text_steps_and_batches_agree(detector):
    result = detector.score(WRONG.prompt, WRONG.steps)
    assert result.first_error == 2 == np.argmax(risks(result))
    # By the chain rule from the head's own hazards, which calibration only rescales.
    classifier = detector.trained.classifier
    hazards = classifier.scores(extract(detector.backbone, [WRONG], classifier.columns).data).first
    first = hazards * np.cumprod(np.r_[1, 1 - hazards[:-1]])
    np.testing.assert_allclose(risks(result), first / first.sum() * result.p_error, atol=1e-4)
    assert "step 3" in str(result)
    for other in (
        detector.score(WRONG.prompt, "\n\n".join(WRONG.steps)),
        detector.score_traces(TRACES)[TRACES.index(WRONG)],
    ):
        np.testing.assert_allclose(risks(other), risks(result), atol=1e-5)
    assert detector.score_traces([]) == []


def test_blank_steps_keep_the_user_s_numbers(detector):
    result, plain = (
        detector.score(WRONG.prompt, ["", WRONG.steps[0], " ", *WRONG.steps[1:]]),
        detector.score(WRONG.prompt, WRONG.steps),
    )
    assert result.first_error == 4
    assert risks(result) == [0, risks(plain)[0], 0, *risks(plain)[1:]]


def test_rank_puts_the_clean_answer_first(detector):
    clean = [step.replace("?", ".") for step in WRONG.steps]
    assert [index for index, _ in detector.rank(WRONG.prompt, [WRONG.steps, clean])] == [1, 0]


def test_streamed_scores_equal_batch_scores(run, detector):
    causal, steps = Detector.load(run, "hazard_causal"), [WRONG.steps[0], "", *WRONG.steps[1:]]
    stream, whole = causal.stream(WRONG.prompt), causal.score(WRONG.prompt, steps)
    for count, step in enumerate(steps, 1):
        result = stream.add(step)
        np.testing.assert_allclose(risks(result), risks(whole)[:count], atol=1e-5)
        assert result.first_error == (3 if count > 3 else None)
    with pytest.raises(InputError, match="hazard_causal"):
        detector.stream("q")


def test_the_caller_s_own_states(run, tiny_model, detector):
    torch = pytest.importorskip("torch")
    from transformers import AutoModel

    [encoded], fresh = detector.backbone.encode([WRONG]), Detector.load(run)
    output = AutoModel.from_pretrained(tiny_model)(
        torch.tensor(encoded.tokens[None]).long(), output_hidden_states=True
    )
    arguments = WRONG, output.hidden_states[fresh.block][0], encoded.spans[1:]
    result = fresh.score_states(*arguments, model=str(tiny_model), block=fresh.block)
    np.testing.assert_allclose(
        risks(result), risks(detector.score(WRONG.prompt, WRONG.steps)), atol=1e-4
    )
    assert fresh._backbone is None
    for model, block in [("gpt2", fresh.block), (str(tiny_model), 3)]:
        with pytest.raises(InputError, match="georeason adapt"):
            fresh.score_states(*arguments, model=model, block=block)


def test_datasets_map(detector):
    from datasets import Dataset

    rows = Dataset.from_list([{"prompt": t.prompt, "steps": t.steps} for t in TRACES[:6]])
    scored = rows.map(detector.score_columns, batched=True, batch_size=4)
    np.testing.assert_allclose(
        scored["p_error"], [r.p_error for r in detector.score_traces(TRACES[:6])], atol=1e-5
    )


def test_strange_traces_are_marked_and_ordinary_ones_mostly_not(detector):
    assert np.mean([result.unfamiliar for result in detector.score_traces(TRACES)]) < 0.2
    assert detector.score("?", ["日本語の文章です。" * 3] * 3).unfamiliar
    assert detector.score(WRONG.prompt, [WRONG.steps[0]] * 20).unfamiliar


def test_save_and_load_by_folder_and_by_hub_id(detector, tmp_path, monkeypatch):
    import huggingface_hub as hub

    monkeypatch.setattr(
        hub, "create_repo", lambda name, **_: SimpleNamespace(repo_id=f"someone/{name}")
    )
    monkeypatch.setattr(
        hub,
        "upload_folder",
        lambda repo_id, folder_path: shutil.copytree(folder_path, tmp_path / repo_id),
    )
    monkeypatch.setattr(hub, "snapshot_download", lambda repo_id, **_: tmp_path / repo_id)
    detector.save(tmp_path / "saved")
    detector.push_to_hub("detector")
    for place in (tmp_path / "saved", "someone/detector"):
        assert Detector.load(place).score("q", WRONG.steps) == detector.score("q", WRONG.steps)
    with pytest.raises(InputError, match="already holds"):
        detector.save(tmp_path / "saved")
    arrays = tmp_path / "saved" / "arrays.safetensors"
    arrays.write_bytes(arrays.read_bytes()[:-1] + b"x")
    with pytest.raises(InputError, match="damaged"):
        Detector.load(tmp_path / "saved")


def test_refusals(run, detector, tiny_model, tmp_path):
    with pytest.raises(InputError, match="evaluation only"):
        Detector.load(run, "teacher")
    with pytest.raises(InputError, match="reads at most"):
        detector.score_traces([WRONG, Trace("q", ["x y " * 900])])
    moved = shutil.copytree(tiny_model, tmp_path / "moved")
    assert Detector.load(run, model=moved).score("q", "a") == detector.score("q", "a")
    support.write_tokenizer(moved, template="Q: {{ messages[0]['content'] }}")
    with pytest.raises(InputError, match="another chat template"):
        Detector.load(run, model=moved).score("q", "a")


def test_markup_stays_text_in_a_notebook(detector):
    html = detector.score("q", ["<script>alert(1)</script>"])._repr_html_()
    assert "<script>" not in html
    assert "&lt;script&gt;" in html


def test_an_edited_tokenizer_is_noticed(run, tiny_model, tmp_path):
    moved = shutil.copytree(tiny_model, tmp_path / "moved")
    saved = json.loads((moved / "tokenizer.json").read_text())
    vocabulary = saved["model"]["vocab"]
    vocabulary["?"], vocabulary["."] = vocabulary["."], vocabulary["?"]
    (moved / "tokenizer.json").write_text(json.dumps(saved))
    with pytest.raises(InputError, match="another tokenizer"):
        Detector.load(run, model=moved).score("q", "a")


def test_threads_get_the_scores_of_one_thread(run, detector):
    traces = [Trace(t.prompt + " <|end|>" * (i % 2), t.steps) for i, t in enumerate(TRACES[:8])]
    expected, shared = [r.p_error for r in detector.score_traces(traces)], Detector.load(run)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda t: shared.score(t.prompt, t.steps).p_error, traces * 12))
    np.testing.assert_allclose(found, expected * 12, atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_is_refused_and_does_not_hang(detector):
    detector.score("q", "a")
    with (
        multiprocessing.get_context("fork").Pool(1) as pool,
        pytest.raises(InputError, match="num_proc"),
    ):
        pool.apply_async(detector.score, ("q", "a")).get(timeout=60)


def test_records_are_scored_and_one_text_is_not_a_list(detector):
    [result] = detector.score_traces([{"prompt": WRONG.prompt, "steps": list(WRONG.steps)}])
    assert result.first_error == 2
    with pytest.raises(InputError, match="list of answers"):
        detector.rank("q", "one answer")
    with pytest.raises(InputError, match="named fields"):
        detector.score_traces(["text"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d["checks"][0]["classifier"].update(threshold=50), "threshold is 50"),
        (lambda d: d["checks"][0]["classifier"].update(threshold=float("nan")), "threshold is nan"),
        (lambda d: d["checks"][0]["classifier"].update(threshold=None), "damaged"),
        (lambda d: d["checks"][0]["classifier"]["head"].update(type="Mine"), "uses Mine"),
        (lambda d: d.pop("origin"), "damaged"),
        (lambda d: d.update(format=9), "upgrade"),
    ],
)
def test_a_damaged_description_names_the_cause(detector, tmp_path, change, message):
    detector.save(tmp_path)
    description = json.loads((tmp_path / "detector.json").read_text())
    change(description)
    (tmp_path / "detector.json").write_text(json.dumps(description))
    with pytest.raises(InputError, match=message):
        Detector.load(tmp_path)


def test_another_job_may_run_between_blocks_and_progress_counts_tokens(run):
    detector, traces = Detector.load(run), support.marked_traces(12, seed=5)
    expected = [result.p_error for result in detector.score_traces(traces)]
    inner, reports, context = [], [], Context()
    context.run(on_tokens.set, lambda done, total: reports.append(done / total))
    context.run(
        between_blocks.set, lambda: inner.extend(Context().run(detector.score_traces, traces[:1]))
    )
    outer = context.run(detector.score_traces, traces)
    assert [result.p_error for result in outer] == pytest.approx(expected, abs=1e-4)
    assert [result.p_error for result in inner] == pytest.approx(
        [expected[0]] * len(reports), abs=1e-4
    )
    assert reports == sorted(reports)
    assert reports[0] == 0 < 0.99 < reports[-1]
