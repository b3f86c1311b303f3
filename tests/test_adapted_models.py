"""An adapted model knows what it was made from: its history, its original, and what may follow it."""

import copy
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from support import FORMAT_1, same_weights

import napari_ttt as ttt
from napari_ttt.adaptation.methods import METHODS
from napari_ttt.cli import main

REGION = ttt.Region.box(64, 64, 192, 192)
EXACT = {"device": "cpu", "precision": "fp32"}
SETTINGS = {
    "cyclegan": {"translator": FORMAT_1 / "translator"},
    "memo": {"views": 2, "step_size": 0.01},
    "tent": {"batch_size": 8},
    "ttt++": {"steps": 1, "batch_size": 8},
    "ttt-rsp": {"batch_size": 4},
    "ttt-simclr": {"batch_size": 8},
}
COLOUR_METHODS = ("histogram", "reinhard", "macenko", "cyclegan")


@pytest.fixture(scope="module")
def slide():
    return ttt.open_slide(FORMAT_1 / "slides/tiled.tiff")


def paler(slide):
    pixels = slide.read(0, 0, slide.width, slide.height)
    return ttt.open_slide((255 * (pixels / 255) ** 0.5).round().astype(np.uint8), mpp=slide.mpp)


@pytest.fixture(scope="module")
def pale(slide):
    return paler(slide)


@pytest.fixture(scope="module")
def small():
    return ttt.load_model(FORMAT_1 / "trained")


def original_for(method, small):
    if method != "ttt-rsp":
        return small
    network = copy.deepcopy(small.network)
    network.add_head("rsp")
    config = small.config.model_copy(update={"secondary_task": "rsp"})
    return replace(small, config=config, network=network.requires_grad_(False))


def adapt(slide, model, method, **settings):
    return ttt.adapt(slide, model, REGION, method, **EXACT, **SETTINGS.get(method, {}), **settings)


def reference_features(slide, model):
    box = ttt.Region.box(64, 64, 64, 64)
    return ttt.measure_shift(slide, model, box, reference=(slide, REGION), **EXACT).source_features


def test_a_corrected_pale_copy_is_like_its_original(nest, tmp_path):
    assert main(["profile", str(nest.path), "--model", "lymph-node", "--out", str(tmp_path / "model")]) == 0
    model = ttt.load_model(tmp_path / "model")  # whose colour methods lead to this slide's colours
    pale = paler(nest)
    corrected = ttt.adapt(pale, model, method="histogram", stride=96)
    options = {"reference": nest, "stride": 96}
    before, after = (ttt.measure_shift(pale, each, **options) for each in (model, corrected))
    assert (before.verdict, after.verdict) == ("strong", "none")
    assert after.score < before.score / 2
    before, after = (ttt.map_shift(pale, each, **options).values for each in (model, corrected))
    assert np.median(after) < 1 < np.median(before)


@pytest.mark.parametrize("method", METHODS)
def test_the_original_sees_the_reference_in_memory_and_after_saving(slide, pale, small, method, tmp_path):
    original = original_for(method, small)
    adapted = adapt(pale, original, method, seed=3)
    assert not adapted.report.declined
    ttt.save_model(adapted, tmp_path / "saved")
    loaded = ttt.load_model(tmp_path / "saved")
    expected = reference_features(slide, original)
    for each in (adapted, loaded):
        assert np.array_equal(reference_features(slide, each), expected)
        assert each.unadapted().fingerprint == original.fingerprint
    assert loaded.fingerprint == adapted.fingerprint


def test_only_the_tensors_that_differ_are_stored(pale, small, tmp_path):
    ttt.save_model(adapt(pale, small, "reinhard"), tmp_path / "colour")
    assert not (tmp_path / "colour/original.safetensors").exists()
    ttt.save_model(adapt(pale, small, "adabn", layers=1), tmp_path / "first")
    stored = safetensors.torch.load_file(tmp_path / "first/original.safetensors")
    assert stored.keys() == {"encoder.bn1.running_mean", "encoder.bn1.running_var"}

    ttt.save_model(adapt(pale, small, "adabn", layers=1, prior=5), tmp_path / "second")
    shutil.copy(tmp_path / "first/original.safetensors", tmp_path / "second")
    with pytest.raises(ttt.Error, match=r"original\.safetensors is damaged"):
        ttt.load_model(tmp_path / "second")


def saved_without_its_past(model, folder):
    """As the first release saved every adapted model."""
    ttt.save_model(model, folder)
    for name in ("history.json", "original.safetensors"):
        (folder / name).unlink(missing_ok=True)
    return ttt.load_model(folder)


