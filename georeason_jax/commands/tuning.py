"""`georeason adapt` and `georeason calibrate`: a new detector from a trained one."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from georeason_jax.backbone import Backbone
from georeason_jax.checks import Reasoning
from georeason_jax.commands.arguments import DataSettings
from georeason_jax.commands.inputs import (
    load_traces,
    model_options,
    model_states,
    states_for,
    supply_for,
    unseen,
)
from georeason_jax.commands.scorecards import first_error_table, span_table
from georeason_jax.commands.study import among, cross_validated, lesson, prefetched
from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label
from georeason_jax.detectors import transfer
from georeason_jax.detectors.roles import require_both_classes
from georeason_jax.report.tables import Table
from georeason_jax.scoring.results import Plan, results_from
from georeason_jax.scoring.saving import Trained, check_free, save_trained

logger = logging.getLogger(__name__)

# Below this, an adapted detector has less in common with the old one than not.
_LEAST_AGREEMENT = 0.4
_DRAWS = 1000


def adapt(trained: Trained, model: str, settings: DataSettings, out: Path) -> Trained:
    """Runs the same traces through both models and saves a detector for the new one."""
    check_free(out)
    backbone = Backbone.load(model, layout=trained.origin.layout, **model_options(settings))
    sources = transfer.matching_columns(trained.classifier, trained.origin.blocks, backbone.blocks)
    old = states_for(trained.origin, settings)(load_traces(settings), trained.classifier.columns)
    new = model_states(backbone, old.traces, sorted(set(sources.values())), settings)
    before = old.data.take(np.delete(old.data.rows, list(new.skipped)))
    classifier, agreement, dropped = transfer.checked_adaptation(
        trained.classifier, before, new.data, sources
    )
    measured = f"On held-out traces, the verdicts agree with the old ones at kappa {agreement:.2f}"
    if not agreement >= _LEAST_AGREEMENT:
        raise InputError(
            f"{measured}, below {_LEAST_AGREEMENT}, so nothing was saved. Give more traces, both "
            f"right and wrong, or train on {model} itself."
        )
    logger.info("%s.%s", measured, f" Dropped {', '.join(dropped)}." * bool(dropped))
    profile = trained.profile
    assert profile is not None
    # Mapped states lie nearer to the training states than real ones do.
    was, now = (
        profile.measure(view)[1]
        for view in (trained.classifier.view(before), classifier.view(new.data))
    )
    profile = profile.rescaled(float(np.median(now) / np.median(was)))
    # Of the other checks, only those that read no states carry over.
    checks = Reasoning(classifier), *(check for check in trained.checks[1:] if not check.columns)
    adapted = replace(trained, checks=checks, origin=backbone.origin, profile=profile)
    save_trained(adapted, out)
    return adapted


def calibrate(
    trained: Trained, settings: DataSettings, rate: float | None, out: Path
) -> list[Table]:
    """Refits each check's probabilities and threshold, on labelled traces that training never saw.

    With `rate`, thresholds are conformal. Returns held-out results before and after.
    """
    check_free(out)
    traces = unseen(load_traces(settings), trained)[0]
    require_both_classes(np.array([trace.label for trace in traces]), ", ".join(settings.data))
    wanted = (Plan.of(trained, trace).wanted for trace in traces)
    supply = prefetched(supply_for(trained.origin, settings), wanted)
    kinds = [type(check) for check in trained.checks]

    def fit(seen: np.ndarray) -> Trained:
        result, some = trained, among(traces, seen)
        for check in trained.checks:
            data = lesson(type(check), kinds, some, check.columns, supply)
            if data and 0 < np.mean(data.labels == Label.CLEAN) < 1:
                result = result.with_check(check.recalibrated(data, rate))
        return replace(result, seen=np.union1d(trained.seen, [t.problem_key for t in some]))

    save_trained(fit(np.ones(len(traces), bool)), out)
    trials = {"Before": results_from(trained, traces, supply)}
    try:
        trials["After, on held-out problems"] = cross_validated(fit, traces, supply, settings.seed)
    except InputError as error:
        logger.warning("There are too few traces to measure the change: %s.", error)
    tables = []
    for title, results in trials.items():
        pairs = list(zip(traces, results, strict=True))
        words = replace(span_table(pairs), title=f"{title}: wrong words")
        tables += [first_error_table(title, pairs, _DRAWS), *[words] * bool(words.rows)]
    return tables
