import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from desk import SMALL_MODEL, painted
from driver import assert_shows
from qtpy.QtCore import Qt
from support import feature, tissue_beside_glass, write_slide

import napari_ttt as ttt
from napari_ttt.adaptation.methods import METHODS
from napari_ttt.viewer.workspace import View, Workspace


def test_bad_input_is_a_sentence_and_keeps_earlier_results(mapped, tmp_path):
    result = mapped.click(200, 200)
    drawn = painted(mapped.state)
    (tmp_path / "notes.svs").write_text("hello")
    for act, message in [
        (lambda: mapped.slides.open(tmp_path / "notes.svs"), "notes.svs is not a slide"),
        (lambda: mapped.models.choose(str(tmp_path)), "There is no model at"),
        (lambda: mapped.regions.click(-50, 10), "outside the slide"),
    ]:
        act()
        state = mapped.wait()
        assert state.is_error and message in state.message
        assert state.result.after is result.after
        assert np.array_equal(painted(state), drawn)
    mapped.click(500, 500)
    assert (mapped.state.message, len(mapped.state.analysis.regions)) == ("", 2)


@pytest.fixture
def beside_glass(desk, tmp_path, nest):
    desk.begin(tissue_beside_glass(nest, tmp_path / "half.tiff", mpp=0.25), SMALL_MODEL)
    desk.regions.set_click_size(4)
    desk.regions.choose_method("adabn")
    return desk


def test_a_click_on_glass_keeps_the_earlier_region(beside_glass):
    result = beside_glass.click(500, 600)
    beside_glass.regions.click(2000, 600)
    state = beside_glass.wait()
    assert "no tissue in this region" in state.message
    assert state.result.after is result.after is not None
    assert len(state.analysis.regions) == 1


def test_a_click_on_glass_lets_the_earlier_region_finish(beside_glass, stall):
    is_held = stall(lambda update: update.stage != "Classifying")
    beside_glass.regions.click(500, 600)
    beside_glass.qtbot.waitUntil(lambda: is_held.is_set() and beside_glass.state.result is not None, timeout=60_000)
    assert beside_glass.state.result.after is None
    beside_glass.regions.click(2000, 600)
    assert beside_glass.wait().result.after is not None


@pytest.mark.slow
def test_a_scale_is_asked_for_and_a_coarse_slide_waits_for_the_user_to_insist(quick, tmp_path, nest, lymph_node):
    dock = quick.dock.slide
    quick.viewer.open(write_slide(tmp_path / "bare.tiff", nest.read(0, 0, 600, 600), mpp=None), plugin="napari-ttt")
    quick.wait()
    assert "does not record a plausible µm/px" in quick.message
    assert "not recorded" in dock.slide_row.scale_source.text()
    assert quick.layer_names == ["bare"]
    quick.qtbot.keyClicks(dock.slide_row.mpp, "0,485")
    quick.qtbot.keyClick(dock.slide_row.mpp, Qt.Key.Key_Return)
    quick.wait()
    assert quick.viewer.layers["bare"].scale.tolist() == [0.485, 0.485]
    assert quick.state.analysis.class_map.is_complete
    assert quick.state.analysis.basis.grid.patch_px[0] == 192

    assert not dock.insist.isVisible()
    path = write_slide(tmp_path / "coarse.tiff", nest.read(300, 300, 120, 120), mpp=2.5)
    quick.viewer.open(path, plugin="napari-ttt")
    quick.wait()
    assert "over twice as coarse" in quick.message and quick.state.analysis.class_map is None
    quick.press(dock.insist)
    quick.wait()
    assert not dock.insist.isVisible() and "coarse" not in quick.message
    assert_shows(quick, ttt.predict(ttt.open_slide(path, allow_coarse=True), lymph_node))


def test_the_docks_recover_from_running_out_of_memory_from_cancel_and_from_deleted_layers(quick, monkeypatch, stall):
    with monkeypatch.context() as patch:
        patch.setattr(METHODS["adabn"], "run", lambda *_: torch.empty(2**58))
        quick.shift_click(200, 200)
        quick.wait()
    assert quick.dock.adapt.headline.text().startswith("Ran out of memory")
    assert quick.state.result.shift
    assert quick.state.result.sweep.is_complete

    button = quick.dock.slide.status.button
    stall(lambda update: True)
    quick.press(quick.dock.adapt.run)
    quick.press(button)
    assert button.text() == "Resume" and quick.state.result.after is None
    stall(lambda update: False)
    quick.press(button)
    quick.wait()
    after = quick.state.result.after
    assert after is not None

    drawn = quick.viewer.layers["map"].data.copy()
    quick.viewer.layers.clear()
    quick.wait()
    assert (quick.state.slide, len(quick.viewer.layers)) == (None, 0)
    quick.choose(quick.dock.slide.slide_row.slides, "small.tiff")
    assert quick.state.result.after is after
    quick.viewer.layers.remove("map")
    quick.workspace.changed.emit()
    assert np.array_equal(quick.viewer.layers["map"].data, drawn)


