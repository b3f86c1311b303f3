"""A slide's annotations, as regions and as labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely

from napari_ttt.errors import Error
from napari_ttt.names import class_indices, name_key
from napari_ttt.slides.annotations.areas import cut_out, is_larger
from napari_ttt.slides.annotations.exclusions import is_exclusion, is_outline, means_outside
from napari_ttt.slides.grid import MAX_CELLS
from napari_ttt.slides.region import Region

UNNAMED = "unnamed"
EVERYTHING_ELSE = "*"
_MANY_POINTS = 200_000

# The class that a name stands for. None drops its shapes, and the name "*" is what no shape covers.
ClassMap = Mapping[str, str | None]


class Shape(NamedTuple):
    geometry: shapely.Geometry
    name: str  # of its class


class Detection(Shape):
    """One that a program found, and nobody drew."""


class Cell(Detection):
    """Where its class is not one of those asked for, it says nothing about the tissue around it."""


class LeftOut(StrEnum):
    """What stands in a file, and gives no shape."""

    POINT_OR_LINE = "points or lines"
    EMPTY = "with no coordinates"
    DETECTION = "unclassified detections"
    EXCLUDED = "wholly excluded"
    STRAY_HOLE = "negative regions that touch no shape of their layer"


def shape_or_line(area: shapely.Geometry | None, name: str, kind: type[Shape] = Shape) -> Shape | LeftOut:
    return LeftOut.POINT_OR_LINE if area is None else kind(area, name)


@dataclass(frozen=True, eq=False)
class Annotations:
    file_name: str
    shapes: list[Shape]  # in level-0 pixels, with the exclusions cut out of the others
    without_area: int
    off_the_slide: int
    also_left_out: Mapping[LeftOut, int] = field(default_factory=dict)

    @cached_property
    def names(self) -> list[str]:
        """The classes, each in the first spelling that the file uses."""
        return sorted({key: name for name, key in reversed(self._keys.items())}.values(), key=name_key)

    @cached_property
    def _keys(self) -> dict[str, str]:
        """The `name_key` of each spelling."""
        return {name: name_key(name) for name in dict.fromkeys(shape.name for shape in self.shapes)}

    @property
    def summary(self) -> str:
        counts = {"off the slide": self.off_the_slide, LeftOut.POINT_OR_LINE: self.without_area}
        notes = [f"{count:,} {what}" for what, count in (*counts.items(), *self.also_left_out.items()) if count]
        left_out = f", leaving out {' and '.join(notes)}" if notes else ""
        excluding = ", ".join(filter(is_exclusion, self.names))
        cut = f" Cut out of the others: {excluding}." if excluding else ""
        return f"{self.file_name}: {len(self.shapes):,} shapes{left_out}.{cut}"

    def require_on_slide(self) -> None:
        """An empty file is a slide with nothing to outline, but one that misses the slide is another slide's."""
        if self.off_the_slide and not self.shapes:
            raise self._has_no_shapes()

    def region(self, name: str | None = None) -> Region:
        """All shapes of one class, or of every class but the exclusions."""
        if name is None:
            return self.region_for((), {})
        key = name_key(name)
        parts = [shape.geometry for shape in self.shapes if self._keys[shape.name] == key]
        if not parts:
            raise Error(f"{self.file_name} has no class {name!r} on this slide: choose from {', '.join(self.names)}.")
        return Region(shapely.union_all(parts))

    def region_for(self, classes: Sequence[str], mapping: ClassMap) -> Region:
        """All shapes, without the exclusions that have no class and what `mapping` drops."""
        if not self.shapes:
            raise self._has_no_shapes()
        labels = _labels_by_key(classes, mapping)
        dropped = {name_key(name) for name, to in mapping.items() if to is None}
        excluded = {key for name, key in self._keys.items() if key not in labels and is_exclusion(name)}
        cutting = (shape for shape in self.shapes if not isinstance(shape, Cell) and not is_outline(shape.name))
        holes = [shape.geometry for shape in cutting if self._keys[shape.name] in dropped]
        left_out = dropped | excluded
        areas = [shape.geometry for shape in self.shapes if self._keys[shape.name] not in left_out]
        whole = shapely.union_all(cut_out(areas, holes, spares=is_larger))
        if whole.is_empty:
            raise Error(
                f"Every shape of {self.file_name} is excluded or dropped: "
                "outline the tissue too, or give the rest a class with --class-map '*=CLASS'."
            )
        return Region(whole)

    def unmatched(self, classes: Sequence[str], mapping: ClassMap | None = None) -> list[str]:
        """The names that have no class, and that `mapping` does not drop."""
        known = set(map(name_key, (*classes, *(mapping or ()))))
        outside_has_class = bool(mapping and mapping.get(EVERYTHING_ELSE))
        unknown = (name for name in self.names if self._keys[name] not in known)
        return [name for name in unknown if not (outside_has_class and means_outside(name))]

    def labels(self, boxes: np.ndarray, classes: Sequence[str], mapping: ClassMap | None = None) -> np.ndarray:
        """(n,): the class of the smallest shape over each patch's centre, or −1 where that has none.

        `mapping` gives a model's class, or None, for names that match none. The name "*" is what no shape covers.
        """
        centres = boxes[:, :2] + boxes[:, 2:] / 2
        if len(boxes) > _MANY_POINTS:  # as of a segmenter's cells, which lie on a lattice
            (x, columns), (y, rows) = (np.unique(each, return_inverse=True) for each in centres.T)
            if len(x) * len(y) <= MAX_CELLS:
                return self.painter(classes, mapping)(x, y)[rows, columns]
        polygons, of_polygon, elsewhere = self._ranked(classes, mapping or {})
        ranks, patches = shapely.STRtree(shapely.points(centres)).query(polygons, "intersects")
        winners = np.full(len(boxes), -1)
        np.maximum.at(winners, patches, ranks)
        return np.append(of_polygon, elsewhere)[winners]

    def painter(
        self, classes: Sequence[str], mapping: ClassMap | None
    ) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """The same rule for every point of a lattice: from rising x and y, to (y, x) classes."""
        polygons, of_polygon, elsewhere = self._ranked(classes, mapping or {})
        tree = shapely.STRtree(polygons)

        def paint(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            labels = np.full((len(y), len(x)), elsewhere)
            window = shapely.box(x[0] - 1, y[0] - 1, x[-1] + 1, y[-1] + 1)
            for rank in np.sort(tree.query(window)):
                # The piece is this thread's own, and a prepared shape is not safe to share.
                piece = shapely.intersection(polygons[rank], window)
                if piece.is_empty:
                    continue
                shapely.prepare(piece)
                left, top, right, bottom = piece.bounds
                rows = slice(np.searchsorted(y, top), np.searchsorted(y, bottom, "right"))
                columns = slice(np.searchsorted(x, left), np.searchsorted(x, right, "right"))
                is_inside = shapely.intersects_xy(piece, x[None, columns], y[rows, None])
                labels[rows, columns][is_inside] = of_polygon[rank]
            return labels

        return paint

    def _ranked(self, classes: Sequence[str], mapping: ClassMap) -> tuple[np.ndarray, np.ndarray, int]:
        """The polygons with their classes, of which the last over a point wins; and the class of what none covers."""
        labels = _labels_by_key(classes, mapping)
        elsewhere = labels.get(EVERYTHING_ELSE, -1)
        by_name = {name: labels.get(key, elsewhere if means_outside(name) else -1) for name, key in self._keys.items()}
        shapes = [shape for shape in self.shapes if by_name[shape.name] >= 0 or not isinstance(shape, Cell)]
        of_shape = np.array([by_name[shape.name] for shape in shapes], int)
        is_above_outlines = np.array([not is_outline(shape.name) for shape in shapes], bool)
        geometries = np.array([shape.geometry for shape in shapes], object)
        polygons, owners = shapely.get_parts(geometries, return_index=True)
        of_polygon = of_shape[owners]
        has_class = of_polygon >= 0  # decides between two copies
        order = np.lexsort((has_class, -shapely.area(polygons), is_above_outlines[owners]))
        return polygons[order], of_polygon[order], elsewhere

    def _has_no_shapes(self) -> Error:
        return Error(f"{self.summary} Check that it was drawn on this slide.")


def _labels_by_key(classes: Sequence[str], mapping: ClassMap) -> dict[str, int]:
    """For the `name_key` of each class and each mapped name, its index in `classes`, or −1 where it is dropped."""
    indices = class_indices(classes)
    labels = dict(indices)
    for name, to in mapping.items():
        if to is not None and name_key(to) not in indices:
            raise Error(f"The model has no class {to!r}: choose from {', '.join(classes)}.")
        labels[name_key(name)] = -1 if to is None else indices[name_key(to)]
    return labels
