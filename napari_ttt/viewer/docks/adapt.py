"""The Adapt dock: what adapting changed, and ways to compare."""

import numpy as np
from qtpy.QtWidgets import QButtonGroup, QPushButton

from napari_ttt.viewer import painting
from napari_ttt.viewer.docks.base import Dock, as_tooltip, button, chooser, sentence, set_choices
from napari_ttt.viewer.docks.plot import BLUE, Plot
from napari_ttt.viewer.docks.settings_form import settings_form
from napari_ttt.viewer.pointer import FLIP_KEY
from napari_ttt.viewer.state import Comparison

_TIPS = {
    Comparison.ADAPTED: f"The adapted map inside the region. {FLIP_KEY} flips between this and the unadapted one.",
    Comparison.UNADAPTED: f"The map of the model as loaded. {FLIP_KEY} flips between this and the adapted one.",
    Comparison.CURTAIN: "Unadapted left of a line that you can drag, adapted right of it",
    Comparison.SIDE_BY_SIDE: "Two panes with one camera",
    Comparison.CHANGED: "Only the patches whose class changed, in their new colour",
}


class AdaptDock(Dock):
    def build(self) -> None:
        self.headline, self.detail = sentence(bold=True), sentence()
        self.column.addWidget(self.headline)
        self.column.addWidget(self.detail)
        self.comparisons = {each: QPushButton(each.value, checkable=True, toolTip=tip) for each, tip in _TIPS.items()}
        self._group = QButtonGroup(self)
        for comparison, widget in self.comparisons.items():
            widget.clicked.connect(
                lambda _=False, each=comparison: self.workspace.show(comparison=each, context_index=None)
            )
            self._group.addButton(widget)
        self.add_row(*self.comparisons.values())
        self.methods = chooser("How to adapt", self._choose_method)
        self.unfold = QPushButton("Settings", checkable=True, toolTip="Show the method's settings")
        self.unfold.toggled.connect(lambda _: self.refresh())
        self.run = button(
            "Adapt", "Adapt to the selected region with these settings", lambda: self.workspace.redo("adapt")
        )
        self.add_row("Method", self.methods, self.unfold, self.run, stretch=self.methods)
        self.form = None
        self._form_method = ""
        self._form_position = self.column.count()
        self.plot = Plot(self.plugin.canvas.viewer, "Step", "Loss")
        self.column.addWidget(self.plot, stretch=100)
        self.column.addStretch(1)
        self._plotted: tuple[float, ...] = ()
        self.workspace.progressed.connect(self._draw_losses)

    def refresh(self) -> None:
        result = self.state.result
        if result and result.after and result.report and "adapt" not in result.errors:
            from napari_ttt.inference.prediction import describe_changes

            verdict = f"{result.shift.headline} " if result.shift else ""
            changes = "Not adapted." if result.report.declined else describe_changes(result.before, result.after)
            self.headline.setText(verdict + changes)
            self.detail.setText(f"{result.report.method}: {result.report.summary}")
        else:
            self.headline.setText(self.placeholder("adapt", "to adapt the model to that tissue"))
            self.detail.setText("")
        self.detail.setVisible(bool(self.detail.text()))
        in_effect = painting.comparison_in_effect(self.state)
        self._group.setExclusive(in_effect is not None)
        for comparison, widget in self.comparisons.items():
            widget.setEnabled(bool(result and result.after))
            widget.setChecked(comparison is in_effect)
        self.run.setEnabled(result is not None)
        for widget in (self.methods, self.unfold):
            widget.setEnabled(self.state.model is not None)
        if self.state.model:
            self._show_method()
        self._draw_losses()

    def _show_method(self) -> None:
        from napari_ttt.adaptation.methods import METHODS

        method = METHODS[self.state.method]
        set_choices(self.methods, list(METHODS), list(METHODS).index(method.name))
        self.methods.setToolTip(as_tooltip(method.__doc__ or ""))
        if self.form is None or self._form_method != method.name:
            if self.form is not None:
                self.form.native.hide()
                self.form.native.deleteLater()
            self.form, self._form_method = settings_form(method, self.state.method_settings), method.name
            self.form.changed.connect(self._read_form)
            self.column.insertWidget(self._form_position, self.form.native)
        self.form.native.setVisible(self.unfold.isChecked())

    def _read_form(self) -> None:
        if self.form is not None:
            self.state.method_settings = self.form.asdict()

    def _choose_method(self, index: int) -> None:
        if self.methods.itemText(index) != self.state.method:
            self.state.method, self.state.method_settings = self.methods.itemText(index), {}
            if self.state.result:
                self.workspace.redo("adapt")
            else:
                self.workspace.changed.emit()

    def _draw_losses(self) -> None:
        job, result = self.workspace.jobs.running.get("region"), self.state.result
        losses = tuple(job.losses) if job and job.losses else result.report.losses if result and result.report else ()
        self.plot.setVisible(bool(losses))
        if losses != self._plotted:
            self._plotted = losses
            self.plot.reset()
            self.plot.add_curve(None, np.array(losses), pen={"color": BLUE, "width": 2}, symbol="o", symbolSize=4)
            steps = range(0, len(losses), max(1, len(losses) // 6))
            self.plot.getAxis("bottom").setTicks([[(step, str(step)) for step in steps]])
