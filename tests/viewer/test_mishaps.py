import subprocess
import sys

import numpy as np
import pytest
import torch
from qtpy.QtCore import Qt
from support import tissue_beside_glass, write_slide

import napari_ttt as ttt
from napari_ttt.adaptation.methods.auto import Auto


def test_bad_input_is_a_sentence_and_keeps_earlier_results(quick, tmp_path):
    quick.shift_click(200, 200)
    quick.wait()
    result, drawn = quick.state.result, quick.viewer.layers["map"].data.copy()
    (tmp_path / "notes.svs").write_text("hello")
    for act, message in [
        (lambda: quick.workspace.open(tmp_path / "notes.svs"), "notes.svs is not a slide"),
        (lambda: quick.workspace.choose_model(str(tmp_path)), "There is no model at"),
        (lambda: quick.workspace.click(-50, 10), "outside the slide"),
    ]:
        act()
        quick.wait()
        assert message in quick.message
        assert quick.state.result is result
        assert np.array_equal(quick.viewer.layers["map"].data, drawn)
    quick.shift_click(500, 500)
    quick.wait()
    assert (quick.message, len(quick.state.analysis.regions)) == ("", 2)


def test_a_click_on_glass_keeps_the_earlier_region(quick, tmp_path, nest):
    quick.workspace.open(tissue_beside_glass(nest, tmp_path / "half.tiff", mpp=0.25))
    quick.wait()
    quick.shift_click(500, 600)
    quick.wait()
    result = quick.state.result
    quick.shift_click(2000, 600)
    quick.wait()
    assert "no tissue in this region" in quick.message
    assert quick.state.result is result is not None


def test_an_unknown_scale_is_asked_for_and_then_used(quick, tmp_path, nest):
    quick.viewer.open(write_slide(tmp_path / "bare.tiff", nest.read(0, 0, 600, 600), mpp=None), plugin="napari-ttt")
    quick.wait()
    assert "does not record a plausible µm/px" in quick.message
    assert [layer.name for layer in quick.viewer.layers] == ["bare"]
    quick.qtbot.keyClicks(quick.dock.slide.slide_row.mpp, "0,485")
    quick.qtbot.keyClick(quick.dock.slide.slide_row.mpp, Qt.Key.Key_Return)
    quick.wait()
    assert quick.viewer.layers["bare"].scale.tolist() == [0.485, 0.485]
    assert quick.state.analysis.class_map.is_complete
    assert quick.state.analysis.grid.patch_px[0] == 192


def test_running_out_of_memory_spares_the_other_docks(quick, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Auto, "run", lambda *_: torch.empty(2**58))
        quick.shift_click(200, 200)
        quick.wait()
    assert quick.dock.adapt.headline.text().startswith("Ran out of memory")
    assert quick.state.result.shift
    assert quick.state.result.sweeping.is_finished
    quick.press(quick.dock.adapt.run)
    quick.wait()
    assert quick.state.result.after


def test_the_map_starts_in_view_and_resumes_after_cancel(quick, nest, lymph_node):
    quick.workspace.show_slide(nest)
    quick.viewer.scene.camera.center, quick.viewer.scene.camera.zoom = (600, 600), 10
    quick.workspace.set_grid(12, True)
    analysis = quick.state.analysis
    quick.qtbot.waitUntil(lambda: bool(analysis.class_map and analysis.class_map.counts.any()), timeout=60_000)
    quick.press(quick.dock.slide.status.button)
    labels = analysis.class_map.labels
    assert labels[analysis.grid.cell_at(1200, 1200)] >= 0
    assert labels[0, 0] == -1
    quick.press(quick.dock.slide.status.button)
    quick.wait()
    assert np.array_equal(
        labels[tuple(analysis.class_map.patches.cells.T)], ttt.predict(nest, lymph_node, stride=12).labels
    )
    assert analysis.class_map.is_complete


def test_results_stay_with_their_slide_and_survive_deleted_layers(quick, nest):
    quick.shift_click(200, 200)
    quick.wait()
    result, drawn = quick.state.result, quick.viewer.layers["map"].data.copy()
    quick.workspace.click(500, 500)
    quick.workspace.show_slide(nest)
    quick.wait()
    assert not quick.state.analysis.regions
    quick.viewer.layers.clear()
    quick.wait()
    assert (quick.state.slide, len(quick.viewer.layers)) == (None, 0)
    quick.choose(quick.dock.slide.slide_row.slides, "small.tiff")
    assert quick.state.result is result
    quick.viewer.layers.remove("map")
    quick.workspace.changed.emit()
    assert np.array_equal(quick.viewer.layers["map"].data, drawn)


CLOSE_DURING_A_JOB = """
import sys
import napari
from qtpy.QtCore import QTimer
from napari_ttt.viewer.plugin import plugin_for

MOMENT = %r
viewer = napari.Viewer()
viewer.open_sample("napari-ttt", "hgsc-nest")
viewer.screenshot(flash=False)
assert "torch" not in sys.modules
viewer.window.add_plugin_dock_widget("napari-ttt", "All docks")
workspace = plugin_for(viewer).workspace
workspace.state.method, workspace.state.method_settings = "ttt-simclr", {"steps": 10_000, "batch_size": 4}

def act():
    job = workspace.jobs.running.get("region")
    if MOMENT == "loading" or (job and len(job.losses) > 1):
        timer.stop()
        viewer.close() if MOMENT == "from a script" else viewer.window.main_menu.window().close()
    elif workspace.state.analysis and not job:
        workspace.click(700, 700)

timer = QTimer(interval=100, timeout=act)
timer.start()
napari.run()
"""


@pytest.mark.parametrize("moment", ["loading", "adapting", "from a script"])
def test_torch_loads_after_the_window_and_closing_mid_job_exits_cleanly(moment):
    """In its own process, since triton crashes only when it loads after Mesa has drawn."""
    process = subprocess.run(
        [sys.executable, "-c", CLOSE_DURING_A_JOB % moment], capture_output=True, text=True, timeout=180
    )
    assert process.returncode == 0, process.stderr
    assert process.stderr.count("The window was closed, so the work in progress was cancelled.") == 1
    assert "Traceback" not in process.stderr
