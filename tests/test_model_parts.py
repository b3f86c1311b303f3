"""Models share the parts that a method leaves alone, hold their weights once, and let go of them."""

import copy
import gc
import threading
import types
import weakref
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from support import FORMAT_1, tiny_model
from torch import nn
from torchvision.ops import Permute

import napari_ttt as ttt
from napari_ttt.data.workers import parallel_map
from napari_ttt.inference import int8_engine
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.training.miro import recording

REGION = ttt.Region.box(64, 64, 192, 192)
DESCRIPTION = {"classes": ["a", "b"], "mpp": 0.97, "mean": (0.5,) * 3, "std": (0.25,) * 3}
SETTINGS = {"cyclegan": {"translator": FORMAT_1 / "translator"}, "memo": {"views": 2}, "ttt++": {"steps": 1}}


@pytest.fixture(scope="module")
def slide():
    return ttt.open_slide(FORMAT_1 / "slides/tiled.tiff")


@pytest.fixture(scope="module")
def pale(slide):
    pixels = slide.read(0, 0, slide.width, slide.height)
    return ttt.open_slide((255 * (pixels / 255) ** 0.5).round().astype(np.uint8), mpp=slide.mpp)


def resnet():
    return ttt.load_model(FORMAT_1 / "trained")


def transformer(slide):
    torch.manual_seed(0)
    module = timm.create_model("test_vit", num_classes=2, img_size=32, patch_size=4, embed_dim=128)
    return ttt.profile(slide, ttt.load_model(module, patch_px=32, **DESCRIPTION), task="none")


def adapt(slide, model, method):
    adapted = ttt.adapt(slide, model, REGION, method, **SETTINGS.get(method, {}))
    assert not adapted.report.declined
    return adapted


def tensors_within(*roots):
    """Every tensor that these objects keep alive, found as the garbage collector would."""
    found, waiting = {}, list(roots)
    while waiting:
        each = waiting.pop()
        if id(each) not in found and not isinstance(each, type | types.ModuleType | types.FunctionType):
            found[id(each)] = each
            waiting += gc.get_referents(each)
    return [each for each in found.values() if isinstance(each, torch.Tensor)]


def numbers_held(dtype, *roots):
    tensors = [each for each in tensors_within(*roots) if each.dtype == dtype]
    return sum({id(each) if each.is_mkldnn else each.data_ptr(): each.numel() for each in tensors}.values())


@pytest.mark.parametrize("method", ["histogram", "reinhard", "macenko", "cyclegan", "memo"])
def test_a_method_that_changes_no_weight_shares_the_encoder_and_head(pale, method):
    model = resnet()
    adapted = adapt(pale, model, method)
    assert adapted.encoder is model.encoder and adapted.head is model.head
    assert model.colour is None and (adapted.colour is None) == (method == "memo")


@pytest.mark.parametrize("method", ["adabn", "tent", "auto", "ttt-simclr", "ttt++"])
def test_a_method_that_changes_weights_shares_all_the_others(pale, method):
    model = resnet()
    fingerprint = model.encoder.fingerprint
    adapted = adapt(pale, model, method)
    assert adapted.head is model.head
    assert adapted.encoder.module is adapted.network.encoder
    assert adapted.encoder.fingerprint != fingerprint == resnet().encoder.fingerprint
    new = adapted.network.state_dict()
    for name, old in model.network.state_dict().items():
        assert (new[name].data_ptr() == old.data_ptr()) == torch.equal(new[name], old), name


def test_each_part_is_known_by_its_own_content(slide, pale):
    model = resnet()
    fingerprints = model.encoder.fingerprint, model.head.fingerprint
    for layer, is_changed in (("encoder.bn1", (True, False)), ("classifier", (False, True))):
        other = replace(model, network=copy.deepcopy(model.network))
        other.network.get_submodule(layer).bias.add_(0.1)
        assert (other.encoder.fingerprint != fingerprints[0], other.head.fingerprint != fingerprints[1]) == is_changed
    first, again, other = (adapt(each, model, "reinhard").colour.fingerprint for each in (pale, pale, slide))
    assert first == again != other
    resized = tiny_model(patch_size_pixels=48)
    assert resized.encoder.fingerprint != tiny_model().encoder.fingerprint
    assert tiny_model(class_names=("c", "d")).encoder.fingerprint == tiny_model().encoder.fingerprint


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_transformers_weights_are_held_once_in_each_precision(slide, pale, precision):
    model = transformer(slide)
    models = [model, *(adapt(pale, model, method) for method in ("reinhard", "auto"))]
    assert all(each.encoder is model.encoder for each in models)
    networks = [*(each.network for each in models), model.network.also_watching(["blocks.2"])]
    engines = [engine_for(network, choose_runtime("cpu", precision)) for network in networks]
    for engine in engines:
        engine.run(torch.zeros(2, 3, 32, 32, dtype=torch.uint8))
    assert {engine.precision for engine in engines} == {precision}
    count = sum(weights.numel() for weights in model.network.parameters())
    assert numbers_held(torch.float32, models, engines) == pytest.approx(count, rel=0.1)
    assert numbers_held(torch.bfloat16, models, engines) == pytest.approx(count * (precision == "bf16"), rel=0.1)


