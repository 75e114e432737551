"""F1 of precision and recall, as RAGTruth reports it: over answers, and over characters."""

from collections.abc import Iterable

import numpy as np

from georeason_jax.core.trace import Span
from georeason_jax.metrics.evaluation import ratio


def detection_f1(flagged: np.ndarray, wrong: np.ndarray) -> float:
    """From two boolean arrays; NaN if both are all false."""
    return float(ratio(2 * np.sum(flagged & wrong), flagged.sum() + wrong.sum()))


def span_f1(found: Iterable[Iterable[Span]], marked: Iterable[Iterable[Span]]) -> float:
    """Over the characters of all answers, from each answer's spans. Spans may overlap."""
    shared = total = 0
    for both in zip(found, marked, strict=True):
        ours, theirs = ({i for span in spans for i in range(*span)} for spans in both)
        shared, total = shared + len(ours & theirs), total + len(ours) + len(theirs)
    return 2 * shared / total if total else np.nan
