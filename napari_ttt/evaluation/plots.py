"""An evaluation's plots."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from napari_ttt.evaluation.assembly import MIXES
from napari_ttt.evaluation.scores import ScoresByMethod, by_mix, mean_estimate
from napari_ttt.evaluation.trials import Tally, Trial, step_size_method, tally

_BLUE = "#0072b2"
TrialsByMethod = Mapping[str, Sequence[Trial]]


def plot_gains(path: Path, trials: TrialsByMethod, scores: ScoresByMethod) -> None:
    tallies = {method: tally(trials[method]) for method in scores}
    labels = [_label(method, tallies[method]) for method in scores]
    figure = Figure((11, 1.6 + 0.32 * len(scores)), layout="constrained")
    for axes, mix in zip(figure.subplots(1, len(MIXES), sharey=True), MIXES, strict=True):
        for row, (method, by_condition) in enumerate(scores.items()):
            estimate = mean_estimate(by_mix(by_condition, mix))
            if estimate and not tallies[method].never_ran:
                axes.plot(100 * np.array(estimate.interval), [row, row], color=_BLUE)
                axes.plot(100 * estimate.gain, row, "o", color=_BLUE)
        axes.axvline(0, color="grey", linewidth=1)
        axes.set(title=f"{mix} regions", yticks=range(len(scores)), yticklabels=labels, ylim=(len(scores), -1))
        axes.grid(axis="y", alpha=0.3)
    figure.supxlabel("Accuracy gained by adapting (points, with 95% intervals)")
    figure.savefig(path, dpi=110)


def plot_step_sizes(path: Path, trials: TrialsByMethod, scores: ScoresByMethod, step_sizes: Iterable[float]) -> None:
    """Plot the primary task's loss and accuracy on balanced regions, against the step size."""
    tallies = {size: tally(trials[step_size_method(size)]) for size in sorted(step_sizes)}
    runs = {size: scores[step_size_method(size)] for size in tallies if not tallies[size].never_ran}
    balanced = [condition for condition in next(iter(runs.values()), {}) if condition.mix == "balanced"]
    figure = Figure((10, 3.8), layout="constrained")
    for axes, metric in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        for data, shift in dict.fromkeys((condition.data, condition.shift) for condition in balanced):
            conditions = [each for each in balanced if (each.data, each.shift) == (data, shift)]
            means = [mean_estimate([run[each] for each in conditions], metric) for run in runs.values()]
            estimates = [each for each in means if each]
            if not estimates:  # a segmenter has no loss here
                continue
            (line,) = axes.plot(list(runs), [each.after[0] for each in estimates], "o-", label=f"{data}, {shift}")
            axes.axhline(estimates[0].before[0], color=line.get_color(), linestyle=":")
        axes.set(xscale="log", xlabel="Step size", ylabel=f"Primary {metric}")
    if balanced:
        axes.legend(title="Data, simulated shift", loc="upper left", bbox_to_anchor=(1, 1))
    title = ["One step of ttt-simclr. Dotted lines are the unadapted model."]
    title += [_label(f"Step size {size:g}", each) for size, each in tallies.items() if each.failures]
    figure.suptitle("\n".join(title))
    figure.savefig(path, dpi=110)


def _label(name: str, outcomes: Tally) -> str:
    if not outcomes.failures:
        return name
    return f"{name} (could not run on {outcomes.failures.total()} of {outcomes.attempts} regions)"
