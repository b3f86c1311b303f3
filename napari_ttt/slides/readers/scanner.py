"""Scanners' own formats and DICOM, through OpenSlide."""

from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from napari_ttt.slides.readers.base import Reader, file_fingerprint
from napari_ttt.slides.readers.jpeg_tiles import MAX_REDUCTION, find_jpeg_levels

_PLAIN_TIFF_VENDORS = ("aperio", "generic-tiff")


class ScannerReader(Reader):
    def __init__(self, path: Path) -> None:
        self._path, self._handle = path, openslide.OpenSlide(path)
        properties, profile = self._handle.properties, self._handle.color_profile
        vendor = properties[openslide.PROPERTY_NAME_VENDOR]
        self.name, self.sizes = f"OpenSlide ({vendor})", list(self._handle.level_dimensions)
        self.icc_profile = profile.tobytes() if profile else None
        self.spacing_source = "the TIFF's resolution tags" if vendor == "generic-tiff" else f"the {vendor} metadata"
        if all(f"openslide.mpp-{axis}" in properties for axis in "xy"):
            self.spacing = (float(properties["openslide.mpp-x"]), float(properties["openslide.mpp-y"]))
        bounds = [properties.get(f"openslide.bounds-{part}") for part in ("x", "y", "width", "height")]
        if None not in bounds:
            self.bounds = tuple(map(int, bounds))  # type: ignore[arg-type, assignment]
        self._downsamples = self._handle.level_downsamples
        self._quick_hash = properties.get(openslide.PROPERTY_NAME_QUICKHASH1)
        self._jpeg_levels = find_jpeg_levels(path, tuple(self.sizes)) if vendor in _PLAIN_TIFF_VENDORS else {}

    def fingerprint(self) -> str:
        return self._quick_hash or file_fingerprint(self._path)

    def max_reduction(self, level: int) -> int:
        return MAX_REDUCTION if level in self._jpeg_levels else 1

    def read(self, level: int, x: int, y: int, width: int, height: int, reduction: int) -> np.ndarray:
        if tiles := self._jpeg_levels.get(level):
            return tiles.read(x, y, width, height, reduction)
        where = ((round(x * self._downsamples[level]), round(y * self._downsamples[level])), level, (width, height))
        try:
            rgba = self._handle.read_region(*where)
        except openslide.OpenSlideError:
            # One damaged tile fails a handle for good, and the failure may have been another thread's.
            try:
                rgba = (handle := openslide.OpenSlide(self._path)).read_region(*where)
            except openslide.OpenSlideError as error:
                raise ValueError(str(error)) from error
            self._handle = handle
        rgb = Image.new("RGB", rgba.size, "white")
        rgb.paste(rgba, mask=rgba)
        return np.array(rgb)
