"""Reading the records in a result folder, and telling whose they are."""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import shapely
from pydantic import BaseModel, BeforeValidator, PlainValidator, PositiveInt

from napari_ttt.analysis.work import Work
from napari_ttt.errors import Error, explaining_invalid
from napari_ttt.models.config import ModelConfig
from napari_ttt.models.history import Report
from napari_ttt.models.identity import ModelIdentity
from napari_ttt.records import FORMAT_VERSION, Record
from napari_ttt.slides.region import Region, TissueEdit
from napari_ttt.slides.slide import Slide, printable, scene_name

ANALYSIS_FILE = "analysis.json"
EVIDENCE_FILE = "evidence.safetensors"
REFERENCE_FILE = "reference.safetensors"
_RECORD_NAMES = (ANALYSIS_FILE, "run.json", "shift.json", "shift-map.json", "context.json", "marks.json", "report.json")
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
    profile_sha256: str = ""
    classes: list[str]
    adapted_by: tuple[str, ...] = ()
    config: ModelConfig | None = None  # release 0.1.0 left it out

    def identity(self, config: ModelConfig) -> ModelIdentity:
        return ModelIdentity(self.sha256, self.profile_sha256, self.name, config)


class ChoicesRecord(BaseModel):
    centre_px: PositiveInt | None
    fill: str
    versus: ModelRecord | Literal["adapted"] | None
    layer: str | None


class VersusRecord(BaseModel):
    name: _Name
    sha256: str
    centre_px: PositiveInt
    model: ModelRecord | None = None
    provenance: Record = {}


class RunRecord(BaseModel, arbitrary_types_allowed=True):
    """Every record has the first fields, and each kind of result adds some of the others."""

    slide: SlideRecord
    model: ModelRecord
    stride: PositiveInt
    tissue_only: bool
    region: _Region | None
    versions: dict[str, str]
    device: str | None = None
    precision: str | None = None
    class_map_precision: str | None = None

    # The whole analysis
    choices: ChoicesRecord | None = None
    work: Work | None = None
    selected: str | None = None
    # A map
    patches: int | None = None
    area_mm2: dict[str, float] = {}
    missing_patches: list[tuple[int, int, int, int]] = []
    inked_patches: int | None = None
    adaptation: Report | None = None
    adapted_on: _Region | None = None
    # A shift
    reference: _Name = ""
    reference_sha256: str | None = None
    layer: str | None = None
    ratio: float | None = None
    adjusted_dsm: float | None = None
    dsm_by_layer: dict[str, float] = {}
    pixelcnn_distance: float | None = None
    # A sweep
    centre_px: PositiveInt | None = None
    fill: str = "black"
    most_patches: PositiveInt | None = None
    is_complete: bool = True
    versus: VersusRecord | None = None
    is_versus_adapted: bool = False

    @property
    def provenance(self) -> Record:
        return self.model_dump(include={"versions", "device", "precision", "class_map_precision"}, exclude_none=True)

    @property
    def inked_count(self) -> int | None:
        return self.inked_patches if self.tissue_only else 0

    @property
    def basis_key(self) -> tuple:
        """Records that share it share a grid and a model."""
        return self.model.sha256, self.slide.mpp, self.slide.icc, self.slide.edits, self.stride, self.tissue_only


def damaged(path: Path, cause: str) -> Error:
    return Error(f"{path} cannot be used, since {cause}: restore it, or run the slide again.")


def read_run(path: Path) -> RunRecord:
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
        return RunRecord.model_validate(content)


def record_paths(folder: Path) -> list[Path]:
    """The slide's own first, then its regions' and their adaptations', then those under other models, in order."""
    others = sorted(folder.glob("other-*"), key=lambda other: (len(other.name), other.name))
    return [path for each in (folder, *others) for path in _own_record_paths(each)]


def _own_record_paths(folder: Path) -> list[Path]:
    places = [folder, *folder.glob("region-*"), *folder.glob("region-*/adapted-*")]
    places.sort(key=lambda place: [int(number) for number in re.findall(r"\d+", str(place.relative_to(folder)))])
    return [place / name for place in places for name in _RECORD_NAMES if (place / name).is_file()]


def runs_in_folder_of(slide: Slide, folder: Path) -> dict[Path, RunRecord]:
    """`folder` is the slide's result folder, or the one above it. Any that an earlier copy left there come too."""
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
        raise Error(f"These results are of another slide, {other}, than {slide.name}: open that one.")
    return runs
