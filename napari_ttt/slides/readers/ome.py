"""The images that a TIFF's OME-XML describes, which may lie partly in other files."""

import itertools
import math
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from napari_ttt.slides.readers.base import Unreadable
from napari_ttt.slides.readers.held_files import HeldFile
from napari_ttt.slides.readers.tiff_image import (
    Channel,
    Spacing,
    StoredPage,
    TiffImage,
    all_pages,
    spacing_in_tags,
    um_in,
    with_sub_levels,
)

_MAX_PLANES = 100_000


def ome_images(pages: list[StoredPage]) -> list[TiffImage]:
    """One for each focal plane and time point of each image that has pixels in this file."""
    file, first = pages[0]
    root = ElementTree.fromstring(first.description)
    own_uuid = root.get("UUID")
    if (pointer := root.find("{*}BinaryOnly")) is not None:
        root = _metadata_in(_sibling(file.path, pointer.get("MetadataFile", "")))
    files = _FileSet(pages, own_uuid, root)
    return [plane for element in root.iterfind("{*}Image") for plane in _planes_of(element, files)]


class _FileSet:
    """Finds the page that a TiffData element points to."""

    def __init__(self, own_pages: list[StoredPage], own_uuid: str | None, root: Element) -> None:
        self.own_pages = own_pages
        self._path = own_pages[0].file.path
        self._others: dict[str, list[StoredPage]] = {}
        names = {_uuid(link): link.get("FileName") for link in root.iterfind(".//{*}TiffData/{*}UUID")}
        # A renamed file is still known by its UUID, or by being the only one.
        if own_uuid in names:
            self._own_uuids = {own_uuid}
        else:
            self._own_uuids = {uuid for uuid, name in names.items() if name == self._path.name or len(names) == 1}

    def is_own(self, data: Element) -> bool:
        link = data.find("{*}UUID")
        return link is None or _uuid(link) in self._own_uuids

    def pages_of(self, data: Element) -> list[StoredPage]:
        link = data.find("{*}UUID")
        if link is None or self.is_own(data):
            return self.own_pages
        name = link.get("FileName", "")
        if name not in self._others:
            self._others[name] = all_pages(HeldFile(_sibling(self._path, name)))
        first = self._others[name][0].page
        if first.is_ome and ElementTree.fromstring(first.description).get("UUID") not in (None, _uuid(link)):
            raise Unreadable(f"needs {name}, and the file of that name is of another set: copy the whole set again.")
        return self._others[name]


def _planes_of(element: Element, files: _FileSet) -> list[TiffImage]:
    pixels = element.find("{*}Pixels")
    if pixels is None:
        return []
    own_data = [data for data in pixels.iterfind("{*}TiffData") if files.is_own(data)]
    if not own_data:
        return []
    first = files.own_pages[int(own_data[0].get("IFD", 0))]
    samples = first.page.samplesperpixel
    counts = {axis: int(pixels.get(f"Size{axis}", 1)) for axis in "CZT"}
    counts["C"] = max(1, counts["C"] // samples)
    places = _places(pixels, counts, len(files.own_pages))
    moments = sorted({(time, depth) for (_, depth, time), (data, _) in places.items() if files.is_own(data)})
    if counts["C"] * samples not in (3, 4):
        moments = moments[:1]  # one refusal is enough for a whole stack
    channels = _channels(pixels, counts["C"] * samples)
    images = []
    for time, depth in moments:
        parts = [element.get("Name", "")]
        if counts["Z"] > 1:
            parts.append(f"focal plane {depth + 1}")
        if counts["T"] > 1:
            parts.append(f"time point {time + 1}")
        image = TiffImage([[first]], "OME-TIFF", ", ".join(filter(None, parts)), channels=channels)
        try:
            pages = [_page_at(places.get((channel, depth, time)), files) for channel in range(counts["C"])]
            image.levels = with_sub_levels(pages)
        except Unreadable as error:
            image.refusal = str(error)
        image.spacing = _spacing(pixels) or spacing_in_tags(image.page)
        image.significant_bits = int(pixels.get("SignificantBits", 0)) or None
        images.append(image)
    return images


def _places(pixels: Element, counts: dict[str, int], page_count: int) -> dict[tuple, tuple[Element, int]]:
    """For each (channel, focal plane, time point), its TiffData element and the number of its page."""
    if math.prod(counts.values()) > _MAX_PLANES:
        raise Unreadable(f"has over {_MAX_PLANES:,} planes: export one plane of 8-bit RGB.")
    slowest_first = pixels.get("DimensionOrder", "XYCZT")[:1:-1]
    positions = [
        tuple(position[slowest_first.index(axis)] for axis in "CZT")
        for position in itertools.product(*(range(counts[axis]) for axis in slowest_first))
    ]
    index_of = {position: index for index, position in enumerate(positions)}
    places = {}
    for data in pixels.iterfind("{*}TiffData"):
        start = index_of.get(tuple(int(data.get(f"First{axis}", 0)) for axis in "CZT"), len(positions))
        count = int(data.get("PlaneCount", 1 if "IFD" in data.attrib else page_count))
        for page_number, position in enumerate(positions[start : start + count], int(data.get("IFD", 0))):
            places[position] = (data, page_number)
    return places


def _page_at(place: tuple[Element, int] | None, files: _FileSet) -> StoredPage:
    if place is None or place[1] >= len(pages := files.pages_of(place[0])):
        raise Unreadable("lacks a plane that its OME metadata lists: copy or export it again.")
    return pages[place[1]]


def _channels(pixels: Element, count: int) -> tuple[Channel, ...]:
    """One element that stands for all three samples of RGB says nothing of each."""
    elements = pixels.findall("{*}Channel")
    if len(elements) != count:
        return (Channel(),) * count
    return tuple(_channel(element) for element in elements)


def _channel(element: Element) -> Channel:
    rgba = element.get("Color")
    colour = None if rgba is None else tuple((int(rgba) % 2**32).to_bytes(4, "big")[:3])
    method = " ".join(element.get(name, "") for name in ("IlluminationType", "ContrastMethod", "AcquisitionMode"))
    is_transmitted = "Transmitted" in method or "brightfield" in method.lower()
    has_dye = "fluorescence" in method.lower() or "Fluor" in element.attrib or "ExcitationWavelength" in element.attrib
    return Channel(element.get("Name", ""), colour, has_dye and not is_transmitted)


def _spacing(pixels: Element) -> Spacing | None:
    x, y = (
        float(pixels.get(f"PhysicalSize{axis}", 0)) * (um_in(pixels.get(f"PhysicalSize{axis}Unit", "µm")) or 0)
        for axis in "XY"
    )
    return Spacing((x, y), "the OME metadata") if x and y else None


def _metadata_in(path: Path) -> Element:
    if path.name.lower().endswith((".ome", ".xml")):
        return ElementTree.fromstring(path.read_bytes())
    return ElementTree.fromstring(HeldFile(path).as_tiff().pages.first.description)


def _sibling(path: Path, name: str) -> Path:
    if not (path.parent / name).is_file():
        raise Unreadable(f"is one of a set of OME files, and {name or 'another'} is missing: keep the set together.")
    return path.parent / name


def _uuid(link: Element) -> str:
    return (link.text or "").strip() or link.get("FileName", "")
