"""Checks each theorem by simulation, and plots its bound against what is observed.

With --run, also says which assumptions hold on the scores of a real run.
"""

import argparse
import json
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from georeason_jax import InputError, geometry, theory
from georeason_jax.detectors.catalogue import THEORY

WIDTH, RANK = 12, 3
# Correct states are standard normal. First errors are shifted, and wider along three axes.
SHIFT = np.eye(WIDTH)[0]
SCALES = np.array([2.0, 2.0, 2.0] + [1.0] * (WIDTH - 3))
TRUE_MATRIX = np.outer(SHIFT, SHIFT) + np.diag(SCALES**2 - 1)


class Check(NamedTuple):
    """A claim that `observed` stands in `relation` to `claimed` at every x."""

    title: str
    x_label: str
    y_label: str
    x: ArrayLike
    observed: ArrayLike
    relation: Literal["equal to", "at most", "at least"]
    claimed: ArrayLike
    log: bool = False

    def holds(self) -> bool:
        excess = np.asarray(self.observed) - np.asarray(self.claimed)
        violation = {"equal to": abs(excess), "at most": excess, "at least": -excess}
        return bool(np.all(violation[self.relation] <= 1e-4))


def sample_classes(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    return rng.normal(size=(count, WIDTH)), SHIFT + SCALES * rng.normal(size=(count, WIDTH))


def point_to_cloud(rng: np.random.Generator) -> list[Check]:
    cloud, distances = sample_classes(rng, 500)[1], np.linspace(-4, 6, 11)
    points = np.outer(distances, SHIFT)
    pairs = geometry.transport_cost(points, cloud, lambda x, y: ((x - y) ** 2).sum())
    closed = geometry.transport_cost(points, cloud)
    labels = "Lemma A.1: closed form", "position of the point", "transport cost"
    return [Check(*labels, distances, pairs, "equal to", closed)]


def optimal_lens(rng: np.random.Generator) -> list[Check]:
    correct, wrong = sample_classes(rng, 500)
    lens = geometry.contrastive_lens(correct, wrong, rank=RANK)
    noises, direction = np.linspace(0, 1, 11), rng.normal(size=(WIDTH, RANK))
    bases = [np.linalg.qr(lens.basis + noise * direction)[0] for noise in noises]
    gaps = np.array([theory.transport_gap(basis, correct, wrong) for basis in bases])
    best = np.full(len(noises), lens.eigenvalues.sum())
    labels = "Theorem 3.1: no basis beats the lens", "noise added to the lens", "transport gap"
    return [Check(*labels, noises, gaps, "at most", best)]


def finite_samples(rng: np.random.Generator) -> list[Check]:
    spectrum, vectors = np.linalg.eigh(TRUE_MATRIX)
    ideal, eigengap = vectors[:, -RANK:], spectrum[-RANK] - spectrum[-RANK - 1]
    counts, rows = 100 * 2 ** np.arange(9), []
    for count in counts:
        # Unused rows get weight 0, so that every count shares one compiled shape.
        used, classes = np.arange(counts[-1]) < count, sample_classes(rng, counts[-1])
        correct, wrong = (geometry.Moments.of(states, used) for states in classes)
        matrix = np.asarray(geometry.contrastive_matrix(correct, wrong))
        basis = np.linalg.eigh(matrix)[1][:, -RANK:]
        lost = spectrum[-RANK:].sum() - theory.transport_gap_as_trace(basis, TRUE_MATRIX)
        rows.append([np.linalg.norm(matrix - TRUE_MATRIX, 2), lost, theory.sin_theta(ideal, basis)])
    errors, losses, sines = np.array(rows).T
    rate = theory.matrix_error_rate(SCALES.max(), np.linalg.norm(SHIFT), WIDTH, counts)
    claims = [
        ("Proposition A.3: Eq. 26", "gap lost", losses, theory.gap_loss_bound(errors, RANK)),
        ("Proposition A.3: Eq. 27", "sin theta", sines, theory.sin_theta_bound(errors, eigengap)),
        ("Eq. 28, with a constant of 1", "error of the matrix", errors, rate),
    ]
    return [
        Check(title, "samples in each class", y_label, counts, observed, "at most", bound, log=True)
        for title, y_label, observed, bound in claims
    ]


def localisation(rng: np.random.Generator) -> list[Check]:
    """Correct steps are standard normal, so Eq. 17 holds with nu = sqrt(2); no fit is needed."""
    traces, first_error, margins, rows = 4000, 5, np.linspace(2, 16, 15), []
    for gamma in margins:
        # A first error is normal about gamma + 2, and falls short of gamma with probability 0.023.
        constants = theory.LocalisationConstants(mu=0, nu=2**0.5, b=0, gamma=gamma, beta=0.023)
        scores = rng.normal(size=(traces, 10))
        scores[:, first_error] += gamma + 2
        found = theory.is_localised(scores, constants.threshold, np.full(traces, first_error))
        rows.append([np.mean(found), max(theory.localisation_bound(constants, first_error), 0)])
    observed, bound = np.array(rows).T
    labels = "Theorem 3.2: localisation", "margin, in standard deviations", "first errors found"
    return [Check(*labels, margins, observed, "at least", bound)]


def distillation(rng: np.random.Generator) -> list[Check]:
    teacher, noises, rows = rng.beta(0.2, 0.8, size=(4000, 6)), np.linspace(0, 0.15, 11), []
    margins = theory.teacher_margin(teacher, 0.5)
    for noise in noises:
        student = teacher + noise * rng.normal(size=teacher.shape)
        deviations = theory.student_deviation(teacher, student)
        tolerance = theory.best_tolerance(margins, deviations)
        differ = theory.decisions_differ(teacher, student, 0.5)
        rows.append([np.mean(differ), theory.disagreement_bound(margins, deviations, tolerance)])
    observed, bound = np.array(rows).T
    labels = "Proposition 3.3: distillation", "noise in the student", "decisions that differ"
    return [Check(*labels, noises, observed, "at most", bound)]


def plot(checks: list[Check], path: Path) -> None:
    figure = Figure(figsize=(14, 6.5), layout="constrained")
    *panels, key = figure.subplots(2, 4).ravel()
    for axes, check in zip(panels, checks, strict=True):
        axes.plot(check.x, check.claimed, color="tab:orange", label="the paper's bound or formula")
        axes.plot(check.x, check.observed, "o", color="tab:blue", label="observed in simulation")
        axes.set(title=check.title, xlabel=check.x_label, ylabel=check.y_label)
        axes.spines[["top", "right"]].set_visible(False)
        if check.log:
            axes.set(xscale="log", yscale="log")
    key.axis("off")
    key.legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def report_run(run: Path) -> None:
    path, metrics = run / "theory.npz", run / "metrics.json"
    if not path.is_file():
        if not metrics.is_file():
            raise InputError(f"{run} is not a finished run; give the --out of `georeason train`")
        tested = json.loads(metrics.read_text())["detectors"]
        lacking = ", ".join(name for name in THEORY if name not in tested) or path.name
        raise InputError(
            f"{run} lacks {lacking}. The theorems are about the paper's detectors: train with "
            f"`--detectors {' '.join(THEORY)}` on traces that mark their first wrong step, "
            "without --distil-from or --to-first-error"
        )
    with np.load(path) as saved:
        names = "transport", "teacher", "student", "threshold", "mask", "labels"
        findings = theory.check_assumptions(*(saved[name] for name in names))
    print(f"On {run}:")
    for name, value in findings.items():
        shown = ("yes" if value else "no") if isinstance(value, bool) else f"{value:.3g}"
        print(f"  {name.replace('_', ' '):<34}{shown}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs"), help="folder for the plot")
    parser.add_argument("--run", type=Path, help=f"a run that has {', '.join(THEORY)}")
    args = parser.parse_args()
    if args.run:
        try:
            report_run(args.run)
        except InputError as error:
            parser.error(str(error))

    rng = np.random.default_rng(0)
    simulations = point_to_cloud, optimal_lens, localisation, distillation, finite_samples
    checks = [check for simulate in simulations for check in simulate(rng)]
    for check in checks:
        print(f"{'holds' if check.holds() else 'FAILS'}  {check.title}")
    plot(checks, args.out / "theory_checks.png")
    print(f"Wrote {args.out / 'theory_checks.png'}")
    if not all(check.holds() for check in checks):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
