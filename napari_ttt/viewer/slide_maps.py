"""Whole-slide maps on the grid, filled in as their patches come."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from napari_ttt.inference.engine import Outputs
    from napari_ttt.inference.patches import SlidePatches
    from napari_ttt.inference.prediction import Prediction


class _SlideMap:
    def __init__(self, patches: SlidePatches) -> None:
        self.patches = patches
        self.shape = (patches.grid.rows, patches.grid.columns)
        self.is_reached = np.zeros(len(patches), bool)

    @property
    def is_complete(self) -> bool:
        return bool(self.is_reached.all())

    def _reach(self, indices: np.ndarray) -> tuple[np.ndarray, ...]:
        self.is_reached[indices] = True
        return tuple(self.patches.cells[indices].T)


class ClassMap(_SlideMap):
    def __init__(self, patches: SlidePatches, class_count: int) -> None:
        from napari_ttt.shift.survey import Survey

        super().__init__(patches)
        self.probabilities = np.zeros((*self.shape, class_count), np.float32)
        self.labels = np.full(self.shape, -1, np.int16)  # -1 is glass, or not reached yet
        self.counts = np.zeros(class_count, int)
        self.survey = Survey(patches)

    def as_prediction(self, classes: list[str]) -> Prediction:
        from napari_ttt.inference.prediction import Prediction

        return Prediction(self.patches, classes, self.probabilities[tuple(self.patches.cells.T)])

    def add(self, indices: np.ndarray, outputs: Outputs) -> None:
        cells = self._reach(indices)
        self.probabilities[cells] = outputs.probabilities
        self.labels[cells] = labels = outputs.probabilities.argmax(1)
        self.counts += np.bincount(labels, minlength=len(self.counts))
        self.survey.add(indices, outputs)


class ValueMap(_SlideMap):
    def __init__(self, patches: SlidePatches) -> None:
        super().__init__(patches)
        self.values = np.full(self.shape, np.nan, np.float32)

    @property
    def by_patch(self) -> np.ndarray:
        return self.values[tuple(self.patches.cells.T)]

    def add(self, indices: np.ndarray, values: np.ndarray) -> None:
        self.values[self._reach(indices)] = values
