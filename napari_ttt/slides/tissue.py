"""Which of a slide's patches show tissue."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from napari_ttt.errors import Error
from napari_ttt.slides.overview.morphology import opened
from napari_ttt.slides.overview.segmentation import UNSCANNED_BLACK, Kind, segment_tissue
from napari_ttt.slides.readers.base import Reader
from napari_ttt.slides.region import TissueEdit
from napari_ttt.slides.slide import DAMAGED_GREY, DamagedPixels, Slide

_OVERVIEW_MPP = 8.0
_OVERVIEW_MAX_PIXELS = 12_000_000
_BAND_ROWS, _READING_THREADS = 512, 4
_MIN_TISSUE_SHARE = 0.25
_MAX_INK_SHARE = 0.15
_DARK_FIELD = 80  # grey levels


@dataclass(frozen=True, eq=False)
class TissueMap:
    """What was found on an overview of the slide, and the user's corrections to that."""

    kinds: np.ndarray  # each pixel's `Kind`
    downsample_xy: np.ndarray
    edits: tuple[TissueEdit, ...] = ()

    @property
    def mask(self) -> np.ndarray:
        return self.kinds == Kind.TISSUE

    def judge(self, centres: np.ndarray, labelled_px: np.ndarray, patch_px: np.ndarray) -> np.ndarray:
        """The `Kind` of the patch around each (x, y), in level-0 pixels.

        Tissue must fill enough of the part that a label describes. Ink anywhere in the patch would sway the model.
        """
        has_tissue = self._shares((Kind.TISSUE, Kind.INKED_TISSUE), centres, labelled_px) >= _MIN_TISSUE_SHARE
        has_ink = self._shares((Kind.MARK, Kind.INKED_TISSUE), centres, patch_px) >= _MAX_INK_SHARE
        kinds = np.where(has_tissue, Kind.TISSUE, Kind.GLASS).astype(np.uint8)
        kinds[has_ink] = np.where(has_tissue[has_ink], Kind.INKED_TISSUE, Kind.MARK)
        for region, is_tissue in self.edits:
            kinds[region.contains(*centres.T)] = Kind.TISSUE if is_tissue else Kind.LEFT_OUT
        return kinds

    def _shares(self, kinds: tuple[Kind, Kind], centres: np.ndarray, side_px: np.ndarray) -> np.ndarray:
        """How much these kinds fill of the square around each centre."""
        size = np.array(self.kinds.shape[::-1])
        left, top = np.clip((centres - side_px / 2) // self.downsample_xy, 0, size - 1).astype(int).T
        right, bottom = np.clip(np.ceil((centres + side_px / 2) / self.downsample_xy), 1, size).astype(int).T
        x, y = left.min(), top.min()  # a click must not pay for the whole slide
        window = self.kinds[y : bottom.max(), x : right.max()]
        is_counted = (window == kinds[0].value) | (window == kinds[1].value)
        if not is_counted.any():
            return np.zeros(len(centres))
        left, right, top, bottom = left - x, right - x, top - y, bottom - y
        summed = np.pad(is_counted, ((1, 0), (1, 0))).cumsum(1, np.int32)
        for row in range(1, len(summed)):  # numpy's own sum down the columns is several times slower
            summed[row] += summed[row - 1]
        inside = summed[bottom, right] - summed[top, right] - summed[bottom, left] + summed[top, left]
        return inside / ((right - left) * (bottom - top))


_found: WeakKeyDictionary[Reader, dict[tuple[float, bool], TissueMap]] = WeakKeyDictionary()


def find_tissue(slide: Slide) -> TissueMap:
    """The slide's tissue, found once for as long as its file is open."""
    of_file = _found.setdefault(slide.reader, {})
    key = (slide.require_mpp(), slide.icc)
    if key not in of_file:
        of_file[key] = _search(slide)
    return replace(of_file[key], edits=slide.tissue_edits)


def ink_note(count: int | None) -> str:
    if count is None:
        return "Release 0.1.0 made this map, and took any ink for tissue."
    if count == 1:
        return "1 patch of tissue is left out, since it lies under ink."
    return f"{count:,} patches of tissue are left out, since they lie under ink." if count else ""


def _search(slide: Slide) -> TissueMap:
    index = _overview_level(slide)
    level = slide.levels[index]
    downsample = np.array([slide.width / level.width, slide.height / level.height])
    overview, is_damaged = _read_overview(slide, index)
    if slide.is_fluorescence or _is_dark_field(overview):
        raise Error(
            f"{slide.name} is not brightfield: it looks like fluorescence, and the models take "
            "stained tissue on white. To run one anyway, include glass."
        )
    return TissueMap(segment_tissue(overview, slide.require_mpp() * downsample[0], is_damaged), downsample)


def _read_overview(slide: Slide, index: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Its pixels, and which of them are damaged if any are."""
    level = slide.levels[index]
    pixels = np.empty((level.height, level.width, 3), np.uint8)

    def read_band(top: int) -> bool:
        band = pixels[top : top + _BAND_ROWS]
        place = (0, top, level.width, len(band), index)
        try:
            band[:] = slide.read(*place)
        except DamagedPixels:
            band[:] = slide.read_for_viewing(*place)
            return False
        return True

    with ThreadPoolExecutor(_READING_THREADS) as pool:
        are_whole = list(pool.map(read_band, range(0, level.height, _BAND_ROWS)))
    return pixels, None if all(are_whole) else opened((pixels == DAMAGED_GREY).all(2), 1)


def _is_dark_field(rgb: np.ndarray) -> bool:
    """Whether nearly all that is lit is dim. Black and white may both just be unscanned."""
    sample = rgb[:: max(1, len(rgb) // 256), :: max(1, rgb.shape[1] // 256)]
    lit = sample[(sample.max(2) > UNSCANNED_BLACK) & (sample.min(2) < 255)]
    return len(lit) > 0 and bool(np.percentile(lit.mean(1), 90) < _DARK_FIELD)


def _overview_level(slide: Slide) -> int:
    for index, level in enumerate(slide.levels):
        is_coarse = slide.require_mpp() * slide.width / level.width >= 0.9 * _OVERVIEW_MPP
        if is_coarse and level.width * level.height <= _OVERVIEW_MAX_PIXELS:
            return index
    return len(slide.levels) - 1
