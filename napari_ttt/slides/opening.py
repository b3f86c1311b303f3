"""Choosing the reader for a file, a folder or an array, and one of its scenes."""

import errno
import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import openslide
from tifffile import PHOTOMETRIC

from napari_ttt.errors import Error
from napari_ttt.slides.formats import (
    PICTURE_SUFFIXES,
    SLIDE_SUFFIXES,
    TIFF_SUFFIXES,
    looks_like_slide,
    refuse_unreadable_format,
)
from napari_ttt.slides.readers.array import ArrayReader
from napari_ttt.slides.readers.base import DECODING_ERRORS, Scene, Unreadable
from napari_ttt.slides.readers.held_files import HeldFile
from napari_ttt.slides.readers.picture import read_picture
from napari_ttt.slides.readers.scanner import ScannerReader
from napari_ttt.slides.readers.scanner_files import dicom_series
from napari_ttt.slides.readers.scanner_scenes import scanner_scenes
from napari_ttt.slides.readers.tiff import is_readable, scene_of
from napari_ttt.slides.readers.tiff_image import TiffImage
from napari_ttt.slides.readers.tiff_scenes import tiff_images
from napari_ttt.slides.slide import Slide, printable, scene_name

__all__ = [
    "PICTURE_SUFFIXES",
    "SLIDE_SUFFIXES",
    "TIFF_SUFFIXES",
    "count_scenes",
    "first_file_of",
    "looks_like_slide",
    "open_slide",
    "slide_files_in",
]

_MAX_FOLDER_FILES = 64  # a DICOM slide is a file a level, and a folder of patches has thousands
_MAX_SCENES_NAMED = 8
_OME_ENDINGS = tuple(f".ome{suffix}" for suffix in TIFF_SUFFIXES)


def open_slide(
    source: str | os.PathLike[str] | Any,
    mpp: float | None = None,
    *,
    icc: bool = False,
    scene: int | None = None,
    allow_coarse: bool = False,
) -> Slide:
    """Open a slide's file or DICOM folder, or an RGB array or a pyramid of them.

    Parameters
    ----------
    source : path, array or list of arrays
    mpp : float, optional
        µm per level-0 pixel, in the place of what the file records.
    icc : bool
        Whether its colour profile is converted to sRGB.
    scene : int, optional
        Of a file with several, counted from 1. By default, the largest.
    allow_coarse : bool
        Whether a model that is over twice as fine may run on it.

    Returns
    -------
    Slide
        With `.name`, `.width`, `.height` and `.mpp`, which is None where it is unknown.

    Examples
    --------
    >>> ttt.open_slide(slide.path, mpp=0.25).mpp
    0.25
    """
    if isinstance(source, str | os.PathLike):
        path = _existing(source)
        with _explaining(printable(path.name)):
            scenes = _scenes_in(path)
    else:
        path = Path("array")
        scenes = [Scene(partial(ArrayReader, _array_levels(source)))]
    number = _choose(path, scenes, scene)
    chosen = scenes[number - 1]
    with _explaining(scene_name(path, number, len(scenes))):
        reader = chosen.open()
    reader.scene = number
    reader.scene_count = len(scenes)
    reader.is_first_of_its_size = all(other.size != chosen.size for other in scenes[: number - 1])
    slide = Slide(path, reader, mpp, icc=icc, allow_coarse=allow_coarse)
    if scene is None and len(scenes) > 1:
        _warn_of_other_scenes(path, scenes, number)
    return slide


def count_scenes(path: Path) -> int:
    """1 for what does not open."""
    try:
        with _explaining(path.name):
            return len(_scenes_in(_existing(path)))
    except Error:
        return 1


def first_file_of(path: Path) -> Path:
    """That of the first channel, where an OME-TIFF has a file for each. Every one of them opens the same slide."""
    if not path.name.lower().endswith(_OME_ENDINGS):
        return path
    try:
        with _explaining(path.name):
            firsts = {image.levels[0][0].file.path for image in tiff_images(HeldFile(path))}
    except Error:  # it is reported when it is opened
        return path
    return firsts.pop() if len(firsts) == 1 else path


def slide_files_in(folder: Path) -> list[Path]:
    """Those that make a folder a slide: its DICOM files, or the index of a MIRAX slide."""
    files = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    named = [path for path in files if path.suffix.lower() in (".dcm", ".mrxs")]
    if named or len(files) > _MAX_FOLDER_FILES:
        return named
    return [path for path in files if dicom_series(path)]


