"""Use an installed copy as a newcomer would. check_install.sh runs this."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import napari
import npe2
from qtpy.QtWidgets import QApplication

import napari_ttt
from napari_ttt.sample_data import BUNDLED_MODELS, SAMPLE_SLIDES

assert Path(napari_ttt.__file__).is_relative_to(sys.prefix), f"{napari_ttt.__file__} is not the installed copy"

home = tempfile.TemporaryDirectory()  # a newcomer has no preferences and no saved work
os.environ["XDG_CONFIG_HOME"] = home.name
os.environ["XDG_DATA_HOME"] = home.name

viewer = napari.Viewer()
listed = npe2.PluginManager.instance().get_manifest("napari-ttt").contributions
assert listed.readers
assert [sample.key for sample in listed.sample_data] == list(SAMPLE_SLIDES)
for widget in reversed(listed.widgets):
    _, dock = viewer.window.add_plugin_dock_widget("napari-ttt", widget.display_name)
viewer.open_sample("napari-ttt", "hgsc-nest")
state = dock.slide.state
deadline = time.monotonic() + 120
while not (state.analysis and state.analysis.class_map and state.analysis.class_map.is_complete):
    assert not state.is_error, state.message
    assert time.monotonic() < deadline, "the map never finished"
    QApplication.processEvents()
    time.sleep(0.02)
    state = dock.slide.state
viewer.close()

assert all((folder / "README.md").is_file() for folder in BUNDLED_MODELS.values())
assert (SAMPLE_SLIDES["prostate"].parent / "NOTICE.md").is_file()
command = [
    Path(sys.prefix, "bin", "napari-ttt"),
    "predict",
    SAMPLE_SLIDES["hgsc-nest"],
    "--model",
    "lymph-node",
]
subprocess.run([*command, "--out", "results"], check=True)
assert Path("results/hgsc-nest/predictions.csv").is_file()
