"""Maths benchmarks: ProcessBench, PRM800K, Math-Shepherd, and sets of sampled answers."""

import re
from dataclasses import replace
from typing import Any

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label, Trace
from georeason_jax.text.steps import from_text
from georeason_jax.traces.records.fields import Fields, Reading
from georeason_jax.traces.records.labels import first_marked, read_labels

GSM8K_MODELS = ("6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification")

_PROCESSBENCH_ID = re.compile(r"(gsm8k|math|olympiadbench|omnimath)-\d+")
_DOUBTED = 0.5  # The reward model holds a step under this to be wrong.
_PRM800K = "prm800k"
_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*+>>")
_SHEPHERD_TAG = re.compile(r"(?<=\s)\u043a\u0438(?=\s|$)")
_SHEPHERD_MARK = re.compile(r"\s*+([+-])")


def read_processbench(fields: Fields, reading: Reading) -> list[Trace]:
    """`final_answer_correct` is only a label: false gives `label` away, and true is not clean."""
    subset = _PROCESSBENCH_ID.fullmatch(fields.name("id"))
    source = f"processbench/{subset[1]}" if subset else fields.name("source") or reading.source
    trace = Trace(fields.text("problem"), fields.texts("steps"), source=source)
    trace = replace(trace, answer_correct=_outcome(fields, "final_answer_correct", reading))
    if not (reading.labels and "label" in fields):
        return read_labels(fields, reading, [trace])
    if (label := fields.index("label")) is None:
        raise InputError("'label' is empty; give a step index, or -1 for a clean trace")
    if fields.filled("first_error") and read_labels(fields, reading, [trace])[0].label != label:
        raise InputError("'label' and 'first_error' disagree; remove one of the two")
    return [replace(trace, first_error=None if label == -1 else label)]


def read_stepwise(fields: Fields, reading: Reading) -> list[Trace]:
    """TRL's form: `labels` says of each completion whether it is right.

    TRL's copy of PRM800K marks a neutral step false, like a wrong one, and nothing tells the two
    apart. So its false labels are not used.
    """
    steps = fields.texts("completions")
    if reading.labels and not any(step.strip() for step in steps):
        reading.notes["left out (there are no steps)"] += 1
        return []
    marked = replace(reading, options=replace(reading.options, label_column="labels"))
    source = fields.name("source")
    unlabelled = Trace(fields.text("prompt"), steps, source=source or _PRM800K)
    [trace] = read_labels(fields, marked, [unlabelled])
    if trace.label >= 0:
        if _PRM800K in (source or reading.location).lower():
            trace = unlabelled
            remedy = "use the original files, such as tasksource/PRM800K:phase2_train.jsonl"
            reading.notes[f"unlabelled (this copy marks neutral steps false too, so {remedy})"] += 1
        elif not source:
            doubt = "if this is TRL's PRM800K, neutral steps are false too"
            reading.notes[f"wrong at their first false label ({doubt})"] += 1
    return [trace]


def read_math_shepherd(fields: Fields, reading: Reading) -> list[Trace]:
    """`input` ends each step with a tag, and `label` has + or - in each tag's place."""
    prompt, opening, solution = fields.text("input").partition("Step 1:")
    *steps, rest = [step.strip() for step in _SHEPHERD_TAG.split(opening + solution)]
    if reading.labels and (rest or not steps):
        reading.notes["left out (the steps are not numbered and tagged)"] += 1
        return []
    wrong = None
    if reading.labels:
        marked, wrong = fields.text("label"), []
        cursor = marked.find(opening)
        for step in steps:
            start = marked.find(step, cursor)
            if start < 0 or not (mark := _SHEPHERD_MARK.match(marked, start + len(step))):
                reading.notes["left out ('label' does not mark the steps of 'input')"] += 1
                return []
            wrong.append(mark[1] == "-")
            cursor = mark.end()
    steps = [_CALCULATOR_NOTE.sub("", step) for step in steps + [rest] * bool(rest)]
    source = f"math_shepherd/{fields.name('task').lower()}"
    trace = Trace(prompt.strip(), steps, source=source, wrong_steps=wrong)
    return [replace(trace, first_error=first_marked(trace))]


def read_gsm8k_candidates(fields: Fields, reading: Reading) -> list[Trace]:
    """Four models' answers to a problem, marked only by their final number."""
    traces = []
    for model in GSM8K_MODELS:
        right = _outcome(fields, f"{model}.is_correct", reading)
        label = Label.UNKNOWN if right is None else None if right else Label.SOMEWHERE
        text = _CALCULATOR_NOTE.sub("", fields.text(f"{model}.solution"))
        trace = from_text(fields.text("question"), text, reading.options.split, id=model)
        traces.append(
            replace(trace, first_error=label, answer_correct=right, source="gsm8k_candidates")
        )
    return traces


