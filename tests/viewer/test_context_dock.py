import numpy as np
import pytest
from desk import SMALL_MODEL, at_cells
from driver import centres

import napari_ttt as ttt
from napari_ttt.analysis.colours import STABILITY_COLOURS, class_colours
from napari_ttt.viewer.state import Topic

CENTRE_PX = 32  # the model's own, which leaves 33 sizes


@pytest.fixture(scope="module")
def sweep(nest, lymph_node):
    """Of the patches that a click at (200, 200) selects on the small slide."""
    slide = ttt.open_slide(nest.read(200, 700, 760, 700), 0.5)
    return ttt.ablate_context(slide, lymph_node, ttt.Region.box(62, 62, 248, 248), centre=CENTRE_PX)


@pytest.fixture
def swept(quick):
    quick.dock.tabs.setCurrentIndex(2)
    quick.workspace.regions.choose_method("reinhard")
    quick.workspace.regions.set_border(CENTRE_PX, "black")
    quick.shift_click(200, 200)
    quick.wait()
    return quick


@pytest.mark.slow
def test_every_view_draws_the_right_sizes(swept, sweep):
    dock = swept.dock.context
    points = centres(sweep)
    colours = class_colours(2)[sweep.probabilities.argmax(2)]
    assert np.any(colours[0] != colours[16]) and np.any(colours[16] != colours[32])
    swept.press(dock.play)
    swept.qtbot.waitUntil(lambda: dock.slider.value() >= 2)
    swept.press(dock.play)
    np.testing.assert_array_equal(swept.colours_at(points), colours[dock.slider.value()])

    swept.choose(dock.views, "Curtain between two sizes")
    is_right = points[:, :1] > points[:, 0].mean()
    np.testing.assert_array_equal(swept.colours_at(points), np.where(is_right, colours[32], colours[0]))
    dock.sliders.setValue((16, 32))
    np.testing.assert_array_equal(swept.colours_at(points), np.where(is_right, colours[32], colours[16]))

    swept.choose(dock.views, "Three sizes side by side")
    for pane, size in zip((1 / 6, 0.5, 5 / 6), (0, 16, 32), strict=True):
        np.testing.assert_array_equal(swept.colours_at(points, pane), colours[size])
    swept.choose(dock.views, "Four sizes side by side")
    titles = [layer.name for layer in swept.viewer.layers if layer.name_overlay.visible]
    assert titles == [f"{size} px" for size in (32, 21, 11, 0)]

    swept.choose(dock.views, "Stable, changed once, swinging")
    assert swept.layer_names == ["small", "map", "region"]
    np.testing.assert_array_equal(swept.colours_at(points), STABILITY_COLOURS[sweep.changes.clip(max=2)])
    has_changed = sweep.changes > 0
    for view, values in (
        ("Number of changes", sweep.changes),
        ("Context at the first change", -sweep.stability.first_change),
    ):
        swept.choose(dock.views, view)
        green = at_cells(swept.viewer.layers["map"].data, sweep.patches)[has_changed, 1].astype(int)
        assert np.all(np.diff(green[np.argsort(values[has_changed])]) >= 0)
        assert np.ptp(green) > 0


def test_the_swinging_gallery_the_settings_and_a_second_model_reach_the_plots(swept, sweep, lymph_node):
    dock = swept.dock.context
    findings = dock.findings
    most = sweep.changes.argmax()
    findings.setCurrentIndex(1)
    assert findings.swinging.count() == np.count_nonzero(sweep.changes > 1) > 0
    swept.click_first(findings.swinging)
    swept.wait()
    np.testing.assert_allclose(swept.viewer.scene.camera.center[:0:-1], centres(sweep)[most] * 0.5, atol=0.5)
    assert len(findings.curves.listDataItems()[-1].xData) == sweep.changes[most]
    frames = swept.state.result.filmstrip.frames
    assert [findings.filmstrip.item(row).text() for row in (0, 3, 6)] == ["32 px", "16 px", "0 px"]
    assert not frames[20, :20].any() and np.array_equal(frames[20, 20:76, 20:76], frames[0, 20:76, 20:76])

    slide = swept.state.slide
    region = swept.state.result.region
    swept.press(dock.unfold)
    dock.centre.setValue(88)
    swept.choose(dock.fills, "white")
    swept.choose(dock.versus, "the adapted model")
    findings.setCurrentIndex(2)
    swept.wait()
    models = (lymph_node, ttt.adapt(slide, lymph_node, region, "reinhard"))
    for line, model in zip(findings.chart.listDataItems(), models, strict=True):
        labels = ttt.ablate_context(slide, model, region, centre=88, fill="white").probabilities.argmax(2)
        assert line.xData.tolist() == [4, 3, 2, 1, 0]
        assert np.array_equal(line.yData, (labels != labels[0]).sum(1))

    dock.centre.setValue(60)
    swept.choose(dock.versus, "colorectal")
    swept.wait()
    assert "colorectal" in findings.shares.text() and "swing in both" in findings.shares.text()
    assert "µm" in findings.chart.getAxis("bottom").labelText


def test_cancel_keeps_the_finished_sizes_and_the_sweep_goes_on_from_them(desk, small, stall):
    desk.begin(small, SMALL_MODEL)
    desk.maps.show(topic=Topic.CONTEXT)
    stall(lambda update: update.total == 110 * 17 and update.done > update.total / 2)
    desk.regions.select_all()

    def is_ready_to_cancel():
        state = desk.state
        return bool(state.sweeps and state.sweeps[0].is_done[-1].all() and state.result.filmstrip)

    desk.qtbot.waitUntil(is_ready_to_cancel, timeout=30_000)
    desk.cancel()
    (begun,) = desk.state.sweeps
    assert begun.is_done[0].all() and not begun.is_complete

    stall(lambda update: False)
    desk.regions.sweep()
    (finished,) = desk.settle().sweeps
    expected = ttt.ablate_context(desk.state.slide, desk.state.model)
    np.testing.assert_array_equal(finished.probabilities, expected.probabilities)


def test_a_large_regions_sweep_waits_to_be_asked_for(desk, small):
    desk.begin(small, SMALL_MODEL)
    desk.slides.set_grid(16, True)
    desk.regions.set_border(60, "black")
    desk.regions.select_all()
    state = desk.settle()
    assert len(state.result.before.patches) > 256
    assert state.sweeps == [] and not desk.is_unfinished
    desk.regions.sweep()
    (sweep,) = desk.settle().sweeps
    assert sweep.is_complete and len(sweep.patches) == len(state.result.before.patches)
