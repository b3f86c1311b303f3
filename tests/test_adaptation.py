"""What every method promises, and `auto`."""

import copy
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import (
    assert_parity,
    plain_activations,
    plain_patches,
    plain_probabilities,
    same_weights,
    tiny_model,
    write_slide,
)
from torch import nn

import napari_ttt as ttt
from napari_ttt.adaptation.api import apply_method, configure
from napari_ttt.adaptation.method import Target
from napari_ttt.adaptation.methods import METHODS, auto
from napari_ttt.cli import main
from napari_ttt.data.labelled import read_labelled
from napari_ttt.data.patches import FilePatches, LoadedPatches
from napari_ttt.data.reading import load_pixels
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.network import Network
from napari_ttt.models.reference import Reference
from napari_ttt.models.storage import write_model_folder
from napari_ttt.progress import silent
from napari_ttt.sample_data import SAMPLE_SLIDES
from napari_ttt.tasks.shifts import blur, noise

A, B = ttt.Region.box(300, 900, 124, 124), ttt.Region.box(900, 500, 186, 124)
QUICK = {"memo": {"views": 4, "step_size": 0.01}, "ttt++": {"steps": 2}}


def model_for(method):
    model = ttt.load_model("lymph-node")
    if method != "ttt-rsp":
        return model
    torch.manual_seed(0)
    model.network.add_head("rsp")
    model.network.requires_grad_(False)
    return replace(model, config=model.config.model_copy(update={"secondary_task": "rsp"}))


def adapt(slide, model, region, method):
    return ttt.adapt(slide, model, region, method, **QUICK.get(method, {}))


@pytest.mark.parametrize(
    "method", [pytest.param(name, marks=[pytest.mark.slow] if name == "auto" else []) for name in METHODS]
)
def test_a_then_b_is_b_alone_and_the_result_saves_whole(nest, method, tmp_path, tinter, monkeypatch):
    monkeypatch.setitem(QUICK, "cyclegan", {"translator": tinter})
    used, fresh = model_for(method), model_for(method)
    untouched = copy.deepcopy(used.network)
    ttt.predict(nest, adapt(ttt.open_slide(SAMPLE_SLIDES["prostate"]), used, A, method), A)
    torch.manual_seed(123)
    after_a, alone = adapt(nest, used, B, method), adapt(nest, fresh, B, method)
    expected = ttt.predict(nest, alone, B).probabilities
    assert np.array_equal(ttt.predict(nest, after_a, B).probabilities, expected)
    assert not np.array_equal(ttt.predict(nest, fresh, B).probabilities, expected)
    assert same_weights(used.network, untouched)
    write_model_folder(alone, tmp_path / "saved", "")
    assert np.array_equal(ttt.predict(nest, ttt.load_model(tmp_path / "saved"), B).probabilities, expected)
    assert ttt.load_model(tmp_path / "saved").config.adapted_by == (method,)


@pytest.mark.parametrize("method", ["auto", "memo"])
def test_shift_and_context_work_on_adapted_models(nest, lymph_node, method):
    adapted, one = adapt(nest, lymph_node, B, method), ttt.Region.box(900, 500, 62, 62)
    assert_parity(
        ttt.ablate_context(nest, adapted, one, centre=90).probabilities[0],
        ttt.predict(nest, adapted, one).probabilities,
    )
    assert ttt.measure_shift(nest, adapted, B).features.shape == (6, 256)


@pytest.mark.parametrize("method", ["ttt-simclr", "tent", "ttt++", "adabn", "auto"])
def test_memory_does_not_grow_with_the_region(nest, lymph_node, method, monkeypatch):
    batches, encode = [], Network.encode
    monkeypatch.setattr(Network, "encode", lambda self, pixels: batches.append(len(pixels)) or encode(self, pixels))
    settings = {"steps": 1, "batch_size": 8} if "steps" in METHODS[method].model_fields else {}
    ttt.adapt(nest, lymph_node, None, method, stride=4, **settings)  # 27,000 patches
    assert max(batches) <= (16 if settings else 128)


