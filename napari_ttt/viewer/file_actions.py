"""Taking results away, and bringing them and annotations back."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_ttt.analysis.colours import Key
from napari_ttt.errors import Error
from napari_ttt.files import folder_name, new_folder, replacing, unused_path
from napari_ttt.slides.annotations.reading import read_annotations
from napari_ttt.slides.slide import Slide, scene_ending
from napari_ttt.viewer.examining import adapted_model
from napari_ttt.viewer.jobs import Job
from napari_ttt.viewer.marking import describe_marks
from napari_ttt.viewer.region_result import Recipe
from napari_ttt.viewer.state import Analysis, Comparison, Labelling
from napari_ttt.viewer.workspace import Workspace

if TYPE_CHECKING:
    from napari_ttt.analysis.slide_results import SlideResults


def import_annotations(workspace: Workspace, path: Path, then: Callable[[], None], *, cropped: bool = True) -> None:
    def read(job: Job, analysis: Analysis) -> None:
        annotations = read_annotations(path, analysis.slide, cropped=cropped)
        annotations.region()  # says so if none is on the slide
        job.post(workspace.state.labellings.update, {analysis.slide.reader: Labelling(annotations)})
        job.post(setattr, workspace.state, "message", annotations.summary)
        job.post(then)

    with workspace.action():
        analysis = workspace.require_analysis()
        workspace.jobs.start("annotations", "Reading the annotations", lambda job: read(job, analysis))


def save_adapted_model(workspace: Workspace, recipe: Recipe, folder: Path) -> None:
    def save(job: Job, analysis: Analysis) -> None:
        import napari_ttt as ttt

        ttt.save_model(adapted_model(job, analysis, recipe), folder)
        job.post(setattr, workspace.state, "message", f"Saved {folder}")

    with workspace.action():
        analysis = workspace.require_analysis()
        workspace.jobs.start(f"save {folder}", "Saving", lambda job: save(job, analysis))


def export_name(slide: Slide) -> str:
    return folder_name(slide.path) + (scene_ending(slide.scene) if slide.scene_count > 1 else "")


def export_folder(workspace: Workspace, parent: Path) -> None:
    """Writes a new folder under `parent`."""

    def write(results: SlideResults) -> Path:
        from napari_ttt.analysis.slide_results import write_results

        folder = unused_path(parent, export_name(results.slide))
        with new_folder(folder) as draft:
            write_results(draft, results)
        return folder

    _export(workspace, write)


def export_report(workspace: Workspace, path: Path) -> None:
    def write(results: SlideResults) -> Path:
        from napari_ttt.reports.report import write_report

        write_report(path, results)
        return path

    _export(workspace, write)


def export_geojson(workspace: Workspace, path: Path, *, cropped: bool = True) -> None:
    """The selected region's map, adapted unless the unadapted one is on show, or else the slide's."""
    result, what = workspace.state.result, "The slide's map"
    prediction = result.before if result else None
    if result:
        what = "The region's unadapted map"
        if result.after and workspace.state.display.comparison is not Comparison.UNADAPTED:
            prediction, what = result.after, "The region's adapted map"

    def write(results: SlideResults) -> Path:
        from napari_ttt.analysis.geojson import write_geojson

        if not (chosen := prediction or results.whole):
            raise Error("The slide's map is unfinished: let it finish, or select a region.")
        with replacing(path.parent, [path.name]) as draft:
            write_geojson(draft / path.name, chosen, cropped=cropped)
        return path

    _export(workspace, write, f"{what} is saved")


def export_figure(workspace: Workspace, path: Path, screenshot: np.ndarray, key: Key) -> None:
    with workspace.action():
        from napari_ttt.reports.figures import plot_view

        analysis, kind = workspace.require_analysis(), path.suffix.lower().lstrip(".") or "png"
        figure = plot_view(screenshot, key, f"{analysis.slide.name}, {analysis.model.name}")
        if kind not in ("png", "pdf", "svg", "jpg"):
            raise Error(f"A figure cannot be saved as {path.suffix}: end its name in .png, .jpg, .pdf or .svg.")
        with replacing(path.parent, [path.name]) as draft:
            figure.savefig(draft / path.name, format=kind, dpi=150)
        workspace.state.message = f"Saved to {path}"


def _export(workspace: Workspace, write: Callable[[SlideResults], Path], done: str = "Saved") -> None:
    def work(job: Job, results: SlideResults) -> None:
        job.post(setattr, workspace.state, "message", f"{done} to {write(results)}")

    with workspace.action():
        results = _results_of(workspace, workspace.require_analysis())
        if not (results.whole or results.regions):
            raise Error("There is nothing to export yet: let the map finish, or select a region.")
        workspace.jobs.start(f"export {id(results)}", "Exporting", lambda job: work(job, results))


def _results_of(workspace: Workspace, analysis: Analysis) -> SlideResults:
    """As they stand, so that the user can go on while they are written."""
    from napari_ttt.analysis.slide_results import Adaptation, RegionResults, SlideResults
    from napari_ttt.shift.files import ShiftMap

    results = SlideResults(analysis.slide, analysis.model, analysis.options, marks=dict(analysis.marks))
    if analysis.class_map and analysis.class_map.is_complete:
        results.whole = analysis.class_map.as_prediction(analysis.model.classes)
    maps = {"shift": analysis.shift_map, "log_likelihood": analysis.likelihood_map}
    if finished := {name: each for name, each in maps.items() if each and each.is_complete}:
        patches, reference = next(iter(finished.values())).patches, analysis.reference
        columns = {name: each.values[tuple(patches.cells.T)] for name, each in finished.items()}
        results.shift_map = ShiftMap(patches, columns, *((reference.name, reference.digest) if reference else ("", "")))
    for result in analysis.regions:
        adaptations = [
            Adaptation(each.after, each.report, each.recipe.region, each.seen, describe_marks(analysis, result, each))
            for each in result.attempts
        ]
        sweeps = [each.sweep.snapshot() for each in analysis.sweepings(result) if each.sweep.is_done.any()]
        named, truth = sweeps[0].beside(*sweeps[1:]) if sweeps else {}, workspace.state.truth_of(result)
        sweep_truth = workspace.state.truth_of(result, by_patch=True)
        found = (analysis.shift_of(result), result.likelihood, named, truth, sweep_truth)
        results.regions.append(RegionResults(result.region, result.before, adaptations, *found))
    return results
