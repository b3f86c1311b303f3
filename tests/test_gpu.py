"""The rest of the suite runs on CUDA where there is one. These check it, or MPS, against the CPU."""

import numpy as np
import pytest
import torch
from support import assert_parity, same_weights

import napari_ttt as ttt
from napari_ttt.adaptation.methods import METHODS
from napari_ttt.inference.runtime import choose_runtime

GPU = "mps" if torch.backends.mps.is_available() else choose_runtime().device.type
pytestmark = pytest.mark.skipif(GPU == "cpu", reason="needs CUDA or MPS")
REGION = ttt.Region.box(300, 800, 496, 496)
ON_GPU = {"device": GPU}
ON_CPU = {"device": "cpu", "precision": "fp32"}


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("name", ["colorectal", "lymph-node"])
def test_maps_are_at_parity_with_the_cpu(nest, name, precision):
    model = ttt.load_model(name)
    ours, expected = (
        ttt.predict(nest, model, stride=40, **where) for where in (ON_GPU | {"precision": precision}, ON_CPU)
    )
    assert_parity(ours.probabilities, expected.probabilities)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "ttt-rsp"])  # the model has no RSP head
def test_adapting_repeats_and_agrees_with_the_cpu(nest, lymph_node, method, tinter):
    settings = {"memo": {"views": 4}, "ttt++": {"steps": 2}, "cyclegan": {"translator": tinter}}.get(method, {})
    first, second, on_cpu = (
        ttt.adapt(nest, lymph_node, REGION, method, **where, **settings) for where in (ON_GPU, ON_GPU, ON_CPU)
    )
    assert same_weights(first.network, second.network)
    ours, expected = ttt.predict(nest, first, REGION, **ON_GPU), ttt.predict(nest, on_cpu, REGION, **ON_CPU)
    assert np.abs(ours.probabilities - expected.probabilities).max(1).mean() <= 0.01


def test_a_segmenter_agrees_with_the_cpu(nest, unet):
    assert_parity(*(ttt.predict(nest, unet, REGION, **where).probabilities for where in (ON_GPU, ON_CPU)))


def test_shift_and_context_agree_with_the_cpu(nest, lymph_node):
    ours, expected = (ttt.measure_shift(nest, lymph_node, REGION, **where) for where in (ON_GPU, ON_CPU))
    assert (ours.score, ours.verdict) == (pytest.approx(expected.score, rel=0.01), expected.verdict)
    ours, expected = (ttt.ablate_context(nest, lymph_node, REGION, **where) for where in (ON_GPU, ON_CPU))
    assert_parity(ours.probabilities, expected.probabilities)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="counts CUDA memory")
def test_clicks_leave_no_gpu_memory_behind(nest, lymph_node):
    held = []
    for _ in range(8):
        ttt.predict(nest, ttt.adapt(nest, lymph_node, REGION, "adabn"), REGION)
        held.append(torch.cuda.memory_allocated())
    assert np.median(np.diff(held)) <= 0
