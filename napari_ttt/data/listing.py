"""Finding and checking image files. Paths are plain strings, since there may be half a million."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from napari_ttt.errors import Error
from napari_ttt.slides.readers.picture import has_deep_samples, opened_image, rgb_pixels
from napari_ttt.tables import read_table

_IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_END_OF_JPEG = b"\xff\xd9"


class Row(NamedTuple):
    path: str
    label: str = ""
    slide: str = ""
    region: str = ""
    domain: str = ""
    split: str = ""


def class_folders(root: Path) -> list[Path]:
    return [entry for entry in root.iterdir() if entry.is_dir() and not entry.name.startswith((".", "__"))]


def images_under(folder: Path) -> Iterator[str]:
    """Links to folders are followed, each once."""

    def refuse(error: OSError) -> None:
        raise Error(f"{error.filename} cannot be read ({error.strerror}): move it out, or give a CSV list.")

    visited = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        shown = (name for name in names if not name.startswith("."))
        yield from (f"{parent}/{name}" for name in shown if name.lower().endswith(_IMAGE_SUFFIXES))


def list_folders(root: Path, domain: str = "") -> list[Row]:
    rows: list[Row] = []
    for folder in class_folders(root):
        label = folder.name  # one string for all its rows
        found = [Row(path, label, domain=domain) for path in images_under(folder)]
        if not found:
            raise Error(f"The class folder {folder} holds no images: fill or remove it.")
        rows += found
    if domain and not rows:
        raise Error(f"The domain folder {root} holds no class folders: fill or remove it.")
    return rows


def list_csv(path: Path, needed: tuple[str, ...]) -> list[Row]:
    header, lines = read_table(path, needed)
    rows: dict[str, Row] = {}
    for number, cells in lines:
        record = dict(zip(header, cells, strict=False))
        if not all(record.get(column) for column in needed):
            raise Error(f"Line {number} of {path} lacks a {' or a '.join(needed)}: fill it in or delete the line.")
        for column in ("slide", "domain"):
            if column in header and not record.get(column):
                raise Error(f"Line {number} of {path} lacks its {column}: fill it in, or delete the {column} column.")
        image = os.path.normpath(path.parent / record["path"].replace("\\", "/"))
        row = Row(image, *(sys.intern(record.get(column, "")) for column in Row._fields[1:]))
        if rows.setdefault(image, row) != row:
            raise Error(f"Line {number} of {path} lists {record['path']} again, differently: delete one of the lines.")
    return list(rows.values())


def _check_whole(image: Image.Image) -> None:
    """Raise if the file is cut short. It is decoded only where nothing else can tell."""
    if isinstance(image, JpegImageFile) and image.fp is not None:
        image.fp.seek(-len(_END_OF_JPEG), os.SEEK_END)
        if image.fp.read() == _END_OF_JPEG:
            return
    if image.format == "PNG" and not has_deep_samples(image) and not getattr(image, "is_animated", False):
        image.verify()
    else:
        rgb_pixels(image)


def common_side(paths: Iterable[str], *, may_differ: bool) -> int:
    """Give the images' side, or 0 where they differ. Files that are cut short are found now, not halfway in a run."""
    sizes: dict[tuple[int, int], str] = {}
    for path in paths:
        with opened_image(path) as image:
            _check_whole(image)
        sizes.setdefault(image.size, path)
        if not may_differ and (len(sizes) > 1 or image.width != image.height):
            found = " and ".join(f"{example} is {width} × {height}" for (width, height), example in sizes.items())
            raise Error(f"Patches must be squares of one size, but {found}: crop or remove the odd ones.")
    (width, height), *others = sizes
    return width if width == height and not others else 0
