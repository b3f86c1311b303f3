"""A sweep's statistics as charts, for the dock and for files alike."""

from collections.abc import Iterator, Sequence

import numpy as np

from napari_ttt.charts.chart import Chart
from napari_ttt.context.accuracy import METRICS, first_changes_by_outcome, metrics_by_size
from napari_ttt.context.sweep import ContextSweep
from napari_ttt.names import relabel


def context_axis(sweeps: Sequence[ContextSweep]) -> tuple[str, list[np.ndarray]]:
    """Pixels where the models share a scale, and else µm."""
    if len({sweep.model.config.spacing_um_px for sweep in sweeps}) == 1:
        return "Context (px)", [sweep.context_px for sweep in sweeps]
    return "Context (µm)", [sweep.context_um for sweep in sweeps]


def labels_for_each(sweeps: Sequence[ContextSweep], labels: np.ndarray | None) -> list[np.ndarray | None]:
    """From the first model's classes to each one's own."""
    return [None if labels is None else relabel(labels, sweeps[0].classes, sweep.classes) for sweep in sweeps]


def context_charts(sweeps: Sequence[ContextSweep], labels: np.ndarray | None) -> dict[str, Chart]:
    """By title, over the sizes that are finished."""
    finished = [sweep.finished_sizes() for sweep in sweeps]
    x_label, axes = context_axis(finished)
    charts: dict[str, Chart] = {}
    for sweep, x, truth in zip(finished, axes, labels_for_each(sweeps, labels), strict=True):
        if len(x) == 0:
            continue
        for title, chart in _charts_of(sweep, x_label, x, truth):
            charts.setdefault(title, chart).lines.update(chart.lines)
    return charts


def _charts_of(
    sweep: ContextSweep, x_label: str, x: np.ndarray, truth: np.ndarray | None
) -> Iterator[tuple[str, Chart]]:
    def by_context(y_label: str, lines: dict[str, np.ndarray]) -> Chart:
        return Chart(x_label, y_label, {name: (x, y) for name, y in lines.items()}, is_reversed=True)

    stability = sweep.stability
    yield "Class differs from full context", by_context("Patches", {sweep.name: sweep.differing})
    first_changes = stability.first_changes(len(x))
    yield "First changes, of patches that change once", by_context("Patches", {sweep.name: first_changes})
    counts = stability.patches_by_changes
    lines = {sweep.name: (np.arange(len(counts)), counts)}
    yield "Changes for each patch", Chart("Changes", "Patches", lines, is_logarithmic=True)
    if truth is None or not np.any(truth >= 0):
        return
    metrics = metrics_by_size(sweep, truth)
    for metric in METRICS:
        gaps = metrics[metric] - metrics[metric][0]
        title = "AUC gap" if metric == "auc" else f"{metric.title()} gap"
        yield title, by_context("Gap from full context", {sweep.name: gaps})
    by_outcome: dict[str, np.ndarray] = {}
    for change, count in first_changes_by_outcome(sweep, truth).items():
        by_outcome.setdefault(change.outcome, np.zeros(len(x), int))[sweep.context_px == change.context_px] += count
    if by_outcome:
        yield f"First changes by kind: {sweep.name}", by_context("Patches", dict(sorted(by_outcome.items())))
