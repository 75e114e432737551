"""Mr-Ben and BIG-Bench Mistake: reasoning outside maths, whose first errors people marked."""

import re

from georeason_jax.core.trace import Label, Trace
from georeason_jax.traces.records.fields import Fields, Reading

_LEVEL = re.compile(r"^(?:college|high_school)_")


def read_mr_ben(fields: Fields, reading: Reading) -> list[Trace]:
    """The label N names the step that begins "Step N", which need not be the Nth.

    Code is one text. Its steps are its lines, and the label quotes one.
    """
    is_code = fields.name("subject") == "coding"
    code = fields.text("model_solution_steps") if is_code else None
    steps = fields.texts("model_solution_steps") if code is None else code.splitlines()
    label: int | None = Label.UNKNOWN
    if reading.labels:
        label = None if fields.truth("model_solution_correctness") else Label.SOMEWHERE
    if label is Label.SOMEWHERE:
        name = re.escape(fields.name("model_solution_first_error_step"))
        pattern = rf"\s*+(?=\S){name}\s*+$" if is_code else rf"\W*+Step {name}\b"
        named = [index for index, step in enumerate(steps) if re.match(pattern, step)]
        if len(named) == 1:
            label = named[0]
        else:
            reading.notes["marked wrong as a whole (the label names no one step)"] += 1
    parts = [fields.text(name).strip() for name in ("question", "options") if fields.filled(name)]
    source = f"mr_ben/{_LEVEL.sub('', fields.name('subject'))}"
    return [Trace("\n\n".join(parts), steps, label, source=source, response=code)]


def read_bigbench_mistake(fields: Fields, reading: Reading) -> list[Trace]:
    """Only the file's name says which task a record is from."""
    label = fields.index("mistake_index") if reading.labels else Label.UNKNOWN
    source = f"bigbench_mistake/{reading.source.rpartition('/')[2]}".rstrip("/")
    return [Trace(fields.text("input"), fields.texts("steps"), label, source=source)]
