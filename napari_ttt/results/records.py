"""Reading the records in a result folder, and telling whose they are."""

import re
from pathlib import Path
from typing import Any

import shapely
from pydantic import BaseModel, PositiveInt, field_validator

from napari_ttt.errors import Error, explaining_invalid
from napari_ttt.results.tables import FORMAT_VERSION
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide

_RECORD_NAMES = ("run.json", "shift.json", "shift-map.json", "context.json", "marks.json", "report.json")
_MAX_BYTES = 100_000_000


class _Versioned(BaseModel):
    format_version: int


class SlideRecord(BaseModel):
    name: str
    width: int
    height: int
    mpp: float
    mpp_xy: tuple[float, float] | None = None
    fingerprint: str | None = None
    icc: bool = False

    def is_of(self, slide: Slide) -> bool:
        """By name only where the record has no fingerprint."""
        is_same = self.fingerprint == slide.fingerprint if self.fingerprint else self.name == slide.path.name
        return is_same and (self.width, self.height) == (slide.width, slide.height)


class ModelRecord(BaseModel):
    name: str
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
    region: Region | None
    adaptation: AdaptationRecord | None = None
    adapted_on: Region | None = None
    missing_patches: list[tuple[int, int, int, int]] = []
    reference_sha256: str | None = None
    centre_px: int | None = None
    fill: str = "black"
    versions: dict[str, str] = {}
    device: str = ""
    precision: str = ""
    class_map_precision: str | None = None

    @property
    def provenance(self) -> dict[str, Any]:
        facts = {"versions": self.versions, "device": self.device, "precision": self.precision}
        return {**facts, "class_map_precision": self.class_map_precision or self.precision}

    @property
    def basis(self) -> tuple:
        """Records that share it share a grid and a model."""
        return self.model.sha256, self.slide.mpp, self.slide.icc, self.stride, self.tissue_only

    @field_validator("region", "adapted_on", mode="plain")
    @classmethod
    def _from_geojson(cls, value: Any) -> Region | None:
        try:
            geometry = None if value is None else shapely.geometry.shape(value)
        except (shapely.errors.ShapelyError, AttributeError, LookupError, TypeError) as error:
            raise ValueError("it is no shape") from error
        if geometry is not None and not 0 < geometry.area < float("inf"):
            raise ValueError("it has no area")
        return None if geometry is None else Region(geometry)


def read_run(path: Path) -> Run:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES).removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise Error(f"{path} cannot be read ({error.strerror}): copy it again.") from error
    with explaining_invalid(f"{path}, which should record a result on a slide,"):
        if (version := _Versioned.model_validate_json(content).format_version) > FORMAT_VERSION:
            raise Error(f"{path} has format version {version}, newer than this release reads: upgrade napari-ttt.")
        return Run.model_validate_json(content)


def record_paths(folder: Path) -> list[Path]:
    """The slide's own first, then its regions' and their adaptations', in order."""
    places = [folder, *folder.glob("region-*"), *folder.glob("region-*/adapted-*")]
    places.sort(key=lambda place: [int(number) for number in re.findall(r"\d+", str(place.relative_to(folder)))])
    return [place / name for place in places for name in _RECORD_NAMES if (place / name).is_file()]


def runs_on(slide: Slide, folder: Path) -> dict[Path, Run]:
    """`folder` is the slide's result folder, or the one above it."""
    if not folder.is_dir():
        raise Error(f"{folder} is not a folder: choose one that Export or a command wrote.")
    found = [paths] if (paths := record_paths(folder)) else [*filter(None, map(record_paths, sorted(folder.iterdir())))]
    if not found:
        raise Error(f"{folder} holds no results: choose a folder that Export or a command wrote.")
    own = [paths for paths in found if read_run(paths[0]).slide.is_of(slide)]
    if len(own) > 1:
        raise Error(f"{folder} holds {len(own)} result folders of {slide.path.name}: choose one of them.")
    runs = {path: read_run(path) for path in (own or found)[0]}
    for run in (run for run in runs.values() if not run.slide.is_of(slide)):
        raise Error(
            f"These results are of another slide, {run.slide.name}, than the open {slide.path.name}: open that one."
        )
    return runs
