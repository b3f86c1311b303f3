"""A small plot in napari's theme."""

import html

import napari
import pyqtgraph
from napari.utils.theme import get_theme
from qtpy.QtCore import QSize
from qtpy.QtWidgets import QSizePolicy

from napari_ttt.charts.chart import Chart, line_colours


class Plot(pyqtgraph.PlotWidget):
    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(enableMenu=False)
        self._viewer = viewer
        self._labels = {"bottom": "", "left": ""}
        self.setMouseEnabled(x=False, y=False)
        self.hideButtons()
        for side in self._labels:
            self.getAxis(side).enableAutoSIPrefix(False)
        self.setMinimumHeight(110)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.legend = pyqtgraph.LegendItem(colCount=3, verSpacing=-8, labelTextSize="8pt", frame=False)
        self.legend.setParentItem(self.plotItem)
        self.plotItem.layout.addItem(self.legend, 4, 1)
        self.legend.layout.setContentsMargins(0, 0, 0, 0)
        self.plotItem.layout.setContentsMargins(1, 6, 6, 0)
        viewer.events.theme.connect(self._apply_theme)
        self._apply_theme()

    def sizeHint(self) -> QSize:
        return QSize(300, 110)

    def reset(self, x_label: str, y_label: str, *, is_reversed: bool = False) -> None:
        self.plotItem.clear()
        self.legend.clear()
        self.getAxis("bottom").setTicks(None)
        self.plotItem.invertX(is_reversed)
        self.plotItem.enableAutoRange()
        self._labels = {"bottom": x_label, "left": y_label}
        self._apply_theme()

    def show_chart(self, chart: Chart) -> None:
        self.reset(chart.x_label, chart.y_label, is_reversed=chart.is_reversed)
        for (name, (x, y)), colour in zip(chart.lines.items(), line_colours(chart.lines), strict=False):
            if len(x) > len(y):
                self.add_curve(name, x, y, stepMode="center", fillLevel=0, pen=colour, brush=f"{colour}60")
            else:
                self.add_curve(name, x, y, pen={"color": colour, "width": 2}, connect="finite")
        if chart.ticks:
            self.getAxis("bottom").setTicks([list(enumerate(chart.ticks))])

    def add_curve(self, name: str | None, *data: object, **style: object) -> None:
        curve = self.plotItem.plot(*data, antialias=True, **style)
        if name:
            self.legend.addItem(curve, html.escape(name))

    def _apply_theme(self) -> None:
        theme = get_theme(self._viewer.theme)
        text = theme.text.as_hex()
        self.setBackground(theme.foreground.as_hex())
        self.legend.setLabelTextColor(text)
        for _, label in self.legend.items:
            label.setText(label.text, color=text)
        for side, label in self._labels.items():
            axis = self.getAxis(side)
            axis.setPen(text)
            axis.setTextPen(text)
            axis.setLabel(label, color=text)

    def closeEvent(self, event: object) -> None:
        self._viewer.events.theme.disconnect(self._apply_theme)
        super().closeEvent(event)
