"""Which patches count as tissue, and what a user is told of the others."""

import json

import numpy as np
import pytest
from cohort_support import summary_rows
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from marked_slides import CELL_PX, INKS, MPP, cells_of, film, marked_slide, tissue_cells, tissue_light, upright_stroke
from PIL import Image
from scipy import ndimage
from support import GLASS, damage_tile, feature, write_slide

import napari_ttt as ttt
from napari_ttt.cli import main
from napari_ttt.data.annotated import cut_annotated
from napari_ttt.data.collection import collect
from napari_ttt.data.slide_patches import select_patches
from napari_ttt.sample_data import SAMPLE_SLIDES
from napari_ttt.slides.overview import morphology
from napari_ttt.slides.overview.segmentation import Kind, segment_tissue
from napari_ttt.slides.tissue import TissueMap, find_tissue

# Optical densities in red, green and blue (Ruifrok and Johnston 2001).
HAEMATOXYLIN, EOSIN, DAB = np.array([(0.65, 0.70, 0.29), (0.07, 0.99, 0.11), (0.27, 0.57, 0.78)])
HAEMOGLOBIN = np.array([0.12, 0.80, 0.59])


@pytest.fixture(scope="module")
def tissue(nest):
    return tissue_light(nest)


@pytest.fixture
def kept(tmp_path, lymph_node):
    """The cells that are kept of a slide with this tissue, glass and film."""

    def cells(*layers, **named):
        slide = ttt.open_slide(marked_slide(tmp_path / "slide.tiff", *layers, **named))
        return cells_of(select_patches(slide, lymph_node.config, None, None, True).boxes)

    return cells


@pytest.fixture(scope="module")
def crossed(tmp_path_factory, tissue):
    """A green stroke runs down columns 14 to 19, over the glass and the tissue."""
    path = tmp_path_factory.mktemp("crossed") / "crossed.tiff"
    return marked_slide(path, tissue, over=upright_stroke(INKS["green"], 14, 20))


@pytest.mark.parametrize("ink", INKS)
def test_ink_on_the_glass_is_not_tissue(kept, tissue, ink):
    assert np.array_equal(kept(tissue, over=upright_stroke(INKS[ink], 33, 43)), tissue_cells())


@pytest.mark.parametrize("ink", INKS)
def test_tissue_under_ink_is_left_out_and_the_rest_is_kept(kept, tissue, ink):
    is_kept = kept(tissue, over=upright_stroke(INKS[ink], 14, 20))
    assert not is_kept[:, 14:20].any()
    assert is_kept[13:33, [13, 20]].mean() <= 0.05  # a patch is three cells wide, so a third of these is ink
    assert is_kept[~tissue_cells()].mean() <= 0.001
    assert is_kept[13:33, np.r_[5:11, 23:25]].mean() >= 0.98


@pytest.mark.parametrize(
    "over",
    [
        pytest.param(
            lambda: film((115, 115, 118), lambda draw: draw.line([(1450, 0), (1480, 1600)], 255, 44)), id="edge"
        ),
        pytest.param(lambda: film((30, 30, 34), lambda draw: draw.circle((1220, 800), 260, None, 255, 40)), id="ring"),
        pytest.param(
            lambda: film((90, 90, 95), lambda draw: draw.circle((1200, 1250), 170, None, 255, 14)), id="bubble"
        ),
    ],
)
def test_edges_and_rings_are_not_tissue(kept, tissue, over):
    assert np.array_equal(kept(tissue, over=over()), tissue_cells())


@pytest.mark.parametrize("glass", [GLASS, (255, 255, 255), (160, 160, 162), (236, 228, 208), (210, 222, 244)])
def test_dim_or_tinted_glass_is_not_tissue(kept, tissue, glass):
    assert np.array_equal(kept(tissue, glass), tissue_cells())


def test_uneven_speckled_or_filled_glass_is_not_tissue(kept, tissue):
    y, x = np.mgrid[-1:1:1600j, -1:1:1600j]
    vignette = 1 - 0.11 * ((x + 0.2) ** 2 + y**2)[..., None]
    blotches = 1 + ndimage.zoom(np.random.default_rng(5).normal(0, 0.009, (64, 64, 3)), (25, 25, 1), order=2)
    fill = np.where((x > 0.4)[..., None], 0.93, 1)
    for over in (vignette, blotches, fill):
        assert np.array_equal(kept(tissue, over=over), tissue_cells())


