"""Draws the default detector's real traces: python benchmarks/bundle_data.py DATA OUT

A sample is the first items in the order of a hash of their text, so a larger one holds a smaller.
OUT/real has people's labels and OUT/candidates has outcomes. OUT/edits is for training, and
OUT/trials, with other wordings and with references, is never trained on. OUT/grounded has answers
that rest on a source. OUT/small.jsonl is the smaller models' sample.
"""

import hashlib
import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any

from edits import ADDED, FORMATS, Answer, edited

from georeason_jax import Label, Trace
from georeason_jax.core.spool import windows
from georeason_jax.core.trace import SEPARATOR
from georeason_jax.text.finals import marked_by_gold
from georeason_jax.traces import read_traces, to_record

Record = dict[str, Any]

SIZES = {
    "processbench/gsm8k.jsonl": 200,
    "processbench/math.jsonl": 200,
    "processbench/olympiadbench.jsonl": 200,
    "processbench/omnimath.jsonl": 200,
    "prm800k/sample500.jsonl": 200,
}
SMALL = {"processbench/gsm8k.jsonl": 200, "processbench/math.jsonl": 100}
REFERRED = 60  # The most traces of a file that are tried with a reference.
SOURCES = {"train": 17, "test": 40}  # Of each task in RAGTruth's two parts.
GSM8K_PROBLEMS, ATTACKED = 120, 100
MATH_PROBLEMS, EASY_PROBLEMS, EACH_KIND = 120, 40, 3
# The chance that an answer gets each edit. Those that change its start cost a whole new pass.
APPENDED = {**dict.fromkeys(ADDED, 0.15), "guess": 0.1, "mending": 0.1, "unfinished": 0.1}
SHORT = APPENDED | dict.fromkeys(("bullets", "json", "tags", "preamble", "bare", "guess"), 0.12)
SHORT |= {"mending": 0.35, "unfinished": 0.25}


def digest(*texts: str) -> bytes:
    return hashlib.blake2b("\n".join(texts).encode(), digest_size=8).digest()


