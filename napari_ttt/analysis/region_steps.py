"""The steps that answer a click: the region's map, its adaptation, its shift and its context."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_ttt.adaptation.api import adapt, configure
from napari_ttt.analysis.references import ReadReference, need_reference
from napari_ttt.analysis.slide_steps import MapClasses, SampleSlide
from napari_ttt.analysis.steps import Run, Step
from napari_ttt.analysis.work import Recipe, ReferenceChoice
from napari_ttt.context.border import Borders
from napari_ttt.context.sweep import ContextSweep, companion, run_sweep
from napari_ttt.data.patches import Patches
from napari_ttt.data.recoloured import Recoloured
from napari_ttt.errors import Error
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.patch_map import MapFiller, PatchMap
from napari_ttt.inference.prediction import provenance_of
from napari_ttt.models.colour import ColourTransform
from napari_ttt.models.history import Report
from napari_ttt.models.identity import ModelIdentity
from napari_ttt.models.model import Model
from napari_ttt.models.reference import FeatureSample
from napari_ttt.progress import counted
from napari_ttt.shift.likelihood import Likelihood, likelihood_of, recoloured_for, with_reference
from napari_ttt.shift.measure import Shift, compare
from napari_ttt.shift.sampling import FeatureSampler, sample_features, sample_of
from napari_ttt.slides.region import Region


def recipe_for(method: str, settings: Mapping[str, Any], region: Region | None, seed: int = 0) -> Recipe:
    """With the settings checked, and with no region where the method looks at the whole slide anyway."""
    configured = configure(method, dict(settings))
    paths = {name: value for name, value in configured if isinstance(value, Path) and value != Path()}
    files = {name: str(path.expanduser().absolute()) for name, path in paths.items()}
    return Recipe.of(method, configured.model_dump(), None if configured.looks_at_slide else region, seed, files)


def usable_settings(recipe: Recipe) -> dict[str, Any]:
    """With each file's path in the place of its description, where the file there is still the same."""
    from_files = {name for name, value in configure(recipe.method, {}) if isinstance(value, Path)}
    settings = {name: value for name, value in recipe.settings.items() if name not in from_files} | recipe.files
    found = recipe_for(recipe.method, settings, recipe.region).settings
    for name in from_files:
        if found[name] != recipe.settings.get(name):
            raise Error(
                f"This was made with the {name} {recipe.settings.get(name)}, which cannot be found: "
                f"choose {recipe.method}, give that folder under Settings, and press Adapt."
            )
    return settings


@dataclass(frozen=True)
class AdaptModel(Step[Model]):
    recipe: Recipe

    most_held = 2

    def run(self, run: Run) -> Model:
        basis = self.basis
        recipe = self.recipe
        return adapt(
            basis.slide,
            run.model,
            recipe.region,
            recipe.method,
            recipe.seed,
            stride=basis.stride,
            tissue_only=basis.tissue_only,
            progress=run.progress,
            **run.runtime.options,
            **usable_settings(recipe),
        )


@dataclass(frozen=True)
class RegionStep(Step):
    region: Region


@dataclass(frozen=True)
class Classify(RegionStep, Step[PatchMap]):
    def run(self, run: Run) -> PatchMap:
        # Stored results bring their own patches, which are not always those that would count as tissue today.
        start = run.begun(self)
        if self.region == self.basis.whole_slide:
            whole = run.need(MapClasses(self.basis))
            if start is None or np.array_equal(start.patches.cells, whole.patches.cells):
                return whole
        start = start or PatchMap.blank_class_map(self.basis.select(self.region), run.model.classes)
        return _classify(run, run.model, start, SampleFeatures(self.basis, self.region))


@dataclass(frozen=True)
class SampleFeatures(RegionStep, Step[FeatureSample]):
    recipe: Recipe | None = None  # None is the model as loaded

    def run(self, run: Run) -> FeatureSample:
        model = run.need(AdaptModel(self.basis, self.recipe)) if self.recipe else run.model
        before = run.need(Classify(self.basis, self.region))
        if self.recipe is None and before is run.begun(MapClasses(self.basis)):
            return run.need(SampleSlide(self.basis))
        return sample_features(sample_of(before.patches), model, run.runtime, run.progress)[0]


