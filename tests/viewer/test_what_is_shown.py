"""The canvas and its exports agree with the results, whatever is done with napari's own controls."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from desk import SMALL_MODEL, at_cells
from driver import assert_shows, centres, pick
from napari.utils.transforms import Affine
from support import write_slide

import napari_ttt as ttt
from napari_ttt.analysis.colours import class_colours


def assert_is_aligned(window, screen_px_per_slide_px):
    labels = window.state.analysis.class_map.label_picture
    row, column = np.argwhere(labels[:, 1:] != labels[:, :-1])[-1]
    edge = 62 + 62 * (column + 1)  # cells are 62 px, in the middle of 186 px patches
    y = 93 + 62 * row
    window.viewer.scene.camera.center = (y * 0.5, edge * 0.5)
    window.viewer.scene.camera.zoom = screen_px_per_slide_px / 0.5
    reach = 1.5 / screen_px_per_slide_px
    colours = window.colours_at([(edge - reach, y), (edge + reach, y)])
    np.testing.assert_array_equal(colours, class_colours(2)[labels[row, column : column + 2]])


def test_the_map_stays_on_the_slides_pixels_through_dragging_zooming_and_swapped_axes(quick, lymph_node):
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

    for screen_px_per_slide_px in (0.25, 1, 12):
        assert_is_aligned(quick, screen_px_per_slide_px)

    quick.viewer.fit_to_view()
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


def test_a_probabilitys_map_threshold_hover_and_figure(quick, lymph_node, tmp_path, answer):
    dock = quick.dock.slide

    def words_in_figure():
        answer(tmp_path / "view.svg")
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            pick(quick, dock.exporter.menu(), "This view")
        return " ".join(each.text or "" for each in ElementTree.parse(tmp_path / "view.svg").iterfind(".//{*}text"))

    assert "normal" in words_in_figure()

    prediction = ttt.predict(quick.state.slide, lymph_node)
    tumour = prediction.probabilities[:, 1]
    quick.choose(dock.map_kind, "Probability of tumour")
    dock.threshold.setValue(0.8)
    image = at_cells(quick.viewer.layers["map"].data, prediction.patches)
    assert np.array_equal(image[:, 3] == 255, tumour >= 0.8)
    assert np.all(np.diff(image[np.argsort(tumour), 1].astype(int)) >= 0)
    assert dock.area_above.text() == f"{np.count_nonzero(tumour >= 0.8) * 0.031**2:.3f} mm²"
    quick.hover(*centres(prediction)[40])
    assert f"tumour {tumour[40]:.0%}" in quick.caption

    words = words_in_figure()
    assert "Probability of tumour" in words and "0.8" in words and "normal" not in words


def test_the_shift_and_its_export_are_at_one_layer(mapped, tmp_path):
    mapped.click(380, 350)
    mapped.maps.choose_layer("layer2")
    for model, layer in (("lymph-node", "layer2"), (SMALL_MODEL, "layer1")):  # the second has no layer2
        mapped.models.choose(model)
        shift = mapped.settle().result.shift
        mapped.files.export_folder(tmp_path / layer)
        mapped.settle()
        exported = json.loads((tmp_path / layer / "small/region-1/shift.json").read_text())
        assert exported["layer"] == shift.layer == layer
        assert exported["dsm"] == pytest.approx(shift.score)


TWO_VIEWERS = """
import sys, napari
from qtpy.QtTest import QTest

viewers = [napari.Viewer() for _ in range(2)]
for viewer in viewers:
    _, dock = viewer.window.add_plugin_dock_widget("napari-ttt", "All docks")
    dock.slide.workspace.models.choose("lymph-node")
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


@pytest.mark.slow
def test_closing_one_of_two_viewers_leaves_the_other_as_it_was(nest, tmp_path):
    path = write_slide(tmp_path / "small.tiff", nest.read(200, 700, 500, 400))
    run = subprocess.run([sys.executable, "-c", TWO_VIEWERS, path], capture_output=True, text=True, timeout=200)
    assert (run.returncode, run.stdout.split()) == (0, ["True", "True"]), run.stderr
