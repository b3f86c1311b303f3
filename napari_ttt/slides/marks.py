"""What a person says the tissue is, at points of a slide. They hold for any model and any grid."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from napari_ttt.slides.grid import Grid


class Mark(NamedTuple):
    x: float  # in level-0 pixels
    y: float
    name: str  # of its class


def marks_by_cell(marks: Iterable[Mark], grid: Grid) -> dict[tuple[int, int], Mark]:
    """Of several marks in one cell, the one nearest to its centre speaks for the patch."""
    ordered = sorted(marks)  # so that a tie does not depend on the order of marking
    points = np.array([mark[:2] for mark in ordered]).reshape(-1, 2)
    cells = ((points - grid.margin_px) // grid.stride_px).astype(int)[:, ::-1]
    distances = np.linalg.norm(points - grid.centres(cells), axis=1)
    furthest_first = np.argsort(-distances, kind="stable")
    return {tuple(cells[index].tolist()): ordered[index] for index in furthest_first}
