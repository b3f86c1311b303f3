"""What is known of one region, as plain data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from napari_ttt.adaptation.method import Method
    from napari_ttt.context.stability import Stability
    from napari_ttt.context.sweep import ContextSweep
    from napari_ttt.inference.prediction import Prediction
    from napari_ttt.models.colour import ColourTransform
    from napari_ttt.models.model import Model, Report
    from napari_ttt.models.reference import FeatureSample
    from napari_ttt.shift.likelihood import Likelihood
    from napari_ttt.shift.measure import Shift
    from napari_ttt.slides.region import Region

# A sweep costs 33 maps, so a larger region waits to be asked.
_UNASKED_SWEEP_PATCHES = 256


@dataclass(frozen=True)
class Recipe:
    """Enough to make an adapted model again, so that results need not hold on to one."""

    method: str
    settings: dict[str, Any]
    region: Region | None
    seed: int = 0

    @property
    def key(self) -> RecipeKey:
        """Equal for recipes that make the same model."""
        from napari_ttt.adaptation.api import configure

        method = configure(self.method, self.settings)
        return RecipeKey(method, None if method.looks_at_slide else self.region, self.seed)


class RecipeKey(NamedTuple):
    method: Method
    region: Region | None
    seed: int


class Request(NamedTuple):
    """A region that the user asked for, and that has no result yet."""

    region: Region
    point: Sequence[float]
    recipe: Recipe


@dataclass(eq=False)
class Attempt:
    """One adaptation, as seen on one region."""

    recipe: Recipe
    report: Report
    after: Prediction
    seen: FeatureSample | None  # None where it declined, or was read from a file
    colour: ColourTransform | None
    changed: np.ndarray  # indices into the region's patches, shuffled so that the first few are a fair sample
    thumbnails: np.ndarray  # (n, side, side, 3), of the first of those
    reviewed: int = 0  # how far into them the user has marked
    likelihood: Likelihood | None = None  # of the recoloured tissue

    @property
    def lacks_likelihood(self) -> bool:
        return bool(self.colour and self.seen and not self.likelihood)


class Border(NamedTuple):
    centre: int
    fill: str

    @classmethod
    def of(cls, model: Model, centre: int | None = None, fill: str = "black") -> Border:
        from napari_ttt.context.border import Borders

        return cls(Borders.of(model.config, centre, fill).centre_px, fill)


@dataclass(frozen=True, eq=False)
class Probe:
    """The clicked patch at every context size."""

    index: int
    settings: Border
    sweep: ContextSweep
    frames: np.ndarray


@dataclass(eq=False)
class Sweeping:
    """A sweep that may still be filling in."""

    settings: object  # what it was made from
    sweep: ContextSweep
    stability: Stability | None = None  # as last counted
    swinging: tuple[np.ndarray, np.ndarray] | None = None  # the patches that swing most, and their thumbnails

    @property
    def is_finished(self) -> bool:
        return self.swinging is not None

    def finish(self, stability: Stability, swinging: np.ndarray, thumbnails: np.ndarray) -> None:
        self.stability, self.swinging = stability, (swinging, thumbnails)


@dataclass(frozen=True, eq=False)
class Simulation:
    """The region under a simulated shift. It is never exported."""

    name: str
    severity: float
    prediction: Prediction
    shift: Shift | None
    likelihood: Likelihood | None
    picture: np.ndarray  # RGBA, of the cells from `first_cell` on
    first_cell: np.ndarray
    cell_px: int  # of the picture


@dataclass(eq=False)
class RegionResult:
    region: Region
    before: Prediction
    seen: FeatureSample | None  # None where the map was read from a file
    focus: int  # the clicked patch, as an index into the region's patches
    attempts: list[Attempt] = field(default_factory=list)  # oldest first
    attempt: Attempt | None = None  # the one on show
    was_adapted: bool = False  # stays true after Undo, so that nothing adapts it again unasked
    shift: Shift | None = None
    likelihood: Likelihood | None = None
    probe: Probe | None = None
    was_sweep_asked: bool = False
    sweeping: Sweeping | None = None
    versus: Sweeping | None = None
    origin: tuple[Path, int] | None = None  # its folder and its place there, where it was reopened
    errors: dict[str, str] = field(default_factory=dict)  # by part

    @property
    def after(self) -> Prediction | None:
        return self.attempt.after if self.attempt and not self.attempt.report.declined else None

    @property
    def report(self) -> Report | None:
        return self.attempt.report if self.attempt else None

    @property
    def wants_sweep(self) -> bool:
        return self.was_sweep_asked or len(self.before.patches) <= _UNASKED_SWEEP_PATCHES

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
