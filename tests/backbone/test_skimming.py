from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax

from georeason_jax import Backbone, InputError, Trace
from georeason_jax.backbone.attention import plan_tiles
from georeason_jax.backbone.decoder import normalise, run_block
from georeason_jax.backbone.stream import Reader
from georeason_jax.readouts import Expected, Numbers
from georeason_jax.traces import generated_traces

TRACES = generated_traces(4)
TRACES += [Trace(TRACES[0].prompt, [TRACES[0].steps[0], "7 is next."])]
EXPECTED = Expected(after=1)
COLUMNS = [EXPECTED, Numbers(after=1), "branch@1"]


@pytest.fixture(scope="module")
def backbone(tiny_model):
    return Backbone.load(tiny_model, layout="review")


def by_hand(backbone, trace):
    """Block 1 on the whole trace, and the others on a list of its kept tokens."""
    [(tokens, spans)], weights = backbone.encode([trace]), backbone.jax_engine.weights[0]
    numbers = backbone.encoder.numbers
    written = [i for i in range(spans[1, 0], len(tokens)) if tokens[i] in numbers]
    kept = {0, *np.flatnonzero(np.isin(tokens, numbers)), *(spans[1:, 0] - 1)}
    kept = np.array(sorted(kept | {i - 1 for i in written}))

    def run(blocks, places, hidden=None):
        padded = np.resize(places, 512).astype(np.int32)
        first, turns = weights.embed(tokens[padded], padded)
        hidden = first if hidden is None else hidden[padded]
        tiles = plan_tiles(np.full(512, 512, np.int32), padded, 512)
        for index in blocks:
            hidden = run_block(weights.architecture, weights.block(index), hidden, turns, tiles)[0]
        return hidden

    hidden = run([1, 2], kept, run([0], np.arange(len(tokens))))
    norm, head = weights.head_rows(numbers)
    logs = log_softmax(normalise(weights.architecture, norm, hidden) @ head.weight.T, axis=1)
    rows = np.zeros((len(tokens), 2))
    for i in written:
        own = logs[np.searchsorted(kept, i - 1)]
        liked = int(backbone.encoder.tokenizer.decode([numbers[own.argmax()]]))
        rows[i] = -own[np.searchsorted(numbers, tokens[i])], liked
    return rows[spans[1, 0] :]


@pytest.mark.parametrize("rows", [None, 2])
def test_a_pack_equals_each_trace_s_kept_tokens_run_alone(backbone, monkeypatch, rows):
    monkeypatch.setattr(backbone, "pack_rows", rows)  # An accelerator hides what a CPU leaves out.
    for trace, columns in zip(TRACES, backbone.extract(TRACES, COLUMNS), strict=True):
        np.testing.assert_allclose(columns[EXPECTED.key][1:], by_hand(backbone, trace), atol=1e-3)


def test_a_stream_skims_as_a_pack_does(backbone):
    [(tokens, spans)], reader = backbone.encode(TRACES[:1]), Reader(backbone, COLUMNS)
    rows = [reader.read(tokens[:stop], start)[EXPECTED.key] for start, stop in spans[1:]]
    np.testing.assert_allclose(np.vstack(rows), by_hand(backbone, TRACES[0]), atol=1e-3)


def test_readouts_of_the_whole_depth_are_not_skimmed(backbone):
    deep = ["numbers", "mean@3"]
    [alone], [mixed] = (backbone.extract(TRACES[:1], [*deep, *more]) for more in ([], COLUMNS))
    for name in deep:
        np.testing.assert_allclose(mixed[name], alone[name], atol=1e-4)
    assert np.abs(mixed["numbers"] - mixed[Numbers(after=1).key]).max() > 0.01
    with pytest.raises(InputError, match="`after` must be"):
        backbone.extract(TRACES[:1], [replace(EXPECTED, after=3)])
