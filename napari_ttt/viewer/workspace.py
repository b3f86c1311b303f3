"""What a user can do, for one viewer. Docks and the mouse call these; `changed` tells everyone to redraw."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import QObject, Signal

from napari_ttt.errors import Error
from napari_ttt.sample_data import DEFAULT_MODEL, SAMPLE_SLIDES
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide, open_slide
from napari_ttt.viewer import work
from napari_ttt.viewer.export import export_analysis
from napari_ttt.viewer.jobs import Jobs
from napari_ttt.viewer.state import Analysis, Comparison, Recipe, RegionResult, State

if TYPE_CHECKING:
    from napari_ttt.inference.runtime import Runtime
    from napari_ttt.models.model import Model


class Workspace(QObject):
    changed = Signal()
    progressed = Signal()
    region_recalled = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.state = State()
        self.jobs = Jobs(self.changed.emit, self.progressed.emit, self._job_failed)
        self.view: work.View = (np.zeros(2), np.ones(2))
        self.device: str | None = None
        self.precision: str | None = None
        self._analyses: list[Analysis] = []  # the most recently shown first

    def open(self, path: str | Path, mpp: float | None = None) -> None:
        with self._action():
            self.show_slide(open_slide(path, mpp))

    def show_slide(self, slide: Slide | None) -> None:
        with self._action():
            slides = self.state.slides
            if slide and slide not in slides:  # opening it again brings back its results, and a typed µm/px
                same = (old for old in reversed(slides) if old.path == slide.path and slide.mpp in (old.mpp, None))
                slide = next(same, slide)
            if slide and slide not in slides:
                slides[:] = [*(old for old in slides if old.mpp or old.path != slide.path), slide]
            self.state.slide = slide
            if slide and self.state.model is None and "model" not in self.jobs.running:
                self.choose_model(DEFAULT_MODEL)
            self._switch_analysis()

    def choose_model(self, source: str) -> None:
        with self._action():
            self.jobs.cancel("model")
            if self.state.runtime and source in self.state.models:
                self._model_loaded(source, self.state.models[source], self.state.runtime)
                return
            where = {"device": self.device, "precision": self.precision}
            load = partial(work.load_model, source=source, loaded=self._model_loaded, **where)  # type: ignore[arg-type]
            self.jobs.start("model", "Loading the model", load)

    def set_grid(self, stride: int, tissue_only: bool) -> None:
        with self._action():
            left = self.state.analysis
            self._switch_analysis((stride, tissue_only))
            if left and left.regions:
                self.state.message = f"Earlier regions come back with their grid (stride {left.stride})."

    def resume(self) -> None:
        """Finish whatever Cancel or a failure left undone."""
        with self._action():
            self._start_map(self._require_analysis())
            if self.state.result:
                self.state.result.errors.clear()
            self._examine()

    def cancel(self) -> None:
        with self._action():
            self.jobs.cancel(*self.jobs.running)
            self.state.pending_region = None
            self.state.message = "Cancelled. Finished results are kept."

    def click(self, x: float, y: float) -> None:
        """Select a square of patches around a level-0 point."""
        with self._action():
            analysis = self._require_analysis()
            if not (0 <= x < analysis.slide.width and 0 <= y < analysis.slide.height):
                raise Error("That is outside the slide: click on tissue.")
            self.select(analysis.grid.square_around(x, y, self.state.click_cells), (x, y))

    def select(self, region: Region, point: Sequence[float] | None = None, recipe: Recipe | None = None) -> None:
        with self._action():
            analysis = self._require_analysis()
            point = point or region.geometry.centroid.coords[0]
            self.state.pending_region = region
            recipe, found = recipe or self._recipe(region), partial(self._region_found, analysis)
            self.jobs.start(
                "region",
                "Classifying",
                lambda job: work.examine_new_region(job, analysis, region, point, recipe, found),
            )

    def select_all(self, recipe: Recipe | None = None) -> None:
        """With a recipe from a smaller region, this applies that adaptation to the whole slide."""
        if self.state.slide:
            self.select(work.whole_slide(self.state.slide), recipe=recipe)

    def recall(self, result: RegionResult | None) -> None:
        """Go back to an earlier region, or to none."""
        with self._action():
            self.jobs.cancel("region")
            self.state.pending_region = None
            self._require_analysis().selected = result
            self._examine()
            if result:
                self.region_recalled.emit(result.region)

    def redo(self, part: str) -> None:
        """Run one part again for the selected region, with the current settings."""
        with self._action():
            if self.state.pending_region:  # the user means the region just clicked, not the one before
                self.select(self.state.pending_region)
                return
            if self.state.result is None:
                raise Error("No region is selected: Shift-click the slide first.")
            self.state.result.errors.pop(part, None)
            self.state.result.was_adapted &= part != "adapt"  # so that Resume finishes it after a Cancel
            self._examine(part)

    def focus_at(self, x: float, y: float) -> None:
        analysis, result = self.state.analysis, self.state.result
        if analysis and result and (index := result.index_of(analysis.grid.cell_at(x, y))) is not None:
            result.focus = index
            self.changed.emit()

    def visit(self, index: int) -> None:
        """Bring one of the selected region's patches to the middle of the view."""
        if result := self.state.result:
            result.focus = index
            x, y, side, _ = result.before.boxes[index]
            self.region_recalled.emit(Region.box(x - side / 2, y - side / 2, 2 * side, 2 * side))
            self.changed.emit()

    def show(self, **display: Any) -> None:
        self.state.display = replace(self.state.display, **display)
        self.changed.emit()

    def flip(self) -> None:
        is_adapted = self.state.display.comparison is Comparison.ADAPTED
        self.show(comparison=Comparison.UNADAPTED if is_adapted else Comparison.ADAPTED, context_index=None)

    def export(self, folder: Path) -> None:
        with self._action():
            self.state.message = f"Saved to {export_analysis(self._require_analysis(), folder)}"

    def save_model(self, recipe: Recipe, folder: Path) -> None:
        with self._action():
            analysis, saved = self._require_analysis(), partial(setattr, self.state, "message", f"Saved {folder}")
            self.jobs.start("save", "Saving", lambda job: work.save_adapted_model(job, analysis, recipe, folder, saved))

    def fail(self, message: str) -> None:
        self.state.message, self.state.is_error = message, True
        self.changed.emit()

    def close(self) -> None:
        if self.jobs.running:
            print("napari-ttt: The window was closed, so the work in progress was cancelled.", file=sys.stderr)
        self.jobs.cancel(*self.jobs.running)

    @contextmanager
    def _action(self) -> Iterator[None]:
        """Clears the last message, and turns an error into the next one."""
        self.state.message, self.state.is_error = "", False
        try:
            yield
        except Error as error:
            self.fail(str(error))
        else:
            self.changed.emit()

    def _job_failed(self, message: str) -> None:
        self.state.pending_region = None
        self.fail(message)

    def _model_loaded(self, source: str, model: Model, runtime: Runtime) -> None:
        state = self.state
        state.models[source], state.model_source, state.runtime = model, source, runtime
        state.display.probability_of = None
        try:
            self._switch_analysis()
        except Error as error:
            self.fail(str(error))

    def _switch_analysis(self, grid_options: tuple[int, bool] | None = None) -> None:
        state = self.state
        self.jobs.cancel("map", "region")
        if state.analysis:
            state.analysis.last_adapted = None
        state.analysis = state.pending_region = None
        slide, model = state.slide, state.model
        if slide:
            slide.require_mpp()
        if not (slide and model and state.runtime):
            return
        from napari_ttt.inference.patches import grid_for

        for analysis in self._analyses:
            is_same_grid = grid_options in (None, (analysis.stride, analysis.tissue_only))
            if analysis.slide is slide and analysis.model is model and is_same_grid:
                self._analyses.remove(analysis)
                break
        else:
            stride, tissue_only = grid_options or (_default_stride(slide, model), True)
            grid = grid_for(slide, model.config, stride)
            analysis = Analysis(slide, model, state.runtime, stride, tissue_only, grid)
        self._analyses.insert(0, analysis)
        state.analysis = analysis
        self._start_map(analysis)

    def _start_map(self, analysis: Analysis) -> None:
        if analysis.class_map is None or not analysis.class_map.is_complete:
            self.jobs.start(
                "map",
                "Finding tissue",
                lambda job: work.map_slide(job, analysis, lambda: self.view, lambda: "region" in self.jobs.running),
            )

    def _region_found(self, analysis: Analysis, result: RegionResult) -> None:
        analysis.regions.append(result)
        analysis.selected, self.state.pending_region = result, None
        self.state.display.curtain = 0.5

    def _examine(self, *asked: str) -> None:
        analysis, result = self._require_analysis(), self.state.result
        if result and (parts := list(dict.fromkeys([*asked, *work.missing_parts(result)]))):
            self.state.pending_region, recipe = None, self._recipe(result.region)
            self.jobs.start("region", "Starting", lambda job: work.examine(job, analysis, result, parts, recipe))

    def _recipe(self, region: Region) -> Recipe:
        return Recipe(self.state.method, self.state.method_settings, region)

    def _require_analysis(self) -> Analysis:
        state = self.state
        if "model" in self.jobs.running:
            raise Error("The model is still loading: try again in a moment.")
        if state.analysis is None:
            if state.slide is None:
                raise Error("No slide is open: open one in the Slide dock.")
            state.slide.require_mpp()
            if state.model is None:
                raise Error("No model is loaded: choose one.")
            self._switch_analysis()  # it failed before, so this raises the reason
        assert state.analysis is not None
        return state.analysis


def _default_stride(slide: Slide, model: Model) -> int:
    """The samples are only ten patches wide, so their patches overlap to give the map some detail."""
    config = model.config
    if slide.path in SAMPLE_SLIDES.values():
        return min(config.labelled_pixels, config.patch_size_pixels // 3)
    return config.labelled_pixels
