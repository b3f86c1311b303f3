import json
import shutil

import numpy as np
import pytest
import tifffile
from desk import SMALL_MODEL, assert_paints
from driver import assert_shows, centres, pick
from PIL import Image
from support import damage_tile, feature, write_leica, write_slide

import napari_ttt as ttt
from napari_ttt.cli import main
from napari_ttt.shift.maps import SHIFT_COLUMN


def write_scenes(path, *scenes):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for pixels in scenes:
            tiff.write(pixels, tile=(256, 256), metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5})
    return path


@pytest.mark.slow
def test_several_kinds_of_slide_at_once_each_with_its_map_in_place(quick, nest, lymph_node, tmp_path, answer):
    pixels = nest.read(200, 700, 760, 700)
    row = quick.dock.slide.slide_row
    tifffile.imwrite(tmp_path / "tall.tif", pixels.repeat(2, 0), resolution=(2e4, 4e4), resolutionunit="CENTIMETER")
    far = write_leica(tmp_path / "far.scn", pixels[:512, :512], 6400, 2560)
    scenes = write_scenes(tmp_path / "two.ome.tif", pixels[200:, :450], pixels)
    (tmp_path / "other").mkdir()
    bad = damage_tile(write_slide(tmp_path / "a.tiff", pixels, compression="zlib"), 0, tmp_path / "other/small.tiff")
    answer(tmp_path / "tall.tif", far, scenes, bad, tmp_path / "none.svs")
    pick(quick, row.opener.menu(), "Slides")
    assert "none.svs does not exist" in quick.message
    assert "25 patches are missing" in quick.caption
    assert not quick.workspace.is_unfinished
    for name in ("tall.tif", "far.scn", "small.tiff (in other)", "two.ome.tif (scene 1)"):
        quick.choose(row.slides, name)
        quick.wait()
        assert_shows(quick, ttt.predict(quick.state.slide, lymph_node))
    assert quick.state.slide.width == 450

    Image.fromarray(pixels).save(tmp_path / "picture.png")
    quick.viewer.open(tmp_path / "picture.png", plugin="napari-ttt")
    quick.wait()
    assert "picture.png does not record" in quick.message and "not recorded" in row.scale_source.text()

    levels = [pixels, pixels[::2, ::2]]
    theirs = quick.viewer.add_image(levels, name="theirs", rgb=True, scale=(500, 500), units=("nm", "nm"))
    quick.choose(row.slides, "Use the layer theirs")
    quick.wait()
    assert quick.state.slide.mpp == pytest.approx(0.5) and not theirs.visible
    expected = ttt.predict(ttt.open_slide(pixels, 0.5), lymph_node)
    np.testing.assert_array_equal(quick.state.analysis.class_map.probabilities, expected.probabilities)


def test_every_scene_can_be_opened_and_has_its_own_export(desk, nest, lymph_node, tmp_path):
    path = write_scenes(tmp_path / "two.ome.tif", nest.read(0, 0, 500, 450), nest.read(200, 700, 760, 700))
    state = desk.begin(path, "lymph-node")
    assert "scene 2 of 2" in state.message
    assert state.unopened_scenes() == [(state.slide, 1)]
    for scene in (1, 2):
        desk.slides.open_scene(path, scene)
        assert_paints(desk.settle(), ttt.predict(ttt.open_slide(path, scene=scene), lymph_node))
        desk.files.export_folder(tmp_path / "out")
        desk.settle()
    assert sorted(each.name for each in (tmp_path / "out").iterdir()) == ["two.ome-scene-1", "two.ome-scene-2"]


def test_annotations_give_regions_and_score_both_docks(quick, tmp_path, answer):
    shapes = [feature("Tumour", 124, 124, 186), feature("<b>benign", 310, 124, 124), feature("Exclusion", 0, 0, 20)]
    (tmp_path / "a.geojson").write_text(json.dumps(shapes))
    menu = quick.dock.slide.new_region.menu()
    quick.workspace.regions.set_border(80, "black")
    answer(tmp_path / "a.geojson")
    pick(quick, menu, "Import annotations")
    assert menu.dialog.choices["Tumour"].currentText() == "tumour"
    assert menu.dialog.choices["Exclusion"].currentText() == "(as all other tissue)"
    assert len(quick.viewer.layers["annotations"].data) == 12
    menu.dialog.choices["<b>benign"].setCurrentText("normal")
    menu.dialog.choices["*"].setCurrentText("normal")
    menu.dialog.accept()
    matches = quick.state.analysis.work.class_map_for(["normal", "tumour"])
    assert matches == {"Tumour": "tumour", "<b>benign": "normal", "*": "normal"}

    menu.aboutToShow.emit()
    pick(quick, menu.annotated, "All of them")
    result = quick.state.result
    truth = centres(result.before)[:, 0] < 310
    before, after = (np.mean(each.labels == truth) for each in (result.before, result.after))
    assert f"On 13 annotated patches: accuracy {before:.0%} → {after:.0%}" in quick.dock.adapt.score.text()
    findings = quick.dock.context.findings
    findings.setCurrentIndex(2)
    quick.choose(findings.charts, "Accuracy gap")
    accuracies = (result.sweep.probabilities.argmax(2) == truth).mean(1)
    assert np.ptp(accuracies) > 0
    np.testing.assert_allclose(findings.chart.listDataItems()[0].yData, accuracies - accuracies[0], atol=1e-9)

    pick(quick, menu, "Remove the annotations")
    assert "annotations" not in quick.viewer.layers
    assert findings.charts.findText("Accuracy gap") == -1


