import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from scipy.stats import wasserstein_distance
from support import plain_patches, write_patches, write_slide

import napari_ttt as ttt
from napari_ttt.cli import main
from napari_ttt.models import pixelcnn
from napari_ttt.sample_data import BUNDLED_MODELS

REGION = ttt.Region.box(300, 800, 372, 372)


def test_a_pixels_probability_depends_on_no_later_pixel(lymph_node):
    image = torch.randint(256, (1, 3, 9, 9), generator=torch.Generator().manual_seed(0))
    before = lymph_node.pixelcnn.network(image).flatten()
    for position, channel in itertools.product(range(81), range(3)):
        changed = image.clone()
        changed[0, channel].view(-1)[position] ^= 128
        after = lymph_node.pixelcnn.network(changed).flatten()
        assert torch.equal(after[:position], before[:position])
        assert not torch.equal(after[position : position + 2], before[position : position + 2])


def test_the_probabilities_of_all_colours_sum_to_one(lymph_node, nest, monkeypatch):
    """Over all 256³ values of a real crop's last pixel. The network's outputs there do not depend on it."""
    crop, calls = torch.from_numpy(nest.read(500, 500, 6, 6)).permute(2, 0, 1)[None], []
    mixture = pixelcnn._log_mixture
    monkeypatch.setattr(pixelcnn, "_log_mixture", lambda *given: calls.append(given) or mixture(*given))
    for colour in (0, 255):
        crop[..., -1, -1] = colour
        lymph_node.pixelcnn.network(crop)
    (parameters, errors_of_black, _), (again, errors_of_white, _) = (
        [part[..., -1:, -1:] for part in call] for call in calls
    )
    assert torch.equal(parameters, again)
    green, blue = torch.meshgrid(*[torch.arange(256.0)] * 2, indexing="ij")
    total = 0.0
    for red in range(256):
        levels = torch.stack([torch.full_like(green, red), green, blue])[None, None]
        total += mixture(parameters, errors_of_black.lerp(errors_of_white, levels / 255), levels).double().exp().sum()
    assert total == pytest.approx(1, abs=1e-3)


def test_the_mixture_by_hand():
    parameters = np.random.default_rng(0).normal(size=(3, 10))
    levels, errors, shares = (0, 90, 255), np.array([0.3, -0.5, 1.0]), []
    for row in parameters:
        red, green, blue = errors - row[1:4]
        gaps = np.array([red, green - row[7] * red, blue - row[8] * red - row[9] * green])
        upper, lower = (expit((gaps + side / 16) / np.exp(row[4:7])) for side in (1, -1))
        shares.append(upper[0] * (upper[1] - lower[1]) * (1 - lower[2]))
    given = (torch.tensor(values)[..., None, None] for values in (parameters[None], errors[None, None], [[levels]]))
    assert pixelcnn._log_mixture(*given).exp().item() == pytest.approx(softmax(parameters[:, 0]) @ shares)


def test_the_score_and_the_map_match_a_plain_loop(nest, lymph_node):
    found = ttt.map_likelihood(nest, lymph_node, REGION)
    crops = plain_patches(nest, lymph_node, found.boxes)[:, :, 32:64, 32:64]
    expected = [lymph_node.pixelcnn.network(crop[None]).sum().item() / (3 * 32 * 32) for crop in crops]
    np.testing.assert_allclose(found.values, expected, atol=0.02)
    score = ttt.measure_likelihood(nest, lymph_node, REGION).score
    assert score == pytest.approx(wasserstein_distance(lymph_node.pixelcnn.source, found.values), rel=1e-4)


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_the_bundled_ones_are_small(name):
    assert (BUNDLED_MODELS[name] / "pixelcnn.safetensors").stat().st_size < 2e6


@pytest.mark.slow
def test_it_trains_and_finds_noise_with_no_classifier(nest, tmp_path):
    tissue = nest.read(200, 200, 384, 384)
    patches = write_patches(
        tmp_path / "patches", torch.from_numpy(tissue).view(6, 64, 6, 64, 3).permute(0, 2, 4, 1, 3).flatten(0, 1)
    )
    for steps, data in (("1", nest.path), ("40", patches)):
        assert (
            main(
                [
                    "pixelcnn",
                    str(data),
                    "--mpp",
                    "4" if steps == "1" else "0.5",
                    "--steps",
                    steps,
                    "--out",
                    str(tmp_path / steps),
                ]
            )
            == 0
        )
    trained = ttt.load_pixelcnn(tmp_path / "40")
    assert trained.source.mean() > ttt.load_pixelcnn(tmp_path / "1").source.mean() + 0.5
    noisy = (tissue + np.random.default_rng(0).normal(0, 15, tissue.shape)).clip(0, 255).astype("u1")
    clean, shifted = (
        ttt.measure_likelihood(ttt.open_slide(write_slide(tmp_path / f"{name}.tiff", pixels)), trained).score
        for name, pixels in (("clean", tissue), ("noisy", noisy))
    )
    assert shifted > 0.5 > 0.1 > clean


def test_what_is_lacking_is_named(nest, lymph_node, tmp_path):
    with pytest.raises(ttt.Error, match=r"no PixelCNN.*--pixelcnn-steps"):
        ttt.measure_likelihood(nest, replace(lymph_node, pixelcnn=None))
    with pytest.raises(ttt.Error, match=r"no pixelcnn\.safetensors"):
        ttt.load_pixelcnn(tmp_path)
    (tmp_path / "pixelcnn.safetensors").write_bytes(
        (BUNDLED_MODELS["colorectal"] / "pixelcnn.safetensors").read_bytes()[:999]
    )
    with pytest.raises(ttt.Error, match="is damaged"):
        ttt.load_pixelcnn(tmp_path)
