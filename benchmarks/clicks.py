"""The viewer's memory over 200 clicks on the sample, each left until its adapted map, verdict and filmstrip are there.

Usage: xvfb-run -a python benchmarks/clicks.py
"""

import os
import tempfile
import time

import numpy as np
import psutil
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QApplication

import napari_ttt as ttt
from napari_ttt.sample_data import SAMPLE_SLIDES
from napari_ttt.viewer.launch import open_viewer
from napari_ttt.viewer.plugin import plugin_for


def until(condition):
    while not condition():
        QApplication.processEvents()
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)  # as a real event loop does
        time.sleep(0.005)


with tempfile.TemporaryDirectory() as folder:
    os.environ["XDG_CONFIG_HOME"] = folder
    os.environ["XDG_DATA_HOME"] = folder
    viewer = open_viewer(ttt.open_slide(SAMPLE_SLIDES["hgsc-nest"]), "lymph-node")
    workspace = plugin_for(viewer).workspace
    until(lambda: not workspace.jobs.running)
    for number, point in enumerate(np.random.default_rng(0).uniform(300, 1200, (200, 2)), 1):
        workspace.regions.click(*point)
        assert not workspace.state.is_error, workspace.state.message
        until(lambda: workspace.state.result and workspace.state.result.filmstrip)
        if number % 25 == 0:
            print(f"{number} clicks: {psutil.Process().memory_info().rss / 1e6:,.0f} MB", flush=True)
    workspace.cancel()
    viewer.close()
