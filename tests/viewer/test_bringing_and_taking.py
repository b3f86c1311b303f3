import json
import shutil

import numpy as np
import pytest
import tifffile
import timm
import torch
from driver import assert_shows, centres, pick
from PIL import Image
from support import damage_tile, feature, write_leica, write_slide

import napari_ttt as ttt
from napari_ttt.cli import main
from napari_ttt.inference.engine import Engine


def test_several_kinds_of_slide_at_once_each_with_its_map_in_place(quick, nest, lymph_node, tmp_path, answer):
    pixels, row = nest.read(200, 700, 760, 700), quick.dock.slide.slide_row
    tifffile.imwrite(tmp_path / "tall.tif", pixels.repeat(2, 0), resolution=(2e4, 4e4), resolutionunit="CENTIMETER")
    (tmp_path / "other").mkdir()
    bad = damage_tile(write_slide(tmp_path / "a.tiff", pixels, compression="zlib"), 0, tmp_path / "other/small.tiff")
    Image.fromarray(pixels).save(tmp_path / "picture.png")
    answer(
        tmp_path / "tall.tif",
        write_leica(tmp_path / "far.scn", pixels[:512, :512], 6400, 2560),
        bad,
        tmp_path / "none.svs",
    )
    pick(quick, row.opener.menu(), "Slides")
    assert "none.svs does not exist" in quick.message
    assert "25 patches are missing" in quick.viewer.canvas.overlays.text.text
    assert not quick.workspace.is_unfinished
    for name in ("tall.tif", "far.scn", "small.tiff (in other)"):
        quick.choose(row.slides, name)
        quick.wait()
        assert_shows(quick, ttt.predict(quick.state.slide, lymph_node))
    quick.viewer.open(tmp_path / "picture.png", plugin="napari-ttt")
    quick.wait()
    assert "picture.png does not record" in quick.message and "not recorded" in row.scale_source.text()


def test_another_plugins_layer_becomes_a_slide(quick, nest, lymph_node):
    pixels = nest.read(200, 700, 760, 700)
    theirs = quick.viewer.add_image(
        [pixels, pixels[::2, ::2]], name="theirs", rgb=True, scale=(500, 500), units=("nm", "nm")
    )
    quick.choose(quick.dock.slide.slide_row.slides, "Use the layer theirs")
    quick.wait()
    assert quick.state.slide.mpp == pytest.approx(0.5) and not theirs.visible
    expected = ttt.predict(ttt.open_slide(pixels, 0.5), lymph_node)
    np.testing.assert_array_equal(
        quick.state.analysis.class_map.as_prediction(["normal", "tumour"]).probabilities, expected.probabilities
    )


def test_the_form_asks_for_what_a_file_does_not_say_until_it_fits(quick, tmp_path, answer):
    torch.save(timm.create_model("resnet10t", num_classes=3).state_dict(), tmp_path / "mine.pth")
    row = quick.dock.slide.model_row
    assert row.models.findText("Download from WSInfer: breast-tumor-resnet34.tcga-brca") > 0
    answer(tmp_path / "mine.pth")
    quick.choose(row.models, "From a file of weights…")
    for classes in ("a, b", "a, b, c"):
        quick.wait()
        assert ("do not give" if classes == "a, b" else "fc.weight is (3, 512)") in row.dialog.message.text()
        for name, text in {"architecture": "resnet10t", "classes": classes, "patch_px": "64", "mpp": "1,0"}.items():
            row.dialog.fields[name].setText(text)
        quick.choose(row.dialog.presets, "ImageNet's")
        row.dialog.accept()
    quick.wait()
    assert (row.models.currentText(), quick.state.model.classes) == ("mine", ["a", "b", "c"])
    quick.shift_click(380, 350)
    quick.wait()
    assert "napari-ttt profile" in quick.dock.shift.headline.text() and quick.state.result.sweeping.is_finished


def test_annotations_give_regions_and_score_both_docks(quick, tmp_path, answer):
    (tmp_path / "a.geojson").write_text(
        json.dumps([feature("Tumour", 124, 124, 186), feature("<b>benign", 310, 124, 124)])
    )
    menu = quick.dock.slide.new_region.menu()
    quick.choose(quick.dock.adapt.methods, "adabn")
    answer(tmp_path / "a.geojson")
    pick(quick, menu, "Import annotations")
    assert menu.dialog.choices["Tumour"].currentText() == "tumour" and len(quick.viewer.layers["annotations"].data) == 8
    menu.dialog.choices["<b>benign"].setCurrentText("normal")
    menu.dialog.accept()
    menu.aboutToShow.emit()
    pick(quick, menu.annotated, "All of them")
    result = quick.state.result
    truth = centres(result.before)[:, 0] < 310
    before, after = (np.mean(each.labels == truth) for each in (result.before, result.after))
    assert f"On 13 annotated patches: accuracy {before:.0%} → {after:.0%}" in quick.dock.adapt.score.text()
    findings = quick.dock.context.findings
    findings.setCurrentIndex(2)
    quick.choose(findings.charts, "Accuracy gap")
    accuracies = (result.sweeping.sweep.probabilities.argmax(2) == truth).mean(1)
    np.testing.assert_allclose(findings.chart.listDataItems()[0].yData, accuracies - accuracies[0], atol=1e-9)


