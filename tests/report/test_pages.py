import json
import shutil

import pytest
import support
import yaml
from support import cli, marked_traces, write_traces

from georeason_jax import Trace


def opened(browser, path):
    page, events = browser.new_page(), []
    page.on("pageerror", events.append)
    page.on("dialog", lambda dialog: (events.append(dialog), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith("file:") or events.append(request))
    page.goto(path.as_uri())
    assert not events
    return page


@pytest.mark.slow
def test_the_scores_page(browser, run, tmp_path):
    nasty = "</td><script>alert(1)</script><img src=x onerror=alert(2)>"
    traces = [*marked_traces(8, seed=1), Trace(nasty, [nasty, r"So \(\frac{1}{2}\)."], id=nasty)]
    assert (
        cli(
            "score",
            write_traces(tmp_path / "in.jsonl", traces),
            "--detector",
            run,
            "--html",
            tmp_path / "out.html",
        )
        == 0
    )
    page = opened(browser, tmp_path / "out.html")
    risks = page.locator("article").evaluate_all("all => all.map(node => +node.dataset.risk)")
    assert len(risks) == page.locator("svg").count() == 9
    assert risks == sorted(risks, reverse=True)
    page.fill("#search", "<script>")
    assert page.locator("article:visible").count() == 1
    assert page.locator("article:visible").text_content().count(nasty) >= 3
    assert page.locator("article:visible mfrac").bounding_box()["height"] > 10
    page.fill("#search", "")
    page.check("#flagged")
    assert 0 < page.locator("article:visible").count() == page.locator("tr.first").count() < 9


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    """The paper-scale config, with tiny models of its three families and marked traces."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    root, config = (
        tmp_path_factory.mktemp("paper"),
        yaml.safe_load((support.ROOT / "configs/paper.yaml").read_text()),
    )
    for model, family, width in zip(
        config["models"], ("qwen2", "llama", "mistral"), (32, 32, 48), strict=True
    ):
        sizes = {
            "hidden_size": width,
            "intermediate_size": 32,
            "num_hidden_layers": 2,
            "vocab_size": 310,
        }
        heads = {
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "max_position_embeddings": 900 if width == 32 else 400,
        }
        torch.manual_seed(len(family) + width)
        transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(family, **sizes, **heads)
        ).save_pretrained(root / model["name"])
        support.write_tokenizer(root / model["name"])
        model["model"] = str(root / model["name"])
    for seed, name in enumerate(config["datasets"]):
        traces = [*marked_traces(60, seed), Trace(f"Long {seed}", ["x y " * 120], None, "long")]
        config["datasets"][name] = [{"data": str(write_traces(root / f"{name}.jsonl", traces))}]
    (root / "config.yaml").write_text(
        yaml.safe_dump(config | {"seeds": [0, 1], "adaptation_folds": 1}, sort_keys=False)
    )
    words = ["reproduce", "--config", root / "config.yaml", "--out", root / "out", *support.QUICK]
    assert cli(*words) == 0
    return words, root / "out"


@pytest.mark.slow
def test_reproduce_gives_every_table_and_continues(paper):
    words, out = paper
    before = (out / "results.md").read_text()
    tables = json.loads((out / "results.json").read_text())["tables"]
    assert tables[0]["rows"][0][-3:] == ["0", "0", "1"]
    for number in range(1, 6):
        table = next(t for t in tables if t["title"].startswith(f"Table {number}."))
        assert any("control" in row[0] for row in table["rows"])
        assert any(row[1]["paper"] for row in table["rows"])
        assert all(None not in cell["interval"] for row in table["rows"] for cell in row[1:])
    hazard = next(row for row in tables[3]["rows"] if row[0] == "hazard")
    assert all(cell["value"] > 0.7 for cell in hazard[1:])
    (out / "sections" / "held_out.json").unlink()
    shutil.rmtree(next((out / "fits").glob("student-*")))
    assert cli(*words) == 0
    assert (out / "results.md").read_text() == before


@pytest.mark.slow
def test_the_report_page(browser, paper):
    page = opened(browser, paper[1] / "report.html")
    assert page.locator("img").evaluate("image => image.naturalWidth") > 500
    assert "(paper 91.0)" in page.locator("section").nth(1).text_content()
