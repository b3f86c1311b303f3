"""Named values for a slide's patches: their probabilities, their shift, or any other score.

A segmenter gives probabilities for several cells in each patch. Only this file tells the two apart.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from napari_ttt.data.reading import missing_note, require_intact
from napari_ttt.data.slide_patches import SlidePatches
from napari_ttt.errors import Error
from napari_ttt.records import Record
from napari_ttt.slides.tissue import ink_note

PROBABILITIES = "probabilities"
NO_CLASS = -1
_MANY_PATCHES = 100
_SAME_ANSWER = 1e-4


@dataclass(frozen=True, eq=False)
class PatchMap:
    """Values for a slide's patches, in named columns.

    Attributes
    ----------
    boxes : (n, 4) array
        Each row's x, y, width and height in level-0 pixels. A row is a patch or, in a segmenter's class map, a cell.
    probabilities : (n, classes) array
    labels : (n,) array
        Each row's most probable class, as an index into `classes`.
    areas_mm2 : (classes,) array
    values : (n,) array
        The score, in a map of one. ``map[name]`` gives any column, and `columns` has their names.
    missing_boxes : (m, 4) array
        The patches that are left out, since the file is damaged there.

    Examples
    --------
    >>> found = ttt.predict(slide, model, region)
    >>> list(found.columns), found.boxes.shape, found["probabilities"].shape
    (['probabilities'], (9, 4), (9, 8))
    """

    patches: SlidePatches = field(repr=False)  # in the grid's order
    # A row a patch. A score is (patches,), and the probabilities are (patches, cells, classes).
    columns: Mapping[str, np.ndarray] = field(repr=False)
    classes: list[str] = field(default_factory=list)
    missing_boxes: np.ndarray = field(default_factory=lambda: np.empty((0, 4), int), repr=False)
    provenance: Record = field(default_factory=dict, repr=False)  # what its record says of how it was made
    is_done: np.ndarray | None = field(default=None, repr=False)  # for each patch, while the map is being filled in

    @classmethod
    def blank_class_map(cls, patches: SlidePatches, classes: Sequence[str]) -> Self:
        probabilities = np.zeros((len(patches), patches.grid.split**2, len(classes)), np.float32)
        return cls(patches, {PROBABILITIES: probabilities}, list(classes), is_done=np.zeros(len(patches), bool))

    @classmethod
    def blank_score_map(cls, patches: SlidePatches, name: str) -> Self:
        return cls(patches, {name: np.zeros(len(patches), np.float32)}, is_done=np.zeros(len(patches), bool))

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.columns:
            raise Error(f"This map has no column {name!r}: choose from {', '.join(self.columns)}.")
        values = self.columns[name]
        return values.reshape(-1, len(self.classes)) if name == PROBABILITIES else self.by_row(values)

    @property
    def is_complete(self) -> bool:
        return self.is_done is None

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in self.columns.values()) + self.patches.cells.nbytes

    @property
    def values(self) -> np.ndarray:
        scores = [name for name in self.columns if name != PROBABILITIES]
        if len(scores) != 1:
            raise Error(f"This map's columns are {', '.join(self.columns)}: take one by its name, as map[name].")
        return self[scores[0]]

    @cached_property
    def probabilities(self) -> np.ndarray:
        return self[PROBABILITIES]

    @cached_property
    def by_patch(self) -> np.ndarray:
        """(patches, classes): the mean of each one's cells."""
        return self.columns[PROBABILITIES].mean(1)

    @cached_property
    def labels(self) -> np.ndarray:
        """A row that is not done yet has NO_CLASS."""
        labels = self.probabilities.argmax(1)
        return labels if self.is_done is None else np.where(self.by_row(self.is_done), labels, NO_CLASS)

    @cached_property
    def patch_labels(self) -> np.ndarray:
        """(patches,): each one's main class."""
        return self.by_patch.argmax(1)

    @property
    def boxes(self) -> np.ndarray:
        if PROBABILITIES not in self.columns:
            return self.patches.boxes
        return self.patches.grid.painted.boxes(self.patches.painted_cells)

    @property
    def unit(self) -> str:
        """What to call its rows."""
        return "patches" if self._rows_a_patch == 1 else "cells"

    @property
    def row_mm2(self) -> float:
        """A patch counts for its grid cell, so overlapping patches count no tissue twice."""
        return self.patches.grid.cell_mm2(self.patches.slide.require_mpp_xy()) / self._rows_a_patch

    @cached_property
    def areas_mm2(self) -> np.ndarray:
        return np.bincount(self.labels + 1, minlength=len(self.classes) + 1)[1:] * self.row_mm2

    @property
    def inked_count(self) -> int | None:
        """How many patches of tissue were left out, since they lie under ink."""
        return self.patches.inked_count

    @property
    def missing_note(self) -> str:
        return missing_note(len(self.missing_boxes))

    @property
    def left_out_note(self) -> str:
        return " ".join(filter(None, (self.missing_note, ink_note(self.inked_count))))

    @cached_property
    def constant_note(self) -> str:
        if not self.is_complete or len(self.probabilities) < _MANY_PATCHES:
            return ""
        if np.ptp(self.probabilities, axis=0).max() > _SAME_ANSWER:
            return ""
        return "Every patch gets the same answer: check the model's normalisation and µm/px."

    @property
    def _rows_a_patch(self) -> int:
        return self.columns[PROBABILITIES].shape[1] if PROBABILITIES in self.columns else 1

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """From a value for each patch to one for each row."""
        return values if self._rows_a_patch == 1 else values.repeat(self._rows_a_patch, 0)

    def with_patch_probabilities(self, probabilities: np.ndarray, is_done: np.ndarray) -> Self:
        """The same patches with other (patches, classes) probabilities, which all of a patch's cells share."""
        by_cell = np.broadcast_to(probabilities[:, None], self.columns[PROBABILITIES].shape)
        return replace(self, columns={PROBABILITIES: by_cell}, is_done=None if is_done.all() else is_done)

    def joined(self, other: "PatchMap") -> Self:
        """With the other's scores too, which are NaN for the patches that it lacks."""
        indices = other.indices_of(self.patches.cells)
        scores = {name: np.where(indices < 0, np.nan, values[indices]) for name, values in other.columns.items()}
        return replace(self, columns={**self.columns, **scores})

    def indices_of(self, cells: np.ndarray) -> np.ndarray:
        """For (n, 2) cells of the grid: the index of each one's patch, or −1."""
        grid = self.patches.grid
        is_on_grid = np.all((cells >= 0) & (cells < (grid.rows, grid.columns)), axis=1)
        wanted = cells @ np.array([grid.columns, 1])
        indices = np.searchsorted(self._cell_numbers, wanted).clip(max=len(self.patches) - 1)
        return np.where(is_on_grid & (self._cell_numbers[indices] == wanted), indices, -1)

    @cached_property
    def _cell_numbers(self) -> np.ndarray:
        return self.patches.cells @ np.array([self.patches.grid.columns, 1])

    def patch_at(self, x: float, y: float) -> int | None:
        """The index of the finished patch whose cell is over a level-0 point."""
        index = int(self.indices_of(np.array([self.patches.grid.cell_at(x, y)]))[0])
        return index if index >= 0 and (self.is_done is None or self.is_done[index]) else None

    def row_at(self, x: float, y: float) -> int | None:
        index = self.patch_at(x, y)
        if index is None or self._rows_a_patch == 1:
            return index
        split = self.patches.grid.split
        row, column = self.patches.grid.painted.cell_at(x, y)
        return (index * split + row % split) * split + column % split

    @cached_property
    def row_centres(self) -> np.ndarray:
        """(n, 2): x, y."""
        return self.patches.grid.painted.centres(self.patches.painted_cells)

    def paint(self, picture: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Put a value for each row, or for each patch, into a picture with a pixel for each of the map's cells."""
        cells = self._painted_cells
        picture[cells] = values if len(values) == len(cells[0]) else values.repeat(len(cells[0]) // len(values), 0)
        return picture

    def picture_of(self, values: np.ndarray, elsewhere: float) -> np.ndarray:
        """The whole grid. A patch that is not done yet looks like the glass."""
        grid = self.patches.grid.painted
        if self.is_done is not None:
            is_done = self.is_done if len(values) == len(self.is_done) else self.by_row(self.is_done)
            values = np.where(is_done, values, elsewhere)
        return self.paint(np.full((grid.rows, grid.columns), elsewhere, values.dtype), values)

    @cached_property
    def label_picture(self) -> np.ndarray:
        return self.picture_of(self.labels.astype(np.int16), NO_CLASS)

    @cached_property
    def _painted_cells(self) -> tuple[np.ndarray, ...]:
        return tuple(self.patches.painted_cells.T)


class MapFiller:
    """Goes on from a blank or unfinished map of one column, which it leaves as it is."""

    def __init__(self, start: PatchMap) -> None:
        assert start.is_done is not None
        self.patches = start.patches
        self.is_done = start.is_done.copy()
        self._start = start
        ((self._name, values),) = start.columns.items()
        self._values = values.copy() if self.is_done.any() else np.zeros(values.shape, values.dtype)

    def add(self, indices: np.ndarray, values: np.ndarray) -> None:
        """A patch that is done keeps its value, since earlier snapshots share the array."""
        is_new = ~self.is_done[indices]
        self._values[indices[is_new]] = values[is_new]
        self.is_done[indices] = True

    def snapshot(self, provenance: Record) -> PatchMap:
        columns = {self._name: self._values}
        return replace(self._start, columns=columns, is_done=self.is_done.copy(), provenance=provenance)

    def finish(self, provenance: Record) -> PatchMap:
        """What is not done by now lies on damaged tiles."""
        intact = np.flatnonzero(self.is_done)
        require_intact(len(intact))
        values = self._values if self.is_done.all() else self._values[intact]
        missing_boxes = self.patches.grid.boxes(self.patches.cells[~self.is_done])
        return PatchMap(
            self.patches.subset(intact), {self._name: values}, self._start.classes, missing_boxes, provenance
        )


def count_changes(before: PatchMap, after: PatchMap) -> list[tuple[str, str, int]]:
    """Each class that became another, and on how many rows: the commonest first."""
    classes = before.classes
    moves = before.labels * len(classes) + after.labels
    counts = np.bincount(moves[before.labels != after.labels])
    ranked = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
    return [(classes[move // len(classes)], classes[move % len(classes)], int(counts[move])) for move in ranked]


def describe_changes(before: PatchMap, after: PatchMap) -> str:
    changes = count_changes(before, after)
    total = len(before.labels)
    if not changes:
        return f"Adapting changed none of {total:,} {before.unit}."
    source, target, most = changes[0]
    changed = sum(count for _, _, count in changes)
    share = "all" if most == changed else "mostly" if most > changed / 2 else "most often"
    return f"Adapting changed {changed:,} of {total:,} {before.unit}, {share} {source} → {target}."