def _existing(source: str | os.PathLike[str]) -> Path:
    path = Path(os.path.expanduser(source))  # noqa: PTH111  (never raises)
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        raise Error(f"{printable(str(path))} does not exist: check the path.") from error
    except OSError as error:
        raise Error(f"{printable(str(path))} cannot be opened ({error.strerror}): check the path.") from error
    return path.resolve() if path.is_dir() else path


def _array_levels(source: Any) -> list[Any]:
    levels = list(source) if isinstance(source, list | tuple) else [source]
    if not (levels and all(hasattr(level, "dtype") for level in levels)):
        raise Error(f"A {type(source).__name__} is no slide: give a path, or an RGB array.")
    return levels


@contextmanager
def _explaining(name: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise Error(f"{name} {error}") from error
    except PermissionError as error:
        raise Error(f"{name} cannot be opened ({error.strerror}): ask for the right to read it.") from error
    except (openslide.OpenSlideError, AttributeError, *DECODING_ERRORS) as error:  # tifffile trips on garbled tags
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        is_over_limit = isinstance(error, OSError) and error.errno == errno.EMFILE
        advice = "give fewer slides, or raise the system's limit" if is_over_limit else "copy or export it again"
        raise Error(f"{name} cannot be opened ({cause}): {advice}.") from error


def _scenes_in(path: Path) -> list[Scene]:
    refuse_unreadable_format(path)
    if path.is_dir():
        path = _only_slide_in(path)
    if not path.is_file():
        raise Unreadable("is not a regular file: choose a slide's file.")
    suffix = path.suffix.lower()
    if suffix in PICTURE_SUFFIXES:
        return [Scene(partial(read_picture, path))]
    file = HeldFile(path)
    vendor = openslide.OpenSlide.detect_format(path)
    # OpenSlide would take any tiled TIFF for one plane of RGB, and miss its scenes, SubIFDs and OME metadata.
    if vendor == "generic-tiff" or (vendor is None and suffix in TIFF_SUFFIXES):
        images = tiff_images(file)
        if vendor and len(images) == 1 and _needs_libtiff(images[0]):
            return [Scene(partial(ScannerReader, file, vendor))]
        return [scene_of(image) for image in images]
    if vendor is None:
        raise Unreadable(
            "is not a slide that can be read: choose an SVS, NDPI, MRXS, SCN, DICOM, OME-TIFF, TIFF, PNG or JPEG file."
        )
    return scanner_scenes(file, vendor)


def _needs_libtiff(image: TiffImage) -> bool:
    """Whether it is in a colour space that only OpenSlide's TIFF library converts."""
    page = image.page
    is_rare = page.photometric in (PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB) and not is_readable(image)
    is_plain = page.index == 0 and page.bitspersample == 8 and page.tags.valueof("Orientation", 1) == 1
    return is_rare and is_plain and page.imagedepth == 1 and image.format == "TIFF"


def _only_slide_in(folder: Path) -> Path:
    files = slide_files_in(folder)
    if not files:
        raise Unreadable("is a folder with no DICOM slide in it: choose a slide's file.")
    slides: dict[object, Path] = {}
    for path in files:
        if identity := path if path.suffix.lower() == ".mrxs" else dicom_series(path):
            slides.setdefault(identity, path)
    if len(slides) > 1:
        raise Unreadable(f"holds {len(slides)} slides: choose a file of the one that you want.")
    return next(iter(slides.values()), files[0])


def _choose(path: Path, scenes: list[Scene], wanted: int | None) -> int:
    if wanted is None:
        areas = [math.prod(scene.size) for scene in scenes]
        return areas.index(max(areas)) + 1
    if isinstance(wanted, bool) or not isinstance(wanted, Integral) or not 1 <= wanted <= len(scenes):
        choices = f"choose from 1 to {len(scenes)}" if len(scenes) > 1 else "it has only scene 1"
        raise Error(f"{printable(path.name)} has no scene {wanted!r}: {choices}.")
    return int(wanted)


def _warn_of_other_scenes(path: Path, scenes: list[Scene], opened: int) -> None:
    others = [
        f"scene {number} ({scene.title})" if scene.title else f"scene {number}"
        for number, scene in enumerate(scenes, 1)
        if number != opened
    ]
    if len(others) > _MAX_SCENES_NAMED:
        others[_MAX_SCENES_NAMED:] = [f"and {len(others) - _MAX_SCENES_NAMED} more"]
    logging.getLogger("napari_ttt").warning(
        "%s has %d scenes, and scene %d was opened. Pass scene= to open_slide for the rest: %s.",
        printable(path.name),
        len(scenes),
        opened,
        ", ".join(others),
    )
