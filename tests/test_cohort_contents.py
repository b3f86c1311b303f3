"""Every slide, scene and scale of a cohort is run as it is, or is accounted for."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from cohort_support import run, small_slide, summary_rows
from PIL import Image
from slide_writers import write_ome_set
from support import feature, write_patches

import napari_ttt as ttt
from napari_ttt.cli import main
from napari_ttt.data.collection import collect
from napari_ttt.slides.cohort import find_cohort, list_slides


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("{}")


def found_in(folder):
    return [[each.path.relative_to(folder).as_posix() for each in part] for part in find_cohort([Path(folder)])]


def test_no_subfolder_hides_a_slide_and_our_plots_are_none():
    touch("in/__new/a.svs", "in/__MACOSX/._a.svs", "in/._b.svs", "in/.c.svs", "in/.Trash/old/d.svs", "in/.git/e.png")
    touch("in/batch/f.svs", "in/batch/qc-summary.csv", "in/batch/drawn/f.json", "in/batch/f.jpg")
    touch("in/out/shift-ranking.png", "in/out/shift-ranking.csv", "in/out/f/context.png", "in/out/f/context.json")
    touch("in/g.mrxs", "in/g/Slidedat.ini", "in/g/Data0000.dat", "in/h/Slidedat.ini")
    assert found_in("in") == [["g.mrxs", "__new/a.svs", "batch/f.svs", "h"], ["batch/f.jpg", ".Trash", ".c.svs"]]
    assert "h.mrxs" in list_slides([Path("in")])[-1].problem


def test_one_mirax_index_does_not_hide_a_subfolder_of_slides():
    touch("in/a.mrxs", "in/more/b.svs", "one/a.mrxs", "one/a/Slidedat.ini")
    assert found_in("in") == [["a.mrxs", "more/b.svs"], []]
    assert found_in("one") == [["."], []]


def test_each_dicom_slide_of_one_folder_is_listed_once(data):
    shutil.copytree(data / "slides/dicom-cmu1", "in")
    shutil.copy(data / "slides/dicom-panimg-sparse/sparse_with_bot.dcm", "in/IM0001")
    sizes = [(slide.width, slide.height) for slide in (ttt.open_slide(each.path) for each in list_slides([Path("in")]))]
    alone = [ttt.open_slide(data / "slides" / name) for name in ("dicom-cmu1", "dicom-panimg-sparse")]
    assert sizes == [(slide.width, slide.height) for slide in alone]


def test_the_summary_accounts_for_every_file(nest, caplog):
    small_slide(nest, "in/a.tif")
    small_slide(nest, "in/b.qptiff")
    Image.fromarray(nest.read(0, 600, 600, 500)).save("in/photo.png")
    assert run("in") == 0
    assert "Passed over photo.png" in caplog.text
    touch("in/a.vsi", "in/d.isyntax", "in/e.ome.zarr/.zattrs")
    assert run("in") == 1
    rows = {row["slide"]: row for row in summary_rows()}
    failed = dict.fromkeys(["a.vsi", "d.isyntax", "e.ome.zarr"], "failed")
    statuses = {name: row["status"] for name, row in rows.items()}
    assert statuses == {"a.tif": "done", "b.qptiff": "done", "photo.png": "skipped", **failed}
    assert "OME-TIFF" in rows["a.vsi"]["error"] and "name it" in rows["photo.png"]["error"]
    assert run("in/photo.png", "--mpp", 0.5) == 0
    assert [row["status"] for row in summary_rows() if row["slide"] == "photo.png"] == ["done"]


def test_a_folder_of_tissue_is_its_slides_or_its_patches(nest, lymph_node, caplog):
    slide = small_slide(nest, "slides/a.tif")
    Image.new("RGB", (96, 96)).save("slides/a.png")
    expected = collect(ttt.open_slide(slide), lymph_node.config).patches.boxes
    assert np.array_equal(collect("slides", lymph_node.config).patches.boxes, expected)
    write_patches(Path("patches"), torch.zeros(9, 3, 96, 96).byte())
    shutil.copy(slide, "patches/stray.svs")
    assert len(collect("patches", lymph_node.config).patches) == 9
    assert "Passed over a.png" in caplog.text and "Passed over stray.svs" in caplog.text


@pytest.fixture
def scenes(nest):
    """The second is the larger."""
    pixels = [nest.read(0, 600, 500, 500), nest.read(500, 600, 700, 600)]
    with tifffile.TiffWriter("two.ome.tif", ome=True) as file:
        for each in pixels:
            file.write(each, tile=(256, 256), photometric="rgb", metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5})
    return [ttt.open_slide(each, mpp=0.5) for each in pixels]


def test_every_scene_has_a_row_and_a_folder(scenes, lymph_node, capsys):
    assert run("two.ome.tif", "--scene", 2) == 0
    assert [row["folder"] for row in summary_rows()] == ["two.ome"]
    assert run("two.ome.tif") == 0
    assert "(scene 2): Already done" in capsys.readouterr().out
    assert [row["slide"] for row in summary_rows()] == ["two.ome.tif (scene 2)", "two.ome.tif (scene 1)"]
    for folder, scene in zip(["two.ome-scene-1", "two.ome"], scenes, strict=True):
        table = np.loadtxt(f"out/{folder}/predictions.csv", delimiter=",", skiprows=1)
        np.testing.assert_allclose(table[:, 4:], ttt.predict(scene, lymph_node, stride=64).probabilities, atol=1e-5)
    assert run("two.ome.tif", "--scene", 3) == 1
    assert run("two.ome.tif", command="shift") == 0
    assert all(f"(scene {number})" in Path("out/shift-ranking.csv").read_text() for number in (1, 2))


def test_the_other_commands_take_every_scene(scenes, lymph_node):
    assert len(collect("two.ome.tif", lymph_node.config).patches) == len(collect(scenes, lymph_node.config).patches)
    assert run("two.ome.tif", "--method", "reinhard", command="adapt", out="model") == 0
    ttt.save_model(ttt.adapt(scenes, lymph_node, None, "reinhard", stride=64), "expected")
    assert ttt.load_model("model").fingerprint == ttt.load_model("expected").fingerprint
    assert run("two.ome.tif", "--centre", 90, command="context") == 0
    assert sorted(path.parent.name for path in Path("out").glob("*/context.csv")) == ["two.ome", "two.ome-scene-1"]


def test_a_scene_never_takes_anothers_annotations(scenes, capsys):
    Path("drawn").mkdir()
    Path("drawn/two.ome-scene-2.geojson").write_text(json.dumps([feature("tumour", 0, 0, 300)]))
    assert run("two.ome.tif", "--annotations", "drawn") == 1
    assert [row["status"] for row in summary_rows()] == ["done", "failed"]
    Path("drawn/two.ome-scene-1.geojson").write_text(json.dumps([feature("normal", 0, 0, 400)]))
    small = "--mpp 0.5 --patch-px 100 --weights random --stages 1 --steps 1 --batch-size 4 --validation 0"
    assert main(["train", "two.ome.tif", "--annotations", "drawn", *small.split(), "--out", "model"]) == 0
    assert np.bincount(ttt.load_model("model").profile.labels).tolist() == [4 * 4, 3 * 3]


@pytest.fixture
def one_unscaled(nest):
    small_slide(nest, "in/scaled.tif")
    small_slide(nest, "in/unscaled.tif", mpp=None)


def test_a_cohorts_recorded_scales_are_never_overruled(one_unscaled, caplog):
    assert run("in") == 1
    advice = summary_rows()[1]["error"]
    assert "--missing-mpp" in advice and "mpp column" in advice and "--mpp" not in advice
    assert run("in", "--mpp", 0.6, "--overwrite") == 1
    assert [(row["status"], row["mpp"]) for row in summary_rows()] == [("done", "0.5"), ("done", "0.6")]
    assert run("in", "--missing-mpp", 0.6) == 0
    assert run("in", "--mpp", 0.499, out="nominal") == 0
    assert run("in/scaled.tif", "--mpp", 0.6, out="alone") == 0
    assert summary_rows("alone")[0]["mpp"] == "0.6"
    assert "scaled.tif records 0.5 µm/px and --mpp is 0.6, which is used" in caplog.text


@pytest.mark.parametrize(
    "command",
    [
        "adapt in --model lymph-node --mpp",
        "profile in --model lymph-node --mpp",
        "shift in/scaled.tif --model lymph-node --reference in --reference-mpp",
        "pixelcnn in --mpp 1 --slide-mpp",
        "cyclegan --source in/scaled.tif --target in/unscaled.tif --mpp 1 --slide-mpp",
        "train in --annotations in --mpp 1 --patch-px 64 --slide-mpp",
    ],
)
def test_no_command_overrules_them(one_unscaled, capsys, command):
    assert main([*command.split(), "0.6", "--out", "out"]) == 1
    assert f"records 0.5 µm/px and {command.split()[-1]} is 0.6: pass --missing-mpp" in capsys.readouterr().err


def test_the_summarys_errors_hold_no_path(nest, tmp_path):
    folder = tmp_path / "Ann Smith 1961"
    small_slide(nest, folder / "scans/a.tif")
    (folder / "drawn").mkdir()
    (folder / "list.csv").write_text("path\nscans/a.tif\nlost scans/b.svs\n")
    assert run(folder / "list.csv", "--annotations", folder / "drawn", out=str(folder / "out")) == 1
    unannotated, lost = (row["error"] for row in summary_rows(folder / "out"))
    assert lost.startswith("b.svs does not exist")
    assert "a.tif" in unannotated and "Smith" not in unannotated and "/" not in unannotated


@pytest.mark.slow
def test_a_latin_1_name_goes_through_every_command_twice(nest):
    name = small_slide(nest, os.fsdecode(b"m\xfcller.tif"))
    for command in ("predict", "shift", "report") * 2:
        assert run(name, "--region", 0, 0, 300, 300, command=command) == 0
    assert [(row["slide"], row["status"]) for row in summary_rows()] == [("m\\udcfcller.tif", "done")]


def test_a_name_that_is_too_long_is_explained(nest, lymph_node, capsys):
    long = "x" * 300
    assert run(small_slide(nest, "a.tif"), f"{long}.svs") == 1
    assert [row["status"] for row in summary_rows()] == ["done", "failed"]
    assert run("a.tif", out=long) == run("a.tif", command="adapt", out=long) == run(long, command="context") == 1
    assert "unexpected" not in capsys.readouterr().err
    with pytest.raises(ttt.Error, match="too long"):
        ttt.save_model(lymph_node, long)
    with pytest.raises(ttt.Error, match="too long"):
        ttt.measure_shift(nest, lymph_node, reference=long)


def test_a_set_with_a_file_for_each_channel_is_one_slide(nest):
    pixels = nest.read(0, 600, 600, 500)
    Path("in").mkdir()
    write_ome_set(Path("in"), [(0.5, {"Red": pixels[..., 0], "Green": pixels[..., 1], "Blue": pixels[..., 2]})])
    assert run("in") == 0
    statuses = {row["slide"]: row["status"] for row in summary_rows()}
    assert statuses == {"Red.ome.tif": "done", "Green.ome.tif": "skipped", "Blue.ome.tif": "skipped"}
    assert [each.path.name for each in list_slides([Path("in/Green.ome.tif")])] == ["Green.ome.tif"]


def test_a_list_of_slides_is_taken_wherever_a_list_of_patches_is(nest, lymph_node):
    small_slide(nest, "in/a.tif", mpp=None)
    Path("slides.csv").write_text("path;mpp\nin\\a.tif;0,5\n")
    expected = ttt.predict(ttt.open_slide("in/a.tif", 0.5), lymph_node).boxes
    assert len(collect("slides.csv", lymph_node.config).patches) == len(expected)
    assert run("slides.csv", "--region", 100, 100, 130, 130, command="context") == 0
    assert json.loads(Path("out/a/context.json").read_text())["slide"]["mpp"] == 0.5


MANY_OPEN = """
import resource, sys, napari_ttt as ttt

resource.setrlimit(resource.RLIMIT_NOFILE, (32, 200))
slides = []
try:
    while len(slides) < 300:
        slides.append(ttt.open_slide(sys.argv[1]))
except ttt.Error as error:
    print(len(slides), error)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such limit")
@pytest.mark.slow
def test_slides_open_up_to_the_systems_hard_limit_which_is_then_named(nest):
    printed = subprocess.check_output([sys.executable, "-c", MANY_OPEN, small_slide(nest, "a.tif")], text=True)
    assert int(printed.split()[0]) > 150 and "raise the system's limit" in printed
