import numpy as np
import pytest

import napari_ttt as ttt
from napari_ttt.analysis.colours import class_colours
from napari_ttt.viewer import file_actions
from napari_ttt.viewer.restoring import open_results
from napari_ttt.viewer.scene import curtain_x
from napari_ttt.viewer.shift_actions import show_measure, simulate_shift
from napari_ttt.viewer.state import Comparison, ContextView, Measure


def test_a_segmenters_cells_are_drawn_compared_and_reopened(quick, unet, unet_folder, tmp_path):
    quick.workspace.choose_model(str(unet_folder))
    quick.state.method, quick.state.click_cells = "adabn", 2
    quick.wait()
    whole, colours = ttt.predict(quick.state.slide, unet), class_colours(2)
    assert np.array_equal(quick.state.analysis.class_map.as_prediction(unet.classes).labels, whole.labels)
    quick.shift_click(380, 350)
    quick.wait()
    result = quick.state.result
    before, after, middles = result.before.labels, result.after.labels, result.before.boxes[:, :2] + 1.5
    assert f"{np.sum(before != after):,} of 1,024 cells" in quick.dock.adapt.headline.text()
    quick.workspace.recall(result)
    quick.press(quick.dock.adapt.comparisons[Comparison.CURTAIN])
    assert np.array_equal(
        quick.colours_at(middles), colours[np.where(middles[:, 0] > middles[:, 0].mean(), after, before)]
    )
    quick.press(quick.dock.adapt.comparisons[Comparison.CHANGED])
    assert np.count_nonzero(quick.viewer.layers["map"].data[..., 3]) == np.sum(before != after) > 0
    quick.hover(*middles[37])
    assert f"{result.before.probabilities[37].max():.0%}" in quick.viewer.canvas.overlays.text.text
    for view in ContextView:
        quick.workspace.show(topic="context", context_view=view, context_sizes=tuple(range(view.size_count or 1)))
    simulate_shift(quick.workspace, "blur", 1)
    quick.wait()
    assert "of 1,024 cells" in quick.dock.shift.detail.text()
    show_measure(quick.workspace, Measure.SHIFT)
    file_actions.export_folder(quick.workspace, tmp_path)
    quick.wait()
    quick.workspace.recall(None)
    quick.state.analysis.regions.clear()
    open_results(quick.workspace, tmp_path)
    quick.wait()
    assert np.array_equal(quick.state.result.after.labels, after) and not quick.state.is_error


def test_translated_tissue_shows_under_the_curtain_with_its_scores(quick, lymph_node, tinter):
    adapt = quick.dock.adapt
    quick.shift_click(380, 350)
    quick.wait()
    quick.choose(adapt.methods, "cyclegan")
    quick.wait()
    assert "needs a translator" in adapt.headline.text() and adapt.form.native.isVisible()
    adapt.form.translator.value = tinter
    quick.press(adapt.run)
    quick.wait()
    adapt.findings.recoloured.click()
    quick.press(adapt.comparisons[Comparison.CURTAIN])
    state, layers = quick.state, quick.viewer.layers
    for share in (0.5, 0.25):
        quick.workspace.show(curtain=share)
        x = int(curtain_x(state.analysis.grid, state.result.region, state.display))
        gap = layers["small"].data[330:370].astype(int) - layers["recoloured"].data[330:370]
        assert not gap[:, :x].any() and gap[:, x : x + 40].mean((0, 1)) == pytest.approx([25.5, 0, 0], abs=1)
    translated = ttt.adapt(state.slide, lymph_node, method="cyclegan", translator=tinter)
    for name, measure in (("DSM", ttt.measure_shift), ("PixelCNN", ttt.measure_likelihood)):
        old, new = (measure(state.slide, each, state.result.region).score for each in (lymph_node, translated))
        assert f"{name} {old:.3g} → {new:.3g}" in quick.dock.shift.detail.text()
