"""Finding a cohort's slides: in folders, and in lists that may give each one's µm/px."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from napari_ttt.errors import Error
from napari_ttt.names import name_key
from napari_ttt.slides.opening import PICTURE_SUFFIXES, SLIDE_SUFFIXES, slide_files_in
from napari_ttt.text_tables import LIST_SUFFIXES, read_table

MAX_SLIDES = 100_000
_MPP_COLUMNS = {name_key(name) for name in ("mpp", "µm/px", "um/px", "µm/pixel", "um/pixel", "microns per pixel")}
_LOOKS_LIKE_MPP = (*_MPP_COLUMNS, "micron", "spacing", "resolution", "pixelsize", "pixel_size", "um_p")


class Listed(NamedTuple):
    path: Path
    mpp: str = ""  # as typed, so that a mistake fails its slide alone

    def mpp_or(self, default: float | None) -> float | None:
        try:
            return float(self.mpp.replace(",", ".")) if self.mpp else default
        except ValueError as error:
            raise Error(f"Its µm/px in the list, {self.mpp!r}, is no number: correct it, or leave it empty.") from error


def list_slides(sources: Sequence[Path]) -> list[Listed]:
    """Each slide once, in the order given."""
    found: dict[str, Listed] = {}
    for each in (each for source in sources for each in _slides_of(source)):
        other = found.setdefault(key := os.path.abspath(each.path), each)  # noqa: PTH100  (a link keeps its name)
        if each.mpp and other.mpp and each.mpp != other.mpp:
            raise Error(f"{each.path} is listed at both {other.mpp} and {each.mpp} µm/px: keep one.")
        found[key] = other._replace(mpp=other.mpp or each.mpp)
        if len(found) > MAX_SLIDES:
            raise Error(f"That is over {MAX_SLIDES:,} slides: run them in parts.")
    return list(found.values())


def _slides_of(source: Path) -> Iterator[Listed]:
    is_list = source.suffix.lower() in LIST_SUFFIXES and not source.is_dir()
    slides = _read_list(source) if is_list else map(Listed, _under(source) if source.is_dir() else [source])
    if (first := next(slides, None)) is None:
        raise Error(f"{source} holds no slides: give a folder with slides in it, or a list with a row for each.")
    yield first
    yield from slides


def _under(folder: Path) -> list[Path]:
    """Beside or above other slides, a PNG or JPEG is taken for a thumbnail."""
    slides, pictures, visited = [], [], set()

    def refuse(error: OSError) -> None:
        raise Error(f"{error.filename} cannot be read ({error.strerror}): move it out, or list the slides instead.")

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := (here := Path(parent)).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        files = [here / name for name in sorted(names) if not name.startswith(".")]
        named = [path for path in files if path.suffix.lower() in SLIDE_SUFFIXES]
        parts = slide_files_in(here)
        if here == folder and len(named) == 1 and parts == named and len(folders) == 1:  # one MIRAX slide
            return [folder]
        slides += [*named, *([here] if set(parts) - set(named) else [])]
        pictures += [path for path in files if path.suffix.lower() in PICTURE_SUFFIXES]
        folders[:] = sorted(
            name for name in folders if not name.startswith((".", "__")) and not _holds_results(here / name)
        )
    return slides or pictures


def _holds_results(folder: Path) -> bool:
    """Their plots are no slides."""
    return any(folder.glob("*-summary.csv")) and any(folder.glob("*/*.json"))


def _read_list(path: Path) -> Iterator[Listed]:
    header, rows = read_table(path, ("path",))
    column = next((name for name in header if name in _MPP_COLUMNS), None)
    for name in (name for name in header if column is None and any(part in name for part in _LOOKS_LIKE_MPP)):
        raise Error(f"{path} has a column {name!r}: name it mpp if it holds µm/px, and otherwise remove it.")
    for number, cells in rows:
        record = dict(zip(header, cells, strict=False))
        if not record.get("path") or any(cells[len(header) :]):
            problem = "has more cells than the header" if record.get("path") else "lacks a path"
            raise Error(f"Line {number} of {path} {problem}: correct it, or delete it.")
        slide = path.parent / os.path.expanduser(record["path"].replace("\\", "/"))  # noqa: PTH111  (never raises)
        yield Listed(slide, record.get(column or "mpp", ""))
