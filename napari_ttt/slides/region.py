"""An area of a slide, in level-0 pixels."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import shapely
from numpy.typing import ArrayLike

from napari_ttt.errors import Error

_NEEDS_CORNERS = "A region needs at least three corners, each a finite (x, y) pair of numbers."


@dataclass(frozen=True)
class Region:
    """An area of a slide, in level-0 pixels. A patch belongs to it when the patch's centre does.

    Make one with ``Region.box(x, y, width, height)`` or ``Region.polygon(points, holes)``.

    Parameters
    ----------
    geometry : shapely.Geometry

    Examples
    --------
    >>> ttt.Region.box(300, 750, 450, 450).bounds
    (300.0, 750.0, 750.0, 1200.0)
    """

    geometry: shapely.Geometry

    @classmethod
    def box(cls, x: float, y: float, width: float, height: float) -> Self:
        try:
            has_area = bool(width > 0 and height > 0)
            right, bottom = x + width, y + height
        except (TypeError, ValueError) as error:
            raise Error("A region's x, y, width and height must be numbers: give them in level-0 pixels.") from error
        if not has_area:
            raise Error(f"A region of {width} × {height} px has no area: give a positive width and height.")
        return cls.polygon([(x, y), (right, y), (right, bottom), (x, bottom)])

    @classmethod
    def polygon(cls, points: ArrayLike, holes: Sequence[ArrayLike] = ()) -> Self:
        """From (x, y) corners. An outline that crosses itself keeps all its loops."""
        try:
            rings = [np.asarray(ring, float) for ring in (points, *holes)]
        except (TypeError, ValueError, OverflowError) as error:
            raise Error(_NEEDS_CORNERS) from error
        if any(ring.shape[1:] != (2,) or len(ring) < 3 or not np.isfinite(ring).all() for ring in rings):
            raise Error(_NEEDS_CORNERS)
        geometry = shapely.make_valid(shapely.Polygon(rings[0], rings[1:]), method="structure", keep_collapsed=False)
        if geometry.area == 0:
            raise Error("The region's corners lie on one line: draw a shape that encloses some tissue.")
        return cls(geometry)

    @cached_property
    def digest(self) -> str:
        """Of its outline, which may have a million corners."""
        return hashlib.sha256(self.geometry.wkb).hexdigest()

    def __hash__(self) -> int:
        return hash(self.digest)

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """Left, top, right, bottom."""
        return self.geometry.bounds

    def contains(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        # The nudge gives a point on a shared edge to exactly one of two neighbouring regions.
        return shapely.contains_xy(self.geometry, x + 1e-6, y + 2e-6)


class TissueEdit(NamedTuple):
    """A user's correction to the tissue that was found. A later one overrides an earlier."""

    region: Region
    is_tissue: bool
