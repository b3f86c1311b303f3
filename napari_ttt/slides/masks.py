"""Images with masks, which are decoded when they are read and kept for a while."""

import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import cachetools
import numpy as np

from napari_ttt.errors import Error, option_name
from napari_ttt.slides.formats import PICTURE_SUFFIXES, TIFF_SUFFIXES
from napari_ttt.slides.readers.picture import opened_image, orientation_of, require_one_plane, rgb_pixels

MAX_MASK_VALUES = 64
_SUFFIXES = (*PICTURE_SUFFIXES, *TIFF_SUFFIXES, ".bmp")
_NO_CLASS = ("", "mask", "masks", "label", "labels", "gt", "seg", "anno")
_CACHE_BYTES = 768 * 2**20


class Picture:
    """An image file as an RGB array."""

    ndim, dtype = 3, np.dtype(np.uint8)

    def __init__(self, path: Path) -> None:
        with opened_image(path) as image:
            width, height = orientation_of(image).ordered(image.size)
        self.path = path
        self.shape = (height, width, 3)

    def __getitem__(self, key: Any) -> np.ndarray:
        return _decoded(self.path, is_mask=False)[key]


def mask_values(path: Path) -> np.ndarray:
    """(height, width): palette indices, grey levels, or colours as 0xRRGGBB."""
    return _decoded(path, is_mask=True)


def name_values(pairs: Mapping[Path, Path], given: Sequence[str] | None) -> dict[int, str]:
    """Of all the masks. `given` are names from the lowest value up, or each is VALUE=NAME."""
    colours: dict[int, object] = {}
    for mask in pairs.values():
        with opened_image(mask) as image:
            palette = image.getpalette() if image.mode == "P" else None
        for value in np.unique(mask_values(mask))[: MAX_MASK_VALUES + 1].tolist():
            if colours.setdefault(value, colour := palette and palette[3 * value :][:3]) != colour:
                raise Error(f"{mask} has another palette than the other masks: save them all alike.")
        if len(colours) > MAX_MASK_VALUES:
            raise Error(f"With {mask} the masks have over {MAX_MASK_VALUES} values: save PNGs with one value a class.")
    values = sorted(colours)
    if given is None:
        suffixes = sorted({mask.stem[len(image.stem) + 1 :].lower() for image, mask in pairs.items()})
        if len(suffixes) > 1:
            raise Error(
                f"The masks end in _{', _'.join(suffixes[:4])}: give each class its own value, and {option_name('classes')}."
            )
        is_named = len(values) == 2 and suffixes[0] not in _NO_CLASS
        given = ["other", suffixes[0]] if is_named else [f"value {value}" for value in values]
    named = [each.partition("=") for each in given]
    if all(value.isdecimal() and name for value, _, name in named):
        names = {int(value): name for value, _, name in named}
    else:
        names = dict(zip(values, given, strict=True)) if len(given) == len(values) else {}
    if set(values) - set(names):
        raise Error(
            f"The masks have the values {', '.join(map(str, values))}: name each in {option_name('classes')}, as VALUE=NAME."
        )
    return dict(sorted(names.items()))


def pair_with_masks(sources: Sequence[Path], masks: Path | None) -> dict[Path, Path]:
    """An image's mask has its name in the masks' folder, or its name and a suffix, as in a.jpg and a_tumour.png."""
    pairs = {}
    for source in sources:
        if not os.path.exists(source):  # noqa: PTH110  (never raises)
            raise Error(f"{source} does not exist: check the path.")
        folder = _subfolder(source, "images") or source if source.is_dir() else source.parent
        mask_folder = masks or (_subfolder(folder.parent, "masks") if folder.name.lower() == "images" else None)
        images = _pictures_in(folder)
        is_apart = mask_folder is not None and mask_folder.resolve() != folder.resolve()
        candidates = _pictures_in(mask_folder) if mask_folder and is_apart else images
        by_owner: dict[str, list[Path]] = {}
        stems = {path.stem.casefold() for path in images}
        for path in candidates:
            stem = path.stem.casefold()
            by_owner.setdefault(stem if is_apart and stem in stems else stem.rpartition("_")[0], []).append(path)
        owned = {path for stem in stems for path in by_owner.get(stem, [])}
        for image in (path for path in images if path not in owned) if source.is_dir() else [source]:
            if len(found := by_owner.get(image.stem.casefold(), [])) != 1:
                raise Error(
                    f"{image.name} has {len(found) or 'no'} masks: give it one, as {image.stem}_mask.png beside it "
                    f"or as {image.stem}.png in a folder given by {option_name('masks')}."
                )
            pairs[image] = found[0]
    if not pairs:
        raise Error(f"There are no images in {sources[0]}: give a folder of images with their masks.")
    return pairs


def _subfolder(folder: Path, name: str) -> Path | None:
    return next((each for each in folder.iterdir() if each.name.lower() == name and each.is_dir()), None)


def _pictures_in(folder: Path) -> list[Path]:
    if not os.path.isdir(folder):  # noqa: PTH112  (never raises)
        raise Error(f"{folder} is not a folder: check the path.")
    return sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in _SUFFIXES)


def _modified_ns(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None  # opening it will say why


@cachetools.cached(
    cachetools.LRUCache(_CACHE_BYTES, lambda pixels: pixels.nbytes),
    key=lambda path, is_mask: (path, _modified_ns(path), is_mask),
    lock=threading.Lock(),
)
def _decoded(path: Path, is_mask: bool) -> np.ndarray:
    with opened_image(path) as image:
        if not is_mask:
            return rgb_pixels(image)
        require_one_plane(image)
        pixels = np.asarray(image if len(image.getbands()) == 1 else image.convert("RGB"))
        pixels = orientation_of(image).turn(pixels)
    if pixels.ndim == 3:
        return pixels @ np.array([2**16, 2**8, 1], np.int32)
    return pixels.astype(np.uint8) if pixels.dtype == bool else pixels
