"""Pixels that are already an array: a PNG or JPEG, or another plugin's layer."""

import hashlib
import itertools
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from napari_ttt.errors import Error
from napari_ttt.slides.readers.base import Reader, on_white, paste

MAX_PICTURE_PIXELS = 170_000_000
_HASHED_PX, _HASHED_ACROSS = 256, 32


class ArrayReader(Reader):
    """The levels may be lazy, as dask and zarr arrays are."""

    name = "array"

    def __init__(self, levels: Sequence[Any]) -> None:
        for level in levels:
            if level.ndim != 3 or level.shape[2] not in (3, 4) or level.dtype != np.uint8 or 0 in level.shape:
                raise Error(f"An image of shape {level.shape} and type {level.dtype} cannot be used: give 8-bit RGB.")
        self._levels, self.sizes = levels, [(level.shape[1], level.shape[0]) for level in levels]

    def fingerprint(self) -> str:
        """Of all of a modest image, and of many evenly spread squares of a larger one."""
        digest, side = hashlib.sha256(str(self.sizes[0]).encode()), _HASHED_PX
        for x, y in itertools.product(*(range(0, size, max(side, size // _HASHED_ACROSS)) for size in self.sizes[0])):
            digest.update(self.read(0, x, y, side, side, 1).tobytes())
        return digest.hexdigest()

    def read(self, level: int, x: int, y: int, width: int, height: int, reduction: int) -> np.ndarray:
        pixels, left, top = np.full((height, width, 3), 255, np.uint8), max(x, 0), max(y, 0)
        part = np.asarray(self._levels[level][top : max(y + height, 0), left : max(x + width, 0)])
        paste(pixels, x, y, on_white(part), left, top)
        return pixels


def read_picture(path: Path) -> ArrayReader:
    """Its dpi is for printing, and says nothing of the tissue."""
    too_large = Error(f"{path.name} has over {MAX_PICTURE_PIXELS:,} pixels: save it as a tiled TIFF.")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path, formats=["PNG", "JPEG"])
    except Image.DecompressionBombError as error:
        raise too_large from error
    with image:
        if image.width * image.height > MAX_PICTURE_PIXELS:
            raise too_large
        if Image.getmodebase(image.mode) == "L":
            raise Error(f"{path.name} has no colour: choose an RGB image.")
        reader = ArrayReader([np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))])
        reader.name, reader.icc_profile = f"Pillow ({image.format})", image.info.get("icc_profile")
    return reader
