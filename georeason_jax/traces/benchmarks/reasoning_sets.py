"""Mr-Ben and BIG-Bench Mistake: reasoning outside maths, whose first errors people marked."""

import re

from georeason_jax.core.trace import Label, Trace
from georeason_jax.traces.records.fields import Fields, Reading

_LEVEL = re.compile(r"^(?:college|high_school)_")


def read_mr_ben(fields: Fields, reading: Reading) -> list[Trace]:
    """The label N names the step that begins "Step N", which need not be the Nth."""
    steps = fields.texts("model_solution_steps")
    label: int | None = Label.UNKNOWN
    if reading.labels:
        label = None if fields.truth("model_solution_correctness") else Label.SOMEWHERE
    if label is Label.SOMEWHERE:
        number = re.escape(fields.name("model_solution_first_error_step"))
        named = [i for i, step in enumerate(steps) if re.match(rf"\W*+Step {number}\b", step)]
        if len(named) == 1:
            label = named[0]
        else:
            reading.notes["marked wrong as a whole (no one step has the label's number)"] += 1
    parts = [fields.text(name).strip() for name in ("question", "options") if fields.filled(name)]
    source = f"mr_ben/{_LEVEL.sub('', fields.name('subject'))}"
    return [Trace("\n\n".join(parts), steps, label, source=source)]


def read_bigbench_mistake(fields: Fields, reading: Reading) -> list[Trace]:
    """Only the file's name says which task a record is from."""
    label = fields.index("mistake_index") if reading.labels else Label.UNKNOWN
    source = f"bigbench_mistake/{reading.source.rpartition('/')[2]}".rstrip("/")
    return [Trace(fields.text("input"), fields.texts("steps"), label, source=source)]
