import csv
import json
import shutil

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import feature, is_dark, normalise, write_slide

import napari_ttt as ttt
from napari_ttt.adaptation.methods.reinhard import Reinhard
from napari_ttt.cli import main
from napari_ttt.data.masked import UNLABELLED, read_masked
from napari_ttt.data.shape import PatchShape
from napari_ttt.data.slide_patches import grid_for
from napari_ttt.metrics import weighted_metrics
from napari_ttt.slides.annotations.shapes import Annotations, Shape
from napari_ttt.slides.grid import Grid
from napari_ttt.slides.masks import name_values, pair_with_masks
from napari_ttt.tasks.augment import AUGMENTATIONS

REGION = ttt.Region.box(600, 600, 192, 192)
CPU = torch.device("cpu")


def test_the_map_is_that_of_one_pass_over_the_whole_picture(nest, unet):
    """So it has no seams, and each cell is in its place."""
    found, network = ttt.predict(nest, unet, REGION, device="cpu"), unet.network
    images = normalise(unet, torch.from_numpy(nest.read(480, 480, 448, 448)).permute(2, 0, 1))[None]
    whole = network.classifier(network.encoder(images)[0].permute(1, 2, 0)).softmax(2).numpy()
    expected = [whole[y - 480 :][:height, x - 480 :][:, :width].mean((0, 1)) for x, y, width, height in found.boxes]
    assert len(found.boxes) == 16 * 16**2 and found.boxes[0, 2] == 3
    assert np.abs(found.probabilities - expected).max() < 0.02 < found.probabilities[:, 0].std()
    assert found.areas_mm2.sum() == pytest.approx((192 * 0.5 / 1000) ** 2)


def test_it_learnt_its_masks_and_its_card_has_the_f1(nest, unet, unet_folder):
    found, truth = ttt.predict(nest, unet, REGION), is_dark(nest.read(0, 0, 1000, 1000))
    assert unet.classes == ["other", "dark"]
    assert np.mean(truth[found.boxes[:, 1] + 1, found.boxes[:, 0] + 1] == found.labels) > 0.85
    assert json.loads((unet_folder / "training.json").read_text())["scores"]["test slides"]["mean_f1"] > 0.75
    assert "F1: dark" in (unet_folder / "README.md").read_text()


