"""One level of a TIFF in any layout and codec, decoded a tile or strip at a time."""

import itertools
import math
import threading
from collections.abc import Sequence

import cachetools
import numpy as np
import simplejpeg
import tifffile

from napari_ttt.slides.readers.base import Unreadable, paste
from napari_ttt.slides.readers.jpeg_tiles import jpeg_header
from napari_ttt.slides.readers.tiff_colours import Conversion
from napari_ttt.slides.readers.tiff_image import StoredPage

MAX_SEGMENT_PIXELS = 170_000_000
_MAX_SEGMENTS = 50_000_000
_RAW_PIECE = (2048, 64)  # the width and height in which large uncompressed strips are read


class Segments:
    """The samples of a level's tiles or strips. Safe to read from several threads."""

    def __init__(self, pages: Sequence[StoredPage]) -> None:
        self._pages = pages
        self.size = pages[0].size
        self._is_raw = all(_has_large_raw_strips(each.page) for each in pages)
        self.tile_size = _RAW_PIECE if self._is_raw else _segment_size(pages[0].page)
        if math.prod(self.tile_size) > MAX_SEGMENT_PIXELS:
            raise Unreadable(f"has a strip of over {MAX_SEGMENT_PIXELS:,} pixels: save it in tiles.")
        columns, rows = (-(-side // tile) for side, tile in zip(self.size, self.tile_size, strict=True))
        if not 0 < rows * columns <= _MAX_SEGMENTS:
            raise ValueError(f"it claims {rows * columns:,} tiles")
        self.is_stored = np.ones((rows, columns), bool)  # false where nothing was scanned
        for _, page in pages:
            _require_codec(page)
            page.decode  # noqa: B018  (making the decoder reads tags, which threads must not do at once)
            if self._is_raw:
                continue
            if _segment_size(page) != self.tile_size:
                raise Unreadable("has channels in tiles of different sizes: export one plane of 8-bit RGB.")
            counts = np.array(page.databytecounts[: _plane_count(page) * rows * columns])
            if len(counts) < _plane_count(page) * rows * columns:
                raise ValueError("some of its tiles are not listed")
            self.is_stored &= counts.reshape(-1, rows, columns).all(axis=0)

    def samples(self, row: int, column: int) -> np.ndarray:
        """(height, width, the samples of all pages), without the padding beyond the image."""
        rows, columns = self.is_stored.shape
        left, top = column * self.tile_size[0], row * self.tile_size[1]
        width = min(self.tile_size[0], self.size[0] - left)
        height = min(self.tile_size[1], self.size[1] - top)
        planes = []
        for stored in self._pages:
            for plane in range(_plane_count(stored.page)):
                if self._is_raw:
                    planes.append(_read_raw(stored, plane, left, top, width, height))
                else:
                    planes.append(_decode(stored, (plane * rows + row) * columns + column)[:height, :width])
        samples = planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)
        if samples.shape[:2] != (height, width):
            raise ValueError("a tile is too small")
        return samples

    def brightest(self) -> int:
        """Among up to 8 × 8 evenly spread tiles."""
        rows, columns = (np.unique(np.linspace(0, count - 1, 8).astype(int)).tolist() for count in self.is_stored.shape)
        places = (place for place in itertools.product(rows, columns) if self.is_stored[place])
        return max((int(self.samples(*place)[..., :3].max()) for place in places), default=0)


class DecodedLevel:
    """A level as RGB. Safe to read from several threads."""

    max_reduction = 1

    def __init__(self, segments: Segments, to_rgb: Conversion, cache: "TileCache") -> None:
        self.size = segments.size
        self.tile_size = segments.tile_size
        self.is_stored = segments.is_stored
        self._segments = segments
        self._to_rgb = to_rgb
        self._cache = cache

    def read(self, x: int, y: int, width: int, height: int, reduction: int) -> np.ndarray:
        pixels = np.full((height, width, 3), 255, np.uint8)
        across, down = self.tile_size
        rows, columns = self.is_stored.shape
        for row in range(max(y, 0) // down, min(rows, -(-(y + height) // down))):
            for column in range(max(x, 0) // across, min(columns, -(-(x + width) // across))):
                if self.is_stored[row, column]:
                    paste(pixels, x, y, self._tile(row, column), column * across, row * down)
        return pixels

    def _tile(self, row: int, column: int) -> np.ndarray:
        key = (self.size, row, column)
        with self._cache.lock:
            tile = self._cache.get(key)
        if tile is None:
            tile = self._to_rgb(self._segments.samples(row, column))
            with self._cache.lock:
                self._cache[key] = tile
        return tile


class TileCache(cachetools.LRUCache):
    """Shared by an image's levels."""

    def __init__(self, levels: Sequence[Segments]) -> None:
        largest = max(3 * math.prod(level.tile_size) for level in levels)
        # Neighbouring patches share a few small tiles, but whole rows of strips.
        has_small_tiles = max(levels[0].tile_size) <= 256
        super().__init__(max((32 if has_small_tiles else 128) * 2**20, 2 * largest), lambda tile: tile.nbytes)
        self.lock = threading.Lock()


def _decode(stored: StoredPage, index: int) -> np.ndarray:
    file, page = stored
    data = file.read(page.dataoffsets[index], page.databytecounts[index])
    samples = page.samplesperpixel // _plane_count(page)
    if page.compression == tifffile.COMPRESSION.JPEG and page.bitspersample == 8 and samples in (1, 3):
        # tifffile's decoder makes up the pixels of a damaged tile.
        whole = page.jpegheader + data[:-2] + b"\xff\xd9" if page.jpegheader else jpeg_header(page) + data[2:]
        return simplejpeg.decode_jpeg(whole, "GRAY" if samples == 1 else "RGB")
    segment, _, _ = page.decode(data, index, jpegtables=page.jpegtables)
    assert segment is not None
    return segment[0]


def _read_raw(stored: StoredPage, plane: int, left: int, top: int, width: int, height: int) -> np.ndarray:
    file, page = stored
    assert page.dtype is not None
    pixel_bytes = _pixel_bytes(page)
    first_strip = plane * -(-page.imagelength // page.rowsperstrip)
    lines = []
    for y in range(top, top + height):
        strip, line = divmod(y, page.rowsperstrip)
        offset = page.dataoffsets[first_strip + strip] + (line * page.imagewidth + left) * pixel_bytes
        lines.append(file.read(offset, width * pixel_bytes))
    samples = np.frombuffer(b"".join(lines), page.dtype.newbyteorder(page.parent.byteorder))
    return samples.reshape(height, width, pixel_bytes // page.dtype.itemsize)


def _has_large_raw_strips(page: tifffile.TiffPage) -> bool:
    if page.is_tiled or page.compression != tifffile.COMPRESSION.NONE or page.bitspersample not in (8, 16):
        return False
    is_plain = page.predictor == tifffile.PREDICTOR.NONE and page.fillorder == tifffile.FILLORDER.MSB2LSB
    is_whole = sum(page.databytecounts) >= page.nbytes
    return is_plain and is_whole and math.prod(_segment_size(page)) > math.prod(_RAW_PIECE)


def _require_codec(page: tifffile.TiffPage) -> None:
    if page.compression != tifffile.COMPRESSION.NONE and page.compression not in tifffile.TIFF.DECOMPRESSORS:
        codec = getattr(page.compression, "name", page.compression)
        raise Unreadable(f"has a compression that cannot be decoded ({codec}): save it with JPEG or Deflate.")


def _pixel_bytes(page: tifffile.TiffPage) -> int:
    return page.bitspersample // 8 * page.samplesperpixel // _plane_count(page)


def _plane_count(page: tifffile.TiffPage) -> int:
    return page.samplesperpixel if page.planarconfig == tifffile.PLANARCONFIG.SEPARATE else 1


def _segment_size(page: tifffile.TiffPage) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilewidth, page.tilelength
    return page.imagewidth, min(page.rowsperstrip, page.imagelength)
