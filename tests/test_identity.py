"""A slide is known by the content that it had when it was opened, and its records by that."""

import json
import os
import shutil

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image
from slide_writers import write_aperio, write_dicom, write_mirax, write_ndpi, write_vms
from support import damage_tile, tiny_model, write_slide

import napari_ttt as ttt
from napari_ttt.analysis.basis import Basis
from napari_ttt.analysis.records import read_run
from napari_ttt.records import write_record
from napari_ttt.slides.opening import count_scenes


def write_pyramid_of_dicoms(path, pixels):
    write_dicom(path.with_name("full.dcm"), pixels)
    return write_dicom(path, np.full((8, 10, 3), 200, np.uint8))


WRITERS = {
    "a.tif": lambda path, pixels: tifffile.imwrite(path, pixels),
    "a.png": lambda path, pixels: Image.fromarray(pixels).save(path),
    "jpeg.svs": lambda path, pixels: write_aperio(path, [pixels, np.full((64, 80, 3), 200, np.uint8)]),
    "zlib.svs": lambda path, pixels: write_aperio(path, [pixels], compression="zlib", compressionargs=None),
    "a.ndpi": lambda path, pixels: write_ndpi(path, {0: pixels}),
    "a.dcm": write_pyramid_of_dicoms,
    "a.vms": write_vms,
    "a.mrxs": write_mirax,
}


@pytest.fixture(scope="module")
def tissue(nest):
    return nest.read(300, 300, 320, 256)


def written(folder, name, pixels):
    folder.mkdir()
    WRITERS[name](folder / name, pixels)
    return folder / name


def record_of(slide, model, path, region=None, **changes):
    record = Basis.of(slide, model).record(region)
    record["slide"] |= changes
    write_record(path, record)
    return read_run(path)


@pytest.mark.parametrize("name", WRITERS)
def test_an_open_slide_keeps_its_pixels_and_fingerprint_when_it_is_replaced(tissue, tmp_path, name):
    changed = tissue.copy()
    changed[100:108, 100:108] = 0
    path = written(tmp_path / "first", name, tissue)
    shutil.copytree(path.parent, tmp_path / "copy")
    slide = ttt.open_slide(path)
    shutil.rmtree(path.parent)
    replacement = ttt.open_slide(written(tmp_path / "first", name, changed))
    copy = ttt.open_slide(tmp_path / "copy" / name)
    assert slide.fingerprint == copy.fingerprint != replacement.fingerprint
    assert slide.early_fingerprint == copy.early_fingerprint
    assert np.abs(slide.read(100, 100, 8, 8).astype(int) - tissue[100:108, 100:108]).mean() < 6
    assert replacement.read(100, 100, 8, 8).mean() < 10


def test_a_handle_that_is_reopened_after_a_damaged_tile_is_of_the_same_file(tissue, tmp_path):
    good = written(tmp_path / "good", "zlib.svs", tissue)
    slide = ttt.open_slide(damage_tile(good, 7, tmp_path / "a.svs"))
    assert slide.fingerprint != ttt.open_slide(good).fingerprint
    written(tmp_path / "other", "zlib.svs", 255 - tissue).replace(tmp_path / "a.svs")
    with pytest.raises(ttt.Error, match=r"a\.svs is damaged"):
        slide.read(128, 64, 64, 64)
    assert np.array_equal(slide.read(0, 192, 64, 64), tissue[192:, :64])


@pytest.mark.parametrize("name", ["a.tif", "jpeg.svs", "zlib.svs"])
def test_writing_into_an_open_file_is_an_error_and_touching_it_is_not(tissue, tmp_path, name):
    path = written(tmp_path / "first", name, tissue)
    slide = ttt.open_slide(path)
    before = slide.read(0, 0, 64, 64)
    os.utime(path, (1, 1))
    assert np.array_equal(slide.read(0, 0, 64, 64), before)
    with path.open("r+b") as file:
        file.seek(5000)
        file.write(bytes(100))
    with pytest.raises(ttt.Error, match="has changed since it was opened"):
        slide.read(0, 0, 320, 256)
    os.truncate(path, 100)
    with pytest.raises(ttt.Error, match="has changed since it was opened"):
        slide.read(0, 0, 320, 256)


