import numpy as np
import pytest
from desk import assert_paints, make_clicks_cheap
from driver import SHIFT, assert_shows, centres, pick
from qtpy.QtCore import Qt
from support import assert_parity, plain_patches, plain_probabilities

import napari_ttt as ttt
from napari_ttt.inference import int8_engine
from napari_ttt.inference.quantising import int8_works
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.viewer.state import Comparison


@pytest.mark.slow
def test_open_the_sample_click_and_read_every_dock(window, nest, colorectal):
    window.viewer.open_sample("napari-ttt", "hgsc-nest")
    window.wait()
    whole = ttt.predict(nest, colorectal, stride=50)
    assert len(set(whole.labels)) > 2
    assert_shows(window, whole)

    window.shift_click(450, 1050)
    window.wait()
    region = ttt.Region.box(249, 849, 400, 400)  # 8 × 8 cells of 50 px, the first of which starts at 49
    before = ttt.predict(nest, colorectal, region, stride=50)
    after = ttt.predict(nest, ttt.adapt(nest, colorectal, region, stride=50), region, stride=50)
    changed = np.count_nonzero(before.labels != after.labels)
    assert changed > 0
    assert_shows(window, after)
    assert f"changed {changed} of 64 patches" in window.dock.adapt.headline.text()
    legend = window.dock.slide.legend
    for label, name in enumerate(colorectal.classes):
        assert legend.item(label, 0).text() == name
        for column, prediction in ((1, before), (2, after)):
            count = np.count_nonzero(prediction.labels == label)
            expected = f"{count * 0.025**2:.4f} ({count / 64:.0%})" if count else "–"
            assert legend.item(label, column).text() == expected

    window.dock.tabs.setCurrentIndex(1)
    shift = ttt.measure_shift(nest, colorectal, region, stride=50)
    assert shift.verdict in ("mild", "strong")
    assert window.dock.shift.headline.text() == f"{shift.verdict.title()} shift. DSM {shift.score:.3g} at layer3."
    most_shifted = shift.distances.argmax()
    histograms = window.dock.shift.plot.listDataItems()
    for curve, features in zip(histograms[:2], (shift.source_features, shift.features), strict=True):
        np.testing.assert_allclose(curve.yData, np.histogram(features[:, most_shifted], curve.xData)[0] / len(features))

    window.dock.tabs.setCurrentIndex(2)
    sweep = ttt.ablate_context(nest, colorectal, region, stride=50)
    assert f"{np.count_nonzero(sweep.changes == 0)} of 64 patches keep" in window.dock.context.headline.text()
    clicked = np.abs(centres(sweep) - (450, 1050)).sum(1).argmin()
    curve = window.dock.context.findings.curves.listDataItems()[0]
    np.testing.assert_array_equal(curve.xData, sweep.context_px)
    np.testing.assert_array_equal(curve.yData, sweep.probabilities[:, clicked, before.labels[clicked]])
    window.qtbot.keyClick(window.dock.context.slider, Qt.Key.Key_End)
    assert np.any(sweep.probabilities[-1].argmax(1) != before.labels)
    assert_shows(window, sweep, sweep.probabilities[-1].argmax(1))
    assert window.layer_names == ["hgsc-nest", "map", "region"]


@pytest.mark.slow
def test_every_comparison_draws_the_right_map_however_its_panes_are_disturbed(quick):
    quick.workspace.regions.set_click_size(6)
    quick.shift_click(380, 350)
    quick.wait()
    result = quick.state.result
    buttons = quick.dock.adapt.comparisons
    layers = quick.viewer.layers
    before, after = result.before.labels, result.after.labels
    x = centres(result.before)[:, 0]
    assert np.any(before != after)

    quick.qtbot.keyClick(quick.canvas, Qt.Key.Key_U)
    assert quick.caption.startswith("Unadapted")
    assert_shows(quick, result.before)

    quick.press(buttons[Comparison.CURTAIN])
    left, _, right, _ = result.region.bounds
    middle = (left + right) / 2
    camera = quick.viewer.scene.camera.center
    assert_shows(quick, result.before, np.where(x > middle, after, before))
    quick.drag((middle, 350), (middle - 60, 350), (left + 62, 350))
    assert quick.viewer.scene.camera.center == camera
    assert_shows(quick, result.before, np.where(x > left + 62, after, before))

    quick.press(buttons[Comparison.CHANGED])
    is_painted = layers["map"].data[..., 3] > 0
    assert np.argwhere(is_painted).tolist() == result.before.patches.cells[before != after].tolist()

    quick.press(buttons[Comparison.SIDE_BY_SIDE])
    assert_shows(quick, result.before, pane=0.25)
    assert_shows(quick, result.after, pane=0.75)
    quick.press(buttons[Comparison.ADAPTED])
    assert len(layers) == 3
    assert_shows(quick, result.after)

    quick.press(buttons[Comparison.SIDE_BY_SIDE])
    in_two_panes = quick.layer_names
    for disturb in (lambda: layers.remove("map"), lambda: layers.move(4, 1)):
        disturb()
        quick.wait()
        assert quick.layer_names == in_two_panes
    quick.viewer.canvas.grid.enabled = False
    quick.wait()
    assert (len(layers), quick.caption.splitlines()[0]) == (3, "In the region: adapted (adabn)")


