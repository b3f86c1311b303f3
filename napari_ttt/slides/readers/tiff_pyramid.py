"""The levels of a TIFF image, with the tiles that a reduced level lacks drawn from the finer one."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import numpy as np
import tifffile
from PIL import Image

from napari_ttt.slides.readers.base import Unreadable, require_16_bit_white
from napari_ttt.slides.readers.jpeg_tiles import JpegTiles, has_plain_jpeg_tiles
from napari_ttt.slides.readers.tiff_colours import STORED_ORDER, channel_order, conversion, require_colour
from napari_ttt.slides.readers.tiff_image import TiffImage
from napari_ttt.slides.readers.tiff_segments import DecodedLevel, Segments, TileCache

Level = JpegTiles | DecodedLevel


class TiffPyramid:
    """Safe to read from several threads."""

    def __init__(self, levels: Sequence[Level], *, gaps_spread: bool = False) -> None:
        """With `gaps_spread`, what coarser levels store over a gap is distrusted, as Aperio builds them from it."""
        self.levels = levels
        self._gaps = [np.zeros_like(level.is_stored) for level in levels]
        for index in range(1, len(levels)):
            finer, level, finer_gaps = levels[index - 1], levels[index], self._gaps[index - 1]
            if not level.is_stored.all():
                self._gaps[index] |= ~level.is_stored & _covering(level, finer, finer.is_stored | finer_gaps)
            if gaps_spread and finer_gaps.any():
                self._gaps[index] |= _covering(level, finer, finer_gaps)
        self._has_gaps = [gaps.any() for gaps in self._gaps]

    @classmethod
    def of(cls, image: TiffImage) -> Self:
        if image.refusal:
            raise Unreadable(image.refusal)
        require_colour(image, image.levels[0])
        stored = [image.levels[0]]
        for pages in image.levels[1:]:
            with suppress(Unreadable):  # the finer level stands in
                require_colour(image, pages)
                stored.append(pages)
        order = channel_order(image)
        segments = [Segments(pages) for pages in stored]
        white = _white(image, segments[-1] if stored[-1][0].page.dtype == image.page.dtype else segments[0])
        cache = TileCache(segments)
        levels: list[Level] = []
        for pages, samples in zip(stored, segments, strict=True):
            page = pages[0].page
            # An OME-TIFF's tiles are large, so there the cache saves more than direct decoding would.
            if has_plain_jpeg_tiles(page) and order == STORED_ORDER and image.format != "OME-TIFF":
                levels.append(JpegTiles(pages[0]))
            else:
                to_rgb = conversion(pages, order, white if page.dtype == image.page.dtype else _full_scale(page))
                levels.append(DecodedLevel(samples, to_rgb, cache))
        return cls(levels, gaps_spread=image.format == "Aperio")

    def read(self, index: int, x: int, y: int, width: int, height: int, reduction: int = 1) -> np.ndarray:
        level = self.levels[index]
        pixels = level.read(x, y, width, height, reduction)
        if not self._has_gaps[index]:
            return pixels
        across, down = (side // reduction for side in level.tile_size)
        first_row, first_column = max(y, 0) // down, max(x, 0) // across
        end_row, end_column = -(-max(y + height, 0) // down), -(-max(x + width, 0) // across)
        gaps = self._gaps[index][first_row:end_row, first_column:end_column]
        for row, column in (np.argwhere(gaps) + np.array([first_row, first_column])).tolist():
            left = max(x, column * across)
            top = max(y, row * down)
            right = min(x + width, (column + 1) * across, -(-level.size[0] // reduction))
            bottom = min(y + height, (row + 1) * down, -(-level.size[1] // reduction))
            if left < right and top < bottom:
                redrawn = self._from_finer(index, left, top, right, bottom, reduction)
                pixels[top - y : bottom - y, left - x : right - x] = redrawn
        return pixels

    def _from_finer(self, index: int, left: int, top: int, right: int, bottom: int, reduction: int) -> np.ndarray:
        finer = self.levels[index - 1]
        scale = reduction * np.divide(finer.size, self.levels[index].size)
        finer_reduction = min(finer.max_reduction, 2 ** max(0, math.floor(math.log2(scale.min()))))
        box = np.array([[left, top], [right, bottom]]) * scale / finer_reduction
        corner = np.floor(box[0]).astype(int)
        x, y = corner.tolist()
        width, height = (np.ceil(box[1]).astype(int) - corner).tolist()
        pixels = Image.fromarray(self.read(index - 1, x, y, width, height, finer_reduction))
        within = tuple((box - corner).ravel().tolist())
        return np.asarray(pixels.resize((right - left, bottom - top), Image.Resampling.BOX, within))


def _covering(level: Level, finer: Level, chosen: np.ndarray) -> np.ndarray:
    """A mask of the level's tiles that lie over any of the finer level's `chosen` tiles."""
    covering = chosen[np.ix_(*_tiles_at_centres(level, finer))]
    rows, columns = _tiles_at_centres(finer, level)
    chosen_rows, chosen_columns = np.nonzero(chosen)
    covering[rows[chosen_rows], columns[chosen_columns]] = True
    return covering


def _tiles_at_centres(level: Level, other: Level) -> tuple[np.ndarray, np.ndarray]:
    """For each row and each column of a level's tiles, the other level's that holds its centre."""

    def along(axis: int) -> np.ndarray:
        starts = np.arange(0, level.size[axis], level.tile_size[axis])
        centres = (starts + np.minimum(starts + level.tile_size[axis], level.size[axis])) / 2
        return (centres * other.size[axis] / level.size[axis] // other.tile_size[axis]).astype(int)

    return along(1), along(0)


def _white(image: TiffImage, coarsest: Segments) -> int:
    """A 16-bit sample often holds fewer bits. That is taken from the file, and never guessed from the pixels."""
    if image.page.bitspersample != 16:
        return _full_scale(image.page)
    brightest = coarsest.brightest()
    declared = 2 ** (image.significant_bits or 16) - 1
    declared = min(declared, int(np.max(image.page.tags.valueof("MaxSampleValue", declared))))
    if brightest <= declared < 2**16 - 1 and (declared + 1).bit_count() == 1 and declared >= 255:
        return declared
    require_16_bit_white(brightest)
    return 2**16 - 1


def _full_scale(page: tifffile.TiffPage) -> int:
    return 2**page.bitspersample - 1