@given(st.integers(33, 300), st.integers(0, 40), st.sampled_from([2, 8, 32]))
def test_painted_cells_tile_their_patches_middles(stride, margin, most):
    grid = Grid.covering(2000, 1500, stride + margin, stride).split_up_to(most)
    cells = grid.painted_cells(np.array([[1, 2], [1, 3]]))
    boxes = grid.painted.boxes(cells)
    covered = shapely.union_all(shapely.box(*boxes[:, :2].T, *(boxes[:, :2] + boxes[:, 2:]).T))
    assert covered.area == boxes[:, 2:].prod(1).sum() == 2 * stride**2
    assert covered.bounds[:2] == (2 * stride + margin // 2, stride + margin // 2)
    assert np.array_equal(grid.painted.cells_of(boxes), cells)


def test_a_huge_slides_map_stays_small(unet):
    huge = ttt.open_slide(np.broadcast_to(np.uint8(0), (40_000, 40_000, 3)), mpp=0.5)
    painted = grid_for(huge, unet.config, None).painted
    assert painted.rows > 40_000 / 48 and painted.rows * painted.columns <= 4_000_000


@pytest.mark.parametrize("method", ["adabn", "tent", "reinhard"])
def test_methods_shift_and_context_work_on_it(nest, unet, method, tmp_path):
    adapted = ttt.adapt(nest, unet, REGION, method)
    ttt.save_model(adapted, tmp_path / "saved")
    before, after, again = (
        ttt.predict(nest, each, REGION) for each in (unet, adapted, ttt.load_model(tmp_path / "saved"))
    )
    assert np.any(before.labels != after.labels) and np.array_equal(after.probabilities, again.probabilities)
    assert ttt.measure_shift(nest, adapted, REGION).features.shape == (16, 64)
    sweep = ttt.ablate_context(nest, adapted, ttt.Region.box(600, 600, 48, 48))
    np.testing.assert_allclose(sweep.probabilities[0], after.by_patch[:1], atol=1e-4)


@pytest.mark.slow
def test_auto_repairs_a_pale_slide(nest, unet):
    pixels = nest.read(300, 0, 700, 700)
    pale = ttt.open_slide((255 * (pixels / 255) ** 0.6).astype(np.uint8), mpp=0.5)
    expected = ttt.predict(ttt.open_slide(pixels, mpp=0.5), unet, tissue_only=False).labels
    before, after = (ttt.predict(pale, each, tissue_only=False).labels for each in (unet, ttt.adapt(pale, unet)))
    assert np.mean(after == expected) > np.mean(before == expected) + 0.05


@pytest.mark.parametrize(("method", "message"), [("memo", "segmenter"), ("ttt-simclr", "needs a SimCLR head")])
def test_a_method_that_cannot_apply_says_why(nest, unet, method, message):
    with pytest.raises(ttt.Error, match=message):
        ttt.adapt(nest, unet, REGION, method)


@pytest.mark.slow
def test_its_results_are_written_by_cell_and_reopen(nest, unet, unet_folder, tmp_path):
    slide, place = ttt.open_slide(nest.path, 0.43), ["--region", "600", "600", "100", "100", "--mpp", "0.43"]
    options = [str(nest.path), "--model", str(unet_folder), *place, "--out", str(tmp_path)]
    assert main(["predict", *options, "--geojson"]) == main(["report", *options]) == 0
    expected = ttt.predict(slide, unet, ttt.Region.box(600, 600, 100, 100))
    (region,) = ttt.load_results(tmp_path, slide, unet).regions
    assert np.array_equal(region.before.boxes, expected.boxes)
    np.testing.assert_allclose(region.before.probabilities, expected.probabilities, atol=1e-5)
    tiles = shapely.from_geojson((tmp_path / "hgsc-nest/predictions.geojson").read_text())
    assert tiles.area * 0.43**2 / 1e6 == pytest.approx(expected.areas_mm2.sum())


def test_evaluate_reports_f1(masked, unet_folder, tmp_path, capsys):
    options = ["--methods", "adabn", "--sizes", "8", "--repeats", "2", "--slides", "b", "--out", str(tmp_path / "out")]
    assert main(["evaluate", str(masked), "--model", str(unet_folder), *options]) == 0
    with (tmp_path / "out/f1.csv").open() as file:
        rows = {row["method"]: float(row["f1_dark"]) for row in csv.DictReader(file)}
    found = ttt.predict(ttt.open_slide(masked / "b.png", mpp=0.5), ttt.load_model(unet_folder), tissue_only=False)
    mask = np.asarray(Image.open(masked / "b_dark.png"))
    truth = np.array([mask[y : y + height, x : x + width].mean() for x, y, width, height in found.boxes])
    expected = 2 * truth @ found.labels / (truth.sum() + found.labels.sum())
    assert rows["unadapted"] == pytest.approx(expected, abs=0.015) and rows["adabn"] != rows["unadapted"]
    assert f"dark {rows['adabn']:.3f}" in capsys.readouterr().out
    leaking = ["--segment", "--mpp", "0.5", "--test", str(masked / "b.png"), "--out", str(tmp_path / "m")]
    assert main(["train", str(masked), *leaking]) == 1
    assert "among both" in capsys.readouterr().err


def test_a_method_that_cannot_run_has_no_score(masked, unet, tmp_path):
    names = {1: "dark", 0: "other"}
    result = ttt.evaluate(masked, unet, tmp_path / "out", methods="memo", sizes=8, repeats=2, slides="b", classes=names)
    with (tmp_path / "out/f1.csv").open() as file:
        unadapted, memo = csv.DictReader(file)
    assert float(unadapted["f1_dark"]) > 0.7 and unadapted["note"] == ""
    assert memo["f1_dark"] == "" and "could not run on 1 of 1 slides: memo asks" in memo["note"]
    with (tmp_path / "out/cells.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert rows
    for row in rows:
        assert row["accuracy_before"] and not row["accuracy_after"] and not row["accuracy_gain"]
        assert (row["failed"], row["declined"]) == (row["regions"], "0") and "memo asks" in row["note"]
    assert np.isnan(result.f1["memo"]["dark"]) and result.gains == {"memo": {}}
    assert "F1, memo: could not run" in result.summary and "+0.0" not in result.summary


def test_a_slide_on_which_a_method_fails_counts_unadapted_with_a_note(masked, unet, monkeypatch):
    run = Reinhard.run

    def failing_on_a(self, target):
        (source,) = target.sources
        if source.parts[source.owners[0]].slide.name == "a.png":
            raise ttt.Error("No stain.")
        return run(self, target)

    monkeypatch.setattr(Reinhard, "run", failing_on_a)
    result = ttt.evaluate(masked, unet, methods="reinhard", sizes=1000)
    assert 0 < result.f1["reinhard"]["dark"] != result.f1["unadapted"]["dark"]
    assert "could not run on 1 of 2 slides, which count unadapted: No stain." in result.summary


def test_f1_is_the_formula_for_patches_and_for_areas():
    labels, predicted = np.array([1, 1, 1, 0, 0]), np.array([1, 1, 0, 1, 0])
    confusions = np.eye(2)[labels, :, None] * np.eye(2)[predicted, None]
    for outputs in (np.eye(2)[predicted], confusions):
        found = weighted_metrics(np.ones((1, 5)), labels, outputs, np.zeros(5, bool))
        assert [found[name][0] for name in ("f1", "accuracy", "specificity")] == pytest.approx([4 / 6, 3 / 5, 1 / 2])


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_a_mask_moves_with_its_image(name):
    mask = torch.zeros(6, 1, 48, 48)
    mask[..., :20, 10:] = 7
    moved = AUGMENTATIONS[name](torch.cat([(30 + 28 * mask).expand(6, 3, 48, 48), mask], 1), np.random.default_rng(0))
    grey = moved[:, :3].mean(1)
    is_bright = grey > (grey.amax((1, 2), True) + grey.amin((1, 2), True)) / 2
    assert set(moved[:, 3].unique().tolist()) == {0, 7} and (is_bright == (moved[:, 3] == 7)).float().mean() > 0.97


def test_annotations_paint_pixels_by_the_rule_for_patches():
    ring = shapely.Point(50, 50).buffer(40).difference(shapely.Point(45, 50).buffer(11))
    drawn = Annotations(
        "", [Shape(shapely.box(60, 20, 80, 70), "b"), Shape(ring, "a"), Shape(shapely.box(0, 0, 30, 99), "?")], 0, 0
    )
    x, y, classes = np.arange(0.3, 100, 1.7), np.arange(0.6, 90, 2.3), (["a", "b", "c"], {"*": "c"})
    points = np.stack([*np.meshgrid(x, y), *np.zeros((2, len(y), len(x)))], -1).reshape(-1, 4)
    painted = drawn.painter(*classes)(x, y)
    assert np.array_equal(painted.ravel(), drawn.labels(points, *classes)) and set(painted.flat) == {-1, 0, 1, 2}


@pytest.mark.usefixtures("without_curves")
def test_annotated_slides_train_one(nest, tmp_path):
    slide = write_slide(tmp_path / "a.tiff", nest.read(300, 300, 400, 400))
    (tmp_path / "a.geojson").write_text(json.dumps(feature("nest", 100, 100, 150)))
    small = ["--patch-px", "64", "--stages", "1", "--weights", "random", "--steps", "2", "--task", "simclr"]
    drawn = ["--annotations", str(tmp_path / "a.geojson"), "--class-map", "*=rest"]
    assert main(["train", str(slide), "--segment", "--mpp", "0.5", *small, *drawn, "--out", str(tmp_path / "m")]) == 0
    model = ttt.load_model(tmp_path / "m")
    assert model.classes == ["nest", "rest"] and ttt.adapt(nest, model, REGION, "ttt-simclr").report.losses


def test_masks_as_people_save_them_give_the_same_classes(masked, tmp_path):
    def read(source, names=None, masks=None):
        pairs = pair_with_masks([source], masks)
        data = read_masked(pairs, 0.5, PatchShape(64, 64, 0.5), 64, name_values(pairs, names))
        return data.masks.read(np.arange(len(data)), CPU).numpy()

    expected = read(masked)
    assert np.array_equal(expected[0, 0], np.asarray(Image.open(masked / "a_dark.png"))[:64, :64])
    for folder in ("Images", "Masks"):
        (tmp_path / folder).mkdir()
    for name in "ab":
        shutil.copy(masked / f"{name}.png", tmp_path / "Images")
        is_set = np.asarray(Image.open(masked / f"{name}_dark.png"))
        Image.fromarray(np.array([(0, 0, 90), (200, 0, 0)], np.uint8)[is_set * 1]).save(
            tmp_path / f"Masks/{name.upper()}.TIF"
        )
    assert np.array_equal(read(tmp_path), expected) and np.array_equal(read(tmp_path / "Images"), expected)
    assert set(np.unique(read(tmp_path, ["-", "dark"]))) == {0, UNLABELLED}
    with pytest.raises(ttt.Error, match="values 90, 13107200: name each"):
        read(tmp_path, list("xyz"))
    for picture, message in (
        (Image.open(masked / "a.png"), "one value a class"),
        (Image.new("RGB", (9, 9), (0, 0, 90)), "not the size"),
    ):
        picture.save(tmp_path / "Masks/A.TIF")
        with pytest.raises(ttt.Error, match=message):
            read(tmp_path)
    (tmp_path / "Masks/A.TIF").unlink()
    with pytest.raises(ttt.Error, match=r"a\.png has no masks"):
        read(tmp_path)
