"""A data set of patches, with or without labels, and reading one from class folders or a CSV list."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from napari_ttt.data.listing import Row, class_folders, common_side, images_under, list_csv, list_folders
from napari_ttt.data.patches import FilePatches, JoinedPatches, Patches
from napari_ttt.data.shape import Shaped, shape_of
from napari_ttt.data.slide_patches import SlidePatches
from napari_ttt.errors import Error
from napari_ttt.names import name_key
from napari_ttt.slides.opening import slide_files_in
from napari_ttt.tables import LIST_SUFFIXES

_SPLITS = {"training": "train", "val": "validation", "valid": "validation"}


@dataclass(frozen=True, eq=False)
class Dataset:
    patches: Patches
    side_px: int
    classes: tuple[str, ...]
    labels: np.ndarray  # indices into classes
    # Names, each "" where unknown:
    slides: np.ndarray  # or numbers, for unlabelled tissue
    regions: np.ndarray  # contiguous areas
    domains: np.ndarray
    splits: np.ndarray  # train, validation or test
    masks: Patches | None = None  # a class for each pixel
    name: str = ""  # of the tissue, for a user to read

    @classmethod
    def unlabelled(cls, name: str, patches: Patches, side_px: int, slides: np.ndarray) -> Self:
        """Every patch is of one nameless class."""
        unknown = np.broadcast_to("", len(patches))
        labels = np.broadcast_to(0, len(patches))
        return cls(patches, side_px, ("",), labels, slides, unknown, unknown, unknown, name=name)

    @classmethod
    def cut_from_slides(
        cls, parts: Sequence[SlidePatches], classes: tuple[str, ...], labels: np.ndarray, region_patches: int
    ) -> Self:
        """Its regions are square blocks of each slide, `region_patches` patches across."""
        slides = np.concatenate([np.full(len(part), slide_key(part.slide.path.stem)) for part in parts])
        blocks = np.concatenate([part.boxes[:, :2] // (region_patches * part.grid.patch_px) for part in parts])
        regions = (blocks @ (1, 10**6)).astype(str)  # one number from a block's column and row
        unknown = np.full(len(labels), "")
        return cls(JoinedPatches.of(parts), parts[0].side_px, classes, labels, slides, regions, unknown, unknown)

    @property
    def has_labels(self) -> bool:
        return any(self.classes)

    @property
    def slide_numbers(self) -> np.ndarray:
        return np.unique(self.slides, return_inverse=True)[1]

    def sample(self, count: int) -> Self:
        """Take at most `count` patches, from each slide as equally as their sizes allow."""
        order = np.random.default_rng(0).permutation(len(self))
        order = order[np.argsort(self.slides[order], kind="stable")]
        position_on_slide = np.arange(len(order)) - np.searchsorted(self.slides[order], self.slides[order])
        return self.subset(np.sort(order[np.argsort(position_on_slide, kind="stable")[:count]]))

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, chosen: np.ndarray) -> Self:
        """`chosen` holds indices, or a boolean for each patch."""
        indices = np.arange(len(self))[chosen]
        columns = {name: getattr(self, name)[indices] for name in ("labels", "slides", "regions", "domains", "splits")}
        masks = None if self.masks is None else self.masks.subset(indices)
        return replace(self, patches=self.patches.subset(indices), masks=masks, **columns)

    def fitted_to(self, shape: Shaped) -> Self:
        """Only a size that the model declares is resized, since any other would change the scale unnoticed."""
        shape = shape_of(shape)
        side = shape.patch_size_pixels
        if self.side_px == side or (self.side_px > side and shape.takes_crops):
            return self
        if self.side_px != shape.declared_patch_pixels:
            wanted = shape.declared_patch_pixels or side
            raise Error(f"The patches are {self.side_px} px and the model takes {wanted} px: cut them so.")
        assert isinstance(self.patches, FilePatches)
        return replace(self, patches=FilePatches(self.patches.paths, side), side_px=side)

    def on_slides(self, names: Sequence[str]) -> np.ndarray:
        """Tell for each patch whether it is from one of these slides."""
        wanted = [slide_key(name) for name in names]
        for name, key in zip(names, wanted, strict=True):
            if key not in self.slides:
                raise Error(f"No patch is from slide {name!r}: check the name against the list's slide column.")
        return np.isin(self.slides, wanted)


def read_labelled(
    source: Path, classes: Sequence[str] | None = None, *, by_domain: bool = False, resized_px: int | None = None
) -> Dataset:
    """Labels match regardless of case and spacing. They must be among `classes` where that is given.

    With `by_domain` the class folders lie in one folder a domain. With `resized_px` the images may be of any size.
    """
    if not os.path.exists(source):  # noqa: PTH110  (never raises)
        raise Error(f"{source} does not exist: give a folder of class folders, or a CSV list.")
    if not source.is_dir():
        rows = list_csv(source, ("path", "label"))
    elif by_domain:
        rows = [row for domain in class_folders(source) for row in list_folders(domain, domain.name)]
    else:
        rows = list_folders(source)
    if not rows:
        raise Error(f"{source} holds no labelled images: give a folder of class folders, or a CSV list.")
    return _from_rows(source, rows, classes, resized_px)


def read_unlabelled(source: Path) -> Dataset:
    """Read every image under a folder, or in a list, as one nameless class."""
    rows = [Row(path) for path in images_under(source)] if _is_folder(source) else list_csv(source, ("path",))
    if not rows:
        raise Error(f"{source} holds no images: give a folder of patches, a CSV list of them, or a slide.")
    return _from_rows(source, [row._replace(label="", split="") for row in rows], None, None)


def is_patch_list(source: Path) -> bool:
    if not _is_folder(source):
        return source.suffix.lower() in LIST_SUFFIXES
    return source.suffix.lower() != ".zarr" and not slide_files_in(source)


def has_labels(source: Path) -> bool:
    if not is_patch_list(source):
        return False
    if _is_folder(source):
        return bool(class_folders(source))
    return any(row.label for row in list_csv(source, ("path",)))


def _is_folder(source: Path) -> bool:
    return os.path.isdir(source)  # noqa: PTH112  (Path's raises on a name that is too long)


def slide_key(name: str) -> str:
    """Spreadsheets save slide 05 as 5, and pandas as 5.0."""
    whole = name.removesuffix(".0")
    return str(int(whole)) if whole.isdecimal() else name_key(name)


def _from_rows(source: Path, rows: list[Row], classes: Sequence[str] | None, resized_px: int | None) -> Dataset:
    rows.sort(key=lambda row: row.path.replace("/", "\0"))  # folder by folder
    spellings = Counter(row.label for row in rows)
    if classes is None:
        commonest = {name_key(label): label for label, _ in reversed(spellings.most_common())}
        classes = [commonest[key] for key in sorted(commonest)]
    index_of = {name_key(name): index for index, name in enumerate(classes)}
    for label in spellings:
        if name_key(label) not in index_of:
            raise Error(f"{source} has the class {label!r}, which is not one of {', '.join(classes)}: rename it.")

    def column(name: str, key: Callable[[str], object]) -> np.ndarray:
        keys = {value: key(value) for value in {getattr(row, name) for row in rows}}
        return np.array([keys[getattr(row, name)] for row in rows])

    paths = np.array([row.path for row in rows], np.dtypes.StringDType())
    side = common_side(paths, may_differ=resized_px is not None)
    return Dataset(
        FilePatches(paths, resized_px, side if resized_px and side else None),
        resized_px or side,
        tuple(classes),
        column("label", lambda label: index_of[name_key(label)]),
        column("slide", slide_key),
        column("region", name_key),
        column("domain", name_key),
        column("split", lambda split: _SPLITS.get(name_key(split), name_key(split))),
    )
