"""Patch sources. A slide region and a folder of images look the same to everything downstream."""

import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch
from PIL import Image
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional

from napari_ttt.errors import Error
from napari_ttt.inference.recent import MAX_REGION_BYTES, remembered
from napari_ttt.models.config import ModelConfig
from napari_ttt.slides.grid import Grid
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import DamagedPixels, Slide
from napari_ttt.slides.tissue import find_tissue

_MAX_BLOCK_PX = 4096
_MIN_CELL_PX = 2


class PatchShape(Protocol):
    """What to cut from a slide. A model's configuration is one."""

    @property
    def patch_size_pixels(self) -> int: ...
    @property
    def labelled_pixels(self) -> int: ...
    @property
    def spacing_um_px(self) -> float: ...


class Layout(NamedTuple):
    """The cells that a segmenter paints in a patch: so many a side, over a middle square of the model's pixels."""

    middle_px: int
    cells: int


class Patches(ABC):
    @property
    def layout(self) -> Layout | None:
        return None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, indices: np.ndarray, device: torch.device) -> Tensor:
        """uint8 RGB, (n, 3, side, side), at the model's scale."""

    def read_intact(self, indices: np.ndarray, device: torch.device) -> tuple[np.ndarray, Tensor | None]:
        """Those that no damaged tile touches, and their pixels."""
        try:
            return indices, self.read(indices, device)
        except DamagedPixels:
            halves = [self.read_intact(half, device) for half in np.array_split(indices, 2) if len(indices) > 1]
        pixels = [each for _, each in halves if each is not None]
        return np.concatenate([indices[:0], *(each for each, _ in halves)]), torch.cat(pixels) if pixels else None

    @abstractmethod
    def subset(self, indices: np.ndarray) -> "Patches": ...

    @property
    def independent_count(self) -> int:
        return len(self)

    def overlapping(self, chosen: np.ndarray) -> np.ndarray:
        """A mask of the patches that are chosen, or are known to share pixels with one that is."""
        return chosen

    def widened(self, factor: int) -> "Patches":
        """Fields this many times as wide around the same centres, with as many pixels."""
        raise Error(
            "RSP takes wider fields around each patch, which files of patches lack: give slides, or use simclr."
        )

    def chunks(self, size: int) -> list[np.ndarray]:
        """All indices, in groups of at most `size` that are cheap to read together."""
        return np.split(np.arange(len(self)), range(size, len(self), size))

    def sample_indices(self, count: int, seed: int) -> np.ndarray:
        return np.sort(np.random.default_rng(seed).choice(len(self), min(count, len(self)), replace=False))


@dataclass(frozen=True, eq=False)
class LoadedPatches(Patches):
    pixels: Tensor
    cut_from: Patches | None = None

    @property
    def layout(self) -> Layout | None:
        return self.cut_from.layout if self.cut_from else None

    def __len__(self) -> int:
        return len(self.pixels)

    def read(self, indices: np.ndarray, device: torch.device) -> Tensor:
        return self.pixels[torch.from_numpy(indices)].to(device)

    def subset(self, indices: np.ndarray) -> "LoadedPatches":
        return replace(self, pixels=self.read(indices, self.pixels.device))


@dataclass(frozen=True, eq=False)
class FilePatches(Patches):
    paths: Sequence[str | Path] | np.ndarray
    resized_px: int | None = None
    original_px: int | None = None  # where the files are resized, and are squares of one size

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def names(self) -> list[str]:
        """The paths, from the folder that they share."""
        paths = [Path(path).absolute() for path in self.paths]
        root = os.path.commonpath([path.parent for path in paths])
        return [path.relative_to(root).as_posix() for path in paths]

    def read(self, indices: np.ndarray, device: torch.device) -> Tensor:
        pixels = np.stack([_read_image(self.paths[index], self.resized_px) for index in indices])
        return _on_device(pixels, device).permute(0, 3, 1, 2)

    def subset(self, indices: np.ndarray) -> "FilePatches":
        return replace(self, paths=np.asarray(self.paths)[indices])


