"""The context paper's figures as plain data, for the dock and for files alike."""

from collections.abc import Mapping, Sequence

import numpy as np

from napari_ttt.charts.chart import Chart
from napari_ttt.context.accuracy import METRICS, first_changes_by_kind, metrics_by_size
from napari_ttt.context.sweep import ContextSweep
from napari_ttt.names import relabel


def context_axis(sweeps: Sequence[ContextSweep]) -> tuple[str, list[np.ndarray]]:
    """Pixels where the models share a scale, and else µm."""
    if len({sweep.model.config.spacing_um_px for sweep in sweeps}) == 1:
        return "Context (px)", [sweep.context_px for sweep in sweeps]
    return "Context (µm)", [sweep.context_um for sweep in sweeps]


def labels_for_each(sweeps: Mapping[str, ContextSweep], labels: np.ndarray | None) -> list[np.ndarray | None]:
    """From the first model's classes to each one's own."""
    every = list(sweeps.values())
    return [None if labels is None else relabel(labels, every[0].classes, sweep.classes) for sweep in every]


def context_charts(sweeps: Mapping[str, ContextSweep], labels: np.ndarray | None) -> dict[str, Chart]:
    """By title, over the sizes that are finished."""
    finished = {name: sweep.finished_sizes() for name, sweep in sweeps.items()}
    x_label, axes = context_axis(list(finished.values()))
    charts: dict[str, Chart] = {}

    def add(title: str, y_label: str, name: str, x: np.ndarray, y: np.ndarray, x_label: str = x_label) -> None:
        is_count = x_label == "Changes"  # otherwise, as in the paper, context shrinks to the right
        charts.setdefault(title, Chart(x_label, y_label, is_reversed=not is_count, is_logarithmic=is_count)).lines[
            name
        ] = (x, y)

    for (name, sweep), x, truth in zip(finished.items(), axes, labels_for_each(sweeps, labels), strict=True):
        if len(x) == 0:
            continue
        stability = sweep.stability
        counts = stability.patches_by_changes
        add("Class differs from full context", "Patches", name, x, sweep.differing)
        add("First changes, of patches that change once", "Patches", name, x, stability.first_changes(len(x)))
        add("Changes for each patch", "Patches", name, np.arange(len(counts)), counts, "Changes")
        if truth is None or not np.any(truth >= 0):
            continue
        metrics = metrics_by_size(sweep, truth)
        for metric in METRICS:
            title = f"{'AUC' if metric == 'auc' else metric.title()} gap"
            add(title, "Gap from full context", name, x, metrics[metric] - metrics[metric][0])
        by_kind: dict[str, np.ndarray] = {}
        for change, count in first_changes_by_kind(sweep, truth).items():
            by_kind.setdefault(change.kind, np.zeros(len(x), int))[sweep.context_px == change.context_px] += count
        for kind in sorted(by_kind):
            add(f"First changes by kind: {name}", "Patches", kind, x, by_kind[kind])
    return charts
