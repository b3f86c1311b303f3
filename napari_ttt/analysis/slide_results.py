"""All that is known of one slide under one model: what a result folder holds, and what a report shows."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from napari_ttt.analysis import writers
from napari_ttt.context.files import write_context
from napari_ttt.context.sweep import ContextSweep
from napari_ttt.inference.prediction import Prediction
from napari_ttt.models.model import Model, Report
from napari_ttt.models.reference import FeatureSample
from napari_ttt.records import Record
from napari_ttt.shift.files import ShiftMap, write_shift, write_shift_map
from napari_ttt.shift.likelihood import Likelihood
from napari_ttt.shift.measure import Shift
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide


@dataclass(frozen=True, eq=False)
class Adaptation:
    after: Prediction
    report: Report
    adapted_on: Region | None
    seen: FeatureSample | None = None
    marks: str = ""  # what the user's marks say of it


@dataclass(eq=False)
class RegionResults:
    region: Region
    before: Prediction | None = None  # None in a folder that holds only an adapted map, a shift or a sweep
    adaptations: list[Adaptation] = field(default_factory=list)
    shift: Shift | None = None
    likelihood: Likelihood | None = None
    sweeps: dict[str, ContextSweep] = field(default_factory=dict)
    truth: np.ndarray | None = None  # by annotations, for the patches of `before`
    sweep_truth: np.ndarray | None = None  # and for those of the sweeps


@dataclass(eq=False)
class SlideResults:
    slide: Slide
    model: Model
    options: Record  # stride, tissue_only, device and precision
    whole: Prediction | None = None
    shift_map: ShiftMap | None = None
    regions: list[RegionResults] = field(default_factory=list)
    marks: dict[tuple[int, int], int] = field(default_factory=dict)  # the user's true class, by cell

    def describe(self, region: Region | None = None) -> Record:
        return writers.describe_run(self.slide, self.model, self.options, region)


def write_results(folder: Path, results: SlideResults) -> None:
    if results.whole:
        writers.write_prediction(folder, results.whole, results.describe())
    if results.shift_map:
        write_shift_map(folder, results.shift_map, results.describe())
    for number, each in enumerate(results.regions, 1):
        assert each.before is not None
        place, record = folder / f"region-{number}", results.describe(each.region)
        writers.write_prediction(place, each.before, record)
        for order, adaptation in enumerate(each.adaptations, 1):
            fitted = {**record, "adapted_on": writers.describe_region(adaptation.adapted_on)}
            writers.write_prediction(place / f"adapted-{order}", adaptation.after, fitted, adaptation.report)
        if each.shift:
            write_shift(place, each.shift, each.likelihood, record)
        if each.sweeps:
            write_context(place, each.sweeps, each.sweep_truth, record)
        if results.marks and number == 1:
            boxes = each.before.patches.grid.boxes(np.array(list(results.marks)))
            writers.write_marks(folder, boxes, list(results.marks.values()), results.describe())