@dataclass(frozen=True, eq=False)
class JoinedPatches(Patches):
    """Several sources of one patch size, in any order."""

    parts: Sequence[Patches]
    owners: np.ndarray  # each patch's part
    rows: np.ndarray  # and its index there

    @classmethod
    def of(cls, parts: Sequence[Patches]) -> Patches:
        sizes = [len(part) for part in parts]
        rows = np.concatenate([np.arange(size) for size in sizes])
        return parts[0] if len(parts) == 1 else cls(parts, np.repeat(range(len(parts)), sizes), rows)

    def __len__(self) -> int:
        return len(self.owners)

    @property
    def independent_count(self) -> int:
        owners, counts = np.unique(self.owners, return_counts=True)
        return sum(min(count, self.parts[owner].independent_count) for owner, count in zip(owners, counts, strict=True))

    def read(self, indices: np.ndarray, device: torch.device) -> Tensor:
        owners, rows = self.owners[indices], self.rows[indices]
        pixels = torch.cat([self.parts[owner].read(rows[owners == owner], device) for owner in np.unique(owners)])
        return pixels[np.argsort(np.argsort(owners, kind="stable")).tolist()]

    def overlapping(self, chosen: np.ndarray) -> np.ndarray:
        touched = chosen.copy()
        for owner in np.unique(self.owners[chosen]):
            own = self.owners == owner
            touched[own] = self.parts[owner].subset(self.rows[own]).overlapping(chosen[own])
        return touched

    def widened(self, factor: int) -> "JoinedPatches":
        return replace(self, parts=[part.widened(factor) for part in self.parts])

    def subset(self, indices: np.ndarray) -> "JoinedPatches":
        return replace(self, owners=self.owners[indices], rows=self.rows[indices])


