"""The class map of a slide or region."""

import logging
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from napari_ttt.data.reading import missing_note
from napari_ttt.data.slide_patches import SlidePatches, select_patches
from napari_ttt.errors import explaining_out_of_memory
from napari_ttt.inference.arguments import check_arguments
from napari_ttt.inference.int8_engine import engine_for_map
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, silent
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide
from napari_ttt.slides.tissue import ink_note

_MANY_PATCHES = 100


@dataclass(frozen=True, eq=False)
class Prediction:
    patches: SlidePatches = field(repr=False)
    classes: list[str]
    probabilities: np.ndarray  # (n, classes): a row for each patch or, from a segmenter, for each cell of each patch
    missing_boxes: np.ndarray = field(default_factory=lambda: np.empty((0, 4), int))  # of patches on damaged tiles

    provenance: dict[str, Any] = field(default_factory=dict, repr=False)  # what its record says of how it was made

    @classmethod
    def of_intact(cls, patches: SlidePatches, classes: list[str], indices: np.ndarray, values: np.ndarray) -> Self:
        """`values` are the probabilities of the patches at `indices`, and the others are missing."""
        missing = patches.grid.boxes(np.delete(patches.cells, indices, 0))
        return cls(patches.subset(indices), classes, values.reshape(-1, len(classes)), missing)

    @property
    def inked_count(self) -> int | None:
        """How many patches of tissue were left out, since they lie under ink."""
        return self.patches.inked_count

    @property
    def left_out_note(self) -> str:
        return " ".join(filter(None, (missing_note(len(self.missing_boxes)), ink_note(self.inked_count))))

    @property
    def unit(self) -> str:
        return "patches" if self.patches.grid.split == 1 else "cells"

    @cached_property
    def by_patch(self) -> np.ndarray:
        """(patches, classes): the mean of each one's cells."""
        return self.probabilities.reshape(len(self.patches), -1, len(self.classes)).mean(1)

    @property
    def boxes(self) -> np.ndarray:
        """(n, 4): each whole patch's x, y, width, height in level-0 pixels, or each cell's."""
        return self.patches.grid.painted.boxes(self.patches.painted_cells)

    @cached_property
    def labels(self) -> np.ndarray:
        """(n,): each patch's most probable class, as an index into `classes`."""
        return self.probabilities.argmax(1)

    @property
    def areas_mm2(self) -> np.ndarray:
        """(classes,). A patch counts for its grid cell, so overlapping patches count no tissue twice."""
        cell_mm2 = self.patches.grid.painted.cell_mm2(self.patches.slide.require_mpp_xy())
        return np.bincount(self.labels, minlength=len(self.classes)) * cell_mm2


@explaining_out_of_memory()
def predict(
    slide: Slide,
    model: Model,
    region: Region | None = None,
    *,
    stride: int | None = None,
    tissue_only: bool = True,
    device: str | None = None,
    precision: str | None = None,
    progress: Progress = silent,
) -> Prediction:
    """Classify each patch whose centre lies in the region. `stride` is in the model's patch pixels."""
    check_arguments(slide, model, region)
    runtime = choose_runtime(device, precision)
    patches = select_patches(slide, model.config, region, stride, tissue_only)
    engine = engine_for_map(model.network, runtime, patches, progress)
    outputs = engine.classify(patches, progress=progress)
    prediction = Prediction.of_intact(patches, model.classes, outputs.indices, outputs.by_cell)
    prediction.provenance["class_map_precision"] = engine.precision
    for note in filter(None, (prediction.left_out_note, constant_note(prediction.probabilities))):
        logging.getLogger("napari_ttt").warning("%s: %s", slide.name, note)
    return prediction


def constant_note(probabilities: np.ndarray) -> str:
    if len(probabilities) < _MANY_PATCHES or np.ptp(probabilities, axis=0).max() > 1e-4:
        return ""
    return "Every patch gets the same answer: check the model's normalisation and µm/px."


def count_changes(before: Prediction, after: Prediction) -> list[tuple[str, str, int]]:
    """Each class that became another, and on how many patches: the commonest first."""
    classes = before.classes
    counts = np.bincount((before.labels * len(classes) + after.labels)[before.labels != after.labels])
    ranked = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
    return [(classes[move // len(classes)], classes[move % len(classes)], int(counts[move])) for move in ranked]


def describe_changes(before: Prediction, after: Prediction) -> str:
    changes, total = count_changes(before, after), len(before.probabilities)
    if not changes:
        return f"Adapting changed none of {total:,} {before.unit}."
    (source, target, most), count = changes[0], sum(change[2] for change in changes)
    share = "all" if most == count else "mostly" if most > count / 2 else "most often"
    return f"Adapting changed {count:,} of {total:,} {before.unit}, {share} {source} → {target}."
