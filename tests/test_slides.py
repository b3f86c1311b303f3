import numpy as np
import openslide
import pytest
import simplejpeg
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import damage_tile, write_slide

import napari_ttt as ttt
from napari_ttt.slides.grid import Grid


def through_openslide(path, x, y, width, height):
    with openslide.OpenSlide(path) as handle:
        rgba = np.asarray(handle.read_region((x, y), 0, (width, height)))
    return np.where(rgba[..., 3:] == 0, 255, rgba[..., :3])


@given(st.integers(-300, 1700), st.integers(-300, 1700), st.integers(1, 600), st.integers(1, 600))
def test_direct_tiles_equal_openslide_anywhere(nest, x, y, width, height):
    assert np.array_equal(nest.read(x, y, width, height), through_openslide(nest.path, x, y, width, height))


def test_aperio_rgb_with_shared_tables_equals_openslide(data):
    slide = ttt.open_slide(data / "slides/CMU-1-Small-Region.svs")
    assert (slide.width, slide.height, slide.mpp) == (2220, 2967, 0.499)
    assert np.array_equal(slide.read(0, 0, 2220, 2967), through_openslide(slide.path, 0, 0, 2220, 2967))


@pytest.mark.parametrize("compression", ["jpeg", "zlib"])
def test_gaps_in_the_pyramid_are_filled_with_matching_levels(tmp_path, nest, compression):
    pixels = np.tile(nest.read(0, 0, 1408, 1408), (1, 14, 1))[:320]
    slide = ttt.open_slide(write_slide(tmp_path / "wide.tiff", pixels, compression=compression))
    assert [level.width for level in slide.levels] == [19712, 9856, 4928, 2464, 1232, 616]
    for index, level in enumerate(slide.levels):
        expected = np.asarray(Image.fromarray(pixels).reduce(2**index))[2:, 5:].astype(int)
        assert np.abs(slide.read(5, 2, level.width - 5, level.height - 2, index) - expected).mean() < 6


@pytest.mark.parametrize("recorded", [None, 352.8])
def test_an_unknown_scale_is_asked_for(tmp_path, nest, tiny, recorded):
    path = write_slide(tmp_path / "case.tiff", nest.read(0, 0, 512, 512), recorded)
    assert ttt.open_slide(path).mpp is None
    with pytest.raises(ttt.Error, match=r"case\.tiff does not record a plausible µm/px"):
        ttt.predict(ttt.open_slide(path), tiny)
    assert len(ttt.predict(ttt.open_slide(path, mpp=0.25), tiny).boxes) == 4


@pytest.mark.parametrize("mpp", [0, -1, 250, float("nan")])
def test_an_implausible_override_is_refused(nest, mpp):
    with pytest.raises(ttt.Error, match="not a plausible"):
        ttt.open_slide(nest.path, mpp=mpp)


def test_files_that_are_no_slides_are_named(tmp_path, nest):
    (tmp_path / "notes.svs").write_text("hello")
    (tmp_path / "cut.tiff").write_bytes(nest.path.read_bytes()[:100])
    for name in ("notes.svs", "cut.tiff", "absent.svs"):
        with pytest.raises(ttt.Error, match=name):
            ttt.open_slide(tmp_path / name)


def test_a_tile_that_was_never_scanned_is_white(tmp_path, nest):
    tile = simplejpeg.encode_jpeg(nest.read(0, 0, 256, 256), colorsubsampling="420")
    form = {"tile": (256, 256), "compression": "jpeg", "photometric": "ycbcr"}
    tifffile.imwrite(tmp_path / "gap.tiff", iter([tile, b"", tile]), shape=(256, 768, 3), dtype=np.uint8, **form)
    left, middle, right = np.hsplit(ttt.open_slide(tmp_path / "gap.tiff").read(0, 0, 768, 256), 3)
    assert middle.min() == 255
    assert np.array_equal(left, right)
    assert np.array_equal(left, simplejpeg.decode_jpeg(tile))


def test_a_damaged_tile_is_an_error_and_not_made_up_pixels(tmp_path, nest):
    damage_tile(nest.path, 7, tmp_path / "bad.tiff")
    with pytest.raises(ttt.Error, match=r"bad\.tiff is damaged"):
        ttt.open_slide(tmp_path / "bad.tiff").read(0, 0, 1500, 1500)


@given(st.integers(8, 60), st.integers(1, 70), *[st.integers(-50, 250)] * 2, *[st.integers(1, 200)] * 2)
def test_a_patch_belongs_to_a_region_when_its_centre_does(patch, stride, left, top, width, height):
    grid = Grid.covering(200, 150, patch, stride)
    expected = [
        [x, y, patch, patch]
        for y in range(0, 150 - patch + 1, stride)
        for x in range(0, 200 - patch + 1, stride)
        if left <= x + patch / 2 < left + width and top <= y + patch / 2 < top + height
    ]
    assert grid.boxes(grid.cells_in(ttt.Region.box(left, top, width, height))).tolist() == expected


@given(st.floats(0, 1000), st.floats(0, 700), st.integers(20, 150))
def test_a_click_selects_a_full_square_even_at_the_edge(x, y, stride):
    grid = Grid.covering(1000, 700, 150, stride)
    cells = grid.cells_in(grid.square_around(x, y, 4))
    assert len(cells) == 16
    assert np.clip(grid.cell_at(x, y), 0, (grid.rows - 1, grid.columns - 1)).tolist() in cells.tolist()


def test_polygons_keep_their_holes_and_their_loops():
    ring = ttt.Region.polygon([(0, 0), (9, 0), (9, 9), (0, 9)], holes=[[(3, 3), (6, 3), (6, 6), (3, 6)]])
    assert ring.contains(np.array([1, 4]), np.array([1, 4])).tolist() == [True, False]
    bow = ttt.Region.polygon([(0, 0), (10, 10), (10, 0), (0, 10)])
    assert bow.contains(np.array([1, 9, 5]), np.array([5, 5, 1])).tolist() == [True, True, False]


@pytest.mark.parametrize("points", [[(0, 0), (1, 1)], [(0, 0), (1, 1), (2, 2)], [(0, 0), (1, np.nan), (2, 0)]])
def test_shapes_with_no_area_are_refused(points):
    with pytest.raises(ttt.Error):
        ttt.Region.polygon(points)


def test_a_grid_past_the_limit_is_refused_before_it_is_built():
    with pytest.raises(ttt.Error, match="limit is 20,000,000"):
        Grid.covering(10**6, 10**6, 100, 1).cells_in(None)
