"""An evaluation's tables and plots."""

import csv
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from napari_ttt.evaluation.assembly import MIXES
from napari_ttt.evaluation.contenders import step_size_contender
from napari_ttt.evaluation.scores import METRICS, Estimate, Scores, pool
from napari_ttt.evaluation.trials import Cell, Trial
from napari_ttt.tables import number_cell, write_table

Scored = Mapping[str, Mapping[Cell, Scores]]  # by method
_PARTS = ("before", "after", "gain", "gain_low", "gain_high")


def write_cells(path: Path, trials: Mapping[str, Sequence[Trial]], scored: Scored) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        columns = (f"{metric}_{part}" for metric in METRICS for part in _PARTS)
        table.writerow(["method", *Cell._fields, "regions", "declined", *columns])
        for method, cells in scored.items():
            regions = Counter(trial.cell for trial in trials[method])
            declined = Counter(trial.cell for trial in trials[method] if trial.declined)
            for cell, scores in cells.items():
                numbers = (number for metric in METRICS for number in _numbers(scores.get(metric)))
                table.writerow([method, *cell, regions[cell], declined[cell], *numbers])


def write_f1s(path: Path, classes: Sequence[str], f1s: Mapping[str, np.ndarray]) -> None:
    rows = ([name, *map(number_cell, values)] for name, values in f1s.items())
    write_table(path, ["method", *(f"f1_{name}" for name in classes)], rows)


def gain_text(estimate: Estimate | None) -> str:
    """In points, with the 95% interval."""
    if estimate is None:
        return "–"
    low, high = estimate.interval
    return f"{100 * estimate.gain:+.1f} ({100 * low:+.1f}, {100 * high:+.1f})"


def by_mix(cells: Mapping[Cell, Scores], mix: str) -> list[Scores]:
    return [scores for cell, scores in cells.items() if cell.mix == mix]


def plot_gains(path: Path, scored: Scored) -> None:
    figure = Figure((11, 1.6 + 0.32 * len(scored)), layout="constrained")
    for axes, mix in zip(figure.subplots(1, len(MIXES), sharey=True), MIXES, strict=True):
        for row, cells in enumerate(scored.values()):
            if estimate := pool(by_mix(cells, mix)):
                axes.plot(100 * np.array(estimate.interval), [row, row], color="#0072b2")
                axes.plot(100 * estimate.gain, row, "o", color="#0072b2")
        axes.axvline(0, color="grey", linewidth=1)
        axes.set(title=f"{mix} regions", yticks=range(len(scored)), yticklabels=list(scored), ylim=(len(scored), -1))
        axes.grid(axis="y", alpha=0.3)
    figure.supxlabel("Accuracy gained by adapting (points, with 95% intervals)")
    figure.savefig(path, dpi=110)


def plot_step_sizes(path: Path, scored: Scored, step_sizes: Iterable[float]) -> None:
    """The thesis's figure: the primary task's loss and accuracy on balanced regions, against the step size."""
    step_sizes = sorted(step_sizes)
    runs = [scored[step_size_contender(size)] for size in step_sizes]
    balanced = [cell for cell in runs[0] if cell.mix == "balanced"]
    figure = Figure((10, 3.8), layout="constrained")
    for axes, metric in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        for data, shift in dict.fromkeys(cell[:2] for cell in balanced):
            cells = [cell for cell in balanced if cell[:2] == (data, shift)]
            estimates = [each for run in runs if (each := pool((run[cell] for cell in cells), metric))]
            if not estimates:  # a segmenter has no loss here
                continue
            (line,) = axes.plot(step_sizes, [each.after[0] for each in estimates], "o-", label=f"{data}, {shift}")
            axes.axhline(estimates[0].before[0], color=line.get_color(), linestyle=":")
        axes.set(xscale="log", xlabel="Step size", ylabel=f"Primary {metric}")
    if balanced:
        axes.legend(title="Data, simulated shift", loc="upper left", bbox_to_anchor=(1, 1))
    figure.suptitle("One step of ttt-simclr. Dotted lines are the unadapted model.")
    figure.savefig(path, dpi=110)


def _numbers(estimate: Estimate | None) -> list[str]:
    if estimate is None:
        return [""] * len(_PARTS)
    return [f"{value:.4f}" for value in (estimate.before[0], estimate.after[0], estimate.gain, *estimate.interval)]
