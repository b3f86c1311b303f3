"""OME-TIFF, and TIFFs in strips, decoded a tile or strip at a time."""

import itertools
import math
import threading
import weakref
from pathlib import Path
from typing import Any

import cachetools
import numpy as np
import simplejpeg
import tifffile

from napari_ttt.errors import Error
from napari_ttt.slides.readers.base import Reader, file_fingerprint, on_white, paste
from napari_ttt.slides.readers.jpeg_tiles import jpeg_header

_CACHE_BYTES = 128 * 2**20
MAX_SEGMENT_PIXELS = 170_000_000
_UM_IN = {"m": 1e6, "cm": 1e4, "mm": 1e3, "µm": 1, "μm": 1, "um": 1, "nm": 1e-3}
_UM_IN_TAG_UNIT: dict[int, float] = {
    tifffile.RESUNIT.INCH: 25_400,
    tifffile.RESUNIT.CENTIMETER: 1e4,
    tifffile.RESUNIT.MICROMETER: 1,
}


class TiffReader(Reader):
    def __init__(self, path: Path, scene: int | None) -> None:
        self._path, self._tiff = path, tifffile.TiffFile(path)
        weakref.finalize(self, self._tiff.close)
        named = list(enumerate(self._tiff.series))
        scenes = [each for each in named if each[1].name.lower() not in ("label", "macro", "thumbnail")] or named
        self.scene_count = len(scenes)
        self.scene = 1 + max(range(len(scenes)), key=lambda index: scenes[index][1].size)
        if scene is not None and 1 <= scene <= len(scenes):
            self.scene = scene
        number, series = scenes[self.scene - 1]
        if not holds_rgb(series):
            shape = " × ".join(map(str, series.shape))
            raise Error(f"{path.name} is {shape} ({series.axes}, {series.dtype}): export one plane of 8-bit RGB.")
        self._levels: list[list[Any]] = [[page for page in level.pages if page is not None] for level in series.levels]
        first = self._levels[0][0].keyframe
        self.name = f"tifffile ({'OME-TIFF' if self._tiff.is_ome else 'TIFF'})"
        self.sizes = [(level.keyframe.imagewidth, level.keyframe.imagelength) for level in series.levels]
        self.icc_profile = first.iccprofile
        self._channels = 4 if any(first.extrasamples) else 3  # an unspecified fourth sample is not alpha
        self._read_spacing(first, number)
        self._mapped = first.asarray(out="memmap") if _is_mappable(first) and len(self._levels[0]) == 1 else None
        largest = max(math.prod(_segment_size(level.keyframe)) for level in series.levels)
        if self._mapped is None and largest > MAX_SEGMENT_PIXELS:
            raise Error(f"{path.name} has a strip of over {MAX_SEGMENT_PIXELS:,} pixels: save it in tiles.")
        self._lock = threading.Lock()
        cache: cachetools.Cache = cachetools.LRUCache(max(_CACHE_BYTES, 4 * largest), lambda segment: segment.nbytes)
        self._segment = cachetools.cached(cache, lock=threading.Lock())(self._decode)

    def fingerprint(self) -> str:
        return file_fingerprint(self._path) + (f"-{self.scene}" if self.scene_count > 1 else "")

    def read(self, level: int, x: int, y: int, width: int, height: int, reduction: int) -> np.ndarray:
        pages, (level_width, level_height) = self._levels[level], self.sizes[level]
        layout = pages[0].keyframe
        pixels = np.full((height, width, len(pages) * layout.samplesperpixel), 255, np.uint8)
        if level == 0 and self._mapped is not None:
            paste(pixels, x, y, self._mapped, 0, 0)
            return on_white(pixels[..., : self._channels])
        across, down = _segment_size(layout)
        columns, rows = -(-level_width // across), -(-level_height // down)
        planes = layout.samplesperpixel if layout.planarconfig == tifffile.PLANARCONFIG.SEPARATE else 1
        for page, plane, row, column in itertools.product(
            range(len(pages)),
            range(planes),
            range(max(y, 0) // down, min(rows, -(-(y + height) // down))),
            range(max(x, 0) // across, min(columns, -(-(x + width) // across))),
        ):
            segment = self._segment(level, page, (plane * rows + row) * columns + column)
            segment = segment[: level_height - row * down, : level_width - column * across]
            channels = pixels[..., page + plane : page + plane + segment.shape[2]]
            paste(channels, x, y, segment, column * across, row * down)
        return on_white(pixels[..., : self._channels])

    def _decode(self, level: int, page_number: int, index: int) -> np.ndarray:
        page = self._levels[level][page_number]
        if index >= len(page.databytecounts):
            raise ValueError("a tile is not listed")
        if page.databytecounts[index] == 0:  # never scanned
            return np.empty((0, 0, 1), np.uint8)
        with self._lock:
            self._tiff.filehandle.seek(page.dataoffsets[index])
            data = self._tiff.filehandle.read(page.databytecounts[index])
        layout = page.keyframe
        if layout.compression == tifffile.COMPRESSION.JPEG and layout.samplesperpixel in (1, 3):
            # tifffile's decoder makes up the pixels of a damaged tile.
            is_grey = layout.samplesperpixel == 1 or layout.planarconfig == tifffile.PLANARCONFIG.SEPARATE
            return simplejpeg.decode_jpeg(jpeg_header(layout) + data[2:], "GRAY" if is_grey else "RGB")
        segment, _, _ = page.keyframe.decode(data, index, jpegtables=page.jpegtables)
        assert segment is not None
        return segment[0]

    def _read_spacing(self, page: tifffile.TiffPage, image_number: int) -> None:
        if self._tiff.ome_metadata:
            images = tifffile.xml2dict(self._tiff.ome_metadata)["OME"]["Image"]
            pixels = (images[image_number] if isinstance(images, list) else images)["Pixels"]
            x, y = (
                float(pixels.get(f"PhysicalSize{axis}", 0)) * _UM_IN.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
                for axis in "XY"
            )
            if x and y:
                self.spacing, self.spacing_source = (x, y), "the OME metadata"
                return
        if (unit := _UM_IN_TAG_UNIT.get(page.resolutionunit)) and "XResolution" in page.tags and all(page.resolution):
            self.spacing = (unit / page.resolution[0], unit / page.resolution[1])
            self.spacing_source = "the TIFF's resolution tags"


def holds_rgb(series: tifffile.TiffPageSeries) -> bool:
    """One plane of three 8-bit channels, or of four where the last is alpha."""
    depths = {axis: size for axis, size in zip(series.axes, series.shape, strict=True) if axis not in "YX" and size > 1}
    page = series.keyframe
    is_converted = page.photometric == tifffile.PHOTOMETRIC.YCBCR and page.compression == tifffile.COMPRESSION.JPEG
    is_colour = page.photometric == tifffile.PHOTOMETRIC.RGB or is_converted
    return series.dtype == np.uint8 and (depths == {"C": 3} or (is_colour and depths in ({"S": 3}, {"S": 4})))


def _segment_size(page: tifffile.TiffPage) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilewidth, page.tilelength
    return page.imagewidth, min(page.rowsperstrip, page.imagelength)


def _is_mappable(page: tifffile.TiffPage) -> bool:
    return page.is_memmappable and page.planarconfig == tifffile.PLANARCONFIG.CONTIG
