"""Telling a TIFF's scenes from its reduced levels, and from its label, macro and thumbnail images."""

import itertools
import math
import re
from collections.abc import Sequence

import numpy as np
import tifffile
from PIL import Image

from napari_ttt.slides.readers.base import DECODING_ERRORS, Unreadable, is_plausible
from napari_ttt.slides.readers.held_files import HeldFile
from napari_ttt.slides.readers.ome import ome_images
from napari_ttt.slides.readers.tiff_image import (
    Channel,
    StoredPage,
    TiffImage,
    all_pages,
    could_be_level,
    spacing_in_tags,
    with_sub_levels,
)
from napari_ttt.slides.readers.tiff_pyramid import TiffPyramid

# At the end of a title, since converters begin every title with the file's name.
_ASSOCIATED_TITLE = re.compile(
    r"(^|[^a-z]|slide)(label|macro|macro mask|thumbnail|overview|preview)([ _]?image)?[^a-z]*$|^(label|macro) \d+x\d+",
    re.I,
)
_SCENE_TITLE = re.compile(r"(scene|region|roi|section)[^a-z]*$", re.I)
_MAX_ASSOCIATED_PX = 4096
_WINDOW_PX = 16
_WINDOWS_ACROSS = 5
_MAX_FINER_WINDOW_PX = 512


def tiff_images(file: HeldFile) -> list[TiffImage]:
    """The file's scenes, in its own order."""
    pages = all_pages(file)
    images = (pages[0].page.is_ome and ome_images(pages)) or _plain_images(pages)
    images = [image for image in images if not _ASSOCIATED_TITLE.search(image.title)] or images
    largest = max(images, key=lambda image: math.prod(image.size))
    scenes: list[TiffImage] = []
    for _, alike in itertools.groupby(images, lambda image: (image.size, image.page.is_reduced)):
        run = list(alike)
        planes = scenes[-len(run) :]
        if len(planes) == len(run) > 1 and all(map(_is_reduced_copy, run, planes)):  # a level of each focal plane
            for plane, image in zip(planes, run, strict=True):
                _add_levels(plane, image)
            continue
        for image in run:
            if scenes and _is_reduced_copy(image, scenes[-1]):
                _add_levels(scenes[-1], image)
            elif image is largest or not _is_associated(image, largest):
                scenes.append(image)
    return scenes


def _add_levels(scene: TiffImage, reduced: TiffImage) -> None:
    is_thumbnail = scene.page.is_tiled and not reduced.page.is_tiled
    if not is_thumbnail:
        scene.levels += reduced.levels


def _plain_images(pages: list[StoredPage]) -> list[TiffImage]:
    """A page in colour is an image. Grey pages of one size are channels or a stack, and count as one."""
    tiff = pages[0].page.parent
    imagej = tiff.imagej_metadata
    pages = [stored for stored in pages if not stored.page.is_mask] or pages
    images = []
    for (_, samples), alike in itertools.groupby(pages, lambda each: (each.size, each.page.samplesperpixel)):
        run = list(alike)
        for level in [run] if samples == 1 else [[stored] for stored in run]:
            page = level[0].page
            image = TiffImage(with_sub_levels(level), title=_title(page), spacing=spacing_in_tags(page, imagej))
            if page.photometric != tifffile.PHOTOMETRIC.RGB:
                image.channels = _declared_channels(level, imagej)
            images.append(image)
    if imagej and imagej.get("images", 1) > len(pages) * pages[0].page.samplesperpixel:
        raise Unreadable("is an ImageJ stack whose planes are not listed: export one plane of 8-bit RGB.")
    return images


