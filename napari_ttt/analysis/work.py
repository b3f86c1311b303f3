"""What a person has done on a slide. Unlike a result, none of it can be computed again.

It needs no torch, so that the viewer can read it before a model has loaded.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import Field, FiniteFloat

from napari_ttt.analysis.stored_types import StoredAnnotations, StoredBytes, StoredRegion
from napari_ttt.names import name_key
from napari_ttt.slides.annotations.shapes import Annotations, ClassMap
from napari_ttt.slides.marks import Mark
from napari_ttt.slides.region import Region, TissueEdit


@dataclass(frozen=True)
class Selection:
    region: Region
    focus: tuple[float, float]  # the clicked point, whose patch is shown closely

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

    @cached_property
    def digest(self) -> str:
        parts = [self.method, self.settings_json, self.region and self.region.digest, self.seed]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


@dataclass(frozen=True)
class Trials:
    """What has been tried on one region, under one model and grid."""

    recipes: tuple[Recipe, ...] = ()  # oldest first
    shown: Recipe | None = None
    sweeps_every_patch: bool = False  # a large region's are swept only once the user asks

    def with_recipe(self, recipe: Recipe) -> Self:
        """An equal one keeps its place, and learns where its files are."""
        if recipe not in self.recipes:
            return replace(self, recipes=(*self.recipes, recipe))
        if not recipe.files:
            return self
        return replace(self, recipes=tuple(recipe if each == recipe else each for each in self.recipes))

    def showing(self, recipe: Recipe) -> Self:
        return replace(self.with_recipe(recipe), shown=recipe)

    def without_shown(self) -> Self:
        recipes = tuple(recipe for recipe in self.recipes if recipe != self.shown)
        return replace(self, recipes=recipes, shown=recipes[-1] if recipes else None)


@dataclass(frozen=True)
class _TrialChoices:
    shown: str | None  # a recipe's digest
    sweeps_every_patch: bool


@dataclass(frozen=True)
class Correction:
    region: StoredRegion
    is_tissue: bool


@dataclass(frozen=True)
class Origin:
    """Where reference tissue was read from: a slide that was open, or else a path that the user gave."""

    path: str
    fingerprint: str  # of the slide, or of the names, sizes and times of the files at the path
    is_slide: bool = False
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
    statistics: StoredBytes = field(default=b"", compare=False, repr=False)
    origin: Origin | None = field(default=None, compare=False)
    open_tissue: Annotated[Any, Field(exclude=True)] = field(default=None, compare=False, repr=False)

    @property
    def can_be_read(self) -> bool:
        """A command's records name their reference, and hold nothing more of it."""
        return bool(self.statistics or self.origin)


