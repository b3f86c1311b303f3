"""JPEG tiles decoded straight from a TIFF: OpenSlide's pixels, several times faster."""

import numpy as np
import simplejpeg
import tifffile

from napari_ttt.slides.readers.tiff_image import StoredPage

# Aperio stores RGB without saying so inside the JPEG. This Adobe marker turns off the YCbCr conversion.
_PLAIN_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_START_OF_IMAGE = b"\xff\xd8"


class JpegTiles:
    """One pyramid level. Safe to read from several threads."""

    max_reduction = 8  # the smallest scale at which JPEG decodes

    def __init__(self, stored: StoredPage) -> None:
        self._file, page = stored
        self.size = self._width, self._height = stored.size
        self._tile_px = page.tilewidth
        self.tile_size = (self._tile_px, self._tile_px)
        self._columns = -(-self._width // self._tile_px)
        rows = -(-self._height // self._tile_px)
        self._offsets = np.array(page.dataoffsets)
        self._byte_counts = np.array(page.databytecounts)
        self.is_stored = self._byte_counts[: rows * self._columns].reshape(rows, self._columns) > 0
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
        run = self._file.read(first, end - first)
        spans = zip((starts - first).tolist(), counts.tolist(), strict=True)
        return [run[start : start + count] if count else None for start, count in spans]

    def _decode(self, data: bytes, side: int) -> np.ndarray:
        return simplejpeg.decode_jpeg(self._header + data[2:], min_width=side, min_height=side)


def jpeg_header(page: tifffile.TiffPage) -> bytes:
    """What takes the place of a tile's first two bytes, to make it a whole JPEG."""
    is_rgb = page.photometric == tifffile.PHOTOMETRIC.RGB
    return _START_OF_IMAGE + (_PLAIN_RGB_MARKER if is_rgb else b"") + (page.jpegtables or b"")[2:-2]


def has_plain_jpeg_tiles(page: tifffile.TiffPage) -> bool:
    return (
        page.is_tiled
        and page.compression == tifffile.COMPRESSION.JPEG
        and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
        and (page.samplesperpixel, page.bitspersample) == (3, 8)
        and page.tilewidth == page.tilelength
        and page.tilewidth % JpegTiles.max_reduction == 0
    )
