"""Labelled patches cut from slides by their annotations. They stay in the slides until a batch needs them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_ttt.data.labelled import Dataset, slide_key
from napari_ttt.data.masked import Masks, from_masks
from napari_ttt.data.patches import JoinedPatches
from napari_ttt.data.slide_patches import SlidePatches, select_patches
from napari_ttt.errors import Error
from napari_ttt.names import name_key
from napari_ttt.slides.annotations.exclusions import is_reserved
from napari_ttt.slides.annotations.shapes import EVERYTHING_ELSE, UNNAMED, Annotations, ClassMap
from napari_ttt.slides.slide import Slide

_REGION_PATCHES = 4  # across a block that stays whole in a split, so that few neighbours straddle it


@dataclass(frozen=True)
class Cut:
    patch_size_pixels: int
    labelled_pixels: int
    spacing_um_px: float


Drawn = Sequence[tuple[Slide, Annotations]]


def cut_annotated(drawn: Drawn, cut: Cut, mapping: ClassMap, stride: int | None = None) -> Dataset:
    """A patch takes the class over its centre."""
    classes, parts, labels, slides, regions = _classes(drawn, mapping), [], [], [], []
    for slide, annotations in drawn:
        patches = _select(slide, annotations, cut, classes, mapping, stride)
        found = annotations.labels(patches.boxes, classes, mapping)
        parts.append(patches := patches.subset(np.flatnonzero(found >= 0)))
        labels.append(found[found >= 0])
        slides.append(np.full(len(patches), slide_key(slide.path.stem)))
        regions.append((patches.boxes[:, :2] // (_REGION_PATCHES * patches.grid.patch_px) @ (1, 10**6)).astype(str))
    label, slide_name, region = (np.concatenate(each) for each in (labels, slides, regions))
    patches_px, unknown = cut.patch_size_pixels, np.full(len(label), "")
    return Dataset(JoinedPatches.of(parts), patches_px, classes, label, slide_name, region, unknown, unknown)


def mask_annotated(drawn: Drawn, cut: Cut, mapping: ClassMap, stride: int | None = None) -> Dataset:
    """Each pixel takes the class over it."""
    classes = _classes(drawn, mapping)
    parts = [
        Masks(_select(slide, annotations, cut, classes, mapping, stride), annotations.painter(classes, mapping))
        for slide, annotations in drawn
    ]
    return from_masks(parts, classes)


def _classes(drawn: Drawn, mapping: ClassMap) -> tuple[str, ...]:
    """The annotations' names, as `mapping` renames, merges or drops them. An exclusion is no class."""
    taken = {*map(name_key, mapping), UNNAMED}
    names = (name for _, annotations in drawn for name in annotations.names)
    own = (name for name in names if name_key(name) not in taken and not is_reserved(name))
    spellings = {name_key(name): name for name in (*own, *filter(None, mapping.values()))}
    return tuple(spellings[key] for key in sorted(spellings))


def _select(
    slide: Slide, annotations: Annotations, cut: Cut, classes: Sequence[str], mapping: ClassMap, stride: int | None
) -> SlidePatches:
    # The labels leave out what is dropped, so that a slide with nothing else gives no patches, and no error.
    renamed = {name: to for name, to in mapping.items() if to is not None}
    try:
        annotations.require_on_slide()
        region = None if EVERYTHING_ELSE in renamed else annotations.region_for(classes, renamed)
        patches = select_patches(slide, cut, region, stride, True)
    except Error as error:
        raise Error(f"{slide.name}: {error}") from error
    patches.log_ink()
    return patches
