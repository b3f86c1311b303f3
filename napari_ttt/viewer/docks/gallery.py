"""The changed patches. Marking their true classes measures what adapting gained."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from qtpy.QtCore import Qt
from qtpy.QtGui import QKeyEvent
from qtpy.QtWidgets import QMenu

from napari_ttt.analysis.colours import class_colours
from napari_ttt.analysis.gain import BROKEN, FIXED, STILL_WRONG, THUMBNAIL_PX
from napari_ttt.viewer.docks.base import as_menu_text
from napari_ttt.viewer.docks.thumbnails import ThumbnailList, with_centre_outlined
from napari_ttt.viewer.workspace import Workspace

if TYPE_CHECKING:
    from napari_ttt.analysis.close_ups import Thumbnails
    from napari_ttt.analysis.region import RegionAnalysis

_OUTCOME_NAMES = {FIXED: "fixed", BROKEN: "broken", STILL_WRONG: "still wrong"}
_UNMARKED = "?"
_STRIPE_PX = 7


class Gallery(ThumbnailList):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(THUMBNAIL_PX)
        self._workspace = workspace
        self._shown: Thumbnails | None = None
        self.itemSelectionChanged.connect(self._visit)
        workspace.digit_pressed.connect(self._mark_by_number)

    @property
    def _classes(self) -> list[str]:
        analysis = self._workspace.state.analysis
        return analysis.classes if analysis else []

    def refresh(self) -> None:
        result = self._workspace.state.result
        gallery = result.gallery if result else None
        if gallery is not self._shown:
            self._shown = None
            self.clear()
            if result and gallery:
                self._fill(result, gallery)
            self._shown = gallery
        review = result.review_of(result.trials.shown) if result and gallery else None
        outcomes = review.outcomes if review else {}
        for row in range(self.count()):
            outcome = outcomes.get(row)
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
        if self.itemAt(event.pos()):
            menu = QMenu(self)
            for number, name in enumerate(self._classes, 1):
                menu.addAction(as_menu_text(f"{number}: {name}"), lambda name=name: self._mark(name))
            menu.addAction("0: no mark", lambda: self._mark(None))
            menu.popup(event.globalPos())

    def _fill(self, result: RegionAnalysis, gallery: Thumbnails) -> None:
        assert result.adaptation is not None
        classes = self._classes
        colours = class_colours(len(classes))
        config = result.analysis.basis.model.config
        pictures = with_centre_outlined(gallery.pictures, config.labelled_pixels / config.patch_size_pixels)
        for index, picture in zip(gallery.indices, pictures, strict=True):
            before = result.class_map.patch_labels[index]
            after = result.adaptation.after.patch_labels[index]
            picture[-_STRIPE_PX:, : THUMBNAIL_PX // 2] = colours[before]
            picture[-_STRIPE_PX:, THUMBNAIL_PX // 2 :] = colours[after]
            self.add(picture, _UNMARKED, f"{classes[before]} → {classes[after]}")

    def _visit(self) -> None:
        if self._shown and self.chosen_row is not None:
            self._workspace.regions.visit(int(self._shown.indices[self.chosen_row]))

    def _mark_by_number(self, number: int) -> None:
        """As in the legend. 0 clears the mark."""
        if self.isVisible() and number <= len(self._classes):
            self._mark(self._classes[number - 1] if number else None)

    def _mark(self, name: str | None) -> None:
        row = self.chosen_row
        if self._shown is None or row is None:
            return
        self._workspace.regions.mark(row, name)
        if name is not None:
            unmarked = (later for later in range(row + 1, self.count()) if self.item(later).text() == _UNMARKED)
            self.setCurrentRow(next(unmarked, row))
