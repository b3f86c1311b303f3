"""The Context dock: the same patches with less and less of their surroundings."""

import numpy as np
import pyqtgraph
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QSlider

from napari_ttt.viewer import painting
from napari_ttt.viewer.docks.base import Dock, button, row, sentence
from napari_ttt.viewer.docks.plot import Plot

_MAX_CURVES = 3


class ContextDock(Dock):
    def build(self) -> None:
        self.headline, self.size_label = sentence(bold=True), sentence()
        self.size_label.setMinimumWidth(self.fontMetrics().horizontalAdvance("000 px, 000 µm"))
        self.run = button(
            "Remove context",
            "Classify each patch at every context size",
            lambda: self.workspace.redo("context"),
        )
        self.slider = QSlider(
            Qt.Orientation.Horizontal, toolTip="Tissue left around each patch's centre; the rest is black"
        )
        self.slider.valueChanged.connect(self._slide)
        self.slider_row = row("Context", self.slider, self.size_label, stretch=self.slider)
        self.plot = Plot(self.plugin.canvas.viewer, "Context of the clicked patch (px)", "Probability")
        self.plot.setToolTip("Click another patch in the region to see its curves")
        self.plot.setYRange(0, 1)
        self.marker = pyqtgraph.InfiniteLine(pen={"color": "#888888", "style": Qt.PenStyle.DashLine, "width": 2})
        for widget in (self.headline, self.run, self.slider_row):
            self.column.addWidget(widget)
        self.column.addWidget(self.plot, stretch=100)
        self.column.addStretch(1)
        self._plotted: object = None

    def refresh(self) -> None:
        result = self.state.result
        sweep = result.sweep if result else None
        self.run.setVisible(result is not None and sweep is None and "region" not in self.workspace.jobs.running)
        for widget in (self.slider_row, self.plot):
            widget.setVisible(sweep is not None)
        if result is None or sweep is None:
            self._plotted = None
            self.headline.setText(self.placeholder("context", "to see whether its classes depend on the surroundings"))
            return
        size, last = painting.context_in_effect(result, self.state.display) or 0, len(sweep.context_px) - 1
        self.slider.blockSignals(True)
        self.slider.setMaximum(last)
        self.slider.setValue(last - size)  # like the plot, it grows to the right
        self.slider.blockSignals(False)
        self.size_label.setText(f"{sweep.context_px[size]} px, {sweep.context_um[size]:.0f} µm")
        self.marker.setValue(sweep.context_px[size])
        if self._plotted == (sweep, result.focus):
            return
        self._plotted = (sweep, result.focus)
        self.headline.setText(sweep.summary)
        curves, colours = sweep.probabilities[:, result.focus], painting.class_colours(len(sweep.classes))
        # The class at full context always shows, beside whichever come closest to winning.
        ranked = dict.fromkeys([curves[0].argmax(), *np.argsort(-curves.max(0))])
        self.plot.reset()
        for label in list(ranked)[:_MAX_CURVES]:
            pen = {"color": colours[label].tolist(), "width": 2}
            self.plot.add_curve(sweep.classes[label], sweep.context_px, curves[:, label], pen=pen)
        self.plot.addItem(self.marker)

    def _slide(self, value: int) -> None:
        self.workspace.show(context_index=self.slider.maximum() - value)