def test_a_hole_is_noticed_anywhere_in_a_large_file(tissue, tmp_path):
    path = write_slide(tmp_path / "a.tif", tissue)
    os.truncate(path, 2**28)  # past what is hashed whole, and taking no room on the disk
    fingerprints = {ttt.open_slide(path).fingerprint}
    for offset in (12_345_678, 111_111_111, 260_000_001):
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(b"x" * (2**28 // 4096))
        fingerprints.add(ttt.open_slide(path).fingerprint)
    assert len(fingerprints) == 4


def test_a_dicom_folder_and_its_files_agree_whatever_their_names_and_neighbours(tissue, tmp_path):
    path = written(tmp_path / "slide", "a.dcm", tissue)
    fingerprint = ttt.open_slide(path.parent).fingerprint
    path = path.rename(path.with_name("z"))
    write_dicom(path.with_name("other.dcm"), tissue, series="1.2.4")
    assert {ttt.open_slide(each).fingerprint for each in (path, path.with_name("full.dcm"))} == {fingerprint}
    assert ttt.open_slide(path.with_name("other.dcm")).fingerprint != fingerprint


def test_the_focal_planes_in_an_index_file_are_counted(tissue, tmp_path):
    for path in (write_vms(tmp_path / "a.vms", tissue, layers=3), write_mirax(tmp_path / "a.mrxs", tissue, planes=3)):
        assert (count_scenes(path), ttt.open_slide(path).scene) == (3, 1)
        with pytest.raises(ttt.Error, match="one of 3 focal planes"):
            ttt.open_slide(path, scene=3)


def test_an_array_is_taken_as_it_was_when_it_was_opened(tissue):
    pixels = np.tile(tissue, (1, 30, 1))
    slide = ttt.open_slide(pixels)
    fingerprint = ttt.open_slide(pixels.copy()).fingerprint
    pixels[5, 290] += 1  # between the samples that a lazy array would give
    assert slide.fingerprint == fingerprint != ttt.open_slide(pixels).fingerprint
    assert np.array_equal(slide.read(0, 0, 320, 256), tissue)


def test_early_records_know_their_slide_and_its_one_scene(tissue, tiny, tmp_path):
    path = write_aperio(tmp_path / "a.svs", [tissue, 255 - tissue])
    with openslide.OpenSlide(path) as handle:
        early = handle.properties["openslide.quickhash-1"]
    record = record_of(ttt.open_slide(path, scene=1), tiny, tmp_path / "run.json", fingerprint=early).slide
    renamed = path.rename(tmp_path / "b.svs")
    assert record.is_of(ttt.open_slide(renamed, scene=1))
    assert not record.is_of(ttt.open_slide(renamed, scene=2))
    assert not record.is_of(ttt.open_slide(write_aperio(tmp_path / "a.svs", [tissue[::-1]])))


def test_a_record_is_of_one_scene(tissue, tiny, tmp_path):
    path = write_aperio(tmp_path / "a.svs", [tissue, 255 - tissue])
    record = record_of(ttt.open_slide(path, scene=2), tiny, tmp_path / "run.json").slide
    assert (record.name, record.scene, record.scene_count) == ("a.svs", 2, 2)
    assert [record.is_of(ttt.open_slide(path, scene=scene)) for scene in (1, 2)] == [False, True]


def test_a_name_that_is_not_utf_8_is_printed_and_recorded(tissue, tiny, tmp_path):
    path = write_aperio(tmp_path / "a.svs", [tissue]).rename(tmp_path / os.fsdecode(b"biopsie-\xe9.svs"))
    slide = ttt.open_slide(path)
    assert slide.name.encode() == rb"biopsie-\udce9.svs"
    assert record_of(slide, tiny, tmp_path / "run.json").slide.name == slide.name
    assert record_of(slide, tiny, tmp_path / "run.json", name=path.name).slide.name == slide.name


def test_a_record_of_over_100_mb_is_read_back(nest, tiny, tmp_path):
    region = ttt.Region.box(1, 2, 30, 40)
    with (tmp_path / "run.json").open("w") as file:
        file.write(" " * 101_000_000)
        json.dump(Basis.of(nest, tiny).record(region), file)
    assert read_run(tmp_path / "run.json").region == region
    (tmp_path / "run.json").unlink()


def test_a_record_gives_the_precision_that_ran(nest, tiny):
    exacting = tiny_model()
    exacting.network.needs_fp32 = True
    for model, precision in ((tiny, "bf16"), (exacting, "fp32")):
        record = ttt.predict(nest, model, ttt.Region.box(600, 600, 200, 200), device="cpu", precision="bf16").provenance
        assert (record["precision"], record["class_map_precision"]) == (precision, precision)
