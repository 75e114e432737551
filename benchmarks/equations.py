"""The exact check on traces whose first errors are marked: python benchmarks/equations.py FILE...

Right steps are those of clean traces, and those before a first error. Each alarm on one is printed,
since the equation may be false although the label passed it.
"""

import sys
import time

from georeason_jax.core.trace import Label
from georeason_jax.text.equations import check_equations
from georeason_jax.traces import read_traces


def measure(location: str) -> str:
    errors = proved = right = alarms = confirmed = 0
    traces, start = read_traces([location]), time.process_time()
    for trace in traces:
        if trace.label in (Label.UNKNOWN, Label.SOMEWHERE):
            continue
        for step in trace.steps[: trace.first_error]:
            equations = check_equations(step)
            false = [each for each in equations if not each.holds]
            right, alarms = right + 1, alarms + bool(false)
            confirmed += bool(equations) and not false
            for (first, last), _, reason in false[:1]:
                print(f"{trace.id}: {step[max(0, first - 80) : last + 80]!r}\n    {reason}")
        if trace.first_error is not None:
            errors += 1
            proved += not all(each.holds for each in check_equations(trace.steps[trace.label]))
    each_step = 1000 * (time.process_time() - start) / (right + errors)
    return (
        f"{location}: proves {proved} of {errors} first errors ({proved / max(errors, 1):.1%}); "
        f"of {right:,} right steps, alarms on {alarms} and finds only true equations in "
        f"{confirmed:,}; {each_step:.2f} ms a step"
    )


if __name__ == "__main__":
    print(*map(measure, sys.argv[1:]), sep="\n")
