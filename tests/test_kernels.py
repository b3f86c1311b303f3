import queue
import sys
import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest
import timm
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from support import assert_parity, plain_patches, plain_probabilities
from torch.nn import functional

import napari_ttt as ttt
from napari_ttt.data.reading import load_pixels
from napari_ttt.data.slide_patches import select_patches
from napari_ttt.data.workers import in_background, parallel_map, pause_for_urgent_work
from napari_ttt.inference import int8_engine, kernels
from napari_ttt.inference.engine import Engine, engine_for
from napari_ttt.inference.quantising import can_quantise, round_compensating
from napari_ttt.inference.runtime import choose_runtime

FACTS = {"classes": ["a", "b"], "patch_px": 50, "mpp": 1, "mean": (0.5,) * 3, "std": (0.25,) * 3}
with_int8 = pytest.mark.skipif(not choose_runtime("cpu").quantises, reason="needs a CPU with VNNI")


@given(st.integers(1, 9), st.integers(1, 9))
def test_the_pool_is_torchs(height, width):
    images = torch.randn(2, 3, height, width, generator=torch.Generator().manual_seed(height)).relu()
    for each in (images, images.to(torch.bfloat16, memory_format=torch.channels_last)):
        assert torch.equal(kernels._StemPool()(each), functional.max_pool2d(each, 3, 2, 1))


@pytest.mark.parametrize(
    ("name", "has_int8"),
    [("torchvision", True), ("resnet26", True), ("resnet10t", False), ("seresnet18", False), ("resnext26ts", False)],
)
def test_fused_networks_give_the_modules_own_answers(nest, name, has_int8):
    torch.manual_seed(0)
    module = (
        torchvision.models.resnet18(num_classes=2) if name == "torchvision" else timm.create_model(name, num_classes=2)
    )
    for norm in (each for each in module.modules() if isinstance(each, torch.nn.BatchNorm2d)):
        norm.weight.data.uniform_(0.5, 1), norm.bias.data.normal_(0, 0.2)
    model = ttt.load_model(module.eval(), **FACTS)
    found = ttt.predict(nest, model, ttt.Region.box(500, 500, 300, 300), device="cpu", precision="fp32")
    expected = module(plain_patches(nest, model, found.boxes) / 255 * 4 - 2).softmax(1).detach()
    np.testing.assert_allclose(found.probabilities, expected, atol=2e-3)
    assert can_quantise(engine_for(model.network, choose_runtime("cpu")).plain_copy()) == has_int8


def test_compensated_rounding_beats_plain_rounding_on_correlated_inputs():
    random = torch.Generator().manual_seed(0)
    weight, mixing = 20 * torch.randn(16, 40, 3, 3, generator=random), torch.rand(40, 6, generator=random)
    inputs = functional.interpolate(torch.rand(8, 6, 5, 5, generator=random), 15, mode="bilinear")
    inputs = torch.einsum("cs,nshw->nchw", mixing, inputs)
    rounded = round_compensating(weight, torch.einsum("nahw,nbhw->ab", inputs, inputs))
    ours, plain = (
        functional.conv2d(inputs, each - weight).square().mean().sqrt() for each in (rounded, weight.round())
    )
    assert torch.equal(rounded, rounded.round()) and ours < plain / 4


@pytest.mark.slow
@with_int8
@pytest.mark.parametrize("method", [None, "auto"])
def test_a_large_map_is_int8_at_parity_and_repeats(nest, lymph_node, monkeypatch, method):
    monkeypatch.setattr(int8_engine, "MIN_PATCHES", 300)
    model = ttt.adapt(nest, lymph_node, method=method) if method else lymph_node
    first, second, asked, exact = (
        ttt.predict(nest, model, stride=36, device="cpu", precision=each) for each in (None, None, "bf16", "fp32")
    )
    assert [each.provenance["class_map_precision"] for each in (first, asked, exact)] == ["int8", "bf16", "fp32"]
    assert np.array_equal(first.probabilities, second.probabilities)
    assert np.array_equal(first.labels, exact.labels)
    assert_parity(first.probabilities, exact.probabilities)
    if method is None:
        assert_parity(first.probabilities, plain_probabilities(model, plain_patches(nest, model, first.boxes)))


