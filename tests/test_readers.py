"""Every kind of slide file gives the right pixels in the right place."""

import json
import shutil
import struct
import zlib

import numpy as np
import pytest
import simplejpeg
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms
from support import GLASS, assert_parity, damage_tile, plain_probabilities, write_leica, write_slide

import napari_ttt as ttt
from napari_ttt.cli import main
from napari_ttt.slides.tissue import find_tissue

OME = {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}
TIFFS = {
    "strips": {"rowsperstrip": 37, "compression": "lzw", "predictor": True},
    "one raw strip": {},
    "planes": {"planarconfig": "separate", "compression": "zlib", "rowsperstrip": 64},
    "ome tiles": {"ome": True, "tile": (64, 128), "compression": "zlib"},
    "ome planes": {"ome": True, "tile": (64, 64), "planarconfig": "separate"},
    "ome channels": {"ome": True, "photometric": "minisblack", "metadata": {"axes": "CYX"}},
}


@pytest.fixture(scope="module")
def tissue(nest):
    return nest.read(300, 300, 333, 270)


@pytest.fixture(scope="module")
def files(tissue, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slides")
    for name, options in TIFFS.items():
        is_planar = "planes" in name or "channels" in name
        tifffile.imwrite(
            folder / f"{name}.TIF",
            tissue.transpose(2, 0, 1) if is_planar else tissue,
            **{"photometric": "rgb", **options},
        )
    Image.fromarray(tissue).save(folder / "picture.png")
    return [*map(ttt.open_slide, sorted(folder.iterdir())), ttt.open_slide(tissue)]


@given(st.integers(-400, 400), st.integers(-300, 300), st.integers(1, 300), st.integers(1, 300))
def test_any_rectangle_of_any_layout(files, tissue, x, y, width, height):
    expected = np.pad(tissue, ((700, 700), (700, 700), (0, 0)), constant_values=255)[700 + y :, 700 + x :]
    for slide in files:
        assert np.array_equal(slide.read(x, y, width, height), expected[:height, :width]), slide


def test_an_ome_pyramid_with_its_scale_and_not_its_label(nest, tmp_path):
    pixels, form = nest.read(0, 0, 1400, 1200), {"tile": (256, 256), "photometric": "rgb", "compression": "jpeg"}
    with tifffile.TiffWriter(tmp_path / "a.ome.tiff") as tiff:
        tiff.write(np.zeros((300, 300, 3), np.uint8), metadata={"Name": "label"}, **form)
        tiff.write(pixels, subifds=1, metadata=OME, **form)
        tiff.write(pixels[::2, ::2], subfiletype=1, **form)
    slide = ttt.open_slide(tmp_path / "a.ome.tiff")
    assert (slide.width, slide.mpp, slide.mpp_source, len(slide.reader.sizes)) == (
        1400,
        0.5,
        "from the OME metadata",
        2,
    )
    assert np.abs(slide.read(0, 0, 700, 600, 1).astype(int) - pixels[::2, ::2]).mean() < 8


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_transparent_areas_are_background_and_black_tissue_is_not(tissue, tmp_path, name):
    rgba = np.dstack([tissue, np.full(tissue.shape[:2], 255, np.uint8)])
    rgba[:, 200:], rgba[:5, :5, :3] = 0, 0
    Image.fromarray(rgba).save(tmp_path / name, dpi=(72, 72))
    assert ttt.open_slide(tmp_path / name).mpp is None
    slide = ttt.open_slide(tmp_path / name, mpp=0.5)
    assert (slide.read(200, 0, 133, 270).min(), slide.read(0, 0, 5, 5).max()) == (255, 0)
    assert find_tissue(slide).mask[:, :200].mean() > 0.95 > 0 == find_tissue(slide).mask[:, 200:].mean()


def test_the_real_files_do_what_they_should(data, lymph_node):
    folder = data / "slides"
    svs = ttt.open_slide(folder / "CMU-1-Small-Region.svs")
    for path in (folder / "dicom-cmu1", *(folder / "dicom-cmu1").iterdir()):
        dicom = ttt.open_slide(path)
        assert (dicom.width, dicom.height, dicom.mpp) == (2220, 2967, 0.499)
        assert np.abs(dicom.read(900, 900, 300, 300).astype(int) - svs.read(900, 900, 300, 300)).mean() < 8
    ome = ttt.open_slide(folder / "OS-1-detail.ome.tif")
    assert (ome.width, ome.height, round(ome.mpp, 4)) == (1101, 1101, 0.2271)
    assert np.array_equal(ome.read(0, 0, 1101, 1101), tifffile.imread(ome.path))
    for name, claim in (
        ("tcga-cr-7395-01a-01-ts1.svs", ""),
        ("CropBreastSlide.tiff", "264.6"),
        ("boxes.tiff", "352.8"),
    ):
        assert ttt.open_slide(folder / name).read(0, 0, 900, 900).std() > 5
        with pytest.raises(ttt.Error, match=f"does not record a plausible µm/px.*{claim}"):
            ttt.predict(ttt.open_slide(folder / name), lymph_node)
    with pytest.raises(ttt.Error, match="no tissue"):
        ttt.predict(ttt.open_slide(folder / "dicom-panimg-sparse", mpp=1), lymph_node)
    with pytest.raises(ttt.Error, match="not brightfield"):
        ttt.predict(ttt.open_slide(folder / "test3-DAPI-2-(387).ndpi"), lymph_node)
    for name, cause in (("mirax-stub", "Index.dat"), ("dicom-highdicom-jpegls", "transfer syntax")):
        with pytest.raises(ttt.Error, match=f"{name} cannot be opened.*{cause}"):
            ttt.open_slide(folder / name)


def test_a_folder_of_two_dicom_slides_is_not_guessed_at(data, tmp_path):
    for name in ("dicom-cmu1", "dicom-panimg-sparse"):
        for path in (data / "slides" / name).iterdir():
            shutil.copyfile(path, tmp_path / path.name)
    with pytest.raises(ttt.Error, match="holds 2 slides"):
        ttt.open_slide(tmp_path)


def test_unequal_spacing_gives_patches_that_are_square_on_the_glass(nest, lymph_node, tmp_path):
    pixels = nest.read(0, 0, 1116, 1116)
    tifffile.imwrite(tmp_path / "tall.tif", pixels.repeat(2, 0), resolution=(2e4, 4e4), resolutionunit="CENTIMETER")
    tall, square = (
        ttt.predict(each, lymph_node, stride=96)
        for each in (ttt.open_slide(tmp_path / "tall.tif"), ttt.open_slide(pixels, 0.5))
    )
    assert tall.boxes[-1].tolist() == [930, 1860, 186, 372]
    assert np.array_equal(tall.boxes, square.boxes * (1, 2, 1, 2))
    assert np.abs(tall.probabilities - square.probabilities).mean() < 0.03
    assert tall.areas_mm2.sum() == pytest.approx(0.558**2)


@pytest.mark.parametrize("downsamples", [(1,), (1, 3.07, 9.3)])
def test_tissue_in_the_far_corner_is_found_in_its_place(nest, tiny, tmp_path, downsamples):
    pixels = np.full((1531, 9001, 3), GLASS, np.uint8)
    pixels[1152:1408, 8704:8960] = nest.read(600, 600, 256, 256)
    with tifffile.TiffWriter(tmp_path / "a.tiff") as tiff:
        for each in downsamples:
            level = Image.fromarray(pixels).resize((int(9001 / each), int(1531 / each)), Image.BOX)
            tiff.write(np.asarray(level), tile=(256, 256), subfiletype=int(each > 1), compression="zlib", metadata=None)
    boxes = ttt.predict(ttt.open_slide(tmp_path / "a.tiff", 0.5), tiny).boxes
    assert boxes[:, :2].tolist() == [[x, y] for y in (1152, 1280) for x in (8704, 8832)]


def test_a_gigapixel_slide_with_one_level_lines_up_in_its_far_corner(nest, tiny, tmp_path):
    glass, tissue = (
        simplejpeg.encode_jpeg(each, colorsubsampling="420")
        for each in (np.full((512, 512, 3), GLASS, np.uint8), nest.read(500, 500, 512, 512))
    )
    tiles = (tissue if number == 63 * 63 - 65 else glass for number in range(63 * 63))
    form = {"tile": (512, 512), "compression": "jpeg", "photometric": "ycbcr", "dtype": np.uint8}
    tifffile.imwrite(tmp_path / "flat.tiff", tiles, shape=(32_001, 32_003, 3), **form)
    boxes = ttt.predict(ttt.open_slide(tmp_path / "flat.tiff", 0.5), tiny).boxes
    assert boxes[:, :2].tolist() == [
        [61 * 512 + x, 61 * 512 + y] for y in range(0, 512, 128) for x in range(0, 512, 128)
    ]


def test_bounds_keep_level_0_coordinates(nest, tiny, tmp_path):
    slide = ttt.open_slide(write_leica(tmp_path / "a.scn", nest.read(0, 0, 512, 512), 3200, 1280))
    assert (slide.bounds, slide.mpp) == ((3200, 1280, 512, 512), 0.5)
    assert np.array_equal(slide.read(3200, 1280, 512, 512), nest.read(0, 0, 512, 512))
    boxes = ttt.predict(slide, tiny).boxes
    assert (boxes[0, :2].tolist(), len(boxes)) == ([3200, 1280], 16)


def test_icc_is_off_unless_asked_for_and_is_recorded(tissue, tmp_path):
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    profile[red : red + 4], profile[blue : blue + 4] = b"bXYZ", b"rXYZ"  # a scanner whose red is blue
    path = write_slide(tmp_path / "a.tiff", tissue, iccprofile=bytes(profile))
    assert np.array_equal(ttt.open_slide(path).read(0, 0, 333, 270), tissue)
    np.testing.assert_allclose(ttt.open_slide(path, icc=True).read(0, 0, 333, 270), tissue[..., ::-1], atol=1)
    assert main(["predict", str(path), "--model", "lymph-node", "--icc", "--out", str(tmp_path)]) == 0
    assert json.loads((tmp_path / "a/run.json").read_text())["slide"]["icc"] is True
    with pytest.raises(ttt.Error, match="no ICC profile"):
        ttt.open_slide(tissue, icc=True)


@pytest.mark.parametrize(
    "form",
    [
        {"compression": "jpeg"},
        {"compression": "zlib"},
        {"compression": "zlib", "ome": True},
        {"compression": "jpeg", "ome": True},
    ],
)
def test_one_damaged_tile_costs_only_its_patches(nest, lymph_node, tmp_path, form, caplog):
    tifffile.imwrite(tmp_path / "whole.tif", nest.read(0, 0, 1116, 930), tile=(256, 256), **form)
    damaged = ttt.open_slide(damage_tile(tmp_path / "whole.tif", 6, tmp_path / "bad.tif"), 0.5)
    whole, found = (
        ttt.predict(each, lymph_node, stride=96) for each in (ttt.open_slide(tmp_path / "whole.tif", 0.5), damaged)
    )
    is_hit = ((whole.boxes[:, :2] < 512) & (whole.boxes[:, :2] + 186 > 256)).all(1)
    assert np.array_equal(found.missing_boxes, whole.boxes[is_hit])
    assert np.array_equal(found.boxes, whole.boxes[~is_hit])
    assert_parity(found.probabilities, whole.probabilities[~is_hit])
    assert "bad.tif: 4 patches are missing" in caplog.text
    assert len(ttt.measure_shift(damaged, lymph_node, reference=damaged, stride=96).features) == 26
    assert np.array_equal(ttt.map_likelihood(damaged, lymph_node, stride=96).missing_boxes, whole.boxes[is_hit])
    assert not ttt.adapt(damaged, lymph_node, method="reinhard").report.declined
    sweep = ttt.ablate_context(damaged, lymph_node, centre=92, stride=96)
    assert sweep.is_complete and "of 26 patches" in sweep.summary and "4 patches are missing" in sweep.summary
    with pytest.raises(ttt.Error, match="damaged under every one"):
        ttt.predict(damaged, lymph_node, ttt.Region.box(300, 300, 100, 100))


def test_half_a_jpeg_tile_is_not_made_up(nest, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", nest.read(0, 0, 256, 256), tile=(256, 256), compression="jpeg", ome=True)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        middle = tiff.pages[0].dataoffsets[0] + tiff.pages[0].databytecounts[0] // 2
    content = (tmp_path / "a.tif").read_bytes()
    (tmp_path / "a.tif").write_bytes(content[:middle] + b"\xff\xd9" + content[middle + 2 :])
    with pytest.raises(ttt.Error, match="damaged"):
        ttt.open_slide(tmp_path / "a.tif").read(0, 0, 256, 256)


def test_other_channels_are_not_taken_for_rgb_or_alpha(tissue, tmp_path):
    Image.fromarray(tissue).convert("YCbCr").save(tmp_path / "a.tif")
    with pytest.raises(ttt.Error, match="8-bit RGB"):
        ttt.open_slide(tmp_path / "a.tif")
    tifffile.imwrite(tmp_path / "b.tif", np.pad(tissue, ((0, 0), (0, 0), (0, 1))), extrasamples=["unspecified"])
    assert np.array_equal(ttt.open_slide(tmp_path / "b.tif").read(0, 0, 333, 270), tissue)


def test_slides_that_are_mostly_glass_differ_in_their_fingerprints(tmp_path):
    images = np.full((2, 2400, 3200, 3), 255, np.uint8)
    images[0, 600, 3000] = images[1, 2000, 100] = 0
    for number, image in enumerate(images):
        tifffile.imwrite(tmp_path / f"{number}.tif", image)
    assert len({ttt.open_slide(each).fingerprint for each in (*images, *tmp_path.iterdir())}) == 4


def test_wsinfers_flat_purple_is_not_taken_for_fluorescence(tiny):
    slide = ttt.open_slide(np.full((256, 256, 3), (160, 32, 240), np.uint8), 0.5)
    expected = plain_probabilities(tiny, ttt.predict(slide, tiny).patches.read(np.arange(4), tiny.network.mean.device))
    assert_parity(ttt.predict(slide, tiny).probabilities, expected)


def test_what_is_too_large_or_not_rgb_is_refused_unread(tmp_path):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 14_000, 14_000, 8, 2, 0, 0, 0))
    (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""))
    for name, shape, form in (("strip", (20_000, 20_000), {"rowsperstrip": 20_000}), ("wide", (16, 2_000_000), {})):
        tifffile.imwrite(
            tmp_path / f"{name}.tif",
            iter([b"x"]),
            shape=(*shape, 3),
            dtype="u1",
            compression="zlib",
            **{"rowsperstrip": 16, **form},
        )
    tifffile.imwrite(tmp_path / "stack.tif", np.zeros((5, 20, 20), np.uint16))
    for name, message in [
        ("huge.png", "over 170,000,000 pixels"),
        ("strip.tif", "a strip of over"),
        ("wide.tif", "limit is 1,000,000"),
        ("stack.tif", "5 × 20 × 20.*8-bit RGB"),
    ]:
        with pytest.raises(ttt.Error, match=message):
            ttt.open_slide(tmp_path / name)


@given(st.integers(0, 6), st.lists(st.tuples(st.integers(4, 300), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_garbled_header_opens_or_is_explained(files, tmp_path_factory, number, changes):
    content = bytearray(files[number].path.read_bytes())
    for position, value in changes:
        content[position] = value
    (path := tmp_path_factory.getbasetemp() / f"garbled{files[number].path.suffix}").write_bytes(content)
    try:
        assert ttt.open_slide(path).read(10, 10, 100, 100).shape == (100, 100, 3)
    except ttt.Error as error:
        assert "garbled" in str(error)
