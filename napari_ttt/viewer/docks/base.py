"""What the docks have in common."""

import html
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import napari
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox, QHBoxLayout, QLabel, QMenu, QPushButton, QSizePolicy, QVBoxLayout, QWidget

from napari_ttt.analysis.choices import Part
from napari_ttt.viewer.docks.status import StatusLine
from napari_ttt.viewer.plugin import plugin_for
from napari_ttt.viewer.scene import Scene, scene_for
from napari_ttt.viewer.state import Lane, State


class Dock(QWidget):
    """Subclasses fill `column` in `build`, and show the state in `refresh`."""

    def __init__(self, napari_viewer: napari.Viewer, *, with_status: bool = True) -> None:
        super().__init__()
        self.plugin = plugin_for(napari_viewer)
        self.workspace = self.plugin.workspace
        self.column = QVBoxLayout(self)
        self.column.setContentsMargins(6, 4, 6, 4)
        self.column.setSpacing(4)
        self.build()
        if with_status:
            self.status = StatusLine(self.workspace)
            self.column.addWidget(self.status)
        self.workspace.changed.connect(self.refresh)
        self.refresh()

    def build(self) -> None:
        raise NotImplementedError

    def refresh(self) -> None:
        raise NotImplementedError

    @property
    def state(self) -> State:
        return self.workspace.state

    @property
    def scene(self) -> Scene | None:
        return scene_for(self.state)

    def add_row(self, *items: QWidget | str, stretch: QWidget | None = None) -> None:
        self.column.addWidget(row(*items, stretch=stretch))

    def placeholder(self, part: Part, invitation: str) -> str:
        """What a tab says while it has no result."""
        if self.state.region is None:
            return f"Shift-click the slide {invitation}."
        if failure := self.state.failure_of(Part.CLASSES) or self.state.failure_of(part):
            return failure
        return "Working…" if Lane.REGION in self.workspace.jobs.running else "Not computed yet."


def row(*items: QWidget | str, stretch: QWidget | None = None, within: QWidget | None = None) -> QWidget:
    widget = within or QWidget()
    widget.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
    layout = QHBoxLayout(widget)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for item in items:
        layout.addWidget(QLabel(item) if isinstance(item, str) else item, stretch=int(item is stretch))
    return widget


def stack(*widgets: QWidget) -> QWidget:
    page = QWidget()
    layout = QVBoxLayout(page)
    layout.setContentsMargins(2, 2, 2, 2)
    layout.setSpacing(2)
    for widget in widgets:
        layout.addWidget(widget)
    return page


@contextmanager
def silenced(widget: QWidget) -> Iterator[QWidget]:
    """Showing the state must not count as the user's change."""
    widget.blockSignals(True)
    try:
        yield widget
    finally:
        widget.blockSignals(False)


def sentence(*, bold: bool = False) -> QLabel:
    """A label in which slide and class names stay text."""
    label = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setStyleSheet("font-weight: bold" if bold else "")
    return label


def button(text: str, tip: str, action: Any) -> QPushButton:
    widget = QPushButton(text, toolTip=tip)
    widget.clicked.connect(lambda: action())
    return widget


def menu_button(text: str, tip: str, menu: QMenu | None = None) -> tuple[QPushButton, QMenu]:
    widget = QPushButton(text, toolTip=tip)
    menu = menu or QMenu(widget)
    widget.setMenu(menu)
    return widget, menu


def chooser(tip: str, action: Any) -> QComboBox:
    """A drop-down that reports only the user's choices, and that long names cannot widen."""
    widget = QComboBox(toolTip=tip, minimumContentsLength=6)
    widget.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    widget.activated.connect(action)
    return widget


def set_choices(widget: QComboBox, names: Sequence[str], current: int) -> None:
    if [widget.itemText(index) for index in range(widget.count())] != list(names):
        widget.clear()
        widget.addItems(names)
        widget.view().setMinimumWidth(min(600, widget.view().sizeHintForColumn(0) + 30))
    if not widget.view().isVisible():  # a redraw must not move the highlight of an open list
        widget.setCurrentIndex(current)


def as_tooltip(text: str) -> str:
    return f"<p>{html.escape(text)}</p>"


def as_menu_text(text: str) -> str:
    return " ".join(text.split()).replace("&", "&&")
