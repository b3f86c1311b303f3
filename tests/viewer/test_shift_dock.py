import numpy as np
import pytest
from desk import SMALL_MODEL, at_cells, painted
from driver import assert_shows, centres
from qtpy.QtCore import Qt
from support import plain_patches, write_slide

import napari_ttt as ttt
from napari_ttt.sample_data import SAMPLE_SLIDES
from napari_ttt.shift.likelihood import LIKELIHOOD_COLUMN
from napari_ttt.shift.maps import SHIFT_COLUMN
from napari_ttt.viewer.scene import readout, scene_for


@pytest.fixture
def clicked(quick):
    quick.workspace.regions.set_click_size(7)
    quick.dock.tabs.setCurrentIndex(1)
    quick.workspace.regions.choose_method("reinhard")
    quick.shift_click(380, 350)
    quick.wait()
    return quick


def test_every_plot_shows_what_the_api_measures_against_the_chosen_reference(clicked, lymph_node, tmp_path, answer):
    dock = clicked.dock.shift
    slide = clicked.state.slide
    region = clicked.state.result.region
    place = (slide, lymph_node, region)
    shift = ttt.measure_shift(*place)
    adapted = ttt.measure_shift(slide, ttt.adapt(*place, "reinhard"), region)

    def curves(title):
        clicked.choose(dock.plots, title)
        return dock.plot.listDataItems()

    dock.rank.setValue(2)
    second = np.argsort(-shift.distances)[1]
    samples = (shift.source_features, shift.features, adapted.features)
    for curve, features in zip(curves("Most shifted filters"), samples, strict=True):
        np.testing.assert_allclose(curve.yData, np.histogram(features[:, second], curve.xData)[0] / len(features))
    distances, _ = curves("All filters")
    np.testing.assert_allclose(distances.yData, np.histogram(shift.distances, distances.xData)[0] / 256)
    for curve, each in zip(curves("DSM by layer"), (shift, adapted), strict=True):
        np.testing.assert_allclose(curve.yData, list(each.score_by_layer.values()))
    assert curves("Among unshifted")[1].xData[0] == shift.ratio
    assert len(curves("PixelCNN")) == 3  # reinhard has recoloured the tissue
    assert f"{ttt.measure_likelihood(*place).score:.3g}" in dock.reading.text()
    clicked.choose(dock.layers, "layer1")
    at_first_layer = ttt.measure_shift(*place, layer="layer1")
    assert dock.headline.text() == at_first_layer.summary
    assert f"{at_first_layer.score:.3g}" in dock.detail.text()

    clicked.choose(clicked.dock.slide.map_kind, "Shift")
    assert clicked.caption.startswith("Shift from")
    pale = write_slide(tmp_path / "pale.tiff", 255 - (255 - slide.read(0, 0, 760, 700)) // 2)
    answer(pale)
    clicked.choose(dock.references, "another slide…")
    clicked.wait()
    assert dock.headline.text() == ttt.measure_shift(*place, layer="layer1", reference=pale).summary
    assert dock.references.currentText().startswith("pale")
    assert dock.references.findText("region 1 of small.tiff") > 0


def test_the_maps_and_another_reference(desk, small, classified):
    state = desk.begin(small, SMALL_MODEL)
    slide = state.slide
    model = state.model
    region = desk.click(380, 350).region
    expected = ttt.map_shift(slide, model)
    classified.clear()
    desk.maps.show_score(SHIFT_COLUMN)
    state = desk.settle()
    assert classified == []  # the class map's pass made it
    np.testing.assert_allclose(state.analysis.slide_map[SHIFT_COLUMN], expected.values, rtol=1e-4)
    green = at_cells(painted(state), expected.patches)[:, 1].astype(int)
    assert np.all(np.diff(green[np.argsort(expected.values)]) >= 0) and np.ptp(green) > 20

    desk.maps.show_score(LIKELIHOOD_COLUMN)
    state = desk.settle()
    lines = readout(scene_for(state), state, *centres(expected)[7])
    assert f"{ttt.map_likelihood(slide, model).values[7]:.2f} nats" in lines[-1]

    reference = SAMPLE_SLIDES["prostate"]
    whole = state.analysis.class_map
    desk.maps.show_score(SHIFT_COLUMN)
    desk.maps.choose_reference(str(reference))
    state = desk.settle()
    assert state.result.shift.summary == ttt.measure_shift(slide, model, region, reference=reference).summary
    expected = ttt.map_shift(slide, model, reference=reference)
    np.testing.assert_allclose(state.analysis.slide_map[SHIFT_COLUMN], expected.values, rtol=1e-4)
    assert state.analysis.class_map is whole
    assert "Shift from prostate" in scene_for(state).caption


def test_what_if_changes_the_tissue_the_map_and_the_score_and_says_so(clicked, lymph_node):
    dock = clicked.dock.shift
    result = clicked.state.result
    clicked.choose(dock.what_if, "pale-stain")
    clicked.qtbot.keyClick(dock.severity, Qt.Key.Key_End)
    clicked.wait()
    simulation = clicked.state.simulation
    assert dock.headline.text().startswith("SIMULATED") and simulation.shift.score != result.shift.score
    assert f"{np.sum(simulation.class_map.labels != result.before.labels)} of 49 patches" in dock.detail.text()
    assert clicked.caption.startswith("SIMULATED in the region: pale-stain, severity 2")
    real = plain_patches(clicked.state.slide, lymph_node, result.before.boxes[-1:])[0, :, 32:64, 32:64].permute(1, 2, 0)
    layer = clicked.viewer.layers["SIMULATED tissue"]
    np.testing.assert_allclose(layer.data[-32:, -32:, :3], 255 * (real / 255) ** 0.25, atol=5)
    np.testing.assert_allclose(
        layer.data_to_world((-0.5, -0.5))[::-1], (np.array(result.region.bounds[:2]) - 0.5) * 0.5
    )
    assert np.any(simulation.class_map.labels != result.before.labels)
    assert_shows(clicked, simulation.class_map)
    clicked.qtbot.keyClick(dock.severity, Qt.Key.Key_Home)
    clicked.wait()
    assert clicked.state.simulation.shift.score == pytest.approx(result.shift.score, rel=0.01)
    clicked.dock.tabs.setCurrentIndex(0)
    assert "SIMULATED tissue" not in clicked.viewer.layers
    assert dock.what_if.currentText() == "nothing"


def test_a_reference_that_arrives_mid_click_loses_nothing(mapped, tmp_path):
    first = mapped.state.slide
    (tmp_path / "b").mkdir()
    mapped.slides.open(write_slide(tmp_path / "b/small.tiff", 255 - (255 - first.read(0, 0, 760, 700)) // 2))
    assert mapped.settle().name_of(first) == f"small.tiff (in {tmp_path.name})"
    mapped.regions.set_border(92, "black")
    mapped.regions.set_click_size(7)
    mapped.maps.choose_reference(first, "the first")
    mapped.regions.click(380, 350)
    mapped.maps.simulate("blur", 1)
    state = mapped.wait()
    assert state.simulation is None
    assert state.result.shift.summary.startswith("Strong shift")
    assert state.result.shift.reference.name == "the first"
    assert state.result.after and state.result.sweep.is_complete
    mapped.maps.show_score(SHIFT_COLUMN)
    assert "reference of 16 whole patches" in mapped.state.message and not mapped.is_unfinished
