"""A slide's annotations."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely

from napari_ttt.errors import Error
from napari_ttt.names import find_class, name_key
from napari_ttt.slides.grid import MAX_CELLS
from napari_ttt.slides.region import Region

UNNAMED = "unnamed"
EVERYTHING_ELSE = "*"
_MANY_POINTS = 200_000


class Shape(NamedTuple):
    geometry: shapely.Geometry | None  # None for a point or a line
    name: str  # of its class


@dataclass(frozen=True, eq=False)
class Annotations:
    file_name: str
    shapes: list[Shape]  # each has an area, in level-0 pixels
    without_area: int
    off_the_slide: int

    @cached_property
    def names(self) -> list[str]:
        """The classes, each in the first spelling that the file uses."""
        spellings = list(dict.fromkeys(shape.name for shape in self.shapes))
        return sorted({name_key(name): name for name in reversed(spellings)}.values(), key=name_key)

    @property
    def summary(self) -> str:
        notes = ((self.off_the_slide, "off the slide"), (self.without_area, "points or lines"))
        left_out = " and ".join(f"{count:,} {what}" for count, what in notes if count)
        return f"{self.file_name}: {len(self.shapes):,} shapes{f', leaving out {left_out}' if left_out else ''}."

    def require_on_slide(self) -> None:
        """An empty file is a slide with nothing to outline, but one that misses the slide is another slide's."""
        if self.off_the_slide and not self.shapes:
            self.region()

    def region(self, name: str | None = None) -> Region:
        """All shapes of one class, or of every class."""
        parts = [shape.geometry for shape in self.shapes if name is None or name_key(shape.name) == name_key(name)]
        if name is not None and not parts:
            raise Error(f"{self.file_name} has no class {name!r} on this slide: choose from {', '.join(self.names)}.")
        if not parts:
            raise Error(f"{self.summary} Check that it was drawn on this slide.")
        return Region(shapely.union_all(parts))

    def unmatched(self, classes: Sequence[str], mapping: Mapping[str, str | None] | None = None) -> list[str]:
        return [name for name in self.names if find_class(name, [*classes, *(mapping or ())]) < 0]

    def labels(
        self, boxes: np.ndarray, classes: Sequence[str], mapping: Mapping[str, str | None] | None = None
    ) -> np.ndarray:
        """(n,): the class of the smallest labelled shape over each patch's centre, or −1.

        `mapping` gives a model's class, or None, for names that match none. The name "*" is what no shape covers.
        """
        if len(boxes) > _MANY_POINTS:  # as of a segmenter's cells, which lie on a lattice
            (x, columns), (y, rows) = (
                np.unique(each, return_inverse=True) for each in (boxes[:, :2] + boxes[:, 2:] / 2).T
            )
            if len(x) * len(y) <= MAX_CELLS:
                return self.painter(classes, mapping)(x, y)[rows, columns]
        geometries, of_shape, elsewhere = self._ranked(classes, mapping)
        shapes, patches = shapely.STRtree(shapely.points(boxes[:, :2] + boxes[:, 2:] / 2)).query(
            geometries, "intersects"
        )
        order, labels = np.argsort(shapes), np.full(len(boxes), elsewhere)
        labels[patches[order]] = of_shape[shapes[order]]
        return labels

    def painter(
        self, classes: Sequence[str], mapping: Mapping[str, str | None] | None
    ) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """The same rule for every point of a lattice: from rising x and y, to (y, x) classes."""
        geometries, of_shape, elsewhere = self._ranked(classes, mapping)
        tree = shapely.STRtree(geometries)

        def paint(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            labels, window = np.full((len(y), len(x)), elsewhere), shapely.box(x[0] - 1, y[0] - 1, x[-1] + 1, y[-1] + 1)
            for shape in np.sort(tree.query(window)):
                # The piece is this thread's own, and a prepared shape is not safe to share.
                if not (piece := shapely.intersection(geometries[shape], window)).is_empty:
                    shapely.prepare(piece)
                    left, top, right, bottom = piece.bounds
                    rows, columns = slice(*np.searchsorted(y, (top, bottom))), slice(*np.searchsorted(x, (left, right)))
                    labels[rows, columns][shapely.intersects_xy(piece, x[None, columns], y[rows, None])] = of_shape[
                        shape
                    ]
            return labels

        return paint

    def _ranked(
        self, classes: Sequence[str], mapping: Mapping[str, str | None] | None
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """The shapes with their classes, of which the last over a point wins; and the class of what none covers."""
        chosen = {name_key(name): -1 if to is None else find_class(to, classes) for name, to in (mapping or {}).items()}
        for to in (to for to in (mapping or {}).values() if to is not None and find_class(to, classes) < 0):
            raise Error(f"The model has no class {to!r}: choose from {', '.join(classes)}.")
        by_key = {name_key(name): chosen.get(name_key(name), find_class(name, classes)) for name in self.names}
        of_shape = np.array([by_key[name_key(shape.name)] for shape in self.shapes], int)
        geometries = np.array([shape.geometry for shape in self.shapes], object)
        order = np.lexsort((-shapely.area(geometries), of_shape >= 0))  # outlines with no class, then the largest
        return geometries[order], of_shape[order], chosen.get(EVERYTHING_ELSE, -1)


def area_of(shell: Sequence, holes: Sequence[Sequence] = ()) -> shapely.Geometry | None:
    """None where the points enclose nothing. An outline that crosses itself keeps all its loops."""
    rings = [np.array(ring, float) for ring in (shell, *holes)]
    if any(ring.size and (ring.ndim != 2 or ring.shape[1] < 2 or not np.all(np.abs(ring) < 1e9)) for ring in rings):
        raise ValueError("a coordinate is not a pair of numbers")
    if len(rings[0]) < 3:
        return None
    polygon = shapely.Polygon(rings[0][:, :2], [ring[:, :2] for ring in rings[1:] if len(ring) >= 3])
    valid = shapely.make_valid(polygon, method="structure", keep_collapsed=False)
    return valid if valid.area > 0 else None
