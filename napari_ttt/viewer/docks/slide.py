"""The Slide dock: the slide, the model, the scale, the legend, regions and export."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from qtpy.QtWidgets import QDoubleSpinBox, QLabel

from napari_ttt.analysis.colours import RAMP
from napari_ttt.viewer.docks.base import Dock, button, chooser, menu_button, row, sentence, set_choices
from napari_ttt.viewer.docks.legend import Legend
from napari_ttt.viewer.docks.menus import ExportMenu, RegionMenu
from napari_ttt.viewer.docks.sources import ModelRow, SlideRow
from napari_ttt.viewer.docks.tissue_row import TissueRow
from napari_ttt.viewer.keys import NEXT_REGION_KEY
from napari_ttt.viewer.state import Display

if TYPE_CHECKING:
    from napari_ttt.analysis.analysis import Analysis
    from napari_ttt.analysis.region import RegionAnalysis

_CLASSES = "Classes"
_TISSUE = "Tissue kept and left out"
_PROBABILITY = "Probability of "


class SlideDock(Dock):
    def build(self) -> None:
        self.slide_row = SlideRow(self.plugin.canvas.viewer, self.workspace)
        self.model_row = ModelRow(self.workspace)
        self.column.addWidget(self.slide_row)
        self.column.addWidget(self.model_row)
        tip = "The slide is over twice as coarse as the model's training patches, so the map will be unreliable"
        self.insist = button("Run it anyway", tip, self.workspace.slides.allow_coarse)
        self.column.addWidget(self.insist)
        self.regions = chooser(
            f"Earlier regions, with their results. {NEXT_REGION_KEY} goes to the next.", self._choose_region
        )
        tip = "Other ways to select a region than Shift-click, and annotations"
        self.new_region, _ = menu_button("New", tip, RegionMenu(self, self.plugin))
        tip = "Colour by class, by one class's probability, or by how unusual the tissue is; or see what was left out"
        self.map_kind = chooser(tip, self._choose_map)
        self.exporter, _ = menu_button("Export", "Take the results away", ExportMenu(self, self.plugin))
        self.add_row("Region", self.regions, self.new_region, stretch=self.regions)
        self.add_row("Map", self.map_kind, self.exporter, stretch=self.map_kind)

        ramp = QLabel(minimumWidth=40)
        stops = ", ".join(f"stop:{index / 2} #{code}" for index, code in enumerate(RAMP))
        ramp.setStyleSheet(f"background: qlineargradient(x1:0, x2:1, {stops})")
        self.threshold = QDoubleSpinBox(maximum=1, singleStep=0.05, value=self.state.display.threshold, prefix="≥ ")
        self.threshold.setToolTip("Patches below this probability are faint. The area counts the others.")
        self.threshold.valueChanged.connect(lambda value: self.workspace.maps.show(threshold=value))
        self.area_above = sentence()
        self.area_above.setWordWrap(False)
        self.ramp_row = row("0", ramp, "1", self.threshold, self.area_above, stretch=ramp)
        self.column.addWidget(self.ramp_row)
        self.tissue_row = TissueRow(self.plugin)
        self.column.addWidget(self.tissue_row)
        self.legend = Legend()
        self.column.addWidget(self.legend)
        for label in self.findChildren(QLabel):
            if label.text() in ("Slide", "Model", "Region", "Map"):
                label.setMinimumWidth(self.fontMetrics().horizontalAdvance("Region_") + 6)

    def refresh(self) -> None:
        state = self.state
        analysis = state.analysis
        self.slide_row.refresh()
        self.model_row.refresh()
        self.tissue_row.refresh()
        self.insist.setVisible(analysis is not None and analysis.basis.is_too_coarse)
        for widget in (self.regions, self.new_region, self.map_kind, self.exporter):
            widget.setEnabled(analysis is not None)
        scene = self.scene
        label = state.display.probability_of
        self.legend.show_key(state, scene)
        self.ramp_row.setVisible(scene is not None and scene.key is None and label is not None)
        if analysis is None:
            self.regions.clear()
            self.map_kind.clear()
            return
        regions = analysis.regions
        names = [f"{number}: {_size_of(each)}" for number, each in enumerate(regions, 1)]
        current = next((number for number, each in enumerate(regions, 1) if each.region == analysis.selected), 0)
        set_choices(self.regions, ["None: Shift-click the slide", *names], current)
        maps = list(self._maps(analysis))
        set_choices(self.map_kind, maps, maps.index(_name_of_map(state.display, analysis)))
        if label is not None:
            self._show_area_above(analysis, label)

    def _show_area_above(self, analysis: Analysis, label: int) -> None:
        result = self.state.result
        maps = (result.before, result.after) if result else (analysis.class_map,)
        areas = []
        for each in filter(None, maps):
            is_above = (each.probabilities[:, label] >= self.state.display.threshold) & (each.labels >= 0)
            areas.append(is_above.sum() * each.row_mm2)
        self.area_above.setText(f"{' → '.join(f'{area:.3f}' for area in areas)} mm²")

    def _choose_region(self, index: int) -> None:
        if analysis := self.state.analysis:
            self.workspace.regions.recall(analysis.regions[index - 1].region if index else None)

    def _choose_map(self, index: int) -> None:
        if analysis := self.state.analysis:
            self._maps(analysis)[self.map_kind.itemText(index)]()

    def _maps(self, analysis: Analysis) -> dict[str, Callable[[], None]]:
        """By name, with the action that shows each."""
        show = partial(self.workspace.maps.show, score=None)
        maps: dict[str, Callable[[], None]] = {
            _CLASSES: partial(show, probability_of=None),
            _TISSUE: self.workspace.maps.show_tissue,
        }
        for column, score in analysis.available_scores.items():
            maps[score.title] = partial(self.workspace.maps.show_score, column)
        for label, name in enumerate(analysis.classes):
            maps[_PROBABILITY + name] = partial(show, probability_of=label)
        return maps


def _size_of(region: RegionAnalysis) -> str:
    if region.before:
        return f"{len(region.before.patches):,} patches"
    mpp_x, mpp_y = region.analysis.slide.require_mpp_xy()
    return f"{region.region.geometry.area * mpp_x * mpp_y / 1e6:.3g} mm²"


def _name_of_map(display: Display, analysis: Analysis) -> str:
    if display.shows_tissue:
        return _TISSUE
    if display.score:
        return analysis.available_scores[display.score].title
    if display.probability_of is None:
        return _CLASSES
    return _PROBABILITY + analysis.classes[display.probability_of]
