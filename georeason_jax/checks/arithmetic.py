"""The exact check: an equation between numbers that is false. It reads no model."""

from dataclasses import dataclass

import numpy as np

from georeason_jax.checks.check import Check, Earlier, Opinion, Remark
from georeason_jax.core.data import StepData
from georeason_jax.core.trace import Trace
from georeason_jax.text.equations import check_equations

_SURE = 0.99  # The equation is false, but a reader may have taken it otherwise.


@dataclass(frozen=True)
class Arithmetic(Check, kind="arithmetic"):
    def judge(self, data: StepData, earlier: Earlier) -> list[Opinion]:
        return list(map(_opinion, data.traces))


def _opinion(trace: Trace) -> Opinion:
    remarks = [
        Remark(index, equation.span, _SURE, equation.reason)
        for index, step in enumerate(trace.steps)
        for equation in check_equations(step)
        if not equation.holds
    ]
    risks = np.zeros(len(trace.steps))
    risks[[remark.step for remark in remarks]] = _SURE
    return Opinion(risks, remarks)
