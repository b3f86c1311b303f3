import itertools

import numpy as np
import pytest
import simplejpeg
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import napari_ttt as ttt
from napari_ttt.slides.readers.jpeg_tiles import JpegTiles
from napari_ttt.viewer.pyramid import LevelArray
from napari_ttt.viewer.reader import get_reader

INDICES = st.one_of(st.integers(-750, 749), st.slices(750))


@given(INDICES, INDICES)
def test_a_level_indexes_like_an_array(nest, rows, columns):
    level, whole = LevelArray(nest, 1), nest.read(0, 0, 750, 750, level=1)
    for key in ((rows, columns), rows, (rows, ..., 1), (..., columns, slice(None))):
        assert np.array_equal(level[key], whole[key])


def test_plain_tiffs_are_left_to_other_readers_and_broken_slides_are_named(tmp_path):
    tifffile.imwrite(tmp_path / "cells.tif", np.zeros((8, 8), np.uint16))
    assert get_reader(str(tmp_path / "cells.tif")) is None
    (tmp_path / "notes.svs").write_text("hello")
    with pytest.raises(ttt.Error, match=r"notes\.svs is not a slide"):
        get_reader(str(tmp_path / "notes.svs"))(str(tmp_path / "notes.svs"))


def test_a_ten_gigapixel_slide_reads_only_what_is_in_view(make_napari_viewer, tmp_path, monkeypatch, qtbot):
    tile = simplejpeg.encode_jpeg(np.full((512, 512, 3), (200, 100, 150), np.uint8), colorsubsampling="420")
    with tifffile.TiffWriter(tmp_path / "huge.svs") as tiff:
        for side in (100_000, 25_000, 6250):
            tiles = itertools.repeat(tile, (-(-side // 512)) ** 2)
            form = {"tile": (512, 512), "compression": "jpeg", "photometric": "ycbcr", "metadata": None}
            tiff.write(tiles, shape=(side, side, 3), dtype=np.uint8, description="Aperio\n|MPP = 0.25", **form)
    decoded, decode = [], JpegTiles._decode
    monkeypatch.setattr(JpegTiles, "_decode", lambda self, *where: decoded.append(where) or decode(self, *where))
    viewer = make_napari_viewer(show=True)
    (layer,) = viewer.open(tmp_path / "huge.svs", plugin="napari-ttt")
    assert (layer.level_shapes[0].tolist(), layer.scale.tolist()) == ([100_000, 100_000], [0.25, 0.25])
    assert [str(unit) for unit in layer.units] == ["micrometer"] * 2
    assert viewer.canvas.overlays.scale_bar.visible
    viewer.scene.camera.center, viewer.scene.camera.zoom = (24_000, 24_000), 4
    qtbot.waitUntil(lambda: layer.data_level == 0)
    picture = viewer.screenshot(canvas_only=True, flash=False)
    np.testing.assert_allclose(picture[100, 100, :3], (200, 100, 150), atol=2)
    assert len(decoded) < 1000  # of 41,000
    with pytest.raises(ttt.Error, match="too large to load whole"):
        np.asarray(layer.data[0])
