"""Scanners' own formats and DICOM, through OpenSlide."""

from collections.abc import Sequence

import numpy as np
import openslide
from PIL import Image

from napari_ttt.slides.formats import CONVERT_WITH_BIO_FORMATS
from napari_ttt.slides.readers import early_fingerprints
from napari_ttt.slides.readers.base import Reader, Unreadable
from napari_ttt.slides.readers.held_files import HeldFile, HeldFiles
from napari_ttt.slides.readers.jpeg_tiles import JpegTiles, has_plain_jpeg_tiles
from napari_ttt.slides.readers.scanner_files import companions, is_dicom, is_tiff
from napari_ttt.slides.readers.tiff_image import StoredPage
from napari_ttt.slides.readers.tiff_pyramid import TiffPyramid

# OpenSlide 4.0.1 gives bounds to these where tiles are missing. The 4.0.0 in QuPath does not, and so does not crop.
_UNCROPPED_VENDORS = ("aperio", "dicom", "generic-tiff", "philips")
# What OpenSlide says when it refuses a file that is whole, and what that means.
_REFUSALS = {
    "TotalPixelMatrixFocalPlanes": "has several focal planes",
    "Cannot handle ImageDepth": "has several focal planes",
    'subblock dimension "Z"': "has focal planes",
    "Slide contains unexpected image": "has several images of one level, such as focal planes",
    "Nonzero subblock channel": "has several channels, as fluorescence does",
    "dissimilar main images": "has regions that were scanned at different settings",
}


class ScannerReader(Reader):
    def __init__(self, file: HeldFile, vendor: str, level_pages: Sequence[StoredPage] = ()) -> None:
        """Where `level_pages` are all the levels and hold plain JPEG tiles, they are decoded directly."""
        self._files = HeldFiles([file, *map(HeldFile, companions(file, vendor))])
        # OpenSlide looks at the name and the folder of anything but a TIFF, and a DICOM file can be a TIFF too.
        is_plain_tiff = is_tiff(file) and not is_dicom(file)
        self._path = file.lasting_path if is_plain_tiff else self._files.lasting_path
        self._handle = self._open()
        properties = self._handle.properties
        self.name = f"OpenSlide ({vendor})"
        self.sizes = list(self._handle.level_dimensions)
        self._downsamples = self._handle.level_downsamples
        self._early_fingerprint = properties.get(openslide.PROPERTY_NAME_QUICKHASH1)
        # An empty region carries the profile unparsed, so that a damaged one fails only when it is used.
        self.icc_profile = self._handle.read_region((0, 0), 0, (0, 0)).info.get("icc_profile")
        self.is_fluorescence = properties.get("mirax.GENERAL.SLIDE_TYPE") == "SLIDE_TYPE_FLUORESCENCE"
        self.spacing_source = "the TIFF's resolution tags" if vendor == "generic-tiff" else f"the {vendor} metadata"
        if all(f"openslide.mpp-{axis}" in properties for axis in "xy"):
            self.spacing = (float(properties["openslide.mpp-x"]), float(properties["openslide.mpp-y"]))
        if "openslide.bounds-x" in properties and vendor not in _UNCROPPED_VENDORS:
            x, y, width, height = (
                int(properties[f"openslide.bounds-{part}"]) for part in ("x", "y", "width", "height")
            )
            self.bounds = (x, y, width, height)
        self._direct = None
        has_all_levels = [stored.size for stored in level_pages] == self.sizes
        if has_all_levels and all(has_plain_jpeg_tiles(stored.page) for stored in level_pages):
            self._direct = TiffPyramid([JpegTiles(stored) for stored in level_pages], gaps_spread=True)

    def _open(self) -> openslide.OpenSlide:
        try:
            return openslide.OpenSlide(self._path)
        except openslide.OpenSlideError as error:
            for phrase, meaning in _REFUSALS.items():
                if phrase in str(error):
                    raise Unreadable(f"{meaning}, which OpenSlide cannot read: {CONVERT_WITH_BIO_FORMATS}.") from error
            raise ValueError(self._with_own_names(error)) from error

    def _with_own_names(self, error: Exception) -> str:
        text = str(error).replace(str(self._path), self._files.files[0].path.name)
        return text.replace(f"{self._path.parent}/", "")

    def fingerprint(self) -> str:
        return self._files.fingerprint

    def early_fingerprint(self) -> str:
        return self._early_fingerprint or early_fingerprints.by_samples(self._files.files[0])

    def is_unchanged(self) -> bool:
        # OpenSlide opens its files by name again and again.
        is_same_file = self._direct is not None or self._files.are_at_lasting_paths()
        return is_same_file and self._files.are_unchanged()

    def max_reduction(self, level: int) -> int:
        return self._direct.levels[level].max_reduction if self._direct else 1

    def read(self, level: int, x: int, y: int, width: int, height: int, reduction: int) -> np.ndarray:
        if self._direct:
            return self._direct.read(level, x, y, width, height, reduction)
        corner = (round(x * self._downsamples[level]), round(y * self._downsamples[level]))
        try:
            rgba = self._handle.read_region(corner, level, (width, height))
        except openslide.OpenSlideError:
            # One damaged tile fails a handle for good, and the failure may have been another thread's.
            try:
                handle = openslide.OpenSlide(self._path)
                rgba = handle.read_region(corner, level, (width, height))
            except openslide.OpenSlideError as error:
                raise ValueError(self._with_own_names(error)) from error
            self._handle = handle
        rgb = Image.new("RGB", rgba.size, "white")
        rgb.paste(rgba, mask=rgba)
        return np.array(rgb)
