"""Keeping what was trained on out of the data that are scored. Images are known by their content, not their paths."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from napari_ttt.data.labelled import Dataset
from napari_ttt.data.patches import FilePatches, JoinedPatches, Patches
from napari_ttt.data.recoloured import Recoloured
from napari_ttt.data.slide_patches import SlidePatches
from napari_ttt.errors import Error
from napari_ttt.slides.readers.array import ArrayReader
from napari_ttt.slides.slide import Slide

# What a patch was read from: its own file, or a slide or large image. None is a patch that exists only in memory.
_Origin = str | Slide | None


def require_separate_files(test_files: Iterable[str | Path], training: Dataset, kind: str) -> None:
    """Refuse a test file that the training data hold too, under any path or link."""
    tested = {_file_identity(path): path for path in test_files}
    for origin in _distinct_origins(training.patches):
        path = origin.path if isinstance(origin, Slide) else origin
        if path is not None and _file_identity(path) in tested:
            shared = tested[_file_identity(path)]
            raise Error(f"{shared} is among both the training and the test {kind}: keep the two apart.")


def without_copies(held_out: Dataset, training: Dataset, title: str) -> Dataset:
    """Leave out the held-out patches whose file or slide is a copy of one in the training data, and say so.

    They are not refused, since public data sets hold a few duplicates, such as blank tiles.
    """
    contents = {origin: _content(origin) for origin in _distinct_origins(held_out.patches)}
    sizes = {_size(origin) for origin in contents}
    # A slide that is split by region is on both sides, and is no copy of itself.
    suspects = (each for each in _distinct_origins(training.patches) if each not in contents and _size(each) in sizes)
    trained_on = set(map(_content, suspects)) - {None}
    is_copy = np.array([contents[origin] in trained_on for origin in _origins(held_out.patches)], bool)
    if not is_copy.any():
        return held_out
    count = f"{is_copy.sum():,} of {len(is_copy):,}"
    logging.getLogger("napari_ttt").warning(
        "%s: %s patches are copies of training data, and are not scored.", title, count
    )
    return held_out.subset(~is_copy)


def independent_test(test: Dataset, training: Dataset, title: str) -> Dataset:
    """Give the test patches that are no copies of training patches, and refuse a set that has none."""
    rest = without_copies(test, training, title)
    if len(rest) == 0:
        raise Error(f"Every patch of {title!r} is among both the training and the test data: keep the two apart.")
    return rest


def shares_slides(held_out: Dataset, training: Dataset) -> bool:
    """Tell whether some slide's name is on both sides."""
    return bool(set(np.intersect1d(held_out.slides, training.slides).tolist()) - {""})


def file_digest(path: str | Path) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise Error(f"{path} cannot be read ({error.strerror}): replace or remove it.") from error


def slide_digest(slide: Slide) -> bytes:
    """A picture is hashed as a file, since its fingerprint would decode it and may only sample it."""
    is_picture = isinstance(slide.reader, ArrayReader) and slide.path.is_file()
    return file_digest(slide.path) if is_picture else slide.fingerprint.encode()


def _origins(patches: Patches) -> Iterator[_Origin]:
    """Yield each patch's origin, in order."""
    if isinstance(patches, FilePatches):
        yield from map(str, patches.paths)
    elif isinstance(patches, Recoloured):
        yield from _origins(patches.original)
    elif isinstance(patches, JoinedPatches):
        by_part = [list(_origins(part)) for part in patches.parts]
        yield from (by_part[owner][row] for owner, row in zip(patches.owners, patches.rows, strict=True))
    else:
        yield from [patches.slide if isinstance(patches, SlidePatches) else None] * len(patches)


def _distinct_origins(patches: Patches) -> Iterable[_Origin]:
    origins = _origins(patches)
    return origins if isinstance(patches, FilePatches) else set(origins)  # a list holds no path twice


def _content(origin: _Origin) -> bytes | None:
    if origin is None:
        return None
    return slide_digest(origin) if isinstance(origin, Slide) else file_digest(origin)


def _size(origin: _Origin) -> object:
    """Copies agree in it, and it is cheaper than their content."""
    if isinstance(origin, Slide):
        return origin.width, origin.height
    return origin and Path(origin).stat().st_size


def _file_identity(path: str | Path) -> object:
    """It is the same for a symbolic link, a hard link and another spelling of the path."""
    status = Path(path).stat()
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
