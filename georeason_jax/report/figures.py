"""The figures, as PNG bytes."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

_COLOURS = {"correct": "#2a6fbb", "first error": "#d1352b", "after the error": "#e08e0b"}
_MOST_POINTS = 3000


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=110, metadata={"Software": None})
    return file.getvalue()


def reliability_figure(curves: Mapping[str, Mapping[str, Any]]) -> bytes:
    """Each detector's predicted P(any error) against the share of traces that have one."""
    figure = Figure(figsize=(4.6, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="0.6", linestyle="--", label="calibrated")
    for name, curve in curves.items():
        axes.plot(curve["predicted"], curve["observed"], marker="o", markersize=4, label=name)
    axes.set(xlabel="predicted P(any error)", ylabel="share of traces with an error")
    axes.legend(frameon=False)
    return _png(figure)


def outside_one_sigma(points: np.ndarray, correct: np.ndarray) -> float:
    """The share of `(n, 2)` points outside the one-sigma ellipse of the correct ones."""
    root = np.linalg.cholesky(np.cov(correct.T))
    return float(np.mean(np.square(np.linalg.solve(root, (points - correct.mean(0)).T)).sum(0) > 1))


def lens_figure(rows: Mapping[str, Mapping[str, np.ndarray]]) -> bytes:
    """The paper's Figure 2: a row for each kind of states, a panel for each kind of step."""
    figure = Figure(figsize=(11, 3.5 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), 3, squeeze=False, sharex="row", sharey="row")
    angles = np.linspace(0, 2 * np.pi, 100)
    for panels, (states, groups) in zip(grid, rows.items(), strict=True):
        correct = groups["correct"]
        circle = np.stack([np.cos(angles), np.sin(angles)])
        ellipse = np.linalg.cholesky(np.cov(correct.T)) @ circle + correct.mean(0)[:, None]
        low, high = np.percentile(np.concatenate(list(groups.values())), [1, 99], axis=0)
        for axes, (kind, points) in zip(panels, groups.items(), strict=True):
            shown = points[:: 1 + len(points) // _MOST_POINTS]
            axes.scatter(*shown.T, s=7, alpha=0.45, color=_COLOURS[kind], linewidths=0)
            axes.plot(*ellipse, color="black", linewidth=1)
            share = outside_one_sigma(points, correct)
            axes.set_title(f"{states}, {kind}: {share:.1%} outside", fontsize=10)
            axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), xlabel="lens direction 1")
        panels[0].set_ylabel("lens direction 2")
    return _png(figure)
