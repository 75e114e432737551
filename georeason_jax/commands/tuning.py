"""`georeason adapt` and `georeason calibrate`: a new detector from a trained one."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from georeason_jax.backbone import Backbone
from georeason_jax.commands.arguments import DataSettings
from georeason_jax.commands.evaluate import states_for, unseen
from georeason_jax.commands.inputs import load_traces, model_options, model_states
from georeason_jax.core.data import StepData
from georeason_jax.core.errors import InputError
from georeason_jax.core.trace import Label
from georeason_jax.detectors import transfer
from georeason_jax.detectors.classifier import Classifier
from georeason_jax.detectors.hazard import Hazard
from georeason_jax.detectors.roles import require_both_classes
from georeason_jax.metrics import best_threshold, conformal_threshold
from georeason_jax.scoring.saving import Trained, check_free, save_trained

logger = logging.getLogger(__name__)

# Below this, an adapted detector has less in common with the old one than not.
_LEAST_AGREEMENT = 0.4


def adapt(trained: Trained, model: str, settings: DataSettings, out: Path) -> Trained:
    """Runs the same traces through both models and saves a detector for the new one."""
    check_free(out)
    backbone = Backbone.load(model, layout=trained.origin.layout, **model_options(settings))
    sources = transfer.matching_columns(trained.classifier, trained.origin.blocks, backbone.blocks)
    old = states_for([trained], load_traces(settings), settings)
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
    adapted = replace(
        trained, classifier=classifier, origin=backbone.origin, profile=profile, answers=None
    )
    save_trained(adapted, out)
    return adapted


def calibrate(trained: Trained, settings: DataSettings, rate: float | None, out: Path) -> Trained:
    """Refits probabilities and threshold on labelled traces that training never saw.

    With `rate`, the threshold is conformal. The refit keeps the order of P(any error), so the
    bound holds although both use the same traces.
    """
    check_free(out)
    traces = unseen(load_traces(settings), trained)[0]
    require_both_classes(np.array([trace.label for trace in traces]), ", ".join(settings.data))
    data = states_for([trained], traces, settings).data
    classifier = trained.classifier.changed(lambda each: _recalibrated(each, data, rate))
    result = replace(trained, classifier=classifier, seen=np.union1d(trained.seen, data.problems))
    save_trained(result, out)
    return result


def _recalibrated(classifier: Classifier, data: StepData, rate: float | None) -> Classifier:
    if isinstance(classifier.head, Hazard):
        head = classifier.head.recalibrated(classifier.view(data), data.labels != Label.CLEAN)
        classifier = replace(classifier, head=head)
    scores = classifier.scores(data)
    if rate is None:
        return replace(classifier, threshold=best_threshold(scores, data.labels))
    clean = scores.take(data.labels == Label.CLEAN)
    return replace(classifier, threshold=conformal_threshold(clean, rate))
