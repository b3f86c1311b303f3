import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from scipy.stats import wasserstein_distance
from support import plain_activations, plain_patches, write_patches, write_slide

import napari_ttt as ttt
from napari_ttt.cli import main
from napari_ttt.data.labelled import Dataset
from napari_ttt.data.patches import JoinedPatches, LoadedPatches
from napari_ttt.models.network import Network
from napari_ttt.models.reference import FeatureSample, Reference
from napari_ttt.models.storage import write_model_folder
from napari_ttt.sample_data import BUNDLED_MODELS, SAMPLE_SLIDES
from napari_ttt.shift.calibration import leave_one_out_margin
from napari_ttt.shift.dsm import wasserstein_per_filter
from napari_ttt.shift.measure import compare

REGION = ttt.Region.box(300, 800, 496, 496)


@pytest.fixture(scope="module")
def prostate():
    return ttt.open_slide(SAMPLE_SLIDES["prostate"])


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(BUNDLED_MODELS["lymph-node"], tmp_path / "mine")


def scipys_dsm(source, target):
    return np.mean([wasserstein_distance(*pair) for pair in zip(source.T, target.T, strict=True)])


@given(st.integers(1, 200), st.integers(1, 200), st.integers(0, 100))
def test_distances_equal_scipys(m, n, seed):
    random = np.random.default_rng(seed)
    source, target = random.normal(size=(m, 4)).clip(min=0), random.integers(3, size=(n, 4)).astype(float)
    expected = [wasserstein_distance(source[:, k], target[:, k]) for k in range(4)]
    np.testing.assert_allclose(wasserstein_per_filter(source, target), expected, atol=1e-12)


@pytest.mark.parametrize("layer", ["act1", "layer3"])
def test_the_score_is_the_papers_dsm(nest, lymph_node, layer):
    shift = ttt.measure_shift(nest, lymph_node, REGION, layer=layer)
    pixels = plain_patches(nest, lymph_node, ttt.predict(nest, lymph_node, REGION).boxes)
    means = plain_activations(lymph_node, pixels, layer).mean((2, 3))
    assert shift.score == pytest.approx(scipys_dsm(lymph_node.profile.features[layer], means), rel=0.02)


@pytest.mark.parametrize("layer", ["layer2.0.conv1", "layer1.1.bn2"])
def test_any_inner_layer_against_a_region_of_another_slide(nest, prostate, lymph_node, layer):
    options = {"stride": 96, "precision": "fp32"}
    shift = ttt.measure_shift(nest, lymph_node, REGION, reference=(prostate, REGION), layer=layer, **options)
    means = [
        plain_activations(lymph_node, plain_patches(slide, lymph_node, boxes), layer).mean((2, 3))
        for slide in (prostate, nest)
        for boxes in [ttt.predict(slide, lymph_node, REGION, **options).boxes]
    ]
    assert shift.score == pytest.approx(scipys_dsm(*means), rel=0.005)


def test_a_folder_of_a_regions_patches_is_that_region(nest, prostate, lymph_node, tmp_path):
    boxes = ttt.predict(prostate, lymph_node, REGION, stride=96).boxes
    patches = write_patches(tmp_path / "patches", plain_patches(prostate, lymph_node, boxes))
    from_folder, from_region = (
        ttt.measure_shift(nest, lymph_node, REGION, reference=each, stride=96) for each in (patches, (prostate, REGION))
    )
    assert from_folder.score == pytest.approx(from_region.score, rel=0.01)
    assert from_folder.reference.name == "patches"


def test_the_features_come_from_one_pass(nest, lymph_node, monkeypatch):
    ttt.predict(nest, lymph_node, REGION, precision="fp32")
    batches, encode = [], Network.encode
    monkeypatch.setattr(Network, "encode", lambda self, pixels: batches.append(len(pixels)) or encode(self, pixels))
    assert list(ttt.measure_shift(nest, lymph_node, REGION, precision="fp32").score_by_layer)[-1] == "layer3"
    assert sum(batches) == 64


def made_up(labels, seed, offset=0.0):
    values = np.random.default_rng(seed).normal(size=(len(labels), 32)) + 2 * labels[:, None] + offset
    return dict.fromkeys(("act1", "layer1"), values), 3 * labels, len(labels)


