"""A slide's patches: choosing them on the grid, and cutting them out at the model's scale."""

import logging
import weakref
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional

from napari_ttt.data.patches import Layout, Patches, on_device
from napari_ttt.data.recent import MAX_REGION_BYTES, remembered
from napari_ttt.data.shape import Shaped, shape_of
from napari_ttt.errors import Error
from napari_ttt.slides.grid import Grid
from napari_ttt.slides.overview.segmentation import Kind
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide
from napari_ttt.slides.tissue import find_tissue, ink_note

_MAX_BLOCK_PX = 3072
_MIN_CELL_PX = 2
_MAX_COARSENESS = 2.001  # twice, and a file's rounding


@dataclass(frozen=True, eq=False)
class SlidePatches(Patches):
    slide: Slide
    grid: Grid
    cells: np.ndarray
    side_px: int  # in the model's pixels
    drawn_from: int  # how many cells these were sampled from, since a thin sample of overlapping ones does not overlap
    # Patches of tissue in the same region that were left out for their ink. None in the results of release 0.1.0.
    inked_count: int | None = 0

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def boxes(self) -> np.ndarray:
        return self.grid.boxes(self.cells)

    @property
    def layout(self) -> Layout | None:
        middle = round(self.side_px * self.grid.stride_px[0] / self.grid.patch_px[0])
        return Layout(middle, self.grid.split) if self.grid.split > 1 else None

    @property
    def painted_cells(self) -> np.ndarray:
        """The cells of `grid.painted` that these patches cover."""
        return self.grid.painted_cells(self.cells)

    @property
    def independent_count(self) -> int:
        """How many patches that do not overlap would cover the same cells."""
        share_of_its_own = np.prod((self.grid.stride_px / self.grid.patch_px).clip(max=1))
        return max(1, min(len(self), round(self.drawn_from * share_of_its_own)))

    @property
    def is_remembered(self) -> bool:
        return len(self) * 3 * self.side_px**2 <= MAX_REGION_BYTES

    def subset(self, indices: np.ndarray) -> "SlidePatches":
        return replace(self, cells=self.cells[indices])

    def overlapping(self, chosen: np.ndarray) -> np.ndarray:
        positions = self.boxes[:, :2] / self.grid.patch_px
        distances, _ = KDTree(positions[chosen]).query(positions, p=np.inf, distance_upper_bound=1)
        return distances < 1 - 1e-9

    def widened(self, factor: int) -> "SlidePatches":
        return replace(self, grid=self.grid.with_patch(factor * self.grid.patch_px))

    def log_ink(self) -> None:
        if self.inked_count:
            logging.getLogger("napari_ttt").warning("%s: %s", self.slide.name, ink_note(self.inked_count))

    def recut(self, shape: Shaped) -> "SlidePatches":
        """Cut another model's patches around the same centres."""
        require_fine_enough(self.slide, shape)
        grid = self.grid.with_patch(grid_for(self.slide, shape, None).patch_px)
        return replace(self, grid=grid, side_px=shape.patch_size_pixels)

    def chunks(self, size: int) -> list[np.ndarray]:
        """The chunks are square blocks of the grid, so that each tile is decoded about once."""
        side = max(1, min(int(np.sqrt(size)), _MAX_BLOCK_PX // self.grid.stride_px.max()))
        rows, columns = (self.cells // side).astype(np.int64).T
        blocks = rows * self.grid.columns + columns
        order = np.argsort(blocks, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1)

    def read(self, indices: np.ndarray, device: torch.device) -> Tensor:
        boxes = self.grid.boxes(self.cells[indices])
        if not self.is_remembered:
            return self._cut(boxes[:, :2], device)
        keys = [(weakref.ref(self.slide), device, self.side_px, *box) for box in boxes.tolist()]
        return remembered(keys, lambda rows: self._cut(boxes[rows, :2], device))

    def _cut(self, corners: np.ndarray, device: torch.device) -> Tensor:
        width, height = self.grid.patch_px
        first = corners.min(0)
        extent = corners.max(0) + self.grid.patch_px - first
        if extent.prod() > 4 * len(corners) * width * height:  # scattered: a block would be mostly waste
            return torch.cat([self._cut(corner, device) for corner in corners[:, None]])
        block = on_device(self.slide.read(*first.tolist(), *extent.tolist()), device)
        crops = [block[y : y + height, x : x + width] for x, y in (corners - first).tolist()]
        if width == height == self.side_px:
            return torch.stack(crops).permute(0, 3, 1, 2)
        # On the CPU, one crop at a time stays in the cache.
        group = 1 if device.type == "cpu" else max(1, 2**24 // (width * height))
        stacks = (torch.stack(crops[start : start + group]) for start in range(0, len(crops), group))
        return torch.cat([resize(stack.permute(0, 3, 1, 2), self.side_px) for stack in stacks])


def grid_for(slide: Slide, config: Shaped, stride: int | None) -> Grid:
    """The stride defaults to the part of the patch that a label describes, so all painted tissue is scored."""
    if stride is None:
        stride = config.labelled_pixels
    if not isinstance(stride, int | np.integer) or stride < 1:
        raise Error(f"A stride of {stride!r} cannot be used: give a whole number of pixels, 1 or more.")
    scale = config.spacing_um_px / np.array(slide.require_mpp_xy())
    patch_px = _in_slide_pixels(config.patch_size_pixels, scale)
    stride_px = _in_slide_pixels(stride, scale)
    grid = Grid.covering(slide.width, slide.height, patch_px, stride_px)
    if not shape_of(config).is_segmenter:
        return grid
    if stride > config.patch_size_pixels:
        raise Error(f"A segmenter paints no more than its patch: give a stride of {config.patch_size_pixels} or less.")
    return grid.split_up_to(stride // _MIN_CELL_PX)


def _in_slide_pixels(size_px: int, scale: np.ndarray) -> np.ndarray:
    return np.round(min(size_px, 2**31) * scale).clip(1, 2**31).astype(int)


def select_patches(
    slide: Slide, config: Shaped, region: Region | None, stride: int | None, tissue_only: bool
) -> SlidePatches:
    require_fine_enough(slide, config)
    grid = grid_for(slide, config, stride)
    if grid.stride_px.min() > max(slide.width, slide.height):
        raise Error(f"A stride of {stride:,} is wider than the slide: give a smaller one, in the model's pixels.")
    cells = grid.cells_in(region)
    if len(cells) == 0:
        raise Error("The region holds no patch centre: make it larger, or move it onto the slide.")
    if not tissue_only:
        return SlidePatches(slide, grid, cells, config.patch_size_pixels, len(cells))
    kinds = _judge_cells(slide, config, grid, cells)
    cells = cells[kinds == Kind.TISSUE]
    inked_count = int(np.count_nonzero(kinds == Kind.INKED_TISSUE))
    if len(cells) == 0:
        place = slide.name if region is None else "this region"
        if inked_count:
            raise Error(f"All the tissue in {place} lies under ink: choose another place, or include glass.")
        raise Error(f"There is no tissue in {place}: choose a place with tissue, or include glass.")
    return SlidePatches(slide, grid, cells, config.patch_size_pixels, len(cells), inked_count)


def judge_grid(slide: Slide, config: Shaped, grid: Grid) -> np.ndarray:
    """Give the `Kind` of every patch, as (rows, columns)."""
    return _judge_cells(slide, config, grid, grid.cells_in(None)).reshape(grid.rows, grid.columns)


def _judge_cells(slide: Slide, config: Shaped, grid: Grid, cells: np.ndarray) -> np.ndarray:
    labelled_px = grid.patch_px * config.labelled_pixels / config.patch_size_pixels
    return find_tissue(slide).judge(grid.centres(cells), labelled_px, grid.patch_px)


def is_too_coarse(slide: Slide, config: Shaped) -> bool:
    if slide.mpp_xy is None or slide.allow_coarse:
        return False
    return max(slide.mpp_xy) > _MAX_COARSENESS * shape_of(config).trained_mpp


def require_fine_enough(slide: Slide, config: Shaped) -> None:
    if is_too_coarse(slide, config):
        raise Error(
            f"{slide.name} is at {slide.mpp:.3g} µm/px, over twice as coarse as the model's "
            f"{shape_of(config).trained_mpp:.3g}, so its map would be unreliable: check its µm/px, or use a finer "
            "scan. To insist, press Run it anyway in the Slide dock, or pass --allow-coarse or allow_coarse=True."
        )


def resize(pixels: Tensor, side_px: int) -> Tensor:
    """The filter is Pillow's antialiased bilinear. Any other filter is a domain shift of its own."""
    if pixels.device.type == "cpu":
        return functional.interpolate(pixels, side_px, mode="bilinear", antialias=True)
    resized = functional.interpolate(pixels.float(), side_px, mode="bilinear", antialias=True)
    return resized.round_().to(torch.uint8)
