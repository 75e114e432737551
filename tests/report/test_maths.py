import re
from xml.etree.ElementTree import fromstring

import pytest

from georeason_jax.core.result import Finding
from georeason_jax.report.maths import with_maths


@pytest.mark.parametrize(
    "text",
    [
        "It costs $5 and $6.",
        "$5, so 2 cost 10$",
        "Run `cd $A/$B`.",
        r"$\frac{1$",
        "$50% of x$",
        "a < b & c",
    ],
)
def test_what_is_not_maths_stays_as_it_is(text):
    assert with_maths(text).unescape() == text


@pytest.mark.parametrize("tex", ["2x + 1", "2ab", r"5 \times 3 \text{ jars}", "2^{ab}", "ab + 1"])
def test_maths_that_starts_like_a_price_is_drawn(tex):
    assert with_maths(f"${tex}$").startswith("<math")


def test_tex_cannot_carry_markup():
    html = with_maths(r"$\text{<img src=x>} \href{javascript:x}{y} \style{color:red}{z}$")
    assert "<math" in html
    assert not any(part in html for part in ("<img", "href", "style="))


def marking(text, start, stop):
    return with_maths(text, [Finding(0, (start, stop), 0.9, "arithmetic", "")])


@pytest.mark.parametrize(
    ("text", "words", "symbols"),
    [
        (r"So $72 - 25 = 57$.", "57", "57"),
        (r"$\frac{1}{2} + x^2 = \frac{3}{4}$", r"2 = \frac{3", "2=3"),
        (r"$$\begin{aligned} a &= 11 \\ 2x &= 4 \end{aligned}$$", "x &= 4", "x=4"),
        (r"Take $2 + x = 7$ jars now", "7$ jars", "7 jars"),
        (r"$2 \times 3$", "mes", "2×3"),  # Half of a command marks the whole formula.
    ],
)
def test_a_finding_marks_its_own_symbols(text, words, symbols):
    html = marking(text, text.index(words), text.index(words) + len(words))
    marked = fromstring(f"<p>{html}</p>").iterfind(".//*[@class='wrong']")
    assert "".join(part for element in marked for part in element.itertext()) == symbols


def test_no_span_changes_the_drawing_or_goes_unmarked():
    text = r"a<b $\left(\frac12\right)^{x_1} \text{ of } \sqrt[3]{8} \\ 15$ z"
    for start in range(len(text)):
        for stop in range(start + 1, len(text) + 1, 5):
            html = str(marking(text, start, stop))
            assert re.sub(r' class="wrong" style="[^"]*"|</?mark[^>]*>', "", html) == with_maths(
                text
            )
            assert "wrong" in html or text[start:stop] == "$"


@pytest.mark.parametrize(
    "tex",
    [
        r"a = 11 \\ 2x = 4",
        r"\boxed{a = 11 \\ 2x = 4}",
        r"\begin{aligned} a &= 11 \\[2pt] 2x &= 4 \end{aligned}",
        r"\begin{alignedat}{2} a &= 11 \\ 2x &= 4 \end{alignedat}",
        r"\begin{gathered} a = 11 \\ 2x = 4 \end{gathered}",
        r"\begin{align*} a &= 11 \\ 2x &= 4 \end{align*}",
    ],
)
def test_lines_stay_apart(tex):
    lines = fromstring(with_maths(f"$${tex}$$")).iter("mtr")
    assert ["".join(line.itertext()) for line in lines] == ["a=11", "2x=4"]
