import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from napari_ttt.tasks import augment
from napari_ttt.tasks.secondary import nt_xent, two_views


def noise(count, side=16):
    return 255 * torch.rand(count, 3, side, side, generator=torch.Generator().manual_seed(0))


@given(st.integers(2, 6), st.integers(0, 100))
def test_nt_xent_matches_its_formula(pairs, seed):
    vectors = np.random.default_rng(seed).normal(size=(2 * pairs, 5))

    def affinity(i, j):
        return math.exp(vectors[i] @ vectors[j] / np.linalg.norm(vectors[i]) / np.linalg.norm(vectors[j]) / 0.5)

    views = range(2 * pairs)
    terms = [
        -math.log(affinity(i, (i + pairs) % (2 * pairs)) / sum(affinity(i, k) for k in views if k != i)) for i in views
    ]
    assert nt_xent(torch.tensor(vectors)).item() == pytest.approx(np.mean(terms), rel=1e-5)


def test_flips_are_the_eight_symmetries():
    image = noise(1)
    symmetries = {
        side.rot90(turns, (1, 2)).numpy().tobytes() for side in (image[0], image[0].flip(2)) for turns in range(4)
    }
    flipped = augment.flip(image.repeat(100, 1, 1, 1), np.random.default_rng(0))
    assert {each.numpy().tobytes() for each in flipped} == symmetries


def test_no_strength_changes_nothing():
    images, random = noise(4), np.random.default_rng(0)
    torch.testing.assert_close(augment.jitter_colour(images, random, 0, 0), images, atol=1e-3, rtol=0)
    torch.testing.assert_close(augment.jitter_stains(images, random, 0), images, atol=1e-3, rtol=0)
    for image, warped in zip(images, augment.warp(images, random, 1, 0), strict=True):
        assert torch.allclose(warped, image, atol=1e-2) or torch.allclose(warped, image.flip(2), atol=1e-2)


@pytest.mark.parametrize("transform", [augment.mild, augment.strong, augment.simclr_view])
def test_each_image_gets_its_own_repeatable_draw(transform):
    images = noise(1).repeat(6, 1, 1, 1)
    first, second = (transform(images, np.random.default_rng(3)) for _ in range(2))
    assert torch.equal(first, second)
    assert len(first.unique(dim=0)) == 6
    assert 0 <= first.min() <= first.max() <= 255


def test_a_fifth_of_simclr_views_are_grey():
    views = two_views(noise(500, side=4), np.random.default_rng(0))
    assert ((views.amax(1) - views.amin(1)).amax((1, 2)) < 0.01).float().mean() == pytest.approx(0.2, abs=0.04)
