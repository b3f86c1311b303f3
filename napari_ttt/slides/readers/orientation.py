"""The Orientation tag of TIFF and EXIF, which says how the stored pixels are to be turned."""

from typing import NamedTuple

import numpy as np


class Orientation(NamedTuple):
    is_x_reversed: bool = False  # the stored x, before any transposing
    is_y_reversed: bool = False
    is_transposed: bool = False

    def ordered(self, pair: tuple) -> tuple:
        """A stored (x, y) pair of sizes in upright order, or the reverse."""
        return pair[::-1] if self.is_transposed else pair

    def turn(self, pixels: np.ndarray) -> np.ndarray:
        if self == UPRIGHT:
            return pixels
        pixels = pixels[:: -1 if self.is_y_reversed else 1, :: -1 if self.is_x_reversed else 1]
        return np.ascontiguousarray(pixels.swapaxes(0, 1) if self.is_transposed else pixels)


UPRIGHT = Orientation()
_BY_TAG: dict[object, Orientation] = {
    2: Orientation(is_x_reversed=True),
    3: Orientation(is_x_reversed=True, is_y_reversed=True),
    4: Orientation(is_y_reversed=True),
    5: Orientation(is_transposed=True),
    6: Orientation(is_y_reversed=True, is_transposed=True),
    7: Orientation(is_x_reversed=True, is_y_reversed=True, is_transposed=True),
    8: Orientation(is_x_reversed=True, is_transposed=True),
}


def orientation_tagged(value: object) -> Orientation:
    return _BY_TAG.get(value, UPRIGHT)
