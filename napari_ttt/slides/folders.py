"""What lies in and under a folder of slides."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from napari_ttt.errors import Error
from napari_ttt.slides.formats import PICTURE_SUFFIXES, looks_like_slide, refuse_unreadable_format
from napari_ttt.slides.readers.base import Unreadable
from napari_ttt.slides.readers.scanner_files import dicom_series

_MIRAX_SETTINGS = "slidedat.ini"
_APPLE_DOUBLE = "._"
# Each picture that a command writes, and the files of which one then lies beside it.
_OWN_PICTURES = {
    "context.png": {"context.json"},
    "shift-ranking.png": {"shift-ranking.csv"},
    "gains.png": {"cells.csv"},
    "step-sizes.png": {"cells.csv"},
    "curves.png": {"training.json", "study.json", "checkpoint.safetensors"},
    "samples.png": {"translator.safetensors", "checkpoint.safetensors"},
}


@dataclass
class Contents:
    slides: list[Path] = field(default_factory=list)  # files and folders, whether or not they can be read
    pictures: list[Path] = field(default_factory=list)
    hidden: list[Path] = field(default_factory=list)  # slides, and folders with slides, such as a bin or a backup


def search_folder(folder: Path) -> Contents:
    found = Contents()
    visited: set[Path] = set()
    for parent, folders, names in os.walk(folder, onerror=_refuse, followlinks=True):
        here = Path(parent)
        if here.resolve() in visited:
            folders.clear()
            continue
        visited.add(here.resolve())
        if _is_unreadable_format(here) or _is_mirax_without_index(here, names):
            found.slides.append(here)
            folders.clear()
            continue
        files = [here / name for name in sorted(names) if not name.startswith(".")]
        found.slides += filter(looks_like_slide, files)
        found.slides += _dicom_slides(here, files)
        found.pictures += (path for path in files if _is_users_picture(path, names))
        hidden = [here / name for name in sorted(names + folders) if name.startswith(".")]
        found.hidden += filter(_is_or_holds_slide, hidden)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
    return found


def why_unreadable(slide: Path) -> str:
    """Where that is known without opening it, and otherwise nothing."""
    try:
        refuse_unreadable_format(slide)
    except Unreadable as error:
        return f"{slide.name} {error}"
    if slide.is_dir() and _is_mirax_without_index(slide, [path.name for path in slide.iterdir()]):
        return f"{slide.name} is the data of a MIRAX slide: put {slide.name}.mrxs beside it, and give that."
    return ""


def _refuse(error: OSError) -> None:
    raise Error(f"{error.filename} cannot be read ({error.strerror}): move it out, or list the slides instead.")


def _is_unreadable_format(folder: Path) -> bool:
    try:
        refuse_unreadable_format(folder)
    except Unreadable:
        return True
    return False


def _is_mirax_without_index(folder: Path, names: Sequence[str]) -> bool:
    if _MIRAX_SETTINGS not in map(str.lower, names):
        return False
    return not any(os.path.exists(f"{folder}{suffix}") for suffix in (".mrxs", ".MRXS"))  # noqa: PTH110  (never raises)


def _is_users_picture(path: Path, neighbours: Sequence[str]) -> bool:
    if path.name in _OWN_PICTURES and not _OWN_PICTURES[path.name].isdisjoint(neighbours):
        return False
    return path.suffix.lower() in PICTURE_SUFFIXES


def _is_or_holds_slide(path: Path) -> bool:
    def files() -> Iterator[Path]:
        yield path
        for parent, _, names in os.walk(path):
            yield from (Path(parent, name) for name in names)

    named = (each for each in files() if not each.name.startswith(_APPLE_DOUBLE))
    return any(looks_like_slide(each) or each.suffix.lower() == ".dcm" for each in named)


def _dicom_slides(folder: Path, files: Sequence[Path]) -> list[Path]:
    """The folder where it is one slide. Otherwise a file of each slide, and each file that does not open."""
    by_series: dict[object, Path] = {}
    unopened = []
    for path in filter(_may_be_dicom, files):
        if series := dicom_series(path):
            by_series.setdefault(series, path)
        elif path.suffix.lower() == ".dcm":
            unopened.append(path)
    if not by_series:
        return [folder] if unopened else []
    slides = [*by_series.values(), *unopened]
    has_mirax = any(path.suffix.lower() == ".mrxs" for path in files)
    return [folder] if len(slides) == 1 and not has_mirax else slides


def _may_be_dicom(path: Path) -> bool:
    """An archive exports its files with no extension, or under a UID."""
    suffix = path.suffix.lower()
    return (suffix in (".dcm", ".dicom", ".ima") or not suffix[1:].isalpha()) and path.is_file()
