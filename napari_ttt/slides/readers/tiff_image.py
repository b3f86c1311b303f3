"""One image in a TIFF: where its pixels lie, and what the file says of them."""

from dataclasses import dataclass
from typing import NamedTuple

import tifffile

from napari_ttt.slides.readers.held_files import HeldFile

_UM_IN_UNIT = {
    "m": 1e6,
    "meter": 1e6,
    "in": 25_400,
    "inch": 25_400,
    "cm": 1e4,
    "mm": 1e3,
    "µm": 1,
    "μm": 1,
    "um": 1,
    "\\u00b5m": 1,  # as ImageJ escapes it
    "micron": 1,
    "micrometer": 1,
    "micrometre": 1,
    "nm": 1e-3,
    "nanometer": 1e-3,
    "pm": 1e-6,
}
_UM_IN_TAG_UNIT: dict[int, float] = {
    tifffile.RESUNIT.INCH: 25_400,
    tifffile.RESUNIT.CENTIMETER: 1e4,
    tifffile.RESUNIT.MILLIMETER: 1e3,
    tifffile.RESUNIT.MICROMETER: 1,
}


class StoredPage(NamedTuple):
    file: HeldFile
    page: tifffile.TiffPage

    @property
    def size(self) -> tuple[int, int]:
        return self.page.imagewidth, self.page.imagelength


class Channel(NamedTuple):
    name: str = ""
    colour: tuple[int, ...] | None = None  # the red, green and blue that it is shown in
    is_fluorescence: bool = False


class Spacing(NamedTuple):
    xy: tuple[float, float]  # µm/px
    source: str


@dataclass(eq=False)
class TiffImage:
    levels: list[list[StoredPage]]  # largest first, each with one page or with a page a channel
    format: str = "TIFF"
    title: str = ""
    spacing: Spacing | None = None
    channels: tuple[Channel, ...] = ()  # empty unless the file says that the pages or samples are channels
    significant_bits: int | None = None
    refusal: str = ""  # why the file's description of it cannot be followed

    @property
    def page(self) -> tifffile.TiffPage:
        return self.levels[0][0].page

    @property
    def size(self) -> tuple[int, int]:
        return self.levels[0][0].size


def um_in(unit: str) -> float | None:
    name = unit.strip().lower()
    return _UM_IN_UNIT.get(name) or _UM_IN_UNIT.get(name.removesuffix("s"))


def spacing_in_tags(page: tifffile.TiffPage, imagej: dict | None = None) -> Spacing | None:
    """ImageJ keeps the tags' unit in its description."""
    if "XResolution" not in page.tags or not all(page.resolution):
        return None
    across, down = page.resolution
    if imagej and (unit_x := um_in(str(imagej.get("unit", "")))):
        unit_y = um_in(str(imagej.get("yunit", ""))) or unit_x
        return Spacing((unit_x / across, unit_y / down), "the ImageJ metadata")
    if unit := _UM_IN_TAG_UNIT.get(page.resolutionunit):
        return Spacing((unit / across, unit / down), "the TIFF's resolution tags")
    return None


def all_pages(file: HeldFile) -> list[StoredPage]:
    tiff = file.as_tiff()
    pages = [StoredPage(file, page.aspage()) for page in tiff.pages]
    if not pages:
        raise ValueError("it holds no image")
    assert tiff.pages.next_page_offset is not None
    last_link = file.read(tiff.pages.next_page_offset, tiff.tiff.offsetsize)
    if int.from_bytes(last_link, "little" if tiff.byteorder == "<" else "big") >= file.size:
        raise ValueError("it is cut short")  # tifffile stops there, and the later images would be lost
    return pages


def with_sub_levels(pages: list[StoredPage]) -> list[list[StoredPage]]:
    """A level, and the reduced levels in its SubIFDs."""
    levels = [pages]
    reduced = [
        sorted((StoredPage(file, sub.aspage()) for sub in page.pages or ()), key=lambda sub: sub.size, reverse=True)
        for file, page in pages
    ]
    for level in zip(*reduced, strict=False):
        if not level[0].page.is_mask and could_be_level(levels[-1][0].size, level[0].size):
            levels.append(list(level))
    return levels


def could_be_level(finer: tuple[int, int], coarser: tuple[int, int]) -> bool:
    """Smaller, and of the same shape but for rounding and padding."""
    if not 0 < coarser[0] * coarser[1] < finer[0] * finer[1]:
        return False
    mismatch = abs(finer[0] * coarser[1] - finer[1] * coarser[0])
    return mismatch <= max(2 * max(finer), finer[0] * coarser[1] / 10)
