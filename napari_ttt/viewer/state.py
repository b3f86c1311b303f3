"""Everything that the canvas and the docks show. It never changes: the workspace puts another in its place."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from napari_ttt.analysis.choices import Part
from napari_ttt.sample_data import BUNDLED_MODELS
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide
from napari_ttt.slides.tissue import ink_note

if TYPE_CHECKING:
    from napari_ttt.analysis.analysis import Analysis
    from napari_ttt.analysis.close_ups import Simulate, Simulation
    from napari_ttt.analysis.region import RegionAnalysis
    from napari_ttt.analysis.steps import Step
    from napari_ttt.analysis.work import Recipe
    from napari_ttt.context.sweep import ContextSweep
    from napari_ttt.inference.runtime import Runtime
    from napari_ttt.models.model import Model


class Topic(Enum):
    """The dock whose results the region shows."""

    ADAPT = "Adapt"
    SHIFT = "Shift"
    CONTEXT = "Context"


class Comparison(Enum):
    ADAPTED = "Adapted"
    UNADAPTED = "Unadapted"
    CURTAIN = "Curtain"
    SIDE_BY_SIDE = "Side by side"
    CHANGED = "Changed"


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


class Lane(Enum):
    """Each runs one job at a time. The status line shows the first that is running."""

    MODEL = auto()
    RIVAL = auto()
    RESULTS = auto()
    ANNOTATIONS = auto()
    REFERENCE = auto()
    WHAT_IF = auto()
    REGION = auto()
    TISSUE = auto()
    FILMSTRIP = auto()
    SCORE = auto()
    MAP = auto()


@dataclass(frozen=True)
class Display:
    topic: Topic = Topic.ADAPT
    comparison: Comparison = Comparison.ADAPTED
    context_view: ContextView = ContextView.ONE
    context_sizes: tuple[int, ...] = (0,)  # indices, from the most context to the least
    curtain: float = 0.5  # the share of the region's width that is left of it
    score: str | None = None  # the column to show in place of the classes
    shows_tissue: bool = False  # which patches were kept, in place of the classes
    probability_of: int | None = None  # a class to show the probability of, in place of all classes
    threshold: float = 0.5
    recoloured: bool = False  # show the tissue as a colour method hands it to the model


class KnownModel(NamedTuple):
    """One that has been loaded, and can be again."""

    name: str
    fingerprint: str
    profile_fingerprint: str
    facts: dict[str, Any] | None  # what the user said of it


class NewRegion(NamedTuple):
    """One that is not classified yet. It is dropped if that fails, or if another click replaces it."""

    region: Region
    selected_before: Region | None
    recipe_before: Recipe | None  # an adaptation of that one, which this click interrupted


@dataclass(frozen=True, eq=False)
class State:
    slides: tuple[Slide, ...] = ()
    slide: Slide | None = None
    known_models: Mapping[str, KnownModel] = field(default_factory=dict)  # by bundled name, folder or hub address
    model_source: str | None = None
    model: Model | None = None
    rival: Model | None = None  # the Context dock's second model
    runtime: Runtime | None = None
    analysis: Analysis | None = None
    put_away: Mapping[str, Analysis] = field(default_factory=dict)  # of other slides, by fingerprint, latest last

    new_region: NewRegion | None = None
    recipe: Recipe | None = None  # an adaptation of the selected region that is asked for, and not made yet
    what_if: tuple[str, float] | None = None  # a shift to simulate, and its severity
    last_simulation: Simulation | None = None  # it stays on show while the next is computed
    failures: Mapping[Step, str] = field(default_factory=dict)
    stopped: frozenset[Lane] = frozenset()  # by Cancel

    click_cells: int = 8
    method: str = "auto"
    method_settings: Mapping[str, Any] = field(default_factory=dict)
    display: Display = field(default_factory=Display)
    message: str = ""
    is_error: bool = False
    saving_problem: str = ""

    @cached_property
    def region(self) -> RegionAnalysis | None:
        """The selected one."""
        return self.analysis.region if self.analysis else None

    @property
    def result(self) -> RegionAnalysis | None:
        """The selected region, once it is classified."""
        return self.region if self.region and self.region.before else None

    @cached_property
    def region_steps(self) -> dict[Part, Step]:
        if not (self.region and self.model):
            return {}
        steps = self.region.steps(self.model, self.recipe)
        if not self.region.sweeps_every_patch:  # a sample of its patches would make no map
            return {part: step for part, step in steps.items() if part not in (Part.SWEEP, Part.RIVAL_SWEEP)}
        return steps

    def failure_of(self, part: Part) -> str:
        return self.failures.get(self.region_steps[part], "") if part in self.region_steps else ""

    def lacks(self, step: Step) -> bool:
        """Whether it has yet to be computed, and has not failed."""
        return self.analysis is not None and self.analysis.complete(step) is None and step not in self.failures

    @property
    def sweeps(self) -> list[ContextSweep]:
        """Of all the selected region's patches: the model's, and then its rival's."""
        return self.result.sweeps if self.result and self.result.sweeps_every_patch else []

    @property
    def simulation_step(self) -> Simulate | None:
        return self.result.simulation_step(*self.what_if) if self.result and self.what_if else None

    @property
    def simulation(self) -> Simulation | None:
        return self.last_simulation if self.what_if else None

    @property
    def baseline(self) -> str:
        """What to call the map of the model as loaded."""
        methods = self.model.config.adapted_by if self.model else ()
        return f"As saved ({', '.join(methods)})" if methods else "Unadapted"

    @property
    def notes(self) -> list[str]:
        """What a reader of any of the maps should know."""
        whole = self.analysis.class_map if self.analysis else None
        maps = [each for each in (whole, self.result and self.result.before) if each]
        notes = [max(maps, key=lambda each: len(each.missing_boxes)).missing_note] if maps else []
        if whole:
            notes += [ink_note(whole.inked_count), whole.constant_note]
        return [note for note in notes if note]

    @property
    def model_sources(self) -> list[str]:
        return list(dict.fromkeys([*BUNDLED_MODELS, *self.known_models]))

    def model_name(self, source: str) -> str:
        return self.known_models[source].name if source in self.known_models else source

    def name_of(self, slide: Slide) -> str:
        """With whatever tells it from the other open slides."""
        namesakes = [each for each in self.slides if each.name == slide.name and each is not slide]
        notes = []
        if any(each.path != slide.path for each in namesakes):
            notes.append(f"in {slide.path.parent.name or '.'}")
        if any(each.path == slide.path and each.mpp != slide.mpp for each in namesakes):
            notes.append(f"{slide.mpp} µm/px")
        if slide.icc:
            notes.append("sRGB")
        return f"{slide.name} ({', '.join(notes)})" if notes else slide.name

    def unopened_scenes(self) -> list[tuple[Slide, int]]:
        """Each with an open slide of its file."""
        opened = {(slide.path, slide.scene) for slide in self.slides}
        by_file = {slide.path: slide for slide in self.slides}
        scenes = ((slide, scene) for slide in by_file.values() for scene in range(1, slide.scene_count + 1))
        return [(slide, scene) for slide, scene in scenes if (slide.path, scene) not in opened]