def test_one_class_is_no_shift_but_an_offset_is(tiny):
    source = Reference(*made_up(np.repeat([0, 1], 500), 0), slides=np.zeros(1000))
    ones = np.ones(32, int)
    plain, moved = (compare(FeatureSample(*made_up(ones, 1, offset)), source, tiny) for offset in (0, 3))
    assert (plain.verdict, moved.verdict) == ("none", "strong")
    assert plain.score > 0.9
    assert plain.adjusted_score < 0.05 < 3 < moved.adjusted_score
    assert np.mean(plain.null_distribution > 1) <= 0.05


def test_a_small_reference_raises_few_false_alarms(tiny):
    def verdict(seed):
        reference = Reference(*made_up(np.zeros(8, int), seed), slides=np.zeros(8))
        return compare(FeatureSample(*made_up(np.zeros(64, int), 100 + seed)), reference, tiny).verdict

    assert [verdict(seed) for seed in range(20)].count("none") >= 19


def test_the_margin_grows_where_places_differ():
    places, random = np.repeat(np.arange(12), 20), np.random.default_rng(0)
    noise, offsets = random.normal(size=(240, 16)), random.normal(size=(12, 16))[places]
    alike, unlike = (
        leave_one_out_margin(
            FeatureSample({"stem": noise + size * offsets}, np.zeros(240, int), 240), np.zeros(240), places
        )
        for size in (0, 1)
    )
    assert alike < 1.1 < 1.3 < unlike


def test_the_sample_is_shifted_for_the_models_and_not_from_itself(nest, prostate, lymph_node):
    assert ttt.measure_shift(nest, lymph_node, REGION).verdict == "strong"
    same = ttt.measure_shift(nest, lymph_node, reference=nest, stride=96)
    assert (same.score, same.verdict) == (0, "none")
    assert ttt.measure_shift(nest, lymph_node, reference=prostate, stride=96).verdict == "strong"


def test_overlapping_patches_count_for_their_area(nest, lymph_node):
    shift = ttt.measure_shift(nest, lymph_node, ttt.Region.box(600, 600, 186, 186), stride=8)
    assert len(shift.features) > 100
    assert shift.verdict == "too-few-patches"


def test_the_shift_map_finds_a_pen_mark_and_blur(nest, lymph_node, tmp_path):
    pixels = nest.read(0, 0, 1488, 1488)
    pixels[:372, :372] = pixels[:372, :372] * (0.15, 0.55, 0.35)
    pixels[-372:, -372:] = ndimage.gaussian_filter(pixels[-372:, -372:], (4, 4, 0))
    found = ttt.map_shift(
        ttt.open_slide(write_slide(tmp_path / "a.tiff", pixels)), lymph_node, reference=nest, stride=96
    )
    is_faulty = (found.boxes[:, :2] < 372).all(1) | (found.boxes[:, :2] >= 1116).all(1)
    assert found.values[is_faulty].min() > 1 > np.quantile(found.values[~is_faulty], 0.95)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=4), st.integers(1, 60))
def test_samples_of_several_slides_are_even_and_read_in_order(sizes, count):
    numbers = torch.arange(sum(sizes), dtype=torch.uint8).view(-1, 1, 1, 1)
    slides = np.repeat(range(len(sizes)), sizes)
    sample = Dataset.unlabelled("", JoinedPatches.of([*map(LoadedPatches, numbers.split(sizes))]), 1, slides).sample(
        count
    )
    order = np.random.default_rng(0).permutation(len(sample.slides))
    read = sample.patches.read(order, torch.device("cpu")).flatten().numpy()
    assert len(set(read)) == min(count, sum(sizes))
    assert np.array_equal(slides[read], sample.slides[order])
    taken = np.bincount(sample.slides, minlength=len(sizes))
    assert np.all((taken == sizes) | (taken >= taken.max() - 1))


def test_what_is_lacking_is_named(nest, lymph_node, tmp_path):
    (tmp_path / "empty").mkdir()
    small = write_patches(tmp_path / "small", torch.zeros(4, 3, 50, 50, dtype=torch.uint8))
    for model, region, keywords, message in [
        (replace(lymph_node, profile=None), REGION, {}, "needs a profile.*napari-ttt profile"),
        (lymph_node, REGION, {"layer": "layer9"}, "no layer 'layer9': choose from act1, layer1"),
        (lymph_node, REGION, {"layer": "conv1"}, "holds act1, layer1.*--layers conv1"),
        (lymph_node, ttt.Region.box(-500, 0, 10, 10), {}, "holds no patch centre"),
        (lymph_node, REGION, {"reference": tmp_path / "empty"}, "holds no images"),
        (lymph_node, REGION, {"reference": small}, "50 px and the model takes 96 px"),
        (lymph_node, REGION, {"reference": REGION}, "A Region is no tissue"),
    ]:
        with pytest.raises(ttt.Error, match=message):
            ttt.measure_shift(nest, model, region, **keywords)


