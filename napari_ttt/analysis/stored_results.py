"""Putting each stored result under the step that made it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from napari_ttt.adaptation.api import configure
from napari_ttt.analysis.analysis import Analysis
from napari_ttt.analysis.choices import ADAPTED
from napari_ttt.analysis.first_release import infer_rival
from napari_ttt.analysis.mark_files import read_marks
from napari_ttt.analysis.records import (
    ANALYSIS_FILE,
    EVIDENCE_FILE,
    REFERENCE_FILE,
    ModelRecord,
    RunRecord,
    damaged,
)
from napari_ttt.analysis.references import decode_reference, sample_from
from napari_ttt.analysis.region import RegionAnalysis
from napari_ttt.analysis.region_steps import (
    Adapt,
    Adaptation,
    Classify,
    MeasureLikelihood,
    MeasureShift,
    SampleFeatures,
    Sweep,
)
from napari_ttt.analysis.scores import SCORES
from napari_ttt.analysis.steps import Step
from napari_ttt.analysis.stored_tables import (
    patches_at,
    read_class_map,
    read_numbers,
    read_score_maps,
    read_sweep,
    read_sweep_cells,
)
from napari_ttt.analysis.work import Recipe, ReferenceChoice, Selection
from napari_ttt.context.border import Borders
from napari_ttt.context.sweep import ContextSweep
from napari_ttt.data.slide_patches import SlidePatches
from napari_ttt.errors import Error
from napari_ttt.inference.patch_map import PatchMap
from napari_ttt.models.identity import ModelIdentity
from napari_ttt.models.reference import PROFILE_NAME, Reference
from napari_ttt.shift.likelihood import Likelihood
from napari_ttt.shift.measure import Shift
from napari_ttt.slides.region import Region


class StoredResults:
    """Adds the records of one model and grid to `analysis`.

    A folder with no work of its own, such as a command's, gets the regions and settings that its records show.
    """

    def __init__(self, analysis: Analysis, records: Mapping[Path, RunRecord], *, has_own_work: bool) -> None:
        self.analysis = analysis
        self.notes: list[str] = []
        self._basis = analysis.basis
        self._has_own_work = has_own_work
        self._has_reference = has_own_work or analysis.work.reference is not None
        self._reference: Reference | None = None
        readers = {
            ANALYSIS_FILE: self._add_choices,
            "run.json": self._add_class_map,
            "marks.json": self._add_marks,
            "shift.json": self._add_shift,
            "shift-map.json": self._add_scores,
            "context.json": self._add_sweeps,
            "report.json": lambda path, record: self._region_of(record),
        }
        for name, add in readers.items():  # in this order, since each may build on those before it
            for path, record in records.items():
                if path.name == name:
                    add(path, record)
        if not has_own_work:
            self._find_reviewed()

    def _put(self, step: Step, result: Any) -> None:
        self.analysis = replace(self.analysis, results={**self.analysis.results, step: result})

    def _region_of(self, record: RunRecord) -> RegionAnalysis:
        region = record.region or self._basis.whole_slide
        selection = self.analysis.work.regions.get(region.digest) or Selection.of(region)
        self.analysis = self.analysis.selecting(selection)
        if not self._has_own_work:
            self.analysis = self.analysis.with_trials(region, self.analysis.region_of(selection).trials)
        whole = self.analysis.complete(self.analysis.class_map_step)
        if record.region is None and whole and self.analysis.get(Classify(self._basis, region)) is None:
            self._put(Classify(self._basis, region), whole)
        return self.analysis.region_of(selection)

    def _patches_of(self, region: Region) -> SlidePatches | None:
        class_map = self.analysis.get(Classify(self._basis, region))
        return class_map.patches if class_map else None

    def _expect(self, region: Region, patches: SlidePatches) -> None:
        """The region's unadapted map is lacking, and is to be made of these patches."""
        self._put(Classify(self._basis, region), PatchMap.blank_class_map(patches, self.analysis.classes))

    def _add_choices(self, path: Path, record: RunRecord) -> None:
        if record.choices is None:
            raise damaged(path, "it lacks its choices")
        choices = dict(record.choices)
        if isinstance(record.choices.versus, ModelRecord):
            choices["versus"] = _identity(path, record.choices.versus)
        self.analysis = self.analysis.with_choices(**choices)
        self.analysis.borders  # noqa: B018  (says so if they cannot be used)
        if path.with_name(REFERENCE_FILE).exists():
            self._reference = _read_reference(path.with_name(REFERENCE_FILE))
            if self.analysis.reference_step:
                self._put(self.analysis.reference_step, self._reference)

    def _add_class_map(self, path: Path, record: RunRecord) -> None:
        class_map = read_class_map(path.with_name("predictions.csv"), record, self._basis)
        if record.adaptation:
            self._add_adaptation(path, record, class_map)
        elif record.region is None:
            self._put(self.analysis.class_map_step, class_map)
        else:
            region = self._region_of(record).region
            self._put(Classify(self._basis, region), class_map)
            self._add_evidence(path, region, None)

    def _add_adaptation(self, path: Path, record: RunRecord, after: PatchMap) -> None:
        assert record.adaptation is not None
        found = self._region_of(record)
        patches = self._patches_of(found.region)
        if patches is None:
            self._expect(found.region, after.patches)
        elif not np.array_equal(patches.cells, after.patches.cells):
            raise damaged(path.with_name("predictions.csv"), "it has other patches than its region")
        recipe = _recipe_of(path, record)
        self._put(Adapt(self._basis, found.region, recipe), Adaptation(record.adaptation, after))
        trials = found.trials.with_attempt(recipe) if self._has_own_work else found.trials.showing(recipe)
        self.analysis = self.analysis.with_trials(found.region, trials)
        self._add_evidence(path, found.region, recipe)

    def _add_evidence(self, path: Path, region: Region, recipe: Recipe | None) -> None:
        arrays = _read_evidence(path)
        if "strata" in arrays:
            self._put(SampleFeatures(self._basis, region, recipe), sample_from(arrays))
        if "log_likelihoods" in arrays:
            likelihood = Likelihood.between(arrays["log_likelihoods"], arrays["source_log_likelihoods"])
            self._put(MeasureLikelihood(self._basis, region, self.analysis.work.reference, recipe), likelihood)

    def _add_marks(self, path: Path, record: RunRecord) -> None:
        marks = read_marks(path.with_suffix(".csv"), self.analysis.classes)
        self.analysis = self.analysis.with_work(self.analysis.work.with_marks(marks))

    def _has_same_reference(self, path: Path, record: RunRecord) -> bool:
        """An analysis has one reference. Commands may have used several, and then the first counts."""
        is_profile = record.reference in ("", PROFILE_NAME)
        choice = None if is_profile else ReferenceChoice(record.reference, record.reference_sha256 or "")
        if not self._has_reference:
            self._has_reference = True
            self.analysis = self.analysis.with_work(replace(self.analysis.work, reference=choice))
        is_same = self._has_own_work or choice == self.analysis.work.reference
        if is_profile and record.model.profile_sha256 != self._basis.model.profile_fingerprint:
            is_same = False
        if not is_same:
            self.notes.append(f"The shift in {path.name} is left out, since it is from another reference or profile.")
        return is_same

    def _add_shift(self, path: Path, record: RunRecord) -> None:
        found = self._region_of(record)
        if not self._has_same_reference(path, record):
            return
        if record.layer not in record.dsm_by_layer or record.layer is None:
            raise damaged(path, "it has no DSM at its layer")
        table = np.concatenate(list(read_numbers(path.with_suffix(".csv"), ["filter", "distance"])))
        shift = Shift(
            layer=record.layer,
            ratio=record.ratio,
            adjusted_score=record.adjusted_dsm,
            score_by_layer=record.dsm_by_layer,
            reference_name=record.reference,
            reference_digest=record.reference_sha256 or "",
            patch_count=record.patches or 0,
            distances_by_layer={record.layer: table[np.argsort(table[:, 0]), 1]},
        )
        evidence = _read_evidence(path)
        if "null_distribution" in evidence:
            shift = replace(
                shift,
                layer=list(record.dsm_by_layer)[-1],
                distances_by_layer={layer: evidence[f"distances/{layer}"] for layer in record.dsm_by_layer},
                null_distribution=evidence["null_distribution"],
                sample=found.features_by(None),
                reference=self._reference,
            )
        reference = self.analysis.work.reference
        self._put(MeasureShift(self._basis, found.region, reference), shift)
        if record.pixelcnn_distance is not None and found.likelihood is None:
            self._put(MeasureLikelihood(self._basis, found.region, reference), Likelihood(record.pixelcnn_distance))

    def _add_scores(self, path: Path, record: RunRecord) -> None:
        if record.region:
            self._region_of(record)
        for column, scores in read_score_maps(path.with_suffix(".csv"), record, self._basis, list(SCORES)).items():
            if not SCORES[column].depends_on_reference or self._has_same_reference(path, record):
                self._put(self.analysis.score_step(column, record.region), scores)

    def _add_sweeps(self, path: Path, record: RunRecord) -> None:
        found = self._region_of(record)
        table = path.with_suffix(".csv")
        borders = Borders.of(self._basis.model.config, record.centre_px, record.fill)
        patches = self._swept_patches(table, record, found.region)
        sweep = replace(read_sweep(table, patches, self._basis.model, borders), provenance=record.provenance)
        step = Sweep(self._basis, found.region, borders, record.most_patches)
        self._put(step, sweep)
        versus = None
        if record.versus:
            second = _read_rival_sweep(path, record, patches)
            versus = ADAPTED if record.is_versus_adapted else second.model
            self._put(replace(step, rival=found.trials.shown if record.is_versus_adapted else second.model), second)
        if not self._has_own_work:
            self.analysis = self.analysis.with_trials(found.region, replace(found.trials, sweeps_every_patch=True))
            versus = versus or self.analysis.choices.versus
            self.analysis = self.analysis.with_choices(centre_px=record.centre_px, fill=record.fill, versus=versus)

    def _swept_patches(self, table: Path, record: RunRecord, region: Region) -> SlidePatches:
        patches = self._patches_of(region)
        if patches is None:
            cells = read_sweep_cells(table, self._basis.grid)
            if not record.is_complete:
                cells = np.unique(np.vstack([cells, self._basis.select(region).cells]), axis=0)
            patches = patches_at(cells, record, self._basis)
            self._expect(region, patches)
        return patches.subset(patches.sample_indices(record.most_patches, seed=0)) if record.most_patches else patches

    def _find_reviewed(self) -> None:
        """Release 0.1.0 did not save how far the user had marked. A region with one gallery leaves no doubt."""
        for found in self.analysis.regions:
            reviews = {each.recipe: found.review_of(each.recipe) for each in found.trials.attempts}
            galleries = [(recipe, review) for recipe, review in reviews.items() if review and len(review.changed)]
            if len(galleries) == 1:
                recipe, review = galleries[0]
                reviewed = len(list(takewhile(review.outcomes.__contains__, range(len(review.changed)))))
                self.analysis = self.analysis.with_trials(found.region, found.trials.with_attempt(recipe, reviewed))


