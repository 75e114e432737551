"""Users' text as safe HTML, with its TeX as MathML, which browsers draw without scripts."""

import re
from collections.abc import Sequence
from contextlib import suppress
from html import unescape
from xml.etree.ElementTree import Element, SubElement

from latex2mathml.converter import convert_to_element
from markupsafe import Markup, escape

from georeason_jax.core.result import MARK_STYLES, Finding, marked_html, pieces
from georeason_jax.text.steps import is_prices

# A lone dollar opens maths only if it hugs its content, so that "$5 and $6" stays text.
# Code matches first, to be passed over.
_MATHS = re.compile(
    r"(?P<code>```.{1,5000}?```|`[^`\n]{1,300}`)"
    r"|\$\$(?P<a>.{1,2000}?)\$\$|\\\[(?P<b>.{1,2000}?)\\\]|\\\((?P<c>.{1,500}?)\\\)"
    r"|(?<![\\\w])\$(?P<d>[^\s$](?:[^$\n]{0,300}[^\s$\\])?)\$(?!\d)",
    re.DOTALL,
)
# Arguments for layout that the converter would draw as if they were maths.
_LAYOUT = re.compile(r"(\\\\)\[-?[\d.]+ ?[a-z]{2}\]|(\\begin\{align\w*at\*?\})\{\d\}")
# Private characters, each of which says that its mark starts here.
_SIGNS = {mark: chr(0xE000 + number) for number, mark in enumerate(["", *MARK_STYLES])}
_ATTRIBUTES = {
    "columnalign",
    "display",
    "displaystyle",
    "mathvariant",
    "stretchy",
    "linethickness",
    "notation",
    "width",
}
_TAGS = re.compile(
    "math|m(row|i|n|o|text|space|frac|sqrt|root|style|sub|sup|subsup|over|under|underover"
    "|table|tr|td|enclose|padded|phantom)"
)


def _text(element: Element) -> str:
    return unescape(element.text or "")


def _convert(tex: str, display: str) -> Element:
    return convert_to_element(_LAYOUT.sub(r"\1\2", tex), display=display)


def _marks(runs: Sequence[tuple[str, str]], drawing: Element) -> dict[Element, str]:
    """The mark of each symbol that has one, or of the whole formula if that cannot be told.

    A second conversion, with a sign where each run starts, shows which symbols lie in which run.
    It is never drawn, so a span that cuts a command or a group cannot spoil the drawing.
    """
    if len(runs) > 1:
        with suppress(Exception):
            signed = _convert("".join(_SIGNS[mark] + tex for tex, mark in runs), "inline")
            named, current, found = {sign: mark for mark, sign in _SIGNS.items()}, "", []
            for character in "".join(map(_text, signed.iter())):
                current = named.get(character, current)
                found += [] if character in named else [(character, current)]
            symbols = [(c, element) for element in drawing.iter() for c in _text(element)]
            if [c for c, _ in found] == [c for c, _ in symbols]:
                pairs = zip(symbols, found, strict=True)
                if marks := {element: mark for (_, element), (_, mark) in pairs if mark}:
                    return marks
    present = {mark for _, mark in runs}
    return {drawing[0]: next((mark for mark in MARK_STYLES if mark in present), "")}


def _in_lines(element: Element) -> list[Element]:
    """The children, in a table if they hold line breaks or `&`, which browsers would ignore."""
    if not any(child.get("linebreak") == "newline" or child.text == "&" for child in element):
        return list(element)
    table = Element("mtable", displaystyle="true")
    line = SubElement(table, "mtr")
    cell = SubElement(line, "mtd")
    for child in element:
        if child.get("linebreak") == "newline":
            line = SubElement(table, "mtr")
            cell = SubElement(line, "mtd")
        elif child.text == "&":
            cell.set("columnalign", "right" if len(line) % 2 else "left")
            cell = SubElement(line, "mtd", columnalign="left")
            SubElement(cell, "mi")  # So that an `=` that comes next is spaced as an infix.
        else:
            cell.append(child)
    return [table]


def _serialise(element: Element, marks: dict[Element, str]) -> str:
    """Writes only known tags and attributes, and escapes all text."""
    tag = element.tag if _TAGS.fullmatch(element.tag) else "mrow"
    attributes = "".join(f' {k}="{escape(v)}"' for k, v in element.items() if k in _ATTRIBUTES)
    if mark := marks.get(element):
        attributes += f' class="{mark}" style="{MARK_STYLES[mark]}"'
    children = "".join(_serialise(child, marks) for child in _in_lines(element))
    return f"<{tag}{attributes}>{escape(_text(element))}{children}</{tag}>"


def with_maths(text: str, findings: Sequence[Finding] = ()) -> Markup:
    """The findings' spans count in `text`, and their words or symbols are marked."""
    parts, cursor = [], 0
    for match in _MATHS.finditer(text):
        group = match.lastgroup or 0
        tex = match[group]
        if group == "code" or (group == "d" and is_prices(tex)):
            continue
        # The converter would expand macros, drop what follows a percent sign, and guess at braces.
        if re.search(r"\\(def|(re)?new\w+)|(?<!\\)%", tex) or tex.count("{") != tex.count("}"):
            continue
        try:
            drawing = _convert(tex, "block" if group in ("a", "b") else "inline")
            drawn = _serialise(drawing, _marks(pieces(text, findings, match.span(group)), drawing))
        except Exception:  # It has a dozen error types. TeX that it cannot read stays text.
            continue
        parts += [marked_html(pieces(text, findings, (cursor, match.start()))), drawn]
        cursor = match.end()
    return Markup("".join([*parts, marked_html(pieces(text, findings, (cursor, len(text))))]))