def test_the_profile_of_a_model_of_the_same_shape_is_refused(folder, tmp_path):
    retrained = ttt.load_model(folder)
    retrained.network.encoder.bn1.bias.add_(0.1)
    write_model_folder(retrained, tmp_path / "other", "")
    shutil.copy(tmp_path / "other/profile.safetensors", folder)
    with pytest.raises(ttt.Error, match="not this model's profile"):
        ttt.load_model(folder)


def test_one_flipped_bit_in_a_profile_is_noticed(folder):
    data = bytearray((folder / "profile.safetensors").read_bytes())
    data[len(data) // 2] ^= 1
    (folder / "profile.safetensors").write_bytes(data)
    with pytest.raises(ttt.Error, match=r"profile\.safetensors is damaged"):
        ttt.load_model(folder)


@pytest.mark.slow
def test_a_profile_from_an_unlabelled_slide_makes_it_the_source(nest, prostate, lymph_node, tmp_path):
    arguments = [
        "profile",
        str(nest.path),
        "--model",
        "lymph-node",
        "--layers",
        "conv1",
        "--out",
        str(tmp_path / "new"),
    ]
    assert main(arguments) == 0
    model = ttt.load_model(tmp_path / "new")
    assert model.fingerprint == lymph_node.fingerprint
    assert ttt.measure_shift(nest, model, layer="conv1", stride=96).score == pytest.approx(0, abs=0.002)
    assert ttt.measure_likelihood(nest, model, stride=96).score == pytest.approx(0, abs=1e-5)
    assert ttt.measure_shift(prostate, model, stride=96).verdict == "strong"
    assert ttt.adapt(nest, model).report.declined
    assert not ttt.adapt(prostate, model).report.declined


def test_a_profile_takes_labels_where_there_are_any(nest, lymph_node, tmp_path, capsys):
    prediction = ttt.predict(nest, lymph_node, stride=200)
    pixels = plain_patches(nest, lymph_node, prediction.boxes)
    write_patches(tmp_path / "data/Normal", pixels[:6])
    write_patches(tmp_path / "data/tumour", pixels[6:])
    command = ["profile", str(tmp_path / "data"), "--model", "lymph-node", "--out"]
    assert main([*command, str(tmp_path / "a")]) == main([*command, str(tmp_path / "b"), "--no-labels"]) == 0
    labelled, predicted = (ttt.load_model(tmp_path / name).profile.labels for name in "ab")
    assert labelled.tolist() == [0] * 6 + [1] * (len(pixels) - 6)
    assert predicted.sum() == prediction.labels.sum()


def test_the_command_ranks_slides_across_runs(nest, tmp_path):
    tissue = nest.read(0, 0, 1200, 1200)
    gammas = {"=same": 1, "pale": 0.75, "paler": 0.4}
    slides = [
        write_slide(tmp_path / f"{name}.tiff", (255 * (tissue / 255) ** g).astype("u1")) for name, g in gammas.items()
    ]
    options = ["--model", "lymph-node", "--stride", "96", "--reference", str(slides[0]), "--out", str(tmp_path / "out")]
    assert main(["shift", *map(str, slides[:2]), *options]) == main(["shift", str(slides[2]), "--map", *options]) == 0
    with (tmp_path / "out/shift-ranking.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["rank"], row["slide"]) for row in rows] == [
        ("1", "paler.tiff"),
        ("2", "pale.tiff"),
        ("3", "'=same.tiff"),
    ]
    assert (rows[0]["verdict"], rows[2]["verdict"], rows[2]["pixelcnn_distance"]) == ("strong", "none", "0")
    assert float(rows[0]["dsm"]) == pytest.approx(
        json.loads((tmp_path / "out/paler/shift.json").read_text())["dsm"], 1e-5
    )
    assert Image.open(tmp_path / "out/shift-ranking.png").width > 500
    assert np.median(np.loadtxt(tmp_path / "out/paler/shift-map.csv", delimiter=",", skiprows=1)[:, 4]) > 1
