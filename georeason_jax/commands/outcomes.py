"""`georeason outcomes`: gives a detector a head for the final answer, and measures it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from georeason_jax.commands.arguments import DataSettings
from georeason_jax.commands.evaluate import states_for, unseen
from georeason_jax.commands.inputs import load_traces
from georeason_jax.commands.select import Candidate, accuracies
from georeason_jax.core.data import StepData
from georeason_jax.core.trace import Label, Trace
from georeason_jax.detectors.classifier import of_the_model
from georeason_jax.detectors.crossfit import fit_hazard
from georeason_jax.detectors.designs import ending
from georeason_jax.detectors.endings import chance_right, endings
from georeason_jax.detectors.evidence import columns_of
from georeason_jax.detectors.roles import require_both_classes
from georeason_jax.metrics import auroc, calibration_error
from georeason_jax.report.tables import Estimate, Table
from georeason_jax.scoring.saving import Trained, check_free, save_trained
from georeason_jax.training.folds import assign_folds

_FOLDS = 5


def learn_outcomes(trained: Trained, settings: DataSettings, out: Path) -> list[Table]:
    """Saves the detector with the new head. Returns its results on held-out problems.

    Problems that the detector trained on are left out, since their step risks are too good.
    """
    check_free(out)
    traces = unseen(load_traces(settings), trained)[0]
    require_both_classes(np.array([trace.label for trace in traces]), ", ".join(settings.data))
    origin, classifier = trained.origin, trained.classifier
    design = ending(origin.layout, origin.blocks, classifier.columns[0])
    states = states_for([trained], traces, settings, of_the_model(columns_of(design)))
    scores = classifier.scores(states.data)
    data = endings(states.data, scores)
    wrong = (data.labels != Label.CLEAN).tolist()
    folds = assign_folds(
        data.problems.tolist(), data.sources.tolist(), wrong, _FOLDS, settings.seed
    )
    held_out = np.zeros(len(data))
    for fold in np.unique(folds):
        head = fit_hazard(data.take(folds != fold), [design], seed=settings.seed).hazard
        held_out[folds == fold] = chance_right(head, data.take(folds == fold))
    head = fit_hazard(data, [design], seed=settings.seed).hazard
    save_trained(replace(trained, answers=head, seen=np.union1d(trained.seen, data.problems)), out)
    return [_quality(data, held_out, 1 - scores.peaks()), *_picks(states.traces, held_out)]


def _quality(data: StepData, chance: np.ndarray, no_error: np.ndarray) -> Table:
    rows: list[list[Estimate | str]] = []
    for source in sorted(set(data.sources)):
        here = data.sources == source
        right = data.labels[here] == Label.CLEAN
        figures = [auroc(chance[here], right), auroc(no_error[here], right)]
        figures.append(calibration_error(chance[here], right))
        rows.append([source, f"{here.sum():,}", *map(Estimate, figures)])
    header = ["source", "answers", "AUROC", "AUROC of 1 - p_error", "calibration error"]
    return Table("Whether the final answer is right", header, rows, "Five folds by problem.")


def _picks(traces: Sequence[Trace], chance: np.ndarray) -> Iterator[Table]:
    sources: dict[str, dict[str, list[Candidate]]] = defaultdict(lambda: defaultdict(list))
    for trace, score in zip(traces, chance.tolist(), strict=True):
        sources[trace.source][trace.problem_key].append(Candidate.of(trace, score, {}))
    for source, problems in sorted(sources.items()):
        if table := accuracies(each for each in problems.values() if len(each) > 1):
            yield replace(table, title=f"{source}: {table.title.lower()}")
