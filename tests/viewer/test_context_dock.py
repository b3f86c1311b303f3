import numpy as np
import pytest
from driver import centres
from qtpy.QtCore import Qt

import napari_ttt as ttt
from napari_ttt.analysis.colours import STABILITY_COLOURS, class_colours


@pytest.fixture
def swept(quick, lymph_node):
    quick.dock.tabs.setCurrentIndex(2)
    quick.choose(quick.dock.adapt.methods, "reinhard")
    quick.shift_click(200, 200)
    quick.wait()
    return quick, ttt.ablate_context(quick.state.slide, lymph_node, quick.state.result.region)


def test_every_view_draws_the_right_sizes(swept):
    window, sweep = swept
    dock, points, colours = window.dock.context, centres(sweep), class_colours(2)[sweep.probabilities.argmax(2)]
    assert np.any(colours[0] != colours[16]) and np.any(colours[16] != colours[32])
    window.press(dock.play)
    window.qtbot.waitUntil(lambda: dock.slider.value() >= 2)
    window.press(dock.play)
    np.testing.assert_array_equal(window.colours_at(points), colours[dock.slider.value()])

    window.choose(dock.views, "Curtain between two sizes")
    is_right = points[:, :1] > points[:, 0].mean()
    np.testing.assert_array_equal(window.colours_at(points), np.where(is_right, colours[32], colours[0]))
    dock.sliders.setValue((16, 32))
    np.testing.assert_array_equal(window.colours_at(points), np.where(is_right, colours[32], colours[16]))

    window.choose(dock.views, "Three sizes side by side")
    for pane, size in zip((1 / 6, 0.5, 5 / 6), (0, 16, 32), strict=True):
        np.testing.assert_array_equal(window.colours_at(points, pane), colours[size])
    window.choose(dock.views, "Four sizes side by side")
    titles = [layer.name for layer in window.viewer.layers if layer.name_overlay.visible]
    assert titles == [f"{size} px" for size in (32, 21, 11, 0)]

    window.choose(dock.views, "Stable, changed once, swinging")
    assert [layer.name for layer in window.viewer.layers] == ["small", "map", "region"]
    np.testing.assert_array_equal(window.colours_at(points), STABILITY_COLOURS[sweep.changes.clip(max=2)])
    for view, values in (
        ("Number of changes", sweep.changes),
        ("Context at the first change", -sweep.stability.first_change),
    ):
        window.choose(dock.views, view)
        painted = window.viewer.layers["map"].data[tuple(sweep.patches.cells.T)][sweep.changes > 0]
        assert np.all(np.diff(painted[np.argsort(values[sweep.changes > 0]), 1].astype(int)) >= 0)
        assert np.ptp(painted[:, 1]) > 0


def test_the_swinging_gallery_leads_to_a_filmstrip_and_its_flips(swept):
    window, sweep = swept
    findings, most = window.dock.context.findings, sweep.changes.argmax()
    findings.setCurrentIndex(1)
    assert findings.swinging.count() == np.count_nonzero(sweep.changes > 1) > 0
    window.qtbot.mouseClick(
        findings.swinging.viewport(),
        Qt.MouseButton.LeftButton,
        pos=findings.swinging.visualItemRect(findings.swinging.item(0)).center(),
    )
    window.wait()
    np.testing.assert_allclose(window.workspace.view[0], centres(sweep)[most], atol=1)
    assert len(findings.curves.listDataItems()[-1].xData) == sweep.changes[most]
    frames = window.state.result.probe.frames
    assert [findings.filmstrip.item(row).text() for row in (0, 3, 6)] == ["32 px", "16 px", "0 px"]
    assert not frames[20, :20].any() and np.array_equal(frames[20, 20:76, 20:76], frames[0, 20:76, 20:76])


def test_settings_and_a_second_model_reach_the_plots(swept, lymph_node):
    window, _ = swept
    dock, where = window.dock.context, (window.state.slide, lymph_node, window.state.result.region)
    window.press(dock.unfold)
    dock.centre.setValue(80)
    window.choose(dock.fills, "white")
    window.choose(dock.versus, "the adapted model")
    dock.findings.setCurrentIndex(2)
    window.wait()
    for line, model in zip(
        dock.findings.chart.listDataItems(), (lymph_node, ttt.adapt(*where, "reinhard")), strict=True
    ):
        labels = ttt.ablate_context(where[0], model, where[2], centre=80, fill="white").probabilities.argmax(2)
        assert line.xData.tolist() == list(range(8, -1, -1))
        assert np.array_equal(line.yData, (labels != labels[0]).sum(1))
    dock.centre.setValue(60)
    window.choose(dock.versus, "colorectal")
    window.wait()
    assert "colorectal" in dock.findings.shares.text() and "swing in both" in dock.findings.shares.text()
    assert "µm" in dock.findings.chart.getAxis("bottom").labelText


def test_cancel_keeps_the_finished_sizes_and_the_button_finishes(quick):
    quick.dock.tabs.setCurrentIndex(2)
    quick.workspace.select_all()
    quick.qtbot.waitUntil(lambda: bool(quick.state.result and quick.state.result.sweeping), timeout=60_000)
    sweep = quick.state.result.sweeping.sweep
    quick.qtbot.waitUntil(lambda: bool(sweep.is_done[-1].all()), timeout=60_000)
    quick.workspace.cancel()
    assert quick.state.result.probe is not None
    assert sweep.is_done[0].all()
    quick.press(quick.dock.context.run)
    quick.wait()
    assert sweep.is_complete and quick.dock.context.headline.text() == sweep.summary
