"""The Adapt dock: what adapting changed, and ways to compare."""

from pathlib import Path

from magicgui.widgets import Container
from qtpy.QtWidgets import QButtonGroup, QFileDialog, QPushButton

from napari_ttt.analysis.accuracy import describe_accuracy
from napari_ttt.viewer.docks.base import Dock, as_tooltip, button, chooser, row, sentence, set_choices
from napari_ttt.viewer.docks.findings import Findings
from napari_ttt.viewer.docks.settings_form import settings_form
from napari_ttt.viewer.file_actions import save_adapted_model
from napari_ttt.viewer.keys import COMPARISON_KEYS
from napari_ttt.viewer.state import Comparison

_TIPS = {
    Comparison.ADAPTED: "The adapted map inside the region",
    Comparison.UNADAPTED: "The map of the model as loaded",
    Comparison.CURTAIN: "Unadapted left of a line that you can drag, adapted right of it",
    Comparison.SIDE_BY_SIDE: "Two panes with one camera",
    Comparison.CHANGED: "Only the patches whose class changed, in their new colour",
}


class AdaptDock(Dock):
    def build(self) -> None:
        self.headline, self.detail = sentence(bold=True), sentence()
        self.column.addWidget(self.headline)
        self.column.addWidget(self.detail)
        self.score = sentence()
        self.column.addWidget(self.score)
        self.comparisons = {each: QPushButton(each.value, checkable=True, toolTip=tip) for each, tip in _TIPS.items()}
        self._group = QButtonGroup(self)
        for comparison, widget in self.comparisons.items():
            widget.clicked.connect(
                lambda _=False, each=comparison: self.workspace.show(comparison=each, topic="adapt", measure=None)
            )
            if key := COMPARISON_KEYS.get(comparison):
                widget.setToolTip(f"{widget.toolTip()}. {key} on the canvas turns this on and off.")
            widget.setStyleSheet("QPushButton { padding: 4px 2px }")
            self._group.addButton(widget)
        self.add_row(*self.comparisons.values())
        self.methods = chooser("How to adapt", self._choose_method)
        self.unfold = QPushButton("Settings", checkable=True, toolTip="Show the method's settings")
        self.unfold.toggled.connect(lambda _: self.refresh())
        self.run = button("Adapt", "Adapt to the selected region with these settings", self._adapt)
        self.add_row("Method", self.methods, self.unfold, self.run, stretch=self.methods)
        self.form: Container | None = None
        self._form_method = ""
        self._form_position = self.column.count()
        self.findings = Findings(self.plugin.canvas.viewer, self.workspace)
        self.column.addWidget(self.findings, stretch=100)
        self.undo = button("Undo", "Drop this adaptation, and go back to the one before", self._undo)
        self.spread = button("Apply to whole slide", "Map all tissue with this adapted model", self._apply_to_slide)
        self.save = button("Save model…", "Save this adapted model as a model folder", self._browse_save)
        self.outlets = row(self.undo, self.spread, self.save)
        self.column.addWidget(self.outlets)
        self.column.addStretch(1)

    def refresh(self) -> None:
        result = self.state.result
        if result and result.report and "adapt" not in result.errors:
            from napari_ttt.inference.patch_map import describe_changes

            verdict = f"{result.shift.headline.removesuffix('.')} here. " if result.shift else ""
            changes = describe_changes(result.before, result.after) if result.after else "Not adapted."
            self.headline.setText(verdict + changes)
            self.detail.setText(f"{result.report.method}: {result.report.summary}")
        elif result and result.was_adapted and "adapt" not in result.errors:
            self.headline.setText("Not adapted.")
            self.detail.setText("")
        else:
            self.headline.setText(self.placeholder("adapt", "to adapt the model to that tissue"))
            self.detail.setText("")
        self.detail.setVisible(bool(self.detail.text()))
        truth = self.state.truth_of(result) if result else None
        self.score.setVisible(truth is not None)
        if result and truth is not None:
            maps = (each.labels for each in (result.before, result.after) if each)
            hint = "" if len({*truth.tolist()} - {-1}) > 1 else " To score more: New > Match their classes."
            self.score.setText(describe_accuracy(truth, *maps, unit=result.before.unit) + hint)
        in_effect = self.scene.comparison if self.scene else None
        self._group.setExclusive(in_effect is not None)
        for comparison, widget in self.comparisons.items():
            widget.setEnabled(bool(result and result.after))
            widget.setChecked(comparison is in_effect)
        self.run.setEnabled(result is not None)
        for widget in (self.methods, self.unfold):
            widget.setEnabled(self.state.model is not None)
        if self.state.model:
            self._show_method()
        attempt = result.attempt if result else None
        self.findings.setVisible(result is not None)
        self.findings.refresh()
        self.outlets.setVisible(attempt is not None)
        for widget in (self.spread, self.save):
            widget.setEnabled(attempt is not None and not attempt.report.declined)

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
            if any(field.annotation is Path for field in method.model_fields.values()):  # it cannot run without
                self.unfold.setChecked(True)
        self.form.native.setVisible(self.unfold.isChecked())

    def _read_form(self) -> None:
        if self.form is not None:
            self.state.method_settings = self.form.asdict()

    def _choose_method(self, index: int) -> None:
        if self.methods.itemText(index) != self.state.method:
            self.state.method, self.state.method_settings = self.methods.itemText(index), {}
            if self.state.result or self.state.pending:
                self.workspace.redo("adapt")
            else:
                self.workspace.changed.emit()

    def _adapt(self) -> None:
        self.unfold.setChecked(False)  # makes room for the loss curve
        self.workspace.redo("adapt")

    def _undo(self) -> None:
        if result := self.state.result:
            result.undo()
            result.errors.pop("adapt", None)
            self.workspace.changed.emit()

    def _apply_to_slide(self) -> None:
        if self.state.result and (attempt := self.state.result.attempt):
            self.workspace.select_all(attempt.recipe)

    def _browse_save(self) -> None:
        if self.state.result and (attempt := self.state.result.attempt):
            suggestion = f"adapted-{attempt.report.method}"
            if folder := QFileDialog.getSaveFileName(self, "Name the new model folder", suggestion)[0]:
                save_adapted_model(self.workspace, attempt.recipe, Path(folder))