@dataclass(frozen=True, eq=False)
class Adaptation:
    """One adaptation, as seen on one region."""

    report: Report
    after: PatchMap  # the unadapted map, where it declined
    colour: ColourTransform | None = field(default=None, compare=False, repr=False)  # it is not saved

    @property
    def nbytes(self) -> int:
        return self.after.nbytes


@dataclass(frozen=True)
class Adapt(RegionStep, Step[Adaptation]):
    recipe: Recipe

    def run(self, run: Run) -> Adaptation:
        before = run.need(Classify(self.basis, self.region))
        adapted = run.need(AdaptModel(self.basis, self.recipe))
        assert adapted.report is not None
        if adapted.report.declined:
            return Adaptation(adapted.report, before)
        blank = PatchMap.blank_class_map(before.patches, before.classes)
        after = _classify(run, adapted, blank, SampleFeatures(self.basis, self.region, self.recipe))
        return Adaptation(adapted.report, replace(after, missing_boxes=before.missing_boxes), adapted.colour)


def _classify(run: Run, model: Model, blank: PatchMap, features: SampleFeatures) -> PatchMap:
    """The features come from the same pass."""
    patches = blank.patches
    filler = MapFiller(blank)
    sampler = FeatureSampler(patches)
    chunks = engine_for(model.network, run.runtime).stream(patches, model.network.layers)
    for indices, outputs in counted(chunks, run.progress, "Classifying", len(patches)):
        filler.add(indices, outputs.by_cell)
        sampler.add(indices, outputs)
    found = filler.finish(provenance_of(model, run.runtime))
    run.keep(features, sampler.finish())
    return found


@dataclass(frozen=True)
class MeasureShift(RegionStep, Step[Shift]):
    reference: ReferenceChoice | None

    def run(self, run: Run) -> Shift:
        reference = need_reference(run, self.basis, self.reference)
        return compare(run.need(SampleFeatures(self.basis, self.region)), reference, run.model)


@dataclass(frozen=True)
class MeasureLikelihood(RegionStep, Step[Likelihood]):
    reference: ReferenceChoice | None
    recipe: Recipe | None = None  # of the tissue as this adaptation recolours it

    def run(self, run: Run) -> Likelihood:
        reference = run.need(ReadReference(self.basis, self.reference)) if self.reference else None
        pixelcnn = with_reference(run.model.require_pixelcnn(), reference)
        patches: Patches = run.need(Classify(self.basis, self.region)).patches
        if self.recipe:
            patches = Recoloured.by(run.need(Adapt(self.basis, self.region, self.recipe)).colour, patches)
        else:
            patches = recoloured_for(run.model, patches)
        return likelihood_of(patches, pixelcnn, run.runtime, run.progress)


@dataclass(frozen=True)
class Sweep(RegionStep, Step[ContextSweep]):
    borders: Borders  # of the model as loaded
    most_patches: int | None = None  # None is all of them
    rival: Recipe | ModelIdentity | None = None  # to sweep in that model's place

    def run(self, run: Run) -> ContextSweep:
        model = self._model(run)
        start = run.begun(self)
        if start is None:
            patches = run.need(Classify(self.basis, self.region)).patches
            if self.most_patches:
                patches = patches.subset(patches.sample_indices(self.most_patches, seed=0))
            start = ContextSweep.blank(patches, self.basis.model, self.borders)
            if self.rival:
                start = companion(start, model)
        return run_sweep(start, model, run.runtime, run.progress, keep=partial(run.keep, self))

    def _model(self, run: Run) -> Model:
        if self.rival is None:
            return run.model
        if isinstance(self.rival, Recipe):
            return run.need(AdaptModel(self.basis, self.rival))
        if run.rival is None or run.rival.fingerprint != self.rival.fingerprint:
            raise Error(f"{self.rival.name} is not loaded: choose it again under Compare with.")
        return run.rival
