"""The lower half of the Adapt dock: the changed patches, the class changes, the methods tried and the loss."""

import napari
import numpy as np
from qtpy.QtWidgets import QAbstractItemView, QCheckBox, QTabWidget

from napari_ttt.charts.chart import LINE_COLOURS
from napari_ttt.viewer.docks.base import as_tooltip, sentence, stack
from napari_ttt.viewer.docks.gallery import Gallery
from napari_ttt.viewer.docks.plot import Plot
from napari_ttt.viewer.docks.table import Table
from napari_ttt.viewer.marking import describe_marks, measured_gain, points
from napari_ttt.viewer.region_result import Attempt, RegionResult
from napari_ttt.viewer.state import Analysis
from napari_ttt.viewer.workspace import Workspace


class Findings(QTabWidget):
    def __init__(self, viewer: napari.Viewer, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self.recoloured = QCheckBox("recolour", toolTip="Show the tissue as this method hands it to the model")
        self.recoloured.clicked.connect(lambda checked: workspace.show(recoloured=checked))
        self.setCornerWidget(self.recoloured)
        self.gallery, self.gain = Gallery(workspace), sentence()
        self.gain.setToolTip(
            "Each patch's stripe shows its class before and after. Keys are the legend's numbers; 0 clears a mark.\n"
            "The order is random: mark from the first on, since picking patches would bias the gain."
        )
        page = stack(self.gallery, self.gain)
        self.changes = Table("How many patches went from one class to another")
        self.attempts = Table("Every method tried on this region. Click one to show its map.")
        self.attempts.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.attempts.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.attempts.cellClicked.connect(self._show_attempt)
        self.plot = Plot(viewer)
        for widget, title in (
            (page, "Patches"),
            (self.changes, "Classes"),
            (self.attempts, "Methods"),
            (self.plot, "Loss"),
        ):
            self.addTab(widget, title)
        self._tabulated: Attempt | None = None
        self._plotted: tuple[float, ...] = ()
        workspace.progressed.connect(self._draw_losses)

    def refresh(self) -> None:
        analysis, result = self._workspace.state.analysis, self._workspace.state.result
        self.recoloured.setEnabled(bool(result and result.attempt and result.attempt.colour))
        self.recoloured.setChecked(self._workspace.state.display.recoloured)
        self.gallery.refresh()
        self._draw_losses()
        if not (analysis and result and result.attempt):
            self.gain.setText("")
            self.changes.setRowCount(0)
            self.attempts.setRowCount(0)
            self._tabulated = None
            return
        self.gain.setText(_gain_sentence(analysis, result, result.attempt))
        self._list_attempts(analysis, result)
        if self._tabulated is not result.attempt:
            from napari_ttt.inference.patch_map import count_changes

            self._tabulated = result.attempt
            changes = count_changes(result.before, result.attempt.after)
            self.changes.fill(
                ["From", "To", result.before.unit.capitalize()],
                [[old, new, f"{count:,}"] for old, new, count in changes],
                2,
            )

    def _list_attempts(self, analysis: Analysis, result: RegionResult) -> None:
        from napari_ttt.adaptation.methods import METHODS

        rows = []
        for attempt in result.attempts:
            report, (_, gain) = attempt.report, measured_gain(analysis, result, attempt)
            fields = METHODS[report.method].model_fields
            unusual = (f"{name} {value}" for name, value in report.settings.items() if value != fields[name].default)
            changed = (
                "declined" if report.declined else f"{np.count_nonzero(result.before.labels != attempt.after.labels):,}"
            )
            rows.append([", ".join([report.method, *unusual]), changed, points(gain) if gain else "–"])
        self.attempts.fill(["Method", "Changed", "Gain by your marks"], rows)
        for row, attempt in enumerate(result.attempts):
            self.attempts.item(row, 0).setToolTip(as_tooltip(f"{rows[row][0]}. {attempt.report.summary}"))
            if attempt is result.attempt:
                self.attempts.selectRow(row)

    def _show_attempt(self, row: int) -> None:
        if result := self._workspace.state.result:
            result.attempt = result.attempts[row]
            result.errors.pop("adapt", None)
            self._workspace.changed.emit()

    def _draw_losses(self) -> None:
        job, result = self._workspace.jobs.running.get("region"), self._workspace.state.result
        live = tuple(job.losses) if job and job.step.loss is not None else ()
        losses = live or (result.report.losses if result and result.report else ())
        if losses == self._plotted and self.isTabVisible(self.indexOf(self.plot)) == bool(losses):
            return
        self.setTabVisible(self.indexOf(self.plot), bool(losses))
        if live and live[:1] != self._plotted[:1]:  # a new descent has begun
            self.setCurrentWidget(self.plot)
        elif not losses and self._plotted:
            self.setCurrentIndex(0)
        self._plotted = losses
        self.plot.reset("Step", "Loss")
        self.plot.add_curve(
            None, np.array(losses), pen={"color": LINE_COLOURS[0], "width": 2}, symbol="o", symbolSize=4
        )
        steps = range(0, len(losses), max(1, len(losses) // 6))
        self.plot.getAxis("bottom").setTicks([[(step, str(step)) for step in steps]])


def _gain_sentence(analysis: Analysis, result: RegionResult, attempt: Attempt) -> str:
    if marks := describe_marks(analysis, result, attempt):
        return marks
    if len(attempt.changed) == 0:
        is_whole = result.before.unit == "patches"
        return "No patch changed, so the accuracy is the same." if is_whole else "No patch's main class changed."
    return "Did it help? Click a patch, press its true class's number."