def _identity(path: Path, model: ModelRecord) -> ModelIdentity:
    if model.config is None:
        raise damaged(path, f"it lacks the configuration of {model.name}")
    return model.identity(model.config)


def _recipe_of(path: Path, record: RunRecord) -> Recipe:
    report = record.adaptation
    assert report is not None
    region = record.adapted_on if "adapted_on" in record.model_fields_set else record.region
    with suppress(Error):  # a method that this release lacks can still be looked at
        if configure(report.method, report.settings).looks_at_slide:
            region = None
    copies = (
        copy for setting in report.settings if setting.isidentifier() for copy in path.parent.glob(f"{setting}/*/")
    )
    files = {copy.parent.name: str(copy.absolute()) for copy in copies}
    return Recipe.of(report.method, report.settings, region, report.seed, files)


def _read_rival_sweep(path: Path, record: RunRecord, patches: SlidePatches) -> ContextSweep:
    versus = record.versus
    assert versus is not None
    table = path.with_name("context-versus.csv")
    model = _identity(path, versus.model) if versus.model else infer_rival(table, record, patches.slide)
    recut = replace(patches, slide=patches.slide.allowing_coarse()).recut(model.config)
    sweep = read_sweep(table, recut, model, Borders.of(model.config, versus.centre_px, record.fill))
    return replace(sweep, name=versus.name, provenance=versus.provenance)


def _read_reference(path: Path) -> Reference:
    try:
        return decode_reference(path.read_bytes())
    except Error as error:
        raise damaged(path, "it is cut short or garbled") from error


def _read_evidence(record_path: Path) -> dict[str, np.ndarray]:
    path = record_path.with_name(EVIDENCE_FILE)
    try:
        return safetensors.numpy.load(path.read_bytes()) if path.exists() else {}
    except safetensors.SafetensorError as error:
        raise damaged(path, "it is cut short or garbled") from error
