"""An area of a slide, in level-0 pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely
from numpy.typing import ArrayLike

from napari_ttt.errors import Error


@dataclass(frozen=True)
class Region:
    geometry: shapely.Geometry

    @classmethod
    def box(cls, x: float, y: float, width: float, height: float) -> Self:
        if not (width > 0 and height > 0):
            raise Error(f"A region of {width} × {height} px has no area: give a positive width and height.")
        return cls.polygon([(x, y), (x + width, y), (x + width, y + height), (x, y + height)])

    @classmethod
    def polygon(cls, points: ArrayLike, holes: Sequence[ArrayLike] = ()) -> Self:
        """From (x, y) corners. An outline that crosses itself keeps all its loops."""
        rings = [np.asarray(ring, float) for ring in (points, *holes)]
        if any(ring.shape[1:] != (2,) or len(ring) < 3 or not np.isfinite(ring).all() for ring in rings):
            raise Error("A region needs at least three corners, each a finite (x, y) pair.")
        geometry = shapely.make_valid(shapely.Polygon(rings[0], rings[1:]), method="structure", keep_collapsed=False)
        if geometry.area == 0:
            raise Error("The region's corners lie on one line: draw a shape that encloses some tissue.")
        return cls(geometry)

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """Left, top, right, bottom."""
        return self.geometry.bounds

    def contains(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        # The nudge gives a point on a shared edge to exactly one of two neighbouring regions.
        return shapely.contains_xy(self.geometry, x + 1e-6, y + 2e-6)
