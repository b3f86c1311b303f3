"""Finding a cohort's slides: in folders, and in lists that may give each one's µm/px."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from napari_ttt.errors import Error
from napari_ttt.files import explaining_unusable_paths, folder_name, plain_name
from napari_ttt.names import name_key
from napari_ttt.slides.folders import search_folder, why_unreadable
from napari_ttt.slides.opening import count_scenes, first_file_of, open_slide
from napari_ttt.slides.slide import printable, scene_ending
from napari_ttt.tables import LIST_SUFFIXES, read_table

MAX_SLIDES = 100_000
_NAMES_SHOWN = 5
_THUMBNAIL = "A picture among slides is taken for a thumbnail: to run it, name it in the command or in a list."
_HIDDEN = "What is hidden is taken for a bin or a backup: to run it, name it in the command or in a list."
_OTHER_CHANNEL = "A file that holds one channel of a slide is read with the file of its first channel."
_MPP_COLUMNS = {name_key(name) for name in ("mpp", "µm/px", "um/px", "µm/pixel", "um/pixel", "microns per pixel")}
_LOOKS_LIKE_MPP = (*_MPP_COLUMNS, "micron", "spacing", "resolution", "pixelsize", "pixel_size", "um_p")


class Listed(NamedTuple):
    path: Path
    mpp: str = ""  # as typed, so that a mistake fails its slide alone
    scene: int | None = None  # None where the file has just one
    folder_ending: str = ""  # which keeps its results apart from another scene's or a namesake's
    problem: str = ""  # why it cannot be read, where that is known

    @property
    def name(self) -> str:
        return printable(self.path.name or self.path.resolve().name) + (f" (scene {self.scene})" if self.scene else "")

    @property
    def folder(self) -> str:
        """The name of its result folder."""
        return folder_name(self.path) + self.folder_ending

    def mpp_or(self, default: float | None) -> float | None:
        try:
            return float(self.mpp.replace(",", ".")) if self.mpp else default
        except ValueError as error:
            raise Error(f"Its µm/px in the list, {self.mpp!r}, is no number: correct it, or leave it empty.") from error


class PassedOver(NamedTuple):
    path: Path
    reason: str


class Cohort(NamedTuple):
    slides: list[Listed]
    passed_over: list[PassedOver]


def list_slides(sources: Sequence[Path], scene: int | None = None) -> list[Listed]:
    return find_cohort(sources, scene).slides


@explaining_unusable_paths()
def find_cohort(sources: Sequence[Path], scene: int | None = None) -> Cohort:
    """Every scene of each slide once, or just this one, in the order given. What is passed over is also logged."""
    found: dict[str, Listed] = {}
    passed_over: dict[str, PassedOver] = {}
    for source in sources:
        for each in _entries_of(source):
            key = os.path.abspath(each.path)  # noqa: PTH100  (a link keeps its name)
            if isinstance(each, PassedOver):
                passed_over[key] = each
                continue
            other = found.setdefault(key, each)
            if each.mpp and other.mpp and each.mpp != other.mpp:
                raise Error(f"{each.path} is listed at both {other.mpp} and {each.mpp} µm/px: keep one.")
            found[key] = other._replace(mpp=other.mpp or each.mpp)
            if len(found) > MAX_SLIDES:
                raise Error(f"That is over {MAX_SLIDES:,} slides: run them in parts.")
    for key, each in list(found.items()):
        first = os.path.abspath(first_file_of(each.path))  # noqa: PTH100
        if first != key and first in found:
            passed_over[key] = PassedOver(found.pop(key).path, _OTHER_CHANNEL)
    left = [each for key, each in passed_over.items() if key not in found]
    log_passed_over(left)
    files = _marking_unreadable(list(found.values()))
    return Cohort([each for file in files for each in scenes_of(file, scene)], left)


def log_passed_over(passed_over: Sequence[PassedOver]) -> None:
    for reason in dict.fromkeys(each.reason for each in passed_over):
        names = [printable(each.path.name) for each in passed_over if each.reason == reason]
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
        logging.getLogger("napari_ttt").warning("Passed over %s%s. %s", ", ".join(names[:_NAMES_SHOWN]), more, reason)


def scenes_of(file: Listed, chosen: int | None) -> list[Listed]:
    """The largest scene is the one that a file opens at, so its results go under the file's plain name."""
    count = count_scenes(file.path)
    if count == 1:
        if chosen is None or chosen == 1:
            return [file]
        return [file._replace(scene=chosen, folder_ending=scene_ending(chosen))]
    scenes = range(1, count + 1)
    largest = max(scenes, key=lambda scene: _area_px(file.path, scene))
    return [
        file._replace(scene=scene, folder_ending="" if scene == largest else scene_ending(scene))
        for scene in (scenes if chosen is None else [chosen])
    ]


