"""Cuts prose, Markdown and TeX into the tokens of arithmetic, keeping character offsets."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

# A `stop` ends an expression. An `other` is notation that is not understood, such as a variable,
# so that no expression beside it is complete.
Kind = Literal[
    "number", "sign", "function", "open", "close", "factorial", "equals", "word", "stop", "other"
]


class Token(NamedTuple):
    kind: Kind
    text: str  # In one spelling: `*` for every sign of multiplication.
    start: int
    stop: int
    in_tex: bool


# A closing dollar follows no space and precedes no digit, which tells maths from two prices.
MATHS = re.compile(
    r"\$\$[^$]++\$\$|(?<!\\)\\\[(?:(?!(?<!\\)\\[][]).)*+\\\]|\\\((?:(?!\\[()]).)*+\\\)"
    r"|(?<!\\)\$(?=\S)(?:\\\$|[^$\n])++(?<=\S)(?<![-+*/=(])\$(?![\d.]?\d)"
    r"|\\begin\{(?:align|eqnarray|equation|gather)(?:(?!\\(?:begin|end)\{[aeg]).)*+"
    r"(?:\\end\{\w+\*?\})?",
    re.DOTALL,
)
_TOKEN = re.compile(
    r"""[^\S\n]*+ (?:
      # Times, ratios, decimal commas and dates.
      (?P<unclear> \d++ (?: :\d | [ ]:[ ]?\d | ,(?!\d{3}(?!\d))\d | [./]\d\d?[./]\d{4} ) \d*+ )
    | (?P<number>
        (?: \d++[ ]\d\d?/\d++ (?![.,]?\d) | (?:\d++[ ]?)? [¼-¾⅓-⅞]
          | (?: \d{1,3} (?: (?:,|\{,\}|,\\![ ]?|\\,) \d{3}(?!\d) )++ | \d++ | (?<![\w.])(?=\.\d) )
            (?: \.\d++ (?:\.\.\.|…|\\l?dots)? )? (?: [eE][-+]?\d\d?(?!\d) )? )
        (?: [ ]?\\?% | [ ]per[ ]?cent\b )?
        | \\pi(?![a-zA-Z]) | π | \\[dt]?frac[ ]?\d\d )
      # Calculator notes, currency, delimiters, spacing and emphasis.
    | (?P<skip> <<[^<>\n]*+>> | \\\$ | \$(?!\$) | [€£¥₹&~] | \\[(),;:!\ ]
        | (?<![\d)])(?<![\d)][ ])\*\* | \*\*(?![ ]?[-\d(]) | (?<=[ ])\*\*(?=\S)
        | \\(?:left|right|[bB]igg?[lr]?|displaystyle|boxed|mathbf)(?![a-zA-Z]) )
    | (?P<line> \n (?P<bullet> [ ]*+ (?: [-*•] | \d{1,2}[.)] ) [ ] )? | \\\\ )
    | (?P<display> \\[][] | \$\$
        | \\(?:begin|end)\{(?:align|eqnarray|equation|gather|split)\w*\*?\} )
    | (?P<stop> ```(?:[^`]|`(?!``))*+(?:```)? | `[^`\n]*+`
        | [.?](?![.\d]) | [,;:<>≤≥≠→⇒—。\uff0c\uff1a"“”•\#] | (?<=[ ])!= | (?<=[a-z])! | [-=]>
        | [\u2600-\u2794\ufe0f\U0001f300-\U0001faff]  # Emoji.
        | \\(?:q?quad|implies|[Rr]ightarrow|Longrightarrow|[lg]eq?|neq?|therefore)(?![a-zA-Z]) )
    | (?P<equals> = | ≈ | \\approx | (?:equals|is[ ]equal[ ]to|is) (?=[ ][-$\\(]*+\d) )
    | (?P<sign> \*\* | [-+*\u2212\u2013\u00d7·⋅÷] | \^(?![ ]?\{?\\circ) | /(?![a-zA-Z]{2})
        | \\(?:times|cdot|div|b?mod)(?![a-zA-Z])
        | (?<=\d)x(?=\$?\d) | (?<=[ ])[xX](?=[ ](?:\.?\d|\\?[($€£]))
        | (?:times|plus|minus|mod|(?:divided|multiplied)[ ]by) (?=[ ][$\\(]*+\d) )
    | (?P<function> \\(?:[dtc]?frac|[dt]?binom|sqrt)(?![a-zA-Z]) | √ | sqrt(?=\() )
    | (?P<open> [(\[{] | \\l(?:floor|ceil) )
    | (?P<close> [)\]}] | \\r(?:floor|ceil) )
    | (?P<factorial> !(?!!) )
    | (?P<power> [²³] )
    | (?P<word> \\(?:text(?:rm|bf|it)?|mathrm|mbox)\{[^{}\d=]*+\} (?:\^[23]|\^\{[23]\})?
        | \^[ ]?(?:\\circ|\{\\circ\}) | °[CF]?
        | /?[^\W\d_²³]++ (?:[-'\u2019/][^\W\d_²³]++){0,4}+ (?:\^[23](?!\d)|[²³])? (?![\w(]) )
    | (?P<other> \\[a-zA-Z]++ | [^\W\d]\w*+ | !++ | \.++ | \\?. ) )""",
    re.VERBOSE,
)
_SPELLINGS = {
    spelling: names.split(",")[0]
    for names in [
        "*,x,X,\u00d7,·,⋅,\\times,\\cdot,times,multiplied by",
        "÷,\\div,divided by",
        "-,\u2212,\u2013,minus",
        "+,plus",
        "**,^",
        "%,mod,\\mod,\\bmod",
        "=,equals,is equal to",
        "≈,\\approx",
        "frac,\\frac,\\dfrac,\\tfrac,\\cfrac",
        "binom,\\binom,\\dbinom,\\tbinom",
        "sqrt,\\sqrt,√",
    ]
    for spelling in names.split(",")
}
_LINE, _DISPLAY = "\n", "\n\n"
UNSURE_BREAK = "\n-"  # Before a minus, which may start an expression or go on with the last one.
_SHORT_WORD = re.compile(
    r"/?(?:[cmk]?m|[mk]?g|m?[lL]|s|h|hr|ft|in|mi|yd|lb|oz|sq|is|of|to|so|be|by|at|as|or|on|if|we|he"
    r"|it|up|no|us|do|my|me|an|am|pm|°.?)(?:\^?[23²³])?",
    re.IGNORECASE,
)
_NEXT_WORD = re.compile(r" [^\W\d_]{2}")
_ROW = re.compile(r" *\|(?:[ :-]|[^|\\]*+\|(?! ?[-+=<>\\])).*\|\s*+")  # Not |x| + 1 = |y|.
_WORKING = re.compile(r"calculat|comput|expression|working|formula|operation", re.IGNORECASE)
_RESULT = re.compile(r"\W*(?:result|value|answer|(?:sub)?total|amount|cost)\b", re.IGNORECASE)


def _without_tables(text: str) -> str:
    """A copy in which a table's cells are clauses, and a result equals the working to its left."""
    lines, header = [], None
    for line in text.split("\n"):
        if _ROW.fullmatch(line):
            cells = line.split("|")
            header = header or cells
            marks = [
                "=" if _WORKING.search(left) and _RESULT.match(right) else ";"
                for left, right in pairwise(header)
            ]
            marks = marks if len(cells) == len(header) else [";"] * (len(cells) - 1)
            line = "".join(map(str.__add__, cells, [*marks, ""]))
        else:
            header = None
        lines.append(line)
    return "\n".join(lines)


def _is_word(text: str, match: re.Match[str], in_tex: bool) -> bool:
    """As opposed to a variable, or a product of some."""
    word, start = match["word"], match.start("word")
    if word[0] in "\\^°":
        return True
    is_attached = text[start - 1].isdigit() and word[0] != "/"
    if word in ("a", "A", "I"):
        return not in_tex and not is_attached and bool(_NEXT_WORD.match(text, match.end()))
    if in_tex or (is_attached and (len(word) == 1 or not _SHORT_WORD.fullmatch(word))):
        return False
    return len(word.rstrip("^23²³")) > 2 or bool(_SHORT_WORD.fullmatch(word))


def _scan(text: str) -> Iterator[Token]:
    text = "\n" + (_without_tables(text) if "|" in text else text)  # So a first bullet is one.
    formulas = MATHS.finditer(text)
    formula = next(formulas, None)
    for match in _TOKEN.finditer(text.rstrip()):
        name = match.lastgroup or "other"
        if name == "skip":
            continue
        start, stop = match.span(name)
        while formula and formula.end() <= start:
            formula = next(formulas, None)
        in_tex = formula is not None and formula.start() <= start
        kind, written = name, match[name]
        if name == "line":
            bullet = (match["bullet"] or "").strip()
            kind, written = "stop", "•" if bullet else _LINE
            if in_tex and bullet in ("-", "*"):
                yield Token("stop", _LINE, start - 1, start - 1, in_tex)
                kind, written, start = "sign", bullet, stop - 2
        elif name == "display":
            kind, written = "stop", _DISPLAY
        elif name == "power":
            yield Token("sign", "**", start - 1, start - 1, in_tex)
            kind, written = "number", "2" if written == "²" else "3"
        elif name == "unclear" or (name == "word" and not _is_word(text, match, in_tex)):
            kind = "other"
        elif name in ("sign", "function", "equals"):
            is_variable = in_tex and written in "xX"
            kind, written = "other" if is_variable else name, _SPELLINGS.get(written, written)
        yield Token(kind, written, start - 1, stop - 1, in_tex)  # type: ignore[arg-type]


def tokenise(text: str) -> list[Token]:
    """The text's tokens. A line break next to a sign is dropped, since the expression goes on."""
    tokens: list[Token] = []
    line_break = None
    for token in _scan(text):
        if token.text in (_LINE, _DISPLAY):
            line_break = line_break if line_break and line_break.text == _DISPLAY else token
            continue
        if line_break and tokens and tokens[-1].kind not in ("sign", "equals"):
            if token.text == "-" and token.in_tex and line_break.text == _LINE:
                tokens.append(line_break._replace(text=UNSURE_BREAK))
            elif token.text == "-" or token.kind not in ("sign", "equals"):
                tokens.append(line_break)
        line_break = None
        tokens.append(token)
    return tokens
