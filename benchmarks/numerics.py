"""Times the lens, the features and the bootstrap against NumPy, SciPy and scikit-learn.

Each case has a small and a large size. Cold time includes compiling; warm time is the best of the
calls after it. Every result is compared with its peer's, and the note says how close they are.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import scipy.linalg
from sklearn.metrics import roc_auc_score

from georeason_jax import geometry, metrics

Row = dict[str, Any]
RANK = 16


def rows(quick: bool) -> Iterator[Row]:
    """One row for each case and size; `quick` leaves out the large sizes."""
    yield lens_row(steps=5_000, width=576)
    yield features_row(traces=200, width=576)
    yield bootstrap_row(traces=100, draws=100 if quick else 1_000)
    if not quick:
        yield lens_row(steps=50_000, width=4_096)
        yield features_row(traces=10_000, width=576)
        yield bootstrap_row(traces=3_400, draws=1_000)


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - start, result


def compare(
    case: str,
    ours: Callable[[], Any],
    peer_name: str,
    peer: Callable[[], Any],
    note: Callable[[Any, Any], str],
) -> Row:
    def best(function: Callable[[], Any]) -> tuple[float, Any]:
        seconds, result = timed(function)
        repeats = min(20, int(3 / seconds))  # Long calls vary little.
        return min([seconds] + [timed(function)[0] for _ in range(repeats)]), result

    cold_seconds, result = timed(ours)
    seconds, (peer_seconds, expected) = best(ours)[0], best(peer)
    return {
        "case": case,
        "peer": peer_name,
        "peer_seconds": peer_seconds,
        "cold_seconds": cold_seconds,
        "seconds": seconds,
        "note": note(result, expected),
    }


def lens_row(steps: int, width: int) -> Row:
    """Variances fall as 1 / index. Wrong steps have a shift, and each variance changed a little."""
    rng = np.random.default_rng(0)
    scales = np.arange(1, width + 1, dtype=np.float32) ** -0.5
    states = rng.standard_normal((steps, width), np.float32)
    states *= scales
    correct, wrong = np.split(states, [steps * 3 // 4])
    wrong *= np.exp(0.2 * rng.standard_normal(width, np.float32))
    wrong += 0.2 * scales * rng.standard_normal(width, np.float32)
    copy_seconds, on_device = timed(lambda: jax.device_put((correct, wrong)))

    def peer() -> tuple[np.ndarray, np.ndarray]:
        shift = wrong.mean(axis=0) - correct.mean(axis=0)
        matrix = np.outer(shift, shift)
        for sign, part in ((1, wrong), (-1, correct)):
            centred = part - part.mean(axis=0)
            matrix += sign / len(part) * (centred.T @ centred)
        return matrix, scipy.linalg.eigh(matrix, subset_by_index=(width - RANK, width - 1))[0]

    def note(lens: geometry.Lens, expected: tuple[np.ndarray, np.ndarray]) -> str:
        (matrix, values), basis = expected, np.asarray(lens.basis)
        share = np.sum(basis * (matrix @ basis)) / values.sum()
        return (
            f"captures {share:.3%} of the top eigenvalues' sum; "
            f"copying the states to the device takes another {copy_seconds:.2f} s"
        )

    return compare(
        f"lens, {steps:,} steps, width {width:,}, rank {RANK}",
        lambda: geometry.contrastive_lens(on_device[0], on_device[1], rank=RANK),
        "NumPy covariance and SciPy's partial eigh, float32",
        peer,
        note,
    )


def ragged_lengths(rng: np.random.Generator, traces: int) -> np.ndarray:
    """About 8 steps a trace, with a long tail."""
    return np.clip(rng.lognormal(1.9, 0.45, traces).round().astype(int), 3, 32)


def numpy_features(states: np.ndarray, correct_steps: int, basis: np.ndarray) -> np.ndarray:
    """Eq. 3 and 5-7 for one trace with at least three correct steps."""
    centred = states - states[:correct_steps].mean(axis=0)
    z = centred / np.sqrt(np.mean(centred[:correct_steps] ** 2)) @ basis
    zero = np.zeros_like(z[:1])
    first = np.diff(z, axis=0, prepend=zero)
    second = np.diff(first, axis=0, prepend=zero)
    radius, velocity, acceleration = (np.linalg.norm(v, axis=1) for v in (z, first, second))
    median = np.median(radius[:correct_steps])
    relative = (radius - median) / (np.median(abs(radius[:correct_steps] - median)) + 1e-8)
    energy = np.convolve(velocity**2 + acceleration**2, np.ones(3))[: len(z)] / 3
    direction = first / velocity[:, None]
    persistence = np.concatenate([zero[:, 0], np.sum(direction[1:] * direction[:-1], axis=1)])
    return np.column_stack([z, radius, relative, velocity, acceleration, energy, persistence])


def features_row(traces: int, width: int) -> Row:
    rng = np.random.default_rng(0)
    lengths = ragged_lengths(rng, traces)
    correct_steps = rng.integers(3, lengths + 1)
    states = [rng.standard_normal((length, width), np.float32) for length in lengths]
    basis = np.linalg.qr(rng.standard_normal((width, RANK), np.float32))[0]

    # Batches of up to 64 traces, each padded to a multiple of four steps.
    padded_lengths, batches, members = -(-lengths // 4) * 4, [], []
    for steps in np.unique(padded_lengths):
        group = np.flatnonzero(padded_lengths == steps)
        for chosen in np.split(group, range(64, len(group), 64)):
            batch, reference = np.zeros((64, steps, width), np.float32), np.zeros((64, steps), bool)
            for row, trace in enumerate(chosen):
                batch[row, : lengths[trace]] = states[trace]
                reference[row, : correct_steps[trace]] = True
            batches.append(jax.device_put((batch, reference)))
            members.append(chosen)

    @jax.jit
    @jax.vmap
    def features(states: jax.Array, reference: jax.Array) -> jax.Array:
        z = geometry.project(states, reference, basis)
        return geometry.transition_features(z, reference)

    def note(results: list[jax.Array], expected: list[np.ndarray]) -> str:
        errors = [
            np.max(abs(row[: lengths[trace]] - expected[trace]) / (1 + abs(expected[trace])))
            for chosen, result in zip(members, results, strict=True)
            for trace, row in zip(chosen, np.asarray(result), strict=False)
        ]
        return f"median relative error {np.median(errors):.0e}; padding into batches is not timed"

    return compare(
        f"normalisation and features, {traces:,} traces, width {width:,}",
        lambda: [features(*batch) for batch in batches],
        "a NumPy loop over traces",
        lambda: [numpy_features(s, c, basis) for s, c in zip(states, correct_steps, strict=True)],
        note,
    )


def bootstrap_row(traces: int, draws: int) -> Row:
    rng = np.random.default_rng(0)
    lengths = ragged_lengths(rng, traces)
    labels = np.where(rng.random(traces) < 0.6, rng.integers(lengths), -1)
    wrong, owners = metrics.step_labels(lengths, labels), np.repeat(np.arange(traces), lengths)
    values = wrong + rng.normal(size=len(wrong))
    scores = metrics.Scores(values, values, lengths)
    fold = scores, metrics.decide(scores, 1.5), labels, np.arange(traces)
    early = ~wrong | (np.concatenate([np.arange(n) for n in lengths]) == labels[owners])
    rankings = [
        (wrong, values, owners),
        (wrong[early], values[early], owners[early]),
        (labels >= 0, scores.peaks(), np.arange(traces)),
    ]

    def peer() -> np.ndarray:
        aurocs = []
        for _ in range(draws):
            counts = np.bincount(rng.integers(traces, size=traces), minlength=traces)
            aurocs.append([roc_auc_score(y, s, sample_weight=counts[o]) for y, s, o in rankings])
        return np.percentile(aurocs, [2.5, 97.5], axis=0)

    def note(result: dict[str, tuple[float, float]], expected: np.ndarray) -> str:
        ours = np.transpose([result[n] for n in ("auroc", "auroc_to_first_error", "trace_auroc")])
        return f"interval ends within {abs(ours - expected).max():.3f}, from different draws"

    return compare(
        f"bootstrap, {traces:,} traces, {draws:,} draws",
        lambda: metrics.intervals([fold], draws),
        "scikit-learn in a loop, the three AUROCs only",
        peer,
        note,
    )
