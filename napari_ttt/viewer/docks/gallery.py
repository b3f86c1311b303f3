"""The changed patches. Marking their true classes measures what adapting gained."""

from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtGui import QKeyEvent
from qtpy.QtWidgets import QMenu

from napari_ttt.analysis.colours import class_colours
from napari_ttt.viewer.docks.base import as_menu_text
from napari_ttt.viewer.docks.thumbnails import Thumbnails, with_centre_outlined
from napari_ttt.viewer.examining import THUMBNAIL_PX
from napari_ttt.viewer.marking import marked_outcomes
from napari_ttt.viewer.region_result import Attempt, RegionResult
from napari_ttt.viewer.state import Analysis
from napari_ttt.viewer.workspace import Workspace

_OUTCOME_NAMES = {1: "fixed", -1: "broken", 0: "still wrong"}
_UNMARKED = "?"
_STRIPE_PX = 7


class Gallery(Thumbnails):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(THUMBNAIL_PX)
        self._workspace, self._state = workspace, workspace.state
        self._attempt: Attempt | None = None
        self.itemSelectionChanged.connect(self._visit)
        workspace.digit_pressed.connect(self._mark_by_number)

    def refresh(self) -> None:
        analysis, result = self._state.analysis, self._state.result
        attempt = result.attempt if result else None
        if attempt is not self._attempt:
            self._attempt = None
            self.clear()
            if analysis and result and attempt:
                self._fill(analysis, result, attempt)
            self._attempt = attempt
        if analysis and result and attempt:
            outcomes = marked_outcomes(analysis, result, attempt)
            for row in range(self.count()):
                outcome = outcomes.get(attempt.changed[row])
                self.item(row).setText(_UNMARKED if outcome is None else _OUTCOME_NAMES[outcome])

    def keyPressEvent(self, event: QKeyEvent) -> None:
        number = event.text()
        if number.isdecimal():
            self._mark_by_number(int(number))
        elif event.key() in (Qt.Key.Key_Delete, Qt.Key.Key_Backspace):  # napari would delete a layer
            self._mark(None)
        elif number.isalpha():
            event.ignore()  # U and V still work on the canvas
        else:
            super().keyPressEvent(event)

    def contextMenuEvent(self, event: Any) -> None:
        if self._state.analysis and self.itemAt(event.pos()):
            menu = QMenu(self)
            for label, name in enumerate(self._state.analysis.model.classes):
                menu.addAction(as_menu_text(f"{label + 1}: {name}"), lambda label=label: self._mark(label))
            menu.addAction("0: no mark", lambda: self._mark(None))
            menu.popup(event.globalPos())

    def _fill(self, analysis: Analysis, result: RegionResult, attempt: Attempt) -> None:
        classes, before, after = (
            result.before.classes,
            result.before.by_patch.argmax(1),
            attempt.after.by_patch.argmax(1),
        )
        colours, half = class_colours(len(classes)), THUMBNAIL_PX // 2
        config = analysis.model.config
        pictures = with_centre_outlined(attempt.thumbnails, config.labelled_pixels / config.patch_size_pixels)
        for index, picture in zip(attempt.changed, pictures, strict=False):
            picture[-_STRIPE_PX:, :half], picture[-_STRIPE_PX:, half:] = colours[before[index]], colours[after[index]]
            self.add(picture, _UNMARKED, f"{classes[before[index]]} → {classes[after[index]]}")

    def _visit(self) -> None:
        if self._attempt and (row := self.chosen_row) is not None:
            self._workspace.visit(int(self._attempt.changed[row]))

    def _mark_by_number(self, number: int) -> None:
        """As in the legend. 0 clears the mark."""
        analysis = self._state.analysis
        if analysis and self.isVisible() and number <= len(analysis.model.classes):
            self._mark(number - 1 if number else None)

    def _mark(self, label: int | None) -> None:
        analysis, result = self._state.analysis, self._state.result
        if not (analysis and result and self._attempt and self.selectedItems()):
            return
        row = self.currentRow()
        cell = result.cell_of(self._attempt.changed[row])
        if label is None:
            analysis.marks.pop(cell, None)
        else:
            analysis.marks[cell] = label
            self._attempt.reviewed = max(self._attempt.reviewed, row + 1)
            later = range(row + 1, self.count())
            self.setCurrentRow(next((each for each in later if self.item(each).text() == _UNMARKED), row))
        self._workspace.changed.emit()
