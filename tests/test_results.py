"""Results go out to other tools, and come back."""

import json
import re
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from support import feature, write_leica, write_slide

import napari_ttt as ttt
from napari_ttt.cli import main
from napari_ttt.files import folder_name

BOX = (400, 800, 248, 186)
OPTIONS = ["--model", "lymph-node", "--region", *map(str, BOX)]


@pytest.fixture(scope="module")
def written(nest, tmp_path_factory):
    out = tmp_path_factory.mktemp("results")
    for command in (["predict", "--adapt", "reinhard"], ["context", "--centre", "90"], ["shift", "--map"]):
        assert main([*command, str(nest.path), *OPTIONS, "--out", str(out)]) == 0
    return out / "hgsc-nest"


def test_the_commands_folder_reads_back(written, nest, lymph_node, tmp_path):
    renamed = ttt.open_slide(shutil.copy(nest.path, tmp_path / "renamed.tif"))
    results, region = ttt.load_results(written.parent, renamed, lymph_node), ttt.Region.box(*BOX)
    (found,) = results.regions
    ((adaptation,), (sweep,)), adapted = (
        (found.adaptations, found.sweeps),
        ttt.adapt(nest, lymph_node, region, "reinhard"),
    )
    assert found.region.geometry.equals(region.geometry) and adaptation.report == adapted.report
    np.testing.assert_allclose(
        adaptation.after.probabilities, ttt.predict(nest, adapted, region).probabilities, atol=1e-6
    )
    np.testing.assert_allclose(
        sweep.probabilities, ttt.ablate_context(nest, lymph_node, region, centre=90).probabilities, atol=1e-6
    )
    np.testing.assert_allclose(found.scores["shift"], ttt.map_shift(nest, lymph_node, region).values, rtol=1e-5)


def test_a_table_that_a_spreadsheet_sorted_and_saved_reads_the_same(written, nest, lymph_node, tmp_path):
    path = shutil.copytree(written, tmp_path / "copy") / "predictions.csv"
    header, *rows = path.read_text().replace(",", ";").replace(".", ",").splitlines()
    path.write_bytes("\r\n".join(["Case 7", "", header.upper(), *rows[::-1], ";;;;;"]).encode("utf-8-sig"))
    first, second = (
        ttt.load_results(each, nest, lymph_node).regions[0].adaptations[0].after for each in (written, path.parent)
    )
    assert np.array_equal(first.probabilities, second.probabilities) and np.array_equal(first.boxes, second.boxes)


def test_a_reopened_map_keeps_the_record_of_how_it_was_made(nest, lymph_node, tmp_path):
    unscaled = write_slide(tmp_path / "a.tiff", nest.read(0, 0, 400, 400), mpp=None)
    options = ["--model", "lymph-node", "--precision", "fp32", "--missing-mpp", "0.6", "--out", str(tmp_path / "out")]
    assert (
        main(["predict", str(unscaled), str(write_slide(tmp_path / "b.tiff", nest.read(0, 0, 400, 400))), *options])
        == 0
    )
    assert [json.loads((tmp_path / f"out/{name}/run.json").read_text())["slide"]["mpp"] for name in "ab"] == [0.6, 0.5]
    results = ttt.load_results(tmp_path / "out/a", ttt.open_slide(unscaled, 0.6), lymph_node)
    results.save(tmp_path / "again")
    assert json.loads((tmp_path / "again/run.json").read_text())["precision"] == "fp32"


def test_another_slide_and_a_newer_format_are_refused(written, nest, lymph_node, tmp_path, capsys):
    namesake = ttt.open_slide(write_slide(tmp_path / nest.path.name, nest.read(0, 0, 1500, 1500)[::-1]))
    with pytest.raises(ttt.Error, match="of another slide"):
        ttt.load_results(written, namesake, lymph_node)
    assert main(["report", str(namesake.path), *OPTIONS, "--out", str(written.parent)]) == 1
    assert "another slide of this name" in capsys.readouterr().err
    path = shutil.copytree(written, tmp_path / "copy") / "run.json"
    path.write_text('{"format_version": 2}')
    with pytest.raises(ttt.Error, match=r"format version 2.*upgrade"):
        ttt.load_results(path.parent, nest, lymph_node)


