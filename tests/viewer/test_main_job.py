import numpy as np
import pytest
from driver import SHIFT, centres
from qtpy.QtCore import Qt

import napari_ttt as ttt
from napari_ttt.analysis.colours import class_colours
from napari_ttt.viewer.state import Comparison


def assert_shows(window, patches, labels, pane=0.5):
    expected = class_colours(len(patches.classes))[labels]
    np.testing.assert_array_equal(window.colours_at(centres(patches), pane), expected)


def test_open_the_sample_click_and_read_every_dock(window, nest, colorectal):
    window.viewer.open_sample("napari-ttt", "hgsc-nest")
    window.wait()
    whole = ttt.predict(nest, colorectal, stride=50)
    assert len(set(whole.labels)) > 2
    assert_shows(window, whole, whole.labels)

    window.shift_click(450, 1050)
    window.wait()
    region = ttt.Region.box(249, 849, 400, 400)  # 8 × 8 cells of 50 px, the first of which starts at 49
    before = ttt.predict(nest, colorectal, region, stride=50)
    after = ttt.predict(nest, ttt.adapt(nest, colorectal, region, stride=50), region, stride=50)
    changed = np.count_nonzero(before.labels != after.labels)
    assert changed > 0
    assert_shows(window, after, after.labels)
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
    assert [layer.name for layer in window.viewer.layers] == ["hgsc-nest", "map", "region"]


def test_every_comparison_draws_the_right_map(quick):
    quick.choose(quick.dock.adapt.methods, "adabn")
    quick.state.click_cells = 6
    quick.shift_click(380, 350)
    quick.wait()
    result, buttons = quick.state.result, quick.dock.adapt.comparisons
    before, after, x = result.before.labels, result.after.labels, centres(result.before)[:, 0]
    assert np.any(before != after)

    quick.qtbot.keyClick(quick.canvas, Qt.Key.Key_U)
    assert quick.viewer.canvas.overlays.text.text.startswith("Unadapted")
    assert_shows(quick, result.before, before)

    quick.press(buttons[Comparison.CURTAIN])
    left, _, right, _ = result.region.bounds
    middle, camera = (left + right) / 2, quick.viewer.scene.camera.center
    assert_shows(quick, result.before, np.where(x > middle, after, before))
    quick.drag((middle, 350), (middle - 60, 350), (left + 62, 350))
    assert quick.viewer.scene.camera.center == camera
    assert_shows(quick, result.before, np.where(x > left + 62, after, before))

    quick.press(buttons[Comparison.CHANGED])
    painted = quick.viewer.layers["map"].data[..., 3] > 0
    assert np.argwhere(painted).tolist() == result.before.patches.cells[before != after].tolist()

    quick.press(buttons[Comparison.SIDE_BY_SIDE])
    assert_shows(quick, result.before, before, pane=0.25)
    assert_shows(quick, result.before, after, pane=0.75)
    quick.press(buttons[Comparison.ADAPTED])
    assert len(quick.viewer.layers) == 3
    assert_shows(quick, result.before, after)


@pytest.mark.parametrize("screen_px_per_slide_px", [0.25, 1, 12])
def test_the_map_is_aligned_to_the_slides_pixels(quick, screen_px_per_slide_px):
    labels, camera = quick.state.analysis.class_map.labels, quick.viewer.scene.camera
    row, column = np.argwhere(labels[:, 1:] != labels[:, :-1])[-1]
    edge, y = 62 + 62 * (column + 1), 93 + 62 * row  # cells are 62 px, in the middle of 186 px patches
    camera.center, camera.zoom = (y * 0.5, edge * 0.5), screen_px_per_slide_px / 0.5
    reach = 1.5 / screen_px_per_slide_px
    colours = quick.colours_at([(edge - reach, y), (edge + reach, y)])
    np.testing.assert_array_equal(colours, class_colours(2)[labels[row, column : column + 2]])


def test_probability_map_threshold_and_hover(quick, lymph_node):
    prediction = ttt.predict(quick.state.slide, lymph_node)
    tumour = prediction.probabilities[:, 1]
    quick.choose(quick.dock.slide.map_kind, "Probability of tumour")
    quick.dock.slide.threshold.setValue(0.8)
    image = quick.viewer.layers["map"].data[tuple(prediction.patches.cells.T)]
    assert np.array_equal(image[:, 3] == 255, tumour >= 0.8)
    assert np.all(np.diff(image[np.argsort(tumour), 1].astype(int)) >= 0)
    assert quick.dock.slide.area_above.text() == f"{np.count_nonzero(tumour >= 0.8) * 0.031**2:.3f} mm²"
    quick.hover(*centres(prediction)[40])
    assert f"tumour {tumour[40]:.0%}" in quick.viewer.canvas.overlays.text.text


def test_settings_reach_the_method_and_its_loss_is_plotted(quick, lymph_node):
    adapt = quick.dock.adapt
    quick.choose(adapt.methods, "ttt-simclr")
    adapt.form.steps.value, adapt.form.step_size.value = 3, "2e-3"
    quick.shift_click(380, 350)
    quick.wait()
    expected = ttt.adapt(
        quick.state.slide, lymph_node, quick.state.result.region, "ttt-simclr", steps=3, step_size=0.002
    )
    assert tuple(adapt.findings.plot.listDataItems()[0].yData) == expected.report.losses


def test_drawn_shapes_select_and_drags_do_not(quick):
    quick.drag((300, 300), (340, 340), (400, 400), keys=SHIFT)
    assert not quick.workspace.jobs.running
    quick.dock.slide.new_region.menu().actions()[0].trigger()
    quick.drag((200, 200), (300, 250), (440, 320))
    quick.wait()
    np.testing.assert_allclose(quick.state.result.region.bounds, (200, 200, 440, 320), atol=3)
    assert "drawing" not in quick.viewer.layers

    # napari's own button makes a layer in the selected layer's coordinates, here the map's cells.
    in_cells = quick.viewer.layers["map"]
    shapes = quick.viewer.add_shapes(scale=in_cells.scale, translate=in_cells.translate, units=in_cells.units)
    shapes.add_ellipses(np.array([[2, 3], [2, 5], [4, 5], [4, 3]]))
    quick.wait()
    np.testing.assert_allclose(quick.state.result.region.bounds, (279, 217, 403, 341), atol=0.01)


def test_a_new_click_replaces_the_running_one_and_earlier_regions_come_back(quick):
    quick.shift_click(200, 200)
    quick.wait()
    first = quick.state.result
    quick.workspace.click(600, 200)
    quick.workspace.click(550, 550)
    quick.wait()
    assert len(quick.state.analysis.regions) == 2
    assert quick.state.result.region.contains(550, 550)
    quick.choose(quick.dock.slide.regions, "1: 16 patches")
    quick.choose(quick.dock.slide.regions, "None: Shift-click the slide")
    quick.choose(quick.dock.slide.regions, "1: 16 patches")
    assert "DSM" in quick.dock.shift.headline.text()
    assert quick.state.result is first
    assert not quick.workspace.jobs.running


def test_separate_docks_share_one_state(quick):
    _, shift = quick.viewer.window.add_plugin_dock_widget("napari-ttt", "Shift")
    quick.shift_click(200, 200)
    quick.wait()
    assert "DSM" in shift.headline.text()
    assert shift.headline.text() == quick.dock.shift.headline.text()
