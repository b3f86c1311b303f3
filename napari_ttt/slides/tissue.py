"""Telling tissue from glass.

Tissue is whatever differs from the glass. Splitting the histogram (Otsu) would drop pale tissue beside dark
tissue, and would cut an image with no glass in half.
"""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from scipy import ndimage

from napari_ttt.errors import Error
from napari_ttt.slides.slide import Slide

_OVERVIEW_MPP = 8.0
_OVERVIEW_MAX_PIXELS = 12_000_000
_MAX_HOLE_UM2 = 200.0**2  # fat cells and small lumens are tissue
_MIN_COVER = 0.25
# In grey levels:
_GLASS_MIN_BRIGHTNESS = 170
_GLASS_MAX_TINT = 20
_GLASS_MAX_ROUGHNESS = 3
_MIN_TINT = 6
_MIN_DARKENING = 20
_UNSCANNED_BLACK = 12
_DARK_FIELD = 80


@dataclass(frozen=True)
class TissueMask:
    mask: np.ndarray
    downsample_xy: np.ndarray

    def covers(self, centres: np.ndarray, side_px: np.ndarray) -> np.ndarray:
        """Whether tissue fills enough of the square around each (x, y), in level-0 pixels."""
        size = np.array(self.mask.shape[::-1])
        left, top = np.clip((centres - side_px / 2) // self.downsample_xy, 0, size - 1).astype(int).T
        right, bottom = np.clip(np.ceil((centres + side_px / 2) / self.downsample_xy), 1, size).astype(int).T
        x, y = left.min(), top.min()  # a click must not pay for the whole slide
        window = self.mask[y : bottom.max(), x : right.max()]
        left, right, top, bottom = left - x, right - x, top - y, bottom - y
        summed = np.pad(window, ((1, 0), (1, 0))).cumsum(0, np.int32).cumsum(1, np.int32)
        inside = summed[bottom, right] - summed[top, right] - summed[bottom, left] + summed[top, left]
        return inside >= _MIN_COVER * (right - left) * (bottom - top)


_masks: WeakKeyDictionary[Slide, TissueMask] = WeakKeyDictionary()


def find_tissue(slide: Slide) -> TissueMask:
    """The slide's tissue, found once for as long as the slide is open."""
    if slide not in _masks:
        index = _overview_level(slide)
        level = slide.levels[index]
        downsample = np.array([slide.width / level.width, slide.height / level.height])
        overview = slide.read_for_viewing(0, 0, level.width, level.height, index)
        if _is_dark_field(overview):
            raise Error(
                f"{slide.path.name} is not brightfield: it looks like fluorescence on black, and the models take "
                "stained tissue on white. To run one anyway, include glass."
            )
        _masks[slide] = TissueMask(segment_tissue(overview, slide.require_mpp() * downsample[0]), downsample)
    return _masks[slide]


def segment_tissue(rgb: np.ndarray, mpp: float) -> np.ndarray:
    red, green, blue = (
        np.subtract(level, rgb[..., channel], dtype=np.int16) for channel, level in enumerate(_glass_colour(rgb))
    )
    most, least = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    # Grey shading is common on glass, so a change of hue counts sooner than a change of brightness.
    stained = (most - np.maximum(least, 0) >= _MIN_TINT) | (most >= _MIN_DARKENING)
    stained &= (rgb[..., 0] | rgb[..., 1] | rgb[..., 2]) > _UNSCANNED_BLACK
    gaps, _ = ndimage.label(~stained)
    is_small = np.bincount(gaps.ravel()) * mpp**2 < _MAX_HOLE_UM2
    for edge in (gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]):
        is_small[edge] = False
    return stained | is_small[gaps]


def _is_dark_field(rgb: np.ndarray) -> bool:
    """Whether nearly all that is lit is dim. Black and white may both just be unscanned."""
    sample = rgb[:: max(1, len(rgb) // 512), :: max(1, rgb.shape[1] // 512)]
    lit = sample[(sample.max(2) > _UNSCANNED_BLACK) & (sample.min(2) < 255)]
    return len(lit) > 0 and bool(np.percentile(lit.mean(1), 90) < _DARK_FIELD)


def _glass_colour(rgb: np.ndarray) -> np.ndarray:
    """The typical colour of bright, smooth, greyish places; white where the image has none."""
    height, width = (side // 4 * 4 for side in rgb.shape[:2])
    blocks = rgb[:height, :width].reshape(height // 4, 4, width // 4, 4, 3)
    step = max(1, height // 512)
    blocks = blocks[::step, :, ::step].swapaxes(1, 2).reshape(-1, 16, 3)
    colours = blocks.mean(1)
    is_glass = (
        (blocks[..., 1].std(1) <= _GLASS_MAX_ROUGHNESS)
        & (colours.min(1) >= _GLASS_MIN_BRIGHTNESS)
        & (np.ptp(colours, axis=1) <= _GLASS_MAX_TINT)
        & (colours.min(1) < 255)  # pure white is unscanned, and says nothing of the glass that was scanned
    )
    white_count = (colours.min(1) == 255).sum()
    if is_glass.sum() <= 0.02 * (len(colours) - white_count):
        return np.full(3, 255, np.int16)
    glass = colours[is_glass]
    # Smooth pale tissue passes for glass too, but is darker.
    brighter = glass[glass[:, 1] >= np.percentile(glass[:, 1], 75) - _MIN_TINT]
    return np.median(brighter, axis=0).round().astype(np.int16)


def _overview_level(slide: Slide) -> int:
    for index, level in enumerate(slide.levels):
        is_coarse = slide.require_mpp() * slide.width / level.width >= 0.9 * _OVERVIEW_MPP
        if is_coarse and level.width * level.height <= _OVERVIEW_MAX_PIXELS:
            return index
    return len(slide.levels) - 1