@dataclass(frozen=True)
class Work:
    """Each entry of a dict is stored on its own, so that two windows can add to one slide's work."""

    marks: dict[str, Mark] = field(default_factory=dict)  # by point and class
    reviewed: dict[str, int] = field(default_factory=dict)  # how far each list of changed patches is marked
    regions: dict[str, StoredRegion] = field(default_factory=dict)  # by digest, oldest first
    focuses: dict[str, tuple[FiniteFloat, FiniteFloat]] = field(default_factory=dict)  # by a region's digest
    # These two are by a `scope`, which is a model and a grid, and a region's digest; the first by a recipe's too.
    recipes: dict[str, Recipe] = field(default_factory=dict)
    trial_choices: dict[str, _TrialChoices] = field(default_factory=dict)
    corrections: dict[str, Correction] = field(default_factory=dict)  # of the tissue, oldest first
    annotations: StoredAnnotations | None = None
    class_maps: dict[str, dict[str, str | None]] = field(default_factory=dict)  # by annotations and a model's classes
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
        return replace(self, marks=self.marks | {_mark_key(*mark): mark for mark in marks})

    def without_marks_at(self, x: float, y: float, classes: Sequence[str]) -> Self:
        """A mark of another model's class stays, since the user cannot see it."""
        return replace(self, marks=_without(self.marks, *(_mark_key(x, y, name) for name in classes)))

    def with_reviewed(self, gallery_digest: str, count: int) -> Self:
        if count <= self.reviewed.get(gallery_digest, 0):
            return self
        return replace(self, reviewed=self.reviewed | {gallery_digest: count})

    @property
    def selections(self) -> list[Selection]:
        return [Selection.of(region, self.focuses.get(digest)) for digest, region in self.regions.items()]

    def selection_of(self, region: Region) -> Selection | None:
        return Selection.of(region, self.focuses.get(region.digest)) if region.digest in self.regions else None

    def with_region(self, selection: Selection) -> Self:
        digest = selection.region.digest
        regions = self.regions if digest in self.regions else self.regions | {digest: selection.region}
        return replace(self, regions=regions, focuses=self.focuses | {digest: selection.focus})

    def without_region(self, region: Region) -> Self:
        def of_others(entries: dict[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in entries.items() if region.digest not in key}

        return replace(
            self,
            regions=of_others(self.regions),
            focuses=of_others(self.focuses),
            recipes=of_others(self.recipes),
            trial_choices=of_others(self.trial_choices),
        )

    def trials_of(self, scope: str, region: Region) -> Trials | None:
        key = f"{scope} {region.digest}"
        if key not in self.trial_choices:
            return None
        choices = self.trial_choices[key]
        recipes = tuple(recipe for other, recipe in self.recipes.items() if other.startswith(key))
        return Trials(recipes, self.recipes.get(f"{key} {choices.shown}"), choices.sweeps_every_patch)

    def with_trials(self, scope: str, region: Region, trials: Trials) -> Self:
        key = f"{scope} {region.digest}"
        own = {f"{key} {recipe.digest}": recipe for recipe in trials.recipes}
        kept = {other: recipe for other, recipe in self.recipes.items() if other in own or not other.startswith(key)}
        shown = trials.shown.digest if trials.shown else None
        choices = _TrialChoices(shown, trials.sweeps_every_patch)
        return replace(self, recipes=kept | own, trial_choices=self.trial_choices | {key: choices})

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
        return self.class_maps.get(self._class_map_key(classes), {})

    def with_class_map(self, classes: Sequence[str], class_map: ClassMap) -> Self:
        return replace(self, class_maps=self.class_maps | {self._class_map_key(classes): dict(class_map)})

    def _class_map_key(self, classes: Sequence[str]) -> str:
        """Another window may have matched the classes of other annotations."""
        annotations = self.annotations
        return json.dumps([annotations and [annotations.file_name, len(annotations.shapes)], list(classes)])

    def merged(self, other: "Work") -> Self:
        """With what the other adds. This one's annotations and reference stay, and so does its idea of the tissue."""
        recipes = {key: recipe for key, recipe in other.recipes.items() if recipe.files or key not in self.recipes}
        reviewed = {key: max(count, self.reviewed.get(key, 0)) for key, count in other.reviewed.items()}
        annotated = self if self.annotations else other
        return replace(
            self,
            marks=other.marks | self.marks,
            reviewed=self.reviewed | reviewed,
            regions=self.regions | other.regions,
            focuses=self.focuses | other.focuses,
            recipes=self.recipes | recipes,
            trial_choices=self.trial_choices | other.trial_choices,
            corrections=self.corrections if self.summary else other.corrections,
            annotations=annotated.annotations,
            class_maps=annotated.class_maps,
            reference=self.reference or other.reference,
        )

    def without_paths(self) -> Self:
        """As it may be passed on to others."""
        recipes = {key: replace(recipe, files={}) for key, recipe in self.recipes.items()}
        return replace(self, recipes=recipes, reference=self.reference and replace(self.reference, origin=None))


def as_tissue_edits(corrections: Iterable[Correction]) -> tuple[TissueEdit, ...]:
    return tuple(TissueEdit(each.region, each.is_tissue) for each in corrections)


def _mark_key(x: float, y: float, name: str) -> str:
    return f"{float(x)} {float(y)} {name_key(name)}"


def _without(entries: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if key not in keys}
