"""The Shift dock: how far the region is from the model's training data, or from other tissue."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QSlider, QSpinBox

from napari_ttt.analysis.choices import Part
from napari_ttt.charts.chart import Chart
from napari_ttt.shift.charts import SHIFT_CHARTS, Evidence, Variant, before_and_after
from napari_ttt.viewer.docks.base import Dock, chooser, row, sentence, set_choices
from napari_ttt.viewer.docks.plot import Plot

if TYPE_CHECKING:
    from napari_ttt.analysis.region import RegionAnalysis
    from napari_ttt.data.collection import TissueSource
    from napari_ttt.shift.measure import Shift

_REAL = "nothing"
_STEPS_A_SEVERITY = 10


class ShiftDock(Dock):
    def build(self) -> None:
        self.headline = sentence(bold=True)
        self.detail = sentence()
        self.reading = sentence()
        self.references = chooser("What the region is compared with", self._choose_reference)
        self.layers = chooser("The layer at which the DSM is taken", self._choose_layer)
        self.plots = chooser("What to plot", lambda _: self.refresh())
        self.plots.addItems(SHIFT_CHARTS)
        self.rank = QSpinBox(
            minimum=1, prefix="no. ", maximumWidth=105, toolTip="Step through the filters, most shifted first"
        )
        self.rank.valueChanged.connect(lambda _: self.refresh())
        self.plot_row = row(self.plots, self.rank, stretch=self.plots)
        self.plot = Plot(self.plugin.canvas.viewer)
        self.what_if = chooser("Simulate a shift of the region. The slide is not changed.", self._simulate)
        self.severity = QSlider(Qt.Orientation.Horizontal, maximum=2 * _STEPS_A_SEVERITY, value=_STEPS_A_SEVERITY)
        self.severity.setToolTip("Severity: 0 changes nothing, and 1, in the middle, is plain to see")
        self.severity.valueChanged.connect(self._simulate)
        self.what_if_row = row("What if", self.what_if, self.severity, stretch=self.severity)
        self.what_if.setMinimumContentsLength(10)
        for widget in (self.headline, self.detail, self.plot_row):
            self.column.addWidget(widget)
        self.column.addWidget(self.plot, stretch=100)
        self.column.addWidget(self.reading)
        self.add_row("Against", self.references, self.layers, stretch=self.references)
        self.column.addWidget(self.what_if_row)
        self.column.addStretch(1)
        self._plotted: object = None
        self._chart = Chart("", "")
        self._before_and_after = ""

    def refresh(self) -> None:
        state = self.state
        result = state.result
        self.references.setEnabled(state.analysis is not None)
        has_reference = state.analysis and (state.analysis.work.reference or (state.model and state.model.profile))
        current = state.analysis.reference_name if state.analysis and has_reference else "choose…"
        set_choices(self.references, [current, *(name for name in self._reference_choices() if name != current)], 0)
        self.what_if_row.setVisible(result is not None)
        if result:
            from napari_ttt.tasks.shifts import SIMULATED_SHIFTS

            names = [_REAL, *SIMULATED_SHIFTS]
            set_choices(self.what_if, names, names.index(state.what_if[0]) if state.what_if else 0)
            self.severity.setEnabled(state.what_if is not None)
        shift = result.shift if result else None
        self.detail.setVisible(shift is not None)
        for widget in (self.plot_row, self.plot, self.reading, self.layers):
            widget.setVisible(shift is not None and shift.is_complete)
        if result and shift and shift.is_complete:
            self._show(result, shift)
            return
        self._plotted = None
        placeholder = self.placeholder(Part.SHIFT, "to see how far that tissue is from the training data")
        self.headline.setText(shift.summary if shift else placeholder)
        if shift:  # a command's files hold the verdict, and not its histograms
            self.detail.setText(f"{shift.explanation} {placeholder}")

    def _choose_layer(self, index: int) -> None:
        self.workspace.maps.choose_layer(self.layers.itemText(index))

    def _show(self, result: RegionAnalysis, shift: Shift) -> None:
        layers = list(shift.distances_by_layer)
        set_choices(self.layers, layers, layers.index(shift.layer))
        self.rank.setMaximum(len(shift.distances))
        self.rank.setVisible(self.plots.currentIndex() == 0)
        variant = self._describe(result, shift)
        evidence = Evidence(shift, result.likelihood, variant, self.rank.value())
        shown = (
            shift.sample,
            shift.reference,
            shift.layer,
            result.likelihood,
            variant,
            evidence.rank,
            self.plots.currentText(),
        )
        if shown != self._plotted:
            self._plotted = shown
            self._chart = SHIFT_CHARTS[self.plots.currentText()](evidence)
            self._before_and_after = before_and_after(evidence) if variant and not self.state.simulation else ""
            self.plot.show_chart(self._chart)
        self.detail.setText(f"{self.detail.text()} {self._before_and_after}".strip())
        self.reading.setText(self._chart.note or self._why_no_likelihood())

    def _describe(self, result: RegionAnalysis, shift: Shift) -> Variant | None:
        """Returns what to plot beside the region."""
        simulation = self.state.simulation
        if simulation and simulation.shift and simulation.shift.sample:
            simulated = simulation.shift.at(shift.layer)
            before = result.class_map
            changed = int((simulation.class_map.labels != before.labels).sum())
            self.headline.setText(f"SIMULATED. {simulated.summary}")
            self.detail.setText(
                f"{changed:,} of {len(before.labels):,} {before.unit} change class. Real: {shift.summary}"
            )
            return Variant("Simulated", simulation.shift.sample, simulated.ratio, simulation.likelihood)
        self.headline.setText(shift.summary)
        self.detail.setText(shift.explanation)
        recipe = result.trials.shown
        adapted = result.features_by(recipe) if recipe else None
        return Variant("Adapted", adapted, likelihood=result.likelihood_by(recipe)) if adapted else None

    def _why_no_likelihood(self) -> str:
        if self.state.model and self.state.model.pixelcnn is None:
            return "This model has no PixelCNN: add one with napari-ttt profile --pixelcnn-steps 4000."
        return self.placeholder(Part.LIKELIHOOD, "")

    def _reference_choices(self) -> dict[str, Callable[[], object]]:
        state = self.state
        if state.analysis is None or state.model is None:
            return {}
        choose = self.workspace.maps.choose_reference
        choices: dict[str, Callable[[], object]] = {}
        if state.model.profile:
            choices[state.model.profile.name] = partial(choose, None)
        elif state.analysis.work.reference:
            choices["no reference"] = partial(choose, None)
        for name, tissue in self._open_tissue():
            while name in choices:
                name += " (another)"
            choices[name] = partial(choose, tissue, name)
        choices["another slide…"] = lambda: self._choose_path(QFileDialog.getOpenFileName(self, "A slide")[0])
        choices["a folder of patches…"] = lambda: self._choose_path(QFileDialog.getExistingDirectory(self, "Patches"))
        return choices

    def _open_tissue(self) -> list[tuple[str, TissueSource]]:
        """The open slides, and then their regions."""
        state = self.state
        analyses = dict(state.put_away)
        if state.analysis:
            analyses[state.analysis.slide.fingerprint] = state.analysis
        named: list[tuple[str, TissueSource]] = [(state.name_of(slide), slide) for slide in state.slides]
        for slide in state.slides:
            regions = analyses[slide.fingerprint].work.regions.values() if slide.fingerprint in analyses else ()
            for number, region in enumerate(regions, 1):
                named.append((f"region {number} of {state.name_of(slide)}", (slide, region)))
        return named

    def _choose_path(self, path: str) -> None:
        if path:
            self.workspace.maps.choose_reference(path)

    def _choose_reference(self, index: int) -> None:
        choose = self._reference_choices().get(self.references.itemText(index))
        if choose:
            choose()
        self.refresh()

    def _simulate(self) -> None:
        if self.what_if.currentText() == _REAL:
            self.workspace.maps.end_simulation()
        else:
            self.workspace.maps.simulate(self.what_if.currentText(), self.severity.value() / _STEPS_A_SEVERITY)
