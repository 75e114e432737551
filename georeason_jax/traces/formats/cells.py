"""Lists in a table's cells: JSON, what Python and NumPy print, and TeX typed by hand."""

import ast
import json
import re
from typing import Any

from georeason_jax.core.trace import MAX_CHARACTERS

# TeX commands that begin like the escapes for a tab, a return or a new line.
_TEX = (
    r"(?:t(?:imes|ext[a-z]*|heta|anh?|au|op?|frac|ilde|riangle[a-z]*|herefore)"
    r"|r(?:ight[a-z]*|ho|angle|floor|ceil|vert|m)|n(?:eq|abla|otin|mid|eg|leq|geq|ewline))"
)
# A backslash that no program would have written. An escaped one matches first, to be passed over.
_TYPED = re.compile(
    rf"""\\\\ | (?P<tex> (?<!\\[nt]) \\{_TEX}(?![a-z])
    | \\(?: [bf][a-z] | u(?![0-9a-fA-F]{{4}}) | x(?![0-9a-f]{{2}}) | U(?!00) | [^\\'"/bfnrtuxU] )
    | (?<=[ '"(]\$) \\n(?:u|ot)\b | (?<=\S[ ]) \\ne(?=[ ][^=]) )""",
    re.VERBOSE,
)
# Among TeX, the escapes are quotes, code points, new lines and a doubled backslash before a word.
_BACKSLASH = re.compile(
    rf"""(?P<escape> \\(?: ['"] | u[0-9a-fA-F]{{4}} | (?!{_TEX}|n(?:e|u|ot)\b)n
    | \\(?=[a-z]{{2}}) ) ) | \\\\?""",
    re.VERBOSE,
)
_QUOTED = re.compile(
    r"""(?:'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)(?P<no_comma>(?=\s+['"]))?|(?P<space>\xa0)"""
)


class Cells(dict[str, Any]):
    """A table's row. Its values are all text, whatever they stand for."""


class Formula(str):
    """A workbook's cell whose formula has no saved value. Reading it is an error."""

    __slots__ = ()


def parse_cell(cell: str) -> Any:
    """The list or object that a cell spells, or None."""
    cell = cell.strip()
    if not cell.startswith(("[", "{")):
        return None
    if any(match["tex"] for match in _TYPED.finditer(cell)):
        cell = _BACKSLASH.sub(lambda match: match["escape"] or match[0] * 2, cell)
    try:
        return json.loads(cell, strict=False)
    except (ValueError, RecursionError):
        if len(cell) > 2 * MAX_CHARACTERS:  # Python's parser takes 100 times the text's size.
            return None
    try:
        return ast.literal_eval(_QUOTED.sub(_as_python, cell))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _as_python(match: re.Match[str]) -> str:
    if match["space"]:  # A no-break space between items, as pasted from a page.
        return " "
    # NumPy prints no commas, and Python would join such items into one.
    return match[0].replace("\n", r"\n") + "," * (match["no_comma"] is not None)
