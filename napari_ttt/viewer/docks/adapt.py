"""The Adapt dock: what adapting changed, and ways to compare."""

from pathlib import Path

import numpy as np
from magicgui.widgets import Container
from qtpy.QtWidgets import QButtonGroup, QFileDialog, QPushButton

from napari_ttt.analysis.accuracy import describe_accuracy
from napari_ttt.analysis.choices import Part
from napari_ttt.viewer.docks.base import Dock, as_tooltip, button, chooser, row, sentence, set_choices
from napari_ttt.viewer.docks.findings import Findings
from napari_ttt.viewer.docks.settings_form import settings_form
from napari_ttt.viewer.keys import COMPARISON_KEYS
from napari_ttt.viewer.state import Comparison, Topic

_TIPS = {
    Comparison.ADAPTED: "The adapted map inside the region",
    Comparison.UNADAPTED: "The map of the model as loaded",
    Comparison.CURTAIN: "Unadapted left of a line that you can drag, adapted right of it",
    Comparison.SIDE_BY_SIDE: "Two panes with one camera",
    Comparison.CHANGED: "Only the patches whose class changed, in their new colour",
}


class AdaptDock(Dock):
    def build(self) -> None:
        self.headline = sentence(bold=True)
        self.detail = sentence()
        self.column.addWidget(self.headline)
        self.column.addWidget(self.detail)
        self.score = sentence()
        self.column.addWidget(self.score)
        self.comparisons = {each: QPushButton(each.value, checkable=True, toolTip=tip) for each, tip in _TIPS.items()}
        self._group = QButtonGroup(self)
        for comparison, widget in self.comparisons.items():
            widget.clicked.connect(
                lambda _=False, each=comparison: self.workspace.maps.show(
                    comparison=each, topic=Topic.ADAPT, score=None
                )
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
        self.undo = button(
            "Undo", "Drop this adaptation, and go back to the one before", self.workspace.regions.undo_adaptation
        )
        self.spread = button(
            "Apply to whole slide", "Map all tissue with this adapted model", self.workspace.regions.apply_to_slide
        )
        self.save = button("Save model…", "Save this adapted model as a model folder", self._browse_save)
        self.outlets = row(self.undo, self.spread, self.save)
        self.column.addWidget(self.outlets)
        self.column.addStretch(1)

    def refresh(self) -> None:
        result = self.state.result
        self._show_outcome()
        self._show_accuracy()
        scene = self.scene
        in_effect = scene.comparison if scene else None
        self._group.setExclusive(in_effect is not None)
        for comparison, widget in self.comparisons.items():
            widget.setEnabled(bool(result and result.after))
            widget.setChecked(comparison is in_effect)
        self.run.setEnabled(result is not None)
        for widget in (self.methods, self.unfold):
            widget.setEnabled(self.state.model is not None)
        if self.state.model:
            self._show_method()
        self.findings.setVisible(result is not None)
        self.findings.refresh()
        self.outlets.setVisible(bool(result and result.trials.shown))
        for widget in (self.spread, self.save):
            widget.setEnabled(bool(result and result.after))

    def _show_outcome(self) -> None:
        state = self.state
        result = state.result
        headline = self.placeholder(Part.ADAPTATION, "to adapt the model to that tissue")
        detail = ""
        if result and result.report and not state.failure_of(Part.ADAPTATION):
            from napari_ttt.inference.patch_map import describe_changes

            verdict = f"{result.shift.headline.removesuffix('.')} here. " if result.shift else ""
            headline = verdict + (describe_changes(result.class_map, result.after) if result.after else "Not adapted.")
            detail = f"{result.report.method}: {result.report.summary}"
        elif result and Part.ADAPTATION not in state.region_steps:
            headline = "Not adapted."
        self.headline.setText(headline)
        self.detail.setText(detail)
        self.detail.setVisible(bool(detail))

    def _show_accuracy(self) -> None:
        result = self.state.result
        truth = result.truth if result else None
        self.score.setVisible(truth is not None)
        if result and truth is not None:
            maps = (each.labels for each in (result.before, result.after) if each)
            has_two_classes = len(np.unique(truth[truth >= 0])) > 1
            hint = "" if has_two_classes else " To score more: New > Match their classes."
            self.score.setText(describe_accuracy(truth, *maps, unit=result.class_map.unit) + hint)

    def _show_method(self) -> None:
        from napari_ttt.adaptation.methods import METHODS

        method = METHODS[self.state.method]
        set_choices(self.methods, list(METHODS), list(METHODS).index(method.name))
        self.methods.setToolTip(as_tooltip(method.__doc__ or ""))
        if self.form is None or self._form_method != method.name:
            if self.form is not None:
                self.form.native.hide()
                self.form.native.deleteLater()
            self.form = settings_form(method, dict(self.state.method_settings))
            self._form_method = method.name
            self.form.changed.connect(self._read_form)
            self.column.insertWidget(self._form_position, self.form.native)
            if any(field.annotation is Path for field in method.model_fields.values()):  # it cannot run without
                self.unfold.setChecked(True)
        self.form.native.setVisible(self.unfold.isChecked())

    def _read_form(self) -> None:
        if self.form is not None:
            self.workspace.regions.set_method_settings(self.form.asdict())

    def _choose_method(self, index: int) -> None:
        self.workspace.regions.choose_method(self.methods.itemText(index))

    def _adapt(self) -> None:
        self.unfold.setChecked(False)  # makes room for the loss curve
        self.workspace.regions.adapt()

    def _browse_save(self) -> None:
        if self.state.result and (report := self.state.result.report):
            folder, _ = QFileDialog.getSaveFileName(self, "Name the new model folder", f"adapted-{report.method}")
            if folder:
                self.workspace.files.save_adapted_model(Path(folder))
