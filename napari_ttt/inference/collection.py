"""Tissue that a user points at as a whole: slides, regions, and folders or lists of patches."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from napari_ttt.errors import Error
from napari_ttt.inference.labelled import is_patch_list, read_unlabelled
from napari_ttt.inference.patches import JoinedPatches, Patches
from napari_ttt.inference.slide_patches import PatchShape, select_patches
from napari_ttt.slides.opening import open_slide
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide

_One = Slide | tuple[Slide, Region | None] | str | os.PathLike[str]
TissueSource = _One | Sequence[_One]


@dataclass(frozen=True, eq=False)
class Collection:
    name: str
    patches: Patches
    slides: np.ndarray  # a number for each patch's slide

    def sample(self, count: int) -> Self:
        """At most `count` patches, from each slide as equally as their sizes allow."""
        order = np.random.default_rng(0).permutation(len(self.slides))
        order = order[np.argsort(self.slides[order], kind="stable")]
        place_on_slide = np.arange(len(order)) - np.searchsorted(self.slides[order], self.slides[order])
        return self.subset(np.sort(order[np.argsort(place_on_slide, kind="stable")[:count]]))

    def subset(self, indices: np.ndarray) -> Self:
        return type(self)(self.name, self.patches.subset(indices), self.slides[indices])


def collect(
    source: TissueSource,
    shape: PatchShape,
    stride: int | None = None,
    tissue_only: bool = True,
    mpp: float | None = None,
    *,
    icc: bool = False,
) -> Collection:
    """`mpp` and `icc` are for slides that are given by their paths."""
    is_region = isinstance(source, tuple) and len(source) == 2 and isinstance(source[1], Region | None)
    items = list(source) if isinstance(source, list | tuple) and not is_region else [source]
    parts = [_collect_one(item, shape, stride, tissue_only, partial(open_slide, mpp=mpp, icc=icc)) for item in items]
    if not parts:
        raise Error("The list of tissue is empty: give a slide, or a folder of patches.")
    firsts = np.cumsum([0, *(part.slides.max() + 1 for part in parts[:-1])])
    slides = np.concatenate([part.slides + first for part, first in zip(parts, firsts, strict=True)])
    return Collection(
        ", ".join(part.name for part in parts), JoinedPatches.of([part.patches for part in parts]), slides
    )


def _collect_one(
    item: object, shape: PatchShape, stride: int | None, tissue_only: bool, opener: Callable[[Path], Slide]
) -> Collection:
    if isinstance(item, str | os.PathLike):
        path = Path(item).expanduser()
        if is_patch_list(path):
            files = read_unlabelled(path).fitted_to(shape)
            return Collection(path.resolve().name, files.patches, np.unique(files.slides, return_inverse=True)[1])
        item = opener(path)
    slide, region = item if isinstance(item, tuple) and len(item) == 2 else (item, None)
    if not (isinstance(slide, Slide) and isinstance(region, Region | None)):
        raise Error(f"A {type(slide).__name__} is no tissue: give a slide, (slide, region), or a folder of patches.")
    patches = select_patches(slide, shape, region, stride, tissue_only)
    name = slide.path.name if region is None else f"a region of {slide.path.name}"
    return Collection(name, patches, np.zeros(len(patches), int))