def test_the_map_starts_in_view_and_resumes_after_cancel(desk, nest, stall, classified):
    desk.follow_view(View(middle=np.array([1200, 1200]), size=np.array([100, 100])))
    is_held = stall(lambda update: update.stage == "Mapping" and update.done > update.total / 2)
    desk.models.choose(SMALL_MODEL)
    desk.slides.show(nest)
    desk.qtbot.waitUntil(is_held.is_set, timeout=60_000)
    desk.qtbot.waitUntil(lambda: bool(desk.state.analysis.class_map and desk.state.analysis.class_map.areas_mm2.any()))
    desk.cancel_or_resume()
    begun = desk.state.analysis.class_map
    assert begun.patch_at(1200, 1200) is not None
    assert begun.label_picture[0, 0] == -1
    assert desk.is_unfinished and not desk.jobs.running

    desk.cancel_or_resume()
    whole = desk.settle().analysis.class_map
    assert whole.is_complete and not desk.is_unfinished
    assert sum(classified) < 1.5 * len(whole.patches)  # beginning again would take more
    expected = ttt.predict(nest, desk.state.model, stride=desk.state.analysis.basis.stride)
    np.testing.assert_array_equal(whole.probabilities, expected.probabilities)


def test_cancel_keeps_a_new_region_for_resume(mapped):
    mapped.regions.click(380, 350)
    mapped.cancel()
    assert mapped.state.region.region.contains(380, 350) and mapped.state.result is None
    assert mapped.is_unfinished
    mapped.resume()
    assert mapped.settle().result.report.method == "adabn"


def test_annotations_that_arrive_after_their_slide_is_forgotten_are_dropped(desk, small, tmp_path):
    slide = desk.begin(small, SMALL_MODEL).slide
    (tmp_path / "a.geojson").write_text(json.dumps([feature("ovary", 100, 100, 300)]))
    desk.files.import_annotations(tmp_path / "a.geojson")
    desk.slides.forget(slide.fingerprint)
    desk.settle()
    desk.slides.open(small)
    assert desk.settle().analysis.annotations is None


def test_a_job_can_end_after_its_workspace_is_dropped(qtbot):
    workspace = Workspace()
    workspace.models.choose(SMALL_MODEL)
    changes = []
    workspace.changed.connect(lambda: changes.append("changed"))
    jobs = workspace.jobs
    del workspace
    qtbot.waitUntil(lambda: not jobs.running, timeout=60_000)
    assert changes


def test_results_stay_with_their_slide(mapped, nest, tmp_path):
    result = mapped.click(200, 200)
    first = mapped.state.slide
    drawn = painted(mapped.state)
    mapped.regions.click(500, 500)
    mapped.slides.open(write_slide(tmp_path / "other.tiff", nest.read(800, 100, 600, 600)))
    assert mapped.settle().analysis.regions == []
    mapped.slides.show(first)
    assert mapped.settle().result.region.contains(500, 500)
    mapped.regions.recall(result.region)
    assert mapped.state.result.after is result.after
    assert np.array_equal(painted(mapped.state), drawn)


CLOSE_DURING_A_JOB = """
import sys
import napari
from qtpy.QtCore import QTimer
from napari_ttt.viewer.plugin import plugin_for
from napari_ttt.viewer.state import Lane

MOMENT = %r
viewer = napari.Viewer()
viewer.open_sample("napari-ttt", "hgsc-nest")
viewer.screenshot(flash=False)
assert "torch" not in sys.modules
viewer.window.add_plugin_dock_widget("napari-ttt", "All docks")
workspace = plugin_for(viewer).workspace
workspace.regions.set_click_size(2)
workspace.regions.choose_method("ttt-simclr")
workspace.regions.set_method_settings({"steps": 10_000, "batch_size": 4})

def act():
    job = workspace.jobs.running.get(Lane.REGION)
    if MOMENT == "loading" or (job and len(job.losses) > 1):
        timer.stop()
        viewer.close() if MOMENT == "from a script" else viewer.window.main_menu.window().close()
    elif workspace.state.analysis and not job:
        workspace.regions.click(700, 700)

timer = QTimer(interval=100, timeout=act)
timer.start()
napari.run()
"""


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["loading", "adapting", "from a script"])
def test_torch_loads_after_the_window_and_closing_mid_job_exits_cleanly(moment):
    """In its own process, since triton crashes only when it loads after Mesa has drawn."""
    process = subprocess.run(
        [sys.executable, "-c", CLOSE_DURING_A_JOB % moment], capture_output=True, text=True, timeout=180
    )
    assert process.returncode == 0, process.stderr
    assert process.stderr.count("The window was closed, so the work in progress was cancelled.") == 1
    assert "Traceback" not in process.stderr