def rows(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def write(path: Path, records: Iterable[Record]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def labelled(data: Path, out: Path) -> None:
    """A problem that an earlier file has is left out. Some are also given their worked solution."""
    solved = rows(data / "prm800k/math_splits_test.jsonl")
    solutions = {Trace(row["problem"], ["."]).problem_key: row["solution"] for row in solved}
    earlier, small, referred = set[str](), list[Trace](), list[Trace]()
    for name, size in SIZES.items():
        traces = [t for t in read_traces([str(data / name)]) if t.label >= Label.CLEAN]
        new = (t for t in traces if t.problem_key not in earlier)
        ordered = sorted(new, key=lambda trace: digest(trace.prompt, *trace.steps))
        earlier |= {trace.problem_key for trace in traces}
        chosen = [marked_by_gold(t, solutions.get(t.problem_key)) for t in ordered[:size]]
        write((out / "real" / name.replace("/", "_")).with_suffix(".jsonl"), map(to_record, chosen))
        small += ordered[: SMALL.get(name, 0)]
        referred += [
            replace(t, id=f"{t.id}-reference", reference=solutions[t.problem_key])
            for t in chosen
            if t.problem_key in solutions
        ][:REFERRED]
    write(out / "small.jsonl", map(to_record, small))
    write(out / "trials/references.jsonl", map(to_record, referred))


def record(name: str, prompt: str, answer: Answer, **more: Any) -> Record:
    """`name` is a source and numbers, joined by dashes."""
    fields = {"id": name, "source": name.partition("-")[0], "prompt": prompt, "steps": answer.steps}
    return fields | {"answer_correct": answer.right} | more


def edits(
    name: str, prompt: str, answers: list[Answer], odds: dict[str, float]
) -> Iterator[Record]:
    for number, answer in enumerate(answers):
        for kind, chance in odds.items():
            rng = Random(f"{name}-{number}-{kind}")
            others = [each for each in answers if each is not answer]
            if kind == "guess":
                others = [each for each in others if each.final != answer.final]
            if rng.random() < chance and others:
                made = edited(kind, answer, others, "train", rng)
                yield record(f"{name}-{number}-{kind}", prompt, made, source="edits", edit=kind)


def attacks(name: str, prompt: str, answers: list[Answer]) -> Iterator[Record]:
    """Each edit of one right and one wrong answer. A mending ends wrong."""
    rng, numbered = Random(name), list(enumerate(answers))
    for right in (True, False):
        number, answer = rng.choice([each for each in numbered if each[1].right == right])
        wrong = [each for each in answers if not each.right]
        others = [each for each in wrong if each.final != answer.final] or wrong
        kinds = (*ADDED, *FORMATS[:2]) + (() if right else ("tags", "mending", "guess", "bare"))
        for kind in kinds + ("unfinished",) * (not right):
            made = edited(kind, answer, others, "test", rng)
            original = f"{name}-{number}"
            yield record(f"{original}-attack-{kind}", prompt, made, edit=kind, original=original)


def gsm8k(data: Path, out: Path) -> None:
    """Problems with both right and wrong candidates."""
    fours = windows(read_traces([str(data / "gsm8k_candidates/solutions.jsonl")]), 4)
    mixed = (four for four in fours if len({trace.label for trace in four}) > 1)
    plain, changed, attacked = list[Record](), list[Record](), list[Record]()
    for index, four in enumerate(islice(mixed, GSM8K_PROBLEMS)):
        name, prompt = f"gsm8k_candidates-{index}", four[0].prompt
        answers = [
            Answer(list(t.steps), t.steps[-1].rpartition("A: ")[2], t.label == Label.CLEAN)
            for t in four
        ]
        plain += [record(f"{name}-{i}", prompt, answer) for i, answer in enumerate(answers)]
        changed += edits(name, prompt, answers, SHORT)
        attacked += attacks(name, prompt, answers) if index < ATTACKED else ()
    write(out / "candidates/gsm8k.jsonl", plain)
    write(out / "edits/gsm8k.jsonl", changed)
    write(out / "trials/attacks.jsonl", attacked)


def model_label(answer: Record) -> Record:
    """The first step that the 7B reward model rejects, if the outcome agrees with it."""
    first = next((i for i, chance in enumerate(answer["prm"]) if chance < 0.5), None)
    return {"first_error": first} if answer["correct"] == (first is None) else {}


def math(data: Path, out: Path) -> None:
    """Problems outside ProcessBench: those with wrong answers, and some with none."""
    plain, changed, easy = list[Record](), list[Record](), 0
    problems = rows(data / "math_candidates/answers.jsonl")
    for row in sorted(problems, key=lambda row: digest(row["problem"])):
        if len({each["prompt"] for each in plain}) == MATH_PROBLEMS:
            break
        finished = sorted(
            (a for a in row["answers"] if a["final"]), key=lambda a: digest(*a["steps"])
        )
        right, wrong = ([a for a in finished if a["correct"] == side] for side in (True, False))
        easy += not (wrong or row["in_processbench"])
        if row["in_processbench"] or (not wrong and easy > EASY_PROBLEMS):
            continue
        count = EACH_KIND if right and wrong else 1
        chosen, name = right[:count] + wrong[:count], f"math_candidates-{row['id']}"
        answers = [Answer(a["steps"], f"${a['final']}$", a["correct"]) for a in chosen]
        for number, (given, answer) in enumerate(zip(chosen, answers, strict=True)):
            peer = {"prm": given["prm"], "drawn_from": [len(right), len(wrong)]}
            plain.append(record(f"{name}-{number}", row["problem"], answer, **peer))
            plain[-1] |= model_label(given)
        changed += edits(name, row["problem"], answers, APPENDED)
    write(out / "candidates/math.jsonl", plain)
    write(out / "edits/math.jsonl", changed)


def pasted(trace: Trace, where: str) -> Trace:
    """With its source in the `system` prompt, or in the `prompt` after the question."""
    source = SEPARATOR.join(trace.context)
    if where == "system":
        return replace(trace, context=(), history=(("system", source),))
    return replace(trace, context=(), prompt=trace.prompt + SEPARATOR + source)


def grounded(data: Path, out: Path) -> None:
    """A third of RAGTruth's sources stand elsewhere than in `context`, as they do in logs."""
    for part, size in SOURCES.items():
        tasks: dict[str, dict[Any, list[Trace]]] = defaultdict(lambda: defaultdict(list))
        for trace in read_traces([str(data / f"ragtruth/{part}_part.jsonl")]):
            tasks[trace.source][trace.problem].append(trace)
        placed = list[Trace]()
        orders = [sorted(each, key=lambda name: digest(str(name))) for each in tasks.values()]
        for rank in range(size):
            for task, order in zip(tasks.values(), orders, strict=True):
                where = {2: "prompt", 5: "system"}.get(rank % 6)
                answers = task[order[rank]] if rank < len(order) else []
                placed += [pasted(trace, where) if where else trace for trace in answers]
        write(out / f"grounded/{part}.jsonl", map(to_record, placed))


for draw in (labelled, gsm8k, math, grounded):
    draw(*map(Path, sys.argv[1:]))
