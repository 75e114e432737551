"""The checks that a detector is made of: when each applies, what it asks and what it finds."""

from georeason_jax.checks.answer import Answer
from georeason_jax.checks.arithmetic import Arithmetic
from georeason_jax.checks.check import CHECKS, Check, Course, Opinion, Remark
from georeason_jax.checks.reasoning import Reasoning
from georeason_jax.checks.step_check import StepCheck
from georeason_jax.checks.support import Support

__all__ = [
    "CHECKS",
    "Answer",
    "Arithmetic",
    "Check",
    "Course",
    "Opinion",
    "Reasoning",
    "Remark",
    "StepCheck",
    "Support",
]
