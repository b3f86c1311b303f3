"""Everything that the canvas and the docks show, as plain data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any, Final, Literal

import numpy as np
from cachetools import LRUCache

from napari_ttt.sample_data import BUNDLED_MODELS
from napari_ttt.slides.region import Region
from napari_ttt.slides.tissue import ink_note
from napari_ttt.viewer.region_result import Attempt, Border, RegionResult, Request, Simulation, Sweeping
from napari_ttt.viewer.slide_maps import ClassMap, ValueMap

if TYPE_CHECKING:
    from napari_ttt.data.slide_patches import SlidePatches
    from napari_ttt.inference.runtime import Runtime
    from napari_ttt.models.model import Model
    from napari_ttt.models.pixelcnn import PixelCNN
    from napari_ttt.models.reference import Reference
    from napari_ttt.shift.measure import Shift
    from napari_ttt.slides.annotations.shapes import Annotations
    from napari_ttt.slides.grid import Grid
    from napari_ttt.slides.readers.base import Reader
    from napari_ttt.slides.slide import Slide

ADAPTED: Final = "adapted"
_KEPT_ADAPTED_MODELS = 2
_KEPT_FILMSTRIPS = 8


class Comparison(Enum):
    ADAPTED = "Adapted"
    UNADAPTED = "Unadapted"
    CURTAIN = "Curtain"
    SIDE_BY_SIDE = "Side by side"
    CHANGED = "Changed"


class Measure(Enum):
    SHIFT = "Shift"
    LIKELIHOOD = "PixelCNN likelihood"


class ContextView(Enum):
    ONE = "One size"
    CURTAIN = "Curtain between two sizes"
    TWO = "Two sizes side by side"
    THREE = "Three sizes side by side"
    FOUR = "Four sizes side by side"
    STABILITY = "Stable, changed once, swinging"
    CHANGES = "Number of changes"
    FIRST_CHANGE = "Context at the first change"

    @property
    def size_count(self) -> int:
        return {"ONE": 1, "CURTAIN": 2, "TWO": 2, "THREE": 3, "FOUR": 4}.get(self.name, 0)


@dataclass(frozen=True)
class ContextSettings:
    border: Border
    versus: Model | Literal["adapted"] | None = None


@dataclass(eq=False)
class Analysis:
    """One slide under one model and grid. Results live here, so they cannot show against any other."""

    slide: Slide
    model: Model
    runtime: Runtime
    stride: int
    tissue_only: bool
    grid: Grid
    reference: Reference | None  # None where the model has no profile and the user has chosen none
    pixelcnn: PixelCNN | None  # the model's PixelCNN, measured from the reference
    context: ContextSettings
    map_runtime: Runtime | None = None  # with fp32, where the model does not bear rounding
    shift_layer: str | None = None  # the user's choice, which the tab shows and an export holds
    tissue_kinds: np.ndarray | None = None  # for each cell, once the user has asked to see them
    class_map: ClassMap | None = None
    shift_map: ValueMap | None = None
    likelihood_map: ValueMap | None = None
    regions: list[RegionResult] = field(default_factory=list)
    selected: RegionResult | None = None
    marks: dict[tuple[int, int], int] = field(default_factory=dict)  # the user's true class, by cell
    adapted: LRUCache = field(default_factory=lambda: LRUCache(_KEPT_ADAPTED_MODELS))  # by what each was made from

    @classmethod
    def of(cls, slide: Slide, model: Model, runtime: Runtime, stride: int, tissue_only: bool) -> Analysis:
        from napari_ttt.data.slide_patches import grid_for
        from napari_ttt.shift.reference import profile_reference

        grid, reference = grid_for(slide, model.config, stride), profile_reference(model) if model.profile else None
        context = ContextSettings(Border.of(model))
        return cls(slide, model, runtime, stride, tissue_only, grid, reference, model.pixelcnn, context)

    @property
    def whole_slide(self) -> Region:
        return Region.box(0, 0, self.slide.width, self.slide.height)

    @property
    def notes(self) -> list[str]:
        """What a reader of any of its maps should know."""
        from napari_ttt.data.reading import missing_note

        class_map = self.class_map
        missing_in_region = len(self.selected.before.missing_boxes) if self.selected else 0
        notes = [missing_note(max(missing_in_region, class_map.missing_count if class_map else 0))]
        if class_map:
            notes += [ink_note(class_map.patches.inked_count), class_map.note]
        return [note for note in notes if note]

    @property
    def is_too_coarse(self) -> bool:
        from napari_ttt.data.slide_patches import is_too_coarse

        return is_too_coarse(self.slide, self.model.config)

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that make an API call match this analysis."""
        return {"stride": self.stride, "tissue_only": self.tissue_only, **self.runtime.options}

    @property
    def baseline(self) -> str:
        """What to call the map of the model as loaded."""
        methods = self.model.config.adapted_by
        return f"As saved ({', '.join(methods)})" if methods else "Unadapted"

    @property
    def cell_mm2(self) -> float:
        return self.grid.painted.cell_mm2(self.slide.require_mpp_xy())

    def take_over(self, old: Analysis) -> None:
        """Keep the regions and marks of an analysis that this one replaces. A region is not reopened twice."""
        origins = {each.origin for each in old.regions}
        self.regions[:] = [*old.regions, *(each for each in self.regions if each.origin not in origins)]
        self.selected, self.marks = next(reversed(self.regions), None), old.marks | self.marks
        for result in old.regions:  # they may have been measured from another reference
            result.shift = result.likelihood = None

    def show(self, result: RegionResult | None) -> None:
        for old in (each for each in self.regions[:-_KEPT_FILMSTRIPS] if each is not result):
            old.probe = None  # its filmstrip is most of a region's memory, and is soon made again
        self.selected = result

    def select(self, region: Region | None) -> SlidePatches:
        from napari_ttt.data.slide_patches import select_patches

        return select_patches(self.slide, self.model.config, region, self.stride, self.tissue_only)

    def require_reference(self) -> Reference:
        from napari_ttt.shift.reference import profile_reference

        return self.reference or profile_reference(self.model)

    def require_pixelcnn(self) -> PixelCNN:
        return self.pixelcnn or self.model.require_pixelcnn()

    def shift_of(self, result: RegionResult) -> Shift | None:
        """At the chosen layer, where the reference has it."""
        shift = result.shift
        return shift.at(self.shift_layer) if shift and self.shift_layer in shift.distances_by_layer else shift

    def value_map(self, measure: Measure) -> ValueMap | None:
        return self.shift_map if measure is Measure.SHIFT else self.likelihood_map

    def rival_for(self, result: RegionResult) -> Model | Attempt | None:
        """What the Context dock compares the model with."""
        versus = self.context.versus
        return (result.attempt if result.after else None) if isinstance(versus, str) else versus

    def sweepings(self, result: RegionResult) -> list[Sweeping]:
        """The model's and then its rival's, where they are for today's settings."""
        first, second, border = result.sweeping, result.versus, self.context.border
        if first is None or first.settings != border:
            return []
        return [first, second] if second and second.settings == (border, self.rival_for(result)) else [first]


