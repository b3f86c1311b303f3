"""The Slide dock's buttons for correcting the tissue, which show with the map of it."""

from functools import partial

from qtpy.QtWidgets import QWidget

from napari_ttt.viewer.docks.base import button, row
from napari_ttt.viewer.plugin import Plugin


class TissueRow(QWidget):
    def __init__(self, plugin: Plugin) -> None:
        super().__init__()
        self._workspace = plugin.workspace
        self._pointer = plugin.pointer
        tip = "Draw around patches that should count as tissue"
        self.keep = button("Keep an area", tip, partial(self._draw, is_tissue=True))
        tip = "Draw around patches that should not"
        self.leave_out = button("Leave an area out", tip, partial(self._draw, is_tissue=False))
        self.undo = button("Undo", "Drop the last correction", plugin.workspace.slides.undo_correction)
        row(self.keep, self.leave_out, self.undo, within=self)

    def refresh(self) -> None:
        state = self._workspace.state
        self.setVisible(state.analysis is not None and state.display.shows_tissue)
        self.undo.setEnabled(bool(state.analysis and state.analysis.work.corrections))

    def _draw(self, *, is_tissue: bool) -> None:
        correct = partial(self._workspace.slides.correct_tissue, is_tissue=is_tissue)
        self._pointer.start_drawing("add_polygon_lasso", correct)
        self._workspace.say(f"Drag around the area to {'keep' if is_tissue else 'leave out'}.")