@dataclass(frozen=True, eq=False)
class SlidePatches(Patches):
    slide: Slide
    grid: Grid
    cells: np.ndarray
    side_px: int  # in the model's pixels
    drawn_from: int  # how many cells these were sampled from, since a thin sample of overlapping ones does not overlap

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
        """On `grid.painted`."""
        return self.grid.painted_cells(self.cells)

    @property
    def independent_count(self) -> int:
        """How many patches that do not overlap would cover the same cells."""
        return max(
            1, min(len(self), round(self.drawn_from * np.prod((self.grid.stride_px / self.grid.patch_px).clip(max=1))))
        )

    def subset(self, indices: np.ndarray) -> "SlidePatches":
        return replace(self, cells=self.cells[indices])

    def overlapping(self, chosen: np.ndarray) -> np.ndarray:
        places = self.boxes[:, :2] / self.grid.patch_px
        return KDTree(places[chosen]).query(places, p=np.inf, distance_upper_bound=1)[0] < 1 - 1e-9

    def widened(self, factor: int) -> "SlidePatches":
        return replace(self, grid=self.grid.with_patch(factor * self.grid.patch_px))

    def recut(self, shape: PatchShape) -> "SlidePatches":
        """Another model's patches around the same centres."""
        grid = self.grid.with_patch(grid_for(self.slide, shape, None).patch_px)
        return replace(self, grid=grid, side_px=shape.patch_size_pixels)

    def chunks(self, size: int) -> list[np.ndarray]:
        """Square blocks of the grid, so that each tile is decoded about once."""
        side = max(1, min(int(np.sqrt(size)), _MAX_BLOCK_PX // self.grid.stride_px.max()))
        rows, columns = (self.cells // side).astype(np.int64).T
        blocks = rows * self.grid.columns + columns
        order = np.argsort(blocks, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1)

    def read(self, indices: np.ndarray, device: torch.device) -> Tensor:
        boxes = self.grid.boxes(self.cells[indices])
        if len(self) * 3 * self.side_px**2 > MAX_REGION_BYTES:
            return self._cut(boxes[:, :2], device)
        keys = [(weakref.ref(self.slide), device, self.side_px, *box) for box in boxes.tolist()]
        return remembered(keys, lambda rows: self._cut(boxes[rows, :2], device))

    def _cut(self, corners: np.ndarray, device: torch.device) -> Tensor:
        size = width, height = self.grid.patch_px
        first = corners.min(0)
        extent = corners.max(0) + size - first
        if extent.prod() > 4 * len(corners) * width * height:  # scattered: a block would be mostly waste
            return torch.cat([self._cut(corner, device) for corner in corners[:, None]])
        block = _on_device(self.slide.read(*first.tolist(), *extent.tolist()), device)
        crops = [block[y : y + height, x : x + width] for x, y in (corners - first).tolist()]
        if width == height == self.side_px:
            return torch.stack(crops).permute(0, 3, 1, 2)
        # On the CPU, one crop at a time stays in the cache.
        group = 1 if device.type == "cpu" else max(1, 2**24 // (width * height))
        stacks = (torch.stack(crops[start : start + group]) for start in range(0, len(crops), group))
        return torch.cat([_resize(stack.permute(0, 3, 1, 2), self.side_px) for stack in stacks])


def grid_for(slide: Slide, config: PatchShape, stride: int | None) -> Grid:
    """The stride defaults to the part of the patch that a label describes, so all painted tissue is scored."""
    if stride is None:
        stride = config.labelled_pixels
    if not isinstance(stride, int | np.integer) or stride < 1:
        raise Error(f"A stride of {stride!r} cannot be used: give a whole number of pixels, 1 or more.")
    scale = config.spacing_um_px / np.array(slide.require_mpp_xy())
    patch_px, stride_px = (
        np.round(size * scale).clip(1, 2**31).astype(int) for size in (config.patch_size_pixels, stride)
    )
    grid = Grid.covering(slide.width, slide.height, patch_px, stride_px)
    if not (isinstance(config, ModelConfig) and config.is_segmenter):
        return grid
    if stride > config.patch_size_pixels:
        raise Error(f"A segmenter paints no more than its patch: give a stride of {config.patch_size_pixels} or less.")
    return grid.split_up_to(stride // _MIN_CELL_PX)


def select_patches(
    slide: Slide, config: PatchShape, region: Region | None, stride: int | None, tissue_only: bool
) -> SlidePatches:
    grid = grid_for(slide, config, stride)
    cells = grid.cells_in(region)
    if len(cells) == 0:
        raise Error("The region holds no patch centre: make it larger, or move it onto the slide.")
    if tissue_only:
        labelled_px = grid.patch_px * config.labelled_pixels / config.patch_size_pixels
        cells = cells[find_tissue(slide).covers(grid.centres(cells), labelled_px)]
        if len(cells) == 0:
            place = slide.path.name if region is None else "this region"
            raise Error(f"There is no tissue in {place}: choose a place with tissue, or include glass.")
    return SlidePatches(slide, grid, cells, config.patch_size_pixels, len(cells))


def _on_device(pixels: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, a copy to a CUDA device waits for nothing that is queued there."""
    if device.type == "cuda":
        return torch.from_numpy(pixels).pin_memory().to(device, non_blocking=True)
    return torch.from_numpy(pixels).to(device)


def _resize(pixels: Tensor, side_px: int) -> Tensor:
    """Pillow's antialiased bilinear. Any other filter is a domain shift of its own."""
    if pixels.device.type == "cpu":
        return functional.interpolate(pixels, side_px, mode="bilinear", antialias=True)
    resized = functional.interpolate(pixels.float(), side_px, mode="bilinear", antialias=True)
    return resized.round_().to(torch.uint8)


def _read_image(path: str | Path, side_px: int | None) -> np.ndarray:
    try:
        with Image.open(path) as image:
            rgb = image.convert("RGB")
            return np.asarray(rgb.resize((side_px, side_px), Image.Resampling.BILINEAR) if side_px else rgb)
    except OSError as error:
        raise Error(f"{path} cannot be read as an image ({error}): replace or remove it.") from error
