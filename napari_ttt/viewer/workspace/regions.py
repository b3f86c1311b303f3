"""Selecting regions, adapting to them, and marking their patches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_ttt.analysis.work import Recipe, Selection, Trials
from napari_ttt.errors import Error
from napari_ttt.slides.marks import Mark, marked_cells
from napari_ttt.slides.region import Region
from napari_ttt.viewer.state import Lane, NewRegion, Topic
from napari_ttt.viewer.workspace.core import Core
from napari_ttt.viewer.workspace.scheduling import REGION_LANES
from napari_ttt.viewer.workspace.switching import adapt_if_untried, ask_for_adaptation


class RegionActions:
    def __init__(self, core: Core, go_to: Callable[[Region], None]) -> None:
        self._core = core
        self._go_to = go_to

    def set_click_size(self, cells: int) -> None:
        with self._core.changing():
            self._core.change(click_cells=cells)

    def click(self, x: float, y: float) -> None:
        """Select a square of patches around a level-0 point."""
        with self._core.action():
            basis = self._core.require_analysis().basis
            if not (0 <= x < basis.slide.width and 0 <= y < basis.slide.height):
                raise Error("That is outside the slide: click on tissue.")
            self.select(basis.grid.square_around(x, y, self._core.state.click_cells), (x, y))

    def select(self, region: Region, point: Sequence[float] | None = None) -> None:
        with self._core.action():
            self._select(Selection.of(region, point))
            self.adapt()

    def select_all(self) -> None:
        with self._core.action():
            self.select(self._core.require_analysis().basis.whole_slide)

    def apply_to_slide(self) -> None:
        """Map all the tissue with the adapted model that is on show."""
        core = self._core
        with core.action():
            recipe = core.require_result().trials.shown
            self._select(Selection.of(core.require_analysis().basis.whole_slide))
            core.change(recipe=recipe)
            self._go_on()

    def recall(self, region: Region | None) -> None:
        """Go back to an earlier region, or to none."""
        core = self._core
        with core.action():
            core.change(analysis=replace(core.require_analysis(), selected=region), new_region=None)
            core.end_simulation()
            adapt_if_untried(core)
            self._go_on()
        if region:
            self._go_to(region)

    def recall_next(self) -> None:
        analysis = self._core.state.analysis
        regions = [each.region for each in analysis.regions] if analysis else []
        if analysis and regions:
            following = regions.index(analysis.selected) + 1 if analysis.selected in regions else 0
            self.recall(regions[following % len(regions)])

    def remove(self) -> None:
        """The selected region, with its results. Its marks stay."""
        core = self._core
        with core.action():
            if region := core.state.region:
                core.change(
                    analysis=core.require_analysis().without_region(region.region), new_region=None, recipe=None
                )
                core.end_simulation()

    def focus_at(self, x: float, y: float) -> None:
        result = self._core.state.result
        if result and result.class_map.patch_at(x, y) is not None:
            self._focus((x, y))

    def visit(self, index: int) -> None:
        """Bring one of the selected region's patches to the middle of the view."""
        if result := self._core.state.result:
            x, y, width, height = result.class_map.patches.boxes[index].tolist()
            self._go_to(Region.box(x - width / 2, y - height / 2, 2 * width, 2 * height))
            self._focus((x + width / 2, y + height / 2))

    def choose_method(self, method: str) -> None:
        if method != self._core.state.method:
            with self._core.action():
                self._core.change(method=method, method_settings={})
                if self._core.state.region:
                    self.adapt()

    def set_method_settings(self, settings: Mapping[str, Any]) -> None:
        """They count from the next adaptation on."""
        self._core.change(method_settings=dict(settings))

    def adapt(self) -> None:
        with self._core.action():
            if self._core.state.region is None:
                self._core.require_result()
            ask_for_adaptation(self._core)
            self._go_on()

    def show_recipe(self, recipe: Recipe) -> None:
        with self._core.action():
            self._set_trials(self._core.require_result().trials.showing(recipe))
            self._core.change(recipe=None)
            self._go_on()

    def undo_adaptation(self) -> None:
        with self._core.action():
            self._set_trials(self._core.require_result().trials.without_shown())
            self._core.change(recipe=None)

    def mark(self, position: int, name: str | None) -> None:
        """Give the true class of one of the changed patches on show, by its position among them. None clears it."""
        core = self._core
        with core.changing():
            result = core.require_result()
            review = result.review_of(result.trials.shown)
            if review is None:
                return
            analysis = result.analysis
            patches = result.class_map.patches
            row, column = patches.cells[review.changed[position]].tolist()
            if name is not None:
                x, y = patches.grid.centres(np.array([[row, column]]))[0].tolist()
                work = analysis.work.without_marks_at(x, y, analysis.classes).with_marks([Mark(x, y, name)])
                core.change(analysis=analysis.with_work(work.with_reviewed(review.digest, position + 1)))
            elif position in review.outcomes:
                x, y, _ = marked_cells(analysis.marks, patches.grid, analysis.classes)[row, column].mark
                core.change(analysis=analysis.with_work(analysis.work.without_marks_at(x, y, analysis.classes)))

    def sweep(self) -> None:
        """Of every patch, however large the region."""
        with self._core.action():
            self._set_trials(replace(self._core.require_result().trials, sweeps_every_patch=True))
            self._core.change_display(topic=Topic.CONTEXT)
            self._go_on()

    def set_border(self, centre_px: int, fill: str) -> None:
        core = self._core
        with core.action():
            analysis = core.require_analysis().with_choices(centre_px=centre_px, fill=fill)
            _ = analysis.borders  # says so if they cannot be used
            core.change(analysis=analysis)
            core.change_display(topic=Topic.CONTEXT)
            self._go_on()

    def _select(self, selection: Selection) -> None:
        core = self._core
        analysis = core.require_analysis()
        interrupted = core.state.recipe
        if replaced := core.state.new_region:
            interrupted = replaced.recipe_before
            analysis = replace(analysis.without_region(replaced.region), selected=replaced.selected_before)
        is_new = selection.region.digest not in analysis.work.regions
        new_region = NewRegion(selection.region, analysis.selected, interrupted) if is_new else None
        core.change(analysis=analysis.selecting(selection), new_region=new_region, recipe=None)
        core.end_simulation()
        self._go_on()

    def _focus(self, point: Sequence[float]) -> None:
        core = self._core
        with core.changing():
            result = core.require_result()
            core.change(analysis=result.analysis.selecting(Selection.of(result.region, point)))
            core.resume(Lane.FILMSTRIP)

    def _set_trials(self, trials: Trials) -> None:
        result = self._core.require_result()
        self._core.change(analysis=result.analysis.with_trials(result.region, trials))

    def _go_on(self) -> None:
        """With the region's steps, whether they were cancelled or have failed."""
        core = self._core
        own = set(core.state.region_steps.values())
        core.change(failures={step: sentence for step, sentence in core.state.failures.items() if step not in own})
        core.resume(*REGION_LANES)
