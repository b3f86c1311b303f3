"""JPEG tiles decoded straight from a TIFF: OpenSlide's pixels, several times faster."""

import threading
import weakref
from pathlib import Path

import numpy as np
import simplejpeg
import tifffile

# Aperio stores RGB without saying so inside the JPEG. This Adobe marker turns off the YCbCr conversion.
_PLAIN_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_START_OF_IMAGE = b"\xff\xd8"
MAX_REDUCTION = 8  # the smallest scale at which JPEG decodes


class JpegTiles:
    """One pyramid level. Safe to read from several threads."""

    def __init__(self, path: Path, page: tifffile.TiffPage) -> None:
        self._file = path.open("rb", buffering=0)
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._width, self._height = page.imagewidth, page.imagelength
        self._tile_px = page.tilewidth
        self._columns = -(-self._width // self._tile_px)
        self._offsets, self._byte_counts = np.array(page.dataoffsets), np.array(page.databytecounts)
        self._header = jpeg_header(page)

    def read(self, x: int, y: int, width: int, height: int, reduction: int) -> np.ndarray:
        """A rectangle of this level shrunk by `reduction`, in the shrunk image's pixels."""
        side = self._tile_px // reduction
        pixels = np.full((height, width, 3), 255, np.uint8)
        right = min(x + width, -(-self._width // reduction))
        bottom = min(y + height, -(-self._height // reduction))
        first_x, first_y = max(x, 0), max(y, 0)
        if right <= first_x or bottom <= first_y:
            return pixels
        columns = np.arange(first_x // side, -(-right // side))
        for row in range(first_y // side, -(-bottom // side)):
            top, end_y = max(y, row * side), min(bottom, (row + 1) * side)
            for column, data in zip(columns.tolist(), self._fetch(row * self._columns + columns), strict=True):
                if data is None:  # never scanned
                    continue
                left, end_x = max(x, column * side), min(right, (column + 1) * side)
                pixels[top - y : end_y - y, left - x : end_x - x] = self._decode(data, side)[
                    top - row * side : end_y - row * side, left - column * side : end_x - column * side
                ]
        return pixels

    def _fetch(self, indices: np.ndarray) -> list[bytes | None]:
        """A row's tiles usually lie together, and one read for all of them spares threads waiting on each other."""
        starts, counts = self._offsets[indices], self._byte_counts[indices]
        first, end = int(starts.min()), int((starts + counts).max())
        if len(indices) > 1 and end - first > 2 * counts.sum():
            return [data for index in indices[:, None] for data in self._fetch(index)]
        with self._lock:
            self._file.seek(first)
            run = self._file.read(end - first)
        spans = zip((starts - first).tolist(), counts.tolist(), strict=True)
        return [run[start : start + count] if count else None for start, count in spans]

    def _decode(self, data: bytes, side: int) -> np.ndarray:
        return simplejpeg.decode_jpeg(self._header + data[2:], min_width=side, min_height=side)


def jpeg_header(page: tifffile.TiffPage) -> bytes:
    """What takes the place of a tile's first two bytes, to make it a whole JPEG."""
    is_rgb = page.photometric == tifffile.PHOTOMETRIC.RGB
    return _START_OF_IMAGE + (_PLAIN_RGB_MARKER if is_rgb else b"") + (page.jpegtables or b"")[2:-2]


def find_jpeg_levels(path: Path, level_sizes: tuple[tuple[int, int], ...]) -> dict[int, JpegTiles]:
    """The levels, among those of the given (width, height), that are plain JPEG tiles."""
    levels: dict[int, JpegTiles] = {}
    with tifffile.TiffFile(path) as tiff:
        for page in (page.aspage() for page in tiff.pages):
            size = (page.imagewidth, page.imagelength)
            if size in level_sizes and level_sizes.index(size) not in levels and _is_plain(page):
                levels[level_sizes.index(size)] = JpegTiles(path, page)
    return levels


def _is_plain(page: tifffile.TiffPage) -> bool:
    return (
        page.is_tiled
        and page.compression == tifffile.COMPRESSION.JPEG
        and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
        and (page.samplesperpixel, page.bitspersample) == (3, 8)
        and page.tilewidth == page.tilelength
        and page.tilewidth % MAX_REDUCTION == 0
    )
