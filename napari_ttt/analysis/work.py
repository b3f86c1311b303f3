"""What a person has done on a slide. Unlike a result, none of it can be computed again.

It needs no torch, so that the viewer can read it before a model has loaded.
"""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

import numpy as np
import shapely
from pydantic import BaseModel, Field, FiniteFloat, PlainSerializer, PlainValidator

from napari_ttt.slides.annotations.shapes import Annotations, Cell, ClassMap, Detection, LeftOut, Shape
from napari_ttt.slides.marks import Mark
from napari_ttt.slides.region import Region, TissueEdit

_SHAPE_TYPES = {each.__name__: each for each in (Shape, Detection, Cell)}


def _read_geometries(outlines: Sequence[str]) -> np.ndarray:
    try:
        geometries = shapely.from_wkb(np.array(outlines, object))
    except (shapely.errors.ShapelyError, TypeError) as error:
        raise ValueError("it is no shape") from error
    if not np.isfinite(shapely.area(geometries)).all():
        raise ValueError("it has no area")
    return geometries


class _StoredAnnotations(BaseModel):
    file_name: str
    shapes: list[tuple[str, str, str]]  # each one's type, name and outline
    without_area: int
    off_the_slide: int
    also_left_out: dict[LeftOut, int]

    @classmethod
    def write(cls, annotations: Annotations) -> dict[str, Any]:
        outlines = shapely.to_wkb(np.array([shape.geometry for shape in annotations.shapes], object), hex=True)
        shapes = [
            (type(shape).__name__, shape.name, each) for shape, each in zip(annotations.shapes, outlines, strict=True)
        ]
        return {name: getattr(annotations, name) for name in cls.model_fields} | {"shapes": shapes}

    @classmethod
    def read(cls, value: object) -> Annotations:
        stored = cls.model_validate(value)
        geometries = _read_geometries([outline for _, _, outline in stored.shapes])
        shapes = [
            _SHAPE_TYPES.get(type_name, Shape)(geometry, name)
            for (type_name, name, _), geometry in zip(stored.shapes, geometries, strict=True)
        ]
        return Annotations(stored.file_name, shapes, stored.without_area, stored.off_the_slide, stored.also_left_out)


StoredRegion = Annotated[
    Region,
    PlainValidator(lambda outline: Region(_read_geometries([outline])[0])),
    PlainSerializer(lambda region: region.geometry.wkb_hex),
]
_Annotations = Annotated[
    Annotations, PlainValidator(_StoredAnnotations.read), PlainSerializer(_StoredAnnotations.write)
]
_Bytes = Annotated[
    bytes,
    PlainValidator(lambda text: base64.b64decode(str(text), validate=True)),
    PlainSerializer(lambda content: base64.b64encode(content).decode()),
]


@dataclass(frozen=True)
class Selection:
    region: StoredRegion
    focus: tuple[FiniteFloat, FiniteFloat]  # the clicked point, whose patch is shown closely

    @classmethod
    def of(cls, region: Region, point: Sequence[float] | None = None) -> Self:
        x, y = point or region.geometry.centroid.coords[0]
        return cls(region, (float(x), float(y)))


@dataclass(frozen=True)
class Recipe:
    """Enough to make an adapted model again. Two are equal where they make the same one."""

    method: str
    settings_json: str  # as a report gives them, in which a file is known by its content
    region: StoredRegion | None  # None is the whole slide
    seed: int = 0
    files: dict[str, str] = field(default_factory=dict, compare=False)  # where those files were, by setting

    @classmethod
    def of(
        cls, method: str, settings: Mapping[str, Any], region: Region | None, seed: int, files: dict[str, str]
    ) -> Self:
        return cls(method, json.dumps(settings, sort_keys=True), region, seed, files)

    @property
    def settings(self) -> dict[str, Any]:
        return json.loads(self.settings_json)


@dataclass(frozen=True)
class Attempt:
    recipe: Recipe
    reviewed: int = 0  # how far into its changed patches the user has marked


@dataclass(frozen=True)
class Trials:
    """What has been tried on one region, under one model and grid."""

    attempts: tuple[Attempt, ...] = ()  # oldest first
    shown: Recipe | None = None
    sweeps_every_patch: bool = False  # a large region's are swept only once the user asks

    def attempt_of(self, recipe: Recipe) -> Attempt | None:
        return next((attempt for attempt in self.attempts if attempt.recipe == recipe), None)

    def with_attempt(self, recipe: Recipe, reviewed: int = 0) -> Self:
        """An equal attempt keeps its place, its progress, and any files that it knows."""
        earlier = self.attempt_of(recipe)
        if earlier is None:
            return replace(self, attempts=(*self.attempts, Attempt(recipe, reviewed)))
        merged = Attempt(replace(recipe, files=earlier.recipe.files | recipe.files), max(reviewed, earlier.reviewed))
        attempts = tuple(merged if attempt is earlier else attempt for attempt in self.attempts)
        return replace(self, attempts=attempts, shown=merged.recipe if self.shown == recipe else self.shown)

    def showing(self, recipe: Recipe) -> Self:
        return replace(self, shown=recipe).with_attempt(recipe)

    def without_shown(self) -> Self:
        attempts = tuple(attempt for attempt in self.attempts if attempt.recipe != self.shown)
        return replace(self, attempts=attempts, shown=attempts[-1].recipe if attempts else None)

    def merged(self, other: "Trials") -> Self:
        trials = replace(self, sweeps_every_patch=self.sweeps_every_patch or other.sweeps_every_patch)
        for attempt in other.attempts:
            trials = trials.with_attempt(attempt.recipe, attempt.reviewed)
        return trials.showing(other.shown) if other.shown else trials

    def without_paths(self) -> Self:
        attempts = tuple(replace(attempt, recipe=replace(attempt.recipe, files={})) for attempt in self.attempts)
        return replace(self, attempts=attempts, shown=self.shown and replace(self.shown, files={}))


