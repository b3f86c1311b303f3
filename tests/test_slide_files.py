"""A file's scenes, colours and scale are read right, or the file is refused by name."""

import imagecodecs
import numpy as np
import pytest
import simplejpeg
import tifffile
import torch
from PIL import Image, ImageOps
from slide_writers import write_aperio, write_dicom, write_ndpi, write_ome_set
from support import write_leica

import napari_ttt as ttt
from napari_ttt.data.labelled import is_patch_list, read_labelled, read_unlabelled
from napari_ttt.slides.masks import Picture, mask_values, pair_with_masks
from napari_ttt.slides.opening import count_scenes, looks_like_slide

LAYOUTS = pytest.mark.parametrize("layout", [{"tile": (64, 64)}, {"rowsperstrip": 50}], ids=["tiles", "strips"])
SCALED = {"resolution": (2e4, 2e4), "resolutionunit": "centimeter"}


@pytest.fixture(scope="module")
def tissue(nest):
    return nest.read(300, 300, 320, 256)


@pytest.fixture(scope="module")
def other(nest):
    return nest.read(900, 800, 320, 256)


def whole(slide, level=0):
    return slide.read(0, 0, *slide.levels[level][2:], level)


def scenes_of(path):
    return [ttt.open_slide(path, scene=number + 1) for number in range(count_scenes(path))]


def halved(pixels):
    return np.asarray(Image.fromarray(pixels).reduce(2))


def difference(first, second):
    return np.abs(first.astype(int) - second).mean()


def test_each_scene_opens_with_its_own_scale_and_fingerprint(tissue, other, tmp_path, caplog):
    path = tmp_path / "a.ome.tif"
    small = other[:128, :160]  # of the size that a reduced level would have
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(other, metadata={"Name": "a.czi label image", "PhysicalSizeX": 1, "PhysicalSizeY": 1})
        tiff.write(other[:200], metadata={"Name": "left", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25})
        tiff.write(tissue, metadata={"Name": "middle", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5})
        tiff.write(small, metadata={"Name": "right", "PhysicalSizeX": 1, "PhysicalSizeY": 1})
        tiff.write(other[:40, :110], metadata={"Name": "a.czi #5"})  # a macro image that is not named so
    scenes = scenes_of(path)
    assert [(each.name, each.mpp) for each in scenes] == [
        ("a.ome.tif (scene 1)", 0.25),
        ("a.ome.tif (scene 2)", 0.5),
        ("a.ome.tif (scene 3)", 1),
    ]
    assert all(map(np.array_equal, map(whole, scenes), (other[:200], tissue, small)))
    assert len({each.fingerprint for each in scenes}) == 3
    assert not caplog.text
    largest = ttt.open_slide(path, allow_coarse=True).reopened((2, 2), icc=False)
    assert (largest.scene, largest.scene_count, largest.allow_coarse) == (2, 3, True)
    assert "scene= to open_slide for the rest: scene 1 (left), scene 3 (right)" in caplog.text
    for wrong in (0, 4, "1", 1.5):
        with pytest.raises(ttt.Error, match=r"has no scene .*1 to 3"):
            ttt.open_slide(path, scene=wrong)


@LAYOUTS
@pytest.mark.parametrize("form", [{"metadata": None}, {}, {"subfiletype": 1, "metadata": None}, {"ome": True}], ids=str)
def test_a_reduced_copy_is_a_level_however_it_is_marked(tissue, other, tmp_path, layout, form):
    with tifffile.TiffWriter(tmp_path / "a.tif", ome="ome" in form) as tiff:
        for pixels in (tissue, other):
            tiff.write(pixels, metadata=form.get("metadata", {}), **layout)
            tiff.write(halved(pixels), metadata=form.get("metadata", {}), subfiletype=form.get("subfiletype"), **layout)
    first, second = scenes_of(tmp_path / "a.tif")
    assert first.reader.sizes == second.reader.sizes == [(320, 256), (160, 128)]
    assert np.array_equal(whole(first, 1), halved(tissue))
    assert np.array_equal(whole(second, 1), halved(other))


def test_a_qptiff_has_one_scene_and_its_pyramid(tissue, other, tmp_path):
    pages = {
        "FullResolution": tissue,
        "Thumbnail": tissue[::8, ::8],
        "ReducedResolution": halved(tissue),
        "Label": other,
    }
    with tifffile.TiffWriter(tmp_path / "a.qptiff") as tiff:
        for kind, pixels in pages.items():
            text = f"<PerkinElmer-QPI-ImageDescription><ImageType>{kind}</ImageType></PerkinElmer-QPI-ImageDescription>"
            tile = (64, 64) if "Resolution" in kind else None
            tiff.write(pixels, description=text, software="PerkinElmer-QPI", tile=tile, metadata=None, **SCALED)
    (slide,) = scenes_of(tmp_path / "a.qptiff")
    assert (slide.name, slide.mpp, slide.reader.sizes) == ("a.qptiff", 0.5, [(320, 256), (160, 128)])


