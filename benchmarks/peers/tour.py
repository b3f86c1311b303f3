"""The same zooms and pans with any reader plugin, in its environment.

Usage: python tour.py PLUGIN SLIDE [MODEL]
"""

import json
import os
import sys
import tempfile
import time

import napari
import numpy as np
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QApplication
from timing import peak_mb


def handle_events():
    """With the deletions that a real event loop does. napari's activity spinner would otherwise never stop."""
    QApplication.processEvents()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


def drawn(action):
    """Milliseconds for which the window is busy, from an action to its frame."""
    start = time.perf_counter()
    action()
    handle_events()
    viewer.window._qt_viewer.canvas.native.repaint()
    return 1000 * (time.perf_counter() - start)


def until(condition):
    """Seconds."""
    start = time.perf_counter()
    while not condition():
        handle_events()
        time.sleep(0.003)
    return time.perf_counter() - start


def tour(layer):
    camera, zooms, pans = viewer.scene.camera, [], []
    viewer.fit_to_view()
    while camera.zoom * layer.scale[0] < 1:
        zooms.append(drawn(lambda: setattr(camera, "zoom", camera.zoom * 1.5)))
        for _ in range(4):
            until(lambda: layer.loaded)
            pans.append(drawn(lambda: setattr(camera, "center", np.add(camera.center, (0, 0, 60 / camera.zoom)))))
    return {"stall_ms": max(zooms + pans), "pan_ms": np.median(pans), "peak_mb": peak_mb()}


def start_mapping(model):
    from napari_ttt.viewer.plugin import plugin_for

    viewer.window.add_plugin_dock_widget("napari-ttt", "All docks")
    workspace = plugin_for(viewer).workspace
    workspace.models.choose(model)

    def has_patches():
        analysis = workspace.state.analysis
        return analysis and analysis.class_map and analysis.class_map.areas_mm2.any()

    return workspace, until(has_patches)


def clicks(workspace):
    """Seconds from each click to its adapted map and its verdict, in new places while the slide is being mapped."""
    slide = workspace.state.slide
    seconds = []

    def is_answered():
        result = workspace.state.result
        return result and result.adaptation and result.shift

    for share in np.linspace(0.2, 0.4, 8):
        start = time.perf_counter()
        workspace.regions.click(share * slide.width, share * slide.height)
        until(is_answered)
        seconds.append(time.perf_counter() - start)
        assert not workspace.state.is_error, workspace.state.message
        assert len(workspace.state.result.before.boxes) == 64
        until(lambda start=start: time.perf_counter() > start + seconds[-1] + 1)
    is_adapted = not workspace.state.result.report.declined
    return {"first_click_s": seconds[0], "click_s": np.median(seconds[1:]), "adapted": is_adapted}


saved_work = tempfile.TemporaryDirectory()
os.environ["XDG_DATA_HOME"] = saved_work.name
plugin, slide, *model = sys.argv[1:]
viewer = napari.Viewer()
viewer.window.resize(1920, 1080)
drawn(lambda: None)
found = {"open_ms": drawn(lambda: viewer.open(slide, plugin=plugin)), "loaded_torch": "torch" in sys.modules}
layer = viewer.layers[0]
if model:
    workspace, found["first_patches_s"] = start_mapping(*model)
found |= tour(layer)
if model:
    found |= clicks(workspace)
    workspace.cancel()
print(json.dumps(found))
viewer.close()
