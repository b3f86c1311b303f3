"""Patches on disk: one folder a class, or a CSV list."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from napari_ttt.errors import Error
from napari_ttt.inference.patches import FilePatches, PatchShape
from napari_ttt.models.pixelcnn import Crops
from napari_ttt.names import name_key
from napari_ttt.slides.opening import slide_files_in
from napari_ttt.text_tables import read_table

_IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_LIST_SUFFIXES = {".csv", ".tsv", ".txt"}
_COLUMNS = ("path", "label", "slide", "region")
_Row = tuple[Path, str, str, str]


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

    def fitted_to(self, shape: PatchShape) -> "LabelledPatches":
        """Only a size that the model declares is resized, since any other would change the scale unnoticed."""
        side = shape.patch_size_pixels
        if self.side_px == side or (self.side_px > side and isinstance(shape, Crops)):  # a PixelCNN crops
            return self
        if self.side_px != (declared := getattr(shape, "declared_patch_pixels", None)):
            raise Error(f"The patches are {self.side_px} px and the model takes {declared or side} px: cut them so.")
        return replace(self, patches=FilePatches(self.patches.paths, side), side_px=side)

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
    return _from_rows(source, rows, classes)


def read_unlabelled(source: Path) -> LabelledPatches:
    """Every image under a folder, or in a list, as one nameless class."""
    rows = [(path, "", "", "") for path in _images_under(source)] if source.is_dir() else _list_csv(source, ("path",))
    if not rows:
        raise Error(f"{source} holds no images: give a folder of patches, a CSV list of them, or a slide.")
    return _from_rows(source, sorted((path, "", slide, region) for path, _, slide, region in rows), None)


def is_patch_list(source: Path) -> bool:
    return not slide_files_in(source) if source.is_dir() else source.suffix.lower() in _LIST_SUFFIXES


def has_labels(source: Path) -> bool:
    if not is_patch_list(source):
        return False
    return (
        bool(_class_folders(source))
        if source.is_dir()
        else any(label for _, label, _, _ in _list_csv(source, ("path",)))
    )


def _from_rows(source: Path, rows: list[_Row], classes: Sequence[str] | None) -> LabelledPatches:
    paths, labels, slides, regions = zip(*rows, strict=True)
    if classes is None:
        # The commonest spelling names the class.
        spellings = {name_key(label): label for label, _ in reversed(Counter(labels).most_common())}
        classes = [spellings[key] for key in sorted(spellings)]
    index_of = {name_key(name): index for index, name in enumerate(classes)}
    for label in dict.fromkeys(labels):
        if name_key(label) not in index_of:
            raise Error(f"{source} has the class {label!r}, which is not one of {', '.join(classes)}: rename it.")
    return LabelledPatches(
        FilePatches(paths),
        _common_side(paths),
        tuple(classes),
        np.array([index_of[name_key(label)] for label in labels]),
        np.array([_slide_key(slide) for slide in slides]),
        np.array([name_key(region) for region in regions]),
    )


def _class_folders(root: Path) -> list[Path]:
    return [entry for entry in root.iterdir() if entry.is_dir() and not entry.name.startswith((".", "__"))]


def _images_under(folder: Path) -> list[Path]:
    images = (path for path in folder.rglob("*") if path.suffix.lower() in _IMAGE_SUFFIXES)
    return [path for path in images if not any(part.startswith(".") for part in path.relative_to(folder).parts)]


def _list_folders(root: Path) -> list[_Row]:
    rows = []
    for folder in _class_folders(root):
        if not (paths := _images_under(folder)):
            raise Error(f"The class folder {folder} holds no images: fill or remove it.")
        rows += [(path, folder.name, "", "") for path in paths]
    return rows


def _list_csv(path: Path, needed: tuple[str, ...] = ("path", "label")) -> list[_Row]:
    header, lines = read_table(path, needed)
    rows: dict[Path, _Row] = {}
    for number, cells in lines:
        record = dict(zip(header, cells, strict=False))
        image, label, slide, region = (record.get(column, "") for column in _COLUMNS)
        if not all(record.get(column) for column in needed):
            raise Error(f"Line {number} of {path} lacks a {' or a '.join(needed)}: fill it in or delete the line.")
        if "slide" in header and not slide:
            raise Error(f"Line {number} of {path} lacks its slide: fill it in, or delete the slide column.")
        row = (path.parent / image.replace("\\", "/"), label, slide, region)
        if rows.setdefault(row[0], row) != row:
            raise Error(f"Line {number} of {path} lists {image} again, differently: delete one of the lines.")
    return list(rows.values())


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


def _slide_key(name: str) -> str:
    """Spreadsheets save slide 05 as 5."""
    return str(int(name)) if name.isdecimal() else name_key(name)