@pytest.mark.parametrize("name", ["a.ome.tif", "imagej.tif", "a.svs", "a.ndpi"])
def test_each_focal_plane_is_a_scene(tissue, other, tmp_path, name):
    path = tmp_path / name
    if name == "a.svs":
        write_aperio(path, [tissue, other, halved(tissue), halved(other)])
    elif name == "a.ndpi":
        write_ndpi(path, {-1200: other, 0: tissue})
    else:
        tifffile.imwrite(path, np.stack([tissue, other]), imagej="imagej" in name, metadata={"axes": "ZYXS"})
    scenes = scenes_of(path)
    for slide, pixels in zip(scenes, (tissue, other), strict=True):
        assert difference(whole(slide), pixels) < 5
        if name == "a.svs":
            assert difference(whole(slide, 1), halved(pixels)) < 8
        if name in ("a.svs", "a.ndpi"):
            assert slide.mpp == 0.5
    assert ttt.open_slide(path).scene == 1


def test_focal_planes_that_cannot_be_read_are_refused_by_name(tissue, other, tmp_path):
    with pytest.raises(ttt.Error, match=r"a\.dcm has several focal planes.*OME-TIFF"):
        ttt.open_slide(write_dicom(tmp_path / "a.dcm", tissue, planes=3))
    tifffile.imwrite(tmp_path / "a.tif", np.stack([tissue, other]), volumetric=True, tile=(1, 64, 64))
    with pytest.raises(ttt.Error, match=r"a\.tif has 2 focal planes"):
        ttt.open_slide(tmp_path / "a.tif")
    leica = write_leica(tmp_path / "a.scn", tissue, 640, 640)
    description = tifffile.tiffcomment(leica).replace("</pixels>", '<dimension r="0" z="1" ifd="0"/></pixels>')
    tifffile.tiffcomment(leica, description)
    assert (count_scenes(leica), ttt.open_slide(leica).name) == (2, "a.scn (scene 1)")
    with pytest.raises(ttt.Error, match=r"a\.scn \(scene 2\) is one of 2 focal planes"):
        ttt.open_slide(leica, scene=2)


@pytest.mark.parametrize("name", ["a.svs", "a.tif"])
def test_an_empty_reduced_tile_is_drawn_from_the_finer_level(nest, tmp_path, name):
    pixels = nest.read(0, 0, 512, 384)
    levels = [pixels, halved(pixels), halved(halved(pixels))]
    if name == "a.svs":
        write_aperio(tmp_path / name, levels)
    else:
        with tifffile.TiffWriter(tmp_path / name) as tiff:
            for level in levels:
                tiff.write(level, tile=(64, 64), compression="zlib", subfiletype=int(level is not pixels))
    intact = [whole(ttt.open_slide(tmp_path / name), level) for level in (1, 2)]
    with tifffile.TiffFile(tmp_path / name, mode="r+") as tiff:
        for page, empty in zip(tiff.pages, ([0, 1, 8, 9], [0, 6], [1]), strict=True):
            counts = [0 if index in empty else count for index, count in enumerate(page.databytecounts)]
            page.tags["TileByteCounts"].overwrite(counts)
    slide = ttt.open_slide(tmp_path / name)
    assert slide.read(0, 0, 64, 64, 1).min() == 255  # nothing was scanned there
    assert difference(slide.read(120, 70, 60, 70, 1), intact[0][70:140, 120:180]) < 6
    assert difference(slide.read(64, 0, 64, 64, 2), intact[1][:64, 64:]) < 9


def test_a_sparse_tiff_has_no_bounds_as_in_qupath(tissue, tmp_path):
    tile = simplejpeg.encode_jpeg(tissue[:, :256].copy(), colorsubsampling="420")
    form = {"tile": (256, 256), "compression": "jpeg", "photometric": "ycbcr", "dtype": np.uint8}
    tifffile.imwrite(tmp_path / "a.tif", iter([b"", b"", b"", tile]), shape=(512, 512, 3), **form)
    assert ttt.open_slide(tmp_path / "a.tif").bounds == (0, 0, 512, 512)


