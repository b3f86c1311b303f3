"""Progress, Cancel and the last message."""

import time

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QGridLayout, QLabel, QProgressBar, QPushButton, QWidget

from napari_ttt.viewer.jobs import WHOLE_SLIDE_LANES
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
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.bar, 0, 0)
        layout.addWidget(self.button, 0, 1)
        layout.addWidget(self.message, 1, 0, 1, 2)
        layout.setColumnStretch(0, 1)
        workspace.changed.connect(self.refresh)
        workspace.progressed.connect(self.refresh)
        self.refresh()

    def refresh(self) -> None:
        state, running = self._workspace.state, self._workspace.jobs.running
        self.message.setText(state.message)
        self.message.setVisible(bool(state.message))
        if self.message.styleSheet() != (style := _ERROR_STYLE if state.is_error else ""):
            self.message.setStyleSheet(style)
        is_unfinished = self._workspace.is_unfinished
        self.button.setText("Resume" if is_unfinished and not running else "Cancel")
        self.button.setEnabled(bool(running) or is_unfinished)
        job = min(running.items(), key=lambda item: item[0] in (*WHOLE_SLIDE_LANES, "probe"), default=("", None))[1]
        if job is None:
            self._show("Stopped" if is_unfinished else "Ready", 0)
            return
        stage, done, total, _ = job.step
        if self._stage_start[0] != (job, stage, total):
            self._stage_start = ((job, stage, total), time.monotonic(), done)
        _, started, done_at_start = self._stage_start
        elapsed, text = time.monotonic() - started, f"{stage}…"
        if elapsed > 2 and done > done_at_start:
            left = elapsed * (total - done) / (done - done_at_start)
            text += f" {left / 60:.0f} min left" if left > 90 else f" {left:.0f} s left"
        self._show(text, done / max(total, 1))

    def _show(self, text: str, share: float) -> None:
        state = self._workspace.state
        runtime = (state.analysis and state.analysis.map_runtime) or state.runtime
        self.bar.setFormat(f"{text}  ({runtime})" if runtime else text)
        if (value := round(100 * share)) != self.bar.value():
            self.bar.setUpdatesEnabled(False)  # or it paints at once, which puts the whole window together again
            self.bar.setValue(value)
            self.bar.setUpdatesEnabled(True)
