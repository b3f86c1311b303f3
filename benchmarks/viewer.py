"""Opening, zooming and panning a 100,000 × 100,000 slide in a real window. It writes a 3 GB temporary file.

Usage: xvfb-run -a -s '-screen 0 1920x1080x24' python benchmarks/viewer.py
"""

import resource
import tempfile
import time
from pathlib import Path

import napari
import numpy as np
from qtpy.QtWidgets import QApplication
from synthetic_slide import write_slide

from napari_ttt.viewer.plugin import plugin_for


def drawn(action):
    """Milliseconds from an action to its pixels."""
    start = time.perf_counter()
    action()
    QApplication.processEvents()
    viewer.screenshot(canvas_only=True, flash=False)
    return 1000 * (time.perf_counter() - start)


def tour(middle_um):
    camera, zooms, pans = viewer.scene.camera, [], []
    viewer.fit_to_view()
    camera.center = (middle_um, middle_um)
    while camera.zoom < 4:
        zooms.append(drawn(lambda: setattr(camera, "zoom", camera.zoom * 1.5)))
        for _ in range(4):
            pans.append(drawn(lambda: setattr(camera, "center", np.add(camera.center, (0, 0, 60 / camera.zoom)))))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return (
        f"slowest zoom {max(zooms):.0f} ms, pans {np.median(pans):.0f} ms (slowest {max(pans):.0f}), peak {peak:.0f} MB"
    )


with tempfile.TemporaryDirectory() as folder:
    path = write_slide(Path(folder, "huge.svs"), 100_000, 100_000, mpp=0.25, quality=50)
    viewer = napari.Viewer()
    viewer.window.resize(1920, 1080)
    drawn(lambda: None)
    print(f"First pixels: {drawn(lambda: viewer.open(path, plugin='napari-ttt')):.0f} ms")
    print("Viewing:", tour(12_000))
    start = time.perf_counter()
    viewer.window.add_plugin_dock_widget("napari-ttt", "All docks")
    state = plugin_for(viewer).workspace.state
    while not (state.analysis and state.analysis.class_map and state.analysis.class_map.counts.any()):
        QApplication.processEvents()
        time.sleep(0.01)
    print(f"From opening the dock to the map's first patches: {time.perf_counter() - start:.1f} s")
    print("While mapping:", tour(6_000))
    plugin_for(viewer).workspace.cancel()
    viewer.close()
