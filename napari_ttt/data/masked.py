"""Patches with a class for each pixel, from images with masks or slides with annotations."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from napari_ttt.data.labelled import Dataset
from napari_ttt.data.patches import JoinedPatches, Patches
from napari_ttt.data.settings import LEFT_OUT
from napari_ttt.data.shape import Shaped, shape_of
from napari_ttt.data.slide_patches import SlidePatches, require_fine_enough, select_patches
from napari_ttt.errors import Error, option_name
from napari_ttt.names import find_class, name_key
from napari_ttt.slides.masks import Picture, mask_values, name_values
from napari_ttt.slides.readers.array import ArrayReader
from napari_ttt.slides.slide import Slide

UNLABELLED = 255
_REGION_PATCHES = 2  # across a block that stays whole in a split
_COUNTED_PX = 16  # the side at which a patch's classes are counted
_CHUNK_PATCHES = 16
_PRESENT_SHARE = 0.05
# From level-0 x and y coordinates to the (y, x) classes there, with −1 for none.
Lookup = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Masks(Patches):
    """It reads (n, 1, side, side): the class of each pixel of `patches`."""

    patches: SlidePatches
    lookup: Lookup

    def __len__(self) -> int:
        return len(self.patches)

    def read(self, indices: np.ndarray, device: torch.device) -> Tensor:
        steps = (np.arange(self.patches.side_px) + 0.5) / self.patches.side_px
        boxes = self.patches.grid.boxes(self.patches.cells[indices])
        masks = np.stack([self.lookup(x + width * steps, y + height * steps) for x, y, width, height in boxes])
        masks = np.where(masks < 0, UNLABELLED, masks).astype(np.uint8)
        return torch.from_numpy(masks)[:, None].to(device)

    def subset(self, indices: np.ndarray) -> "Masks":
        return replace(self, patches=self.patches.subset(indices))

    def at_side(self, side_px: int) -> "Masks":
        return replace(self, patches=replace(self.patches, side_px=side_px))


@dataclass(frozen=True, eq=False)
class MaskedPatches(Patches):
    """It reads each image with its mask as a last channel, so that an augmentation moves the two together."""

    images: Patches
    masks: Patches

    def __len__(self) -> int:
        return len(self.images)

    def read(self, indices: np.ndarray, device: torch.device) -> Tensor:
        return torch.cat([self.images.read(indices, device), self.masks.read(indices, device)], 1)

    def subset(self, indices: np.ndarray) -> "MaskedPatches":
        return MaskedPatches(self.images.subset(indices), self.masks.subset(indices))

    @staticmethod
    def separate(pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Split what was read into the images and their pixels' classes."""
        return pixels[:, :3], pixels[:, 3].long()


def name_mask_values(pairs: Mapping[Path, Path], given: Sequence[str] | None) -> dict[int, str]:
    """Name each value of the masks, and say how, unless the user gave each as VALUE=NAME."""
    names = name_values(pairs, given)
    if not (given and "=" in given[0]):
        listed = ", ".join(f"{value}={name}" for value, name in names.items())
        logging.getLogger("napari_ttt").info("The masks' values: %s", listed)
    return names


def read_masked(
    pairs: Mapping[Path, Path],
    mpp: float,
    shape: Shaped,
    stride: int | None,
    value_names: Mapping[int, str],
    known_classes: Sequence[str] | None = None,
    *,
    allow_coarse: bool = False,
) -> Dataset:
    """Cut images at `mpp` into patches. A value's name may repeat, or be LEFT_OUT."""
    classes = _classes_named(value_names, known_classes)
    values = list(value_names)
    labels = np.array([find_class(name, classes) for name in value_names.values()])

    def lookup(mask: Path, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        found = mask_values(mask)[np.ix_(y.astype(int), x.astype(int))]
        return labels[np.searchsorted(values, found)]

    parts = []
    for image, mask in pairs.items():
        picture = Picture(image)
        if picture.shape != Picture(mask).shape:
            raise Error(f"{mask.name} is not the size of {image.name}: export the two at one size.")
        slide = Slide(image, ArrayReader([picture]), mpp, allow_coarse=allow_coarse)
        require_fine_enough(slide, shape)
        try:
            patches = select_patches(slide, shape, None, stride, tissue_only=False)
        except Error as error:
            raise Error(f"{image.name}: {error} A smaller {option_name('patch_px')} may fit.") from error
        parts.append(Masks(patches, partial(lookup, mask)))
    return from_masks(parts, classes)


def _classes_named(value_names: Mapping[int, str], known_classes: Sequence[str] | None) -> tuple[str, ...]:
    names = [name for name in value_names.values() if name != LEFT_OUT]
    classes = tuple(known_classes or {name_key(name): name for name in names}.values())
    unknown = [name for name in names if find_class(name, classes) < 0]
    if unknown:
        raise Error(
            f"The masks' {unknown[0]!r} is not one of {', '.join(classes)}: "
            f"name their values in {option_name('classes')}."
        )
    return classes


def from_masks(parts: Sequence[Masks], classes: tuple[str, ...]) -> Dataset:
    """A patch's label is drawn from the classes that it shows, the rare ones first, so that batches hold all."""
    if not classes:
        raise Error(
            f"No pixel has a class: classify the shapes, or give {option_name('class_map')} or "
            f"{option_name('classes')}."
        )
    shares = np.concatenate([class_shares(part.at_side(_COUNTED_PX), len(classes))[:, 0] for part in parts])
    # A class that never covers much of a patch still counts where it covers most.
    least_shares = np.minimum(_PRESENT_SHARE, shares.max(0).clip(min=1e-9) / 2)
    is_present = shares >= least_shares
    chances = is_present / is_present.sum(0).clip(min=1) ** 2
    labels = (chances / np.random.default_rng(0).exponential(size=chances.shape)).argmax(1)
    data = Dataset.cut_from_slides([part.patches for part in parts], classes, labels, _REGION_PATCHES)
    return replace(data, masks=JoinedPatches.of(parts)).subset(is_present.any(1))


def by_main_class(data: Dataset, shape: Shaped) -> Dataset:
    """Label each patch by what covers most of its middle, and drop those whose middle has no class."""
    assert data.masks is not None
    shares = class_shares(data.masks, len(data.classes), shape_of(shape).middle)[:, 0]
    return replace(data, labels=shares.argmax(1)).subset(shares.max(1) > 0)


def class_shares(masks: Patches, class_count: int, middle: slice = slice(None), cells: int = 1) -> np.ndarray:
    """Measure how much of each cell of the middle each class covers, as (n, cells², classes)."""
    labels = torch.arange(class_count).view(-1, 1, 1)
    shares = []
    for indices in masks.chunks(_CHUNK_PATCHES):
        is_class = masks.read(indices, torch.device("cpu"))[..., middle, middle] == labels
        shares.append(functional.adaptive_avg_pool2d(is_class.float(), cells).flatten(2).transpose(1, 2))
    return torch.cat(shares).numpy()
