import numpy as np
import pytest
from desk import assert_paints
from driver import rows

import napari_ttt as ttt
from napari_ttt.adaptation.methods import METHODS
from napari_ttt.slides.marks import Mark
from napari_ttt.viewer.scene import scene_for
from napari_ttt.viewer.state import Comparison


def test_marking_the_changed_patches_measures_the_gain_and_methods_are_compared_and_undone(clicked, tmp_path):
    adapt = clicked.dock.adapt
    findings = adapt.findings
    gallery = findings.gallery
    result = clicked.state.result
    before, after = result.before.labels, result.after.labels
    changed = np.count_nonzero(before != after)
    assert gallery.count() == changed > 1
    to_normal = np.count_nonzero(before > after)
    assert (["tumour", "normal", str(to_normal)] in rows(findings.changes)) == (to_normal > 0)
    assert sum(int(row[2]) for row in rows(findings.changes)) == changed

    clicked.click_first(gallery)
    first = result.gallery.indices[0]
    x, y, side, _ = result.before.boxes[first]
    assert before[first] != after[first]
    np.testing.assert_allclose(clicked.viewer.scene.camera.center[1:], (np.array([y, x]) + side / 2) * 0.5)
    clicked.qtbot.keyClick(clicked.canvas, "2")
    assert clicked.state.analysis.marks == [Mark(x + side / 2, y + side / 2, "tumour")]
    assert findings.gain.text().startswith(f"1 of {changed} marked")
    assert "95%" in findings.gain.text()
    clicked.click_first(gallery)
    clicked.qtbot.keyClicks(gallery, "0")
    assert (clicked.state.analysis.marks, gallery.item(0).text()) == ([], "?")
    clicked.qtbot.keyClicks(gallery, "1" * changed)
    gain = 100 * (np.mean(after == 0) - np.mean(before == 0))
    assert findings.gain.text() == f"{changed} of {changed} marked. Points gained: {gain:+.1f}"
    clicked.workspace.files.export_report(tmp_path / "report.html")
    clicked.wait()
    assert findings.gain.text() in (tmp_path / "report.html").read_text(encoding="utf-8")

    clicked.choose(adapt.methods, "macenko")
    clicked.wait()
    changed_by_macenko = np.count_nonzero(before != clicked.state.result.after.labels)
    assert rows(findings.recipes) == [
        ["adabn", str(changed), f"{gain:+.1f}"],
        ["macenko", str(changed_by_macenko), "–"],
    ]
    assert "adapted (macenko)" in clicked.caption
    clicked.press(adapt.undo)
    assert clicked.state.result.after is result.after
    assert "adapted (adabn)" in clicked.caption
    assert gallery.item(0).text() != "?"


def test_a_region_whose_adaptations_are_all_undone_stays_unadapted(mapped):
    region = mapped.click(380, 350).region
    mapped.regions.undo_adaptation()
    mapped.regions.recall(region)
    state = mapped.settle()
    assert (state.result.after, scene_for(state).caption) == (None, "Unadapted")


def test_marks_from_one_gallery_are_no_sample_of_another(mapped):
    mapped.regions.choose_method("histogram")
    first = mapped.click(380, 350)
    for position in range(len(first.gallery.indices)):
        mapped.regions.mark(position, "normal")
    mapped.regions.choose_method("auto")
    result = mapped.settle().result
    review = result.review_of(result.trials.shown)
    assert 0 < len(review.outcomes) < len(review.changed)
    assert review.gain is None
    assert result.review_of(first.trials.shown).gain is not None