def test_a_folder_without_its_original_recovers_it_or_says_so(slide, pale, small, tmp_path):
    expected = reference_features(slide, small)
    after_auto = saved_without_its_past(adapt(pale, small, "auto"), tmp_path / "auto")
    for each in (ttt.load_model(FORMAT_1 / "adapted"), after_auto):
        assert np.array_equal(reference_features(slide, each), expected)

    lost = saved_without_its_past(adapt(pale, small, "tent"), tmp_path / "tent")
    ttt.save_model(adapt(pale, lost, "reinhard"), tmp_path / "further")
    for each in (lost, ttt.load_model(tmp_path / "further")):
        assert ttt.measure_shift(pale, each, REGION).score > 0  # against its profile
        with pytest.raises(ttt.Error, match=r"adapted by tent.*adapt the original model again"):
            reference_features(slide, each)


def test_profiling_an_adapted_model_measures_its_original(slide, pale, small, tmp_path):
    adapted = adapt(pale, adapt(pale, small, "reinhard"), "ttt-simclr")
    options = {"task": "rsp", "steps": 1, **EXACT}
    profiled, expected = (ttt.profile((slide, REGION), each, **options) for each in (adapted, small))
    for name, values in expected.profile.to_arrays().items():
        assert np.array_equal(profiled.profile.to_arrays()[name], values)
    assert (profiled.colour, profiled.encoder, profiled.head) == (adapted.colour, adapted.encoder, adapted.head)
    assert adapted.config.secondary_task == "simclr" and adapted.network.order_head is None
    ttt.save_model(profiled, tmp_path / "saved")
    loaded = ttt.load_model(tmp_path / "saved")
    assert same_weights(loaded.unadapted().network, expected.network)
    assert loaded.history == profiled.history


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"steps": 0}, "steps= cannot be 0"),
        ({"pixelcnn_steps": -1}, "pixelcnn_steps= cannot be -1"),
        ({"task": "jigsaw"}, "no task 'jigsaw'"),
        ({"layers": ["layer9"]}, "no layer 'layer9'"),
    ],
)
def test_bad_options_of_a_profile_are_explained(slide, small, keywords, message):
    with pytest.raises(ttt.Error, match=message):
        ttt.profile(slide, small, **keywords)


def test_a_saved_model_keeps_every_report_and_its_card_tells_them(slide, pale, small, tmp_path):
    first = ttt.adapt([slide, pale], small, method="reinhard", seed=7)
    second = adapt(pale, first, "tent", seed=9, step_size=0.002)
    declined = adapt(pale, second, "auto")
    ttt.save_model(declined, tmp_path / "saved")
    loaded = ttt.load_model(tmp_path / "saved")
    assert loaded.report == declined.report
    assert [step.report for step in loaded.history] == [first.report, second.report, declined.report]
    card = (tmp_path / "saved/README.md").read_text(encoding="utf-8")
    for words in ("seed = 7) on 2 slides", "step_size = 0.002", "seed = 9", "changed nothing", small.fingerprint):
        assert words in card


def test_a_run_does_not_take_a_loaded_models_adaptation_for_its_own(pale, small, tmp_path):
    ttt.save_model(adapt(pale, small, "reinhard"), tmp_path / "model")
    command = ["predict", str(FORMAT_1 / "slides/tiled.tiff"), "--model", str(tmp_path / "model")]
    assert main([*command, "--out", str(tmp_path / "out")]) == 0
    assert json.loads((tmp_path / "out/tiled/run.json").read_text())["adaptation"] is None


@pytest.mark.parametrize(
    ("content", "message"),
    [("{", "damaged"), ('{"steps": [{"kind": "adaptation"}]}', "cannot be used"), ('{"format_version": 2}', "upgrade")],
)
def test_a_damaged_or_newer_history_is_explained(small, tmp_path, content, message):
    ttt.save_model(small, tmp_path / "saved")
    (tmp_path / "saved/history.json").write_text(content)
    with pytest.raises(ttt.Error, match=rf"history\.json.*{message}"):
        ttt.load_model(tmp_path / "saved")


def would_undo(first, second):
    if second in COLOUR_METHODS:
        return first in (*COLOUR_METHODS, "auto")
    if second in ("adabn", "tent", "ttt++"):
        return first in ("adabn", "auto")
    return first == second == "memo"


@pytest.mark.parametrize("first", [name for name in METHODS if name != "ttt-rsp"])
def test_a_method_after_another_keeps_both_effects_or_refuses(pale, small, first):
    pixels = torch.tensor(pale.read(64, 64, 64, 64)).permute(2, 0, 1)[None]
    earlier = adapt(pale, small, first)
    for second in ("reinhard", "cyclegan", "adabn", "tent", "ttt++", "ttt-simclr", "memo"):
        if would_undo(first, second):
            with pytest.raises(ttt.Error, match=r"would discard its .*: start from the original"):
                adapt(pale, earlier, second)
            continue
        both = adapt(pale, earlier, second)
        assert both.config.adapted_by == (first, second)
        assert both.unadapted().fingerprint == small.fingerprint
        for method, alone in ((first, adapt(pale, small, second)), (second, earlier)):
            if method == "memo":
                assert both.network.patch_step and not alone.network.patch_step
            else:
                assert not torch.equal(both.network(pixels), alone.network(pixels)), (first, second)