@pytest.mark.parametrize(("name", "label"), [("Exclusion", 0), ("Ignore*", -1)])
def test_an_exclusion_is_scored_as_by_the_commands(quick, tmp_path, answer, name, label):
    (tmp_path / "a.geojson").write_text(json.dumps([feature("tumour", 124, 124, 186), feature(name, 186, 186, 62)]))
    menu = quick.dock.slide.new_region.menu()
    answer(tmp_path / "a.geojson")
    pick(quick, menu, "Import annotations")
    menu.dialog.choices["*"].setCurrentText("normal")
    menu.dialog.accept()
    menu.aboutToShow.emit()
    pick(quick, menu.annotated, "All of them")
    around = centres(quick.state.result.before)
    quick.workspace.select(ttt.Region.box(124, 124, 186, 186))
    quick.wait()
    result = quick.state.result
    is_excluded = ((centres(result.before) >= 186) & (centres(result.before) < 248)).all(1)
    assert is_excluded.any() and len(around) == (~is_excluded).sum()
    assert np.array_equal(quick.state.labelling.truth_of(result, by_patch=True), np.where(is_excluded, label, 1))


def test_every_export_and_the_folder_reopens_with_no_map_computed(quick, tmp_path, answer, monkeypatch):
    quick.shift_click(200, 200)
    quick.wait()
    old, exports = quick.state.result, quick.dock.slide.exporter.menu()
    quick.state.analysis.marks[old.cell_of(0)] = 1
    for item, name in (
        ("All results", "out"),
        ("All results", "out"),
        ("A report", "a.html"),
        ("This map", "a.geojson"),
        ("This view", "a.png"),
    ):
        answer(tmp_path / name)
        pick(quick, exports, item)
        assert str(tmp_path / name) in quick.message
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["small", "small-2"]
    assert (tmp_path / "a.html").read_text(encoding="utf-8").count("data:image/") == 4
    assert len(json.loads((tmp_path / "a.geojson").read_text())["features"]) == 16
    assert Image.open(tmp_path / "a.png").width > quick.canvas.width()

    whole = quick.state.analysis.class_map.as_prediction(old.before.classes)
    quick.workspace.open(shutil.copy(tmp_path / "small.tiff", tmp_path / "copy.tiff"))
    quick.workspace.cancel()
    counted, run = [], Engine.run
    monkeypatch.setattr(
        Engine,
        "run",
        lambda self, pixels, *more, **named: counted.append(len(pixels)) or run(self, pixels, *more, **named),
    )
    answer(tmp_path / "out/small")
    pick(quick, quick.dock.slide.slide_row.opener.menu(), "This slide's results")
    new, analysis = quick.state.result, quick.state.analysis
    assert new is not old and new.report == old.report and analysis.marks == {old.cell_of(0): 1}
    assert (
        np.array_equal(analysis.class_map.as_prediction(["normal", "tumour"]).labels, whole.labels)
        and analysis.shift_map.is_complete
    )
    assert new.sweeping.stability.summary == old.sweeping.stability.summary and new.shift.summary == old.shift.summary
    assert (
        sum(counted) < 16 + 33 + len(whole.labels) + 1
    )  # the shift's features, the clicked patch, and the cancelled map
    assert_shows(quick, old.after)


def test_the_commands_folder_reopens_with_its_model_and_only_on_its_slide(quick, nest, colorectal, tmp_path, answer):
    path, opener = str(tmp_path / "small.tiff"), quick.dock.slide.slide_row.opener.menu()
    assert (
        main(
            [
                "predict",
                path,
                "--model",
                "colorectal",
                "--mpp",
                "0.6",
                "--adapt",
                "adabn",
                "--out",
                str(tmp_path / "out"),
            ]
        )
        == 0
    )
    answer(tmp_path / "out")
    pick(quick, opener, "This slide's results")
    slide = ttt.open_slide(path, 0.6)
    assert (quick.state.slide.mpp, quick.state.model.name) == (0.6, "colorectal")
    assert_shows(quick, ttt.predict(slide, ttt.adapt(slide, colorectal, method="adabn")))
    quick.workspace.open(write_slide(tmp_path / "other.tiff", nest.read(0, 0, 760, 700)))
    pick(quick, opener, "This slide's results")
    assert "of another slide, small.tiff" in quick.message and not quick.state.analysis.regions
