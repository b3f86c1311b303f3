"""The Context dock: the same patches with less and less of their surroundings."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QPushButton, QSlider, QSpinBox
from superqt import QRangeSlider

from napari_ttt.analysis.choices import ADAPTED, Part
from napari_ttt.viewer.docks.base import Dock, button, chooser, row, sentence, set_choices, silenced
from napari_ttt.viewer.docks.context_findings import ContextFindings
from napari_ttt.viewer.scene import shown_sizes
from napari_ttt.viewer.state import ContextView, Lane, Topic

if TYPE_CHECKING:
    from napari_ttt.analysis.analysis import Analysis
    from napari_ttt.context.sweep import ContextSweep

_FRAME_MS = 150


class ContextDock(Dock):
    def build(self) -> None:
        self.headline = sentence(bold=True)
        self.problem = sentence()
        self.size_label = sentence()
        self.size_label.setWordWrap(False)
        self.size_label.setMinimumWidth(self.fontMetrics().horizontalAdvance("00 px, 00 µm_"))
        self.run = button("Sweep the region", "Classify each patch at every context size", self.workspace.regions.sweep)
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
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.sliders = QRangeSlider(Qt.Orientation.Horizontal)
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
        state = self.state
        result = state.result
        sweeps = state.sweeps
        steps = (state.region_steps.get(part) for part in (Part.SWEEP, Part.RIVAL_SWEEP))
        is_unfinished = any(step and state.lacks(step) for step in steps)
        is_idle = result is not None and Lane.REGION not in self.workspace.jobs.running
        self.run.setVisible(is_idle and (is_unfinished or not sweeps))
        self.run.setText("Finish the sweep" if sweeps else "Sweep the region")
        for widget in (self.view_row, self.findings):
            widget.setVisible(result is not None)
        for widget in self.settings_rows:
            widget.setVisible(result is not None and self.unfold.isChecked())
        self.views.setEnabled(bool(sweeps))
        self.slider_row.setVisible(bool(sweeps and state.display.context_view.size_count))
        if not (sweeps and state.display.topic is Topic.CONTEXT and self.views.currentIndex() == 0):
            self.play.setChecked(False)
        self.findings.refresh()
        self.problem.setText(state.failure_of(Part.RIVAL_SWEEP) or state.failure_of(Part.FILMSTRIP))
        self.problem.setVisible(bool(self.problem.text()))
        if result:
            self._show_settings(result.analysis)
        if sweeps and not state.failure_of(Part.SWEEP):
            self._show_sweep(sweeps[0])
        else:
            self.headline.setText(self.placeholder(Part.SWEEP, "to see whether its classes depend on the surroundings"))

    def _show_sweep(self, sweep: ContextSweep) -> None:
        display = self.state.display
        self.headline.setText(f"{'' if sweep.is_complete else 'So far: '}{sweep.stability.summary}")
        sizes = shown_sizes(display, len(sweep.context_px))
        set_choices(self.views, [each.value for each in ContextView], list(ContextView).index(display.context_view))
        is_one_size = len(sizes) == 1
        self.play.setVisible(is_one_size)
        self.slider.setVisible(is_one_size)
        self.sliders.setVisible(not is_one_size)
        with silenced(self.slider if is_one_size else self.sliders) as slider:
            slider.setMaximum(len(sweep.context_px) - 1)
            slider.setValue(sizes[0] if is_one_size else sizes)
        micrometres = f", {sweep.context_um[sizes[0]]:.0f} µm" if is_one_size else ""
        self.size_label.setText(f"{', '.join(map(str, sweep.context_px[sizes]))} px{micrometres}")

    def _show_settings(self, analysis: Analysis) -> None:
        from napari_ttt.context.border import FILLS

        borders = analysis.borders
        if not self.centre.hasFocus():
            with silenced(self.centre):
                self.centre.setMaximum(borders.side_px - 2)
                self.centre.setValue(borders.centre_px)
        set_choices(self.fills, FILLS, FILLS.index(borders.fill))
        names = ["nothing", "the adapted model", *map(self.state.model_name, self._rival_sources())]
        versus = analysis.choices.versus
        if versus is None or isinstance(versus, str):
            set_choices(self.versus, names, int(versus == ADAPTED))
            return
        known = self.state.known_models
        fingerprints = [known[source].fingerprint if source in known else "" for source in self._rival_sources()]
        if versus.fingerprint in fingerprints:
            set_choices(self.versus, names, 2 + fingerprints.index(versus.fingerprint))
        else:
            set_choices(self.versus, [*names, f"{versus.name}, as saved"], len(names))

    def _rival_sources(self) -> list[str]:
        return [source for source in self.state.model_sources if source != self.state.model_source]

    def _choose_versus(self, index: int) -> None:
        sources = self._rival_sources()
        if index < 2:
            self.workspace.models.compare_with(ADAPTED if index else None)
        elif index - 2 < len(sources):
            self.workspace.models.compare_with_model(sources[index - 2])

    def _set_border(self) -> None:
        self.workspace.regions.set_border(self.centre.value(), self.fills.currentText())

    def _choose_view(self, index: int) -> None:
        view = list(ContextView)[index]
        spread = np.linspace(0, self._size_count() - 1, max(1, view.size_count)).round().astype(int)
        self.workspace.maps.show(
            context_view=view, context_sizes=tuple(spread.tolist()), topic=Topic.CONTEXT, score=None
        )

    def _size_count(self) -> int:
        return len(self.state.sweeps[0].context_px) if self.state.sweeps else 1

    def _show_sizes(self, *sizes: int) -> None:
        self.workspace.maps.show(context_sizes=tuple(map(int, sizes)), topic=Topic.CONTEXT, score=None)

    def _next_frame(self) -> None:
        self._show_sizes((self.slider.value() + 1) % self._size_count())
