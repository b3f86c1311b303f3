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

from napari_ttt.errors import Error
from napari_ttt.slides.opening import open_slide
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide
from napari_ttt.viewer import examining, mapping
from napari_ttt.viewer.analyses import Analyses, GridOptions
from napari_ttt.viewer.jobs import Jobs
from napari_ttt.viewer.model_loading import Ask, load_model
from napari_ttt.viewer.preferences import Memory
from napari_ttt.viewer.region_result import Recipe, RegionResult, Request
from napari_ttt.viewer.state import Analysis, Display, Measure, State

if TYPE_CHECKING:
    from napari_ttt.inference.runtime import Runtime
    from napari_ttt.models.model import Model


class Workspace(QObject):
    changed = Signal()
    progressed = Signal()
    region_recalled = Signal(object)
    digit_pressed = Signal(int)  # on the canvas

    def __init__(self) -> None:
        super().__init__()
        self.state = State()
        self._memory = Memory(self.state)
        self.changed.connect(self._memory.save)
        self.jobs = Jobs(self.changed.emit, self.progressed.emit, self._job_failed)
        self.view: mapping.View = (np.zeros(2), np.ones(2))
        self.device: str | None = None
        self.precision: str | None = None
        self.analyses = Analyses()

    def open(self, *paths: str | Path) -> None:
        """The last is shown. One that fails says so, and does not stop the others."""
        slides, problems = [], []
        for path in paths:
            try:
                slides.append(self.state.enlist(open_slide(path)))
            except Error as error:
                problems.append(str(error))
        if slides:
            self.show_slide(slides[-1])
        if problems:
            self.fail("\n".join(problems[:3]))

    def show_slide(self, slide: Slide | None) -> None:
        with self.action():
            self.state.slide = self.state.enlist(slide) if slide else None
            if slide and self.state.model is None and "model" not in self.jobs.running:
                self._choose_last_model()
            if slide and slide.scene_count > 1:
                self.state.message = (
                    f"This is scene {slide.scene} of {slide.scene_count}. The Slide list has the others."
                )
            self._switch_analysis()

    def open_scene(self, sibling: Slide, scene: int) -> None:
        """Another scene of an open slide's file."""
        with self.action():
            self.show_slide(open_slide(sibling.path, scene=scene))

    def amend_slide(self, slide: Slide, grid_options: GridOptions | None = None) -> None:
        """Go on with the same pixels, under other corrections of the tissue or with leave to be coarse."""
        left = self.state.analysis
        self.state.amend(self.analyses.known_slide(slide))
        self._switch_analysis(grid_options, like=left)

    def allow_coarse(self) -> None:
        with self.action():
            if slide := self.state.slide:
                self.amend_slide(slide.allowing_coarse())

    def adopt(self, restored: Analysis, model_source: str, message: str) -> None:
        """Show an analysis that was read from files."""
        with self.action():
            state = self.state
            self.analyses.adopt(restored)
            state.models[model_source] = restored.model
            state.model_source, state.runtime = model_source, restored.runtime
            state.amend(restored.slide)
            state.display = Display(topic=state.display.topic)
            self._switch_analysis((restored.stride, restored.tissue_only))
            self._examine()
            state.message = message

    def load_model(
        self,
        source: str,
        then: Callable[[Model], None],
        facts: dict[str, Any] | None = None,
        ask: Ask | None = None,
        *,
        offline: bool = False,
    ) -> None:
        """With `facts`, even none, it is read afresh."""

        def loaded(model: Model, runtime: Runtime) -> None:
            self.jobs.cancel("model")
            self.state.models[source], self.state.runtime = model, runtime
            then(model)

        with self.action():
            if facts is None and self.state.runtime and source in self.state.models:
                loaded(self.state.models[source], self.state.runtime)
            else:
                where = (self.device, self.precision)
                self.jobs.start(
                    "model",
                    "Loading the model",
                    lambda job: load_model(job, source, where, facts, loaded, ask, offline),
                )

    def _choose_last_model(self) -> None:
        source, facts = self._memory.last.model, self._memory.last.facts

        def forget(problem: str, _: object) -> None:
            self._memory.forget_model()
            self.fail(f"Last time's model cannot be loaded. {problem}")

        self.choose_model(source, facts, forget, offline=True)

    def choose_model(
        self, source: str, facts: dict[str, Any] | None = None, ask: Ask | None = None, *, offline: bool = False
    ) -> None:
        def use(model: Model) -> None:
            with self.action():
                self.state.model_source = source
                self.state.facts[source] = facts or self.state.facts.get(source)
                self.state.display = replace(self.state.display, probability_of=None, measure=None)
                self._switch_analysis()
                self.state.message = " ".join(model.notes) or self.state.message

        self.load_model(source, use, facts, ask, offline=offline)

    def set_grid(self, stride: int, tissue_only: bool) -> None:
        with self.action():
            left = self.state.analysis
            self._switch_analysis((stride, tissue_only))
            if left and left.regions:
                self.state.message = f"Earlier regions come back with their grid (stride {left.stride})."

    def resume(self) -> None:
        """Finish whatever Cancel or a failure left undone."""
        with self.action():
            if result := self.require_analysis().selected:
                result.errors.clear()
            self.catch_up()

    def catch_up(self) -> None:
        """Start whatever the settings now call for."""
        if analysis := self.state.analysis:
            self._start_maps(analysis)
            if self.state.pending:
                self._request(analysis, self.state.pending)
            else:
                self._examine()

    def cancel(self) -> None:
        with self.action():
            self.jobs.cancel(*self.jobs.running)
            self.state.pending = None
            self.state.message = "Cancelled. Finished results are kept."

    def cancel_or_resume(self) -> None:
        (self.cancel if self.jobs.running else self.resume)()

    def click(self, x: float, y: float) -> None:
        """Select a square of patches around a level-0 point."""
        with self.action():
            analysis = self.require_analysis()
            if not (0 <= x < analysis.slide.width and 0 <= y < analysis.slide.height):
                raise Error("That is outside the slide: click on tissue.")
            self.select(analysis.grid.square_around(x, y, self.state.click_cells), (x, y))

    def select(self, region: Region, point: Sequence[float] | None = None, recipe: Recipe | None = None) -> None:
        with self.action():
            point = point or region.geometry.centroid.coords[0]
            self._request(self.require_analysis(), Request(region, point, recipe or self._recipe(region)))

    def _request(self, analysis: Analysis, request: Request) -> None:
        self.end_simulation()
        self.state.pending, topic, found = request, self.state.display.topic, partial(self._region_found, analysis)
        self.jobs.start(
            "region", "Classifying", lambda job: examining.examine_new_region(job, analysis, request, topic, found)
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
            self.state.pending = None
            self.require_analysis().show(result)
            self._examine()
            if result:
                self.region_recalled.emit(result.region)

    def redo(self, part: str) -> None:
        """Run one part again for the selected region, with the current settings."""
        with self.action():
            if self.state.pending:  # the user means the region just clicked, not the one before
                self.select(*self.state.pending[:2])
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
            x, y, width, height = result.before.patches.boxes[index]
            self.region_recalled.emit(Region.box(x - width / 2, y - height / 2, 2 * width, 2 * height))
            self._focus(self.state.analysis, result, index)

    def _focus(self, analysis: Analysis, result: RegionResult, index: int) -> None:
        result.focus, recipe = index, self._recipe(result.region)
        self.jobs.start("probe", "Starting", lambda job: examining.examine(job, analysis, result, ["probe"], recipe))
        self.changed.emit()

    def show(self, **display: Any) -> None:
        if "measure" in display:  # another map has been chosen
            display.setdefault("shows_tissue", False)
        self.state.display = replace(self.state.display, **display)
        if self.state.display.topic != "shift":
            self.end_simulation()
        self.changed.emit()

    def end_simulation(self) -> None:
        self.jobs.cancel("what-if")
        self.state.simulation = None

    def fail(self, message: str) -> None:
        self.state.message, self.state.is_error = message, True
        self.changed.emit()

    def close(self) -> None:
        self._memory.save()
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
        self.state.pending = None
        self.fail(message)

    def _switch_analysis(self, grid_options: GridOptions | None = None, like: Analysis | None = None) -> None:
        """A new one takes its reference from `like`."""
        state = self.state
        self.jobs.cancel("tissue", "map", "likelihood", "region", "probe", "reference")
        self.end_simulation()
        if state.analysis:
            state.analysis.adapted.clear()
        state.analysis = state.pending = None
        slide, model = state.slide, state.model
        if slide:
            slide.require_mpp()
        if not (slide and model and state.runtime):
            return
        analysis = self.analyses.bring_forward(slide, model, state.runtime, grid_options, like)
        state.analysis = analysis
        if state.display.measure is Measure.SHIFT and not (
            analysis.reference and analysis.reference.independent_count >= 16
        ):
            state.display = replace(state.display, measure=None)
        self._start_maps(analysis)

    def start_maps(self) -> None:
        self._start_maps(self.require_analysis())

    def _start_maps(self, analysis: Analysis) -> None:
        pace = mapping.Pace(lambda: self.view, self._is_examining)
        for lane in set(mapping.unfinished_lanes(self.state)) - set(self.jobs.running):
            self.jobs.start(lane, "Finding tissue", partial(mapping.fill_in, lane, analysis=analysis, pace=pace))

    @property
    def is_unfinished(self) -> bool:
        analysis, result = self.state.analysis, self.state.result
        if mapping.unfinished_lanes(self.state):
            return True
        return bool(analysis and result and examining.missing_parts(analysis, result))

    def _is_examining(self) -> bool:
        return "region" in self.jobs.running or "what-if" in self.jobs.running

    def _region_found(self, analysis: Analysis, result: RegionResult) -> None:
        self.end_simulation()
        analysis.regions.append(result)
        analysis.show(result)
        self.state.pending = None
        self.state.display = replace(self.state.display, curtain=0.5, shows_tissue=False)

    def _examine(self, *asked: str) -> None:
        analysis, result = self.state.analysis, self.state.result
        if analysis is None or result is None:
            return
        if parts := list(dict.fromkeys([*asked, *examining.missing_parts(analysis, result, self.state.display.topic)])):
            self.state.pending, recipe = None, self._recipe(result.region)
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
