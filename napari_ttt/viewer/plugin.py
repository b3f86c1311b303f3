"""The plugin's parts for one viewer: made with the first dock, and kept until the window closes."""

from dataclasses import dataclass

import napari
from qtpy.QtCore import QCoreApplication, QEvent, QObject
from qtpy.QtWidgets import QOpenGLWidget, QWidget

from napari_ttt.viewer.canvas import Canvas
from napari_ttt.viewer.confirming import confirm
from napari_ttt.viewer.keys import bind_keys
from napari_ttt.viewer.pointer import Pointer
from napari_ttt.viewer.workspace import Workspace


@dataclass(frozen=True)
class Plugin:
    workspace: Workspace
    canvas: Canvas
    pointer: Pointer


class _CloseWatcher(QObject):
    """Asks before unsaved work is lost. A close can still be refused, so it counts only once the window hides."""

    def __init__(self, window: QWidget, plugin: Plugin) -> None:
        super().__init__(window)
        self._plugin = plugin
        self._is_closing = False
        window.installEventFilter(self)

    def eventFilter(self, window: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Close:
            if _can_stay_open(window) and not self._may_close(window):
                event.ignore()
                return True
            self._is_closing = True
        elif event.type() == QEvent.Type.Hide and not event.spontaneous() and self._is_closing:
            self._plugin.canvas.close()
            self._plugin.workspace.close()
        return False

    def _may_close(self, window: QWidget) -> bool:
        problem = self._plugin.workspace.save_again()
        return not problem or confirm(window, "Work is not saved", problem, "Close and lose it", "Keep the window open")


def _can_stay_open(window: QObject) -> bool:
    """A program that closes the viewer has taken the window apart by now, and closed the canvas."""
    surface = window.findChild(QOpenGLWidget)
    return surface is not None and surface.isVisible()


def _delete_in_own_context(viewer: napari.Viewer, window: QObject) -> None:
    """napari frees a layer's textures in whichever OpenGL context is current, which may be another viewer's."""
    surface = window.findChild(QOpenGLWidget)
    for event in (viewer.layers.events.removing, viewer.layers.events.removed):
        event.connect(lambda _: surface.makeCurrent(), position="first")


_plugins: dict[napari.Viewer, Plugin] = {}


def plugin_for(viewer: napari.Viewer) -> Plugin:
    viewer = getattr(viewer, "__wrapped__", viewer)  # napari hands each widget its own proxy
    if viewer not in _plugins:
        workspace = Workspace()
        canvas = Canvas(viewer, workspace)
        _plugins[viewer] = Plugin(workspace, canvas, Pointer(canvas))
        bind_keys(viewer, workspace)
        window = viewer.window.main_menu.window()
        _CloseWatcher(window, _plugins[viewer])
        _delete_in_own_context(viewer, window)
        window.destroyed.connect(lambda: _plugins.pop(viewer))
        QCoreApplication.instance().aboutToQuit.connect(workspace.close)
    return _plugins[viewer]
