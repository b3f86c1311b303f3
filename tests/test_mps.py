"""The code for Apple's MPS, on a simulation of what that device refuses."""

from functools import partial

import numpy as np
import pytest
import torch
from simulated_mps import Unsupported, simulated_mps
from support import write_patches

import napari_ttt as ttt
from napari_ttt.cli import main
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.tasks.shifts import SIMULATED_SHIFTS, simulate

pytestmark = pytest.mark.skipif(torch.backends.mps.is_available(), reason="test_gpu.py tries the real one")
REGION = ttt.Region.box(300, 800, 190, 190)
ON_MPS = {"device": "mps", "precision": "fp32"}
ON_CPU = {"device": "cpu", "precision": "fp32"}


@pytest.fixture
def mps(monkeypatch):
    return partial(simulated_mps, monkeypatch)


def test_mps_is_chosen_only_by_name(mps, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with mps():
        assert [choose_runtime(name).device.type for name in (None, "auto", "mps")] == ["cpu", "cpu", "mps"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda maps: torch.batch_norm_update_stats(maps, None, None, 0.0), "no MPS kernel"),
        (lambda maps: maps.double().cpu(), "no float64"),
        (lambda maps: torch.ones(2).to(maps.device, non_blocking=True), "freed"),
        (lambda maps: maps + torch.ones(2), "two devices"),
        (lambda maps: maps.numpy(), "no array"),
    ],
)
def test_the_simulation_refuses_what_mps_does(mps, mistake, message):
    with mps(is_alone=True), pytest.raises(Unsupported, match=message):
        mistake(torch.ones(2, 2, 2, 2, device="mps"))
    with mps(), pytest.raises(Unsupported, match="outside its lock"):
        torch.ones(2, device="mps")


@pytest.mark.parametrize(
    "method", ["auto", "tent", "ttt++", "memo", "macenko", "cyclegan"]
)  # the others share their code
def test_adapting_gives_the_cpus_map(mps, nest, lymph_node, tinter, method):
    settings = {
        "auto": {"scope": "region"},
        "memo": {"views": 2},
        "ttt++": {"steps": 1},
        "cyclegan": {"translator": tinter},
    }.get(method, {})
    region = ttt.Region.box(300, 800, 620, 620) if method == "auto" else REGION

    def adapted_map(where):
        model = ttt.adapt(nest, lymph_node, region, method, stride=96 if method == "auto" else 48, **where, **settings)
        assert not model.report.declined
        return ttt.predict(nest, model, REGION, stride=48, **where).probabilities

    with mps() as used:
        found = adapted_map(ON_MPS)
    assert "convolution" in used
    np.testing.assert_allclose(found, adapted_map(ON_CPU), atol=0.01)


def test_shift_and_context_are_the_cpus(mps, nest, lymph_node):
    def results(where):
        shift = ttt.measure_shift(nest, lymph_node, REGION, stride=48, **where)
        sweep = ttt.ablate_context(nest, lymph_node, REGION, stride=96, fill="blur", **where)
        return shift.score, sweep.probabilities

    with mps():
        score, probabilities = results(ON_MPS)
    expected_score, expected = results(ON_CPU)
    assert score == pytest.approx(expected_score, rel=1e-3)
    np.testing.assert_allclose(probabilities, expected, atol=1e-3)


def test_reduced_precision_and_simulated_shifts_run(mps, nest, tiny):
    pixels = torch.from_numpy(nest.read(300, 300, 32, 32)).permute(2, 0, 1)[None]
    with mps():
        found = ttt.predict(nest, tiny, REGION, device="mps").probabilities
    np.testing.assert_allclose(found, ttt.predict(nest, tiny, REGION, **ON_CPU).probabilities, atol=0.01)
    for name in SIMULATED_SHIFTS:
        with mps(is_alone=True):
            shifted = simulate(pixels.to("mps"), name, 1).cpu()
        assert torch.equal(shifted, simulate(pixels, name, 1))


def test_training_runs(mps, nest, tmp_path):
    pixels = torch.from_numpy(nest.read(200, 200, 64, 1536)).view(24, 64, 64, 3).permute(0, 3, 1, 2)
    write_patches(tmp_path / "data/a", pixels[:12])
    write_patches(tmp_path / "data/b", pixels[12:])
    small = ["--stages", "1", "--weights", "random", "--steps", "2", "--batch-size", "4", "--mpp", "0.5"]
    recipe = ["--task", "simclr", "--swad", "--augment", "strong", "--device", "mps", "--precision", "fp32"]
    with mps(is_alone=True) as used:
        assert main(["train", str(tmp_path / "data"), *small, *recipe, "--out", str(tmp_path / "model")]) == 0
    assert "convolution_backward" in used
