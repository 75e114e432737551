"""Settings for reading traces. Standard library only, so that `--help` stays quick."""

from dataclasses import dataclass
from typing import Literal

SplitMode = Literal["auto", "paragraph", "line", "sentence"]


@dataclass(frozen=True)
class ReadOptions:
    """Where a record keeps its parts, and how free text becomes steps.

    Attributes:
        prompt_column: The field that holds the question, if not `prompt`.
        steps_column: The field that holds a list of steps, if not `steps`.
        response_column: The field that holds text to split into steps, if not `response`.
        id_column: The field that names the record, if not `id`.
        label_column: The field that holds the first wrong step, counted from 0, if not
            `first_error`. Null, an empty cell and -1 mean clean.
        correct_column: The field that marks a whole answer true or false, if not `correct`.
        split: Where to cut free text. `auto` takes paragraphs, else lines, else sentences.
    """

    prompt_column: str | None = None
    steps_column: str | None = None
    response_column: str | None = None
    id_column: str | None = None
    label_column: str | None = None
    correct_column: str | None = None
    split: SplitMode = "auto"


DEFAULT_OPTIONS = ReadOptions()
