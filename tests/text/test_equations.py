import time
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from georeason_jax.text.equations import check_equations


def verdicts(step):
    return [equation.holds for equation in check_equations(step)]


@pytest.mark.parametrize(
    ("form", "right", "wrong"),
    [
        ("She has 72 - 25 = @ left.", "47", "57"),
        ("- 3 + 4 = @", "7", "1"),
        ("-3 × (−4) = @", "12", "-12"),
        ("2) 6 x 7 = @", "42", "48"),
        ("So 84 ÷ 7 = @!  Done.", "12", "13"),
        ("It costs $1,250.50 + $49.50 = $@.", "1,300", "1,200"),
        ("**Total:** 8 * £12 = **£@**", "96", "86"),
        ("3 boxes * 4 eggs = @ eggs in all", "12", "14"),
        ("5 (apples) + 3 (apples) = @ apples", "8", "9"),
        ("6 hours x $15/hour = $@", "90", "80"),
        ("5 m × 3 m = @ m²", "15", "18"),
        ("He needs 3*4=<<3*4=12>>@ pens", "12", "13"),
        ("20% of 50 = @", "10", "12"),
        ("3/4 of 80 = @", "60", "50"),
        ("9 / 36 = @%", "25", "30"),
        ("2 1/2 + 1 1/4 = @", "3 3/4", "3 1/2"),
        ("6 ÷ 1/2 = @", "12", "3"),
        ("2 + 3 * 4 = @", "14", "20"),
        ("2**10 = @", "1024", "1042"),
        ("3² + √16 = @", "13", "11"),
        ("7 times 8 equals @.", "56", "54"),
        ("So 13 * 3 is @.", "39", "36"),
        ("17 mod 5 = @", "2", "3"),
        ("10 / 3 = @", "3.33", "3.43"),
        ("2 / 3 = @", "0.66", "0.68"),
        ("1 / 3 = @", "0.333...", "0.313..."),
        ("100 / 7 ≈ @", "14", "17"),
        ("If he buys 3, he pays 3 * 4 = @ dollars.", "12", "13"),
        ("2/3 + 1/3 = @/2", "2", "1"),
        ("So x = 2(3) + 1 = @.", "7", "8"),
        (r"$\frac{1}{2} + \frac13 = \frac{@}{6}$", "5", "2"),
        (r"\( 2\frac{1}{3} \cdot 3 = \boxed{@} \)", "7", "2"),
        (r"$\sqrt{50} = @\sqrt{2}$", "5", "25"),
        (r"$\sqrt[3]{27} + 4^{1/2} = @$", "5", "11"),
        (r"$\binom{6}{2} \times 3! = @$", "90", "45"),
        (r"$\left\lfloor \frac{100}{7} \right\rfloor = @$", "14", "15"),
        (r"$2\pi \cdot 3 = @\pi$", "6", "5"),
        (r"$360 = 2^@ \cdot 3^2 \cdot 5$", "3", "2"),
        (r"\[ 180^\circ - 65^\circ = @^\circ \]", "115", "125"),
        (r"$1{,}200 \text{ kg} \div 4 = @ \text{ kg}$", "300", "400"),
        (r"$(3 \times 10^8)(2 \times 10^{-3}) = 6 \times 10^{@}$", "5", "11"),
        (
            "\\begin{align*}\ny &= 4 \\cdot 5 \\\\\n&= @\n\\end{align*}",
            "20",
            "25",
        ),
        ("\\[\n10 + 5\n+ 2 = @\n\\]", "17", "7"),
        ("| Item | Note |\n|---|---|\n| pens | 3 × 4 = @ |", "12", "15"),
        ("| Item | Calculation | Result |\n|---|---|---|\n| pens | 3 × $4 | $@ |", "12", "15"),
    ],
)
def test_a_right_result_holds_and_a_wrong_one_does_not(form, right, wrong):
    assert verdicts(form.replace("@", right)) == [True]
    assert verdicts(form.replace("@", wrong)) == [False]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("2 * (3 + 4) = 2 * 7 = 15", [True, False]),
        ("3 + 4 = 7 * 2 = 14", [True, True]),
        ("3 + 4 = 8 * 2 = 16", [False, True]),
        ("7 * 10 = 70 and 7 * 6 = 44.", [True, False]),
        ("17 ÷ 5 = 3 remainder 2", [True]),
        ("1 + 1 = 2\n2 + 2 = 5\n-1 + 4 = 3", [True, False, True]),
    ],
)
def test_chains_and_neighbours(step, expected):
    assert verdicts(step) == expected