def test_a_set_with_a_file_for_each_scene(tissue, other, tmp_path):
    first, second = write_ome_set(tmp_path, [(2, {"one": tissue}), (0.5, {"two": other})])
    renamed = second.rename(tmp_path / "renamed.ome.tif")
    for path, mpp, pixels in ((first, 2, tissue), (renamed, 0.5, other)):
        (slide,) = scenes_of(path)
        assert slide.mpp == mpp
        assert np.array_equal(whole(slide), pixels)


@pytest.mark.parametrize("companion", [False, True])
def test_a_set_with_a_file_for_each_channel(tissue, tmp_path, companion):
    channels = {"Blue": tissue[..., 2], "Red": tissue[..., 0], "Green": tissue[..., 1]}
    paths = write_ome_set(tmp_path, [(0.5, channels)], companion)
    slides = [ttt.open_slide(path) for path in paths]
    assert all(np.array_equal(whole(slide), tissue) for slide in slides)
    assert len({slide.fingerprint for slide in slides}) == 1
    paths[2].unlink()
    assert np.array_equal(whole(slides[0]), tissue)
    with pytest.raises(ttt.Error, match=r"Green\.ome\.tif is missing"):
        ttt.open_slide(paths[0])


def write_channels(path, pixels, **channels):
    metadata = {"axes": "CYX", "Channel": channels}
    tifffile.imwrite(path, pixels.transpose(2, 0, 1), photometric="minisblack", ome=True, metadata=metadata)
    return path


def test_channels_are_put_in_order_by_their_names_or_colours(tissue, tmp_path):
    green, blue, red = 0x00FF00FF, 0x0000FFFF, -16776961
    stored = tissue[..., [1, 2, 0]]
    tables = [np.outer(np.eye(3)[primary], range(256)).astype(np.uint8) for primary in (1, 2, 0)]
    metadata = {"axes": "CYX", "mode": "composite", "LUTs": tables}
    tifffile.imwrite(tmp_path / "imagej.tif", stored.transpose(2, 0, 1), imagej=True, metadata=metadata)
    write_channels(tmp_path / "names.tif", stored, Name=["G", "B", "R"])
    write_channels(tmp_path / "colours.tif", stored, Color=[green, blue, red])
    for path in tmp_path.iterdir():
        slide = ttt.open_slide(path)
        assert np.array_equal(whole(slide), tissue), path
        assert not slide.is_fluorescence
    with pytest.raises(ttt.Error, match="colours are not red, green and blue"):
        ttt.open_slide(write_channels(tmp_path / "cyan.tif", stored, Color=[green, 0x00FFFFFF, red]))


def test_fluorescence_is_known_by_its_metadata_however_bright(tissue, tmp_path):
    dyes = ["DAPI", "FITC", "Cy5"]
    assert ttt.open_slide(write_channels(tmp_path / "a.tif", tissue, Name=dyes)).is_fluorescence
    assert ttt.open_slide(write_channels(tmp_path / "b.tif", tissue, Fluor=["a", "b", "c"])).is_fluorescence
    with pytest.raises(ttt.Error, match=r"c\.tif is fluorescence \(DAPI, FITC, Cy5\)"):
        ttt.open_slide(write_channels(tmp_path / "c.tif", tissue.astype(np.uint16) * 257, Name=dyes))


