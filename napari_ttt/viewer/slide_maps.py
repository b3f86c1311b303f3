"""Whole-slide maps on the grid, filled in as their patches come."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from napari_ttt.data.slide_patches import SlidePatches
    from napari_ttt.inference.outputs import Outputs
    from napari_ttt.inference.patch_map import PatchMap


class _SlideMap:
    def __init__(self, patches: SlidePatches) -> None:
        self.patches = patches
        self.is_reached = np.zeros(len(patches), bool)
        self.is_complete = False  # then what is not reached lies on damaged tiles


class ClassMap(_SlideMap):
    def __init__(self, patches: SlidePatches, class_count: int) -> None:
        from napari_ttt.shift.sampling import FeatureSampler

        super().__init__(patches)
        shape = (patches.grid.painted.rows, patches.grid.painted.columns)
        self.probabilities = np.zeros((*shape, class_count), np.float32)
        self.labels = np.full(shape, -1, np.int16)  # -1 is glass, or not reached yet
        self.counts = np.zeros(class_count, int)
        self.survey = FeatureSampler(patches)
        self.stored: PatchMap | None = None
        self.note = self.precision = ""

    @classmethod
    def of(cls, stored: PatchMap) -> ClassMap:
        """It has no survey, since features are not stored."""
        whole = cls(stored.patches, len(stored.classes))
        whole._paint(np.arange(len(stored.patches)), stored.probabilities)
        whole.stored, whole.is_complete = stored, True
        return whole

    @property
    def missing_count(self) -> int:
        if self.stored:
            return len(self.stored.missing_boxes)
        return len(self.patches) - int(self.is_reached.sum()) if self.is_complete else 0

    def as_prediction(self, classes: list[str]) -> PatchMap:
        from napari_ttt.inference.patch_map import PatchMap

        reached = np.flatnonzero(self.is_reached)
        values = self.probabilities[tuple(self.patches.subset(reached).painted_cells.T)]
        made = PatchMap.of_intact(self.patches, classes, reached, values)
        return self.stored or replace(made, provenance={"class_map_precision": self.precision})

    def add(self, indices: np.ndarray, outputs: Outputs) -> None:
        self._paint(indices, outputs.by_cell.reshape(-1, len(self.counts)))
        self.survey.add(indices, outputs)

    def _paint(self, indices: np.ndarray, probabilities: np.ndarray) -> None:
        self.is_reached[indices], cells = True, tuple(self.patches.subset(indices).painted_cells.T)
        self.probabilities[cells] = probabilities
        self.labels[cells] = labels = probabilities.argmax(1)
        self.counts += np.bincount(labels, minlength=len(self.counts))


class ValueMap(_SlideMap):
    def __init__(self, patches: SlidePatches) -> None:
        super().__init__(patches)
        self.values = np.full((patches.grid.rows, patches.grid.columns), np.nan, np.float32)

    @classmethod
    def of(cls, patches: SlidePatches, values: np.ndarray) -> ValueMap:
        whole = cls(patches)
        whole.add(np.arange(len(patches)), values)
        whole.is_complete = True
        return whole

    @property
    def by_patch(self) -> np.ndarray:
        return self.values[tuple(self.patches.cells.T)]

    def add(self, indices: np.ndarray, values: np.ndarray) -> None:
        self.is_reached[indices], self.values[tuple(self.patches.cells[indices].T)] = True, values