@settings(max_examples=150)
@given(st.sampled_from(["run.json", "predictions.csv", "context.csv", "context.json"]), st.data())
def test_a_garbled_file_reads_soundly_or_is_explained(written, nest, lymph_node, name, data):
    path, whole = written / name, (written / name).read_bytes()
    start = data.draw(st.integers(0, len(whole)))
    junk = data.draw(st.binary(max_size=3) | st.sampled_from([b"-", b"9", b"e99", b"nan", b'"', b"\n", b",", b"null"]))
    try:
        path.write_bytes(whole[:start] + junk + whole[start + data.draw(st.integers(0, 9)) :])
        with suppress(ttt.Error):
            for region in ttt.load_results(written, nest, lymph_node).regions:
                assert all(
                    0 <= each.after.probabilities.min() <= each.after.probabilities.max() <= 1
                    for each in region.adaptations
                )
    finally:
        path.write_bytes(whole)


def test_geojson_is_what_qupath_asks_for_and_lands_on_its_patches(nest, lymph_node, tmp_path):
    slide = ttt.open_slide(write_leica(tmp_path / "a.scn", nest.read(400, 600, 512, 512), 3200, 1280))
    assert main(["predict", str(slide.path), "--model", "lymph-node", "--geojson", "--out", str(tmp_path)]) == 0
    prediction, features = (
        ttt.predict(slide, lymph_node),
        json.loads((tmp_path / "a/predictions.geojson").read_text())["features"],
    )
    for each, box, values in zip(features, prediction.boxes, prediction.probabilities, strict=True):
        tile, properties, (ring,) = (
            shapely.geometry.shape(each["geometry"]),
            each["properties"],
            each["geometry"]["coordinates"],
        )
        assert uuid.UUID(each["id"]) and tile.is_valid and ring[0] == ring[-1] and tile.area == 62**2
        assert tile.centroid.coords[0] == (box[0] + 93 - 3200, box[1] + 93 - 1280)
        assert (properties["objectType"], len(properties["classification"]["color"])) == ("tile", 3)
        assert properties["measurements"]["prob_tumour"] == pytest.approx(values[1], abs=1e-5)
    again = ttt.read_annotations(tmp_path / "a/predictions.geojson", slide)
    assert np.array_equal(again.labels(prediction.boxes, lymph_node.classes), prediction.labels)


@pytest.mark.slow
def test_the_report_is_whole_in_itself_and_names_stay_text(nest, lymph_node, tmp_path):
    classes = ("<script>alert(1)</script>", r"=$\frac{$")
    ttt.save_model(
        replace(lymph_node, config=lymph_node.config.model_copy(update={"class_names": classes})), tmp_path / "$x^$"
    )
    slide = shutil.copy(nest.path, tmp_path / "<img src=x>$_$.tiff")
    (tmp_path / "a.json").write_text(json.dumps(feature(classes[1], 300, 700, 250)))
    options = [
        "--model",
        str(tmp_path / "$x^$"),
        "--annotations",
        str(tmp_path / "a.json"),
        "--out",
        str(tmp_path / "out"),
    ]
    assert main(["report", str(slide), *options]) == 0
    (path,) = (tmp_path / "out").glob("*/report.html")
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(path.read_text(encoding="utf-8"))
    sources = [value for _, attributes in tags for name, value in attributes if name in ("src", "href")]
    assert len(sources) == 4 and all(source.startswith("data:image/") for source in sources)
    text = "".join(texts)
    assert "script" not in dict(tags) and classes[0] in text and slide.name in text and str(tmp_path) not in text
    assert ttt.measure_shift(nest, lymph_node, ttt.Region.box(300, 700, 250, 250)).summary in text
    assert re.search(r"annotated patches: accuracy \d+% → \d+%", text)


@given(
    st.text(st.characters(exclude_characters="/\0", codec="utf-8"), max_size=8)
    | st.sampled_from([".", "..", "a\\..\\b"])
)
def test_a_slides_folder_is_one_plain_name(tmp_path_factory, stem):
    name = folder_name(tmp_path_factory.getbasetemp() / f"{stem}.svs")
    assert name.strip(".") and not set(name) & set('/\\:*?"<>|\n')


@pytest.mark.slow
def test_a_kill_in_the_middle_of_a_write_leaves_the_earlier_files(written, nest):
    before = {path: path.read_bytes() for path in written.iterdir() if path.is_file()}
    code = (
        "import os, sys; from napari_ttt.analysis import map_files; from napari_ttt.cli import main\n"
        "map_files.write_sealed_record = lambda *_: os.kill(os.getpid(), 9); main()"
    )
    arguments = ["predict", nest.path, *OPTIONS, "--overwrite", "--out", written.parent]
    assert subprocess.run([sys.executable, "-c", code, *arguments]).returncode == -signal.SIGKILL
    assert {path: path.read_bytes() for path in written.iterdir() if path.is_file()} == before
