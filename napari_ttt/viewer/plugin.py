"""The plugin's parts for one viewer: made with the first dock, and kept until the window closes."""

from dataclasses import dataclass

import napari
from qtpy.QtCore import QCoreApplication

from napari_ttt.viewer.canvas import Canvas
from napari_ttt.viewer.pointer import Pointer
from napari_ttt.viewer.workspace import Workspace


@dataclass(frozen=True)
class Plugin:
    workspace: Workspace
    canvas: Canvas
    pointer: Pointer


_plugins: dict[napari.Viewer, Plugin] = {}


def plugin_for(viewer: napari.Viewer) -> Plugin:
    viewer = getattr(viewer, "__wrapped__", viewer)  # napari hands each widget its own proxy
    if viewer not in _plugins:
        workspace = Workspace()
        canvas = Canvas(viewer, workspace)
        _plugins[viewer] = Plugin(workspace, canvas, Pointer(canvas))
        window = viewer.window.main_menu.window()
        window.destroyed.connect(lambda: _plugins.pop(viewer).workspace.close())
        QCoreApplication.instance().aboutToQuit.connect(workspace.close)
    return _plugins[viewer]
