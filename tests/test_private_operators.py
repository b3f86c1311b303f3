"""A torch whose private operators have changed, and a caller's own cuDNN settings."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from support import assert_parity, plain_patches, plain_probabilities

import napari_ttt as ttt
from napari_ttt.adaptation import statistics
from napari_ttt.inference import int8_engine, kernels, quantising
from napari_ttt.inference.runtime import choose_runtime, cpu_has

REGION = ttt.Region.box(300, 800, 300, 300)
with_avx2 = pytest.mark.skipif(not cpu_has("avx2"), reason="needs an x86 CPU")
with_int8 = pytest.mark.skipif(not cpu_has("avx512_vnni"), reason="needs a CPU with VNNI")


@pytest.fixture(autouse=True)
def unprobed():
    probes = (kernels.kernels_work, quantising.int8_works, statistics.fused_moments_work)
    for probe in probes:
        probe.cache_clear()
    yield
    for probe in probes:
        probe.cache_clear()


def spoil(monkeypatch, owner, name, change):
    working = getattr(owner, name)
    replacements = {
        "missing": None,
        "other arguments": lambda only_one: working(only_one),
        "wrong answer": lambda *arguments: working(*arguments).flip(-1),
    }
    monkeypatch.setattr(owner, name, replacements[change])  # torch.ops would look a deleted name up again


@with_avx2
def test_todays_operators_pass_without_drawing_random_numbers():
    state = torch.get_rng_state()
    assert kernels.kernels_work("fp32") and statistics.fused_moments_work()
    assert kernels.has_kernels(torch.device("cpu"), "bf16") == cpu_has("avx512_bf16")
    assert not cpu_has("avx512_vnni") or quantising.int8_works()
    assert torch.equal(state, torch.get_rng_state())


@with_avx2
@pytest.mark.parametrize(
    ("name", "change", "precision"),
    [
        ("_reorder_convolution_weight", "missing", "fp32"),
        ("_convolution_pointwise", "other arguments", None),
        ("_convolution_pointwise", "wrong answer", None),
        ("_linear_pointwise", "wrong answer", "fp32"),
    ],
)
def test_a_changed_kernel_is_left_for_the_public_path(nest, monkeypatch, caplog, name, change, precision):
    spoil(monkeypatch, torch.ops.mkldnn, name, change)
    model = ttt.load_model("lymph-node")  # a new one, which has no engine yet
    found = ttt.predict(nest, model, REGION, device="cpu", precision=precision)
    assert_parity(found.probabilities, plain_probabilities(model, plain_patches(nest, model, found.boxes)))
    assert caplog.text.count("without oneDNN's fused fp32 kernels") == 1


@with_int8
@pytest.mark.parametrize(
    ("name", "change"),
    [("qconv_prepack", "other arguments"), ("qconv_pointwise", "wrong answer"), ("qconv2d_pointwise", "missing")],
)
def test_a_large_map_does_without_changed_int8_kernels(nest, lymph_node, monkeypatch, name, change):
    expected = ttt.predict(nest, lymph_node, REGION, device="cpu")
    spoil(monkeypatch, torch.ops.onednn, name, change)
    monkeypatch.setattr(int8_engine, "MIN_PATCHES", 10)
    found = ttt.predict(nest, lymph_node, REGION, device="cpu")
    assert not quantising.int8_works()
    assert np.array_equal(found.probabilities, expected.probabilities)


@pytest.mark.parametrize("is_missing", [False, True])
def test_batch_statistics_are_numpys_with_or_without_the_fused_operator(monkeypatch, is_missing):
    if is_missing:
        monkeypatch.delattr(torch, "batch_norm_update_stats")
    maps = np.random.default_rng(0).normal(3, 2, (7, 3, 5, 6)).astype(np.float32)
    found = statistics._moments(torch.from_numpy(maps))
    np.testing.assert_allclose(found, [maps.mean((0, 2, 3)), maps.var((0, 2, 3))], rtol=1e-5)


def test_the_runtime_is_chosen_without_private_names(monkeypatch):
    expected = choose_runtime("cpu")
    for name in dir(torch.cpu):
        if name.startswith("_is_"):
            monkeypatch.delattr(torch.cpu, name)
    assert choose_runtime("cpu") == expected


# In a process of its own, since torch cannot be given back its defaults. The caller's changes add up.
CUDNN_CHECK = """
import torch
from torch import backends
from torch.backends import cudnn
from napari_ttt.inference.runtime import Runtime

def settings():
    found = [cudnn.enabled, cudnn.benchmark, cudnn.deterministic]
    callers = backends.fp32_precision
    for inherited in (callers, "ieee", "tf32", "none", callers):  # a switch that was not set must still follow
        backends.fp32_precision = inherited
        found += [each.fp32_precision for each in (cudnn, cudnn.conv, cudnn.rnn, backends.cuda.matmul)]
    try:
        return [*found, callers, cudnn.allow_tf32]
    except RuntimeError:
        return [*found, callers]

runtime = Runtime(torch.device("cuda"), "fp32")
for owner, name, value in [
    (cudnn, "benchmark", True),
    (backends, "fp32_precision", "ieee"),
    (backends, "fp32_precision", "tf32"),
    (cudnn, "fp32_precision", "tf32"),
    (cudnn.conv, "fp32_precision", "ieee"),
    (cudnn.conv, "fp32_precision", "tf32"),
    (cudnn, "allow_tf32", False),
    (cudnn, "allow_tf32", True),
]:
    setattr(owner, name, value)
    before = settings()
    with runtime.repeatable():
        with runtime.repeatable():
            pass
        assert (cudnn.conv.fp32_precision, cudnn.benchmark, cudnn.deterministic) == ("ieee", False, True)
    assert settings() == before, (name, value)
"""


def test_the_callers_cudnn_settings_are_overruled_and_then_restored():
    result = subprocess.run([sys.executable, "-c", CUDNN_CHECK], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
