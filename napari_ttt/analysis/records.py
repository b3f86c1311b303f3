"""Reading the records in a result folder, and telling whose they are."""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any

import shapely
from pydantic import BaseModel, BeforeValidator, PlainValidator, PositiveInt

from napari_ttt.errors import Error, explaining_invalid
from napari_ttt.records import FORMAT_VERSION
from napari_ttt.slides.region import Region, TissueEdit
from napari_ttt.slides.slide import Slide, printable, scene_name

_RECORD_NAMES = ("run.json", "shift.json", "shift-map.json", "context.json", "marks.json", "report.json")
# An outline takes several times the room that it had in the largest annotation file, and a record may hold two.
_MAX_BYTES = 2_000_000_000
_Name = Annotated[str, BeforeValidator(lambda name: printable(name) if isinstance(name, str) else name)]


def _from_geojson(value: Any) -> Region:
    try:
        geometry = shapely.geometry.shape(value)
    except (shapely.errors.ShapelyError, AttributeError, LookupError, TypeError) as error:
        raise ValueError("it is no shape") from error
    if not 0 < geometry.area < float("inf"):
        raise ValueError("it has no area")
    return Region(geometry)


_Region = Annotated[Region, PlainValidator(_from_geojson)]


class _Versioned(BaseModel):
    format_version: int


class _EditRecord(BaseModel, arbitrary_types_allowed=True):
    region: _Region
    is_tissue: bool


class SlideRecord(BaseModel):
    name: _Name
    width: int
    height: int
    mpp: float
    mpp_xy: tuple[float, float]
    fingerprint: str
    icc: bool
    scene: PositiveInt = 1
    scene_count: PositiveInt = 1
    tissue_edits: list[_EditRecord] = []

    @property
    def edits(self) -> tuple[TissueEdit, ...]:
        return tuple(TissueEdit(each.region, each.is_tissue) for each in self.tissue_edits)

    def is_of(self, slide: Slide) -> bool:
        if (self.width, self.height) != (slide.width, slide.height):
            return False
        return self.fingerprint == slide.fingerprint or self.fingerprint == slide.early_fingerprint


class ModelRecord(BaseModel):
    name: _Name
    sha256: str


class AdaptationRecord(BaseModel):
    method: str
    settings: dict[str, Any]
    seed: int
    summary: str
    declined: bool
    losses: tuple[float, ...]


class Run(BaseModel, arbitrary_types_allowed=True):
    slide: SlideRecord
    model: ModelRecord
    stride: PositiveInt
    tissue_only: bool
    region: _Region | None
    adaptation: AdaptationRecord | None = None
    adapted_on: _Region | None = None
    missing_patches: list[tuple[int, int, int, int]] = []
    inked_patches: int | None = None
    reference_sha256: str | None = None
    centre_px: int | None = None
    fill: str = "black"
    versions: dict[str, str]
    device: str
    precision: str
    class_map_precision: str

    @property
    def provenance(self) -> dict[str, Any]:
        return self.model_dump(include={"versions", "device", "precision", "class_map_precision"})

    @property
    def basis(self) -> tuple:
        """Records that share it share a grid and a model."""
        return self.model.sha256, self.slide.mpp, self.slide.icc, self.slide.edits, self.stride, self.tissue_only


def read_run(path: Path) -> Run:
    subject = f"{path}, which should record a result on a slide,"
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise Error(f"{subject} is over the limit of {_MAX_BYTES // 10**9} GB: choose another folder.")
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise Error(f"{path} cannot be read ({error.strerror}): copy it again.") from error
    except (ValueError, RecursionError) as error:
        raise Error(f"{subject} cannot be used (Invalid JSON: {error}): copy it again.") from error
    with explaining_invalid(subject):
        if (version := _Versioned.model_validate(content).format_version) > FORMAT_VERSION:
            raise Error(f"{path} has format version {version}, newer than this release reads: upgrade napari-ttt.")
        return Run.model_validate(content)


def record_paths(folder: Path) -> list[Path]:
    """The slide's own first, then its regions' and their adaptations', in order."""
    places = [folder, *folder.glob("region-*"), *folder.glob("region-*/adapted-*")]
    places.sort(key=lambda place: [int(number) for number in re.findall(r"\d+", str(place.relative_to(folder)))])
    return [place / name for place in places for name in _RECORD_NAMES if (place / name).is_file()]


def runs_on(slide: Slide, folder: Path) -> dict[Path, Run]:
    """`folder` is the slide's result folder, or the one above it."""
    return {path: run for path, run in runs_in_folder_of(slide, folder).items() if run.slide.is_of(slide)}


def runs_in_folder_of(slide: Slide, folder: Path) -> dict[Path, Run]:
    """With any that an earlier copy of the slide left there."""
    if not os.path.isdir(folder):  # noqa: PTH112  (never raises)
        raise Error(f"{folder} is not a folder: choose one that Export or a command wrote.")
    found = [paths] if (paths := record_paths(folder)) else [*filter(None, map(record_paths, sorted(folder.iterdir())))]
    if not found:
        raise Error(f"{folder} holds no results: choose a folder that Export or a command wrote.")
    own = [paths for paths in found if read_run(paths[0]).slide.is_of(slide)]
    if len(own) > 1:
        raise Error(f"{folder} holds {len(own)} result folders of {slide.name}: choose one of them.")
    runs = {path: read_run(path) for path in (own or found)[0]}
    if not any(run.slide.is_of(slide) for run in runs.values()):
        recorded = next(iter(runs.values())).slide
        other = scene_name(Path(recorded.name), recorded.scene, recorded.scene_count)
        raise Error(f"These results are of another slide, {other}, than the open {slide.name}: open that one.")
    return runs
