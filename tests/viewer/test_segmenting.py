import numpy as np
import pytest
from desk import assert_paints, at_cells, painted
from driver import assert_shows, centres

import napari_ttt as ttt
from napari_ttt.analysis.colours import STABILITY_COLOURS, class_colours
from napari_ttt.shift.maps import SHIFT_COLUMN
from napari_ttt.viewer.scene import readout, scene_for
from napari_ttt.viewer.state import Comparison, ContextView, Topic

CELLS_A_PATCH = 256


@pytest.fixture
def segmented(desk, small, unet_folder):
    desk.begin(small, unet_folder)
    desk.regions.choose_method("adabn")
    desk.regions.set_click_size(2)
    desk.click(380, 350)
    return desk


@pytest.mark.slow
def test_a_segmenters_cells_are_drawn_and_compared(window, small, unet, unet_folder):
    window.workspace.models.choose(str(unet_folder))
    window.workspace.regions.choose_method("adabn")
    window.workspace.regions.set_click_size(2)
    window.viewer.open(small, plugin="napari-ttt")
    window.wait()
    assert np.array_equal(window.state.analysis.class_map.labels, ttt.predict(window.state.slide, unet).labels)
    window.shift_click(380, 350)
    window.wait()
    result = window.state.result
    before, after = result.before.labels, result.after.labels
    middles = centres(result.before)
    assert f"{np.sum(before != after):,} of 1,024 cells" in window.dock.adapt.headline.text()
    window.workspace.regions.recall(result.region)
    window.press(window.dock.adapt.comparisons[Comparison.CURTAIN])
    assert_shows(window, result.before, np.where(middles[:, 0] > middles[:, 0].mean(), after, before))
    window.press(window.dock.adapt.comparisons[Comparison.CHANGED])
    assert np.count_nonzero(window.viewer.layers["map"].data[..., 3]) == np.sum(before != after) > 0
    window.hover(*middles[37])
    assert f"{result.before.probabilities[37].max():.0%}" in window.caption
    window.workspace.maps.simulate("blur", 1)
    window.wait()
    assert "of 1,024 cells" in window.dock.shift.detail.text()


def test_each_context_view_gives_all_of_a_patchs_cells_its_colour(segmented, unet):
    segmented.regions.set_border(16, "black")
    result = segmented.settle().result
    sweep = ttt.ablate_context(segmented.state.slide, unet, result.region, centre=16)
    by_size = class_colours(2)[sweep.probabilities.argmax(2)]
    last = len(by_size) - 1
    assert np.any(by_size[0] != by_size[last])

    def colours(view, sizes=(0,), pane=0):
        """RGBA for each patch."""
        segmented.maps.show(topic=Topic.CONTEXT, context_view=view, context_sizes=sizes, curtain=0.5)
        cells = at_cells(painted(segmented.state, pane), result.before.patches).reshape(4, CELLS_A_PATCH, 4)
        assert np.all(cells == cells[:, :1])
        return cells[:, 0]

    for view in (ContextView.ONE, ContextView.TWO, ContextView.THREE, ContextView.FOUR):
        sizes = (0, 3, last // 2, last)[-view.size_count :]
        for pane, size in enumerate(sizes):
            np.testing.assert_array_equal(colours(view, sizes, pane)[:, :3], by_size[size])
    for left, right in ((0, last), (last, 0)):
        curtained = colours(ContextView.CURTAIN, (left, right))[:, :3]
        np.testing.assert_array_equal(curtained, by_size[[left, right, left, right], range(4)])
    np.testing.assert_array_equal(colours(ContextView.STABILITY)[:, :3], STABILITY_COLOURS[sweep.changes.clip(max=2)])
    is_darkest = (colours(ContextView.CHANGES)[:, :3] == STABILITY_COLOURS[0]).all(1)
    assert np.array_equal(is_darkest, sweep.changes == 0)
    assert np.array_equal(colours(ContextView.FIRST_CHANGE)[:, 3] > 0, sweep.changes > 0)


def test_a_segmenters_results_and_its_shift_map_are_exported_and_reopened(segmented, stranger, small, unet, tmp_path):
    result = segmented.state.result
    segmented.maps.show_score(SHIFT_COLUMN)
    state = segmented.wait()
    shift_map = ttt.map_shift(state.slide, unet)
    assert f"{shift_map.values[5]:.2f}" in readout(scene_for(state), state, *centres(shift_map)[5])[-1]
    assert at_cells(painted(state), result.before.patches)[:, 3].all()
    segmented.files.export_folder(tmp_path / "out")
    segmented.settle()

    other = stranger()
    other.begin(small, state.model_source)
    other.files.open_results(tmp_path / "out")
    assert_paints(other.settle(), result.after)
