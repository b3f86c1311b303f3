"""The Shift dock: how far the region is from the model's training data, or from other tissue."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QSlider, QSpinBox

from napari_ttt.shift.charts import SHIFT_CHARTS, Evidence, Variant, before_and_after
from napari_ttt.viewer import shift_actions
from napari_ttt.viewer.docks.base import Dock, chooser, row, sentence, set_choices
from napari_ttt.viewer.docks.plot import Plot
from napari_ttt.viewer.region_result import RegionResult

if TYPE_CHECKING:
    from napari_ttt.data.collection import TissueSource
    from napari_ttt.shift.measure import Shift

_REAL = "nothing"
_STEPS_A_SEVERITY = 10


class ShiftDock(Dock):
    def build(self) -> None:
        self.headline, self.detail, self.reading = sentence(bold=True), sentence(), sentence()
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

    def refresh(self) -> None:
        analysis, result, simulation = self.state.analysis, self.state.result, self.state.simulation
        self.references.setEnabled(analysis is not None)
        current = analysis.reference.name if analysis and analysis.reference else "choose…"
        set_choices(self.references, [current, *(name for name in self._reference_choices() if name != current)], 0)
        self.what_if_row.setVisible(result is not None)
        if result:
            from napari_ttt.tasks.shifts import SIMULATED_SHIFTS

            is_simulating = simulation or "what-if" in self.workspace.jobs.running
            set_choices(self.what_if, [_REAL, *SIMULATED_SHIFTS], self.what_if.currentIndex() if is_simulating else 0)
            self.severity.setEnabled(bool(is_simulating))
        for widget in (self.detail, self.plot_row, self.plot, self.reading, self.layers):
            widget.setVisible(bool(result and result.shift))
        if analysis and result and (shift := analysis.shift_of(result)):
            self._show(result, shift)
        else:
            self._plotted = None
            self.headline.setText(self.placeholder("shift", "to see how far that tissue is from the training data"))

    def _choose_layer(self, index: int) -> None:
        if analysis := self.state.analysis:
            analysis.shift_layer = self.layers.itemText(index)
            self.workspace.changed.emit()

    def _show(self, result: RegionResult, shift: "Shift") -> None:
        names, simulation = list(shift.distances_by_layer), self.state.simulation
        layer, plot_name = shift.layer, self.plots.currentText()
        set_choices(self.layers, names, names.index(layer))
        self.rank.setMaximum(len(shift.distances))
        self.rank.setVisible(self.plots.currentIndex() == 0)
        shown = (
            result.shift,
            layer,
            plot_name,
            self.rank.value(),
            result.likelihood,
            result.attempt,
            result.attempt and result.attempt.likelihood,
            simulation,
            *result.errors,
        )
        if self._plotted == shown:
            return
        self._plotted, variant = shown, None
        if simulation and simulation.shift:
            simulated = simulation.shift.at(layer)
            changed = int((simulation.prediction.labels != result.before.labels).sum())
            self.headline.setText(f"SIMULATED. {simulated.summary}")
            self.detail.setText(
                f"{changed:,} of {len(result.before.labels):,} {result.before.unit} change class. Real: {shift.summary}"
            )
            variant = Variant("Simulated", simulated.seen, simulated.ratio, simulation.likelihood)
        else:
            self.headline.setText(shift.summary)
            self.detail.setText(shift.explanation)
            if (attempt := result.attempt) and attempt.seen:
                # Against today's reference, which may have changed since.
                recoloured = (
                    attempt.likelihood
                    and result.likelihood
                    and replace(result.likelihood, values=attempt.likelihood.values)
                )
                variant = Variant("Adapted", attempt.seen, likelihood=recoloured)
                self.detail.setText(
                    f"{shift.explanation} {before_and_after(Evidence(shift, result.likelihood, variant))}"
                )
        chart = SHIFT_CHARTS[plot_name](Evidence(shift, result.likelihood, variant, self.rank.value()))
        self.plot.show_chart(chart)
        self.reading.setText(chart.note or self._why_no_likelihood())

    def _why_no_likelihood(self) -> str:
        if self.state.model and self.state.model.pixelcnn is None:
            return "This model has no PixelCNN: add one with napari-ttt profile --pixelcnn-steps 4000."
        return self.placeholder("likelihood", "")

    def _reference_choices(self) -> dict[str, Callable[[], object]]:
        analysis, choose = self.state.analysis, partial(shift_actions.choose_reference, self.workspace)
        if analysis is None:
            return {}
        from napari_ttt.models.reference import PROFILE_NAME

        choices = {PROFILE_NAME: partial(choose, None)} if analysis.model.profile else {}
        named: list[tuple[str, TissueSource]] = [(self.state.name_of(slide), slide) for slide in self.state.slides]
        for other in sorted(self.workspace.analyses, key=id):
            grid = "" if other.stride == analysis.stride else f", stride {other.stride}"
            for number, result in enumerate(other.regions if other.model is analysis.model else [], 1):
                named.append(
                    (f"region {number} of {self.state.name_of(other.slide)}{grid}", (other.slide, result.region))
                )
        for name, source in named:
            while name in choices:
                name += " (another)"
            choices[name] = partial(choose, source, name)
        return {
            **choices,
            "another slide…": lambda: (path := QFileDialog.getOpenFileName(self, "A slide")[0]) and choose(path),
            "a folder of patches…": lambda: (
                (path := QFileDialog.getExistingDirectory(self, "Patches")) and choose(path)
            ),
        }

    def _choose_reference(self, index: int) -> None:
        if index:
            self._reference_choices()[self.references.itemText(index)]()
        self.refresh()

    def _simulate(self) -> None:
        if self.what_if.currentText() == _REAL:
            self.workspace.end_simulation()
            self.workspace.changed.emit()
        else:
            severity = self.severity.value() / _STEPS_A_SEVERITY
            shift_actions.simulate_shift(self.workspace, self.what_if.currentText(), severity)
