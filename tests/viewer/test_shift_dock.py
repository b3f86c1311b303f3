import numpy as np
import pytest
from driver import centres
from qtpy.QtCore import Qt
from support import plain_patches, write_slide

import napari_ttt as ttt
from napari_ttt.analysis.colours import class_colours
from napari_ttt.inference.engine import Engine
from napari_ttt.sample_data import SAMPLE_SLIDES
from napari_ttt.viewer.region_result import Border
from napari_ttt.viewer.shift_actions import simulate_shift
from napari_ttt.viewer.state import ContextSettings


@pytest.fixture
def clicked(quick):
    quick.state.click_cells = 7
    quick.dock.tabs.setCurrentIndex(1)
    quick.choose(quick.dock.adapt.methods, "reinhard")
    quick.state.analysis.context = ContextSettings(Border(92, "black"))  # few sizes, to be quick
    quick.shift_click(380, 350)
    quick.wait()
    return quick


def test_every_plot_shows_what_the_api_measures(clicked, lymph_node):
    dock, where = clicked.dock.shift, (clicked.state.slide, lymph_node, clicked.state.result.region)
    shift = ttt.measure_shift(*where)
    adapted = ttt.measure_shift(where[0], ttt.adapt(*where, "reinhard"), where[2])

    def curves(title):
        clicked.choose(dock.plots, title)
        return dock.plot.listDataItems()

    dock.rank.setValue(2)
    second = np.argsort(-shift.distances)[1]
    for curve, features in zip(
        curves("Most shifted filters"), (shift.source_features, shift.features, adapted.features), strict=True
    ):
        np.testing.assert_allclose(curve.yData, np.histogram(features[:, second], curve.xData)[0] / len(features))
    region, _ = curves("All filters")
    np.testing.assert_allclose(region.yData, np.histogram(shift.distances, region.xData)[0] / 256)
    for curve, each in zip(curves("DSM by layer"), (shift, adapted), strict=True):
        np.testing.assert_allclose(curve.yData, list(each.score_by_layer.values()))
    assert curves("Among unshifted")[1].xData[0] == shift.ratio
    assert len(curves("PixelCNN")) == 3  # auto has recoloured the tissue
    assert f"{ttt.measure_likelihood(*where).score:.3g}" in dock.reading.text()
    clicked.choose(dock.layers, "layer1")
    assert dock.headline.text() == ttt.measure_shift(*where, layer="layer1").summary


def test_the_maps_and_another_reference(clicked, lymph_node, monkeypatch):
    slide, analysis, dock = clicked.state.slide, clicked.state.analysis, clicked.dock
    expected = ttt.map_shift(slide, lymph_node)
    with monkeypatch.context() as patch:
        patch.delattr(Engine, "run")  # the class map's pass made it
        clicked.choose(dock.slide.map_kind, "Shift")
        clicked.wait()
    np.testing.assert_allclose(analysis.shift_map.by_patch, expected.values, rtol=1e-4)
    green = clicked.viewer.layers["map"].data[tuple(expected.patches.cells.T)][:, 1].astype(int)
    assert np.all(np.diff(green[np.argsort(expected.values)]) >= 0) and np.ptp(green) > 20
    clicked.choose(dock.slide.map_kind, "PixelCNN likelihood")
    clicked.wait()
    clicked.hover(*centres(expected)[7])
    assert f"{ttt.map_likelihood(slide, lymph_node).values[7]:.2f} nats" in clicked.viewer.canvas.overlays.text.text

    monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.getOpenFileName", lambda *_: (str(SAMPLE_SLIDES["prostate"]), ""))
    clicked.choose(dock.slide.map_kind, "Shift")
    clicked.choose(dock.shift.references, "another slide…")
    clicked.wait()
    reference = {"reference": SAMPLE_SLIDES["prostate"]}
    assert (
        dock.shift.headline.text()
        == ttt.measure_shift(slide, lymph_node, clicked.state.result.region, **reference).summary
    )
    np.testing.assert_allclose(
        analysis.shift_map.by_patch, ttt.map_shift(slide, lymph_node, **reference).values, rtol=1e-4
    )
    assert analysis.class_map.counts.sum() == len(expected.values)
    assert "Shift from prostate" in clicked.viewer.canvas.overlays.text.text


def test_what_if_changes_the_tissue_the_map_and_the_score_and_says_so(clicked, lymph_node):
    dock, result = clicked.dock.shift, clicked.state.result
    clicked.choose(dock.what_if, "pale-stain")
    clicked.qtbot.keyClick(dock.severity, Qt.Key.Key_End)
    clicked.wait()
    simulation = clicked.state.simulation
    assert dock.headline.text().startswith("SIMULATED") and simulation.shift.score != result.shift.score
    assert clicked.viewer.canvas.overlays.text.text.startswith("SIMULATED in the region: pale-stain, severity 2")
    real = plain_patches(clicked.state.slide, lymph_node, result.before.boxes[-1:])[0, :, 32:64, 32:64].permute(1, 2, 0)
    layer = clicked.viewer.layers["SIMULATED tissue"]
    np.testing.assert_allclose(layer.data[-32:, -32:, :3], 255 * (real / 255) ** 0.25, atol=5)
    np.testing.assert_allclose(
        layer.data_to_world((-0.5, -0.5))[::-1], (np.array(result.region.bounds[:2]) - 0.5) * 0.5
    )
    assert np.any(simulation.prediction.labels != result.before.labels)
    np.testing.assert_array_equal(
        clicked.colours_at(centres(result.before)), class_colours(2)[simulation.prediction.labels]
    )
    clicked.qtbot.keyClick(dock.severity, Qt.Key.Key_Home)
    clicked.wait()
    assert clicked.state.simulation.shift.score == pytest.approx(result.shift.score, rel=0.01)
    clicked.dock.tabs.setCurrentIndex(0)
    assert "SIMULATED tissue" not in clicked.viewer.layers
    assert dock.what_if.currentText() == "nothing"


def test_a_reference_that_arrives_mid_click_loses_nothing(clicked, nest, tmp_path):
    workspace, dock, first = clicked.workspace, clicked.dock.shift, clicked.state.slide
    (tmp_path / "b").mkdir()
    workspace.open(write_slide(tmp_path / "b/small.tiff", 255 - (255 - first.read(0, 0, 760, 700)) // 2))
    clicked.state.analysis.context = ContextSettings(Border(92, "black"))
    clicked.wait()
    clicked.choose(dock.references, f"small.tiff (in {tmp_path.name})")
    workspace.click(380, 350)
    simulate_shift(workspace, "blur", 1)
    clicked.wait()
    assert clicked.state.simulation is None and dock.headline.text().startswith("Strong shift")
    clicked.choose(clicked.dock.slide.map_kind, "Shift")
    assert "reference of 16 whole patches" in clicked.message and not workspace.is_unfinished