@pytest.mark.parametrize(("name", "label"), [("Exclusion", 0), ("Ignore*", -1)])
def test_an_exclusion_is_scored_as_by_the_commands(mapped, tmp_path, name, label):
    (tmp_path / "a.geojson").write_text(json.dumps([feature("tumour", 124, 124, 186), feature(name, 186, 186, 62)]))
    mapped.files.import_annotations(tmp_path / "a.geojson")
    annotations = mapped.settle().analysis.annotations
    mapped.files.match_classes({"tumour": "tumour", "*": "normal"})
    mapped.regions.select(annotations.region())
    around = centres(mapped.settle().result.before)
    mapped.regions.select(ttt.Region.box(124, 124, 186, 186))
    result = mapped.settle().result
    is_excluded = ((centres(result.before) >= 186) & (centres(result.before) < 248)).all(1)
    assert is_excluded.any() and len(around) == (~is_excluded).sum()
    assert np.array_equal(result.truth, np.where(is_excluded, label, 1))
    assert np.array_equal(result.sweep_truth, result.truth)


def test_the_menus_write_every_export_and_open_the_folder(clicked, tmp_path, answer):
    for item, name in (
        ("All results", "out"),
        ("All results", "out"),
        ("A report", "a.html"),
        ("This map", "a.geojson"),
        ("This view", "a.png"),
    ):
        answer(tmp_path / name)
        pick(clicked, clicked.dock.slide.exporter.menu(), item)
        assert str(tmp_path / name) in clicked.message
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["small", "small-2"]
    assert (tmp_path / "a.html").read_text(encoding="utf-8").count("data:image/") == 4
    assert len(json.loads((tmp_path / "a.geojson").read_text())["features"]) == 16
    assert Image.open(tmp_path / "a.png").width > clicked.canvas.width()

    after = clicked.state.result.after
    clicked.workspace.regions.remove()
    answer(tmp_path / "out/small")
    pick(clicked, clicked.dock.slide.slide_row.opener.menu(), "This slide's results")
    assert_shows(clicked, after)


def test_the_folder_reopens_on_a_copy_of_the_slide_with_no_map_computed(mapped, stranger, small, tmp_path, classified):
    mapped.click(380, 350)
    mapped.regions.mark(0, "tumour")
    old = mapped.state.result
    mapped.files.export_folder(tmp_path / "out")
    mapped.settle()

    other = stranger()
    other.begin(shutil.copy(small, tmp_path / "copy.tiff"), SMALL_MODEL)
    classified.clear()
    other.files.open_results(tmp_path / "out/small")
    new = other.settle().result
    assert sum(classified) == len(new.filmstrip.frames) == 3  # the clicked patch, once at each context size

    assert new.report == old.report
    assert new.analysis.marks == old.analysis.marks != []
    assert new.review_of(new.trials.shown).summary == old.review_of(old.trials.shown).summary != ""
    assert np.array_equal(new.analysis.class_map.probabilities, old.analysis.class_map.probabilities)
    assert np.array_equal(new.analysis.slide_map[SHIFT_COLUMN], old.analysis.slide_map[SHIFT_COLUMN])
    assert new.sweep.stability.summary == old.sweep.stability.summary
    assert new.shift.summary == old.shift.summary
    assert_paints(other.state, old.after)


def test_the_commands_folder_reopens_with_its_model_and_only_on_its_slide(desk, small, nest, lymph_node, tmp_path):
    options = ["--model", "lymph-node", "--mpp", "0.3", "--adapt", "adabn"]
    assert main(["predict", str(small), *options, "--out", str(tmp_path / "out")]) == 0
    desk.begin(small, SMALL_MODEL)
    desk.files.open_results(tmp_path / "out")
    state = desk.settle()
    slide = ttt.open_slide(small, 0.3)
    assert (state.slide.mpp, state.model.name) == (0.3, "lymph-node")
    assert_paints(state, ttt.predict(slide, ttt.adapt(slide, lymph_node, method="adabn")))

    desk.slides.open(write_slide(tmp_path / "other.tiff", nest.read(0, 0, 400, 400)))
    desk.files.open_results(tmp_path / "out")
    state = desk.wait()
    assert "of another slide, small.tiff" in state.message and not state.analysis.regions


def test_a_folder_opens_although_an_earlier_copy_of_the_slide_left_a_map_there(desk, nest, tmp_path):
    path = tmp_path / "copied.tiff"
    given = [str(path), "--model", SMALL_MODEL, "--out", str(tmp_path / "out"), "--overwrite"]
    write_slide(path, nest.read(0, 0, 400, 400))
    assert main(["shift", *given, "--map"]) == 0
    write_slide(path, nest.read(500, 500, 400, 400))
    assert main(["shift", *given]) == main(["predict", *given]) == 0
    desk.models.choose(SMALL_MODEL)
    desk.slides.open(path)
    desk.files.open_results(tmp_path / "out")
    state = desk.settle()
    assert state.message.startswith("Opened the results in out. ")
    assert "of another copy of the slide are left out: 1" in state.message
    desk.maps.show_score(SHIFT_COLUMN)
    shift_map = desk.settle().analysis.slide_map[SHIFT_COLUMN]
    np.testing.assert_allclose(shift_map, ttt.map_shift(state.slide, state.model).values, rtol=1e-4)