def _declared_channels(level: Sequence[StoredPage], imagej: dict | None) -> tuple[Channel, ...]:
    """Three grey pages might as well be three focal planes, unless the file says otherwise."""
    first = level[0].page
    if first.parent.is_qpi:  # Akoya stores brightfield as RGB
        return tuple(Channel(_xml_text(stored.page, "Name"), is_fluorescence=True) for stored in level)
    if imagej and imagej.get("channels") == 3:
        tables = imagej.get("LUTs", ())
        return tuple(Channel(colour=tuple(table[:, -1])) for table in tables) if len(tables) == 3 else (Channel(),) * 3
    if re.search(r'"axes": "(CYX|YXC)"', first.parent.pages.first.shaped_description or ""):
        return (Channel(),) * 3
    return ()


def _title(page: tifffile.TiffPage) -> str:
    if name := page.tags.valueof("PageName") or _xml_text(page, "ImageType"):
        return str(name)
    if name := re.search(r'"name": "([^"]*)"', page.shaped_description or "", re.I):
        return name[1]
    last_line = page.description.strip().rpartition("\n")[2]
    return last_line if re.fullmatch(r"[\w .#-]{1,60}", last_line) else ""


def _xml_text(page: tifffile.TiffPage, element: str) -> str:
    found = re.search(f"<{element}>([^<]*)<", page.description)
    return found[1] if found else ""


def _is_associated(image: TiffImage, largest: TiffImage) -> bool:
    """A label, macro or thumbnail that its title does not give away."""
    if image.page.is_reduced:
        return True
    if _has_scale(image) or _SCENE_TITLE.search(image.title):
        return False
    if max(image.size) > _MAX_ASSOCIATED_PX or image.size == largest.size:
        return False
    is_in_strips_among_tiles = largest.page.is_tiled and not image.page.is_tiled
    is_small_among_scaled = _has_scale(largest) and 4 * math.prod(image.size) <= math.prod(largest.size)
    return is_in_strips_among_tiles or is_small_among_scaled


def _has_scale(image: TiffImage) -> bool:
    return image.spacing is not None and all(map(is_plausible, image.spacing.xy))


def _is_reduced_copy(image: TiffImage, finer: TiffImage) -> bool:
    finer_size = finer.levels[-1][0].size
    if not could_be_level(finer_size, image.size):
        return False
    if image.page.is_reduced and image.page.is_tiled:
        return True
    # Many writers do not mark their levels, and Bio-Formats can write each as an image. Only the pixels tell.
    if finer_size[0] < 1.4 * image.size[0]:
        return False
    try:
        shown, expected = _matching_windows(TiffPyramid.of(image), TiffPyramid.of(finer))
    except (Unreadable, *DECODING_ERRORS):
        return False
    difference = np.abs(shown - expected).mean()
    if difference < 2 and shown.std(axis=(1, 2)).max() < 3:  # all glass
        return not _has_scale(image) or image.spacing != finer.spacing
    shown_texture, expected_texture = (each - each.mean(axis=(1, 2), keepdims=True) for each in (shown, expected))
    agreement = np.vdot(shown_texture, expected_texture)
    return bool(agreement > 0.4 * np.linalg.norm(shown_texture) * np.linalg.norm(expected_texture))


def _matching_windows(coarser: TiffPyramid, finer: TiffPyramid) -> tuple[np.ndarray, np.ndarray]:
    """Small squares from all over the coarser image, and the same places shrunk from the finer one's last level."""
    size = coarser.levels[0].size
    scale = np.divide(finer.levels[-1].size, size)
    side = min(_WINDOW_PX, *size, max(2, int(_MAX_FINER_WINDOW_PX / scale.max())))
    starts = (np.linspace(0, length - side, _WINDOWS_ACROSS + 2)[1:-1].astype(int).tolist() for length in size)
    shown = []
    expected = []
    for x, y in itertools.product(*starts):
        shown.append(coarser.read(0, x, y, side, side))
        box = (np.array([[x, y], [side, side]]) * scale).round().astype(int).ravel().tolist()
        pixels = Image.fromarray(finer.read(len(finer.levels) - 1, *box))
        expected.append(np.asarray(pixels.resize((side, side), Image.Resampling.BOX)))
    return np.array(shown, float), np.array(expected, float)
