"""All docks in one: Slide on top, and the three questions as tabs under it."""

import napari
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFrame, QScrollArea, QTabWidget, QVBoxLayout, QWidget

from napari_ttt.viewer.docks.adapt import AdaptDock
from napari_ttt.viewer.docks.context import ContextDock
from napari_ttt.viewer.docks.shift import ShiftDock
from napari_ttt.viewer.docks.slide import SlideDock
from napari_ttt.viewer.state import Topic


class MainDock(QWidget):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.slide = SlideDock(napari_viewer)
        self.adapt = AdaptDock(napari_viewer, with_status=False)
        self.shift = ShiftDock(napari_viewer, with_status=False)
        self.context = ContextDock(napari_viewer, with_status=False)
        self.tabs = QTabWidget()
        self._topics = {Topic.ADAPT: self.adapt, Topic.SHIFT: self.shift, Topic.CONTEXT: self.context}
        for topic, dock in self._topics.items():
            page = QScrollArea(widgetResizable=True, frameShape=QFrame.Shape.NoFrame)
            page.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
            page.setWidget(dock)
            self.tabs.addTab(page, topic.value)
        self.tabs.currentChanged.connect(self._follow_tab)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        layout.addWidget(self.slide)
        layout.addWidget(self.tabs, stretch=1)
        self.setMinimumWidth(390)

    def _follow_tab(self) -> None:
        """The map shows what the open tab is about."""
        self.slide.workspace.maps.show(topic=list(self._topics)[self.tabs.currentIndex()])
