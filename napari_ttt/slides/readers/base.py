"""What a reader gives a slide."""

import hashlib
import struct
from abc import ABC, abstractmethod
from pathlib import Path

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
_HASHED_BYTES, _HASHED_PARTS = 2**18, 512


class Reader(ABC):
    """Safe to read from several threads. Damaged pixels raise one of DECODING_ERRORS."""

    name: str
    sizes: list[tuple[int, int]]  # the width and height of each stored level, largest first
    spacing: tuple[float, float] | None = None  # µm/px in x and y, plausible or not
    spacing_source: str = ""
    bounds: tuple[int, int, int, int] | None = None  # x, y, width and height of the scanned part
    icc_profile: bytes | None = None
    scene: int = 1
    scene_count: int = 1

    @abstractmethod
    def read(self, level: int, x: int, y: int, width: int, height: int, reduction: int) -> np.ndarray:
        """RGB, in the pixels of the level shrunk by `reduction`. What is transparent or off the image is white."""

    @abstractmethod
    def fingerprint(self) -> str: ...

    def max_reduction(self, level: int) -> int:
        """The most by which `read` can shrink this level."""
        return 1


def file_fingerprint(path: Path) -> str:
    """Of all of a modest file, and of many evenly spread parts of a larger one."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for start in range(0, size, max(_HASHED_BYTES, size // _HASHED_PARTS)):
            file.seek(start)
            digest.update(file.read(_HASHED_BYTES))
    return digest.hexdigest()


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
