"""Progress, Cancel, the last message, and any work that is not saved."""

import time
from dataclasses import replace

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QGridLayout, QLabel, QProgressBar, QPushButton, QWidget

from napari_ttt.viewer.keys import CANCEL_KEY
from napari_ttt.viewer.workspace import Workspace

_ERROR_STYLE = "background: #a8321a; color: white; padding: 3px; border-radius: 2px"


class StatusLine(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self._stage_start: tuple[object, float, int] = (None, 0.0, 0)
        self.message = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.bar = QProgressBar(alignment=Qt.AlignmentFlag.AlignCenter)
        self.button = QPushButton(
            toolTip=f"Stop the work in progress, or go on with it ({CANCEL_KEY}). Results are kept."
        )
        self.button.clicked.connect(workspace.cancel_or_resume)
        self.unsaved = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText, styleSheet=_ERROR_STYLE)
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.bar, 0, 0)
        layout.addWidget(self.button, 0, 1)
        layout.addWidget(self.message, 1, 0, 1, 2)
        layout.addWidget(self.unsaved, 2, 0, 1, 2)
        layout.setColumnStretch(0, 1)
        workspace.changed.connect(self.refresh)
        workspace.progressed.connect(self.refresh)
        self.refresh()

    def refresh(self) -> None:
        state = self._workspace.state
        self.message.setText(state.message)
        self.message.setVisible(bool(state.message))
        style = _ERROR_STYLE if state.is_error else ""
        if self.message.styleSheet() != style:
            self.message.setStyleSheet(style)
        self.unsaved.setText(state.saving_problem)
        self.unsaved.setVisible(bool(state.saving_problem))
        job = self._workspace.jobs.foremost
        can_resume = job is None and self._workspace.is_unfinished
        self.button.setText("Resume" if can_resume else "Cancel")
        self.button.setEnabled(job is not None or can_resume)
        if job is None:
            self._show("Stopped" if can_resume else "Ready", 0)
            return
        stage, done, total, _ = job.latest
        if self._stage_start[0] != (id(job), stage, total):
            self._stage_start = ((id(job), stage, total), time.monotonic(), done)
        _, started, done_at_start = self._stage_start
        elapsed = time.monotonic() - started
        text = f"{stage}…"
        if elapsed > 2 and done > done_at_start:
            left = elapsed * (total - done) / (done - done_at_start)
            text += f" {left / 60:.0f} min left" if left > 90 else f" {left:.0f} s left"
        self._show(text, done / max(total, 1))

    def _show(self, text: str, share: float) -> None:
        state = self._workspace.state
        runtime = state.runtime
        whole = state.analysis.class_map if state.analysis else None
        if runtime and whole and whole.provenance:  # a model that does not bear rounding runs in fp32
            runtime = replace(runtime, precision=whole.provenance.get("class_map_precision", runtime.precision))
        self.bar.setFormat(f"{text}  ({runtime})" if runtime else text)
        value = round(100 * share)
        if value != self.bar.value():
            self.bar.setUpdatesEnabled(False)  # or it paints at once, which puts the whole window together again
            self.bar.setValue(value)
            self.bar.setUpdatesEnabled(True)
