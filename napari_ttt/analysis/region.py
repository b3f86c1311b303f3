"""What an analysis knows of one region, and the steps that would complete it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from napari_ttt.analysis.choices import Part
from napari_ttt.analysis.close_ups import FilmPatch, Filmstrip, PictureChanges, PictureSwings, Simulate, Thumbnails
from napari_ttt.analysis.gain import Review
from napari_ttt.analysis.region_steps import (
    Adapt,
    Adaptation,
    Classify,
    MeasureLikelihood,
    MeasureShift,
    SampleFeatures,
    Sweep,
)
from napari_ttt.analysis.steps import Step
from napari_ttt.analysis.work import Recipe, Selection, Trials
from napari_ttt.context.sweep import ContextSweep
from napari_ttt.data.slide_patches import SlidePatches
from napari_ttt.inference.patch_map import PatchMap
from napari_ttt.models.history import Report
from napari_ttt.models.model import Model
from napari_ttt.models.reference import FeatureSample
from napari_ttt.shift.likelihood import Likelihood
from napari_ttt.shift.measure import Shift
from napari_ttt.slides.annotations.shapes import Annotations
from napari_ttt.slides.region import Region

if TYPE_CHECKING:
    from napari_ttt.analysis.analysis import Analysis

# A sweep costs 33 maps, so a larger region is swept only in part, or once the user asks.
_UNASKED_SWEEP_PATCHES = 256
SAMPLED_SWEEP_PATCHES = 128


@dataclass(frozen=True, eq=False)
class RegionAnalysis:
    """One region's results. Each is None until it has been computed.

    Attributes
    ----------
    region : Region
    before, after : PatchMap
        The class maps. `after` is also None where the method declined.
    report : Report
        What the adaptation did. `adaptations` has every one that was tried, with `.report` and `.after`.
    shift : Shift
    likelihood : Likelihood
    sweep : ContextSweep
    """

    analysis: Analysis
    selection: Selection

    def __repr__(self) -> str:
        return f"RegionAnalysis({self.region.bounds})"

    @property
    def region(self) -> Region:
        return self.selection.region

    @cached_property
    def before(self) -> PatchMap | None:
        return self.analysis.complete(Classify(self.analysis.basis, self.region))

    @property
    def class_map(self) -> PatchMap:
        """`before`, of a region that is known to have been classified."""
        assert self.before is not None
        return self.before

    @property
    def was_tried(self) -> bool:
        """It stays true after every adaptation is undone, so that none is made again unasked."""
        return self.analysis.work.trials_of(self.analysis.basis.digest, self.region) is not None

    @property
    def trials(self) -> Trials:
        return self.analysis.work.trials_of(self.analysis.basis.digest, self.region) or Trials()

    def adaptation_by(self, recipe: Recipe | None) -> Adaptation | None:
        return self.analysis.get(Adapt(self.analysis.basis, self.region, recipe)) if recipe else None

    @property
    def adaptation(self) -> Adaptation | None:
        """The one on show."""
        return self.adaptation_by(self.trials.shown)

    @property
    def adaptations(self) -> list[Adaptation]:
        return [*filter(None, (self.adaptation_by(attempt.recipe) for attempt in self.trials.attempts))]

    @property
    def report(self) -> Report | None:
        return self.adaptation.report if self.adaptation else None

    @property
    def after(self) -> PatchMap | None:
        adaptation = self.adaptation
        return adaptation.after if adaptation and not adaptation.report.declined else None

    def review_of(self, recipe: Recipe | None) -> Review | None:
        """What the marks say of an adaptation."""
        adaptation = self.adaptation_by(recipe)
        attempt = recipe and self.trials.attempt_of(recipe)
        if not (self.before and adaptation and attempt):
            return None
        return Review.of(self.before, adaptation.after, self.analysis.marks, attempt.reviewed)

    @property
    def shift(self) -> Shift | None:
        """At the chosen layer, where the reference has it."""
        shift = self.analysis.get(MeasureShift(self.analysis.basis, self.region, self.analysis.work.reference))
        layer = self.analysis.choices.layer
        return shift.at(layer) if shift and layer and layer in shift.distances_by_layer else shift

    @property
    def likelihood(self) -> Likelihood | None:
        return self.likelihood_by(None)

    def likelihood_by(self, recipe: Recipe | None) -> Likelihood | None:
        return self.analysis.get(
            MeasureLikelihood(self.analysis.basis, self.region, self.analysis.work.reference, recipe)
        )

    def features_by(self, recipe: Recipe | None) -> FeatureSample | None:
        return self.analysis.get(SampleFeatures(self.analysis.basis, self.region, recipe))

    @property
    def scores(self) -> PatchMap | None:
        """Of the region alone, as the shift command maps them."""
        return self.analysis.scores_in(self.region)

    @property
    def sweeps_every_patch(self) -> bool:
        if self.trials.sweeps_every_patch:
            return True
        return self.before is not None and len(self.before.patches) <= _UNASKED_SWEEP_PATCHES

    @property
    def sweep_steps(self) -> list[Sweep]:
        """The model's, and then its rival's."""
        analysis = self.analysis
        first = Sweep(
            analysis.basis, self.region, analysis.borders, None if self.sweeps_every_patch else SAMPLED_SWEEP_PATCHES
        )
        versus = analysis.choices.versus
        rival = (self.trials.shown if self.after else None) if isinstance(versus, str) else versus
        return [first, replace(first, rival=rival)] if rival else [first]

    @property
    def sweeps(self) -> list[ContextSweep]:
        """The model's and then its rival's, finished or not."""
        found = [self.analysis.get(step) for step in self.sweep_steps]
        return [*filter(None, found)] if found[0] else []

    @property
    def sweep(self) -> ContextSweep | None:
        return next(iter(self.sweeps), None)

    @cached_property
    def focus(self) -> int:
        """The index of the patch nearest to the clicked point."""
        patches = self.class_map.patches
        index = self.class_map.patch_at(*self.selection.focus)
        if index is not None:
            return index
        return int(np.linalg.norm(patches.grid.centres(patches.cells) - self.selection.focus, axis=1).argmin())

    @property
    def filmstrip(self) -> Filmstrip | None:
        return self.analysis.get(FilmPatch(self.analysis.basis, self.region, self.focus, self.analysis.borders))

    @property
    def gallery(self) -> Thumbnails | None:
        recipe = self.trials.shown
        return self.analysis.get(PictureChanges(self.analysis.basis, self.region, recipe)) if recipe else None

    @property
    def swings(self) -> Thumbnails | None:
        return self.analysis.get(PictureSwings(self.analysis.basis, self.region, self.analysis.borders))

    @property
    def truth(self) -> np.ndarray | None:
        """The annotations' class for each row of the class map, or −1."""
        return self._truth_of(self.before) if self.before else None

    @property
    def sweep_truth(self) -> np.ndarray | None:
        patches = self.sweep.patches if self.sweep else None
        return self._truth_of(patches) if isinstance(patches, SlidePatches) else None

    def _truth_of(self, located: PatchMap | SlidePatches) -> np.ndarray | None:
        work = self.analysis.work
        if work.annotations is None:
            return None
        classes = tuple(self.analysis.classes)
        return _labels(work.annotations, located, classes, tuple(work.class_map_for(classes).items()))

    def steps(self, model: Model, recipe: Recipe | None = None) -> dict[Part, Step]:
        """Those that can be named so far, since some depend on the results of others.

        `recipe` is an adaptation to make in the place of the one on show.
        """
        basis = self.analysis.basis
        reference = self.analysis.work.reference
        region = self.region
        recipe = recipe or self.trials.shown
        steps: dict[Part, Step] = {
            Part.CLASSES: Classify(basis, region),
            Part.SHIFT: MeasureShift(basis, region, reference),
        }
        if recipe:
            steps[Part.ADAPTATION] = Adapt(basis, region, recipe)
        adaptation = self.adaptation_by(recipe)
        if recipe and adaptation:
            steps[Part.GALLERY] = PictureChanges(basis, region, recipe)
        if model.pixelcnn:
            steps[Part.LIKELIHOOD] = MeasureLikelihood(basis, region, reference)
            if adaptation and adaptation.colour:
                steps[Part.RECOLOURED_LIKELIHOOD] = MeasureLikelihood(basis, region, reference, recipe)
        if self.before:
            steps[Part.FILMSTRIP] = FilmPatch(basis, region, self.focus, self.analysis.borders)
            steps |= dict(zip((Part.SWEEP, Part.RIVAL_SWEEP), self.sweep_steps, strict=False))
            if self.sweeps_every_patch and self.sweep and self.sweep.is_complete:
                steps[Part.SWINGS] = PictureSwings(basis, region, self.analysis.borders)
        return steps

    def simulation_step(self, name: str, severity: float) -> Simulate:
        return Simulate(self.analysis.basis, self.region, name, severity, self.analysis.work.reference)


@lru_cache(maxsize=4)  # the viewer asks at every redraw
def _labels(
    annotations: Annotations, located: PatchMap | SlidePatches, classes: tuple[str, ...], class_map: tuple
) -> np.ndarray:
    return annotations.labels(located.boxes, classes, dict(class_map))
