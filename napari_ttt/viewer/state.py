"""Everything that the canvas and the docks show, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from napari_ttt.context.sweep import ContextSweep
    from napari_ttt.inference.patches import SlidePatches
    from napari_ttt.inference.prediction import Prediction
    from napari_ttt.inference.runtime import Runtime
    from napari_ttt.models.colour import ColourMap
    from napari_ttt.models.model import Model, Report
    from napari_ttt.shift.measure import Shift
    from napari_ttt.slides.grid import Grid
    from napari_ttt.slides.region import Region
    from napari_ttt.slides.slide import Slide


class Comparison(Enum):
    ADAPTED = "Adapted"
    UNADAPTED = "Unadapted"
    CURTAIN = "Curtain"
    SIDE_BY_SIDE = "Side by side"
    CHANGED = "Changed"


class ClassMap:
    """The whole slide's probabilities on the grid, filled in as they come."""

    def __init__(self, patches: SlidePatches, class_count: int) -> None:
        self.patches = patches
        shape = (patches.grid.rows, patches.grid.columns)
        self.probabilities = np.zeros((*shape, class_count), np.float32)
        self.labels = np.full(shape, -1, np.int16)  # -1 is glass, or not reached yet
        self.counts = np.zeros(class_count, int)

    @property
    def is_complete(self) -> bool:
        return self.counts.sum() == len(self.patches)

    def as_prediction(self, classes: list[str]) -> Prediction:
        from napari_ttt.inference.prediction import Prediction

        return Prediction(self.patches, classes, self.probabilities[tuple(self.patches.cells.T)])

    def has(self, index: int) -> bool:
        return self.labels[tuple(self.patches.cells[index])] >= 0

    def add(self, indices: np.ndarray, probabilities: np.ndarray) -> None:
        cells = tuple(self.patches.cells[indices].T)
        self.probabilities[cells] = probabilities
        self.labels[cells] = labels = probabilities.argmax(1)
        self.counts += np.bincount(labels, minlength=len(self.counts))


@dataclass(frozen=True)
class Recipe:
    """Enough to make an adapted model again, so that results need not hold on to one."""

    method: str
    settings: dict[str, Any]
    region: Region | None


@dataclass(eq=False)
class Attempt:
    """One adaptation, as seen on one region."""

    recipe: Recipe
    report: Report
    after: Prediction
    colour: ColourMap | None
    changed: np.ndarray  # indices into the region's patches, shuffled so that the first few are a fair sample
    thumbnails: np.ndarray  # (n, side, side, 3), of the first of those
    reviewed: int = 0  # how far into them the user has marked


@dataclass(eq=False)
class RegionResult:
    region: Region
    before: Prediction
    focus: int  # the clicked patch, as an index into the region's patches
    attempts: list[Attempt] = field(default_factory=list)  # oldest first
    attempt: Attempt | None = None  # the one on show
    was_adapted: bool = False  # stays true after Undo, so that nothing adapts it again unasked
    shift: Shift | None = None
    sweep: ContextSweep | None = None
    errors: dict[str, str] = field(default_factory=dict)  # by part: "adapt", "shift" or "context"

    @property
    def after(self) -> Prediction | None:
        return self.attempt.after if self.attempt and not self.attempt.report.declined else None

    @property
    def report(self) -> Report | None:
        return self.attempt.report if self.attempt else None

    def add(self, attempt: Attempt) -> None:
        made_by = (attempt.report.method, attempt.report.settings, attempt.recipe.region)
        others = (
            each for each in self.attempts if (each.report.method, each.report.settings, each.recipe.region) != made_by
        )
        self.attempts, self.attempt, self.was_adapted = [*others, attempt], attempt, True

    def undo(self) -> None:
        self.attempts = [each for each in self.attempts if each is not self.attempt]
        self.attempt = self.attempts[-1] if self.attempts else None

    def cell_of(self, index: int) -> tuple[int, int]:
        return tuple(self.before.patches.cells[index].tolist())

    def index_of(self, cell: tuple[int, int]) -> int | None:
        matches = np.flatnonzero((self.before.patches.cells == cell).all(1))
        return int(matches[0]) if len(matches) else None


@dataclass(eq=False)
class Analysis:
    """One slide under one model and grid. Results live here, so they cannot show against any other."""

    slide: Slide
    model: Model
    runtime: Runtime
    stride: int
    tissue_only: bool
    grid: Grid
    class_map: ClassMap | None = None
    regions: list[RegionResult] = field(default_factory=list)
    selected: RegionResult | None = None
    marks: dict[tuple[int, int], int] = field(default_factory=dict)  # the user's true class, by cell
    last_adapted: tuple[object, Model] | None = None  # with what it was made from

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
        return self.grid.cell_mm2(self.slide.require_mpp())


@dataclass
class Display:
    comparison: Comparison = Comparison.ADAPTED
    context_index: int | None = None  # a context size to show in place of the comparison
    curtain: float = 0.5  # the share of the region's width, from the left, that is unadapted
    probability_of: int | None = None  # a class to show the probability of, in place of all classes
    threshold: float = 0.5
    recoloured: bool = False  # show the tissue as a colour method hands it to the model


@dataclass
class State:
    slides: list[Slide] = field(default_factory=list)
    slide: Slide | None = None
    models: dict[str, Model] = field(default_factory=dict)  # by bundled name, folder or hub address
    model_source: str | None = None
    runtime: Runtime | None = None
    analysis: Analysis | None = None
    pending_region: Region | None = None  # outlined at once, while its first result is computed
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