@pytest.mark.parametrize(
    "stains",
    [
        pytest.param((0.25 * HAEMATOXYLIN, 0.25 * EOSIN), id="faded"),
        pytest.param((0.45 * HAEMATOXYLIN, 0.05 * DAB), id="pale IHC"),
        pytest.param((2 * HAEMATOXYLIN, 0.6 * HAEMATOXYLIN + 0.6 * EOSIN), id="as dark as lymphocytes"),
        pytest.param((0.5 * HAEMATOXYLIN + 0.8 * DAB, 1.5 * DAB), id="DAB"),
        pytest.param((1.5 * HAEMOGLOBIN, 2 * HAEMOGLOBIN), id="blood"),
    ],
)
def test_pale_tissue_is_kept_and_dark_tissue_is_not_taken_for_ink(kept, tissue, stains):
    is_kept = kept(restained(tissue, stains), over=upright_stroke(INKS["black"], 33, 43))
    assert is_kept[tissue_cells()].mean() >= 0.98
    assert not is_kept[~tissue_cells()].any()


@pytest.mark.parametrize("ink", ["black", "orange", "purple"])
def test_a_stroke_over_dense_blood_does_not_take_the_blood_with_it(kept, tissue, ink):
    blood = ndimage.gaussian_filter(restained(tissue, (1.5 * HAEMOGLOBIN, 2 * HAEMOGLOBIN)), (3, 3, 0))
    is_kept = kept(blood, over=upright_stroke(INKS[ink], 17, 23))
    assert not is_kept[:, 17:23].any()
    assert is_kept[13:33, 5:14].mean() >= 0.98


def restained(light, stains):
    """`stains` are what haematoxylin and eosin become."""
    amounts = (-np.log(light.clip(min=1 / 255)) @ np.linalg.pinv([HAEMATOXYLIN, EOSIN])).clip(min=0)
    return np.exp(-amounts @ np.array(stains))


@pytest.mark.parametrize("label", ["adipose", "lymphocytes"])
def test_real_fat_and_lymphoid_tissue_are_kept(kept, data, label):
    paths = sorted((data / "kather2016" / label).glob("*.jpg"))[:81]
    tiles = np.array([Image.open(path).resize((76, 76), Image.Resampling.BOX) for path in paths]) / 245
    mosaic = tiles.reshape(9, 9, 76, 76, 3).swapaxes(1, 2).reshape(684, 684, 3)[:640, :640]
    assert kept(mosaic.clip(max=1))[tissue_cells()].mean() >= 0.98


def textured(colour, shape, noise):
    grain = np.random.default_rng(0).normal(0, noise, (*shape, 1))
    return (np.array(colour) + grain).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("glass", [GLASS, (255, 255, 255), (226, 222, 228), (236, 234, 222)])
def test_pale_tissue_is_kept_beside_dark_tissue(glass):
    image = textured(glass, (200, 300), 0.7)
    image[:, :100] = textured((110, 50, 140), (200, 100), 20)
    image[:, 100:200] = textured(np.subtract(glass, (4, 14, 5)), (200, 100), 3)
    mask = segment_tissue(image, mpp=8) == Kind.TISSUE
    assert mask[:, :200].mean() > 0.99
    assert mask[:, 200:].mean() < 0.01


@pytest.mark.parametrize("colour", [(110, 50, 140), (238, 215, 232)])
def test_an_image_with_no_glass_is_all_tissue(colour):
    assert (segment_tissue(textured(colour, (200, 200), 4), mpp=8) == Kind.TISSUE).mean() > 0.99


def test_glass_beside_unscanned_white_or_black_is_not_tissue():
    image = textured((230, 230, 228), (200, 300), 0.7)
    image[:, :150] = 255
    image[:, 250:] = 0
    assert (segment_tissue(image, mpp=8) == Kind.GLASS).all()


@pytest.mark.parametrize("name", SAMPLE_SLIDES)
def test_no_ink_is_found_on_the_clean_samples(name):
    kinds = find_tissue(ttt.open_slide(SAMPLE_SLIDES[name])).kinds
    assert kinds.max() == Kind.TISSUE


