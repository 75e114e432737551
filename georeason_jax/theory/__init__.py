"""The paper's theorems as functions. Lemma A.1 and the transport score are in `geometry`."""

from georeason_jax.theory.assumptions import check_assumptions
from georeason_jax.theory.distillation import (
    best_tolerance,
    decisions_differ,
    disagreement_bound,
    student_deviation,
    teacher_margin,
)
from georeason_jax.theory.localisation import (
    LocalisationConstants,
    estimate_constants,
    is_localised,
    localisation_bound,
    tail_bound,
)
from georeason_jax.theory.projection import (
    gap_loss_bound,
    matrix_error_rate,
    sin_theta,
    sin_theta_bound,
    transport_gap,
    transport_gap_as_trace,
)

__all__ = [
    "LocalisationConstants",
    "best_tolerance",
    "check_assumptions",
    "decisions_differ",
    "disagreement_bound",
    "estimate_constants",
    "gap_loss_bound",
    "is_localised",
    "localisation_bound",
    "matrix_error_rate",
    "sin_theta",
    "sin_theta_bound",
    "student_deviation",
    "tail_bound",
    "teacher_margin",
    "transport_gap",
    "transport_gap_as_trace",
]
