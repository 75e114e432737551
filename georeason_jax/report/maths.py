"""Users' text as safe HTML, with its TeX as MathML, which browsers draw without scripts."""

import re
from html import unescape
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element
from markupsafe import Markup, escape

from georeason_jax.text.steps import is_prices

# A lone dollar opens maths only if it hugs its content, so that "$5 and $6" stays text.
# Code matches first, to be passed over.
_MATHS = re.compile(
    r"(?P<code>```.{1,5000}?```|`[^`\n]{1,300}`)"
    r"|\$\$(?P<a>.{1,2000}?)\$\$|\\\[(?P<b>.{1,2000}?)\\\]|\\\((?P<c>.{1,500}?)\\\)"
    r"|(?<![\\\w])\$(?P<d>[^\s$](?:[^$\n]{0,300}[^\s$\\])?)\$(?!\d)",
    re.DOTALL,
)
_ATTRIBUTES = {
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


def _serialise(element: Element) -> str:
    """Writes only known tags and attributes, and escapes all text."""
    tag = element.tag if _TAGS.fullmatch(element.tag) else "mrow"
    attributes = "".join(f' {k}="{escape(v)}"' for k, v in element.items() if k in _ATTRIBUTES)
    content = str(escape(unescape(element.text or ""))) + "".join(map(_serialise, element))
    return f"<{tag}{attributes}>{content}</{tag}>"


def with_maths(text: str) -> Markup:
    parts, cursor = [], 0
    for match in _MATHS.finditer(text):
        tex = match[match.lastgroup or 0]
        if match.lastgroup == "code" or (match.lastgroup == "d" and is_prices(tex)):
            continue
        display = "block" if match.lastgroup in ("a", "b") else "inline"
        # The converter would expand macros, drop what follows a percent sign, and guess at braces.
        if re.search(r"\\(def|(re)?new\w+)|(?<!\\)%", tex) or tex.count("{") != tex.count("}"):
            continue
        try:
            drawn = _serialise(convert_to_element(tex, display=display))
        except Exception:  # It has a dozen error types. TeX that it cannot read stays text.
            continue
        parts += [escape(text[cursor : match.start()]), Markup(drawn)]
        cursor = match.end()
    return Markup("").join([*parts, escape(text[cursor:])])
