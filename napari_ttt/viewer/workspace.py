"""What a user can do, for one viewer. Docks and the mouse call these; `changed` tells everyone to redraw."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import QObject, Signal

import napari_ttt as ttt
from napari_ttt.errors import Error
from napari_ttt.sample_data import BUNDLED_MODELS, DEFAULT_MODEL, SAMPLE_SLIDES
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide, open_slide
from napari_ttt.viewer import examining, mapping
from napari_ttt.viewer.export import export_analysis
from napari_ttt.viewer.jobs import Job, Jobs
from napari_ttt.viewer.region_result import Recipe, RegionResult
from napari_ttt.viewer.slide_maps import ClassMap, ValueMap
from napari_ttt.viewer.state import Analysis, Comparison, Measure, State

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
        self.view: mapping.View = (np.zeros(2), np.ones(2))
        self.device: str | None = None
        self.precision: str | None = None
        self.analyses: list[Analysis] = []  # the most recently shown first

    def open(self, path: str | Path, mpp: float | None = None) -> None:
        with self.action():
            self.show_slide(open_slide(path, mpp))

    def show_slide(self, slide: Slide | None) -> None:
        with self.action():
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

    @property
    def model_sources(self) -> list[str]:
        return list(dict.fromkeys([*BUNDLED_MODELS, *self.state.models]))

    def model_name(self, source: str) -> str:
        return self.state.models[source].name if source in self.state.models else source

    def load_model(self, source: str, then: Callable[[Model], None]) -> None:
        def load(job: Job) -> None:
            import napari_ttt.adaptation.methods  # noqa: F401  (the Adapt dock lists them, and must not wait)
            from napari_ttt.inference.runtime import choose_runtime

            job.post(loaded, ttt.load_model(source), choose_runtime(self.device, self.precision))

        def loaded(model: Model, runtime: Runtime) -> None:
            self.jobs.cancel("model")
            self.state.models[source], self.state.runtime = model, runtime
            then(model)

        with self.action():
            if self.state.runtime and source in self.state.models:
                loaded(self.state.models[source], self.state.runtime)
            else:
                self.jobs.start("model", "Loading the model", load)

    def choose_model(self, source: str) -> None:
        def use(model: Model) -> None:
            with self.action():
                self.state.model_source = source
                self.state.display = replace(self.state.display, probability_of=None, measure=None)
                self._switch_analysis()

        self.load_model(source, use)

    def set_grid(self, stride: int, tissue_only: bool) -> None:
        with self.action():
            left = self.state.analysis
            self._switch_analysis((stride, tissue_only))
            if left and left.regions:
                self.state.message = f"Earlier regions come back with their grid (stride {left.stride})."

    def resume(self) -> None:
        """Finish whatever Cancel or a failure left undone."""
        with self.action():
            if self.state.result:
                self.state.result.errors.clear()
            self.catch_up()

    def catch_up(self) -> None:
        """Start whatever the settings now call for."""
        self.start_maps()
        if self.state.pending_region:
            self.select(self.state.pending_region)
        else:
            self._examine()

    def cancel(self) -> None:
        with self.action():
            self.jobs.cancel(*self.jobs.running)
            self.state.pending_region = None
            self.state.message = "Cancelled. Finished results are kept."

    def click(self, x: float, y: float) -> None:
        """Select a square of patches around a level-0 point."""
        with self.action():
            analysis = self.require_analysis()
            if not (0 <= x < analysis.slide.width and 0 <= y < analysis.slide.height):
                raise Error("That is outside the slide: click on tissue.")
            self.select(analysis.grid.square_around(x, y, self.state.click_cells), (x, y))

    def select(self, region: Region, point: Sequence[float] | None = None, recipe: Recipe | None = None) -> None:
        with self.action():
            analysis = self.require_analysis()
            point = point or region.geometry.centroid.coords[0]
            self.end_simulation()
            self.state.pending_region, topic = region, self.state.display.topic
            recipe, found = recipe or self._recipe(region), partial(self._region_found, analysis)
            self.jobs.start(
                "region",
                "Classifying",
                lambda job: examining.examine_new_region(job, analysis, region, point, recipe, topic, found),
            )

    def select_all(self, recipe: Recipe | None = None) -> None:
        """With a recipe from a smaller region, this applies that adaptation to the whole slide."""
        if slide := self.state.slide:
            self.select(Region.box(0, 0, slide.width, slide.height), recipe=recipe)

    def recall(self, result: RegionResult | None) -> None:
        """Go back to an earlier region, or to none."""
        with self.action():
            self.jobs.cancel("region", "probe")
            self.end_simulation()
            self.state.pending_region = None
            self.require_analysis().selected = result
            self._examine()
            if result:
                self.region_recalled.emit(result.region)

    def redo(self, part: str) -> None:
        """Run one part again for the selected region, with the current settings."""
        with self.action():
            if self.state.pending_region:  # the user means the region just clicked, not the one before
                self.select(self.state.pending_region)
                return
            result = self.require_result()
            result.errors.pop(part, None)
            result.was_adapted &= part != "adapt"  # so that Resume finishes it after a Cancel
            self._examine(part)

    def focus_at(self, x: float, y: float) -> None:
        analysis, result = self.state.analysis, self.state.result
        if analysis and result and (index := result.index_of(analysis.grid.cell_at(x, y))) is not None:
            self._focus(analysis, result, index)

    def visit(self, index: int) -> None:
        """Bring one of the selected region's patches to the middle of the view."""
        if self.state.analysis and (result := self.state.result):
            x, y, side, _ = result.before.boxes[index]
            self.region_recalled.emit(Region.box(x - side / 2, y - side / 2, 2 * side, 2 * side))
            self._focus(self.state.analysis, result, index)

    def _focus(self, analysis: Analysis, result: RegionResult, index: int) -> None:
        result.focus, recipe = index, self._recipe(result.region)
        self.jobs.start("probe", "Starting", lambda job: examining.examine(job, analysis, result, ["probe"], recipe))
        self.changed.emit()

    def show(self, **display: Any) -> None:
        self.state.display = replace(self.state.display, **display)
        if self.state.display.topic != "shift":
            self.end_simulation()
        self.changed.emit()

    def flip(self) -> None:
        is_adapted = self.state.display.comparison is Comparison.ADAPTED
        self.show(comparison=Comparison.UNADAPTED if is_adapted else Comparison.ADAPTED, topic="adapt", measure=None)

    def export(self, folder: Path) -> None:
        with self.action():
            self.state.message = f"Saved to {export_analysis(self.require_analysis(), folder)}"

    def save_model(self, recipe: Recipe, folder: Path) -> None:
        def save(job: Job, analysis: Analysis) -> None:
            from napari_ttt.results.derived_models import save_adapted

            save_adapted(examining.adapted_model(job, analysis, recipe), analysis.model, 1, folder)
            job.post(setattr, self.state, "message", f"Saved {folder}")

        with self.action():
            self.jobs.start("save", "Saving", partial(save, analysis=self.require_analysis()))

    def end_simulation(self) -> None:
        self.jobs.cancel("what-if")
        self.state.simulation = None

    def fail(self, message: str) -> None:
        self.state.message, self.state.is_error = message, True
        self.changed.emit()

    def close(self) -> None:
        if self.jobs.running:
            print("napari-ttt: The window was closed, so the work in progress was cancelled.", file=sys.stderr)
        self.jobs.cancel(*self.jobs.running)

    @contextmanager
    def action(self) -> Iterator[None]:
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

    def _switch_analysis(self, grid_options: tuple[int, bool] | None = None) -> None:
        state = self.state
        self.jobs.cancel("map", "likelihood", "region", "probe", "reference")
        self.end_simulation()
        if state.analysis:
            state.analysis.last_adapted = None
        state.analysis = state.pending_region = None
        slide, model = state.slide, state.model
        if slide:
            slide.require_mpp()
        if not (slide and model and state.runtime):
            return
        from napari_ttt.inference.patches import grid_for
        from napari_ttt.shift.reference import profile_reference

        for analysis in self.analyses:
            is_same_grid = grid_options in (None, (analysis.stride, analysis.tissue_only))
            if analysis.slide is slide and analysis.model is model and is_same_grid:
                self.analyses.remove(analysis)
                break
        else:
            stride, tissue_only = grid_options or (_default_stride(slide, model), True)
            grid = grid_for(slide, model.config, stride)
            reference = profile_reference(model) if model.profile else None
            analysis = Analysis(slide, model, state.runtime, stride, tissue_only, grid, reference, model.density)
        self.analyses.insert(0, analysis)
        state.analysis = analysis
        if state.display.measure is Measure.SHIFT and analysis.reference is None:
            state.display = replace(state.display, measure=None)
        self._start_maps(analysis)

    def start_maps(self) -> None:
        self._start_maps(self.require_analysis())

    def _start_maps(self, analysis: Analysis) -> None:
        pace = mapping.Pace(lambda: self.view, self._is_examining)
        for lane in set(self._unfinished_maps()) - set(self.jobs.running):
            work = mapping.map_slide if lane == "map" else mapping.map_likelihood
            self.jobs.start(lane, "Finding tissue", partial(work, analysis=analysis, pace=pace))

    @property
    def is_unfinished(self) -> bool:
        analysis, result = self.state.analysis, self.state.result
        return bool(self._unfinished_maps() or (analysis and result and examining.missing_parts(analysis, result)))

    def _unfinished_maps(self) -> list[str]:
        analysis, measure = self.state.analysis, self.state.display.measure
        if analysis is None:
            return []
        wanted: list[tuple[str, ClassMap | ValueMap | None]] = [("map", analysis.class_map)]
        if measure:
            wanted.append(("map" if measure is Measure.SHIFT else "likelihood", analysis.value_map(measure)))
        return [lane for lane, each in wanted if not (each and each.is_complete)]

    def _is_examining(self) -> bool:
        return "region" in self.jobs.running or "what-if" in self.jobs.running

    def _region_found(self, analysis: Analysis, result: RegionResult) -> None:
        analysis.regions.append(result)
        analysis.selected, self.state.pending_region = result, None
        self.state.display = replace(self.state.display, curtain=0.5)

    def _examine(self, *asked: str) -> None:
        analysis, result = self.require_analysis(), self.state.result
        if result is None:
            return
        if parts := list(dict.fromkeys([*asked, *examining.missing_parts(analysis, result, self.state.display.topic)])):
            self.state.pending_region, recipe = None, self._recipe(result.region)
            self.jobs.start("region", "Starting", lambda job: examining.examine(job, analysis, result, parts, recipe))

    def _recipe(self, region: Region) -> Recipe:
        return Recipe(self.state.method, self.state.method_settings, region)

    def require_result(self) -> RegionResult:
        if self.state.result is None:
            raise Error("No region is selected: Shift-click the slide first.")
        return self.state.result

    def require_analysis(self) -> Analysis:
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