@LAYOUTS
def test_samples_of_every_kind_become_rgb(tissue, tmp_path, layout):
    paletted = Image.fromarray(tissue).quantize(256)
    colormap = np.reshape(paletted.getpalette(), (256, 3)).T.astype(np.uint16) * 257
    twelve_bit = np.round(tissue * (4095 / 255)).astype(np.uint16)
    half_alpha = np.full_like(tissue[..., :1], 128)
    cases = {
        "webp": (tissue, {"compression": "webp", "compressionargs": {"lossless": True}}, tissue),
        "jpeg 2000": (tissue, {"compression": "jpeg2000", "compressionargs": {"reversible": True}}, tissue),
        "jpeg xl": (tissue, {"compression": "jpegxl", "compressionargs": {"lossless": True, "effort": 1}}, tissue),
        "16 bits": (tissue.astype(np.uint16) * 257, {"byteorder": ">"}, tissue),
        "12 bits": (twelve_bit, {"extratags": [(281, "H", 3, (4095,) * 3)]}, tissue),
        "12 bits, ome": (twelve_bit, {"ome": True, "metadata": {"SignificantBits": 12}}, tissue),
        "palette": (np.asarray(paletted), {"colormap": colormap}, np.asarray(paletted.convert("RGB"))),
        "cmyk": (np.dstack([255 - tissue, 0 * half_alpha]), {"photometric": "separated"}, tissue),
        "premultiplied": (np.dstack([tissue // 2, half_alpha]), {"extrasamples": ["assocalpha"]}, tissue // 2 + 127),
    }
    for name, (stored, form, expected) in cases.items():
        tifffile.imwrite(tmp_path / f"{name}.tif", stored, **form, **layout)
        assert np.array_equal(whole(ttt.open_slide(tmp_path / f"{name}.tif")), expected), name


@LAYOUTS
def test_what_is_not_known_to_be_colour_is_refused(tissue, tmp_path, layout):
    cases = {
        "planes": (tissue.transpose(2, 0, 1), "minisblack", r"is 3 × 256 × 320 \(grey"),
        "grey": (tissue[..., 0], "minisblack", r"is 256 × 320 \(grey"),
        "dim": (tissue.astype(np.uint16) * 16, "rgb", "has 16-bit samples.*white is unknown"),
        "float": (tissue.astype(np.float32), "rgb", "is .*float32"),
    }
    for name, (stored, photometric, message) in cases.items():
        tifffile.imwrite(tmp_path / f"{name}.tif", stored, photometric=photometric, **layout)
        with pytest.raises(ttt.Error, match=rf"{name}\.tif {message}.*8-bit RGB"):
            ttt.open_slide(tmp_path / f"{name}.tif")


def test_tiles_in_ycbcr_without_jpeg_are_converted(tissue, tmp_path):
    stored = np.asarray(Image.fromarray(tissue).convert("YCbCr"))
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="ycbcr", subsampling=(1, 1), tile=(64, 64))
    assert difference(whole(ttt.open_slide(tmp_path / "a.tif")), tissue) < 2


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_image_is_read_upright(tissue, tmp_path, orientation):
    stored = tissue[:250, :301]
    image = Image.fromarray(stored)
    image.getexif()[274] = orientation
    expected = np.asarray(ImageOps.exif_transpose(image))
    tifffile.imwrite(tmp_path / "a.tif", stored, tile=(64, 64), extratags=[(274, "H", 1, orientation)])
    image.save(tmp_path / "b.png", exif=image.getexif())
    image.save(tmp_path / "c.jpg", exif=image.getexif(), quality=100, subsampling=0)
    for path in tmp_path.iterdir():
        slide = ttt.open_slide(path)
        assert (slide.height, slide.width, 3) == Picture(path).shape == expected.shape
        assert difference(slide.read(30, 100, 90, 70), expected[100:170, 30:120]) < 1
        assert difference(Picture(path)[:], expected) < 1
    assert np.array_equal(mask_values(tmp_path / "b.png") % 256, expected[..., 2])


def test_a_pyramid_in_subifds_is_used(tissue, other, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(tissue, tile=(64, 64), subifds=1)
        tiff.write(other[:128, :160], tile=(64, 64), subfiletype=1)
    assert np.array_equal(whole(ttt.open_slide(tmp_path / "a.tif"), 1), other[:128, :160])


@pytest.mark.parametrize("form", [{}, {"planarconfig": "separate", "rowsperstrip": 77}])
def test_large_raw_strips_are_read_in_pieces(tissue, tmp_path, form):
    pixels = np.tile(tissue, (1, 8, 1))
    tifffile.imwrite(tmp_path / "a.tif", pixels.transpose(2, 0, 1) if form else pixels, photometric="rgb", **form)
    assert np.array_equal(ttt.open_slide(tmp_path / "a.tif").read(1900, 30, 660, 226), pixels[30:, 1900:])


@pytest.mark.parametrize(
    ("unit", "pixels_per_unit"), [("micron", 2), ("um", 2), ("\\u00B5m", 2), ("nm", 0.002), ("mm", 2000)]
)
def test_imagejs_unit_is_the_scale(tissue, tmp_path, unit, pixels_per_unit):
    tifffile.imwrite(
        tmp_path / "a.tif", tissue, imagej=True, resolution=(pixels_per_unit,) * 2, metadata={"unit": unit}
    )
    assert ttt.open_slide(tmp_path / "a.tif").mpp == pytest.approx(0.5)


def test_a_damaged_colour_profile_matters_only_when_it_is_used(tissue, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", tissue, tile=(64, 64), iccprofile=b"x" * 200)
    write_aperio(tmp_path / "a.svs", [tissue], iccprofile=b"x" * 200)
    Image.fromarray(tissue).save(tmp_path / "a.png", icc_profile=b"x" * 200)
    for path in tmp_path.iterdir():
        assert difference(whole(ttt.open_slide(path)), tissue) < 5
        with pytest.raises(ttt.Error, match=f"ICC profile of {path.name} is damaged"):
            ttt.open_slide(path, icc=True)


def test_a_half_copied_file_is_refused_and_does_not_lose_a_scene(tissue, other, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(tissue, tile=(64, 64))
        tiff.write(other, tile=(64, 64))
    content = (tmp_path / "a.tif").read_bytes()
    for share in (0.3, 0.8):
        (tmp_path / "cut.tif").write_bytes(content[: int(share * len(content))])
        with pytest.raises(ttt.Error, match=r"cut\.tif.*cut short"):
            scenes_of(tmp_path / "cut.tif")


@pytest.mark.parametrize(
    ("name", "kind"), [("a.VSI", "Olympus VSI"), ("a.isyntax", "iSyntax"), ("a.ome.zarr/.zattrs", "OME-Zarr")]
)
def test_a_format_that_cannot_be_read_is_named(tmp_path, name, kind):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    (path,) = tmp_path.iterdir()
    assert (looks_like_slide(path), looks_like_slide(tmp_path / "a.csv"), count_scenes(path)) == (True, False, 1)
    assert not is_patch_list(path)
    with pytest.raises(ttt.Error, match=f"{path.name} is in the .*{kind} format.*TIFF"):
        ttt.open_slide(path)


def test_patches_and_images_with_masks_are_read_as_slides_are(tissue, tmp_path):
    square = tissue[:64, :64]
    grey = square[..., :1].repeat(3, axis=2)
    rgba = np.dstack([square, np.full((64, 64), 255, np.uint8)])
    rgba[:, 32:] = 0
    Image.fromarray(rgba).save(tmp_path / "a.png")
    Image.fromarray(grey[..., 0].astype(np.uint16) * 257).save(tmp_path / "b.png")
    (tmp_path / "c.png").write_bytes(imagecodecs.png_encode(square.astype(np.uint16) * 257))
    tifffile.imwrite(tmp_path / "d.tif", square.astype(np.uint16) * 257)
    expected = [np.where(rgba[..., 3:], square, 255), grey, square, square]
    patches = read_unlabelled(tmp_path).patches.read(np.arange(4), torch.device("cpu"))
    assert np.array_equal(patches.permute(0, 2, 3, 1), expected)
    assert np.array_equal([Picture(path)[:] for path in sorted(tmp_path.iterdir())], expected)


def test_patches_that_would_be_misread_are_refused_before_a_run(tissue, tmp_path):
    square = tissue[:64, :64]
    deep = square.astype(np.uint16)
    planes = {"photometric": "rgb", "planarconfig": "separate"}
    writers = {
        "dim.png": lambda path: path.write_bytes(imagecodecs.png_encode(deep * 16)),
        "dim grey.tif": lambda path: tifffile.imwrite(path, deep[..., 0] * 16),
        "deep planes.tif": lambda path: tifffile.imwrite(path, deep.transpose(2, 0, 1) * 257, **planes),
        "float.tif": lambda path: tifffile.imwrite(path, square[..., 0] / np.float32(255)),
        "pages.tif": lambda path: tifffile.imwrite(path, square.transpose(2, 0, 1), photometric="minisblack"),
    }
    for name, write in writers.items():
        write(tmp_path / name)
        with pytest.raises(ttt.Error, match=f"{name} (has|holds) .*RGB"):
            read_unlabelled(tmp_path)
        (tmp_path / name).unlink()


def test_patches_behind_a_link_to_a_folder_are_found_once(tissue, tmp_path):
    for folder in ("data/tumour", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
        Image.fromarray(tissue[:64, :64]).save(tmp_path / folder / "a.png")
    (tmp_path / "data/tumour/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "data/tumour")
    assert read_labelled(tmp_path / "data").patches.names == ["a.png", "linked/a.png"]


def test_a_name_that_is_too_long_is_explained(tmp_path):
    path = tmp_path / ("a" * 5000)
    assert (count_scenes(path), is_patch_list(path)) == (1, False)
    for call in (ttt.open_slide, read_labelled, read_unlabelled, lambda path: pair_with_masks([path], None)):
        with pytest.raises(ttt.Error, match="aaa"):
            call(path)


@pytest.mark.parametrize("points", [[(0, 0), (5,), (5, 5)], [(0, 0), ("a", 0), (5, 5)], None, [{}, {}, {}]])
def test_corners_that_are_not_pairs_of_numbers_are_explained(points):
    with pytest.raises(ttt.Error, match="three corners"):
        ttt.Region.polygon(points)
    with pytest.raises(ttt.Error, match="must be numbers"):
        ttt.Region.box(0, 0, points, 5)
