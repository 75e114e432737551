"""Maths benchmarks: ProcessBench, PRM800K, Math-Shepherd and GSM8K's model solutions."""

import re
from dataclasses import replace
from typing import Any

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label, Trace
from georeason_jax.text.steps import from_text
from georeason_jax.traces.records.fields import Fields, Reading
from georeason_jax.traces.records.labels import read_labels

GSM8K_MODELS = ("6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification")

_PROCESSBENCH_ID = re.compile(r"(gsm8k|math|olympiadbench|omnimath)-\d+")
_PRM800K = "prm800k"
_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*+>>")
_SHEPHERD_TAG = re.compile(r"(?<=\s)\u043a\u0438(?=\s|$)")
_SHEPHERD_MARK = re.compile(r"\s*+([+-])")


def read_processbench(fields: Fields, reading: Reading) -> list[Trace]:
    """`final_answer_correct` is not read: false gives the label away, and true is not clean."""
    steps = fields.texts("steps")
    if reading.labels and "label" in fields:
        label = fields.index("label")
        if label is None:
            raise InputError("'label' is empty; give a step index, or -1 for a clean trace")
        label = None if label == -1 else label
        if fields.filled("first_error") and read_labels(fields, reading, [len(steps)]) != [label]:
            raise InputError("'label' and 'first_error' disagree; remove one of the two")
    else:
        [label] = read_labels(fields, reading, [len(steps)])
    subset = _PROCESSBENCH_ID.fullmatch(fields.name("id"))
    source = f"processbench/{subset[1]}" if subset else fields.name("source") or reading.source
    return [Trace(fields.text("problem"), steps, label, source=source)]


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
    [label] = read_labels(fields, marked, [len(steps)])
    source = fields.name("source")
    if label is not None and label >= 0:
        if _PRM800K in (source or reading.location).lower():
            label = Label.UNKNOWN
            remedy = "use the original files, such as tasksource/PRM800K:phase2_train.jsonl"
            reading.notes[f"unlabelled (this copy marks neutral steps false too, so {remedy})"] += 1
        elif not source:
            doubt = "if this is TRL's PRM800K, neutral steps are false too"
            reading.notes[f"wrong at their first false label ({doubt})"] += 1
    return [Trace(fields.text("prompt"), steps, label, source=source or _PRM800K)]


def read_math_shepherd(fields: Fields, reading: Reading) -> list[Trace]:
    """`input` ends each step with a tag, and `label` has + or - in each tag's place."""
    prompt, opening, solution = fields.text("input").partition("Step 1:")
    *steps, rest = [step.strip() for step in _SHEPHERD_TAG.split(opening + solution)]
    if reading.labels and (rest or not steps):
        reading.notes["left out (the steps are not numbered and tagged)"] += 1
        return []
    label: int | None = Label.UNKNOWN
    if reading.labels:
        marked, marks = fields.text("label"), []
        cursor = marked.find(opening)
        for step in steps:
            start = marked.find(step, cursor)
            if start < 0 or not (mark := _SHEPHERD_MARK.match(marked, start + len(step))):
                reading.notes["left out ('label' does not mark the steps of 'input')"] += 1
                return []
            marks.append(mark[1])
            cursor = mark.end()
        label = marks.index("-") if "-" in marks else None
    steps = [_CALCULATOR_NOTE.sub("", step) for step in steps + [rest] * bool(rest)]
    return [
        Trace(prompt.strip(), steps, label, source=f"math_shepherd/{fields.name('task').lower()}")
    ]


def read_gsm8k_candidates(fields: Fields, reading: Reading) -> list[Trace]:
    """Four models' answers to a problem, marked only by their final number."""
    traces = []
    for model in GSM8K_MODELS:
        label: int | None = Label.UNKNOWN
        if reading.labels:
            label = None if fields.truth(f"{model}.is_correct") else Label.SOMEWHERE
        text = _CALCULATOR_NOTE.sub("", fields.text(f"{model}.solution"))
        trace = from_text(fields.text("question"), text, reading.options.split)
        traces.append(replace(trace, first_error=label, id=model, source="gsm8k_candidates"))
    return traces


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
