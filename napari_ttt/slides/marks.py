"""What a person says the tissue is, at points of a slide. They hold for any model and any grid."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from napari_ttt.names import class_indices, name_key
from napari_ttt.slides.grid import Grid


class Mark(NamedTuple):
    x: float  # in level-0 pixels
    y: float
    name: str  # of its class


class MarkedCell(NamedTuple):
    label: int
    mark: Mark


def marked_cells(marks: Iterable[Mark], grid: Grid, classes: Sequence[str]) -> dict[tuple[int, int], MarkedCell]:
    """The marks of these classes. Of several in one cell, the nearest to its centre speaks for the patch.

    Where the nearest ones disagree, as when two people marked one patch, it counts as unmarked.
    """
    labels = class_indices(classes)
    known = sorted(mark for mark in marks if name_key(mark.name) in labels)
    points = np.array([mark[:2] for mark in known]).reshape(-1, 2)
    cells = ((points - grid.margin_px) // grid.stride_px).astype(int)[:, ::-1]
    distances = np.linalg.norm(points - grid.centres(cells), axis=1)
    nearest: dict[tuple[int, int], MarkedCell] = {}
    least_distances = {}
    disputed = set()
    for index in np.argsort(distances, kind="stable"):
        row, column = cells[index].tolist()
        found = MarkedCell(labels[name_key(known[index].name)], known[index])
        if (row, column) not in nearest:
            nearest[row, column] = found
            least_distances[row, column] = distances[index]
        elif distances[index] == least_distances[row, column] and found.label != nearest[row, column].label:
            disputed.add((row, column))
    return {cell: found for cell, found in nearest.items() if cell not in disputed}