@given(arrays(np.uint8, st.tuples(st.integers(1, 40), st.integers(1, 40), st.just(3))), st.floats(0.2, 100))
def test_any_small_picture_gets_a_kind_for_each_pixel(rgb, mpp):
    kinds = segment_tissue(rgb, mpp)
    assert kinds.shape == rgb.shape[:2]
    assert kinds.max() <= Kind.INKED_TISSUE


def test_a_damaged_tile_is_missing_and_not_glass_or_ink(nest, lymph_node, tmp_path):
    damaged = ttt.open_slide(damage_tile(nest.path, 7, tmp_path / "bad.tiff"))
    whole, rest = (select_patches(slide, lymph_node.config, None, None, True) for slide in (nest, damaged))
    assert not (cells_of(whole.boxes // 2) & ~cells_of(rest.boxes // 2)).any()
    assert rest.inked_count == 0


@pytest.mark.slow
def test_ink_changes_neither_the_map_nor_the_verdict(tissue, lymph_node, tmp_path):
    clean = ttt.open_slide(marked_slide(tmp_path / "clean.tiff", tissue))
    inked = ttt.open_slide(marked_slide(tmp_path / "inked.tiff", tissue, over=upright_stroke(INKS["green"], 33, 43)))
    maps = [ttt.predict(slide, lymph_node, precision="fp32") for slide in (clean, inked)]
    np.testing.assert_allclose(maps[1].probabilities, maps[0].probabilities, atol=1e-5)
    assert str(ttt.measure_shift(inked, lymph_node)) == str(ttt.measure_shift(clean, lymph_node))


def test_the_command_counts_the_tissue_under_ink(crossed, tmp_path, caplog):
    assert main(["predict", str(crossed), "--model", "lymph-node", "--out", str(tmp_path)]) == 0
    record = json.loads((tmp_path / "crossed/run.json").read_text())
    (row,) = summary_rows(tmp_path)
    assert int(row["inked_patches"]) == record["inked_patches"] >= 8 * 20
    assert record["patches"] + record["inked_patches"] == pytest.approx(400, rel=0.1)  # its edge is hidden
    assert f"{record['inked_patches']} patches of tissue are left out" in caplog.text


def test_a_region_that_is_all_under_ink_says_so(crossed, lymph_node):
    with pytest.raises(ttt.Error, match="lies under ink"):
        ttt.predict(ttt.open_slide(crossed), lymph_node, box_of_cells(15, 15, 4, 4))


def box_of_cells(*box):
    return ttt.Region.box(*(CELL_PX * each for each in box))


def test_a_drawn_region_overrules_what_was_found_and_the_last_one_wins(crossed, lymph_node):
    slide = ttt.open_slide(crossed)
    edited = slide.keeping(box_of_cells(10, 20, 20, 5)).leaving_out(box_of_cells(5, 22, 7, 11))
    found, corrected = (cells_of(ttt.predict(each, lymph_node).boxes) for each in (slide, edited))
    found[20:25, 10:30] = True
    found[22:33, 5:12] = False
    assert np.array_equal(corrected, found)
    assert slide.tissue_edits == ()
    with pytest.raises(ttt.Error, match="with a region"):
        slide.keeping((0, 0, 10, 10))


@pytest.mark.slow
def test_the_report_shows_what_was_left_out(crossed, tissue, tmp_path):
    clean = marked_slide(tmp_path / "clean.tiff", tissue)
    small = ["--stride", "96", "--region", "160", "416", "250", "250"]
    assert main(["report", str(crossed), str(clean), "--model", "lymph-node", *small, "--out", str(tmp_path)]) == 0
    pages = [(tmp_path / name / "report.html").read_text(encoding="utf-8") for name in ("crossed", "clean")]
    assert ["which were left out" in page for page in pages] == [True, False]


@given(arrays(np.uint8, (12, 15), elements=st.integers(0, 3)), st.integers(1, 3), st.integers(0, 2))
def test_patches_are_judged_as_by_counting_their_pixels(kinds, labelled, margin):
    corners = np.argwhere(np.ones((12 - labelled - 2 * margin, 15 - labelled - 2 * margin)))[:, ::-1] + margin
    sides = (np.full(2, 10 * side) for side in (labelled, labelled + 2 * margin))
    judged = TissueMap(kinds, np.full(2, 10.0)).judge(10 * (corners + labelled / 2), *sides)
    for (x, y), kind in zip(corners, judged, strict=True):
        middle = kinds[y : y + labelled, x : x + labelled]
        patch = kinds[y - margin : y + labelled + margin, x - margin : x + labelled + margin]
        has_tissue = np.isin(middle, (1, 3)).mean() >= 0.25
        has_ink = np.isin(patch, (2, 3)).mean() >= 0.15
        assert kind == has_tissue + 2 * has_ink


@given(arrays(np.uint8, st.tuples(st.integers(1, 20), st.integers(1, 20))), st.integers(0, 9))
def test_neighbourhoods_are_scipys(image, radius):
    side = 2 * radius + 1
    assert np.array_equal(morphology.dilated(image, radius), ndimage.maximum_filter(image, side, mode="nearest"))
    assert np.array_equal(morphology.eroded(image, radius), ndimage.minimum_filter(image, side, mode="nearest"))
    means = ndimage.uniform_filter(image.astype(float), 3, mode="nearest")
    np.testing.assert_allclose(morphology.local_mean(image), means, atol=1e-3)


@given(arrays(bool, (14, 14)), st.integers(1, 6))
def test_small_enclosed_parts_are_those_that_a_loop_finds(mask, limit):
    parts, count = ndimage.label(mask)
    expected = np.zeros_like(mask)
    for part in (parts == number for number in range(1, count + 1)):
        if part.sum() < limit and part.sum() == part[1:-1, 1:-1].sum():
            expected |= part
    assert np.array_equal(morphology.small_enclosed_parts(mask, limit), expected)


def test_a_slide_over_twice_as_coarse_as_the_model_is_refused_unless_insisted_on(nest, lymph_node, tmp_path, capsys):
    path = write_slide(tmp_path / "coarse.tiff", nest.read(300, 300, 300, 300), mpp=2.5)
    assert len(ttt.predict(ttt.open_slide(path, 2 * MPP), lymph_node).boxes) > 0
    for call in (ttt.predict, ttt.adapt, ttt.measure_shift):
        with pytest.raises(ttt.Error, match=r"2\.5 µm/px, over twice as coarse as the model's 0\.97"):
            call(ttt.open_slide(path), lymph_node)
    insisted = ttt.predict(ttt.open_slide(path, allow_coarse=True), lymph_node)
    command = ["predict", str(path), "--model", "lymph-node", "--out", str(tmp_path)]
    assert main(command) == 1
    assert "--allow-coarse" in capsys.readouterr().err
    assert main([*command, "--allow-coarse"]) == 0
    assert summary_rows(tmp_path)[0]["patches"] == str(len(insisted.boxes))


@pytest.mark.parametrize("stride", [10**9, 10**30])
def test_a_stride_wider_than_the_slide_is_refused(nest, lymph_node, stride):
    with pytest.raises(ttt.Error, match="wider than the slide"):
        ttt.predict(nest, lymph_node, stride=stride)


def test_every_use_of_an_inked_slide_tells_of_the_ink(crossed, lymph_node, tmp_path, caplog):
    slide, region = ttt.open_slide(crossed), box_of_cells(9, 15, 8, 2)
    shapes = [feature("a", 160, 416, 320), feature("b", 480, 736, 320)]
    (tmp_path / "crossed.geojson").write_text(json.dumps(shapes))
    drawn = [(slide, ttt.read_annotations(tmp_path / "crossed.geojson", slide))]
    command = [str(crossed), "--model", "lymph-node", "--stride", "96", "--out"]
    uses = [
        lambda: ttt.measure_shift(slide, lymph_node, region),
        lambda: ttt.ablate_context(slide, lymph_node, region),
        lambda: collect(slide, lymph_node.config),
        lambda: cut_annotated(drawn, lymph_node.config, {}),
        lambda: main(["shift", *command, str(tmp_path / "shift")]),
        lambda: main(["adapt", *command, str(tmp_path / "adapted"), "--method", "reinhard"]),
    ]
    for use in uses:
        caplog.clear()
        use()
        assert caplog.text.count("under ink") == 1
