"""The canvas and its exports agree with the results, whatever is done with napari's own controls."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
from driver import assert_shows, pick
from napari.utils.transforms import Affine
from qtpy.QtCore import Qt
from support import write_slide

import napari_ttt as ttt


def test_no_layer_of_ours_can_be_dragged_off_the_tissue(quick, lymph_node):
    for layer in list(quick.viewer.layers):
        quick.viewer.layers.selection.active = layer
        assert "transform" not in quick.viewer.help
        for key in "127":
            quick.qtbot.keyClick(quick.canvas, key)
            assert layer.mode == "pan_zoom"
        layer.mode = "transform"  # as its button does
        quick.drag((300, 300), (320, 310), (340, 330))
        layer.affine = Affine(translate=(40, 40))  # as a linked layer does
        assert np.array_equal(layer.affine.affine_matrix, np.eye(3))
    quick.viewer.fit_to_view()
    assert_shows(quick, ttt.predict(quick.state.slide, lymph_node))


def test_a_class_number_on_the_canvas_marks_the_chosen_patch(clicked):
    gallery, result = clicked.dock.adapt.findings.gallery, clicked.state.result
    first = gallery.visualItemRect(gallery.item(0)).center()
    clicked.qtbot.mouseClick(gallery.viewport(), Qt.MouseButton.LeftButton, pos=first)
    clicked.qtbot.keyClick(clicked.canvas, "2")
    assert clicked.state.analysis.marks == {result.cell_of(result.attempt.changed[0]): 1}


def test_a_figure_of_a_probability_has_a_colour_bar_and_no_classes(quick, tmp_path, answer):
    def words_in_figure(name):
        quick.choose(quick.dock.slide.map_kind, name)
        answer(tmp_path / "view.svg")
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            pick(quick, quick.dock.slide.exporter.menu(), "This view")
        return " ".join(each.text or "" for each in ElementTree.parse(tmp_path / "view.svg").iterfind(".//{*}text"))

    assert "normal" in words_in_figure("Classes")
    words = words_in_figure("Probability of tumour")
    assert "Probability of tumour" in words and "0.8" in words and "normal" not in words


def test_the_shift_tab_and_its_export_are_at_one_layer(clicked, tmp_path, answer):
    dock = clicked.dock.shift
    clicked.dock.tabs.setCurrentIndex(1)
    clicked.wait()
    clicked.choose(dock.layers, dock.layers.itemText(0))
    for model in ("lymph-node", "colorectal"):
        clicked.workspace.choose_model(model)
        clicked.wait()
        clicked.shift_click(380, 350)
        clicked.wait()
        answer(tmp_path / model)
        pick(clicked, clicked.dock.slide.exporter.menu(), "All results")
        exported = json.loads(max((tmp_path / model).glob("*/region-*/shift.json")).read_text())
        assert exported["layer"] == dock.layers.currentText()
        assert f"{exported['dsm']:.3g}" in dock.detail.text()


def test_the_visible_area_is_right_with_the_axes_swapped(quick):
    quick.viewer.dims.transpose()
    camera = quick.viewer.scene.camera
    camera.zoom *= 3
    camera.center = (300, 60)  # µm down and across the screen, which are now x and y
    quick.qtbot.wait(50)
    width, height = quick.canvas.width(), quick.canvas.height()
    corners_yx = np.array([quick.world_at(1, 1), quick.world_at(width - 1, height - 1)])
    ours = quick.dock.slide.plugin.canvas.camera
    np.testing.assert_allclose(ours.visible_region().bounds, corners_yx[:, ::-1].ravel() / 0.5, atol=2)

    ours.fit(ttt.Region.box(500, 100, 200, 100), 1, (1, 1))
    quick.qtbot.wait(50)
    np.testing.assert_allclose(quick.world_at(width / 2, height / 2), (75, 300), atol=1)


TWO_VIEWERS = """
import sys, napari
from qtpy.QtTest import QTest

viewers = [napari.Viewer() for _ in range(2)]
for viewer in viewers:
    _, dock = viewer.window.add_plugin_dock_widget("napari-ttt", "All docks")
    dock.slide.workspace.choose_model("lymph-node")
    viewer.open(sys.argv[1], plugin="napari-ttt")
    QTest.qWait(100)
    while dock.slide.workspace.jobs.running:
        QTest.qWait(50)
before = viewers[1].screenshot(flash=False)
viewers[0].close()
QTest.qWait(300)
print(before[..., :3].any(), (viewers[1].screenshot(flash=False) == before).all())
viewers[1].close()
"""


def test_closing_one_of_two_viewers_leaves_the_other_as_it_was(nest, tmp_path):
    path = write_slide(tmp_path / "small.tiff", nest.read(200, 700, 500, 400))
    run = subprocess.run([sys.executable, "-c", TWO_VIEWERS, path], capture_output=True, text=True, timeout=200)
    assert (run.returncode, run.stdout.split()) == (0, ["True", "True"]), run.stderr
