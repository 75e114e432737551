"""`georeason adapt` and `georeason calibrate`: a new detector from a trained one."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from georeason_jax.backbone import Backbone
from georeason_jax.core.data import StepData
from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label
from georeason_jax.detectors import transfer
from georeason_jax.detectors.catalogue import Fitted
from georeason_jax.detectors.hazard import Hazard
from georeason_jax.experiments.evaluation import states_for
from georeason_jax.experiments.inputs import load_traces, model_options, model_states
from georeason_jax.experiments.settings import DataSettings
from georeason_jax.experiments.splitting import require_both_classes
from georeason_jax.metrics import best_threshold, conformal_threshold
from georeason_jax.pipeline.saving import Trained, check_free, save_trained


def adapt(trained: Trained, model: str, settings: DataSettings, out: Path) -> Trained:
    """Runs the same traces through both models and saves a detector for the new one."""
    check_free(out)
    backbone = Backbone.load(model, **model_options(settings))
    sources = transfer.matching_columns(trained.fitted, trained.origin.blocks, backbone.blocks)
    old = states_for([trained], load_traces(settings), settings)
    new = model_states(backbone, old.traces, sorted(set(sources.values())), settings)
    before = old.data.take(np.delete(old.data.rows, list(new.skipped)))
    fitted = transfer.adapt(trained.fitted, before, new.data, sources)
    profile = trained.profile
    assert profile is not None
    # Mapped states lie nearer to the training states than real ones do.
    was, now = (
        profile.measure(view)[1] for view in (trained.fitted.view(before), fitted.view(new.data))
    )
    profile = profile.rescaled(float(np.median(now) / np.median(was)))
    adapted = replace(trained, fitted=fitted, origin=backbone.origin, profile=profile)
    save_trained(adapted, out)
    return adapted


def calibrate(trained: Trained, settings: DataSettings, rate: float | None, out: Path) -> Trained:
    """Refits probabilities and threshold on labelled traces that training never saw.

    With `rate`, the threshold is conformal. The refit keeps the order of P(any error), so the
    bound holds although both use the same traces.
    """
    check_free(out)
    seen = set(trained.seen.tolist())
    traces = [t for t in load_traces(settings) if t.label != Label.UNKNOWN]
    if overlap := sum(trace.problem_key in seen for trace in traces):
        raise InputError(
            f"{overlap} traces have problems that the detector trained on; remove them"
        )
    require_both_classes(np.array([trace.label for trace in traces]), ", ".join(settings.data))
    data = states_for([trained], traces, settings).data
    fitted = trained.fitted.changed(lambda each: _recalibrated(each, data, rate))
    result = replace(trained, fitted=fitted, seen=np.union1d(trained.seen, data.problems))
    save_trained(result, out)
    return result


def _recalibrated(fitted: Fitted, data: StepData, rate: float | None) -> Fitted:
    if isinstance(fitted.head, Hazard):
        head = fitted.head.recalibrated(fitted.view(data), data.labels != Label.CLEAN)
        fitted = replace(fitted, head=head)
    scores = fitted.scores(data)
    if rate is None:
        return replace(fitted, threshold=best_threshold(scores, data.labels))
    clean = scores.take(data.labels == Label.CLEAN)
    return replace(fitted, threshold=conformal_threshold(clean, rate))
