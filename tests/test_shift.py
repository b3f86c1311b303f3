from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import wasserstein_distance
from support import plain_activations, plain_patches

import napari_ttt as ttt
from napari_ttt.sample_data import SAMPLE_SLIDES
from napari_ttt.shift.dsm import wasserstein_per_filter
from napari_ttt.shift.verdict import Sample, shift_ratio, verdict_for

REGION = ttt.Region.box(300, 800, 496, 496)


@given(st.integers(1, 60), st.integers(1, 60), st.integers(0, 100))
def test_distances_equal_scipys(m, n, seed):
    random = np.random.default_rng(seed)
    source, target = random.normal(size=(m, 4)).clip(min=0), random.integers(3, size=(n, 4)).astype(float)
    expected = [wasserstein_distance(source[:, k], target[:, k]) for k in range(4)]
    np.testing.assert_allclose(wasserstein_per_filter(source, target), expected, atol=1e-12)


@pytest.mark.parametrize("layer", ["act1", "layer3"])
def test_the_score_is_the_papers_dsm(nest, lymph_node, layer):
    shift = ttt.measure_shift(nest, lymph_node, REGION, layer=layer)
    pixels = plain_patches(nest, lymph_node, ttt.predict(nest, lymph_node, REGION).boxes)
    means, source = (
        plain_activations(lymph_node, pixels, layer).mean((2, 3)),
        lymph_node.profile.features[layer],
    )
    expected = np.mean([wasserstein_distance(source[:, k], means[:, k]) for k in range(means.shape[1])])
    assert shift.score == pytest.approx(expected, rel=0.02)


def test_one_class_is_no_shift_but_an_offset_is():
    random = np.random.default_rng(0)
    labels = np.repeat([0, 1], 500)
    source = Sample({"stem": random.normal(size=(1000, 32)) + 2 * labels[:, None]}, 3 * labels)

    def verdict(offset):
        region = Sample({"stem": random.normal(size=(32, 32)) + 2 + offset}, np.full(32, 3))
        return verdict_for(shift_ratio(source, np.zeros(1000), region, 32))

    assert (verdict(0), verdict(3)) == ("none", "strong")


def test_the_sample_is_shifted_for_the_models_and_not_from_itself(nest, lymph_node):
    assert ttt.measure_shift(nest, lymph_node, REGION).verdict == "strong"
    same = ttt.measure_shift(nest, lymph_node, reference=nest, stride=96)
    assert (same.score, same.verdict) == (0, "none")
    other = ttt.open_slide(SAMPLE_SLIDES["prostate"])
    assert ttt.measure_shift(nest, lymph_node, reference=other, stride=96).verdict == "strong"


def test_overlapping_patches_count_for_their_area(nest, lymph_node):
    shift = ttt.measure_shift(nest, lymph_node, ttt.Region.box(600, 600, 186, 186), stride=8)
    assert len(shift.features) > 100
    assert shift.verdict == "too-few-patches"


def test_what_is_lacking_is_named(nest, lymph_node):
    with pytest.raises(ttt.Error, match="needs a profile"):
        ttt.measure_shift(nest, replace(lymph_node, profile=None), REGION)
    with pytest.raises(ttt.Error, match="no layer 'layer9': choose from act1, layer1"):
        ttt.measure_shift(nest, lymph_node, REGION, layer="layer9")