@pytest.mark.parametrize(
    "step",
    [
        # Rounding.
        "50 / 8 = 7 vans",
        "7 / 2 = 3",
        "3.14 * 2500 = 7854",
        "0.33 * 90 = 30",
        "48 * 21 ≈ 1000",
        "123456 * 789 = 97,400,000",
        # Units and percentages.
        "2 * 30 = 1 hour",
        "1 hour + 20 minutes = 80 minutes",
        "90 + 60 = 2 hours 30 minutes",
        "3 ft * 2 = 72 inches",
        "5 * 20 cents = $1",
        "2 dozen + 3 = 27",
        "500,000 * 4 = 2 million",
        "250 * 8 = 2k",
        "2 nickels + 3 dimes = 40 cents",
        "2 adults + 3 children = 31",
        "15 / 60 * 100 = 25%",
        "80 + 10% = 88",
        "So 2/3 = 40 pupils.",
        "350° + 20° = 10°",
        "3 / 2 = 1 and 1/2",
        # Other arithmetics.
        r"$7 \cdot 8 = 1 \pmod{5}$",
        "Working modulo 7, 3 * 5 = 1.",
        "The last digit of 7^2 = 9.",
        "The remainder of 17 / 5 is 2.",
        "In base 8, 7 + 5 = 14.",
        "$101_2 + 1_2 = 110_2$",
        "In binary, 1 + 1 = 10.",
        "9:45 + 30 = 10:15",
        "11 + 3 = 2 pm",
        "1,5 + 2 = 3,5",
        "6/2(3) = 1",
        # Code.
        "```python\nassert 2 + 2 == 5\nx = 1 + 1 = 3\n```",
        "Then `7 / 2 = 5` is run.",
        "total += 2 * 3 == 7",
        # Only a part is numeric.
        "x + 3 + 4 = 10",
        "2x + 3 = 11",
        "3 x + 4 = 10",
        "3 + 4 = 2y",
        r"$\sin 30 + 1 = 1.5$",
        r"$\log_2 8 + 1 = 4$",
        "f(2 + 1) = 10",
        "|x - 4| - 10 + 10 = 2 + |y|",
        "1 + 2 + ... + 9 + 10 = 55",
        "Half of 10 + 2 = 7",
        "3 bags of 4 + 2 = 14",
        "The price - 3 + 1 = 10",
        "Day 2 = 3 + 4",
        r"\[ a\left(2 + \frac{1}{2}\right) = 10 \]",
        r"Subtract. - \(9 - 2 = 7\)",
        r"\( 1/4 < x < 1/2 \approx 0.25 < x < 0.5 \)",
        "9 - 2 is 3 more than 4.",
        "The number of divisors of 2^3 is 4.",
        # Not asserted.
        "Suppose that 2 + 2 = 5.",
        "If 3 * 4 = 13, the rule would break.",
        "Is 6 * 7 = 48?",
        "That gives 2(3) + 1 = 8, which is false.",
        "Then $1 + 1 = 3$, a contradiction.",
        "6 * 7 = 48. Wait, that is not right.",
        'He wrote "6 * 7 = 48".',
        r"$2 + 2 \neq 5$ and 2 + 2 != 5",
        # Undefined or too large.
        "1 / 0 = 5",
        "10^10^10 = 5",
        "99999999! = 5",
        "(" * 500 + "1" + ")" * 500 + " + 1 = 3",
        "9" * 5000 + " + 1 = 3",
        "__import__('os').getpid() + 1 = 3",
    ],
    ids=lambda step: step[:40],
)
def test_no_alarm(step):
    assert False not in verdicts(step)


@pytest.mark.parametrize(
    ("step", "words", "reason"),
    [
        ("She has 72 - 25 = 57 left.", "72 - 25 = 57", "72 - 25 is 47, not 57"),
        ("Pay $4 * 2.5 = $11.", "$4 * 2.5 = $11", "$4 * 2.5 is 10, not $11"),
        ("😀 1/2 + 1/3 = 2/5", "1/2 + 1/3 = 2/5", "1/2 + 1/3 is 5/6, not 2/5"),
        ("So $50 = 2^3 * 5$.", "50 = 2^3 * 5", "2^3 * 5 is 40, not 50"),
        ("10 / 7 = 1.6", "10 / 7 = 1.6", "10 / 7 is about 1.42857, not 1.6"),
        ("9 / 36 = 30%", "9 / 36 = 30%", "9 / 36 is 25%, not 30%"),
        ("x = 3 * 5 = 10 + 4", "3 * 5 = 10 + 4", "3 * 5 is 15, but 10 + 4 is 14"),
    ],
)
def test_a_false_equation_has_its_characters_and_a_reason(step, words, reason):
    [equation] = check_equations(step)
    assert (step[slice(*equation.span)], equation.reason) == (words, reason)


def _join(parts):
    (a, tex_a, x), sign, (b, tex_b, y) = parts
    if sign == "/" and y:
        return f"({a} ÷ {b})", rf"\frac{{{tex_a}}}{{{tex_b}}}", x / y
    if sign == "*":
        return f"({a} x {b})", rf"\left({tex_a} \cdot {tex_b}\right)", x * y
    return f"({a} - {b})", f"({tex_a} - {tex_b})", x - y


NUMBERS = st.integers(1, 5000).map(lambda n: (f"{n:,}", str(n), Fraction(n)))
TREES = st.recursive(
    NUMBERS, lambda tree: st.tuples(tree, st.sampled_from("-*/"), tree).map(_join), max_leaves=6
)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(st.tuples(TREES, st.sampled_from("-*/"), TREES).map(_join))
def test_random_expressions_agree_with_fractions(tree):
    plain, tex, value = tree
    wrong = 3 * abs(value.numerator) + 10_001
    for step in (f"So {plain} = @.", rf"\[ {tex} = @ \]"):
        assert verdicts(step.replace("@", str(value))) == [True]
        assert verdicts(step.replace("@", str(wrong))) == [False]


PIECES = r"1 0 2.5 30% ½ + - * / ^ = = = ≈ ( ) { } [ ] ! ² √ \frac \sqrt \binom \pi $ | of kg x mod"


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*PIECES.split(), " ", "\n"]), max_size=14).map("".join))
def test_any_text_gives_spans_inside_it(step):
    assert all(0 <= each.span[0] < each.span[1] <= len(step) for each in check_equations(step))


@pytest.mark.parametrize("piece", ["1+", "1 ", "(", "$", "\\[", "a-", "1,", "| ", " ", "`", "= "])
def test_long_junk_takes_little_time(piece):
    start = time.process_time()
    assert verdicts(f"1 + 1 = 3. {piece * (30_000 // len(piece))}a( = b") == [False]
    assert time.process_time() - start < 1
