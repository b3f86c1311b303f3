"""The patch grid: one for each slide, patch size and stride, anchored at level-0 (0, 0)."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from napari_ttt.errors import Error
from napari_ttt.slides.region import Region

MAX_CELLS = 20_000_000
_MAX_PAINTED_CELLS = 4_000_000


@dataclass(frozen=True, eq=False)
class Grid:
    """A cell is a (row, column) pair: the stride-wide middle of its patch.

    Sizes are (x, y) pairs in level-0 pixels. They differ where a slide's pixels are not square.
    """

    patch_px: np.ndarray
    stride_px: np.ndarray
    rows: int
    columns: int
    # Of the first patch. It is not 0 only where the patches share their centres with another model's.
    origin_px: np.ndarray = field(default_factory=lambda: np.zeros(2, int))
    split: int = 1  # a segmenter paints this many squared smaller cells in each

    @classmethod
    def covering(cls, width: int, height: int, patch_px: ArrayLike, stride_px: ArrayLike) -> "Grid":
        """Every patch that lies wholly on an image of this size."""
        patch, stride = np.broadcast_to(patch_px, 2), np.broadcast_to(stride_px, 2)
        if np.any(patch > (width, height)):
            raise Error(
                f"The slide ({width} × {height} px) is smaller than one patch ({patch.max()} px): check its µm/px."
            )
        columns, rows = (((width, height) - patch) // stride + 1).tolist()
        return cls(patch, stride, rows, columns)

    @property
    def margin_px(self) -> np.ndarray:
        """From a patch's edge to its cell's edge."""
        return (self.patch_px - self.stride_px) / 2

    def with_patch(self, patch_px: np.ndarray) -> "Grid":
        """Other patches around the same centres. The outer ones may overhang the slide."""
        return replace(self, patch_px=patch_px, origin_px=self.origin_px + (self.patch_px - patch_px) // 2)

    def split_up_to(self, most: int) -> "Grid":
        """As finely as a map of the whole slide has room for, in a power of two."""
        room = min(most, *self.stride_px, (_MAX_PAINTED_CELLS / self.rows / self.columns) ** 0.5)
        return replace(self, split=2 ** int(np.log2(max(1, room))))

    @property
    def painted(self) -> "Grid":
        """The grid of the map."""
        if self.split == 1:
            return self
        stride = self.stride_px / self.split
        return _PaintedGrid(stride + 2 * self.margin_px, stride, self.rows * self.split, self.columns * self.split)

    def painted_cells(self, cells: np.ndarray) -> np.ndarray:
        """(n × split², 2): those of each of these cells in turn."""
        within = np.indices((self.split, self.split), np.int32).reshape(2, -1).T
        return (cells[:, None] * self.split + within).reshape(-1, 2)

    def cell_boxes(self, cells: np.ndarray) -> np.ndarray:
        """(n, 4): each cell's x, y, width and height."""
        corners = cells[:, ::-1] * self.stride_px + self.origin_px + self.margin_px
        return np.hstack([corners, np.broadcast_to(self.stride_px, corners.shape)])

    def cells_of(self, boxes: np.ndarray) -> np.ndarray:
        """The nearest cells to those that have these boxes."""
        places = (boxes[:, :2] + (boxes[:, 2:] - self.patch_px) / 2) / self.stride_px
        return np.nan_to_num(places[:, ::-1]).round().clip(0, (self.rows - 1, self.columns - 1)).astype(np.int32)

    def cell_mm2(self, mpp_xy: tuple[float, float]) -> float:
        return float(np.prod(self.stride_px * mpp_xy / 1000))

    def cells_in(self, region: Region | None) -> np.ndarray:
        """The (n, 2) cells whose centres lie in the region, row by row."""
        first, end = np.zeros(2, int), np.array([self.rows, self.columns])
        if region is not None:
            (left, top), (right, bottom) = (np.reshape(region.bounds, (2, 2)) - self.patch_px / 2) / self.stride_px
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
        return cells[:, ::-1] * self.stride_px + (self.patch_px / 2 + self.origin_px)

    def boxes(self, cells: np.ndarray) -> np.ndarray:
        """(n, 4): each whole patch's x, y, width, height."""
        corners = cells[:, ::-1].astype(np.int64) * self.stride_px + self.origin_px
        return np.hstack([corners, np.broadcast_to(self.patch_px, corners.shape)])

    def cell_at(self, x: float, y: float) -> tuple[int, int]:
        """The cell over a point. It may lie outside the grid."""
        column, row = ((x, y) - self.margin_px) // self.stride_px
        return int(row), int(column)

    def square_around(self, x: float, y: float, side_cells: int) -> Region:
        """A square of whole cells around a point, moved inward where the grid ends."""
        shape = np.array([self.columns, self.rows])
        sides = np.minimum(side_cells, shape)
        first = np.clip(np.round(((x, y) - self.margin_px) / self.stride_px - sides / 2), 0, shape - sides)
        return Region.box(*(first * self.stride_px + self.margin_px), *(sides * self.stride_px))


class _PaintedGrid(Grid):
    """Its cells have no patches of their own, and need not be whole pixels wide."""

    def boxes(self, cells: np.ndarray) -> np.ndarray:
        first, end = ((each[:, ::-1] * self.stride_px + self.margin_px) // 1 for each in (cells, cells + 1))
        return np.hstack([first, end - first]).astype(np.int64)

    def cells_of(self, boxes: np.ndarray) -> np.ndarray:
        return super().cells_of(boxes + np.array([0.499, 0.499, 0, 0]))
