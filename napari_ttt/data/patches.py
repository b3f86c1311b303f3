"""Patch sources. A slide region and a folder of images look the same to everything downstream."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from napari_ttt.errors import Error
from napari_ttt.slides.readers.picture import opened_image, rgb_pixels
from napari_ttt.slides.slide import DamagedPixels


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
        """Read uint8 RGB, (n, 3, side, side), at the model's scale."""

    def read_intact(self, indices: np.ndarray, device: torch.device) -> tuple[np.ndarray, Tensor | None]:
        """Give the indices that no damaged tile touches, and their pixels."""
        try:
            return indices, self.read(indices, device)
        except DamagedPixels:
            if len(indices) <= 1:
                return indices[:0], None
        halves = [self.read_intact(half, device) for half in np.array_split(indices, 2)]
        intact = np.concatenate([half for half, _ in halves])
        pixels = [each for _, each in halves if each is not None]
        return intact, torch.cat(pixels) if pixels else None

    @abstractmethod
    def subset(self, indices: np.ndarray) -> "Patches": ...

    @property
    def independent_count(self) -> int:
        return len(self)

    def overlapping(self, chosen: np.ndarray) -> np.ndarray:
        """Tell for each patch whether it is chosen, or is known to share pixels with one that is."""
        return chosen

    def widened(self, factor: int) -> "Patches":
        """Give fields this many times as wide around the same centres, with as many pixels."""
        raise Error(
            "RSP takes wider fields around each patch, which files of patches lack: give slides, or use simclr."
        )

    def chunks(self, size: int) -> list[np.ndarray]:
        """Split all indices into groups of at most `size` that are cheap to read together."""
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
        return on_device(pixels, device).permute(0, 3, 1, 2)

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
        owners = self.owners[indices]
        rows = self.rows[indices]
        parts = [self.parts[owner].read(rows[owners == owner], device) for owner in np.unique(owners)]
        require_one_size(parts)
        read_order = np.argsort(owners, kind="stable")
        return torch.cat(parts)[np.argsort(read_order).tolist()]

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


def require_one_size(parts: Sequence[Tensor]) -> None:
    if len({part.shape[1:] for part in parts}) > 1:
        raise Error("This tissue gives patches of different sizes: use slides alone, or patches of one size.")


def on_device(pixels: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, a copy to a CUDA device waits for nothing that is queued there."""
    if device.type == "cuda":
        return torch.from_numpy(pixels).pin_memory().to(device, non_blocking=True)
    return torch.from_numpy(pixels).to(device)


def _read_image(path: str | Path, side_px: int | None) -> np.ndarray:
    with opened_image(path) as image:
        pixels = rgb_pixels(image)
    if side_px is None:
        return pixels
    return np.asarray(Image.fromarray(pixels).resize((side_px, side_px), Image.Resampling.BILINEAR))
