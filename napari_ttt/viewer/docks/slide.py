"""The Slide dock: the slide, the model, the scale, the legend, regions and export."""

from pathlib import Path

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import (
    QCheckBox,
    QDoubleSpinBox,
    QFileDialog,
    QLabel,
    QLineEdit,
    QMenu,
    QPushButton,
    QSpinBox,
)

from napari_ttt.sample_data import SAMPLE_SLIDES
from napari_ttt.viewer.colours import RAMP
from napari_ttt.viewer.docks.base import Dock, button, chooser, row, sentence, set_choices
from napari_ttt.viewer.docks.legend import Legend
from napari_ttt.viewer.shift_actions import show_measure
from napari_ttt.viewer.state import Measure

_CLICK_SIZES = (4, 8, 12, 16, 32)


class SlideDock(Dock):
    def build(self) -> None:
        self.slides = chooser("The open slides. Each keeps its results.", self._choose_slide)
        self.mpp = QLineEdit(placeholderText="needed", maximumWidth=60)
        self.mpp.editingFinished.connect(self._set_mpp)
        opener = button("Open…", "Open a whole-slide image", self._browse_slide)
        self.add_row("Slide", self.slides, self.mpp, "µm/px", opener, stretch=self.slides)

        self.models = chooser("The patch classifier", self._choose_model)
        self.stride = QSpinBox(minimum=1, maximum=4096, keyboardTracking=False, prefix="stride ")
        self.stride.setToolTip("Step between patches, in the model's pixels. Smaller is finer and slower.")
        # Several presses of + start one map, not one each.
        self._stride_settled = QTimer(self, singleShot=True, interval=400)
        self._stride_settled.timeout.connect(self._set_grid)
        self.stride.valueChanged.connect(lambda _: self._stride_settled.start())
        self._analysis: object = None
        self.glass = QCheckBox("glass", toolTip="Also classify patches in which no tissue was found")
        self.glass.clicked.connect(self._set_grid)
        self.add_row("Model", self.models, self.stride, self.glass, stretch=self.models)

        self.regions = chooser("Earlier regions, with their results", self._choose_region)
        self.new_region = QPushButton("New", toolTip="Other ways to select a region than Shift-click")
        self.new_region.setMenu(self._region_menu())
        self.map_kind = chooser(
            "Colour by class, by one class's probability, or by how unusual the tissue is", self._choose_map
        )
        exporter = button("Export…", "Save the map and every region's results as CSV and JSON", self._browse_export)
        self.add_row("Region", self.regions, self.new_region, stretch=self.regions)
        self.add_row("Map", self.map_kind, exporter, stretch=self.map_kind)

        ramp = QLabel(minimumWidth=40)
        stops = ", ".join(f"stop:{index / 2} #{code}" for index, code in enumerate(RAMP))
        ramp.setStyleSheet(f"background: qlineargradient(x1:0, x2:1, {stops})")
        self.threshold = QDoubleSpinBox(maximum=1, singleStep=0.05, value=self.state.display.threshold, prefix="≥ ")
        self.threshold.setToolTip("Patches below this probability are faint. The area counts the others.")
        self.threshold.valueChanged.connect(lambda value: self.workspace.show(threshold=value))
        self.area_above = sentence()
        self.area_above.setWordWrap(False)
        self.ramp_row = row("0", ramp, "1", self.threshold, self.area_above, stretch=ramp)
        self.column.addWidget(self.ramp_row)
        self.legend = Legend()
        self.column.addWidget(self.legend)
        for label in self.findChildren(QLabel):
            if label.text() in ("Slide", "Model", "Region", "Map"):
                label.setMinimumWidth(self.fontMetrics().horizontalAdvance("Region_") + 6)

    def refresh(self) -> None:
        state, slide, analysis = self.state, self.state.slide, self.state.analysis
        paths = [each.path for each in state.slides]
        names = [
            f"{each.path.name} ({each.mpp} µm/px)" if paths.count(each.path) > 1 else each.path.name
            for each in state.slides
        ]
        set_choices(self.slides, names, state.slides.index(slide) if slide else -1)
        self.mpp.setEnabled(slide is not None)
        if not self.mpp.isModified():
            self.mpp.setText(f"{slide.mpp:.4g}" if slide and slide.mpp else "")
        is_sample = slide is not None and slide.path in SAMPLE_SLIDES.values()
        self.mpp.setToolTip(f"The slide's µm per pixel{', an estimate for this sample' if is_sample else ''}")
        sources = self.workspace.model_sources
        names = list(map(self.workspace.model_name, sources))
        set_choices(
            self.models,
            [*names, "From a folder…"],
            sources.index(state.model_source) if state.model_source else -1,
        )
        for widget in (self.stride, self.glass, self.regions, self.new_region, self.map_kind):
            widget.setEnabled(analysis is not None)
        scene, shown = self.scene, state.display.probability_of
        self.legend.show_key(analysis, scene)
        self.ramp_row.setVisible(scene is not None and scene.key is None and shown is not None)
        if analysis is None:
            self.regions.clear()
            self.map_kind.clear()
            return
        if analysis is not self._analysis:
            self._analysis = analysis
            self.stride.setValue(analysis.stride)
        self.glass.setChecked(not analysis.tissue_only)
        names = [f"{number}: {len(each.before.patches):,} patches" for number, each in enumerate(analysis.regions, 1)]
        current = analysis.regions.index(analysis.selected) + 1 if analysis.selected else 0
        set_choices(self.regions, ["None: Shift-click the slide", *names], current)
        kinds = [
            "Classes",
            *(each.value for each in Measure),
            *(f"Probability of {name}" for name in analysis.model.classes),
        ]
        measure = state.display.measure
        current = kinds.index(measure.value) if measure else 0 if shown is None else 1 + len(Measure) + shown
        set_choices(self.map_kind, kinds, current)
        if shown is not None:
            if result := analysis.selected:
                maps = [each.probabilities[:, shown] for each in (result.before, result.after) if each]
            elif class_map := analysis.class_map:
                maps = [class_map.probabilities[..., shown][class_map.labels >= 0]]
            else:
                maps = []
            areas = [(values >= state.display.threshold).sum() * analysis.cell_mm2 for values in maps]
            self.area_above.setText(f"{' → '.join(f'{area:.3f}' for area in areas)} mm²")

    def _region_menu(self) -> QMenu:
        menu, draw = QMenu(self), self.plugin.pointer.start_drawing
        menu.addAction("Draw a rectangle", lambda: draw("add_rectangle"))
        menu.addAction("Draw freehand", lambda: draw("add_polygon_lasso"))
        menu.addAction("The visible area", lambda: self.workspace.select(self.plugin.canvas.visible_region()))
        menu.addAction("All tissue", lambda: self.workspace.select_all())
        sizes = menu.addMenu("Size of a Shift-click")
        for cells in _CLICK_SIZES:
            action = sizes.addAction(
                f"{cells} × {cells} patches", lambda cells=cells: setattr(self.state, "click_cells", cells)
            )
            action.setCheckable(True)
            sizes.aboutToShow.connect(
                lambda action=action, cells=cells: action.setChecked(cells == self.state.click_cells)
            )
        return menu

    def _choose_slide(self, index: int) -> None:
        self.workspace.show_slide(self.state.slides[index])

    def _choose_model(self, index: int) -> None:
        sources = self.workspace.model_sources
        source = sources[index] if index < len(sources) else QFileDialog.getExistingDirectory(self, "Model folder")
        if source:
            self.workspace.choose_model(source)
        else:
            self.refresh()

    def _choose_region(self, index: int) -> None:
        if analysis := self.state.analysis:
            self.workspace.recall(analysis.regions[index - 1] if index else None)

    def _choose_map(self, index: int) -> None:
        if 0 < index <= len(Measure):
            show_measure(self.workspace, list(Measure)[index - 1])
        else:
            self.workspace.show(measure=None, probability_of=index - 1 - len(Measure) if index else None)

    def _set_mpp(self) -> None:
        if self.state.slide and self.mpp.isModified():
            self.mpp.setModified(False)
            try:
                mpp = float(self.mpp.text().replace(",", "."))
            except ValueError:
                self.workspace.fail(f"{self.mpp.text()!r} is not a number: enter the µm/px, such as 0.25.")
            else:
                self.workspace.open(self.state.slide.path, mpp)

    def _set_grid(self) -> None:
        analysis, chosen = self.state.analysis, (self.stride.value(), not self.glass.isChecked())
        if analysis and chosen != (analysis.stride, analysis.tissue_only):
            self.workspace.set_grid(*chosen)

    def _browse_slide(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open a slide")[0]:
            self.workspace.open(path)

    def _browse_export(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Export into"):
            self.workspace.export(Path(folder))
