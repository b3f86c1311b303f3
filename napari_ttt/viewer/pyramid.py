"""A slide's levels as lazy arrays for napari."""

import itertools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cachetools
import numpy as np

from napari_ttt.errors import Error
from napari_ttt.slides.slide import Slide

Recolour = Callable[[np.ndarray], np.ndarray]
_TILE_PX = 512
_CACHE_BYTES = 192 * 2**20
_MAX_READ_PIXELS = 2**28
_readers = ThreadPoolExecutor(4, thread_name_prefix="napari-ttt-tiles")


class LevelArray:
    ndim = 3
    dtype = np.dtype(np.uint8)

    def __init__(self, slide: Slide, level: int, recolour: Recolour | None = None) -> None:
        self._slide, self._level, self._recolour = slide, level, recolour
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
            raise Error(f"{self._slide.path.name} is too large to load whole: take a part, or a coarser level.")
        pixels = np.empty((bottom - top, right - left, 3), np.uint8)

        def place(corner: tuple[int, int]) -> None:
            y, x = corner
            part = _tile(self._slide, self._level, x, y, self._recolour)[
                max(top - y, 0) : bottom - y, max(left - x, 0) : right - x
            ]
            pixels[max(y - top, 0) :, max(x - left, 0) :][: part.shape[0], : part.shape[1]] = part

        starts = (range(first - first % _TILE_PX, end, _TILE_PX) for first, end in ((top, bottom), (left, right)))
        list(_readers.map(place, itertools.product(*starts)))
        return pixels


@cachetools.cached(cachetools.LRUCache(_CACHE_BYTES, getsizeof=lambda tile: tile.nbytes), lock=threading.Lock())
def _tile(slide: Slide, level: int, x: int, y: int, recolour: Recolour | None) -> np.ndarray:
    size = slide.levels[level]
    tile = slide.read_for_viewing(x, y, min(_TILE_PX, size.width - x), min(_TILE_PX, size.height - y), level)
    return recolour(tile) if recolour else tile


def _span(index: int | slice, length: int) -> tuple[int, int, int | slice]:
    """The range to read along an axis, and the index into what was read."""
    picked = range(length)[index]
    if isinstance(picked, int):
        return picked, picked + 1, 0
    if not picked:
        return 0, 0, slice(None)
    first, last = sorted((picked[0], picked[-1]))
    return first, last + 1, slice(None, None, picked.step)