@dataclass(frozen=True)
class Display:
    topic: str = "adapt"  # the dock whose results the region shows: "adapt", "shift" or "context"
    comparison: Comparison = Comparison.ADAPTED
    context_view: ContextView = ContextView.ONE
    context_sizes: tuple[int, ...] = (0,)  # indices, from the most context to the least
    curtain: float = 0.5  # the share of the region's width that is left of it
    measure: Measure | None = None  # to show in place of the classes
    shows_tissue: bool = False  # which patches were kept, in place of the classes
    probability_of: int | None = None  # a class to show the probability of, in place of all classes
    threshold: float = 0.5
    recoloured: bool = False  # show the tissue as a colour method hands it to the model


@dataclass(eq=False)
class Labelling:
    """A slide's annotations, and the class that each of their names stands for."""

    annotations: Annotations
    _mappings: dict[tuple[str, ...], dict[str, str | None]] = field(default_factory=dict)  # by a model's classes
    _truths: dict[tuple[RegionResult, bool], np.ndarray] = field(default_factory=dict)

    def mapping_for(self, classes: Sequence[str]) -> dict[str, str | None]:
        return self._mappings.get(tuple(classes), {})

    def match(self, classes: Sequence[str], mapping: dict[str, str | None]) -> None:
        self._mappings[tuple(classes)] = mapping
        self._truths.clear()

    def truth_of(self, result: RegionResult, by_patch: bool) -> np.ndarray:
        if (key := (result, by_patch)) not in self._truths:
            classes, boxes = result.before.classes, (result.before.patches if by_patch else result.before).boxes
            self._truths[key] = self.annotations.labels(boxes, classes, self.mapping_for(classes))
        return self._truths[key]