def without_batch_norm():
    model = tiny_model()
    for name in model.network.batch_norms():
        model.network.encoder.set_submodule(name, nn.GroupNorm(8, 64))
    return model


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("adabn", "batch-norm layers and tiny has none"),
        ("tent", "batch-norm layers and tiny has none"),
        ("ttt-simclr", "SimCLR head.*task='simclr'"),
        ("ttt-rsp", "RSP head.*task='rsp'"),
        ("ttt++", "SimCLR head.*task='simclr'"),
        *((name, "needs a profile.*napari-ttt profile") for name in ("histogram", "reinhard", "macenko")),
    ],
)
def test_a_method_that_cannot_apply_says_why_and_what_to_do(nest, method, message):
    with pytest.raises(ttt.Error, match=message):
        ttt.adapt(nest, without_batch_norm(), None, method)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"method": "magic"}, "no method 'magic': choose from auto"),
        ({"method": "tent", "steps": 0}, "steps: Input should be greater"),
        ({"method": "ttt-simclr", "steps": 30, "step_size": 1, "anchor": 1e6, "batch_size": 4}, "diverged.*step size"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_settings_are_explained(nest, lymph_node, keywords, message):
    with pytest.raises(ttt.Error, match=message):
        ttt.predict(nest, ttt.adapt(nest, lymph_node, B, **keywords), B)


@pytest.mark.slow
def test_one_model_for_a_lab_ignores_the_order_and_names_of_slides(tmp_path):
    slides = [str(SAMPLE_SLIDES[name]) for name in ("hgsc-nest", "hgsc-stroma")]
    renamed = str(shutil.copy(slides[0], tmp_path / "zebra.tiff"))
    for name, given in (("one", slides), ("two", [slides[1], renamed]), ("three", slides[:1])):
        assert main(["adapt", *given, "--model", "lymph-node", "--out", str(tmp_path / name)]) == 0
    one, two, three = (ttt.load_model(tmp_path / name).fingerprint for name in ("one", "two", "three"))
    assert one == two != three
    assert "zebra" not in (tmp_path / "two/README.md").read_text(encoding="utf-8")


def test_paths_folders_and_lists_give_the_model_that_open_slides_do(tmp_path, lymph_node, nest):
    (tmp_path / "lab").mkdir()
    paths = [write_slide(tmp_path / f"lab/{top}.tiff", nest.read(0, top, 600, 600), mpp=None) for top in (0, 800)]
    (tmp_path / "lab.csv").write_text("path\n" + "\n".join(map(str, paths)))
    slides = [ttt.open_slide(path, mpp=0.5) for path in paths]
    expected = ttt.adapt(slides, lymph_node, method="reinhard").fingerprint
    for given in (str(tmp_path / "lab"), tmp_path / "lab.csv", [*paths, paths[0]], [paths[0], slides[1]]):
        assert ttt.adapt(given, lymph_node, method="reinhard", missing_mpp=0.5).fingerprint == expected
    with pytest.raises(ttt.Error, match=r"no plausible µm/px.*mpp="):
        ttt.adapt(paths, lymph_node)


@pytest.mark.parametrize("slide_count", [1, 2, 3, 65, 128, 500])
def test_a_sample_has_its_size_and_even_shares_whatever_the_slides_order(tiny, slide_count):
    random = np.random.default_rng(0)
    pixels = random.integers(256, size=(slide_count, 200, 3, 2, 2), dtype=np.uint8)
    owners = {patch.tobytes(): number for number, patches in enumerate(pixels) for patch in patches}
    sources = [LoadedPatches(torch.from_numpy(patches)) for patches in pixels]
    forward, backward = (
        Target(tiny, each, choose_runtime("cpu"), 4, silent).sample(128) for each in (sources, sources[::-1])
    )
    assert torch.equal(forward, backward)
    assert len({patch.numpy().tobytes() for patch in forward}) == len(forward) == 128
    shares = np.bincount([owners[patch.numpy().tobytes()] for patch in forward], minlength=slide_count)
    assert np.ptp(shares) <= 1
    if slide_count == 1:
        assert np.array_equal(forward, pixels[0][np.sort(np.random.default_rng(4).choice(200, 128, replace=False))])


def test_auto_gives_every_click_on_a_slide_the_same_model(nest, lymph_node):
    assert ttt.adapt(nest, lymph_node, A).fingerprint == ttt.adapt(nest, lymph_node, B).fingerprint


def test_auto_declines_where_the_evidence_is_thin(nest, lymph_node, tmp_path):
    small = ttt.open_slide(write_slide(tmp_path / "small.tiff", nest.read(0, 0, 500, 500)))
    lacy = np.where(np.arange(1500)[:, None, None] % 40 < 20, nest.read(0, 0, 1500, 1500), 245).astype(np.uint8)
    for slide, model, reason in [
        (ttt.open_slide(write_slide(tmp_path / "lacy.tiff", lacy)), lymph_node, "nearly all fat or glass"),
        (small, lymph_node, "too little tissue"),
        (nest, replace(lymph_node, profile=None), "Without a profile"),
        (nest, ttt.adapt(nest, lymph_node, B, "adabn"), "already adapted"),
    ]:
        adapted = ttt.adapt(slide, model)
        assert adapted.report.declined
        assert reason in str(adapted.report)
        assert adapted.network is model.network


def test_class_matching_by_hand():
    means, variances = np.array([[0.0, 4.0], [2.0, 0.0]]), np.array([[1.0, 4.0], [1.0, 1.0]])
    profile = Reference({}, None, 0, slides=None, means={"bn": means}, variances={"bn": variances})
    source = torch.tensor([1.0, 2.0]), torch.tensor([2.0, 6.5])

    def matched(mean, variance):
        return auto.match_classes(
            profile, np.array([1.0, 0]), 0.7, "bn", (torch.tensor(mean), torch.tensor(variance)), source
        )

    # Unshifted tissue of the first class alone changes nothing.
    torch.testing.assert_close(matched([0.0, 4.0], [1.0, 4.0]), source, atol=1e-3, rtol=0)
    # Moved away from the other class, and with twice the spread in channel 1: a = 2, so 5 + 2·(2 − 4) = 1.
    mean, variance = matched([-1.0, 5.0], [1.0, 16.0])
    torch.testing.assert_close(mean, torch.tensor([1 + 0.7 * (0 - 1), 2 + 0.7 * (1 - 2)]), atol=1e-3, rtol=0)
    torch.testing.assert_close(variance, torch.tensor([2, 6.5 * 4**0.7]), atol=1e-2, rtol=0)


def test_the_statistics_outvote_a_wrong_prediction():
    classes = np.array([[1.0, 0, 0], [0, 1, 0]])
    # Least squares by hand: minimise 2·(1 − q)² + 0.04·2·q² over the first class's share q.
    assert auto.explaining_mix(classes, classes[0], np.array([0, 1.0]))[0] == pytest.approx(1 / 1.04, abs=1e-3)


def test_a_large_stain_change_is_undone_and_a_small_one_is_left():
    expected = np.full(3, 0.6)
    np.testing.assert_allclose(auto.stain_gains(expected / 4, expected), 4, rtol=0.03)
    np.testing.assert_allclose(auto.stain_gains(expected / 1.05, expected), 1, rtol=0.005)


def accuracy_before_and_after(model, seen, scored, labels):
    runtime = choose_runtime()
    adapted = apply_method(configure("auto", {}), Target(model, [seen], runtime, 0, silent))
    maps = (engine_for(each.network, runtime).classify(scored).probabilities for each in (model, adapted))
    return [np.mean(probabilities.argmax(1) == labels) for probabilities in maps]


@pytest.mark.slow
def test_auto_helps_shifted_slides_of_one_class_and_leaves_unshifted_ones(data, lymph_node):
    pink, gains = read_labelled(data / "pcam/pink/valid"), []
    for label in (0, 1):
        pixels = load_pixels(pink.subset(np.flatnonzero(pink.labels == label)[:200]).patches, torch.device("cpu"))
        clean, blurred = LoadedPatches(pixels), LoadedPatches(blur(pixels, 1, None))
        assert np.diff(accuracy_before_and_after(lymph_node, clean, clean, label)) == 0
        gains.append(np.diff(accuracy_before_and_after(lymph_node, blurred, blurred, label)))
    assert np.mean(gains) > 0.1


def test_auto_does_not_take_fat_for_a_pale_stain(data, lymph_node):
    pink, other = (read_labelled(data / f"pcam/{stain}/valid") for stain in ("pink", "other"))
    fatty = FilePatches([*pink.patches.paths[::50], *other.patches.paths[:96]])
    tumour = pink.subset(np.flatnonzero(pink.labels == 1)[:300])
    before, after = accuracy_before_and_after(lymph_node, fatty, tumour.patches, 1)
    assert after >= before - 0.05


def test_auto_gives_nearly_blank_patches_the_stain_step_alone(nest, lymph_node):
    adapted, runtime = ttt.adapt(nest, lymph_node), choose_runtime("cpu", "fp32")
    tissue = plain_patches(nest, lymph_node, ttt.predict(nest, lymph_node, B).boxes)
    pixels = torch.stack([tissue, noise(250 - (255 - tissue) // 20, 1, np.random.default_rng(0))], 1).flatten(0, 1)
    found = engine_for(adapted.network, runtime).classify(LoadedPatches(pixels), ["layer1"])
    recoloured = adapted.network.colour(pixels)
    for rows, model, other in ((slice(0, None, 2), adapted, lymph_node), (slice(1, None, 2), lymph_node, adapted)):
        expected, wrong = (plain_activations(each, recoloured[rows], "layer1").mean((2, 3)) for each in (model, other))
        np.testing.assert_allclose(found.features["layer1"][rows], expected, atol=1e-3)
        assert np.abs(expected - wrong).max() > 0.1
        np.testing.assert_allclose(found.probabilities[rows], plain_probabilities(model, recoloured[rows]), atol=1e-3)
