"""A whole-slide image: its size, its scale and its pixels."""

import math
import os
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import numpy as np
import openslide
from PIL import Image

from napari_ttt.errors import Error
from napari_ttt.slides.jpeg_tiles import MAX_REDUCTION, find_jpeg_levels

# From oil immersion to a 1× overview. Files that claim more hold a screen's or printer's dpi.
PLAUSIBLE_MPP = (0.05, 12.0)
_PLAIN_TIFF_VENDORS = ("aperio", "generic-tiff")
_SMALLEST_LEVEL_PX = 1024
_PIECE_PX = 2048


class Level(NamedTuple):
    """A level of the display pyramid: one that the file stores, shrunk by a power of two."""

    stored: int
    reduction: int
    width: int
    height: int


class Slide:
    """An open slide. Safe to read from several threads."""

    def __init__(self, path: Path, handle: openslide.OpenSlide, mpp: float | None) -> None:
        self.path = path
        self.width, self.height = handle.dimensions
        self.mpp = mpp
        self.levels = _halving_pyramid(handle)
        self._handle = handle
        is_plain_tiff = handle.properties[openslide.PROPERTY_NAME_VENDOR] in _PLAIN_TIFF_VENDORS
        self._jpeg_levels = find_jpeg_levels(path, handle.level_dimensions) if is_plain_tiff else {}

    def __repr__(self) -> str:
        return f"Slide({self.path.name!r}, {self.width} × {self.height} px, mpp={self.mpp})"

    def __deepcopy__(self, memo: object) -> "Slide":
        return self  # it never changes, and napari copies a layer's data to duplicate the layer

    def require_mpp(self) -> float:
        if self.mpp is None:
            raise Error(
                f"{self.path.name} does not record a plausible µm/px: enter it in the Slide dock, or pass "
                "--mpp or mpp= (about 0.25 at 40×, 0.5 at 20×)."
            )
        return self.mpp

    def read(self, x: int, y: int, width: int, height: int, level: int = 0) -> np.ndarray:
        """RGB pixels of `levels[level]`, in that level's coordinates. Unscanned areas are white."""
        stored, reduction, _, _ = self.levels[level]
        try:
            return self._read_shrunk(stored, reduction, x, y, width, height)
        except (openslide.OpenSlideError, ValueError, OSError) as error:
            raise Error(f"{self.path.name} is damaged ({error}): copy or export it again.") from error

    def _read_shrunk(self, stored: int, reduction: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        tiles = self._jpeg_levels.get(stored)
        if tiles and reduction <= MAX_REDUCTION:
            return tiles.read(x, y, width, height, reduction)
        if reduction == 1:
            return self._read_openslide(stored, x, y, width, height)
        # Piece by piece, since the finer pixels behind a coarse level may not fit in memory.
        finer = MAX_REDUCTION if tiles else 1
        factor = reduction // finer
        step = max(1, _PIECE_PX // factor)
        pixels = np.empty((height, width, 3), np.uint8)
        for top in range(0, height, step):
            for left in range(0, width, step):
                piece = pixels[top : top + step, left : left + step]
                box = np.array([x + left, y + top, piece.shape[1], piece.shape[0]]) * factor
                finer_pixels = self._read_shrunk(stored, finer, *box.tolist())
                piece[:] = np.asarray(Image.fromarray(finer_pixels).reduce(factor))
        return pixels

    def _read_openslide(self, stored: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        downsample = self._handle.level_downsamples[stored]
        rgba = self._handle.read_region((round(x * downsample), round(y * downsample)), stored, (width, height))
        rgb = Image.new("RGB", rgba.size, "white")
        rgb.paste(rgba, mask=rgba)
        return np.array(rgb)


def open_slide(path: str | os.PathLike[str], mpp: float | None = None) -> Slide:
    """Open a slide. `mpp` (µm per level-0 pixel) overrides what the file records."""
    path = Path(path).expanduser()
    if mpp is not None and not _is_plausible(mpp):
        raise Error(f"{mpp!r} is not a plausible µm/px: give a value from {PLAUSIBLE_MPP[0]} to {PLAUSIBLE_MPP[1]}.")
    if not path.exists():
        raise Error(f"{path} does not exist: check the path.")
    try:
        handle = openslide.OpenSlide(path)
        return Slide(path, handle, float(mpp) if mpp else _recorded_mpp(handle))
    except openslide.OpenSlideUnsupportedFormatError as error:
        raise Error(
            f"{path.name} is not a slide that OpenSlide can read: "
            "choose an SVS, NDPI, MRXS, SCN, DICOM or tiled TIFF file."
        ) from error
    except (openslide.OpenSlideError, ValueError, OSError) as error:
        raise Error(f"{path.name} cannot be opened ({error}): copy or export it again.") from error


def _is_plausible(mpp: float) -> bool:
    return isinstance(mpp, Real) and PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1]


def _recorded_mpp(handle: openslide.OpenSlide) -> float | None:
    names = (openslide.PROPERTY_NAME_MPP_X, openslide.PROPERTY_NAME_MPP_Y)
    mpp = sum(float(handle.properties.get(name, "nan")) for name in names) / 2
    return mpp if _is_plausible(mpp) else None


def _halving_pyramid(handle: openslide.OpenSlide) -> list[Level]:
    """The stored levels with the gaps filled, since a 4× step makes a viewer read 16 screens of pixels."""
    levels = []
    next_widths = [width for width, _ in handle.level_dimensions[1:]]
    for stored, (width, height) in enumerate(handle.level_dimensions):
        if stored < len(next_widths):
            halvings = round(math.log2(width / next_widths[stored])) - 1
        else:
            halvings = math.ceil(math.log2(max(width, height) / _SMALLEST_LEVEL_PX))
        for reduction in (2**power for power in range(max(halvings, 0) + 1)):
            size = (max(1, round(side / reduction)) for side in (width, height))
            levels.append(Level(stored, reduction, *size))
    return levels
