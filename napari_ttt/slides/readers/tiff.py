"""TIFFs that are no scanner's own format, and the focal planes that OpenSlide leaves out of those that are."""

import numpy as np
import tifffile

from napari_ttt.slides.readers import early_fingerprints
from napari_ttt.slides.readers.base import Reader, Scene, Unreadable
from napari_ttt.slides.readers.held_files import HeldFiles
from napari_ttt.slides.readers.orientation import UPRIGHT, orientation_tagged
from napari_ttt.slides.readers.tiff_colours import is_fluorescence, require_colour
from napari_ttt.slides.readers.tiff_image import TiffImage
from napari_ttt.slides.readers.tiff_pyramid import TiffPyramid


class TiffReader(Reader):
    def __init__(self, image: TiffImage) -> None:
        self._pyramid = TiffPyramid.of(image)
        for file, page in (stored for pages in image.levels for stored in pages):
            if max(page.dataoffsets, default=0) > file.size:
                raise ValueError("it is cut short")
        self._files = HeldFiles(list(dict.fromkeys(stored.file for stored in image.levels[0])))
        self._is_ome = image.format == "OME-TIFF"
        self._orientation = orientation_tagged(image.page.tags.valueof("Orientation"))
        self.name = f"tifffile ({image.format})"
        self.sizes = [self._orientation.ordered(level.size) for level in self._pyramid.levels]
        self.icc_profile = image.page.iccprofile
        self.is_fluorescence = is_fluorescence(image)
        if image.spacing:
            self.spacing = self._orientation.ordered(image.spacing.xy)
            self.spacing_source = image.spacing.source

    def fingerprint(self) -> str:
        return self._files.fingerprint

    def early_fingerprint(self) -> str | None:
        """A turned image's early results lie elsewhere than its tissue."""
        if self._orientation != UPRIGHT:
            return None
        return early_fingerprints.of_tiff(self._files.files[0], self._is_ome)

    def is_unchanged(self) -> bool:
        return self._files.are_unchanged()

    def max_reduction(self, level: int) -> int:
        return self._pyramid.levels[level].max_reduction

    def read(self, level: int, x: int, y: int, width: int, height: int, reduction: int) -> np.ndarray:
        x, y = self._orientation.ordered((x, y))
        width, height = self._orientation.ordered((width, height))
        stored_width, stored_height = (-(-side // reduction) for side in self._pyramid.levels[level].size)
        if self._orientation.is_x_reversed:
            x = stored_width - x - width
        if self._orientation.is_y_reversed:
            y = stored_height - y - height
        return self._orientation.turn(self._pyramid.read(level, x, y, width, height, reduction))


def scene_of(image: TiffImage) -> Scene:
    return Scene(lambda: TiffReader(image), image.title, image.size if is_readable(image) else (0, 0))


def is_readable(image: TiffImage) -> bool:
    try:
        require_colour(image, image.levels[0])
    except Unreadable:
        return False
    return not image.refusal


def holds_rgb(series: tifffile.TiffPageSeries) -> bool:
    """One plane of three 8-bit channels, or of four where the last is alpha."""
    depths = {axis: size for axis, size in zip(series.axes, series.shape, strict=True) if axis not in "YX" and size > 1}
    page = series.keyframe
    is_converted = page.photometric == tifffile.PHOTOMETRIC.YCBCR and page.compression == tifffile.COMPRESSION.JPEG
    is_colour = page.photometric == tifffile.PHOTOMETRIC.RGB or is_converted
    return series.dtype == np.uint8 and (depths == {"C": 3} or (is_colour and depths in ({"S": 3}, {"S": 4})))
