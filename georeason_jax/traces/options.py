"""Settings for reading traces. Standard library only, so that `--help` stays quick."""

import re
from dataclasses import dataclass

from georeason_jax.core.trace import SplitMode


@dataclass(frozen=True)
class ReadOptions:
    """Where a record keeps its parts, and how free text becomes steps.

    A column may be a path into nested fields, such as `doc.question` or `choices[0].text`.

    Attributes:
        prompt_column: The field that holds the question or its messages, if not `prompt`.
        steps_column: The field that holds a list of steps, if not `steps`.
        response_column: The field that holds the answer to split into steps, or a list of
            answers, if not `response`.
        id_column: The field that names the record, if not `id`.
        label_column: The field that holds the first wrong step, counted from 0, or a mark for
            each step, if not `first_error`. Null, an empty cell and -1 mean clean.
        correct_column: The field that marks a whole answer true or false, if not `correct`.
        split: Where to cut free text. `auto` takes paragraphs, else lines, else sentences.
        reasoning_column: The field whose text goes before the response, if not
            `reasoning_content`, `reasoning` or `thinking`. An empty name reads none.
        keep_columns: Fields to copy into each JSON line of `score`, separated by commas.
        encoding: Of text files, if not UTF-8. Excel writes `cp1252` and `utf-16`, among others.
        context_column: The field that holds the text or the passages that the answer should rest
            on, if not `context` or another usual name. An empty name reads none.
        reference_column: The field that holds a right answer, final or worked, if not
            `reference`. An empty name reads none.
        spans_column: The field that lists the answer's wrong characters as [start, stop] pairs,
            if not `wrong_spans`.
        records_path: Where a JSON object lists the records, such as `results.results`. By
            default, every list of records in it is read.
    """

    prompt_column: str | None = None
    steps_column: str | None = None
    response_column: str | None = None
    id_column: str | None = None
    label_column: str | None = None
    correct_column: str | None = None
    split: SplitMode = "auto"
    reasoning_column: str | None = None
    keep_columns: str | None = None
    encoding: str | None = None
    context_column: str | None = None
    reference_column: str | None = None
    spans_column: str | None = None
    records_path: str | None = None

    @property
    def names_columns(self) -> bool:
        """Whether the user has said where the question, the answer or the label is."""
        parts = ("prompt", "steps", "response", "label", "correct", "spans")
        return any(getattr(self, f"{part}_column") for part in parts)

    @property
    def text_columns(self) -> tuple[str | None, ...]:
        """The fields that the user gave to the question and the answer, and so to nothing else."""
        return self.prompt_column, self.steps_column, self.response_column, self.reasoning_column


DEFAULT_OPTIONS = ReadOptions()


def with_flags(message: str) -> str:
    """A message for the command line, where `ReadOptions.id_column` is `--id-column`."""
    return re.sub(r"ReadOptions\.(\w+)", lambda name: "--" + name[1].replace("_", "-"), message)
