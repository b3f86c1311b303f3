"""Pixels that are already an array: a decoded picture, or another plugin's layer."""

import hashlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_ttt.errors import Error
from napari_ttt.slides.readers.base import Reader, on_white, paste

_HASHED_PX = 256
_SAMPLES_ACROSS = 32
_MAX_COPIED_BYTES = 512 * 2**20


class ArrayReader(Reader):
    """The levels may be lazy, as dask and zarr arrays are. Those are not read until they are needed."""

    name = "array"

    def __init__(self, levels: Sequence[Any]) -> None:
        for level in levels:
            if level.ndim != 3 or level.shape[2] not in (3, 4) or level.dtype != np.uint8 or 0 in level.shape:
                raise Error(f"An image of shape {level.shape} and type {level.dtype} cannot be used: give 8-bit RGB.")
        self._levels = [_snapshot(level) for level in levels]
        self.sizes = [(level.shape[1], level.shape[0]) for level in levels]
        self._fingerprint = self._digest(_HASHED_PX, _HASHED_PX) if _is_in_memory(levels[0]) else None

    def fingerprint(self) -> str:
        """Of every pixel in memory, and of samples of a lazy array."""
        return self._fingerprint or self._sampled_digest()

    def early_fingerprint(self) -> str:
        return self._sampled_digest()

    def _sampled_digest(self) -> str:
        return self._digest(*(max(_HASHED_PX, side // _SAMPLES_ACROSS) for side in self.sizes[0]))

    def _digest(self, step_x: int, step_y: int) -> str:
        width, height = self.sizes[0]
        digest = hashlib.sha256(str((width, height)).encode())
        for x, y in itertools.product(range(0, width, step_x), range(0, height, step_y)):
            digest.update(self.read(0, x, y, _HASHED_PX, _HASHED_PX, 1).data)
        return digest.hexdigest()

    def read(self, level: int, x: int, y: int, width: int, height: int, reduction: int) -> np.ndarray:
        pixels = np.full((height, width, 3), 255, np.uint8)
        left, top = max(x, 0), max(y, 0)
        part = np.asarray(self._levels[level][top : max(y + height, 0), left : max(x + width, 0)])
        paste(pixels, x, y, on_white(part), left, top)
        return pixels


def _is_in_memory(level: Any) -> bool:
    """A broadcast array may stand for far more pixels than it holds."""
    return isinstance(level, np.ndarray) and not isinstance(level, np.memmap) and 0 not in level.strides[:2]


def _snapshot(level: Any) -> Any:
    """The caller may go on to draw in the array, or to fill it with the next slide."""
    if _is_in_memory(level) and level.flags.writeable and level.nbytes <= _MAX_COPIED_BYTES:
        return level.copy()
    return level