def test_drawn_shapes_select_and_drags_do_not_and_the_list_goes_back(quick):
    dock = quick.dock.slide
    quick.drag((300, 300), (340, 340), (400, 400), keys=SHIFT)
    assert quick.state.region is None
    pick(quick, dock.new_region.menu(), "Draw a rectangle")
    quick.drag((200, 200), (300, 250), (440, 320))
    quick.wait()
    first = quick.state.result
    np.testing.assert_allclose(first.region.bounds, (200, 200, 440, 320), atol=3)
    assert "drawing" not in quick.viewer.layers

    # napari's own button makes a layer in the selected layer's coordinates, here the map's cells.
    in_cells = quick.viewer.layers["map"]
    shapes = quick.viewer.add_shapes(scale=in_cells.scale, translate=in_cells.translate, units=in_cells.units)
    shapes.add_ellipses(np.array([[2, 3], [2, 5], [4, 5], [4, 3]]))
    quick.wait()
    np.testing.assert_allclose(quick.state.result.region.bounds, (279, 217, 403, 341), atol=0.01)

    pick(quick, dock.new_region.menu(), "Remove the selected region")
    assert [each.region for each in quick.state.analysis.regions] == [first.region]
    quick.choose(dock.regions, "1: 8 patches")
    quick.choose(dock.regions, "None: Shift-click the slide")
    assert quick.dock.shift.headline.text().startswith("Shift-click the slide")
    quick.choose(dock.regions, "1: 8 patches")
    assert "DSM" in quick.dock.shift.headline.text()
    assert quick.state.result.before is first.before


def test_a_new_click_replaces_the_running_one_and_earlier_regions_come_back(mapped):
    first = mapped.click(200, 200)
    mapped.regions.click(600, 200)
    assert mapped.click(550, 550).region.contains(550, 550)
    assert len(mapped.state.analysis.regions) == 2
    for region in (first.region, None, first.region):
        mapped.regions.recall(region)
        assert not mapped.jobs.running
    assert mapped.state.result.after is first.after
    assert mapped.state.result.shift.summary == first.shift.summary


def test_a_click_on_the_same_square_is_the_same_region(mapped, classified):
    first = mapped.click(200, 200)
    classified.clear()
    assert mapped.click(201, 201).after is first.after
    assert len(mapped.state.analysis.regions) == 1
    assert classified == []


def test_the_selected_region_is_examined_again_under_another_stride(mapped, lymph_node):
    region = mapped.click(380, 350).region
    mapped.slides.set_grid(48, True)
    state = mapped.settle()
    adapted = ttt.adapt(state.slide, lymph_node, region, "adabn", stride=48)
    expected = ttt.predict(state.slide, adapted, region, stride=48)
    np.testing.assert_array_equal(state.result.after.probabilities, expected.probabilities)
    assert_paints(state, expected)


@pytest.mark.slow
def test_a_large_slides_map_is_made_in_int8_and_a_click_on_it_is_not(desk, small, lymph_node, monkeypatch, tmp_path):
    if not (choose_runtime().quantises and int8_works()):
        pytest.skip("this device makes no int8 maps")
    desk.begin(small, "lymph-node")
    monkeypatch.setattr(int8_engine, "MIN_PATCHES", 200)
    desk.slides.set_grid(16, True)
    state = desk.settle()
    whole = state.analysis.class_map
    assert whole.provenance["class_map_precision"] == "int8"
    pixels = plain_patches(state.slide, lymph_node, whole.boxes)
    assert_parity(whole.probabilities, plain_probabilities(lymph_node, pixels))
    assert_paints(state, whole)

    make_clicks_cheap(desk)
    result = desk.click(380, 350)
    place = (state.slide, lymph_node, result.region)
    np.testing.assert_array_equal(result.before.probabilities, ttt.predict(*place, stride=16).probabilities)
    assert result.shift.summary == ttt.measure_shift(*place, stride=16).summary

    desk.regions.choose_method("reinhard")
    desk.regions.select_all()
    everything = desk.settle().result
    assert everything.before is whole
    assert everything.shift.summary == ttt.measure_shift(state.slide, lymph_node, stride=16).summary
    desk.files.export_folder(tmp_path)
    desk.settle()
    assert ttt.load_results(tmp_path / "small", state.slide).class_map.provenance["class_map_precision"] == "int8"
