"""ProcessBench and PRM800K: maths solutions whose steps people have labelled."""

import re
from typing import Any

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label, Trace
from georeason_jax.traces.fields import Fields, Reading, checked_truth

_PROCESSBENCH_ID = re.compile(r"(gsm8k|math|olympiadbench|omnimath)-\d+")
_PRM800K = "prm800k"


def read_processbench(fields: Fields, reading: Reading) -> list[Trace]:
    """`final_answer_correct` is not read: false gives the label away, and true is not clean."""
    label: int | None = Label.UNKNOWN
    if reading.labels and "label" in fields:
        label = fields.index("label")
        if label is None:
            raise InputError("'label' is empty; give a step index, or -1 for a clean trace")
    subset = _PROCESSBENCH_ID.fullmatch(fields.name("id"))
    source = f"processbench/{subset[1]}" if subset else fields.name("source") or reading.source
    first_error = None if label == -1 else label
    return [Trace(fields.text("problem"), fields.texts("steps"), first_error, source=source)]


def read_stepwise(fields: Fields, reading: Reading) -> list[Trace]:
    """TRL's form of PRM800K: `labels` says of each completion whether it is right."""
    steps = fields.texts("completions")
    label: int | None = Label.UNKNOWN
    if reading.labels:
        right = [checked_truth(value, "an item of 'labels'") for value in fields.items("labels")]
        if len(right) != len(steps):
            raise InputError(f"{len(steps)} completions have {len(right)} labels; give one each")
        label = None if all(right) else right.index(False)
    return [Trace(fields.text("prompt"), steps, label, source=fields.name("source") or _PRM800K)]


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
