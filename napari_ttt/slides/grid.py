"""The patch grid: one for each slide, patch size and stride, anchored at level-0 (0, 0)."""

from dataclasses import dataclass, replace

import numpy as np

from napari_ttt.errors import Error
from napari_ttt.slides.region import Region

MAX_CELLS = 20_000_000


@dataclass(frozen=True)
class Grid:
    """Sizes are in level-0 pixels. A cell is a (row, column) pair: the stride-wide middle of its patch."""

    patch_px: int
    stride_px: int
    rows: int
    columns: int
    origin_px: int = 0  # of the first patch; not 0 only where it shares its centres with another model's grid

    @classmethod
    def covering(cls, width: int, height: int, patch_px: int, stride_px: int) -> "Grid":
        """Every patch that lies wholly on an image of this size."""
        if patch_px > min(width, height):
            raise Error(
                f"The slide ({width} × {height} px) is smaller than one patch ({patch_px} px): check its µm/px."
            )
        return cls(patch_px, stride_px, (height - patch_px) // stride_px + 1, (width - patch_px) // stride_px + 1)

    @property
    def margin_px(self) -> float:
        """From a patch's edge to its cell's edge."""
        return (self.patch_px - self.stride_px) / 2

    def with_patch(self, patch_px: int) -> "Grid":
        """Other patches around the same centres. The outer ones may overhang the slide."""
        return replace(self, patch_px=patch_px, origin_px=self.origin_px + (self.patch_px - patch_px) // 2)

    def cell_mm2(self, mpp: float) -> float:
        return (self.stride_px * mpp / 1000) ** 2

    def cells_in(self, region: Region | None) -> np.ndarray:
        """The (n, 2) cells whose centres lie in the region, row by row."""
        first, end = np.zeros(2, int), np.array([self.rows, self.columns])
        if region is not None:
            left, top, right, bottom = (np.array(region.bounds) - self.patch_px / 2) / self.stride_px
            first, end = np.clip(np.floor([[top, left], [bottom + 1, right + 1]]), 0, end).astype(int)
        if (count := np.prod(end - first)) > MAX_CELLS:
            raise Error(
                f"That is {count:,} patches and the limit is {MAX_CELLS:,}: "
                "use a larger stride or a smaller region, and check the µm/px."
            )
        cells = np.indices(end - first, np.int32).reshape(2, -1).T + first.astype(np.int32)
        return cells if region is None else cells[region.contains(*self.centres(cells).T)]

    def centres(self, cells: np.ndarray) -> np.ndarray:
        """(n, 2): x, y."""
        return cells[:, ::-1] * self.stride_px + self.patch_px / 2 + self.origin_px

    def boxes(self, cells: np.ndarray) -> np.ndarray:
        """(n, 4): each whole patch's x, y, width, height."""
        corners = cells[:, ::-1].astype(np.int64) * self.stride_px + self.origin_px
        return np.hstack([corners, np.full_like(corners, self.patch_px)])

    def cell_at(self, x: float, y: float) -> tuple[int, int]:
        """The cell over a point. It may lie outside the grid."""
        return int((y - self.margin_px) // self.stride_px), int((x - self.margin_px) // self.stride_px)

    def square_around(self, x: float, y: float, side_cells: int) -> Region:
        """A square of whole cells around a point, moved inward where the grid ends."""
        shape = np.array([self.rows, self.columns])
        sides = np.minimum(side_cells, shape)
        middle = (np.array([y, x]) - self.margin_px) / self.stride_px
        first = np.clip(np.round(middle - sides / 2), 0, shape - sides)
        top, left = first * self.stride_px + self.margin_px
        height, width = sides * self.stride_px
        return Region.box(left, top, width, height)