def _area_px(path: Path, scene: int) -> int:
    try:
        slide = open_slide(path, scene=scene)
    except Error:  # it is reported when that scene's turn comes
        return 0
    return slide.width * slide.height


def _marking_unreadable(files: Sequence[Listed]) -> Iterator[Listed]:
    """An original often lies beside its converted copy, which is the one that needs the result folder."""
    namesakes = Counter(file.folder.casefold() for file in files)
    for file in files:
        problem = why_unreadable(file.path) if os.path.exists(file.path) else ""  # noqa: PTH110  (never raises)
        gives_way = problem and namesakes[file.folder.casefold()] > 1
        yield file._replace(problem=problem, folder_ending=plain_name(file.path.suffix) if gives_way else "")


def _entries_of(source: Path) -> Iterator[Listed | PassedOver]:
    entries: Iterator[Listed | PassedOver]
    if os.path.isdir(source):  # noqa: PTH112  (never raises)
        entries = _under(source)
    elif source.suffix.lower() in LIST_SUFFIXES:
        entries = _read_list(source)
    else:
        entries = iter([Listed(source)])
    first = next(entries, None)
    if isinstance(first, PassedOver):
        raise Error(f"{source} holds slides only under a hidden name: give {first.path} itself.")
    if first is None:
        raise Error(f"{source} holds no slides: give a folder with slides in it, or a list with a row for each.")
    yield first
    yield from entries


def _under(folder: Path) -> Iterator[Listed | PassedOver]:
    """The slides come first."""
    contents = search_folder(folder)
    if _is_one_mirax_slide(folder, contents.slides):
        yield Listed(folder)
    else:
        yield from map(Listed, contents.slides or contents.pictures)
    if contents.slides:
        yield from (PassedOver(path, _THUMBNAIL) for path in contents.pictures)
    yield from (PassedOver(path, _HIDDEN) for path in contents.hidden)


def _is_one_mirax_slide(folder: Path, slides: Sequence[Path]) -> bool:
    if len(slides) != 1 or slides[0].suffix.lower() != ".mrxs":
        return False
    return [path for path in folder.iterdir() if path.is_dir()] == [slides[0].with_suffix("")]


def _read_list(path: Path) -> Iterator[Listed]:
    header, rows = read_table(path, ("path",))
    column = next((name for name in header if name in _MPP_COLUMNS), None)
    doubtful = [name for name in header if any(part in name for part in _LOOKS_LIKE_MPP)]
    if column is None and doubtful:
        raise Error(f"{path} has a column {doubtful[0]!r}: name it mpp if it holds µm/px, and otherwise remove it.")
    for number, cells in rows:
        record = dict(zip(header, cells, strict=False))
        if not record.get("path") or any(cells[len(header) :]):
            problem = "has more cells than the header" if record.get("path") else "lacks a path"
            raise Error(f"Line {number} of {path} {problem}: correct it, or delete it.")
        yield Listed(listed_path(path, record["path"]), record.get(column or "mpp", ""))


def listed_path(listing: Path, cell: str) -> Path:
    return listing.parent / os.path.expanduser(cell.replace("\\", "/"))  # noqa: PTH111  (never raises)
