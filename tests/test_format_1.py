"""What the first release stored opens whole, and gives the answers that it gave then."""

import json
import shutil

import numpy as np
import pytest
from support import FORMAT_1, assert_is_stored_map, stored_table

import napari_ttt as ttt
from napari_ttt.cli import main

ANSWERS = json.loads((FORMAT_1 / "answers.json").read_text())
EXACT = {"device": "cpu", "precision": "fp32"}
SLIDES = {"tiled": "tiled.tiff", "planar.ome": "planar.ome.tif", "picture": "picture.png"}


@pytest.fixture(scope="module")
def slide():
    return ttt.open_slide(FORMAT_1 / "slides/tiled.tiff")


@pytest.fixture(scope="module")
def trained():
    return ttt.load_model(FORMAT_1 / "trained")


def assert_answers_as_released(slide, model, name):
    region, expected = ttt.Region.box(64, 64, 128, 96), ANSWERS[name]
    probabilities = ttt.predict(slide, model, region, **EXACT).probabilities
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-4)
    assert ttt.measure_shift(slide, model, region, **EXACT).score == pytest.approx(expected["dsm"], rel=1e-3)
    np.testing.assert_allclose(ttt.map_likelihood(slide, model, region).values, expected["likelihoods"], atol=1e-3)
    assert model.fingerprint == expected["fingerprint"]
    assert model.profile_fingerprint == expected["profile_fingerprint"]


@pytest.mark.parametrize("name", ["trained", "adapted"])
def test_a_model_has_its_weights_profile_and_pixelcnn(slide, name):
    model = ttt.load_model(FORMAT_1 / name)
    assert model.classes == ["ovary", "prostate"]
    assert model.config.adapted_by == (("reinhard",) if name == "adapted" else ())
    assert model.network.secondary_head is not None
    assert_answers_as_released(slide, model, name)


def test_a_translator_translates_as_it_did(slide, trained):
    translated = ttt.adapt(slide, trained, method="cyclegan", translator=FORMAT_1 / "translator")
    assert_answers_as_released(slide, translated, "translated")


@pytest.mark.parametrize("name", ["lymph-node", "colorectal"])
def test_a_bundled_model_is_still_the_one_that_stored_results_name(name):
    assert ttt.load_model(name).fingerprint == ANSWERS[name]["fingerprint"]


@pytest.mark.parametrize("folder", SLIDES)
def test_a_commands_map_opens_on_a_renamed_copy_of_its_slide(tmp_path, trained, folder):
    copy = shutil.copy(FORMAT_1 / "slides" / SLIDES[folder], tmp_path / f"renamed-{SLIDES[folder]}")
    slide = ttt.open_slide(copy, mpp=0.97)
    results = ttt.load_results(FORMAT_1 / "command-results", slide, trained)
    assert_is_stored_map(results.slide_map, FORMAT_1 / "command-results" / folder)


def test_results_are_refused_on_another_slide_of_their_size(slide):
    other = ttt.open_slide(slide.read(0, 0, slide.width, slide.height)[::-1], mpp=0.97)
    with pytest.raises(ttt.Error, match="another slide"):
        ttt.load_results(FORMAT_1 / "command-results/tiled", other)


def test_a_commands_shift_map_and_sweep_open(slide, trained):
    folder = FORMAT_1 / "command-results/tiled"
    results = ttt.load_results(folder, slide, trained)
    boxes, values = stored_table(folder / "shift-map.csv")
    assert np.array_equal(results.slide_map.boxes, boxes)
    np.testing.assert_allclose(
        np.c_[results.slide_map["shift"], results.slide_map["log_likelihood"]], values, rtol=1e-6
    )
    (sweep,) = (sweep for region in results.regions for sweep in region.sweeps)
    _, values = stored_table(folder / "context.csv")
    assert sweep.is_complete
    for size, probabilities in zip(sweep.context_px, sweep.probabilities, strict=True):
        np.testing.assert_allclose(probabilities, values[values[:, 0] == size, 1:], atol=1e-6)


@pytest.mark.parametrize("command", [["predict", "--geojson"], ["shift", "--map"]])
def test_a_rerun_finds_the_results_done_and_leaves_them_alone(tmp_path, capsys, command):
    out = shutil.copytree(FORMAT_1 / "command-results", tmp_path / "out")
    given = [str(FORMAT_1 / "slides/tiled.tiff"), "--model", str(FORMAT_1 / "trained"), "--out", str(out)]
    assert main([*command, *given]) == 0
    assert "Already done" in capsys.readouterr().out
    for stored in (FORMAT_1 / "command-results/tiled").iterdir():
        assert (out / "tiled" / stored.name).read_bytes() == stored.read_bytes()


def test_a_stored_sweep_whose_settings_are_not_all_known_is_left_alone(tmp_path):
    out = shutil.copytree(FORMAT_1 / "command-results", tmp_path / "out")
    given = (FORMAT_1 / "slides/tiled.tiff", FORMAT_1 / "trained", out)
    (outcome,) = ttt.run_cohort("context", *given, region=ttt.Region.box(64, 64, 128, 96), centre=32).failed
    assert "lacks some of its settings" in outcome.message
    stored = {path.name: path.read_bytes() for path in (FORMAT_1 / "command-results/tiled").iterdir()}
    assert {path.name: path.read_bytes() for path in outcome.folder.iterdir()} == stored


def test_a_rerun_says_where_the_stored_map_holds_ink(tmp_path, capsys):
    out = shutil.copytree(FORMAT_1 / "command-results", tmp_path / "out")
    command = ["predict", str(FORMAT_1 / "slides/tiled.tiff"), "--model", str(FORMAT_1 / "trained"), "--out", str(out)]
    assert main(command) == 0
    assert "It has 238 patches" in capsys.readouterr().out
    assert main([*command, "--overwrite"]) == 0
    assert main(command) == 0
    assert "It has" not in capsys.readouterr().out
