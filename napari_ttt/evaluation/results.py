"""What an evaluation found: its tables, its summary and its folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from napari_ttt.data.settings import PathLike
from napari_ttt.evaluation.area_f1 import AreaF1
from napari_ttt.evaluation.assembly import MIXES
from napari_ttt.evaluation.plots import TrialsByMethod, plot_gains, plot_step_sizes
from napari_ttt.evaluation.scores import METRICS, Estimate, Scores, ScoresByMethod, by_mix, mean_estimate
from napari_ttt.evaluation.trials import Condition, Trial, tally
from napari_ttt.files import checked_path, new_folder
from napari_ttt.records import Record, write_record
from napari_ttt.tables import number_cell, write_table

_MINORITY_RECALL = "recall of the minority"
_PARTS = ("before", "after", "gain", "gain_low", "gain_high")
_COLUMN_WIDTH = 22


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What `evaluate` found. Printed, it gives its summary."""

    classes: list[str]
    record: Record = field(repr=False)  # the model and the settings, as in run.json
    trials: TrialsByMethod = field(repr=False)
    scores: ScoresByMethod = field(repr=False)
    area_f1s: Mapping[str, AreaF1] = field(repr=False)
    step_sizes: Sequence[float] = field(repr=False)

    def __str__(self) -> str:
        return self.summary

    @property
    def positive_class(self) -> str:
        """The class that sensitivity is of."""
        return self.record["positive_class"]

    @property
    def rows(self) -> list[Record]:
        """The rows of cells.csv: one for each method and condition, with None for a missing number."""
        return condition_rows(self.trials, self.scores)

    @property
    def gains(self) -> dict[str, dict[str, Estimate]]:
        """The accuracy before and after, by method and by mix of classes. A method that never ran has no mix."""
        gains = {}
        for method, by_condition in self.scores.items():
            means = {mix: mean_estimate(by_mix(by_condition, mix)) for mix in MIXES}
            means[_MINORITY_RECALL] = mean_estimate(by_condition.values(), "minority_recall")
            has_run = not tally(self.trials[method]).never_ran
            gains[method] = {title: estimate for title, estimate in means.items() if estimate and has_run}
        return gains

    @property
    def f1(self) -> dict[str, dict[str, float]]:
        """A segmenter's F1 by area, by method and class. It is NaN for a method that never ran."""
        return {
            method: dict(zip(self.classes, found.values.tolist(), strict=True))
            for method, found in self.area_f1s.items()
        }

    @property
    def summary(self) -> str:
        return "\n".join([*self._gain_lines(), *self._f1_lines()])

    def save(self, folder: PathLike) -> None:
        """Write the tables, the plots and run.json into a new folder. One that holds anything is refused."""
        with new_folder(checked_path("folder", folder)) as draft:
            if self.area_f1s:
                self._write_f1s(draft / "f1.csv")
            if self.scores:
                write_conditions(draft / "cells.csv", self.rows)
                plot_gains(draft / "gains.png", self.trials, self.scores)
            if self.scores and self.step_sizes:
                plot_step_sizes(draft / "step-sizes.png", self.trials, self.scores, self.step_sizes)
            write_record(draft / "run.json", self.record)

    def _gain_lines(self) -> list[str]:
        if not self.scores:
            return []
        titles = (*MIXES, _MINORITY_RECALL)
        table = [["", *titles]]
        notes = []
        for method, gains in self.gains.items():
            outcomes = tally(self.trials[method])
            name = f"{method} *" if outcomes.failures else method
            cells = ["could not run" if outcomes.never_ran else gain_text(gains.get(title)) for title in titles]
            table.append([name, *cells])
            notes += [f"{name} {note}" for note in outcomes.notes("regions")]
        width = max(len(name) for name, *_ in table)
        lines = [
            " ".join([name.ljust(width), *(cell.rjust(_COLUMN_WIDTH) for cell in cells)]) for name, *cells in table
        ]
        return ["Points of accuracy gained by adapting, with 95% intervals", *lines, *notes]

    def _f1_lines(self) -> list[str]:
        lines = []
        for method, by_class in self.f1.items():
            outcomes = self.area_f1s[method].tally
            numbers = ", ".join(f"{name} {value:.3f}" for name, value in by_class.items())
            parts = [] if outcomes.never_ran else [numbers]
            lines.append(f"F1, {method}: {'; '.join(parts + outcomes.notes('slides'))}")
        return lines

    def _write_f1s(self, path: Path) -> None:
        rows = [
            [method, *map(number_cell, found.values), " ".join(found.tally.notes("slides"))]
            for method, found in self.area_f1s.items()
        ]
        write_table(path, ["method", *(f"f1_{name}" for name in self.classes), "note"], rows)


def condition_rows(trials: TrialsByMethod, scores: ScoresByMethod) -> list[Record]:
    return [
        _row(method, condition, [trial for trial in trials[method] if trial.condition == condition], by_metric)
        for method, by_condition in scores.items()
        for condition, by_metric in by_condition.items()
    ]


def _row(method: str, condition: Condition, trials: Sequence[Trial], scores: Scores) -> Record:
    outcomes = tally(trials)
    row = {"method": method, **condition._asdict(), "regions": len(trials), "declined": outcomes.declines.total()}
    for metric in METRICS:
        values = _values(scores.get(metric), has_run=not outcomes.never_ran)
        row |= {f"{metric}_{part}": values.get(part) for part in _PARTS}
    return {**row, "failed": outcomes.failures.total(), "note": " ".join(outcomes.notes("regions"))}


def _values(estimate: Estimate | None, has_run: bool) -> dict[str, float]:
    if estimate is None:
        return {}
    before = float(estimate.before[0])
    if not has_run:
        return {"before": before}
    return dict(zip(_PARTS, (before, float(estimate.after[0]), estimate.gain, *estimate.interval), strict=True))


def write_conditions(path: Path, rows: Sequence[Record]) -> None:
    cells = ([f"{value:.4f}" if isinstance(value, float) else value for value in row.values()] for row in rows)
    write_table(path, list(rows[0]), cells)


def gain_text(estimate: Estimate | None) -> str:
    """Give the gain in points, with its 95% interval."""
    if estimate is None:
        return "–"
    low, high = estimate.interval
    return f"{100 * estimate.gain:+.1f} ({100 * low:+.1f}, {100 * high:+.1f})"
