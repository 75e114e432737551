"""`georeason train --distil-from`: a trained detector marks traces, and others learn from it."""

import json
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from georeason_jax.commands.arguments import RunSettings
from georeason_jax.commands.inputs import model_states
from georeason_jax.core.data import StepData
from georeason_jax.core.errors import InputError
from georeason_jax.core.files import write_atomically
from georeason_jax.core.trace import Label
from georeason_jax.detectors.hazard import Hazard
from georeason_jax.detectors.teaching import taught
from georeason_jax.metrics import Scores, decide
from georeason_jax.scoring import Detector
from georeason_jax.scoring.saving import Trained
from georeason_jax.states.collection import States

logger = logging.getLogger(__name__)

MODEL_LABELLED = "model_labelled.jsonl"


class Lesson(NamedTuple):
    """What a teacher says of a run's traces."""

    teacher: Trained
    scores: Scores
    verdicts: np.ndarray
    data: StepData  # The student's states, with labels and targets to learn from.


def load_teacher(name: str) -> Trained:
    teacher = Detector.load(name).trained
    if not isinstance(teacher.classifier.head, Hazard):
        raise InputError(f"{name} holds {teacher.name}; a teacher must be a hazard detector")
    return teacher


def teach(teacher: Trained, states: States, data: StepData, settings: RunSettings) -> Lesson:
    """The teacher's model reads the traces that its store lacks, so a second run costs nothing."""
    classifier, head = teacher.classifier, teacher.classifier.head
    assert isinstance(head, Hazard)
    backbone = Detector(teacher, trust_remote_code=settings.trust_remote_code).backbone
    whole = replace(settings, skip_long=False)
    read = model_states(backbone, states.traces, classifier.columns, whole).data
    scores = classifier.scores(read)
    verdicts = decide(scores, classifier.threshold)
    problems, problem = np.unique(data.problems, return_inverse=True)
    shown = np.random.default_rng(settings.seed).random(len(problems)) < settings.label_share
    data = replace(data, labels=np.where(shown[problem] | data.extra, data.labels, Label.UNKNOWN))
    data = taught(data, scores, verdicts, head.contributions(classifier.view(read)))
    flagged = int((data.labels != Label.CLEAN).sum())
    logger.info("%d of %d traces are wrong, by their labels or the teacher.", flagged, len(data))
    if flagged in (0, len(data)):
        raise InputError("a student needs both right and wrong answers; give more traces")
    return Lesson(teacher, scores, verdicts, data)


def write_model_labelled(run: Path, states: States, lesson: Lesson) -> None:
    """The teacher's verdicts in TRL's stepwise format. A step is false from the first error on."""
    risks = np.split(lesson.scores.first, np.cumsum(lesson.scores.lengths)[:-1])
    seen = lesson.teacher.has_seen(states.traces).tolist()

    def lines() -> Iterator[bytes]:
        for row, trace in enumerate(states.traces):
            steps, verdict = trace.without_blanks().steps, int(lesson.verdicts[row])
            line = {
                "id": trace.id,
                "prompt": trace.prompt,
                "completions": steps,
                "labels": [verdict < 0 or index < verdict for index in range(len(steps))],
                "p_step_wrong": risks[row].tolist(),
                "labelled_by": f"{lesson.teacher.name} on {lesson.teacher.origin.model}",
                "teacher_trained_on_problem": seen[row],
            }
            yield f"{json.dumps(line)}\n".encode()

    write_atomically(run / MODEL_LABELLED, lines())


def read_verdicts(run: Path) -> tuple[np.ndarray, np.ndarray]:
    """For each trace, the teacher's verdict and whether the teacher trained on its problem."""

    def brief(line: dict[str, Any]) -> tuple[int, bool]:
        verdict = Label.CLEAN if all(line["labels"]) else line["labels"].index(False)
        return verdict, line["teacher_trained_on_problem"]

    with (run / MODEL_LABELLED).open() as lines:
        verdicts, seen = np.array([brief(json.loads(line)) for line in lines]).T
    return verdicts, seen > 0
