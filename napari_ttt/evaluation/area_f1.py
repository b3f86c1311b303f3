"""A segmenter's F1 on all of its data, as it is and under each method."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from napari_ttt.adaptation.method import Method, Target
from napari_ttt.data.labelled import Dataset
from napari_ttt.evaluation.trials import Tally, Unadapted, try_to_adapt
from napari_ttt.inference.runtime import Runtime
from napari_ttt.metrics import f1_scores
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, silent
from napari_ttt.training.scoring import score

_MIN_SLIDE_PATCHES = 32


class AreaF1(NamedTuple):
    values: np.ndarray  # of each class; NaN for a method that never ran
    tally: Tally  # of the slides


def with_tiles_pooled(data: Dataset) -> Dataset:
    """Images that are too small to adapt to count as one slide."""
    _, patch_counts = np.unique(data.slides, return_counts=True)
    are_tiles = np.median(patch_counts) < _MIN_SLIDE_PATCHES
    return replace(data, slides=np.full(len(data), "")) if are_tiles else data


def f1_by_method(
    model: Model, data: Dataset, methods: Mapping[str, Method], runtime: Runtime, seed: int, progress: Progress
) -> dict[str, AreaF1]:
    """A method adapts to each slide in turn. A slide on which it does not adapt counts unadapted."""
    confusions: dict[str, list[np.ndarray]] = {name: [] for name in ("unadapted", *methods)}
    outcomes: dict[str, list[Unadapted | None]] = {name: [] for name in confusions}
    for slide_name in np.unique(data.slides):
        slide = data.subset(data.slides == slide_name)
        before = score(model, slide, runtime, progress).confusion
        confusions["unadapted"].append(before)
        for name, method in methods.items():
            outcome = try_to_adapt(method, Target(model, [slide.patches], runtime, seed, silent))
            if isinstance(outcome, Unadapted):
                confusions[name].append(before)
                outcomes[name].append(outcome)
            else:
                confusions[name].append(score(outcome, slide, runtime, progress).confusion)
                outcomes[name].append(None)
    return {name: _area_f1(np.sum(confusions[name], 0), Tally.of(outcomes[name])) for name in confusions}


def _area_f1(confusion: np.ndarray, tally: Tally) -> AreaF1:
    return AreaF1(np.full(len(confusion), np.nan) if tally.never_ran else f1_scores(confusion), tally)
