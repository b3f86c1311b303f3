import numpy as np
from qtpy.QtCore import Qt

import napari_ttt as ttt
from napari_ttt.adaptation.methods import METHODS
from napari_ttt.viewer import file_actions
from napari_ttt.viewer.file_actions import save_adapted_model
from napari_ttt.viewer.state import Comparison


def rows(table):
    return [
        [table.item(row, column).text() for column in range(table.columnCount())] for row in range(table.rowCount())
    ]


def test_marking_the_changed_patches_measures_the_gain(clicked, tmp_path):
    result, findings = clicked.state.result, clicked.dock.adapt.findings
    gallery, before, after = findings.gallery, result.before.labels, result.after.labels
    changed = np.count_nonzero(before != after)
    assert gallery.count() == changed > 1
    to_normal = np.count_nonzero(before > after)
    assert (["tumour", "normal", str(to_normal)] in rows(findings.changes)) == (to_normal > 0)
    assert sum(int(row[2]) for row in rows(findings.changes)) == changed

    first = gallery.visualItemRect(gallery.item(0)).center()
    clicked.qtbot.mouseClick(gallery.viewport(), Qt.MouseButton.LeftButton, pos=first)
    x, y, side, _ = result.before.boxes[result.attempt.changed[0]]
    np.testing.assert_allclose(clicked.viewer.scene.camera.center[1:], (np.array([y, x]) + side / 2) * 0.5)
    clicked.qtbot.keyClicks(gallery, "1")
    assert findings.gain.text().startswith(f"1 of {changed} marked")
    assert "95%" in findings.gain.text()
    clicked.qtbot.keyClicks(gallery, "1" * (changed - 1))
    gain = 100 * (np.mean(after == 0) - np.mean(before == 0))
    assert findings.gain.text() == f"{changed} of {changed} marked. Points gained: {gain:+.1f}"
    file_actions.export_report(clicked.workspace, tmp_path / "report.html")
    clicked.wait()
    assert findings.gain.text() in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_methods_are_compared_on_one_region_and_undone(clicked):
    adapt, result = clicked.dock.adapt, clicked.state.result
    first, text = result.attempt, clicked.viewer.canvas.overlays.text
    clicked.choose(adapt.methods, "reinhard")
    clicked.wait()
    assert [row[:2] for row in rows(adapt.findings.attempts)] == [
        ["adabn", str(len(first.changed))],
        ["reinhard", str(len(result.attempt.changed))],
    ]
    assert "adapted (reinhard)" in text.text
    clicked.press(adapt.undo)
    assert result.attempt is first
    assert "adapted (adabn)" in text.text
    clicked.press(adapt.undo)
    clicked.workspace.recall(result)
    clicked.wait()
    assert (result.after, text.text) == (None, "Unadapted")


def test_every_method_has_a_form_that_gives_its_defaults(quick):
    for name, method in METHODS.items():
        quick.choose(quick.dock.adapt.methods, name)
        assert method(**quick.dock.adapt.form.asdict()) == method()


def test_a_regions_adaptation_is_applied_to_the_slide_and_saved(clicked, lymph_node, tmp_path):
    slide, recipe = clicked.state.slide, clicked.state.result.attempt.recipe
    expected = ttt.adapt(slide, lymph_node, clicked.state.result.region, "adabn")
    clicked.press(clicked.dock.adapt.spread)
    clicked.wait()
    assert np.array_equal(clicked.state.result.after.probabilities, ttt.predict(slide, expected).probabilities)
    save_adapted_model(clicked.workspace, recipe, tmp_path / "mine")
    clicked.wait()
    assert ttt.load_model(tmp_path / "mine").fingerprint == expected.fingerprint
    clicked.workspace.choose_model(str(tmp_path / "mine"))
    clicked.wait()
    assert clicked.viewer.canvas.overlays.text.text == "As saved (adabn)"


def test_the_normalised_tissue_shows_only_with_the_adapted_map(clicked):
    adapt, layers = clicked.dock.adapt, clicked.viewer.layers
    clicked.choose(adapt.methods, "macenko")
    clicked.wait()
    adapt.findings.recoloured.click()
    x, y, *_ = map(int, clicked.state.result.region.bounds)
    inside, plain = np.s_[y + 1 : y + 65, x + 1 : x + 65], layers["small"].data
    expected = clicked.state.result.attempt.colour.recolour(plain[inside])
    assert np.abs(expected.astype(int) - plain[inside]).mean() > 5
    np.testing.assert_allclose(layers["recoloured"].data[inside], expected, atol=1)
    assert "tissue recoloured" in clicked.viewer.canvas.overlays.text.text
    clicked.press(adapt.comparisons[Comparison.SIDE_BY_SIDE])
    assert (layers["recoloured"].visible, layers["recoloured 2"].visible) == (False, True)
    clicked.press(adapt.comparisons[Comparison.UNADAPTED])
    assert [layer.name for layer in layers] == ["small", "map", "region"]


def test_marks_from_one_gallery_are_no_sample_of_another(clicked):
    findings, result = clicked.dock.adapt.findings, clicked.state.result
    clicked.state.analysis.marks[result.cell_of(result.attempt.changed[0])] = 0
    clicked.workspace.changed.emit()
    assert findings.gallery.item(0).text() != "?"
    assert rows(findings.attempts)[0][2] == "–"


def test_disturbing_the_panes_never_mislabels_a_map(clicked):
    layers = clicked.viewer.layers
    clicked.press(clicked.dock.adapt.comparisons[Comparison.SIDE_BY_SIDE])
    expected = [layer.name for layer in layers]
    for disturb in (lambda: layers.remove("map"), lambda: layers.move(4, 1)):
        disturb()
        clicked.wait()
        assert [layer.name for layer in layers] == expected
    clicked.viewer.canvas.grid.enabled = False
    clicked.wait()
    assert (len(layers), clicked.viewer.canvas.overlays.text.text) == (3, "In the region: adapted (adabn)")


def test_a_method_chosen_right_after_a_click_runs_on_that_click(clicked):
    clicked.workspace.click(600, 150)
    clicked.choose(clicked.dock.adapt.methods, "reinhard")
    clicked.wait()
    assert clicked.state.result.region.contains(600, 150)
    assert clicked.state.result.report.method == "reinhard"
