"""Patches with a class for each pixel, from images with masks or slides with annotations."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from napari_ttt.data.labelled import Dataset, slide_key
from napari_ttt.data.patches import JoinedPatches, Patches
from napari_ttt.data.slide_patches import PatchShape, SlidePatches, require_fine_enough, select_patches
from napari_ttt.errors import Error
from napari_ttt.names import find_class, name_key
from napari_ttt.slides.masks import Picture, mask_values
from napari_ttt.slides.readers.array import ArrayReader
from napari_ttt.slides.slide import Slide

UNLABELLED = 255
LEFT_OUT = "-"
_REGION_PATCHES = 2  # across a block that stays whole in a split
_COUNTED_PX = 16
_PRESENT_SHARE = 0.05
# From level-0 x and y coordinates to the (y, x) classes there, with −1 for none.
Lookup = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Masks(Patches):
    """Reads (n, 1, side, side) classes."""

    places: SlidePatches
    lookup: Lookup

    def __len__(self) -> int:
        return len(self.places)

    def read(self, indices: np.ndarray, device: torch.device) -> Tensor:
        steps = (np.arange(self.places.side_px) + 0.5) / self.places.side_px
        boxes = self.places.grid.boxes(self.places.cells[indices])
        masks = np.stack([self.lookup(x + width * steps, y + height * steps) for x, y, width, height in boxes])
        return torch.from_numpy(np.where(masks < 0, UNLABELLED, masks).astype(np.uint8))[:, None].to(device)

    def subset(self, indices: np.ndarray) -> "Masks":
        return replace(self, places=self.places.subset(indices))


def read_masked(
    pairs: Mapping[Path, Path],
    mpp: float,
    shape: PatchShape,
    stride: int | None,
    named: Mapping[int, str],
    known: Sequence[str] | None = None,
    *,
    allow_coarse: bool = False,
) -> Dataset:
    """A value's name may repeat, or be LEFT_OUT. The names must be among a model's `known` classes, where given."""
    values, names = list(named), list(named.values())
    classes = tuple(known or {name_key(name): name for name in names if name != LEFT_OUT}.values())
    for name in (name for name in names if name != LEFT_OUT and find_class(name, classes) < 0):
        raise Error(f"The masks' {name!r} is not one of {', '.join(classes)}: name their values in --classes.")
    labels = np.array([find_class(name, classes) for name in names])

    def lookup(mask: Path, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return labels[np.searchsorted(values, mask_values(mask)[np.ix_(y.astype(int), x.astype(int))])]

    parts = []
    for image, mask in pairs.items():
        if (picture := Picture(image)).shape != Picture(mask).shape:
            raise Error(f"{mask.name} is not the size of {image.name}: export the two at one size.")
        slide = Slide(image, ArrayReader([picture]), mpp, allow_coarse=allow_coarse)
        require_fine_enough(slide, shape)
        try:
            patches = select_patches(slide, shape, None, stride, tissue_only=False)
        except Error as error:
            raise Error(f"{image.name}: {error} A smaller --patch-px may fit.") from error
        parts.append(Masks(patches, partial(lookup, mask)))
    return from_masks(parts, classes)


def from_masks(parts: Sequence[Masks], classes: tuple[str, ...]) -> Dataset:
    """A patch's label is drawn from the classes that it shows, the rare ones first, so that batches hold all."""
    if not classes:
        raise Error("No pixel has a class: classify the shapes, or give --class-map or --classes.")
    shares = np.concatenate(
        [
            class_shares(replace(each, places=replace(each.places, side_px=_COUNTED_PX)), len(classes))[:, 0]
            for each in parts
        ]
    )
    is_present = shares >= np.minimum(_PRESENT_SHARE, shares.max(0).clip(min=1e-9) / 2)
    chances = is_present / is_present.sum(0).clip(min=1) ** 2
    labels = (chances / np.random.default_rng(0).exponential(size=chances.shape)).argmax(1)
    slides = np.concatenate([np.full(len(each), slide_key(each.places.slide.path.stem)) for each in parts])
    blocks = (each.places.boxes[:, :2] // (_REGION_PATCHES * each.places.grid.patch_px) for each in parts)
    regions, unknown = (np.concatenate(list(blocks)) @ (1, 10**6)).astype(str), np.full(len(labels), "")
    patches, side = JoinedPatches.of([each.places for each in parts]), parts[0].places.side_px
    data = Dataset(patches, side, classes, labels, slides, regions, unknown, unknown, JoinedPatches.of(parts))
    return data.subset(np.flatnonzero(is_present.any(1)))


def by_main_class(data: Dataset, shape: PatchShape) -> Dataset:
    """Labelled by what covers most of each patch's middle, and without those where nothing does."""
    assert data.masks is not None
    start = (shape.patch_size_pixels - shape.labelled_pixels) // 2
    shares = class_shares(data.masks, len(data.classes), slice(start, start + shape.labelled_pixels))[:, 0]
    return replace(data, labels=shares.argmax(1)).subset(shares.max(1) > 0)


def class_shares(masks: Patches, class_count: int, middle: slice = slice(None), cells: int = 1) -> np.ndarray:
    """(n, cells², classes): how much of each cell of the middle each class covers."""
    shares = []
    for indices in np.array_split(np.arange(len(masks)), -(-len(masks) // 16)):
        is_class = masks.read(indices, torch.device("cpu"))[..., middle, middle] == torch.arange(class_count).view(
            -1, 1, 1
        )
        shares.append(torch.nn.functional.adaptive_avg_pool2d(is_class.float(), cells).flatten(2).transpose(1, 2))
    return torch.cat(shares).numpy()
