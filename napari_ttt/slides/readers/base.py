"""What a reader gives a slide."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Real
from typing import NamedTuple

import numpy as np

# What the decoders raise on a garbled file.
DECODING_ERRORS = (
    OSError,
    ValueError,
    RuntimeError,
    LookupError,
    TypeError,
    ArithmeticError,
    SyntaxError,
    struct.error,
)
# From oil immersion to a 1× overview. Files that claim more hold a screen's or printer's dpi.
PLAUSIBLE_MPP = (0.05, 12.0)
# A 16-bit image that never gets this bright holds 14 bits or fewer, or is no brightfield image.
DIMMEST_16_BIT_WHITE = 2**14


class Unreadable(Exception):
    """An image that is whole, but of a kind that is refused. The message goes on from the image's name."""


class Reader(ABC):
    """Safe to read from several threads. Damaged pixels raise one of DECODING_ERRORS."""

    name: str
    sizes: list[tuple[int, int]]  # the width and height of each stored level, largest first
    spacing: tuple[float, float] | None = None  # µm/px in x and y, plausible or not
    spacing_source: str = ""
    bounds: tuple[int, int, int, int] | None = None  # x, y, width and height of the scanned part
    icc_profile: bytes | None = None
    is_fluorescence: bool = False  # by the file's own account
    scene: int = 1
    scene_count: int = 1
    is_first_of_its_size: bool = True  # among the file's scenes

    @abstractmethod
    def read(self, level: int, x: int, y: int, width: int, height: int, reduction: int) -> np.ndarray:
        """RGB, in the pixels of the level shrunk by `reduction`. What is transparent or off the image is white."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Of the content as it was opened."""

    @abstractmethod
    def early_fingerprint(self) -> str | None:
        """The weaker one that the results of release 0.1.0 hold."""

    def max_reduction(self, level: int) -> int:
        """The most by which `read` can shrink this level."""
        return 1

    def is_unchanged(self) -> bool:
        """Whether nothing has written into the files since they were opened."""
        return True


class Scene(NamedTuple):
    """One image of a file: a scanned area, or a focal plane of one."""

    open: Callable[[], Reader]
    title: str = ""
    size: tuple[int, int] = (0, 0)  # where a file has several, and this one can be read


def refused_scene(reason: str, title: str = "") -> Scene:
    def refuse() -> Reader:
        raise Unreadable(reason)

    return Scene(refuse, title)


def is_plausible(mpp: float) -> bool:
    return isinstance(mpp, Real) and PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1]


def require_16_bit_white(brightest: int) -> None:
    if brightest < DIMMEST_16_BIT_WHITE:
        raise Unreadable(
            "has 16-bit samples that use under a quarter of their range, so white is unknown: export it as 8-bit RGB."
        )


def to_8_bits(samples: np.ndarray, white: int) -> np.ndarray:
    return ((np.minimum(samples, white).astype(np.uint32) * 255 + white // 2) // white).astype(np.uint8)


def on_white(pixels: np.ndarray) -> np.ndarray:
    """RGB from RGB or RGBA."""
    if pixels.shape[2] == 3:
        return pixels
    if pixels[..., 3].min(initial=255) == 255:
        return pixels[..., :3]
    return (255 - ((255 - pixels[..., :3].astype(np.uint16)) * pixels[..., 3:] + 127) // 255).astype(np.uint8)


def paste(target: np.ndarray, x: int, y: int, piece: np.ndarray, piece_x: int, piece_y: int) -> None:
    """Copy what overlaps, of two pictures whose first pixels are at these places."""
    part = piece[max(y - piece_y, 0) :, max(x - piece_x, 0) :]
    place = target[max(piece_y - y, 0) :, max(piece_x - x, 0) :]
    height, width = min(len(part), len(place)), min(part.shape[1], place.shape[1])
    place[:height, :width] = part[:height, :width]
