"""RAGTruth, qa_feedback and AgentProcessBench: answers that should rest on a given source."""

from dataclasses import replace

from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import SplitMode, Trace
from georeason_jax.text.steps import from_text, split_steps
from georeason_jax.traces.records.fields import Fields, Reading, json_text
from georeason_jax.traces.records.labels import first_marked, with_spans
from georeason_jax.traces.records.messages import read_turns
from georeason_jax.traces.records.turns import exchange, joined

SUMMARISE = "Summarize the text."
_OVERVIEW = "Write an objective overview of this business, from the data alone."
_ERRORS_OF_FACT = ("Wrong-Grounding", "Unverifiable")


def read_ragtruth(fields: Fields, reading: Reading) -> list[Trace]:
    """An answer joined to its source. Spans that are true but not in the source count too."""
    if not fields.filled("source_info"):
        raise InputError("this answer of RAGTruth has no source; put source_info.jsonl beside it")
    task = fields.name("task_type").lower()
    if task == "qa":
        prompt, context = fields.text("source_info.question"), fields.text("source_info.passages")
    elif task == "summary":
        prompt, context = SUMMARISE, fields.text("source_info")
    elif task == "data2txt":
        record = fields["source_info"]
        prompt = _OVERVIEW
        context = fields.text("source_info") if isinstance(record, str) else json_text(record, task)
    else:
        raise InputError(f"'task_type' is {task[:40]!r}; give QA, Summary or Data2txt")
    about = {"context": context, "source": f"ragtruth/{task}", "problem": fields.name("source_id")}
    trace = from_text(prompt, fields.text("response"), _mode(reading), **about)
    if reading.labels and "labels" in fields:
        return [with_spans(trace, fields["labels"], "'labels'")]
    return [trace]


def read_qa_feedback(fields: Fields, reading: Reading) -> list[Trace]:
    """Only the first prediction has feedback. A passage is a title, then its sentences."""
    passages = [Fields({"passages": item}).texts("passages") for item in fields.items("passages")]
    context = [f"{title}\n{' '.join(sentences)}" for title, *sentences in filter(None, passages)]
    question, answer = fields.text("question"), fields.text("prediction 1")
    trace = from_text(question, answer, _mode(reading), context=context, source="qa_feedback")
    if not (reading.labels and "feedback" in fields):
        return [trace]
    errors = fields.items("feedback.errors")
    spans = [error for error in errors if Fields(error).name("error type") in _ERRORS_OF_FACT]
    return [with_spans(trace, spans, "'feedback'")]


def read_agentprocessbench(fields: Fields, reading: Reading) -> list[Trace]:
    """People judged whole turns, so each of the assistant's is one step. 0 is neutral."""
    messages = [read_turns([message], reading.notes) for message in fields.items("messages")]
    turns = [turn for message in messages for turn in message]
    start = next((n for n, (role, _) in enumerate(turns) if role == "assistant"), len(turns))
    history, prompt, _ = exchange(turns[:start])
    steps = {}
    for index, message in enumerate(messages):
        text = joined([turn for turn in message if turn[0] == "assistant"])
        if spans := split_steps(text, "paragraph"):
            steps[str(index)] = text[spans[0][0] : spans[-1][1]]
    # A later message of the user's role is the harness speaking, and is read like a tool's.
    trace = Trace(prompt, list(steps.values()), response=joined(turns[start:]), history=history)
    trace = replace(trace, source="agentprocessbench", problem=fields.name("query_index"))
    if not reading.labels:
        return [trace]
    marks = Fields(fields["step_labels"])
    wrong = [marks.index(index) == -1 if marks.filled(index) else None for index in steps]
    trace = replace(trace, wrong_steps=wrong)
    return [replace(trace, first_error=first_marked(trace))]


def _mode(reading: Reading) -> SplitMode:
    return "sentence" if reading.options.split == "auto" else reading.options.split
