"""The Shift dock: how far the region is from the model's training data."""

import numpy as np
from qtpy.QtWidgets import QSpinBox

from napari_ttt.viewer.docks.base import Dock, row, sentence
from napari_ttt.viewer.docks.plot import BLUE, ORANGE, Plot

_BINS = 24


class ShiftDock(Dock):
    def build(self) -> None:
        self.headline, self.detail, self.filter = sentence(bold=True), sentence(), sentence()
        self.plot = Plot(self.plugin.canvas.viewer, "The filter's mean activation in a patch", "Share of patches")
        self.rank = QSpinBox(minimum=1, toolTip="Step through the filters, most shifted first")
        self.rank.valueChanged.connect(lambda _: self.refresh())
        self.stepper = row("Rank", self.rank, self.filter, stretch=self.filter)
        for widget in (self.headline, self.detail):
            self.column.addWidget(widget)
        self.column.addWidget(self.plot, stretch=100)
        self.column.addWidget(self.stepper)
        self.column.addStretch(1)
        self._plotted: object = None

    def refresh(self) -> None:
        shift = self.state.result.shift if self.state.result else None
        for widget in (self.detail, self.plot, self.stepper):
            widget.setVisible(shift is not None)
        if shift is None:
            self._plotted = None
            self.headline.setText(self.placeholder("shift", "to see how far that tissue is from the training data"))
            return
        self.rank.setMaximum(len(shift.distances))
        if self._plotted == (shift, self.rank.value()):
            return
        self._plotted = (shift, self.rank.value())
        self.headline.setText(f"{shift.headline} DSM {shift.score:.3g} at {shift.layer}.")
        self.detail.setText(shift.explanation)
        index = np.argsort(-shift.distances, kind="stable")[self.rank.value() - 1]
        self.filter.setText(f"Filter {index}: distance {shift.distances[index]:.3g}")
        source, region = shift.source_features[:, index], shift.features[:, index]
        edges = np.histogram_bin_edges(np.concatenate([source, region]), _BINS)
        self.plot.reset()
        for name, values, colour in (("Source", source, BLUE), ("Region", region, ORANGE)):
            shares = np.histogram(values, edges)[0] / len(values)
            self.plot.add_curve(name, edges, shares, stepMode="center", fillLevel=0, pen=colour, brush=f"{colour}70")
