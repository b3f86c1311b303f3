"""Labelled patches on disk: one folder a class, or a CSV list."""

import csv
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from napari_ttt.errors import Error
from napari_ttt.inference.patches import FilePatches

_IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_SEPARATORS = ",;\t|"
_COLUMNS = ("path", "label", "slide", "region")


@dataclass(frozen=True, eq=False)
class LabelledPatches:
    patches: FilePatches
    side_px: int
    classes: tuple[str, ...]
    labels: np.ndarray  # indices into classes
    slides: np.ndarray  # names; "" where unknown
    regions: np.ndarray  # names of contiguous areas; "" where unknown

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, chosen: np.ndarray) -> "LabelledPatches":
        """By indices or by a mask."""
        indices = np.arange(len(self))[chosen]
        columns = (column[indices] for column in (self.labels, self.slides, self.regions))
        return LabelledPatches(self.patches.subset(indices), self.side_px, self.classes, *columns)

    def on_slides(self, names: Sequence[str]) -> np.ndarray:
        """A mask of the patches from these slides."""
        wanted = [_slide_key(name) for name in names]
        for name, key in zip(names, wanted, strict=True):
            if key not in self.slides:
                raise Error(f"No patch is from slide {name!r}: check the name against the list's slide column.")
        return np.isin(self.slides, wanted)


def read_labelled(source: Path, classes: Sequence[str] | None = None) -> LabelledPatches:
    """Labels match regardless of case and spacing. They must be among `classes` where that is given."""
    if not source.exists():
        raise Error(f"{source} does not exist: give a folder of class folders, or a CSV list.")
    rows = sorted(_list_folders(source) if source.is_dir() else _list_csv(source))
    if not rows:
        raise Error(f"{source} holds no labelled images: give a folder of class folders, or a CSV list.")
    paths, labels, slides, regions = zip(*rows, strict=True)
    if classes is None:
        # The commonest spelling names the class.
        spellings = {_label_key(label): label for label, _ in reversed(Counter(labels).most_common())}
        classes = [spellings[key] for key in sorted(spellings)]
    index_of = {_label_key(name): index for index, name in enumerate(classes)}
    for label in dict.fromkeys(labels):
        if _label_key(label) not in index_of:
            raise Error(f"{source} has the class {label!r}, which is not one of {', '.join(classes)}: rename it.")
    return LabelledPatches(
        FilePatches(paths),
        _common_side(paths),
        tuple(classes),
        np.array([index_of[_label_key(label)] for label in labels]),
        np.array([_slide_key(slide) for slide in slides]),
        np.array([_label_key(region) for region in regions]),
    )


def _list_folders(root: Path) -> list[tuple[Path, str, str, str]]:
    rows = []
    for folder in (entry for entry in root.iterdir() if entry.is_dir() and not entry.name.startswith((".", "__"))):
        paths = [
            path
            for path in folder.rglob("*")
            if path.suffix.lower() in _IMAGE_SUFFIXES and not path.name.startswith(".")
        ]
        if not paths:
            raise Error(f"The class folder {folder} holds no images: fill or remove it.")
        rows += [(path, folder.name, "", "") for path in paths]
    return rows


def _list_csv(path: Path) -> list[tuple[Path, str, str, str]]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise Error(f"{path} cannot be read as UTF-8 text: save it as CSV UTF-8.") from error
    start, separator, header = _find_header(lines, path)
    rows: dict[Path, tuple[Path, str, str, str]] = {}
    for number, cells in enumerate(csv.reader(lines[start + 1 :], delimiter=separator), start + 2):
        record = dict(zip(header, map(str.strip, cells), strict=False))
        if not any(record.values()):
            continue
        image, label, slide, region = (record.get(column, "") for column in _COLUMNS)
        if not (image and label):
            raise Error(f"Line {number} of {path} lacks a path or a label: fill it in or delete the line.")
        if "slide" in header and not slide:
            raise Error(f"Line {number} of {path} lacks its slide: fill it in, or delete the slide column.")
        row = (path.parent / image.replace("\\", "/"), label, slide, region)
        if rows.setdefault(row[0], row) != row:
            raise Error(f"Line {number} of {path} lists {image} again, differently: delete one of the lines.")
    return list(rows.values())


def _find_header(lines: list[str], path: Path) -> tuple[int, str, list[str]]:
    for index, line in enumerate(lines[:100]):
        for separator in _SEPARATORS:
            header = [_label_key(cell) for cell in next(csv.reader([line[:10_000]], delimiter=separator), [])]
            if "path" in header and "label" in header:
                return index, separator, header
    raise Error(f"{path} has no header row with the columns path and label: add one.")


def _common_side(paths: Sequence[Path]) -> int:
    sizes: dict[tuple[int, int], Path] = {}
    for path in paths:
        try:
            with Image.open(path) as image:
                sizes.setdefault(image.size, path)
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise Error(f"{path} is missing or is not an image: replace or remove it.") from error
        if len(sizes) > 1 or image.width != image.height:
            found = " and ".join(f"{example} is {width} × {height}" for (width, height), example in sizes.items())
            raise Error(f"Patches must be squares of one size, but {found}: crop or remove the odd ones.")
    return next(iter(sizes))[0]


def _label_key(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def _slide_key(name: str) -> str:
    """Spreadsheets save slide 05 as 5."""
    return str(int(name)) if name.isdecimal() else _label_key(name)
