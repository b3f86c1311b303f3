"""A segmenter's F1 on all of its data, as it is and under each method."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from napari_ttt.adaptation.api import apply_method
from napari_ttt.adaptation.method import Method, Target
from napari_ttt.data.labelled import Dataset
from napari_ttt.errors import Error
from napari_ttt.inference.runtime import Runtime
from napari_ttt.metrics import f1_scores
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, silent
from napari_ttt.training.run import score

_MIN_SLIDE_PATCHES = 32


def pooling_tiles(data: Dataset) -> Dataset:
    """Images that are too small to adapt to count as one slide."""
    is_tiles = np.median(np.unique(data.slides, return_counts=True)[1]) < _MIN_SLIDE_PATCHES
    return replace(data, slides=np.full(len(data), "")) if is_tiles else data


def f1_by_method(
    model: Model, data: Dataset, methods: Mapping[str, Method], runtime: Runtime, seed: int, progress: Progress
) -> dict[str, np.ndarray]:
    """Each class's, by area. A method adapts to each slide; where it cannot, the slide counts unadapted."""
    totals = dict.fromkeys(["unadapted", *methods], np.zeros((len(model.classes),) * 2))
    for slide in (data.subset(data.slides == name) for name in np.unique(data.slides)):
        for name in totals:
            adapted = model
            if name in methods:
                with suppress(Error):
                    adapted = apply_method(methods[name], Target(model, [slide.patches], runtime, seed, silent))
            totals[name] = totals[name] + score(name, adapted, slide, runtime, progress).confusion
    return {name: f1_scores(total) for name, total in totals.items()}
