"""The training losses and SWAD, against their formulas."""

import copy
import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from support import plain_activations, same_weights, tiny_model
from torch.nn import functional

import napari_ttt as ttt
from napari_ttt.data.fields import Fields
from napari_ttt.tasks.secondary import nt_xent, rsp_loss, two_views
from napari_ttt.training.encoders import untrained_model
from napari_ttt.training.miro import Miro, recording
from napari_ttt.training.objective import Objective
from napari_ttt.training.schedule import set_rate
from napari_ttt.training.settings import TrainingSettings
from napari_ttt.training.swad import Swad

IMAGES = 255 * torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
LABELS = torch.tensor([0, 1, 0, 1])


def test_the_joint_loss_is_the_thesis_sum_and_views_leave_the_statistics_alone():
    model = tiny_model(secondary_task="simclr")
    reference = copy.deepcopy(model.network)
    primary = functional.cross_entropy(reference.train()(IMAGES), LABELS)
    secondary = nt_xent(reference.projection(reference.eval().encode(two_views(IMAGES, np.random.default_rng(0)))))
    found = Objective(model, TrainingSettings(mpp=1))(IMAGES, LABELS, np.random.default_rng(0))
    torch.testing.assert_close(found.total, 0.99 * primary + 0.01 * secondary)
    assert same_weights(model.network, reference)


def test_rsp_equals_encoding_each_order_and_pair_in_a_loop():
    network, losses = tiny_model(secondary_task="rsp").network, []
    network.order_head.order[2].weight.mul_(300)
    fields = torch.cat([IMAGES, IMAGES / 2, 255 - IMAGES], 1)
    for label, order in enumerate(itertools.permutations(range(3))):
        a, b, c = (network.encode(fields[:, 3 * place : 3 * place + 3]) for place in order)
        pairs = [network.order_head.pair(torch.cat(pair, 1)) for pair in ((a, b), (b, c), (a, c))]
        losses.append(functional.cross_entropy(network.order_head.order(torch.cat(pairs, 1)), torch.full((4,), label)))
    torch.testing.assert_close(rsp_loss(network, fields), torch.stack(losses).mean())


def test_the_three_fields_are_concentric(nest, tiny):
    prediction = ttt.predict(nest, tiny, ttt.Region.box(700, 700, 128, 128))
    (fields,) = Fields.around(prediction.patches).read(np.arange(1), torch.device("cpu"))
    x, y = (prediction.boxes[0, :2] + 64).tolist()
    for field, half in zip(fields.split(3), (64, 128, 256), strict=True):
        expected = Image.fromarray(nest.read(x - half, y - half, 2 * half, 2 * half)).resize((32, 32), Image.BILINEAR)
        np.testing.assert_allclose(field.permute(1, 2, 0), expected, atol=1)


def test_miro_by_its_formula_beside_the_joint_loss_with_frozen_norms():
    model = tiny_model(secondary_task="simclr")
    oracle, objective = copy.deepcopy(model), Objective(model, TrainingSettings(mpp=1, miro=True, miro_weight=2))
    model.network.encoder.conv1.weight.data *= 1.5
    gaps = (
        plain_activations(model, IMAGES, layer) - plain_activations(oracle, IMAGES, layer)
        for layer in ("act1", "layer1")
    )
    expected = sum(np.mean(gap**2 / 0.1 + np.log(0.1)) / 2 for gap in gaps)
    total, primary, secondary = objective(IMAGES, LABELS, np.random.default_rng(0))
    assert total.item() == pytest.approx(0.99 * primary.item() + 0.01 * secondary.item() + 2 * expected, abs=1e-4)
    assert same_weights(model.network.encoder.bn1, oracle.network.encoder.bn1)
    assert [group["lr"] for group in objective.optimiser().param_groups] == pytest.approx([3e-4, 3e-3])


def test_an_oracle_of_another_kind_pulls_on_the_encoder():
    settings = TrainingSettings(mpp=1, encoder="vit_tiny_patch16_224", input_px=48, weights="random")
    network = tiny_model().network.requires_grad_()
    miro = Miro(network, untrained_model("", ("a", "b"), 32, settings).network)
    optimiser, losses = torch.optim.Adam(network.parameters(), 1e-3), []
    for _ in range(5):
        with recording(network, network.layers) as features:
            network(IMAGES)
        losses.append(miro(features, IMAGES))
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0] - 0.1


@pytest.mark.parametrize(
    ("losses", "averaged", "stops"),
    [
        # The valley starts at the first 1.0, with a threshold of 1.43, and reaches back to 1.2 but not to 2.
        ([5, 2, 1.2, 1.0, 1.1, 1.2, 2, 1.3, 2, 2, 2, 2, 2, 2], range(2, 8), True),
        ([1, 1, 1, 2, 2], range(3), False),
        ([5, 4, 3, 2], [3], False),
    ],
)
def test_swad_by_hand(losses, averaged, stops):
    swad = Swad()
    for segment, loss in enumerate(losses):
        assert not swad.has_left_the_valley
        for step in (0, 1):
            swad.add_step(torch.tensor([10.0 * segment + step]))
        swad.end_segment(loss)
        state, swad = swad.state_dict(), Swad()
        swad.load_state_dict(state)
    assert (swad.average.item(), swad.has_left_the_valley) == (10 * np.mean(averaged) + 0.5, stops)


def test_the_thesis_halves_its_rate_every_5000_steps():
    optimiser, rates = torch.optim.Adam([torch.zeros(1)], 1e-3), []
    for done in (4999, 5000, 15_000):
        set_rate(optimiser, "halving", done, 20_000)
        rates.append(optimiser.param_groups[0]["lr"])
    assert rates == [1e-3, 5e-4, 1.25e-4]
