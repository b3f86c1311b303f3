from dataclasses import replace

import numpy as np
import pytest
import torch
from support import assert_parity, plain_patches, plain_probabilities

import napari_ttt as ttt

REGION = ttt.Region.box(400, 900, 250, 125)


@pytest.fixture(scope="module")
def sweep(nest, lymph_node):
    return ttt.ablate_context(nest, lymph_node, REGION)


def test_every_size_matches_a_plain_crop_and_pad(nest, lymph_node, sweep):
    assert sweep.context_px.tolist() == list(range(32, -1, -1))
    pixels, expected = plain_patches(nest, lymph_node, sweep.boxes), []
    for context in sweep.context_px:
        kept = slice(32 - context, 64 + context)
        masked = torch.zeros_like(pixels)
        masked[..., kept, kept] = pixels[..., kept, kept]
        expected.append(plain_probabilities(lymph_node, masked))
    assert_parity(sweep.probabilities, np.array(expected))


def test_full_context_is_the_ordinary_prediction(nest, lymph_node, sweep):
    prediction = ttt.predict(nest, lymph_node, REGION)
    assert np.array_equal(sweep.boxes, prediction.boxes)
    assert np.array_equal(sweep.probabilities[0], prediction.probabilities)


def test_changes_are_counted_between_neighbouring_sizes(sweep):
    labels = np.array([[0, 0, 0, 1], [0, 1, 1, 1], [0, 1, 0, 1]])
    made_up = replace(sweep, patches=sweep.patches.subset(np.arange(4)), probabilities=np.eye(2)[labels])
    assert made_up.changes.tolist() == [0, 1, 2, 0]
    assert "2 of 4 patches keep their class, 1 change once and 1 swing" in made_up.summary


def test_a_model_with_no_centre_keeps_a_third(nest, colorectal):
    sweep = ttt.ablate_context(nest, colorectal, ttt.Region.box(600, 600, 148, 148))
    assert (sweep.centre_px, sweep.context_px[0], sweep.context_px[-1]) == (50, 50, 0)
    assert sweep.probabilities.shape == (33, 1, 8)


def test_a_centre_larger_than_the_patch_is_refused(nest, lymph_node):
    with pytest.raises(ttt.Error, match="centre of 100 px"):
        ttt.ablate_context(nest, lymph_node, centre=100)
