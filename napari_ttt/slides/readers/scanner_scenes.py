"""The focal planes of a scanner's slide, of which OpenSlide reads one and says nothing of the rest."""

import re
from collections import defaultdict
from functools import partial

import tifffile
from defusedxml import ElementTree

from napari_ttt.slides.formats import CONVERT_WITH_BIO_FORMATS
from napari_ttt.slides.readers.base import DECODING_ERRORS, Scene, refused_scene
from napari_ttt.slides.readers.held_files import HeldFile
from napari_ttt.slides.readers.scanner import ScannerReader
from napari_ttt.slides.readers.scanner_files import index_of, is_tiff
from napari_ttt.slides.readers.tiff import scene_of
from napari_ttt.slides.readers.tiff_image import Spacing, StoredPage, TiffImage, all_pages, spacing_in_tags

_NDPI_MAGNIFICATION = 65421  # negative for the macro image and the map
_NDPI_FOCUS_OFFSET = 65424
_MAX_PLANES = 1000


def scanner_scenes(file: HeldFile, vendor: str) -> list[Scene]:
    """The one that OpenSlide reads comes first."""
    main = Scene(partial(ScannerReader, file, vendor), size=(1, 1))
    if vendor == "dicom" or not is_tiff(file):  # OpenSlide itself refuses a DICOM or CZI of several planes
        return [main, *_other_planes(_planes_in_index(index_of(file, vendor)))]
    try:
        pages = all_pages(file)
    except DECODING_ERRORS:
        return [main]  # OpenSlide knows the scanners' oddities, and has the last word
    if vendor == "hamamatsu":
        return _ndpi_scenes(pages, main)
    if vendor == "leica":
        return [main, *_other_leica_scenes(pages[0].page.description)]
    by_size: dict[tuple[int, int], list[StoredPage]] = defaultdict(list)
    for stored in pages:
        if stored.page.is_tiled:
            by_size[stored.size].append(stored)
    levels = [by_size[size] for size in sorted(by_size, reverse=True)]
    if vendor == "aperio" and levels:
        return _aperio_scenes(levels)
    return [main, *_other_planes(len(levels[0]) * levels[0][0].page.imagedepth if levels else 1)]


def _aperio_scenes(levels: list[list[StoredPage]]) -> list[Scene]:
    """Each level has a page for each focal plane."""
    file, first = levels[0][0]
    count = len(levels[0])
    if count == 1:
        return [Scene(partial(ScannerReader, file, "aperio", [level[0] for level in levels]))]
    if first.compression == tifffile.COMPRESSION.APERIO_JP2000_YCBC:
        return [refused_scene(f"has {count} focal planes in Aperio's JPEG 2000: {CONVERT_WITH_BIO_FORMATS}.")]
    spacing = None
    if found := re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", first.description):
        mpp = float(found[1].replace(",", "."))
        spacing = Spacing((mpp, mpp), "the aperio metadata")
    planes = zip(*(level for level in levels if len(level) == count), strict=True)
    return [
        scene_of(TiffImage([[stored] for stored in plane], "Aperio", f"focal plane {number}", spacing))
        for number, plane in enumerate(planes, 1)
    ]


def _ndpi_scenes(pages: list[StoredPage], main: Scene) -> list[Scene]:
    by_offset: dict[int, list[StoredPage]] = defaultdict(list)
    for stored in sorted(pages, key=lambda stored: stored.size, reverse=True):
        if stored.page.tags.valueof(_NDPI_MAGNIFICATION, 0) > 0:
            by_offset[stored.page.tags.valueof(_NDPI_FOCUS_OFFSET, 0)].append(stored)
    if len(by_offset) < 2:
        return [main]
    scenes = []
    for offset in sorted(by_offset, key=lambda offset: (offset != 0, offset)):
        plane = by_offset[offset]
        title = f"focal plane at {offset / 1000:g} µm"
        if offset == 0:
            scenes.append(Scene(main.open, title, plane[0].size))
        else:
            levels = [[stored] for stored in plane]
            scenes.append(scene_of(TiffImage(levels, "NDPI", title, spacing_in_tags(plane[0].page))))
    return scenes


def _other_leica_scenes(description: str) -> list[Scene]:
    """OpenSlide lays all brightfield regions out on one slide."""
    planes = set()
    fluorescence = []
    for image in ElementTree.fromstring(description).iterfind(".//{*}image"):
        if image.findtext(".//{*}illuminationSource") != "fluorescence":
            planes |= {dimension.get("z", "0") for dimension in image.iterfind(".//{*}dimension")}
        else:
            reason = "is fluorescence, and the models take brightfield: choose another scene."
            fluorescence.append(refused_scene(reason, "fluorescence"))
    return [*_other_planes(len(planes)), *fluorescence]


def _planes_in_index(index: dict[str, str]) -> int:
    for key, value in index.items():
        if value == "Microscope focus level" and key.startswith("HIER_"):  # MIRAX
            return int(index.get(key.replace("NAME", "COUNT"), 1))
    return int(index.get("NoLayers", 1))  # VMS and VMU


def _other_planes(count: int) -> list[Scene]:
    reason = f"is one of {count} focal planes, of which OpenSlide reads only scene 1: {CONVERT_WITH_BIO_FORMATS}."
    return [refused_scene(reason, "another focal plane")] * (min(count, _MAX_PLANES) - 1)