def read_math_candidates(fields: Fields, reading: Reading) -> list[Trace]:
    """Answers to MATH. A reward model gives the first error, where the outcome agrees with it."""
    traces = []
    for number, answer in enumerate(map(Fields, fields.items("answers")), 1):
        # The file marks every answer without a box as wrong, though most of those are right.
        unboxed = "final" in answer and not answer.filled("final")
        right = None if unboxed else _outcome(answer, "correct", reading)
        trace = Trace(fields.text("problem"), answer.texts("steps"), answer_correct=right)
        if right is not None and answer.filled("prm"):
            scores = answer.items("prm")
            if not all(isinstance(score, int | float) for score in scores):
                raise InputError("'prm' holds more than numbers; give a probability for each step")
            doubted = next((n for n, score in enumerate(scores) if score < _DOUBTED), None)
            trace = replace(trace, first_error=doubted) if right == (doubted is None) else trace
        traces.append(replace(trace, id=str(number), source="math_candidates"))
    return traces


def read_thought_anchors(fields: Fields, reading: Reading) -> list[Trace]:
    """Long reasoning with its outcome. The record's id names only the problem."""
    trace = from_text(fields.text("problem"), fields.text("solution"), reading.options.split)
    right, name = _outcome(fields, "is_correct", reading), trace.content_key.hex()[:6]
    return [replace(trace, answer_correct=right, id=name, source="thought_anchors")]


def _outcome(fields: Fields, name: str, reading: Reading) -> bool | None:
    return fields.truth(name) if reading.labels and fields.filled(name) else None


def read_prm800k(fields: Fields, reading: Reading) -> list[Trace]:
    """The original nested records, of either phase."""
    if reading.labels and (reason := _reason_to_leave_out(fields)):
        reading.notes[f"left out ({reason})"] += 1
        return []
    question = Fields(fields["question"])
    label: int | None = Label.UNKNOWN
    if question.filled("pre_generated_steps"):
        # The rated steps stop at the first error, so a trace of those alone would reveal it.
        steps = question.texts("pre_generated_steps")
        path = _phase_2_path(fields, steps) if reading.labels else []
    else:
        path = _phase_1_path(fields)
        steps = [completion.text("text") for completion in path]
    if reading.labels:
        ratings = [step.index("rating") if "rating" in step else None for step in path]
        label = ratings.index(-1) if -1 in ratings else None  # 0 is neutral, not wrong.
        if label is None and (len(path) < len(steps) or _ending(fields) == "found_error"):
            reading.notes["left out (the ratings stop before an error or the end)"] += 1
            return []
        if label is not None and not steps[label].strip():
            reading.notes["left out (the wrong step is blank)"] += 1
            return []
    return [Trace(question.text("problem"), steps, label, source=_PRM800K)]


def _ending(fields: Fields) -> str:
    return Fields(fields["label"]).name("finish_reason")


def _reason_to_leave_out(fields: Fields) -> str | None:
    """The records that PRM800K's authors say to filter."""
    for name in ("is_quality_control_question", "is_initial_screening_question"):
        if fields.filled(name) and fields.truth(name):
            return name.removeprefix("is_").replace("_", " ")
    ending = _ending(fields)
    return f"ended in {ending}" if ending in ("give_up", "bad_problem") else None


def _rated_steps(fields: Fields) -> list[Fields]:
    return [Fields(step) for step in Fields(fields["label"]).items("steps")]


def _completions(step: Fields) -> list[Fields]:
    return [Fields(c) for c in step.items("completions")] if step.filled("completions") else []


def _phase_1_path(fields: Fields) -> list[Fields]:
    """The completions that the labeller chose or wrote. The others lead nowhere."""
    path = []
    for step in _rated_steps(fields):
        # Where both exist, the labeller began to type and then chose a candidate.
        if (chosen := step.index("chosen_completion")) is not None:
            candidates = _completions(step)
            if not 0 <= chosen < len(candidates):
                raise InputError(f"'chosen_completion' is {chosen}, which is not a completion")
            path.append(candidates[chosen])
        elif step.filled("human_completion"):
            written: Any = step["human_completion"]
            path.append(Fields({"text": written} if isinstance(written, str) else written))
    return path


def _phase_2_path(fields: Fields, steps: list[str]) -> list[Fields]:
    """The ratings of the model's own steps. The wrong one is never the chosen completion."""
    path = []
    for text, step in zip(steps, _rated_steps(fields), strict=False):
        same = [c for c in _completions(step) if c.text("text").strip() == text.strip()]
        if not same:
            break
        path.append(same[0])
    return path
