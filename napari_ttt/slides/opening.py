"""Choosing the reader for a file, a folder or an array."""

import logging
import os
from pathlib import Path
from typing import Any

import openslide
import tifffile

from napari_ttt.errors import Error
from napari_ttt.slides.formats import (
    PICTURE_SUFFIXES,
    SLIDE_SUFFIXES,
    TIFF_SUFFIXES,
    looks_like_slide,
    refuse_unreadable_format,
)
from napari_ttt.slides.readers.array import ArrayReader, read_picture
from napari_ttt.slides.readers.base import DECODING_ERRORS, Reader
from napari_ttt.slides.readers.scanner import ScannerReader
from napari_ttt.slides.readers.tiff import TiffReader
from napari_ttt.slides.slide import Slide

__all__ = [
    "PICTURE_SUFFIXES",
    "SLIDE_SUFFIXES",
    "TIFF_SUFFIXES",
    "count_scenes",
    "looks_like_slide",
    "open_slide",
    "slide_files_in",
]

_MAX_FOLDER_FILES = 64  # a DICOM slide is a file a level, and a folder of patches has thousands


def open_slide(
    source: str | os.PathLike[str] | Any,
    mpp: float | None = None,
    *,
    icc: bool = False,
    scene: int | None = None,
    allow_coarse: bool = False,
) -> Slide:
    """Open a slide's file or DICOM folder, or an RGB array or a pyramid of them.

    `mpp` (µm per level-0 pixel) overrides what the file records. `icc` converts its colour profile to sRGB.
    `scene` counts from 1, and is the largest by default. `allow_coarse` lets much finer models run on it.
    """
    if not isinstance(source, str | os.PathLike):
        levels = list(source) if isinstance(source, list | tuple) else [source]
        if not (levels and all(hasattr(level, "dtype") for level in levels)):
            raise Error(f"A {type(source).__name__} is no slide: give a path, or an RGB array.")
        return Slide(Path("array"), ArrayReader(levels), mpp, icc=icc, allow_coarse=allow_coarse)
    path = Path(source).expanduser()
    try:
        if not path.exists():
            raise Error(f"{path} does not exist: check the path.")
        reader = _reader_for(path, scene)
    except (openslide.OpenSlideError, *DECODING_ERRORS) as error:
        raise Error(f"{path.name} cannot be opened ({error}): copy or export it again.") from error
    if scene not in (None, reader.scene):
        raise Error(f"{path.name} has no scene {scene!r}: choose from 1 to {reader.scene_count}.")
    if scene is None and reader.scene_count > 1:
        others = ", ".join(str(number) for number in range(1, reader.scene_count + 1) if number != reader.scene)
        message = "%s has several scenes, and scene %d was opened: pass scene= for the others (%s)."
        logging.getLogger("napari_ttt").warning(message, path.name, reader.scene, others)
    return Slide(path.resolve() if path.is_dir() else path, reader, mpp, icc=icc, allow_coarse=allow_coarse)


def count_scenes(path: Path) -> int:
    """1 for what does not open."""
    try:
        return _reader_for(path, None).scene_count if path.suffix.lower() in TIFF_SUFFIXES else 1
    except (Error, openslide.OpenSlideError, *DECODING_ERRORS):
        return 1


def slide_files_in(folder: Path) -> list[Path]:
    """Those that make a folder a slide: its DICOM files, or the index of a MIRAX slide."""
    files = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    named = [path for path in files if path.suffix.lower() in (".dcm", ".mrxs")]
    if named or len(files) > _MAX_FOLDER_FILES:
        return named
    return [path for path in files if openslide.OpenSlide.detect_format(path) == "dicom"]


def _reader_for(path: Path, scene: int | None) -> Reader:
    refuse_unreadable_format(path)
    if path.is_dir():
        return _folder_reader(path)
    suffix = path.suffix.lower()
    if suffix in PICTURE_SUFFIXES:
        return read_picture(path)
    vendor = openslide.OpenSlide.detect_format(path)
    # OpenSlide takes some OME-TIFFs for plain ones, and then misses their pyramid and scale.
    if (vendor is None and suffix in TIFF_SUFFIXES) or (vendor == "generic-tiff" and _is_ome(path)):
        return TiffReader(path, scene)
    if vendor is None:
        raise Error(
            f"{path.name} is not a slide that can be read: "
            "choose an SVS, NDPI, MRXS, SCN, DICOM, OME-TIFF, TIFF, PNG or JPEG file."
        )
    return ScannerReader(path)


def _folder_reader(folder: Path) -> Reader:
    files = slide_files_in(folder)[:_MAX_FOLDER_FILES]
    if not files:
        raise Error(f"{folder.resolve().name} is a folder with no DICOM slide in it: choose a slide's file.")
    readers = {reader.fingerprint(): reader for reader in map(ScannerReader, files)}
    if len(readers) > 1:
        raise Error(f"{folder.resolve().name} holds {len(readers)} slides: choose a file of the one that you want.")
    return readers.popitem()[1]


def _is_ome(path: Path) -> bool:
    with tifffile.TiffFile(path) as tiff:
        return tiff.is_ome