def test_int8_is_refused_where_it_would_miss_parity():
    random = torch.Generator().manual_seed(0)
    logits, noise = 3 * torch.randn(128, 2, generator=random), torch.randn(128, 2, generator=random)
    assert int8_engine.safe_near_tie(logits, logits + 0.035 * noise) == pytest.approx(4 * 0.035 * 2**0.5, rel=0.2)
    assert int8_engine.safe_near_tie(logits, logits + 0.2 * noise) is None
    assert int8_engine.safe_near_tie(logits, logits * torch.nan) is None


def test_a_full_gpu_halves_the_batch_and_changes_nothing(nest, lymph_node, monkeypatch):
    engine, layers = Engine(lymph_node.network, choose_runtime(precision="fp32")), lymph_node.network.layers
    patches = select_patches(nest, lymph_node.config, ttt.Region.box(0, 0, 900, 900), 64, True)
    expected, roomy, room = engine.classify(patches, layers), Engine._in_batches, [3]

    def cramped(self, network, pixels):
        logits = roomy(self, network, pixels)
        if len(pixels) > room[0]:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return logits

    monkeypatch.setattr(Engine, "_in_batches", cramped)
    found = engine.classify(patches, layers)
    np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=1e-5)
    np.testing.assert_allclose(found.features[layers[-1]], expected.features[layers[-1]], atol=1e-4)
    room[0] = 0
    with pytest.raises(ttt.Error, match="Ran out of memory"):
        ttt.predict(nest, lymph_node)


def test_a_small_region_is_read_once_for_every_purpose(nest, lymph_node, monkeypatch):
    slide, region = ttt.open_slide(nest.path), ttt.Region.box(500, 500, 250, 250)
    first = ttt.predict(slide, lymph_node, region)
    load_pixels(first.patches, choose_runtime().device).zero_()
    monkeypatch.setattr(slide, "read", None)
    ttt.predict(slide, ttt.adapt(slide, lymph_node, region, "adabn"), region)
    ttt.measure_shift(slide, lymph_node, region), ttt.ablate_context(slide, lymph_node, region)
    assert np.array_equal(ttt.predict(slide, lymph_node, region).probabilities, first.probabilities)


def test_background_work_waits_for_other_work():
    events, has_started, may_finish = [], threading.Event(), threading.Event()

    def urgent(_):
        has_started.set()
        may_finish.wait(0.3)
        events.append("urgent")

    def patient(_):
        pause_for_urgent_work()
        events.append("patient")
        may_finish.set()

    clicking = threading.Thread(target=lambda: list(parallel_map(urgent, [0])))
    clicking.start()
    has_started.wait()
    with in_background():
        list(parallel_map(patient, [0]))
    clicking.join()
    assert events == ["urgent", "patient"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: timm.create_model("test_vit", num_classes=2, img_size=64),
        lambda: torchvision.models.swin_t(num_classes=2),
    ],
    ids=["calls its linear layers", "reads their weights"],
)
def test_a_transformer_gives_the_modules_own_answers(nest, make):
    torch.manual_seed(0)
    module = make().eval()
    module.head.weight.data.normal_(0, 0.1)
    model = ttt.load_model(module, **FACTS | {"patch_px": 64})
    found = ttt.predict(nest, model, ttt.Region.box(500, 500, 300, 300), device="cpu", precision="fp32")
    expected = module(plain_patches(nest, model, found.boxes) / 255 * 4 - 2).softmax(1).detach()
    assert expected[:, 0].std() > 0.01
    np.testing.assert_allclose(found.probabilities, expected, atol=2e-3)


def test_an_item_that_nobody_waits_for_stops_at_its_next_step():
    started, left, outcome = threading.Event(), threading.Event(), queue.SimpleQueue()

    def work(item):
        if item == 1:
            started.set()
            left.wait(10)
            try:
                pause_for_urgent_work()
            finally:
                outcome.put(sys.exception())

    results = parallel_map(work, range(2))
    next(results)
    assert started.wait(10)
    results.close()
    left.set()
    assert isinstance(outcome.get(timeout=10), CancelledError)
