"""Reopening a result folder on the open slide."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

import napari_ttt as ttt
from napari_ttt.errors import Error
from napari_ttt.sample_data import BUNDLED_MODELS
from napari_ttt.slides.slide import Slide
from napari_ttt.viewer.examining import attempt_from, finish_sweep
from napari_ttt.viewer.jobs import Job
from napari_ttt.viewer.region_result import Border, Recipe, RegionResult, Sweeping
from napari_ttt.viewer.slide_maps import ClassMap, ValueMap
from napari_ttt.viewer.state import Analysis, ContextSettings
from napari_ttt.viewer.workspace import Workspace

if TYPE_CHECKING:
    from napari_ttt.analysis.records import ModelRecord
    from napari_ttt.analysis.slide_results import RegionResults, SlideResults
    from napari_ttt.data.slide_patches import SlidePatches
    from napari_ttt.inference.patch_map import PatchMap
    from napari_ttt.models.model import Model


def open_results(workspace: Workspace, folder: Path) -> None:
    """Its regions join any that the slide already has under that model and grid."""

    def read(job: Job, slide: Slide) -> None:
        from napari_ttt.analysis.records import runs_in_folder_of
        from napari_ttt.analysis.reopening import read_results
        from napari_ttt.data.slide_patches import is_too_coarse
        from napari_ttt.inference.runtime import choose_runtime

        in_folder = runs_in_folder_of(slide, folder)
        runs = {path: run for path, run in in_folder.items() if run.slide.is_of(slide)}
        while "model" in workspace.jobs.running:  # it may be the one that made them
            job.wait_for_updates()
        first = next(iter(runs.values()))
        alike = {path: run for path, run in runs.items() if run.basis == first.basis}
        source, model = _find_model(first.model, dict(workspace.state.models))
        slide = workspace.state.listed(slide.reopened(first.slide.mpp_xy, icc=first.slide.icc))
        if is_too_coarse(slide, model.config):  # whoever made them has insisted already
            slide = slide.allowing_coarse()
        if slide.tissue_edits != first.slide.edits:
            slide = slide.with_tissue_edits(first.slide.edits)
        slide = workspace.analyses.known_slide(slide)
        alike = {path: run for path, run in alike.items() if not (path.name == "shift-map.json" and run.region)}
        runtime = choose_runtime(workspace.device, workspace.precision)
        analysis = Analysis.of(slide, model, runtime, first.stride, first.tissue_only)
        _restore(job, analysis, read_results(alike, slide, model))
        for number, result in enumerate(analysis.regions):
            result.origin = (next(iter(runs)).parent.resolve(), number)
        if not (analysis.shift_map or analysis.likelihood_map):
            alike = {path: run for path, run in alike.items() if path.name != "shift-map.json"}
        left = len(in_folder) - len(alike)
        reasons = "of another model, grid, reference or copy of the slide, or a region's shift map"
        note = f" {left} are left out: {reasons}." if left else ""
        job.post(workspace.adopt, analysis, source, f"Opened {len(alike)} results from {folder.name}.{note}")

    with workspace.action():
        if (slide := workspace.state.slide) is None:
            raise Error("Results go on their slide: open that first.")
        workspace.jobs.start("restore", "Opening the results", lambda job: read(job, slide))


def _find_model(wanted: ModelRecord, loaded: dict[str, Model]) -> tuple[str, Model]:
    """A record never makes anything download."""
    if wanted.name in BUNDLED_MODELS and wanted.name not in loaded:
        loaded[wanted.name] = ttt.load_model(wanted.name)
    for source, model in sorted(loaded.items(), key=lambda each: each[1].name != wanted.name):
        if model.fingerprint == wanted.sha256:
            return source, model
    raise Error(f"These results were made by {wanted.name} (SHA-256 {wanted.sha256[:8]}…): choose that model first.")


def _restore(job: Job, analysis: Analysis, results: SlideResults) -> None:
    analysis.marks = results.marks
    if results.whole:
        analysis.class_map = ClassMap.of(results.whole)
    if stored := results.shift_map:
        maps = {name: ValueMap.of(stored.patches, values) for name, values in stored.columns.items()}
        if analysis.reference and analysis.reference.digest == stored.reference_digest:
            analysis.shift_map = maps.get("shift")
        analysis.likelihood_map = maps.get("log_likelihood")
    for found in results.regions:
        analysis.regions.append(_restored_region(job, analysis, found, results.whole))
        analysis.selected = analysis.regions[-1]


def _restored_region(job: Job, analysis: Analysis, found: RegionResults, whole: PatchMap | None) -> RegionResult:
    from napari_ttt.shift.sampling import predict_and_survey

    before = found.before or (whole if found.region == analysis.whole_slide else None)
    if before is None:
        before, _ = predict_and_survey(_patches_of(found, analysis), analysis.model, analysis.runtime, job.progress)
    result = RegionResult(found.region, before, None, len(before.patches) // 2, was_adapted=True)
    _require_same_patches(before, (each.after for each in found.adaptations))
    for each in found.adaptations:
        recipe = Recipe(each.report.method, each.report.settings, each.adapted_on, each.report.seed)
        result.add(attempt_from(job, recipe, each.report, before, each.after))
    for stored in found.sweeps.values():
        border, sweep = Border.of(analysis.model, stored.centre_px, stored.borders.fill), stored.onto(before.patches)
        analysis.context, result.sweeping = ContextSettings(border), Sweeping(border, sweep, sweep.stability)
        result.was_sweep_asked = sweep.is_complete
        if sweep.is_complete:
            result.sweeping.finish(*finish_sweep(job, sweep, before.patches))
    return result


def _patches_of(found: RegionResults, analysis: Analysis) -> SlidePatches:
    """The stored ones, which are not always those that would count as tissue today."""
    if found.adaptations:
        return found.adaptations[0].after.patches
    swept = [cast("SlidePatches", sweep.patches) for sweep in found.sweeps.values()]
    if swept and all(sweep.is_complete for sweep in found.sweeps.values()):
        return swept[0]
    selected = analysis.select(found.region)
    return replace(selected, cells=np.unique(np.vstack([each.cells for each in (selected, *swept)]), axis=0))


def _require_same_patches(before: PatchMap, others: Iterable[PatchMap]) -> None:
    if not all(np.array_equal(before.patches.cells, each.patches.cells) for each in others):
        raise Error("An adapted map in this folder has other patches than its region: restore its predictions.csv.")