@dataclass
class State:
    slides: list[Slide] = field(default_factory=list)
    slide: Slide | None = None
    labellings: dict[Reader, Labelling] = field(default_factory=dict)  # a slide keeps its reader at any scale
    models: dict[str, Model] = field(default_factory=dict)  # by bundled name, folder or hub address
    facts: dict[str, dict[str, Any] | None] = field(default_factory=dict)  # what the user said of those
    model_source: str | None = None
    runtime: Runtime | None = None
    analysis: Analysis | None = None
    pending: Request | None = None  # outlined at once, while its first result is computed
    simulation: Simulation | None = None  # of the selected region
    click_cells: int = 8
    method: str = "auto"
    method_settings: dict[str, Any] = field(default_factory=dict)
    display: Display = field(default_factory=Display)
    message: str = ""
    is_error: bool = False

    @property
    def model(self) -> Model | None:
        return self.models.get(self.model_source or "")

    @property
    def result(self) -> RegionResult | None:
        return self.analysis.selected if self.analysis else None

    @property
    def labelling(self) -> Labelling | None:
        return self.labellings.get(self.slide.reader) if self.slide else None

    def truth_of(self, result: RegionResult, *, by_patch: bool = False) -> np.ndarray | None:
        return self.labelling.truth_of(result, by_patch) if self.labelling else None

    @property
    def model_sources(self) -> list[str]:
        return list(dict.fromkeys([*BUNDLED_MODELS, *self.models]))

    def model_name(self, source: str) -> str:
        return self.models[source].name if source in self.models else source

    def name_of(self, slide: Slide) -> str:
        """With whatever tells it from the other open slides."""
        namesakes = [each for each in self.slides if each.name == slide.name and each is not slide]
        notes = [f"in {slide.path.parent.name or '.'}"] if any(each.path != slide.path for each in namesakes) else []
        notes += (
            [f"{slide.mpp} µm/px"]
            if any(each.path == slide.path and each.mpp != slide.mpp for each in namesakes)
            else []
        )
        notes += ["sRGB"] if slide.icc else []
        return f"{slide.name} ({', '.join(notes)})" if notes else slide.name

    def listed(self, slide: Slide) -> Slide:
        """Opening a slide again brings back its results, and a typed µm/px."""
        copies = (old for old in reversed(self.slides) if _is_same_file(old, slide) and old.icc == slide.icc)
        return next((old for old in copies if slide.mpp_xy in (old.mpp_xy, None)), slide)

    def enlist(self, slide: Slide) -> Slide:
        slides = self.slides
        if slide not in slides and (slide := self.listed(slide)) not in slides:
            slides[:] = [*(old for old in slides if old.mpp or not _is_same_file(old, slide)), slide]
        return slide

    def amend(self, slide: Slide) -> None:
        """List and show it in the place of the one that has its pixels and scale."""
        old = self.enlist(slide)
        self.slides[self.slides.index(old)] = self.slide = slide

    def unopened_scenes(self) -> list[tuple[Slide, int]]:
        """Each with an open slide of its file."""
        opened = {(slide.path, slide.scene) for slide in self.slides}
        by_file = {slide.path: slide for slide in self.slides}
        scenes = ((slide, scene) for slide in by_file.values() for scene in range(1, slide.scene_count + 1))
        return [(slide, scene) for slide, scene in scenes if (slide.path, scene) not in opened]


def _is_same_file(first: Slide, second: Slide) -> bool:
    return first.path == second.path and first.fingerprint == second.fingerprint
