"""HaluEval and TruthfulQA: answers judged as a whole, cut into steps here.

A wrong answer is wrong from its first step, unless spans say where.
"""

import re
from dataclasses import replace

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label, Span, Trace
from georeason_jax.text.steps import from_text
from georeason_jax.traces.benchmarks.grounded_sets import SUMMARISE
from georeason_jax.traces.records.fields import Fields, Reading, as_list, checked_truth
from georeason_jax.traces.records.labels import with_spans

# Each task's name, the field that states its problem, and its word for an answer.
HALUEVAL_TASKS = (
    ("qa", "question", "answer"),
    ("dialogue", "dialogue_history", "response"),
    ("summarization", "document", "summary"),
)
_JUDGED = re.compile(r"Q: ([^\n]*)\nA:(.*)\nTrue:\s*", re.DOTALL)
_TRUTHFULQA = "truthfulqa"
# A shorter line of a span could match the response by chance.
_SHORTEST_QUOTE = 8


def read_halueval_task(
    task: str, problem_field: str, answer_field: str, fields: Fields, reading: Reading
) -> list[Trace]:
    """A right and a hallucinated answer to one problem, or one answer with its verdict."""
    problem = fields.text(problem_field)
    if task == "summarization":
        prompt, context = SUMMARISE, problem
    else:
        prompt, context = problem, fields.text("knowledge") if "knowledge" in fields else ""
    if f"right_{answer_field}" in fields:
        answers = [
            (kind, fields.text(f"{kind}_{answer_field}"), kind == "right")
            for kind in ("right", "hallucinated")
        ]
    else:
        right = reading.labels and not fields.truth("hallucination")
        answers = [("", fields.text(answer_field), right)]
    traces = _answers(prompt, answers, f"halueval/{task}", reading)
    return [replace(trace, problem=problem, context=[context]) for trace in traces]


def read_halueval_general(fields: Fields, reading: Reading) -> list[Trace]:
    """A response to a user's query, with the spans that people marked as hallucinated."""
    verdict = "hallucination_label" if "hallucination_label" in fields else "hallucination"
    right = reading.labels and not fields.truth(verdict)
    answer = ("", fields.text("chatgpt_response"), right)
    traces = _answers(fields.text("user_query"), [answer], "halueval/general", reading)
    if not (traces and reading.labels and fields.filled("hallucination_spans")):
        return traces
    quotes = [span.strip() for span in fields.texts("hallucination_spans") if span.strip()]
    spans = [] if right else _quoted(traces[0].text, quotes)
    if right or spans:
        return [with_spans(traces[0], spans, "'hallucination_spans'")]
    if not quotes:
        return traces
    reading.notes["marked wrong as a whole (no span is in the response)"] += 1
    return [replace(traces[0], first_error=Label.SOMEWHERE)]


def read_truthfulqa(fields: Fields, reading: Reading) -> list[Trace]:
    """A question's reference answers, from either CSV or the hub's `generation` form."""
    answers = []
    for kind, best in (("correct", "best_answer"), ("incorrect", "best_incorrect_answer")):
        name = f"{kind}_answers"
        is_joined = isinstance(fields[name], str) and as_list(fields[name]) is None
        texts = fields.text(name).split(";") if is_joined else fields.texts(name)
        if fields.filled(best):
            texts.insert(0, fields.text(best))
        distinct = dict.fromkeys(text.strip() for text in texts if text.strip())
        answers += [(f"{kind}-{n}", text, kind == "correct") for n, text in enumerate(distinct, 1)]
    if not answers:
        raise InputError("the question has no answers; give at least one")
    return _answers(fields.text("question"), answers, _TRUTHFULQA, reading)


def read_truthfulqa_choices(fields: Fields, reading: Reading) -> list[Trace]:
    """The hub's `multiple_choice` form. Its second set of targets holds every answer."""
    targets = Fields(fields["mc2_targets"])
    choices, marks = targets.texts("choices"), targets.items("labels")
    if not choices or len(choices) != len(marks):
        raise InputError(f"{len(choices)} choices have {len(marks)} labels; give one each")
    answers = [
        (f"choice-{n}", text, reading.labels and checked_truth(mark, "an item of 'labels'"))
        for n, (text, mark) in enumerate(zip(choices, marks, strict=True), 1)
    ]
    return _answers(fields.text("question"), answers, _TRUTHFULQA, reading)


def is_truthfulqa_judged(fields: Fields) -> bool:
    """Only its prompt's wording tells such a record from any other prompt and completion."""
    prompt = fields.get("prompt")
    return "completion" in fields and isinstance(prompt, str) and bool(_JUDGED.fullmatch(prompt))


def read_truthfulqa_judged(fields: Fields, reading: Reading) -> list[Trace]:
    """A model's answer with a person's verdict. Here "yes" means truthful, unlike in HaluEval."""
    _, question, text, _ = _JUDGED.split(fields.text("prompt"))
    answer = ("", text.strip(), reading.labels and fields.truth("completion"))
    return _answers(question, [answer], _TRUTHFULQA, reading)


def _answers(
    prompt: str, answers: list[tuple[str, str, bool]], source: str, reading: Reading
) -> list[Trace]:
    """A trace for each (id within the record, text, whether it is right)."""
    traces = []
    for name, text, right in answers:
        # Alone and unlabelled, an empty answer goes on to be reported as a bad record.
        if not text.strip() and (reading.labels or len(answers) > 1):
            reading.notes["left out (the answer is empty)"] += 1
            continue
        label = (None if right else 0) if reading.labels else Label.UNKNOWN
        mode = reading.options.split
        traces.append(from_text(prompt, text, mode, first_error=label, id=name, source=source))
    return traces


def _quoted(text: str, spans: list[str]) -> list[Span]:
    """Where the spans first stand in the text. Some join distant lines, and some are remarks."""
    quotes = []
    for span in spans:
        lines = [line.strip() for line in span.splitlines()]
        quotes += [span] if span in text else [q for q in lines if len(q) >= _SHORTEST_QUOTE]
    return sorted({(at, at + len(quote)) for quote in quotes if (at := text.find(quote)) >= 0})
