"""The lower half of the Context dock: the clicked patch, the patches that swing most, and the statistics."""

from __future__ import annotations

from typing import TYPE_CHECKING

import napari
import numpy as np
import pyqtgraph
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QTabWidget

from napari_ttt.analysis.colours import class_colours
from napari_ttt.charts.chart import Chart
from napari_ttt.viewer.docks.base import chooser, sentence, set_choices, silenced, stack
from napari_ttt.viewer.docks.plot import Plot
from napari_ttt.viewer.docks.thumbnails import Thumbnails, with_centre_outlined
from napari_ttt.viewer.examining import THUMBNAIL_PX
from napari_ttt.viewer.region_result import Probe, RegionResult, Sweeping
from napari_ttt.viewer.scene import shown_sizes
from napari_ttt.viewer.state import Analysis, ContextView
from napari_ttt.viewer.workspace import Workspace

if TYPE_CHECKING:
    from napari_ttt.context.sweep import ContextSweep

_FRAME_PX, _FRAMES = 46, 7
_MAX_CURVES = 3


class ContextFindings(QTabWidget):
    def __init__(self, viewer: napari.Viewer, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._state = workspace, workspace.state
        self.filmstrip = Thumbnails(_FRAME_PX)
        self.filmstrip.setWrapping(False)
        self.filmstrip.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.filmstrip.setFixedHeight(self.filmstrip.sizeHint().height())
        self.filmstrip.clicked.connect(self._show_frame)
        self.curves = Plot(viewer)
        self.curves.setToolTip("Click another patch in the region to see its curves. A cross marks a change of class.")
        self._marker = pyqtgraph.InfiniteLine(pen={"color": "#888888", "style": Qt.PenStyle.DashLine, "width": 2})
        self.swinging = Thumbnails(THUMBNAIL_PX)
        self.swinging.itemSelectionChanged.connect(self._visit)
        self.charts, self.chart, self.shares = (
            chooser("What to plot", lambda _: self.refresh()),
            Plot(viewer),
            sentence(),
        )
        self.addTab(stack(self.filmstrip, self.curves), "Clicked patch")
        self.addTab(self.swinging, "Swinging most")
        self.addTab(stack(self.charts, self.chart, self.shares), "Statistics")
        self.currentChanged.connect(lambda _: self.refresh())
        self._drawn: dict[str, object] = {}
        self._charts: dict[str, Chart] = {}
        self._x = self._framed = np.zeros(1, int)
        self._frames: list[tuple[np.ndarray, str, str]] = []

    def refresh(self) -> None:
        analysis, result = self._state.analysis, self._state.result
        if not (analysis and result):
            self._drawn.clear()
            return
        sweepings = analysis.sweepings(result)
        self._show_patch(analysis, result, sweepings)
        self._show_swinging(sweepings[0] if sweepings else None)
        if self.currentIndex() == 2:
            self._show_statistics(analysis, result, sweepings)

    def _is_new(self, part: str, shown: object) -> bool:
        is_new, self._drawn[part] = self._drawn.get(part, self) != shown, shown
        return is_new

    def _show_patch(self, analysis: Analysis, result: RegionResult, sweepings: list[Sweeping]) -> None:
        probe = result.probe
        if probe and (probe.index, probe.settings) != (result.focus, analysis.context.border):
            probe = None
        finished = [each.sweep for each in sweepings if each.sweep.is_done[:, result.focus].all()]
        if self._is_new("patch", (probe and probe.sweep, *finished)):
            self._drawn.pop("frame", None)
            self.filmstrip.clear()
            self.curves.reset("Context (px)", "Probability")
            if probe:
                self._draw_patch(analysis, probe, finished)
        if probe:
            size = shown_sizes(self._state.display, len(probe.frames))[-1]
            self._marker.setValue(self._x[size])
            if self._is_new("frame", (probe.sweep, size, *finished)):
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

    def _draw_patch(self, analysis: Analysis, probe: Probe, finished: list[ContextSweep]) -> None:
        from napari_ttt.context.charts import context_axis

        # The region's sweep is what the map shows, so it takes over from the patch's own.
        sweeps = [(sweep, probe.index) for sweep in finished]
        if not (finished and finished[0].model is analysis.model):
            sweeps = [(probe.sweep, 0)]
        own, borders = sweeps[0][0].probabilities[:, sweeps[0][1]], probe.sweep.borders
        frames = with_centre_outlined(probe.frames, borders.centre_px / borders.side_px, borders.input_px // _FRAME_PX)
        self._frames = [
            (frame, f"{size} px", f"{probe.sweep.classes[values.argmax()]} {values.max():.0%}")
            for frame, size, values in zip(frames, probe.sweep.context_px, own, strict=True)
        ]
        x_label, axes = context_axis([sweep for sweep, _ in sweeps])
        names = list(sweeps[0][0].beside(sweeps[1][0] if len(sweeps) > 1 else None))
        self.curves.reset(x_label, "Probability", is_reversed=True)
        self.curves.setYRange(0, 1)
        for number, ((sweep, index), x) in enumerate(zip(sweeps, axes, strict=True)):
            curves, colours = sweep.probabilities[:, index], class_colours(len(sweep.classes))
            # The class at full context always shows, beside whichever come closest to winning.
            ranked = list(dict.fromkeys([curves[0].argmax(), *np.argsort(-curves.max(0))]))
            for label in ranked[: 1 if number else _MAX_CURVES + 1 - len(sweeps)]:
                style = Qt.PenStyle.DotLine if number else Qt.PenStyle.SolidLine
                name = f"{names[number]}: {sweep.classes[label]}" if number else sweep.classes[label]
                self.curves.add_curve(
                    name, x, curves[:, label], pen={"color": colours[label].tolist(), "width": 2, "style": style}
                )
            flips = np.flatnonzero(np.diff(curves.argmax(1))) + 1
            self.curves.add_curve(None, x[flips], curves.max(1)[flips], pen=None, symbol="x", symbolBrush="#ff2fb0")
        self._x = axes[0]
        self.curves.addItem(self._marker, ignoreBounds=True)

    def _show_swinging(self, sweeping: Sweeping | None) -> None:
        if not self._is_new("swinging", (sweeping, sweeping and sweeping.is_finished)):
            return
        self.swinging.clear()
        if sweeping and sweeping.swinging and sweeping.stability:
            (indices, pictures), borders = sweeping.swinging, sweeping.sweep.borders
            for index, picture in zip(
                indices, with_centre_outlined(pictures, borders.centre_px / borders.side_px), strict=True
            ):
                first = sweeping.sweep.classes[sweeping.stability.first_class[index]]
                self.swinging.add(picture, f"{sweeping.stability.changes[index]} changes", f"{first} at full context")

    def _show_statistics(self, analysis: Analysis, result: RegionResult, sweepings: list[Sweeping]) -> None:
        from napari_ttt.context.charts import context_charts

        counted = [each.stability for each in sweepings if each.stability]
        truth = self._state.truth_of(result, by_patch=True)
        if self._is_new("charts", (*counted, None if truth is None else truth.tobytes())):
            self._drawn.pop("chart", None)
            sweeps = sweepings[0].sweep.beside(sweepings[1].sweep if len(counted) > 1 else None) if counted else {}
            self._charts = context_charts(sweeps, truth)
            shares = ", ".join(
                f"{name} {each.consistent_share:.0%}" for name, each in zip(sweeps, counted, strict=True)
            )
            both = f" {counted[0].swinging_in_both(counted[1]):,} swing in both." if len(counted) > 1 else ""
            self.shares.setText(f"Consistent: {shares}.{both}" if counted else "")
            titles = list(self._charts)
            set_choices(self.charts, titles, max(0, min(self.charts.currentIndex(), len(titles) - 1)))
        if self._is_new("chart", self.charts.currentText()):
            self.chart.show_chart(self._charts.get(self.charts.currentText(), Chart("", "")))

    def _show_frame(self) -> None:
        if (row := self.filmstrip.chosen_row) is not None:
            size = int(self._framed[row])
            self._workspace.show(context_view=ContextView.ONE, context_sizes=(size,), topic="context", measure=None)

    def _visit(self) -> None:
        result, row = self._state.result, self.swinging.chosen_row
        if result and result.sweeping and result.sweeping.swinging and row is not None:
            self._workspace.visit(int(result.sweeping.swinging[0][row]))
