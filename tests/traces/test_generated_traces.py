import re
from random import Random

import numpy as np
import pytest

from georeason_jax import Label, Trace
from georeason_jax.traces import corrupt, from_text, generated_traces, read_traces, restyle

SUM = re.compile(r"(\d+) ([-+*/]) (\d+) = (\d+)")


def wrong_steps(trace):
    """Checks each sum, and that it starts from the result before it."""
    value, wrong = re.search(r"\d+", trace.prompt)[0], []
    for index, step in enumerate(trace.steps):
        left, sign, right, result = SUM.search(step).groups()
        assert left == value
        a, b = int(left), int(right)
        true = {"+": a + b, "-": a - b, "*": a * b, "/": a / b}[sign]
        if true != int(result):
            assert len(str(int(true))) == len(result)
            wrong.append(index)
        value = result
    return wrong


def test_labels_match_an_independent_check():
    for trace in generated_traces(500, seed=3):
        assert wrong_steps(trace) == ([] if trace.first_error is None else [trace.first_error])
        told = re.findall(r"\d+", trace.prompt)[1:]
        assert told == [m[3] for m in map(SUM.search, trace.steps) if m[2] in "+-"]


def test_a_misreading_has_true_sums_and_leaves_the_story_at_its_first_error():
    losses = "lose|give|sell|sold|school|sent|spend|bill|donate|run|neighbour|foul|steal|leak"
    losses += "|drain|garden|eat|burnt|cafe|leave|move|drop"
    scalings = {"doubl": "*2", "tripl": "*3", "hal(f|ved)": "/2", "third": "/3"}

    def move(sentence):
        if number := re.search(r"\d+", sentence):
            return ("-" if re.search(rf"\b({losses})", sentence) else "+") + number[0]
        return next(value for word, value in scalings.items() if re.search(word, sentence))

    for trace in generated_traces(400, seed=3, misread=1):
        told = map(move, trace.prompt.split(". ")[1:-1])
        done = [m[2] + m[3] for m in map(SUM.search, trace.steps)]
        differ = [i for i, (a, b) in enumerate(zip(told, done, strict=True)) if a != b]
        assert differ == ([] if trace.first_error is None else [trace.first_error])
        assert wrong_steps(trace) == []


@pytest.mark.parametrize("misread", [0, 1])
def test_shape_says_nothing_about_errors(misread):
    traces = generated_traces(4000, 1, misread)
    wrong = np.array([trace.first_error is not None for trace in traces])
    assert 0.47 < wrong.mean() < 0.53
    assert {len(trace.steps) for trace in traces} == set(range(2, 8))
    shapes = [(len(t.steps), len(t.prompt), np.mean([len(s) for s in t.steps])) for t in traces]
    for column in np.transpose(shapes):
        assert abs(np.corrcoef(column, wrong)[0, 1]) < 0.05


def test_the_default_set_is_seeded_and_varied():
    traces = read_traces(["generated"])
    assert traces[:20] == generated_traces(20)
    assert {trace.source for trace in traces} == {"generated"}
    assert len({trace.problem_key for trace in traces + generated_traces(seed=1)}) == 600


@pytest.mark.parametrize("make_rng", [Random, np.random.default_rng])
def test_corrupt_plants_exactly_one_error(make_rng):
    rng = make_rng(0)
    clean = [t for t in generated_traces(200) if t.first_error is None and "/" not in str(t.steps)]
    pairs = [(trace, bad) for trace in clean if (bad := corrupt(trace, rng))]
    assert len(pairs) > 0.9 * len(clean)
    for trace, bad in pairs:
        assert wrong_steps(bad) == [bad.first_error]
        assert bad.steps[: bad.first_error] == trace.steps[: bad.first_error]
        assert (bad.problem_key, bad.source) == (trace.problem_key, trace.source)
        assert bad.id != trace.id


def test_corrupt_follows_a_value_through_latex_units_and_the_response():
    form = (
        "Step 1: \\( 30 \\text{{ kg}} \\times \\frac{{80}}{{2}} = {0:,} \\).\n\n\n"
        "Step 2: {0:,} (rice) + 2 bags = ${1:,}$.\n\nSo \\boxed{{{1:,}}}."
    )
    trace = from_text("30, 80 and 2", form.format(1200, 1202), first_error=1)
    for seed in range(10):
        bad = corrupt(trace, Random(seed))
        value = int(re.search(r"= ([\d,]+)", bad.steps[0])[1].replace(",", ""))
        assert bad.first_error == 0
        assert value != 1200
        assert bad.response == form.format(value, value + 2)


@pytest.mark.parametrize(
    ("steps", "label"),
    [
        (["Let x = 5.", "Then 2x + 3 = 13."], None),
        (["2 + 2 = 5"], None),
        (["2 * 3 = 6 * 1"], None),
        (["8 - 4 = 4", "Take 4 of the 4."], None),
        (["2 + 3 = 5"], 0),
        (["2 + 3 = 5"], Label.UNKNOWN),
        (["2 + 3 = 5"], Label.SOMEWHERE),
    ],
)
def test_corrupt_declines_what_it_cannot_label(steps, label):
    assert corrupt(Trace("Use 8 and 4.", steps, label), Random(0)) is None


def test_restyle_adds_and_strips_prefixes():
    trace = Trace("Q", ["3.5 is half of 7.", "", "12 is next."], 2)
    styled = {restyle(trace, Random(seed)) for seed in range(40)}
    assert len(styled) == 6
    assert Trace("Q", ["Step 1: 3.5 is half of 7.", "", "Step 2: 12 is next."], 2) in styled
    assert {restyle(other, Random(0)) for other in styled} == {trace}
    titled = from_text("Q", "**Step 1: Add.** It is 5.\n\n\nStep 2: Stop.")
    assert restyle(titled, Random(0)).response == "**Add.** It is 5.\n\n\nStop."
