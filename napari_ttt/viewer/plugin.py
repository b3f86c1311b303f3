"""The plugin's parts for one viewer: made with the first dock, and kept until the window closes."""

from dataclasses import dataclass

import napari
from qtpy.QtCore import QCoreApplication, QEvent, QObject

from napari_ttt.viewer.canvas import Canvas
from napari_ttt.viewer.keys import bind_keys
from napari_ttt.viewer.pointer import Pointer
from napari_ttt.viewer.workspace import Workspace


@dataclass(frozen=True)
class Plugin:
    workspace: Workspace
    canvas: Canvas
    pointer: Pointer


class _CloseWatcher(QObject):
    """A close can still be refused, so it counts only once the window hides."""

    def __init__(self, window: QObject, workspace: Workspace) -> None:
        super().__init__(window)
        self._workspace, self._is_closing = workspace, False
        window.installEventFilter(self)

    def eventFilter(self, window: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Close:
            self._is_closing = True
        elif event.type() == QEvent.Type.Hide and not event.spontaneous() and self._is_closing:
            self._workspace.close()
        return False


_plugins: dict[napari.Viewer, Plugin] = {}


def plugin_for(viewer: napari.Viewer) -> Plugin:
    viewer = getattr(viewer, "__wrapped__", viewer)  # napari hands each widget its own proxy
    if viewer not in _plugins:
        workspace = Workspace()
        canvas = Canvas(viewer, workspace)
        _plugins[viewer] = Plugin(workspace, canvas, Pointer(canvas))
        bind_keys(viewer, workspace)
        window = viewer.window.main_menu.window()
        _CloseWatcher(window, workspace)
        window.destroyed.connect(lambda: _plugins.pop(viewer))
        QCoreApplication.instance().aboutToQuit.connect(workspace.close)
    return _plugins[viewer]
