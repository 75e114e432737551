"""Which of the theorems' assumptions hold on a detector's real scores."""

import numpy as np
from jax.typing import ArrayLike

from georeason_jax.theory import distillation, localisation


def check_assumptions(
    transport_scores: ArrayLike,
    teacher_scores: ArrayLike,
    student_scores: ArrayLike,
    threshold: float,
    mask: ArrayLike,
    labels: ArrayLike,
) -> dict[str, float | bool]:
    """Measures Theorem 3.2 and Proposition 3.3 on a set of traces. Runs on the host.

    Args:
        transport_scores: `(traces, steps)`, Eq. 14.
        teacher_scores: `(traces, steps)`.
        student_scores: `(traces, steps)`.
        threshold: The one threshold of the teacher and the student.
        mask: `(traces, steps)`, true at real steps.
        labels: `(traces,)`, each a step index or a `Label`.

    Returns:
        Finite numbers and verdicts, ready for JSON. An assumption "holds" when most traces meet
        it, and a bound is "informative" when it is not the trivial 0 or 1. The constants are
        fitted to these scores, so the bounds themselves are always met.
    """
    return {
        **_localisation(np.asarray(transport_scores), np.asarray(mask), np.asarray(labels)),
        **_distillation(teacher_scores, student_scores, threshold, mask),
    }


def _localisation(
    scores: np.ndarray, mask: np.ndarray, labels: np.ndarray
) -> dict[str, float | bool]:
    constants, located = localisation.estimate_constants(scores, mask, labels), labels >= 0
    bound = float(localisation.localisation_bound(constants, labels[located].mean()))
    real_scores = np.where(mask, scores, -np.inf)[located]
    found = localisation.is_localised(real_scores, constants.threshold, labels[located])
    # The theorem's premise in one trace: the first error outscores every step before it.
    so_far = np.where(np.arange(mask.shape[1]) <= labels[located, None], real_scores, -np.inf)
    with_margin = float(np.mean(so_far.argmax(axis=1) == labels[located]))
    return {
        "correct_mean": constants.mu,
        "tail_nu": constants.nu,
        "tail_b": constants.b,
        "margin_gamma": constants.gamma,
        "margin_beta": constants.beta,
        "share_with_transport_margin": with_margin,
        "transport_margin_holds": with_margin > 0.5,
        "localisation_bound": max(bound, 0.0),
        "localisation_observed": float(np.mean(found)),
        "localisation_bound_informative": bound > 0,
    }


def _distillation(
    teacher: ArrayLike, student: ArrayLike, threshold: float, mask: ArrayLike
) -> dict[str, float | bool]:
    margins = np.asarray(distillation.teacher_margin(teacher, threshold, mask))
    deviations = np.asarray(distillation.student_deviation(teacher, student, mask))
    tolerance = distillation.best_tolerance(margins, deviations)
    bound = float(distillation.disagreement_bound(margins, deviations, tolerance))
    differ = distillation.decisions_differ(teacher, student, threshold, mask)
    preserved = float(np.mean(deviations < margins))
    return {
        "median_teacher_margin": float(np.median(margins)),
        "median_student_deviation": float(np.median(deviations)),
        "share_within_teacher_margin": preserved,
        "margin_preservation_holds": preserved > 0.5,
        "tolerance": float(tolerance),
        "disagreement_bound": min(bound, 1.0),
        "disagreement_observed": float(np.mean(differ)),
        "disagreement_bound_informative": bound < 1,
    }
