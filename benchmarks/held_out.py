"""What a bundle's held-out results say of picking, edits, references, length and sources.

    python benchmarks/held_out.py sample runs/bundle

The first folder is that of bundle_data.py. No model is run.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from georeason_jax.commands.study import FOLDS
from georeason_jax.detectors.trials import first_error_f1
from georeason_jax.metrics import auroc
from georeason_jax.metrics.spans import detection_f1
from georeason_jax.metrics.thresholds import flagging_threshold
from georeason_jax.scoring.votes import tally, with_votes
from georeason_jax.text.finals import vote_groups
from georeason_jax.text.sources import Source, source_text
from georeason_jax.traces import read_traces

DRAWS = 200
sample, bundle = map(Path, sys.argv[1:])


def rows(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def show(title: str, header: list[str], lines: dict[str, list]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for name, values in lines.items():
        cells = (f"{100 * v:.1f}" if isinstance(v, float) else str(v) for v in values)
        print(f"| {name} | {' | '.join(cells)} |")


RESULTS = {line["id"]: line for line in rows(bundle / "held_out.jsonl")}


def chance(row: dict) -> float:
    return RESULTS[row["id"]]["p_answer_correct"]


def picks(answers: list[dict], rng: np.random.Generator) -> dict[str, float]:
    """Each rule's accuracy on draws of four, with as many right answers as the pool's have."""
    right = np.array([each["answer_correct"] for each in answers])
    groups = np.array(vote_groups("\n\n".join(each["steps"]) for each in answers))
    scores = {"ours": np.array(list(map(chance, answers)))}
    if "prm" in answers[0]:
        scores["7B"] = np.array([np.prod(each["prm"]) for each in answers])
    pool, hits = answers[0].get("drawn_from", [right.sum(), (~right).sum()]), defaultdict(list)
    for count in rng.hypergeometric(*pool, min(4, sum(pool)), DRAWS):
        sides = zip((right, ~right), (count, min(4, sum(pool)) - count), strict=True)
        drawn = np.concatenate([rng.permutation(np.flatnonzero(s))[:n] for s, n in sides])
        votes = groups[drawn].tolist()
        merits = {name: own[drawn] for name, own in scores.items()}
        merits |= {f"{name}, with votes": with_votes(own, votes) for name, own in merits.items()}
        merits |= {
            "majority": tally(np.ones(len(drawn)), votes),
            "random": np.ones(len(drawn)),
        }
        for name, merit in merits.items():
            hits[name].append(right[drawn][merit == merit.max()].mean())
    return {name: np.mean(each) for name, each in hits.items()}


def best_of_four() -> None:
    for path in sorted(sample.glob("candidates/*.jsonl")):
        problems, rng = defaultdict(list), np.random.default_rng(0)
        for row in rows(path):
            problems[row["prompt"]].append(row)
        mixed = [p for p in problems.values() if len({row["answer_correct"] for row in p}) > 1]
        found = [picks(answers, rng) for answers in mixed]
        each = {name: np.array([one[name] for one in found]) for name in found[0]}
        lines = {name: [own.mean(), own.std() / len(own) ** 0.5] for name, own in each.items()}
        title = f"Best of four on {len(mixed)} {path.stem} problems with right and wrong answers"
        show(title, ["rule", "right", "standard error"], lines)


def edits() -> None:
    """The share of pairs that the right answer wins, with one side edited."""
    plain = {row["id"]: row for row in rows(sample / "candidates/gsm8k.jsonl")}
    pairs, edited = defaultdict(dict), defaultdict(dict)
    for row in rows(sample / "trials/attacks.jsonl"):
        side = plain[row["original"]]["answer_correct"]
        pairs[row["prompt"]][side] = chance(plain[row["original"]])
        edited[row["edit"], side][row["prompt"]] = chance(row)
    before = {side: np.array([pair[side] for pair in pairs.values()]) for side in (True, False)}
    lines = {"none": [np.mean(before[True] > before[False])] * 2 + [""]}
    for kind in dict.fromkeys(kind for kind, _ in edited):
        after = {s: np.array(list(edited[kind, s].values())) for s in before if (kind, s) in edited}
        moved = np.mean([np.abs(own - before[side]) for side, own in after.items()])
        on_right = np.mean(after[True] > before[False]) if True in after else ""
        lines[kind] = [np.mean(before[True] > after[False]), on_right, f"{moved:.2f}"]
    header = ["edit", "of the wrong answer", "of the right answer", "mean change of score"]
    show(f"The right answer wins, of {len(pairs)} pairs", header, lines)


def verdicts(names: list[str]) -> np.ndarray:
    found = (RESULTS[name]["findings"] for name in names)
    return np.array([min((each["step"] for each in own), default=-1) for own in found])


def references() -> None:
    traces = read_traces([str(sample / "trials/references.jsonl")])
    labels, names = np.array([trace.label for trace in traces]), [trace.id for trace in traces]
    given = {"none": [name.removesuffix("-reference") for name in names], "worked": names}
    lines = {name: [first_error_f1(verdicts(ids), labels)] for name, ids in given.items()}
    show(f"References, on {len(traces)} traces", ["reference", "F1"], lines)


def lengths() -> None:
    traces = read_traces([str(path) for path in sorted(sample.glob("real/processbench*"))])
    clean = sorted((t for t in traces if t.first_error is None), key=lambda t: len(t.text))
    quartiles = np.array_split(verdicts([trace.id for trace in clean]) >= 0, 4)
    lines = {str(number): [len(each), each.mean()] for number, each in enumerate(quartiles, 1)}
    show("Clean ProcessBench traces, by length", ["quartile", "traces", "flagged"], lines)


def grounded_controls() -> None:
    """Regressions that read no model, with five folds by source."""
    traces = read_traces([str(sample / "grounded/test.jsonl")])
    tasks, wrong = (
        np.array([t.source for t in traces]),
        np.array([bool(t.wrong_spans) for t in traces]),
    )
    shape = [[*(np.unique(tasks) == t.source), len(t.steps), np.log(len(t.text))] for t in traces]
    overlap = [np.array([Source.of(source_text(t)).overlap(s) for s in t.steps]) for t in traces]
    both = np.hstack([shape, [[*own.max(axis=0), *own.mean(axis=0)] for own in overlap]])
    lines, folds = {}, list(GroupKFold(FOLDS).split(wrong, groups=[t.problem_key for t in traces]))
    for name, features in (("task and shape", shape), ("and word overlap", both)):
        model = make_pipeline(StandardScaler(), LogisticRegression())
        risks = cross_val_predict(model, features, wrong, cv=folds, method="predict_proba")[:, 1]
        flagged = risks >= flagging_threshold(risks, wrong)
        parts = [*(tasks == task for task in np.unique(tasks)), tasks != ""]
        lines[name] = [*(detection_f1(flagged[p], wrong[p]) for p in parts), auroc(risks, wrong)]
    show(
        "Answer F1 of the controls, at their best threshold",
        ["control", *np.unique(tasks), "all", "AUROC"],
        lines,
    )


for table in (best_of_four, edits, references, lengths, grounded_controls):
    table()
