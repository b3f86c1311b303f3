"""Labelled patches cut from slides by their annotations. They stay in the slides until a batch needs them."""

from collections.abc import Sequence

import numpy as np

from napari_ttt.data.labelled import Dataset
from napari_ttt.data.masked import Masks, from_masks
from napari_ttt.data.shape import Shaped
from napari_ttt.data.slide_patches import SlidePatches, select_patches
from napari_ttt.errors import Error
from napari_ttt.names import name_key
from napari_ttt.slides.annotations.exclusions import is_reserved
from napari_ttt.slides.annotations.shapes import EVERYTHING_ELSE, UNNAMED, Annotations, ClassMap
from napari_ttt.slides.slide import Slide

_REGION_PATCHES = 4  # across a block that stays whole in a split, so that few neighbours straddle it
AnnotatedSlides = Sequence[tuple[Slide, Annotations]]


def cut_annotated(slides: AnnotatedSlides, shape: Shaped, mapping: ClassMap, stride: int | None = None) -> Dataset:
    """A patch takes the class over its centre."""
    classes = _classes(slides, mapping)
    parts = []
    labels = []
    for slide, annotations in slides:
        patches = _select(slide, annotations, shape, classes, mapping, stride)
        found = annotations.labels(patches.boxes, classes, mapping)
        labelled = np.flatnonzero(found >= 0)
        parts.append(patches.subset(labelled))
        labels.append(found[labelled])
    return Dataset.cut_from_slides(parts, classes, np.concatenate(labels), _REGION_PATCHES)


def mask_annotated(slides: AnnotatedSlides, shape: Shaped, mapping: ClassMap, stride: int | None = None) -> Dataset:
    """Each pixel takes the class over it."""
    classes = _classes(slides, mapping)
    parts = [
        Masks(_select(slide, annotations, shape, classes, mapping, stride), annotations.painter(classes, mapping))
        for slide, annotations in slides
    ]
    return from_masks(parts, classes)


def _classes(slides: AnnotatedSlides, mapping: ClassMap) -> tuple[str, ...]:
    """List the annotations' names, as `mapping` renames, merges or drops them. An exclusion is no class."""
    taken = {*map(name_key, mapping), UNNAMED}
    names = (name for _, annotations in slides for name in annotations.names)
    own = (name for name in names if name_key(name) not in taken and not is_reserved(name))
    spellings = {name_key(name): name for name in (*own, *filter(None, mapping.values()))}
    return tuple(spellings[key] for key in sorted(spellings))


def _select(
    slide: Slide, annotations: Annotations, shape: Shaped, classes: Sequence[str], mapping: ClassMap, stride: int | None
) -> SlidePatches:
    # The labels leave out what is dropped, so that a slide with nothing else gives no patches, and no error.
    renamed = {name: to for name, to in mapping.items() if to is not None}
    try:
        annotations.require_on_slide()
        region = None if EVERYTHING_ELSE in renamed else annotations.region_for(classes, renamed)
        patches = select_patches(slide, shape, region, stride, tissue_only=True)
    except Error as error:
        raise Error(f"{slide.name}: {error}") from error
    patches.log_ink()
    return patches
