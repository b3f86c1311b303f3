from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import napari_ttt as ttt
from napari_ttt.data.labelled import read_labelled

CLEAN = "path,label,slide\na/1.png,normal,05\na/2.png,normal,05\nb/3.png,tumour,10\n"


@pytest.fixture
def folder(tmp_path):
    for name in ("a/1.png", "a/2.png", "b/3.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (16, 16)).save(tmp_path / name)
    return tmp_path


def read(folder, text, encoding="utf-8"):
    (folder / "list.csv").write_bytes(text.encode(encoding))
    return read_labelled(folder / "list.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n,,\r\n"),
        CLEAN.replace("path,label", "Path,LABEL").replace("/", "\\").replace("05", "5"),
        "\ufeffMy patches, batch 1\n\n" + CLEAN,
        CLEAN + "a/2.png,normal,05\n",
    ],
)
def test_lists_read_the_same_however_they_were_saved(folder, text):
    data = read(folder, text)
    assert [Path(path).name for path in data.patches.paths] == ["1.png", "2.png", "3.png"]
    assert [data.classes[label] for label in data.labels] == ["normal", "normal", "tumour"]
    assert data.on_slides(["05"]).tolist() == [True, True, False]


def test_labels_match_regardless_of_case(folder):
    data = read(folder, CLEAN.replace("2.png,normal", "2.png,Normal "))
    assert data.labels.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("label", "kind"), "no header row"),
        (CLEAN.replace("tumour", ""), "Line 4 .* lacks a path or a label"),
        (CLEAN.replace(",10", ","), "Line 4 .* lacks its slide"),
        (CLEAN + "a/1.png,tumour,05\n", "Line 5 .* again"),
        (CLEAN.replace("3.png", "4.png"), r"4\.png is missing"),
        ("path,label\n", "no labelled images"),
    ],
)
def test_faults_in_a_list_are_named(folder, text, message):
    with pytest.raises(ttt.Error, match=message):
        read(folder, text)


def test_class_folders_ignore_hidden_files_and_name_odd_ones(folder):
    (folder / "a/._1.png").write_text("Finder's")
    data = read_labelled(folder)
    assert (data.classes, data.side_px) == (("a", "b"), 16)
    assert np.array_equal(read_labelled(folder, ["B", "A"]).labels, [1, 1, 0])
    Image.new("RGB", (20, 20)).save(folder / "b/big.png")
    with pytest.raises(ttt.Error, match=r"big\.png is 20 × 20"):
        read_labelled(folder)
    (folder / "c").mkdir()
    with pytest.raises(ttt.Error, match="c holds no images"):
        read_labelled(folder)
