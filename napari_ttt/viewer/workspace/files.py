"""Taking results away, and bringing them and annotations back."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import napari_ttt as ttt
from napari_ttt.analysis.choices import Part
from napari_ttt.analysis.colours import Key
from napari_ttt.errors import Error
from napari_ttt.files import folder_name, replacing, require_vacant, unused_path
from napari_ttt.slides.annotations.reading import read_annotations
from napari_ttt.slides.annotations.shapes import Annotations, ClassMap
from napari_ttt.slides.slide import Slide, scene_ending
from napari_ttt.viewer.state import Comparison, Lane
from napari_ttt.viewer.workspace.core import Core
from napari_ttt.viewer.workspace.jobs import Job
from napari_ttt.viewer.workspace.reopening import start_opening

if TYPE_CHECKING:
    from napari_ttt.analysis.analysis import Analysis
    from napari_ttt.analysis.steps import Step
    from napari_ttt.inference.runtime import Runtime
    from napari_ttt.models.model import Model

_FIGURE_TYPES = ("png", "pdf", "svg", "jpg")


def export_name(slide: Slide) -> str:
    return folder_name(slide.path) + (scene_ending(slide.scene) if slide.scene_count > 1 else "")


class FileActions:
    def __init__(self, core: Core) -> None:
        self._core = core

    def import_annotations(self, path: Path, then: Callable[[], None] = lambda: None, *, cropped: bool = True) -> None:
        core = self._core

        def read(job: Job) -> None:
            annotations = read_annotations(path, slide, cropped=cropped)
            annotations.region()  # says so if none is on the slide
            job.post(use, annotations)

        def use(annotations: Annotations) -> None:
            if all(each.fingerprint != slide.fingerprint for each in core.state.slides):  # it has been forgotten
                return
            work = core.saved_work.work_on(slide).with_annotations(annotations)
            core.saved_work.save(slide, work)
            core.report(annotations.summary)
            analysis = core.state.analysis
            if analysis and analysis.slide.fingerprint == slide.fingerprint:
                core.change(analysis=analysis.with_work(work))
                then()

        with core.action():
            slide = core.require_analysis().slide
            core.jobs.start(Lane.ANNOTATIONS, "Reading the annotations", read)

    def match_classes(self, class_map: ClassMap) -> None:
        with self._core.action():
            analysis = self._core.require_analysis()
            self._core.change_work(analysis.work.with_class_map(analysis.classes, class_map))

    def remove_annotations(self) -> None:
        with self._core.action():
            self._core.change_work(self._core.require_analysis().work.with_annotations(None))

    def open_results(self, folder: Path) -> None:
        """They join the work and the results that the slide already has."""
        with self._core.action():
            self._core.jobs.after(Lane.MODEL, partial(start_opening, self._core, folder))  # it may have made them

    def save_adapted_model(self, folder: Path) -> None:
        core = self._core

        def save(job: Job) -> None:
            from napari_ttt.analysis.steps import Run

            adapted = Run(model, runtime, analysis.results, lambda *_: None, job.progress).need(step)
            job.commit("Saving")
            ttt.save_model(adapted, folder)
            job.post(core.report, f"Saved {folder}")

        with core.action():
            analysis = core.require_analysis()
            model, runtime = core.require_model()
            recipe = core.require_result().trials.shown
            if recipe is None:
                raise Error("The region is not adapted: press Adapt first.")
            require_vacant(folder)
            step = analysis.adapted_model_step(recipe)
            core.jobs.start(object(), "Adapting", save)

    def export_folder(self, parent: Path) -> None:
        """Writes a new folder under `parent`."""

        def write(analysis: Analysis) -> Path:
            folder = unused_path(parent, export_name(analysis.slide))
            analysis.save(folder)
            return folder

        self._export_everything(write)

    def export_report(self, path: Path) -> None:
        def write(analysis: Analysis) -> Path:
            ttt.write_report(analysis, path)
            return path

        self._export_everything(write)

    def export_geojson(self, path: Path, *, cropped: bool = True) -> None:
        """The selected region's map, adapted unless the unadapted one is on show, or else the slide's."""
        core = self._core

        def write(job: Job) -> None:
            from napari_ttt.analysis.geojson import write_geojson

            job.commit("Exporting")
            assert class_map is not None
            with replacing(path.parent, [path.name]) as draft:
                write_geojson(draft / path.name, class_map, cropped=cropped)
            job.post(core.report, f"{what} is saved to {path}")

        with core.action():
            analysis = core.require_analysis()
            class_map = analysis.before
            what = "The region's unadapted map" if analysis.region else "The slide's map"
            if analysis.after and core.state.display.comparison is not Comparison.UNADAPTED:
                class_map = analysis.after
                what = "The region's adapted map"
            if class_map is None:
                raise Error(f"{what} is unfinished: let it finish, or select another region.")
            core.jobs.start(object(), "Exporting", write)

    def export_figure(self, path: Path, screenshot: np.ndarray, key: Key) -> None:
        with self._core.action():
            basis = self._core.require_analysis().basis
            file_type = path.suffix.lower().lstrip(".") or "png"
            if file_type not in _FIGURE_TYPES:
                raise Error(f"A figure cannot be saved as {path.suffix}: end its name in .png, .jpg, .pdf or .svg.")
            from napari_ttt.reports.figures import plot_view

            figure = plot_view(screenshot, key, f"{basis.slide.name}, {basis.model.name}")
            with replacing(path.parent, [path.name]) as draft:
                figure.savefig(draft / path.name, format=file_type, dpi=150)
            self._core.say(f"Saved to {path}")

    def _export_everything(self, write: Callable[[Analysis], Path]) -> None:
        core = self._core

        def export(job: Job) -> None:
            mapped = _with_every_region_mapped(analysis, model, runtime, job)
            job.commit("Exporting")
            path = write(mapped)
            job.post(core.report, f"Saved to {path}{_lacking_note(mapped)}")

        with core.action():
            analysis = core.require_analysis()
            model, runtime = core.require_model()
            if not (analysis.slide_map or analysis.work.summary or analysis.others):
                raise Error("There is nothing to export yet: let the map finish, or select a region.")
            core.jobs.start(object(), "Exporting", export)


def _with_every_region_mapped(analysis: Analysis, model: Model, runtime: Runtime, job: Job) -> Analysis:
    """A region from another day, model or grid has no results until it is looked at."""
    from napari_ttt.analysis.steps import Run

    def keep(step: Step, result: object) -> None:
        nonlocal analysis
        analysis = analysis.with_result(step, result)

    run = Run(model, runtime, analysis.results, keep, job.progress)
    for region in analysis.regions:
        if region.region == analysis.basis.whole_slide and not run.has(analysis.class_map_step):
            continue  # it could take hours
        steps = [region.steps(model)[part] for part in (Part.CLASSES, Part.SHIFT)]
        steps += [region.steps(model, recipe)[Part.ADAPTATION] for recipe in region.trials.recipes]
        for step in steps:
            with suppress(Error):  # the note on what is lacking covers it
                run.need(step)
    return analysis


def _lacking_note(analysis: Analysis) -> str:
    lacking = [
        str(number)
        for number, region in enumerate(analysis.regions, 1)
        if region.before is None or len(region.adaptations) < len(region.trials.recipes)
    ]
    return f". Some maps could not be made for these regions: {', '.join(lacking)}." if lacking else ""
