"""Whether the paper's lens and features help the reviewer. Takes the flags of `georeason bundle`.

They are computed on the branch states and measured against the prefix, so they read no test label.
"""

import sys
from dataclasses import replace

import numpy as np

from georeason_jax.cli.dispatch import run_settings
from georeason_jax.cli.parser import Parser
from georeason_jax.commands.inputs import load_model, model_states, training_traces
from georeason_jax.core.data import of_the_model
from georeason_jax.detectors.classifier import Classifier
from georeason_jax.detectors.crossfit import fit_hazard
from georeason_jax.detectors.designs import review
from georeason_jax.detectors.evidence import Evidence, Shape, columns_of
from georeason_jax.detectors.frame import Frame, fit_frame
from georeason_jax.detectors.heads import with_column
from georeason_jax.detectors.roles import assign_roles
from georeason_jax.detectors.trials import gain, pooled, run_test, summarise
from georeason_jax.metrics import best_threshold
from georeason_jax.report.tables import estimate

settings = run_settings(Parser("bundle", __doc__, sys.argv[1:]), "unused")[0]
backbone, (traces, own) = load_model(settings), training_traces(settings)
default, geometry = review(backbone.blocks), Evidence("geometry", 0.02)
columns = of_the_model(columns_of(default))
data = model_states(backbone, traces, columns, settings).with_extra_marked(own)
frame = Frame(next(c for c in columns if c.startswith("branch")), settings.lens.window, prefix=True)
designs = {
    "the default": default,
    "with the geometry": ((*default[0], geometry),),
    "geometry and shape": ((replace(geometry, variance=0.1), Shape(causal=True)),),
}
outcomes = {name: [] for name in designs}
for fold in range(5):
    roles = assign_roles(data, fold, 5, settings.seed)
    known = roles.train | roles.validation
    arrays = fit_frame(frame, data.take(known), settings.lens, settings.seed)
    both = with_column(data, "geometry", frame.run(Frame.features, arrays, data))
    tuning = both.take(known & ~data.extra)
    for name, design in designs.items():
        fit = fit_hazard(both.take(known), [design], causal=True)
        hazard = replace(fit.hazard, stepwise=True)
        limit = best_threshold(
            hazard.scores_from(fit.blind(tuning), tuning), tuning.labels, settings.smoothing
        )
        outcomes[name].append(run_test(Classifier(hazard, limit), both.take(roles.test)))
for name, each in outcomes.items():
    ours, theirs = [pooled(each)], [pooled(outcomes["the default"])]
    low, high = 100 * np.array(gain(ours, theirs, 1000)["interval"])
    f1, auroc = (estimate(summarise(ours, 1000), m) for m in ("f1", "auroc_to_first_error"))
    print(f"| {name} | {f1} | {auroc} | {low:.0f} to {high:.0f} |")