def test_a_methods_form_reaches_it_and_its_model_is_plotted_applied_and_saved(quick, lymph_node, tmp_path, answer):
    adapt = quick.dock.adapt
    for name, method in METHODS.items():
        quick.choose(adapt.methods, name)
        assert method(**adapt.form.asdict()) == method()

    quick.choose(adapt.methods, "ttt-simclr")
    adapt.form.steps.value = 3
    adapt.form.batch_size.value = 4
    adapt.form.step_size.value = "2e-3"
    quick.shift_click(380, 350)
    quick.wait()
    slide = quick.state.slide
    expected = ttt.adapt(
        slide, lymph_node, quick.state.result.region, "ttt-simclr", steps=3, batch_size=4, step_size=0.002
    )
    assert tuple(adapt.findings.plot.listDataItems()[0].yData) == expected.report.losses

    quick.press(adapt.spread)
    quick.wait()
    assert np.array_equal(quick.state.result.after.probabilities, ttt.predict(slide, expected).probabilities)
    answer(tmp_path / "mine")
    quick.press(adapt.save)
    quick.wait()
    assert ttt.load_model(tmp_path / "mine").fingerprint == expected.fingerprint


def test_a_saved_adaptation_is_not_called_unadapted(mapped, tmp_path):
    after = mapped.click(380, 350).after
    mapped.files.save_adapted_model(tmp_path / "mine")
    mapped.regions.recall(None)
    mapped.settle()
    mapped.models.choose(str(tmp_path / "mine"))
    state = mapped.settle()
    assert scene_for(state).caption == "As saved (adabn)"
    assert_paints(state, after)


@pytest.mark.slow
def test_recoloured_tissue_shows_only_with_the_adapted_map(clicked, lymph_node, tinter):
    adapt = clicked.dock.adapt
    layers = clicked.viewer.layers
    slide = clicked.state.slide
    region = clicked.state.result.region
    clicked.choose(adapt.methods, "macenko")
    clicked.wait()
    adapt.findings.recoloured.click()
    left, top, right, _ = map(int, region.bounds)
    inside = np.s_[top + 1 : top + 65, left + 1 : left + 65]
    plain = layers["small"].data[inside]
    expected = ttt.adapt(slide, lymph_node, region, "macenko").network.colour.recolour(plain)
    assert np.abs(expected.astype(int) - plain).mean() > 5
    np.testing.assert_allclose(layers["recoloured"].data[inside], expected, atol=1)
    assert "tissue recoloured" in clicked.caption
    clicked.press(adapt.comparisons[Comparison.SIDE_BY_SIDE])
    assert (layers["recoloured"].visible, layers["recoloured 2"].visible) == (False, True)
    clicked.press(adapt.comparisons[Comparison.UNADAPTED])
    assert clicked.layer_names == ["small", "map", "region"]

    clicked.choose(adapt.methods, "cyclegan")
    clicked.wait()
    assert "needs a translator" in adapt.headline.text() and adapt.form.native.isVisible()
    adapt.form.translator.value = tinter
    clicked.press(adapt.run)
    clicked.wait()
    clicked.press(adapt.comparisons[Comparison.CURTAIN])
    for share in (0.5, 0.25):
        clicked.workspace.maps.show(curtain=share)
        x = int(left + share * (right - left))
        gap = layers["small"].data[330:370].astype(int) - layers["recoloured"].data[330:370]
        assert not gap[:, :x].any()
        assert gap[:, x : x + 40].mean((0, 1)) == pytest.approx([25.5, 0, 0], abs=1)
    translated = ttt.adapt(slide, lymph_node, method="cyclegan", translator=tinter)
    for name, measure in (("DSM", ttt.measure_shift), ("PixelCNN", ttt.measure_likelihood)):
        old, new = (measure(slide, each, region).score for each in (lymph_node, translated))
        assert f"{name} {old:.3g} → {new:.3g}" in clicked.dock.shift.detail.text()


def test_a_method_chosen_right_after_a_click_runs_on_that_click(mapped):
    mapped.click(380, 350)
    mapped.regions.click(600, 150)
    mapped.regions.choose_method("reinhard")
    result = mapped.settle().result
    assert result.region.contains(600, 150)
    assert result.report.method == "reinhard"
