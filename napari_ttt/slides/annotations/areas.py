"""Areas from the points that drawing tools store, and cutting one out of another."""

from collections.abc import Callable, Sequence

import numpy as np
import shapely
from numpy.typing import ArrayLike

_MAX_COORDINATE = 1e9
_ELLIPSE_CORNERS = 64
_ISLAND_SHARE = 0.9  # a hand-drawn island may cross the edge of its hole a little

# Whether a hole leaves alone a polygon that it may overlap. It is given the hole, then the polygon.
Spares = Callable[[shapely.Geometry, shapely.Geometry], bool]


def as_points(ring: ArrayLike) -> np.ndarray:
    """(n, 2). A third coordinate is dropped."""
    points = np.array(ring, float)
    if points.size == 0:
        return np.empty((0, 2))
    if points.ndim != 2 or points.shape[1] < 2 or not np.all(np.abs(points) < _MAX_COORDINATE):
        raise ValueError("a coordinate is not a pair of numbers")
    return points[:, :2]


def area_of(shell: ArrayLike, holes: Sequence[ArrayLike] = ()) -> shapely.Geometry | None:
    """None where the points enclose nothing. An outline that crosses itself keeps all its loops."""
    outer, *inner = (as_points(ring) for ring in (shell, *holes))
    if len(outer) < 3:
        return None
    polygon = shapely.Polygon(outer, [ring for ring in inner if len(ring) >= 3])
    valid = shapely.make_valid(polygon, method="structure", keep_collapsed=False)
    return valid if valid.area > 0 else None


def rectangle_of(points: np.ndarray) -> shapely.Geometry | None:
    """From its corners in any order, of which two opposite ones are enough, or from its outline."""
    low, high = points.min(0), points.max(0)
    if not np.all((points == low) | (points == high)):
        return area_of(points)
    (left, top), (right, bottom) = low, high
    return area_of([(left, top), (right, top), (right, bottom), (left, bottom)])


def ellipse_of(points: np.ndarray) -> shapely.Geometry | None:
    """From corners of its box, from the ends of its axes, or from its outline."""
    if len(points) > 5:  # more than a closed box has
        return area_of(points)
    low, high = points.min(0), points.max(0)
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)
    return area_of((low + high) / 2 + (high - low) / 2 * np.c_[np.cos(angles), np.sin(angles)])


def cut_out(areas: Sequence[shapely.Geometry], holes: Sequence[shapely.Geometry], spares: Spares) -> list:
    """Each area without the holes, which can leave it empty. Each polygon of an area or a hole is judged alone."""
    if not holes:
        return list(areas)
    tree = shapely.STRtree(shapely.get_parts(holes))

    def cut(polygon: shapely.Geometry) -> shapely.Geometry:
        near = tree.geometries[tree.query(polygon)]
        cutting = [hole for hole in near if not spares(hole, polygon)]
        return polygon.difference(shapely.union_all(cutting)) if cutting else polygon

    remains = ([cut(polygon) for polygon in shapely.get_parts(area)] for area in areas)
    return [parts[0] if len(parts) == 1 else shapely.union_all(parts) for parts in remains]


def is_larger(hole: shapely.Geometry, polygon: shapely.Geometry) -> bool:
    return hole.area > polygon.area


def surrounds(hole: shapely.Geometry, polygon: shapely.Geometry) -> bool:
    """Whether the polygon is an island in the hole."""
    if not is_larger(hole, polygon):
        return False
    shapely.prepare(hole)  # one long outline may lie around thousands of cells
    if not hole.intersects(polygon):
        return False
    return hole.covers(polygon) or hole.intersection(polygon).area >= _ISLAND_SHARE * polygon.area
