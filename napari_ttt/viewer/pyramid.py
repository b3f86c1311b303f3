"""A slide's levels as lazy arrays for napari."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import cachetools
import numpy as np
from PIL import Image

from napari_ttt.errors import Error
from napari_ttt.slides.readers.base import paste
from napari_ttt.slides.slide import Slide

if TYPE_CHECKING:
    from napari_ttt.models.colour import ColourTransform

_TILE_PX = 512
_CACHE_BYTES = 192 * 2**20
_MAX_READ_PIXELS = 2**28
_readers = ThreadPoolExecutor(4, thread_name_prefix="napari-ttt-tiles")


@dataclass(eq=False)
class Recolour:
    """Where and how a layer shows its tissue recoloured."""

    colour: "ColourTransform"
    spacing_um_px: float  # the model's
    bounds: tuple[float, float, float, float] = (0, 0, 0, 0)  # left, top, right and bottom at level 0


class LevelArray:
    ndim = 3
    dtype = np.dtype(np.uint8)

    def __init__(self, slide: Slide, level: int, recolour: Recolour | None = None) -> None:
        self._slide = slide
        self._level = level
        self._recolour = recolour
        self.shape = (slide.levels[level].height, slide.levels[level].width, 3)
        self.size = int(np.prod(self.shape))
        self.chunks = (_TILE_PX, _TILE_PX, 3)  # napari snaps its reads to these, so a small pan reads nothing

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> np.ndarray:
        parts = list(key) if isinstance(key, tuple) else [key]
        gap = parts.index(...) if ... in parts else len(parts)
        parts[gap : gap + 1] = [slice(None)] * (3 - len(parts) + (... in parts))
        (top, bottom, rows), (left, right, columns) = map(_span, parts, self.shape[:2])
        return self._read(top, bottom, left, right)[rows, columns, parts[2]]

    def _read(self, top: int, bottom: int, left: int, right: int) -> np.ndarray:
        if (bottom - top) * (right - left) > _MAX_READ_PIXELS:
            raise Error(f"{self._slide.name} is too large to load whole: take a part, or a coarser level.")
        pixels = np.empty((bottom - top, right - left, 3), np.uint8)

        self._fill(pixels, left, top, None)
        if self._recolour:
            window = np.multiply(self._recolour.bounds, self.shape[1] / self._slide.width).round()
            x, y, end_x, end_y = window.clip((left, top) * 2, (right, bottom) * 2).astype(int).tolist()
            self._fill(pixels[y - top : end_y - top, x - left : end_x - left], x, y, self._recolour)
        return pixels

    def _fill(self, pixels: np.ndarray, left: int, top: int, recolour: Recolour | None) -> None:
        def place(corner: tuple[int, int]) -> None:
            paste(pixels, left, top, _tile(self._slide, self._level, *corner, recolour), *corner)

        spans = zip((left, top), pixels.shape[1::-1], strict=True)
        starts = (range(first - first % _TILE_PX, first + size, _TILE_PX) if size else () for first, size in spans)
        list(_readers.map(place, itertools.product(*starts)))


@cachetools.cached(cachetools.LRUCache(_CACHE_BYTES, getsizeof=lambda tile: tile.nbytes), lock=threading.Lock())
def _tile(slide: Slide, level: int, x: int, y: int, recolour: Recolour | None) -> np.ndarray:
    size = slide.levels[level]
    width = min(_TILE_PX, size.width - x)
    height = min(_TILE_PX, size.height - y)
    if recolour is None:
        return slide.read_for_viewing(x, y, width, height, level)
    # A translator works at the model's scale, and needs a margin so that its tiles meet.
    reach = recolour.colour.reach_px
    level_mpp = slide.require_mpp() * slide.width / size.width
    shrink = max(1.0, recolour.spacing_um_px / level_mpp) if reach else 1.0
    margin = round(reach * shrink)
    around = Image.fromarray(
        slide.read_for_viewing(x - margin, y - margin, width + 2 * margin, height + 2 * margin, level)
    )
    shrunk = around.resize((round(around.width / shrink), round(around.height / shrink)), Image.Resampling.BILINEAR)
    recoloured = Image.fromarray(recolour.colour.recolour(np.asarray(shrunk))).resize(around.size)
    return np.array(recoloured.crop((margin, margin, margin + width, margin + height)))


def _span(index: int | slice, length: int) -> tuple[int, int, int | slice]:
    """The range to read along an axis, and the index into what was read."""
    picked = range(length)[index]
    if isinstance(picked, int):
        return picked, picked + 1, 0
    if not picked:
        return 0, 0, slice(None)
    first, last = sorted((picked[0], picked[-1]))
    return first, last + 1, slice(None, None, picked.step)
