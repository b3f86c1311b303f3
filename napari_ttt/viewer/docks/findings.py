"""The lower half of the Adapt dock: the changed patches, the class changes, the methods tried and the loss."""

from __future__ import annotations

from typing import TYPE_CHECKING

import napari
import numpy as np
from qtpy.QtWidgets import QAbstractItemView, QCheckBox, QTabWidget

from napari_ttt.charts.chart import LINE_COLOURS
from napari_ttt.viewer.docks.base import as_tooltip, sentence, stack
from napari_ttt.viewer.docks.gallery import Gallery
from napari_ttt.viewer.docks.plot import Plot
from napari_ttt.viewer.docks.table import Table
from napari_ttt.viewer.state import Lane
from napari_ttt.viewer.workspace import Workspace

if TYPE_CHECKING:
    from napari_ttt.analysis.region import RegionAnalysis
    from napari_ttt.analysis.region_steps import Adaptation
    from napari_ttt.analysis.work import Recipe


class Findings(QTabWidget):
    def __init__(self, viewer: napari.Viewer, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self.recoloured = QCheckBox("recolour", toolTip="Show the tissue as this method hands it to the model")
        self.recoloured.clicked.connect(lambda checked: workspace.maps.show(recoloured=checked))
        self.setCornerWidget(self.recoloured)
        self.gallery = Gallery(workspace)
        self.gain = sentence()
        self.gain.setToolTip(
            "Each patch's stripe shows its class before and after. Keys are the legend's numbers; 0 clears a mark.\n"
            "The order is random: mark from the first on, since picking patches would bias the gain."
        )
        page = stack(self.gallery, self.gain)
        self.changes = Table("How many patches went from one class to another")
        self.recipes = Table("Every method tried on this region. Click one to show its map.")
        self.recipes.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.recipes.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.recipes.cellClicked.connect(self._show_recipe)
        self.plot = Plot(viewer)
        for widget, title in (
            (page, "Patches"),
            (self.changes, "Classes"),
            (self.recipes, "Methods"),
            (self.plot, "Loss"),
        ):
            self.addTab(widget, title)
        self._tabulated: Adaptation | None = None
        self._plotted: tuple[float, ...] = ()
        workspace.progressed.connect(self._draw_losses)

    def refresh(self) -> None:
        state = self._workspace.state
        result = state.result
        adaptation = result.adaptation if result else None
        self.recoloured.setEnabled(bool(adaptation and adaptation.colour))
        self.recoloured.setChecked(state.display.recoloured)
        self.gallery.refresh()
        self._draw_losses()
        self.gain.setText(_gain_sentence(result) if result else "")
        if result and result.trials.recipes:
            self._list_recipes(result)
        else:
            self.recipes.setRowCount(0)
        if adaptation is not self._tabulated:
            self._tabulated = adaptation
            self.changes.setRowCount(0)
            if result and adaptation:
                self._list_changes(result, adaptation)

    def _list_changes(self, result: RegionAnalysis, adaptation: Adaptation) -> None:
        from napari_ttt.inference.patch_map import count_changes

        rows = [[old, new, f"{count:,}"] for old, new, count in count_changes(result.class_map, adaptation.after)]
        self.changes.fill(["From", "To", result.class_map.unit.capitalize()], rows, text_columns=2)

    def _list_recipes(self, result: RegionAnalysis) -> None:
        recipes = result.trials.recipes
        rows = [_recipe_row(result, recipe) for recipe in recipes]
        self.recipes.fill(["Method", "Changed", "Gain by your marks"], rows)
        for row, recipe in enumerate(recipes):
            adaptation = result.adaptation_by(recipe)
            summary = adaptation.report.summary if adaptation else "Click to run it again."
            self.recipes.item(row, 0).setToolTip(as_tooltip(f"{rows[row][0]}. {summary}"))
            if recipe == result.trials.shown:
                self.recipes.selectRow(row)

    def _show_recipe(self, row: int) -> None:
        if result := self._workspace.state.result:
            self._workspace.regions.show_recipe(result.trials.recipes[row])

    def _draw_losses(self) -> None:
        job = self._workspace.jobs.running.get(Lane.REGION)
        result = self._workspace.state.result
        live = tuple(job.losses) if job and job.latest.loss is not None else ()
        losses = live or (result.report.losses if result and result.report else ())
        if losses == self._plotted and self.isTabVisible(self.indexOf(self.plot)) == bool(losses):
            return
        self.setTabVisible(self.indexOf(self.plot), bool(losses))
        if live and live[:1] != self._plotted[:1]:  # a new descent has begun
            self.setCurrentWidget(self.plot)
        elif not losses and self._plotted:
            self.setCurrentIndex(0)
        self._plotted = losses
        self.plot.reset("Step", "Loss")
        self.plot.add_curve(
            None, np.array(losses), pen={"color": LINE_COLOURS[0], "width": 2}, symbol="o", symbolSize=4
        )
        steps = range(0, len(losses), max(1, len(losses) // 6))
        self.plot.getAxis("bottom").setTicks([[(step, str(step)) for step in steps]])


def _recipe_row(result: RegionAnalysis, recipe: Recipe) -> list[str]:
    from napari_ttt.adaptation.methods import METHODS

    # Stored results may name a method or a setting that this release lacks.
    fields = METHODS[recipe.method].model_fields if recipe.method in METHODS else {}
    defaults = {name: field.default for name, field in fields.items()}
    unusual = (f"{name} {value}" for name, value in recipe.settings.items() if value != defaults.get(name))
    title = ", ".join([recipe.method, *unusual])
    adaptation = result.adaptation_by(recipe)
    if adaptation is None:
        return [title, "click to run", "–"]
    changed = np.count_nonzero(result.class_map.labels != adaptation.after.labels)
    review = result.review_of(recipe)
    gain = str(review.gain) if review and review.gain else "–"
    return [title, "declined" if adaptation.report.declined else f"{changed:,}", gain]


def _gain_sentence(result: RegionAnalysis) -> str:
    review = result.review_of(result.trials.shown)
    if review is None:
        return ""
    if review.gain:
        return review.summary
    if len(review.changed) == 0:
        is_whole = result.class_map.unit == "patches"
        return "No patch changed, so the accuracy is the same." if is_whole else "No patch's main class changed."
    return "Did it help? Click a patch, press its true class's number."
