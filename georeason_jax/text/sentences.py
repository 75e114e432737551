"""A trace cut into sentences, for checks that judge each one."""

from dataclasses import replace

from georeason_jax.core.trace import MAX_STEPS, Trace, touches
from georeason_jax.text.steps import split_steps


def by_sentence(trace: Trace) -> Trace:
    """The same answer with a step for each sentence. Labels move to the sentences that they cover.

    A step that is marked wrong as a whole marks all its sentences.
    """
    text, spans = trace.text_and_spans()
    parts = [
        (index, start + left, start + right)
        for index, (step, (start, _)) in enumerate(zip(trace.steps, spans, strict=True))
        for left, right in split_steps(step, "sentence") or [(0, len(step))] * bool(step.strip())
    ]
    steps = tuple(text[start:stop] for _, start, stop in parts)
    if steps == trace.steps or len(steps) > MAX_STEPS:
        return trace
    owners = [index for index, _, _ in parts]
    marks = trace.wrong_steps and [trace.wrong_steps[index] for index in owners]
    first = owners.index(trace.label) if trace.label >= 0 else trace.first_error
    if trace.wrong_spans:
        marks = [touches((start, stop), trace.wrong_spans) for _, start, stop in parts]
        first = marks.index(True) if any(marks) else first
    return replace(trace, steps=steps, response=text, wrong_steps=marks, first_error=first)
