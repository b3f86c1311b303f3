"""The Context dock: the same patches with less and less of their surroundings."""

from dataclasses import replace

import numpy as np
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QPushButton, QSlider, QSpinBox
from superqt import QRangeSlider

from napari_ttt.viewer.docks.base import Dock, button, chooser, row, sentence, set_choices, silenced
from napari_ttt.viewer.docks.context_findings import ContextFindings
from napari_ttt.viewer.examining import missing_parts
from napari_ttt.viewer.region_result import Border
from napari_ttt.viewer.scene import shown_sizes
from napari_ttt.viewer.state import ADAPTED, Analysis, ContextView

_FRAME_MS = 150


class ContextDock(Dock):
    def build(self) -> None:
        self.headline, self.problem, self.size_label = sentence(bold=True), sentence(), sentence()
        self.size_label.setWordWrap(False)
        self.size_label.setMinimumWidth(self.fontMetrics().horizontalAdvance("00 px, 00 µm_"))
        self.run = button("Sweep the region", "Classify each patch at every context size", self._sweep)
        self.views = chooser("What the region shows", self._choose_view)
        self.views.addItems([view.value for view in ContextView])
        self.unfold = QPushButton("Settings", checkable=True, toolTip="The centre, the border and a second model")
        self.unfold.toggled.connect(lambda _: self.refresh())
        self.view_row = row("Show", self.views, self.unfold, stretch=self.views)

        self.centre = QSpinBox(
            minimum=1, keyboardTracking=False, suffix=" px", toolTip="The middle that is always kept"
        )
        self.centre.setSingleStep(2)
        self.centre.valueChanged.connect(self._set_border)
        self.fills = chooser("Black is itself unfamiliar to a model; the others are controls", self._set_border)
        self.versus = chooser("A second model, on the same plots", self._choose_versus)
        self.settings_rows = [
            row("Centre", self.centre, "Border", self.fills, stretch=self.fills),
            row("Compare with", self.versus, stretch=self.versus),
        ]

        self.play = QPushButton("Play", checkable=True, toolTip="Go through the sizes")
        self._frames = QTimer(self, interval=_FRAME_MS)
        self._frames.timeout.connect(self._next_frame)
        self.play.toggled.connect(lambda is_on: self._frames.start() if is_on else self._frames.stop())
        tip = "Tissue left on each side of the centre. It shrinks to the right."
        self.slider, self.sliders = QSlider(Qt.Orientation.Horizontal), QRangeSlider(Qt.Orientation.Horizontal)
        self.slider.valueChanged.connect(lambda size: self._show_sizes(size))
        self.sliders.valueChanged.connect(lambda sizes: self._show_sizes(*sizes))
        self.sliders.setBarVisible(False)
        self.slider_row = row(self.play, self.slider, self.sliders, self.size_label, stretch=self.slider)
        self.slider_row.layout().setStretchFactor(self.sliders, 1)
        self.slider_row.setToolTip(tip)
        self.findings = ContextFindings(self.plugin.canvas.viewer, self.workspace)
        for widget in (self.headline, self.problem, self.run, self.view_row, *self.settings_rows, self.slider_row):
            self.column.addWidget(widget)
        self.column.addWidget(self.findings, stretch=100)
        self.column.addStretch(1)

    def refresh(self) -> None:
        analysis, result = self.state.analysis, self.state.result
        sweepings = analysis.sweepings(result) if analysis and result else []
        is_unfinished = bool(analysis and result and {"context", "versus"} & set(missing_parts(analysis, result)))
        is_idle = result is not None and "region" not in self.workspace.jobs.running
        self.run.setVisible(is_idle and (is_unfinished or not sweepings))
        self.run.setText("Finish the sweep" if sweepings else "Sweep the region")
        for widget in (self.view_row, self.findings):
            widget.setVisible(result is not None)
        for widget in self.settings_rows:
            widget.setVisible(result is not None and self.unfold.isChecked())
        self.views.setEnabled(bool(sweepings))
        self.slider_row.setVisible(bool(sweepings and self.state.display.context_view.size_count))
        if not (sweepings and self.state.display.topic == "context" and self.views.currentIndex() == 0):
            self.play.setChecked(False)
        self.findings.refresh()
        self.problem.setText((result.errors.get("versus") or result.errors.get("probe", "")) if result else "")
        self.problem.setVisible(bool(self.problem.text()))
        if analysis and result:
            self._show_settings(analysis)
        if not (result and sweepings and (stability := sweepings[0].stability)) or "context" in result.errors:
            self.headline.setText(self.placeholder("context", "to see whether its classes depend on the surroundings"))
            return
        self.headline.setText(f"{'' if sweepings[0].is_finished else 'So far: '}{stability.summary}")
        sweep = sweepings[0].sweep
        sizes = shown_sizes(self.state.display, len(sweep.context_px))
        set_choices(
            self.views, [each.value for each in ContextView], list(ContextView).index(self.state.display.context_view)
        )
        for widget, is_for_one in ((self.play, True), (self.slider, True), (self.sliders, False)):
            widget.setVisible(is_for_one == (len(sizes) == 1))
        with silenced(self.slider if len(sizes) == 1 else self.sliders) as slider:
            slider.setMaximum(len(sweep.context_px) - 1)
            slider.setValue(sizes[0] if len(sizes) == 1 else sizes)
        micrometres = f", {sweep.context_um[sizes[0]]:.0f} µm" if len(sizes) == 1 else ""
        self.size_label.setText(f"{', '.join(map(str, sweep.context_px[sizes]))} px{micrometres}")

    def _show_settings(self, analysis: Analysis) -> None:
        from napari_ttt.context.border import FILLS

        settings, config = analysis.context, analysis.model.config
        if not self.centre.hasFocus():
            with silenced(self.centre):
                self.centre.setMaximum(config.patch_size_pixels - 2)
                self.centre.setValue(settings.border.centre)
        set_choices(self.fills, FILLS, FILLS.index(settings.border.fill))
        sources = self._rival_sources()
        rivals = [None, ADAPTED, *(self.state.models.get(source, source) for source in sources)]
        names = ["nothing", "the adapted model", *map(self.state.model_name, sources)]
        set_choices(self.versus, names, rivals.index(settings.versus) if settings.versus in rivals else 0)

    def _rival_sources(self) -> list[str]:
        return [source for source in self.state.model_sources if source != self.state.model_source]

    def _choose_versus(self, index: int) -> None:
        if index < 2:
            self._change(versus=ADAPTED if index else None)
        else:
            self.workspace.load_model(self._rival_sources()[index - 2], lambda model: self._change(versus=model))

    def _set_border(self) -> None:
        if model := self.state.model:
            self._change(border=Border.of(model, self.centre.value(), self.fills.currentText()))

    def _change(self, **settings: object) -> None:
        with self.workspace.action():
            analysis = self.workspace.require_analysis()
            analysis.context = replace(analysis.context, **settings)  # type: ignore[arg-type]
            for result in analysis.regions:
                for part in ("probe", "context", "versus"):
                    result.errors.pop(part, None)
            self.workspace.show(topic="context")
            self.workspace.catch_up()

    def _sweep(self) -> None:
        if result := self.state.result:
            result.was_sweep_asked = True
            self._change()

    def _choose_view(self, index: int) -> None:
        view = list(ContextView)[index]
        spread = np.linspace(0, self._size_count() - 1, max(1, view.size_count)).round().astype(int)
        self.workspace.show(context_view=view, context_sizes=tuple(spread.tolist()), topic="context", measure=None)

    def _size_count(self) -> int:
        result = self.state.result
        return len(result.sweeping.sweep.context_px) if result and result.sweeping else 1

    def _show_sizes(self, *sizes: int) -> None:
        self.workspace.show(context_sizes=tuple(map(int, sizes)), topic="context", measure=None)

    def _next_frame(self) -> None:
        self._show_sizes((self.slider.value() + 1) % self._size_count())