@dataclass(frozen=True)
class Correction:
    region: StoredRegion
    is_tissue: bool


@dataclass(frozen=True)
class Origin:
    """Where reference tissue was read from: a slide that was open, or else a path that the user gave."""

    path: str
    fingerprint: str | None = None
    scene: int | None = None
    mpp_xy: tuple[float, float] | None = None
    icc: bool = False
    corrections: tuple[Correction, ...] = ()
    region: StoredRegion | None = None


@dataclass(frozen=True)
class ReferenceChoice:
    """Other tissue than the training data, to measure the shift from."""

    name: str
    digest: str  # of its pixels, when it was chosen
    # Its statistics serve one model and grid. For another, it is read again.
    statistics_key: str = field(default="", compare=False)
    statistics: _Bytes = field(default=b"", compare=False, repr=False)
    origin: Origin | None = field(default=None, compare=False)
    open_tissue: Annotated[Any, Field(exclude=True)] = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Work:
    """Each entry of a dict is stored on its own, so that two windows can add to one slide's work."""

    marks: dict[str, Mark] = field(default_factory=dict)  # by point
    regions: dict[str, Selection] = field(default_factory=dict)  # by digest, oldest first
    trials: dict[str, Trials] = field(default_factory=dict)  # by the digests of a basis and a region
    corrections: dict[str, Correction] = field(default_factory=dict)  # of the tissue, oldest first
    annotations: _Annotations | None = None
    class_maps: dict[str, dict[str, str | None]] = field(default_factory=dict)  # of those, by a model's classes
    reference: ReferenceChoice | None = None  # None is the model's profile
    mpp: FiniteFloat | None = None  # as typed for a slide that records none

    @property
    def summary(self) -> str:
        counts = {"mark": len(self.marks), "region": len(self.regions), "tissue correction": len(self.corrections)}
        parts = [f"{count:,} {name}{'s' if count > 1 else ''}" for name, count in counts.items() if count]
        if self.annotations:
            parts.append(f"the annotations {self.annotations.file_name}")
        if self.reference:
            parts.append(f"the reference {self.reference.name}")
        if self.mpp:
            parts.append(f"{self.mpp:g} µm/px")
        return ", ".join(parts)

    def with_marks(self, marks: Iterable[Mark]) -> Self:
        return replace(self, marks=self.marks | {_point_key(mark): mark for mark in marks})

    def without_mark(self, mark: Mark) -> Self:
        return replace(self, marks=_without(self.marks, _point_key(mark)))

    def with_region(self, selection: Selection) -> Self:
        return replace(self, regions=self.regions | {selection.region.digest: selection})

    def without_region(self, region: Region) -> Self:
        trials = {key: each for key, each in self.trials.items() if not key.endswith(region.digest)}
        return replace(self, regions=_without(self.regions, region.digest), trials=trials)

    def trials_of(self, basis_digest: str, region: Region) -> Trials | None:
        return self.trials.get(f"{basis_digest} {region.digest}")

    def with_trials(self, basis_digest: str, region: Region, trials: Trials) -> Self:
        return replace(self, trials=self.trials | {f"{basis_digest} {region.digest}": trials})

    @property
    def tissue_edits(self) -> tuple[TissueEdit, ...]:
        return as_tissue_edits(self.corrections.values())

    def with_tissue_edits(self, edits: Iterable[TissueEdit]) -> Self:
        """They follow the earlier ones."""
        corrections = dict(self.corrections)
        for region, is_tissue in edits:
            corrections[f"{len(corrections)} {region.digest}"] = Correction(region, is_tissue)
        return replace(self, corrections=corrections)

    def without_last_tissue_edit(self) -> Self:
        return replace(self, corrections=dict(list(self.corrections.items())[:-1]))

    def with_annotations(self, annotations: Annotations | None) -> Self:
        return replace(self, annotations=annotations, class_maps={})

    def class_map_for(self, classes: Sequence[str]) -> dict[str, str | None]:
        return self.class_maps.get(json.dumps(list(classes)), {})

    def with_class_map(self, classes: Sequence[str], class_map: ClassMap) -> Self:
        return replace(self, class_maps=self.class_maps | {json.dumps(list(classes)): dict(class_map)})

    def merged(self, other: "Work") -> Self:
        """With what the other adds. Where the two disagree, this one's marks, annotations and reference stay."""
        trials = {key: self.trials.get(key, Trials()).merged(each) for key, each in other.trials.items()}
        annotated = self if self.annotations else other
        merged = replace(
            self,
            marks=other.marks | self.marks,
            regions=self.regions | other.regions,
            trials=self.trials | trials,
            annotations=annotated.annotations,
            class_maps=annotated.class_maps,
            reference=self.reference or other.reference,
        )
        return merged.with_tissue_edits(edit for edit in other.tissue_edits if edit not in self.tissue_edits)

    def without_paths(self) -> Self:
        """As it may be passed on to others."""
        trials = {key: each.without_paths() for key, each in self.trials.items()}
        return replace(self, trials=trials, reference=self.reference and replace(self.reference, origin=None))


def as_tissue_edits(corrections: Iterable[Correction]) -> tuple[TissueEdit, ...]:
    return tuple(TissueEdit(each.region, each.is_tissue) for each in corrections)


def _point_key(mark: Mark) -> str:
    return f"{float(mark.x)} {float(mark.y)}"


def _without(entries: dict[str, Any], key: str) -> dict[str, Any]:
    return {other: value for other, value in entries.items() if other != key}
