"""A whole-slide image: its size, its scale and its pixels."""

import copy
import hashlib
import io
import math
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageCms

from napari_ttt.errors import Error
from napari_ttt.slides.readers.base import DECODING_ERRORS, PLAUSIBLE_MPP, Reader, is_plausible
from napari_ttt.slides.region import Region, TissueEdit

MAX_SIDE_PX = 1_000_000
_SQUARE_PIXELS = 0.01  # scanners' x and y spacings often differ by less, which is no more than rounding a patch
_SMALLEST_LEVEL_PX = 1024
_PIECE_PX = 2048
_DAMAGED_PIECE_PX = 64
DAMAGED_GREY = 128


class DamagedPixels(Error):
    """This part of a slide cannot be decoded. Other parts may be whole."""


class Level(NamedTuple):
    """A level of the display pyramid: one that the file stores, shrunk by a power of two."""

    stored: int
    reduction: int
    width: int
    height: int


class Slide:
    """An open slide. Safe to read from several threads."""

    def __init__(
        self, path: Path, reader: Reader, mpp: float | None = None, *, icc: bool = False, allow_coarse: bool = False
    ) -> None:
        self.path = path
        self.reader = reader
        self.icc = icc
        self.allow_coarse = allow_coarse
        self.tissue_edits: tuple[TissueEdit, ...] = ()
        self.scene, self.scene_count = reader.scene, reader.scene_count
        self.name = scene_name(path, self.scene, self.scene_count)
        self.is_fluorescence = reader.is_fluorescence
        self.width, self.height = reader.sizes[0]
        if max(self.width, self.height) > MAX_SIDE_PX:
            raise Error(f"{self.name} is {self.width:,} × {self.height:,} px and the limit is {MAX_SIDE_PX:,} a side.")
        self.bounds = reader.bounds or (0, 0, self.width, self.height)
        self.levels = _halving_pyramid(reader.sizes)
        self.mpp_xy, self.mpp_source = _scale(reader, mpp)
        self.mpp = sum(self.mpp_xy) / 2 if self.mpp_xy else None
        self._to_srgb = _colour_transform(self.name, reader) if icc else None

    def __repr__(self) -> str:
        return f"Slide({self.name!r}, {self.width} × {self.height} px, mpp={self.mpp})"

    def __deepcopy__(self, memo: object) -> "Slide":
        return self  # it never changes, and napari copies a layer's data to duplicate the layer

    @cached_property
    def fingerprint(self) -> str:
        """Of the content as it was opened. It is the same for a renamed copy, and differs between scenes."""
        if self.scene_count == 1:
            return self.reader.fingerprint()
        return hashlib.sha256(f"{self.reader.fingerprint()} scene {self.scene}".encode()).hexdigest()

    @cached_property
    def early_fingerprint(self) -> str | None:
        """The one in the results of release 0.1.0, which opened only the first of a file's scenes of one size."""
        return self.reader.early_fingerprint() if self.reader.is_first_of_its_size else None

    @property
    def scale_note(self) -> str:
        x, y = self.mpp_xy or (0, 0)
        return self.mpp_source if x == y else f"{x:.4g} across and {y:.4g} down, {self.mpp_source}"

    def reopened(self, mpp_xy: tuple[float, float] | None, *, icc: bool) -> "Slide":
        """At the scale that the file records, or else with square pixels."""
        recorded_xy, _ = _scale(self.reader, None)
        mpp = None if mpp_xy is None or mpp_xy == recorded_xy else sum(mpp_xy) / 2
        slide = Slide(self.path, self.reader, mpp, icc=icc, allow_coarse=self.allow_coarse)
        return slide.with_tissue_edits(self.tissue_edits)

    def keeping(self, region: Region) -> "Slide":
        """The same slide, on which every patch in the region counts as tissue, whatever was found there."""
        return self.with_tissue_edits((*self.tissue_edits, TissueEdit(region, is_tissue=True)))

    def leaving_out(self, region: Region) -> "Slide":
        """The same slide, on which no patch in the region counts as tissue."""
        return self.with_tissue_edits((*self.tissue_edits, TissueEdit(region, is_tissue=False)))

    def with_tissue_edits(self, edits: tuple[TissueEdit, ...]) -> "Slide":
        if not all(isinstance(edit.region, Region) for edit in edits):
            raise Error("Tissue is corrected with a region: pass Region.box(x, y, width, height), or a polygon.")
        edited = copy.copy(self)
        edited.tissue_edits = edits
        return edited

    def looks_like(self, other: "Slide") -> bool:
        """Whether it is the same open file, at the same scale and in the same colours."""
        return self.reader is other.reader and (self.mpp_xy, self.icc) == (other.mpp_xy, other.icc)

    def allowing_coarse(self) -> "Slide":
        allowing = copy.copy(self)
        allowing.allow_coarse = True
        return allowing

    def require_mpp(self) -> float:
        return sum(self.require_mpp_xy()) / 2

    def require_mpp_xy(self) -> tuple[float, float]:
        if self.mpp_xy is None:
            claim = f" ({self.mpp_source})" if self.reader.spacing else ""
            raise Error(
                f"{self.name} does not record a plausible µm/px{claim}: enter it in the Slide dock, or pass "
                "--mpp or mpp= (about 0.25 at 40×, 0.5 at 20×)."
            )
        return self.mpp_xy

    def read(self, x: int, y: int, width: int, height: int, level: int = 0) -> np.ndarray:
        """RGB pixels of `levels[level]`, in that level's coordinates. Unscanned areas are white."""
        stored, reduction, _, _ = self.levels[level]
        try:
            pixels = self._read_shrunk(stored, reduction, x, y, width, height)
        except DECODING_ERRORS as error:
            self._require_unchanged()
            raise DamagedPixels(f"{self.name} is damaged ({error}): copy or export it again.") from error
        self._require_unchanged()
        return np.array(self._to_srgb.apply(Image.fromarray(pixels))) if self._to_srgb else pixels

    def _require_unchanged(self) -> None:
        if not self.reader.is_unchanged():
            raise Error(f"{self.name} has changed since it was opened: open it again once nothing writes to it.")

    def read_for_viewing(self, x: int, y: int, width: int, height: int, level: int = 0) -> np.ndarray:
        """The same, with damaged parts in flat grey. No model may be given these pixels."""
        try:
            return self.read(x, y, width, height, level)
        except DamagedPixels:
            if max(width, height) <= _DAMAGED_PIECE_PX:
                return np.full((height, width, 3), DAMAGED_GREY, np.uint8)
        if width >= height:
            halves = (x, y, width // 2, height), (x + width // 2, y, width - width // 2, height)
        else:
            halves = (x, y, width, height // 2), (x, y + height // 2, width, height - height // 2)
        return np.concatenate([self.read_for_viewing(*half, level) for half in halves], axis=int(width >= height))

    def _read_shrunk(self, stored: int, reduction: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        finer = self.reader.max_reduction(stored)
        if reduction <= finer:
            return self.reader.read(stored, x, y, width, height, reduction)
        # Piece by piece, since the finer pixels behind a coarse level may not fit in memory.
        factor = reduction // finer
        step = max(1, _PIECE_PX // factor)
        pixels = np.empty((height, width, 3), np.uint8)
        for top in range(0, height, step):
            for left in range(0, width, step):
                piece = pixels[top : top + step, left : left + step]
                box = np.array([x + left, y + top, piece.shape[1], piece.shape[0]]) * factor
                finer_pixels = self._read_shrunk(stored, finer, *box.tolist())
                piece[:] = np.asarray(Image.fromarray(finer_pixels).reduce(factor))
        return pixels


def printable(name: str) -> str:
    """A byte of a file's name that is not UTF-8 is shown as an escape."""
    return name.encode(errors="backslashreplace").decode()


def scene_name(path: Path, scene: int, scene_count: int) -> str:
    return printable(path.name) + (f" (scene {scene})" if scene_count > 1 else "")


def scene_ending(scene: int) -> str:
    """What sets apart the name of a file or folder that belongs to one scene."""
    return f"-scene-{scene}"


def _scale(reader: Reader, given: float | None) -> tuple[tuple[float, float] | None, str]:
    """µm/px in x and y, and where it comes from or why there is none."""
    if given is not None:
        if not is_plausible(given):
            limits = " to ".join(map(str, PLAUSIBLE_MPP))
            raise Error(f"{given!r} is not a plausible µm/px: give a value from {limits}.")
        return (float(given), float(given)), "given by the user"
    if reader.spacing is None:
        return None, "not recorded"
    (x, y), mean = reader.spacing, sum(reader.spacing) / 2
    if not (is_plausible(x) and is_plausible(y)):
        return None, f"it claims {mean:.4g} in {reader.spacing_source}"
    return (mean, mean) if abs(x - y) <= _SQUARE_PIXELS * mean else (x, y), f"from {reader.spacing_source}"


def _colour_transform(name: str, reader: Reader) -> ImageCms.ImageCmsTransform:
    if reader.icc_profile is None:
        raise Error(f"{name} has no ICC profile to convert from: open it without.")
    try:
        return ImageCms.buildTransform(io.BytesIO(reader.icc_profile), ImageCms.createProfile("sRGB"), "RGB", "RGB")
    except (ImageCms.PyCMSError, OSError, TypeError) as error:
        raise Error(f"The ICC profile of {name} is damaged ({error}): open it without.") from error


def _halving_pyramid(sizes: list[tuple[int, int]]) -> list[Level]:
    """The stored levels with the gaps filled, since a 4× step makes a viewer read 16 screens of pixels."""
    levels = []
    for stored, (width, height) in enumerate(sizes):
        if stored + 1 < len(sizes):
            halvings = round(math.log2(width / sizes[stored + 1][0])) - 1
        else:
            halvings = math.ceil(math.log2(max(width, height) / _SMALLEST_LEVEL_PX))
        for reduction in (2**power for power in range(max(halvings, 0) + 1)):
            size = (max(1, round(side / reduction)) for side in (width, height))
            levels.append(Level(stored, reduction, *size))
    return levels
