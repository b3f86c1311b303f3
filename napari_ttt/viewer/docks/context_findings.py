"""The lower half of the Context dock: the clicked patch, the patches that swing most, and the statistics."""

from __future__ import annotations

from itertools import takewhile
from typing import TYPE_CHECKING

import napari
import numpy as np
import pyqtgraph
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QTabWidget

from napari_ttt.analysis.colours import class_colours
from napari_ttt.analysis.gain import THUMBNAIL_PX
from napari_ttt.charts.chart import Chart
from napari_ttt.viewer.docks.base import chooser, sentence, set_choices, silenced, stack
from napari_ttt.viewer.docks.plot import Plot
from napari_ttt.viewer.docks.thumbnails import ThumbnailList, with_centre_outlined
from napari_ttt.viewer.scene import shown_sizes
from napari_ttt.viewer.state import ContextView, Topic
from napari_ttt.viewer.workspace import Workspace

if TYPE_CHECKING:
    from napari_ttt.analysis.close_ups import Filmstrip
    from napari_ttt.analysis.region import RegionAnalysis
    from napari_ttt.context.sweep import ContextSweep

_FRAME_PX = 46
_FRAMES = 7
_MAX_CURVES = 3


class ContextFindings(QTabWidget):
    def __init__(self, viewer: napari.Viewer, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self.filmstrip = ThumbnailList(_FRAME_PX)
        self.filmstrip.setWrapping(False)
        self.filmstrip.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.filmstrip.setFixedHeight(self.filmstrip.sizeHint().height())
        self.filmstrip.clicked.connect(self._show_frame)
        self.curves = Plot(viewer)
        self.curves.setToolTip("Click another patch in the region to see its curves. A cross marks a change of class.")
        self._marker = pyqtgraph.InfiniteLine(pen={"color": "#888888", "style": Qt.PenStyle.DashLine, "width": 2})
        self.swinging = ThumbnailList(THUMBNAIL_PX)
        self.swinging.itemSelectionChanged.connect(self._visit)
        self.charts = chooser("What to plot", lambda _: self.refresh())
        self.chart = Plot(viewer)
        self.shares = sentence()
        self.addTab(stack(self.filmstrip, self.curves), "Clicked patch")
        self.addTab(self.swinging, "Swinging most")
        self.addTab(stack(self.charts, self.chart, self.shares), "Statistics")
        self.currentChanged.connect(lambda _: self.refresh())
        self._drawn: dict[str, object] = {}
        self._charts: dict[str, Chart] = {}
        self._x = self._framed = np.zeros(1, int)
        self._frames: list[tuple[np.ndarray, str, str]] = []

    def refresh(self) -> None:
        state = self._workspace.state
        if state.result is None:
            self._drawn.clear()
            return
        self._show_patch(state.result, state.sweeps)
        self._show_swinging(state.result)
        if self.currentIndex() == 2:
            self._show_statistics(state.result, state.sweeps)

    def _is_new(self, part: str, shown: object) -> bool:
        is_new = part not in self._drawn or self._drawn[part] != shown
        self._drawn[part] = shown
        return is_new

    def _show_patch(self, result: RegionAnalysis, sweeps: list[ContextSweep]) -> None:
        filmstrip = result.filmstrip
        finished = list(takewhile(lambda sweep: sweep.is_done[:, result.focus].all(), sweeps))
        if self._is_new("patch", (filmstrip, *(sweep.model for sweep in finished))):
            self._drawn.pop("frame", None)
            self.filmstrip.clear()
            self.curves.reset("Context (px)", "Probability")
            if filmstrip:
                # The region's sweep is what the map shows, so it takes over from the patch's own.
                self._draw_patch(filmstrip, finished or [filmstrip.sweep], result.focus if finished else 0)
        if filmstrip:
            size = shown_sizes(self._workspace.state.display, len(filmstrip.frames))[-1]
            self._marker.setValue(self._x[size])
            if self._is_new("frame", size):
                self._draw_filmstrip(size)

    def _draw_filmstrip(self, size: int) -> None:
        """Sizes spread along the plot's axis, of which the nearest gives way to the one on show."""
        self._framed = np.unique(np.linspace(0, len(self._frames) - 1, _FRAMES).round().astype(int))
        row = int(np.abs(self._framed - size).argmin())
        self._framed[row] = size
        with silenced(self.filmstrip):
            self.filmstrip.clear()
            for index in self._framed:
                self.filmstrip.add(*self._frames[index])
            self.filmstrip.setCurrentRow(row)

    def _draw_patch(self, filmstrip: Filmstrip, sweeps: list[ContextSweep], index: int) -> None:
        from napari_ttt.context.charts import context_axis

        first = sweeps[0]
        borders = first.borders
        frames = with_centre_outlined(
            filmstrip.frames, borders.centre_px / borders.side_px, borders.input_px // _FRAME_PX
        )
        self._frames = [
            (frame, f"{size} px", f"{first.classes[values.argmax()]} {values.max():.0%}")
            for frame, size, values in zip(frames, first.context_px, first.probabilities[:, index], strict=True)
        ]
        x_label, axes = context_axis(sweeps)
        self.curves.reset(x_label, "Probability", is_reversed=True)
        self.curves.setYRange(0, 1)
        for sweep, x in zip(sweeps, axes, strict=True):
            count = _MAX_CURVES + 1 - len(sweeps) if sweep is first else 1
            self._draw_curves(sweep, index, x, count, is_rival=sweep is not first)
        self._x = axes[0]
        self.curves.addItem(self._marker, ignoreBounds=True)

    def _draw_curves(self, sweep: ContextSweep, index: int, x: np.ndarray, count: int, *, is_rival: bool) -> None:
        """The class at full context always shows, beside whichever come closest to winning."""
        curves = sweep.probabilities[:, index]
        colours = class_colours(len(sweep.classes))
        ranked = list(dict.fromkeys([curves[0].argmax(), *np.argsort(-curves.max(0))]))
        style = Qt.PenStyle.DotLine if is_rival else Qt.PenStyle.SolidLine
        for label in ranked[:count]:
            name = f"{sweep.name}: {sweep.classes[label]}" if is_rival else sweep.classes[label]
            self.curves.add_curve(
                name, x, curves[:, label], pen={"color": colours[label].tolist(), "width": 2, "style": style}
            )
        flips = np.flatnonzero(np.diff(curves.argmax(1))) + 1
        self.curves.add_curve(None, x[flips], curves.max(1)[flips], pen=None, symbol="x", symbolBrush="#ff2fb0")

    def _show_swinging(self, result: RegionAnalysis) -> None:
        swings = result.swings
        sweep = result.sweep
        if not self._is_new("swinging", swings):
            return
        self.swinging.clear()
        if swings and sweep:
            pictures = with_centre_outlined(swings.pictures, sweep.centre_px / sweep.borders.side_px)
            for index, picture in zip(swings.indices, pictures, strict=True):
                first = sweep.classes[sweep.stability.first_class[index]]
                self.swinging.add(picture, f"{sweep.changes[index]} changes", f"{first} at full context")

    def _show_statistics(self, result: RegionAnalysis, sweeps: list[ContextSweep]) -> None:
        from napari_ttt.context.charts import context_charts

        truth = result.sweep_truth if sweeps else None
        if self._is_new("charts", (*sweeps, None if truth is None else truth.tobytes())):
            self._drawn.pop("chart", None)
            self._charts = context_charts(sweeps, truth)
            shares = ", ".join(f"{sweep.name} {sweep.stability.consistent_share:.0%}" for sweep in sweeps)
            both = (
                f" {sweeps[0].stability.swinging_in_both(sweeps[1].stability):,} swing in both." if sweeps[1:] else ""
            )
            self.shares.setText(f"Consistent: {shares}.{both}" if sweeps else "")
            titles = list(self._charts)
            set_choices(self.charts, titles, max(0, min(self.charts.currentIndex(), len(titles) - 1)))
        if self._is_new("chart", self.charts.currentText()):
            self.chart.show_chart(self._charts.get(self.charts.currentText(), Chart("", "")))

    def _show_frame(self) -> None:
        if (row := self.filmstrip.chosen_row) is not None:
            size = int(self._framed[row])
            self._workspace.maps.show(
                context_view=ContextView.ONE, context_sizes=(size,), topic=Topic.CONTEXT, score=None
            )

    def _visit(self) -> None:
        result = self._workspace.state.result
        row = self.swinging.chosen_row
        if result and result.swings and row is not None:
            self._workspace.regions.visit(int(result.swings.indices[row]))
