"""Opening a window with the plugin in it."""

from pathlib import Path

import napari
import napari.layers  # before Qt, since PySide6's import hook breaks pydantic's lazy imports
from qtpy.QtCore import QCoreApplication, Qt

from napari_ttt.slides.slide import Slide
from napari_ttt.viewer.plugin import plugin_for

_DOCK_WIDTH = 400


def open_viewer(
    slide: Slide, model: str | None, device: str | None = None, precision: str | None = None
) -> napari.Viewer:
    viewer = napari.Viewer(title="napari-ttt")
    dock, _ = viewer.window.add_plugin_dock_widget("napari-ttt", "All docks")
    window = dock.window()
    window.setGeometry(window.screen().availableGeometry())
    window.resizeDocks([dock], [_DOCK_WIDTH], Qt.Orientation.Horizontal)
    for _ in range(3):  # the slide is fitted to the canvas, which needs a few rounds to reach its size
        QCoreApplication.processEvents()
    workspace = plugin_for(viewer).workspace
    workspace.run_on(device, precision)
    if model:
        workspace.models.choose(model)
    workspace.slides.show(slide)
    return viewer


def run_viewer(
    slide: Slide, model: str | None, device: str | None, precision: str | None, results: Path | None
) -> None:
    workspace = plugin_for(open_viewer(slide, model, device, precision)).workspace
    if results:
        workspace.files.open_results(results)
    try:
        napari.run()
    finally:
        workspace.close()
