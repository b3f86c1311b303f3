"""Tissue that a user points at as a whole: slides, regions, and folders or lists of patches."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tifffile

from napari_ttt.data.labelled import Dataset, is_patch_list, read_unlabelled
from napari_ttt.data.patches import JoinedPatches
from napari_ttt.data.shape import Shaped
from napari_ttt.data.slide_patches import select_patches
from napari_ttt.errors import Error
from napari_ttt.files import explaining_unusable_paths
from napari_ttt.slides.cohort import Listed, PassedOver, list_slides, listed_path, log_passed_over
from napari_ttt.slides.cohort_opening import Opening
from napari_ttt.slides.folders import search_folder
from napari_ttt.slides.formats import looks_like_slide
from napari_ttt.slides.readers.base import DECODING_ERRORS
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide, printable
from napari_ttt.tables import read_table

_AS_RECORDED = Opening()
_MAX_PICTURES_A_SLIDE = 4  # a thumbnail, a label, a macro image and a mask
_MAX_PATCH_PX = 4096
_MAX_TILED_PATCH_PX = 1024
_AMONG_PATCHES = "A slide among patches is not read with them: to use it, name it too."
_One = Slide | tuple[Slide, Region | None] | str | os.PathLike[str]
TissueSource = _One | Sequence[_One]


@explaining_unusable_paths()
def collect(
    source: TissueSource,
    shape: Shaped,
    stride: int | None = None,
    tissue_only: bool = True,
    opening: Opening = _AS_RECORDED,
) -> Dataset:
    """`opening` is for slides that are given by their paths."""
    items = [item for each in tissue_items(source) for item in _expanded(each, opening.scene)]
    if not items:
        raise Error("The list of tissue is empty: give a slide, or a folder of patches.")
    listed_count = sum(isinstance(item, Listed) for item in items)
    if listed_count == 0:
        opening.log_unused_scale()
    opening = opening.among(listed_count)
    parts = [_collect_one(item, shape, stride, tissue_only, opening) for item in items]
    first_numbers = np.cumsum([0, *(part.slides.max() + 1 for part in parts[:-1])])
    slides = np.concatenate([part.slides + first for part, first in zip(parts, first_numbers, strict=True)])
    name = ", ".join(part.name for part in parts)
    return Dataset.unlabelled(name, JoinedPatches.of([part.patches for part in parts]), parts[0].side_px, slides)


def tissue_items(source: TissueSource) -> list[object]:
    """List the slides, regions and paths that a source names. A slide with its region is one item."""
    is_region = isinstance(source, tuple) and len(source) == 2 and isinstance(source[1], Region | None)
    return list(source) if isinstance(source, list | tuple) and not is_region else [source]


def holds_patches(source: Path) -> bool:
    """Tell whether it is a list or a folder of patches, and not a slide or a folder of slides with their thumbnails."""
    if not is_patch_list(source):
        return False
    if not source.is_dir():
        return not _lists_slides(source)
    contents = search_folder(source)
    tiffs = {path for path in contents.slides if path.suffix.lower() in (".tif", ".tiff")}
    patch_tiffs = tiffs if tiffs and _is_patch(min(tiffs)) else set()
    slides = [path for path in contents.slides if path not in patch_tiffs]
    if slides and len(contents.pictures) + len(patch_tiffs) <= _MAX_PICTURES_A_SLIDE * len(slides):
        return False
    log_passed_over([PassedOver(path, _AMONG_PATCHES) for path in slides])
    return True


def _lists_slides(listing: Path) -> bool:
    """The first file in the list decides."""
    header, lines = read_table(listing, ("path",))
    _, cells = next(iter(lines), (0, []))
    name = dict(zip(header, cells, strict=False)).get("path")
    if not name:
        return False
    first = listed_path(listing, name)
    if first.suffix.lower() in (".tif", ".tiff"):
        return not _is_patch(first)
    return first.is_dir() or looks_like_slide(first) or first.suffix.lower() == ".dcm"


def _is_patch(tiff: Path) -> bool:
    try:
        with tifffile.TiffFile(tiff) as file:
            page = file.pages.first
    except DECODING_ERRORS:
        return True  # reading the patches names it
    return page.imagewidth == page.imagelength <= (_MAX_TILED_PATCH_PX if page.is_tiled else _MAX_PATCH_PX)


def _expanded(item: object, scene: int | None) -> Iterator[object]:
    """A path becomes each slide and scene that it stands for, or stays a Path where it holds patches."""
    if not isinstance(item, str | os.PathLike):
        yield item
        return
    path = Path(item).expanduser()
    yield from [path] if holds_patches(path) else list_slides([path], scene)


def _collect_one(item: object, shape: Shaped, stride: int | None, tissue_only: bool, opening: Opening) -> Dataset:
    if isinstance(item, Path):
        files = read_unlabelled(item).fitted_to(shape)
        slides = np.unique(files.slides, return_inverse=True)[1]
        return Dataset.unlabelled(printable(item.resolve().name), files.patches, files.side_px, slides)
    if isinstance(item, Listed):
        item = opening.open(item)
    slide, region = item if isinstance(item, tuple) and len(item) == 2 else (item, None)
    if not (isinstance(slide, Slide) and isinstance(region, Region | None)):
        raise Error(f"A {type(slide).__name__} is no tissue: give a slide, (slide, region), or a folder of patches.")
    patches = select_patches(slide, shape, region, stride, tissue_only)
    patches.log_ink()
    name = slide.name if region is None else f"a region of {slide.name}"
    return Dataset.unlabelled(name, patches, patches.side_px, np.zeros(len(patches), int))