def test_a_colour_method_folds_and_packs_no_convolution_again(slide, pale):
    model = ttt.load_model("lymph-node")
    networks = [model.network, adapt(pale, model, "reinhard").network]
    engines = [engine_for(network, choose_runtime("cpu", "fp32")) for network in networks]
    for engine in engines:
        engine.run(torch.zeros(2, 3, 96, 96, dtype=torch.uint8))
    alone = numbers_held(torch.float32, networks[0], engines[0])
    assert numbers_held(torch.float32, networks, engines) < 1.02 * alone


def let_the_workers_finish():
    """A worker lets go of an item only after it has handed over the result."""
    size = torch.get_num_threads()
    barrier = threading.Barrier(size)
    list(parallel_map(lambda _: barrier.wait(60), range(size)))


@pytest.mark.parametrize("method", ["reinhard", "auto", "memo", "tent", "ttt-simclr", "transformer"])
def test_a_dropped_model_is_freed_with_its_tuned_copies_and_with_no_collection(slide, pale, method):
    def use_and_watch():
        model = transformer(slide) if method == "transformer" else resnet()
        adapted = adapt(pale, model, "auto" if method == "transformer" else method)
        box = ttt.Region.box(64, 64, 64, 64)
        for each in (model, adapted):
            ttt.predict(pale, each, box)
            ttt.measure_shift(pale, each, box, reference=(slide, box))
        engines = [engine_for(each.network, choose_runtime()) for each in (model, adapted)]
        return [weakref.ref(each) for each in (model, adapted, *engines, *tensors_within(model, adapted, engines))]

    use_and_watch()  # torch imports more on first use, which leaves cycles of its own
    gc.disable()
    try:
        watched = use_and_watch()
        let_the_workers_finish()
        assert sum(each() is not None for each in watched) == 0
    finally:
        gc.enable()


@pytest.mark.skipif(not choose_runtime("cpu").quantises, reason="needs a CPU with VNNI")
def test_calibrating_int8_leaves_no_copy_behind(slide, monkeypatch):
    monkeypatch.setattr(int8_engine, "MIN_PATCHES", 10)
    model = resnet()
    engine = engine_for(model.network, choose_runtime("cpu"))
    watched = [weakref.ref(each) for each in tensors_within(model, engine)]
    stages = []
    gc.disable()
    try:
        ttt.predict(slide, model, REGION, device="cpu", progress=lambda update: stages.append(update.stage))
        del model, engine
        let_the_workers_finish()
        assert "Calibrating" in stages
        assert sum(each() is not None for each in watched) == 0
    finally:
        gc.enable()


class Cube(nn.Module):
    """Its first map has eight channels, and eight positions a side."""

    def __init__(self, has_channels_last):
        super().__init__()
        order = (0, 2, 3, 1) if has_channels_last else (0, 1, 2, 3)
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 5, stride=4, padding=2), Permute(order))
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(512, 2))

    def forward(self, images):
        return self.head(self.stem(images).contiguous())


@pytest.mark.parametrize("has_channels_last", [True, False])
def test_a_map_as_wide_as_it_is_deep_is_averaged_over_its_positions(has_channels_last):
    torch.manual_seed(0)
    module = Cube(has_channels_last).requires_grad_(False)
    network = ttt.load_model(module, patch_px=32, **DESCRIPTION).network
    pixels = torch.randint(256, (3, 3, 32, 32), dtype=torch.uint8)
    expected = module.stem[0](pixels / 255 * 4 - 2).mean((2, 3))
    features = engine_for(network, choose_runtime("cpu", "fp32")).run(pixels, ["stem"]).features
    np.testing.assert_allclose(features["stem"], expected, atol=1e-5)
    with recording(network, ["stem"]) as recorded:
        network(pixels)
    np.testing.assert_allclose(recorded[0].mean(2), expected, atol=1e-5)


@pytest.mark.slow
def test_swin_at_384_px_gives_a_mean_for_each_channel(nest):
    torch.manual_seed(0)
    module = timm.create_model("swin_tiny_patch4_window7_224", num_classes=2, img_size=384, depths=(2, 1, 1, 1)).eval()
    network = ttt.load_model(module, patch_px=384, **DESCRIPTION).network
    pixels = torch.tensor(nest.read(500, 500, 384, 384)).permute(2, 0, 1)[None]
    maps = module.layers[0](module.patch_embed(pixels / 255 * 4 - 2)).detach()
    assert maps.shape == (1, 96, 96, 96)
    watching = network.also_watching(["layers.0"])
    features = engine_for(watching, choose_runtime("cpu", "fp32")).run(pixels, ["layers.0"]).features
    np.testing.assert_allclose(features["layers.0"], maps.mean((1, 2)), atol=1e-3)
