"""Each published method against an independent computation."""

import copy

import numpy as np
import pytest
import torch
from skimage.exposure import match_histograms
from support import normalise, plain_patches, plain_probabilities
from torch import nn
from torch.nn import functional

import napari_ttt as ttt
from napari_ttt.adaptation.methods import histogram, macenko, reinhard
from napari_ttt.adaptation.methods.ttt_plus_plus import Alignment
from napari_ttt.models.colour import ColourMap
from napari_ttt.tasks.entropy import views_of
from napari_ttt.tasks.secondary import nt_xent, two_views

REGION = ttt.Region.box(400, 900, 248, 124)
EXACT = {"device": "cpu", "precision": "fp32"}


@pytest.fixture(scope="module")
def slide(nest):
    return ttt.open_slide(nest.path, mpp=0.97)  # the model's own scale, so both sides see the same pixels


@pytest.fixture(scope="module")
def pixels(slide, lymph_node):
    return plain_patches(slide, lymph_node, ttt.predict(slide, lymph_node, REGION, stride=62).boxes)


@pytest.fixture
def adapted(slide, lymph_node):
    return lambda method, **settings: ttt.adapt(slide, lymph_node, REGION, method, stride=62, **EXACT, **settings)


def logits(model, network, pixels):
    return network.classifier(network.encoder(normalise(model, pixels)))


def assert_moved_alike(ours, expected, source):
    def movement(network):
        return torch.cat(
            [(new - old).flatten() for new, old in zip(network.parameters(), source.parameters(), strict=True)]
        )

    assert movement(expected).norm() > 0
    assert (movement(ours) - movement(expected)).norm() < 0.02 * movement(expected).norm()


def test_adabn_is_batch_norm_in_training_mode(adapted, lymph_node, pixels):
    expected = logits(lymph_node, copy.deepcopy(lymph_node.network).train(), pixels).softmax(1)
    np.testing.assert_allclose(plain_probabilities(adapted("adabn"), pixels), expected, atol=1e-3)


def test_adabns_prior_blends_and_its_depth_stops(adapted, lymph_node, pixels):
    ours, source = adapted("adabn", prior=24, layers=1).network.encoder, lymph_node.network.encoder
    inputs, share = source.conv1(normalise(lymph_node, pixels)), 24 / (24 + len(pixels))
    for name, observed in (("running_mean", inputs.mean((0, 2, 3))), ("running_var", inputs.var((0, 2, 3)))):
        expected = share * getattr(source.bn1, name) + (1 - share) * observed
        torch.testing.assert_close(getattr(ours.bn1, name), expected, rtol=1e-3, atol=1e-4)
    assert torch.equal(ours.layer1[0].bn1.running_mean, source.layer1[0].bn1.running_mean)


def test_tent_is_adam_on_the_batch_norms_entropy(adapted, lymph_node, pixels):
    network = copy.deepcopy(lymph_node.network).train()
    weights = [p.requires_grad_() for m in network.modules() if isinstance(m, nn.BatchNorm2d) for p in m.parameters()]
    optimiser = torch.optim.Adam(weights, 1e-3)
    for _ in range(2):
        optimiser.zero_grad()
        torch.distributions.Categorical(logits=logits(lymph_node, network, pixels)).entropy().mean().backward()
        optimiser.step()
    ours = adapted("tent", steps=2)
    assert_moved_alike(ours.network, network, lymph_node.network)
    expected = logits(lymph_node, network, pixels).softmax(1).detach()
    np.testing.assert_allclose(plain_probabilities(ours, pixels), expected, atol=1e-3)


def contrast(model, network, batch, random):
    return nt_xent(network.projection(network.encoder(normalise(model, two_views(batch, random)))))


@pytest.mark.parametrize(
    ("settings", "is_trained"),
    [
        ({}, lambda name: not name.startswith("classifier")),
        ({"steps": 2, "anchor": 50}, lambda name: not name.startswith("classifier")),
        ({"trained": "norms"}, lambda name: ".bn" in name or "downsample.1" in name),
        ({"trained": "first-blocks"}, lambda name: name.startswith(("encoder.conv1", "encoder.bn1", "encoder.layer1"))),
    ],
)
def test_ttt_simclr_is_plain_gradient_descent(adapted, lymph_node, pixels, settings, is_trained):
    network, random = copy.deepcopy(lymph_node.network), np.random.default_rng(0)
    source = dict(lymph_node.network.named_parameters())
    weights = {name: weight.requires_grad_() for name, weight in network.named_parameters() if is_trained(name)}
    for _ in range(settings.get("steps", 1)):
        loss = contrast(lymph_node, network, pixels[random.permutation(len(pixels))], random)
        gradients = torch.autograd.grad(loss, list(weights.values()))
        for (name, weight), gradient in zip(weights.items(), gradients, strict=True):
            weight.data -= 0.01 * (gradient + settings.get("anchor", 0) * (weight.data - source[name]))
    assert_moved_alike(adapted("ttt-simclr", step_size=0.01, **settings).network, network, lymph_node.network)


def gaps(source, features):
    source, features = (np.asarray(each, float) for each in (source, features))
    covariance_gap = np.linalg.norm(np.cov(source.T) - np.cov(features.T)) ** 2 / (4 * source.shape[1] ** 2)
    return np.array([np.mean((source.mean(0) - features.mean(0)) ** 2), covariance_gap])


def test_ttt_plus_plus_aligns_in_units_of_the_noise_floor():
    source, features = torch.randn(300, 6), 1 + 2 * torch.randn(20, 6)
    floors = np.mean([gaps(source, source[rows]) for rows in np.random.default_rng(0).integers(300, size=(16, 20))], 0)
    expected = gaps(source, features) / floors @ [0.5, 1]
    assert Alignment(source, 20, np.random.default_rng(0))(features).item() == pytest.approx(expected, rel=1e-4)


def alignment(source, features, batches):
    """Liu et al.'s two terms, from sums of outer products, each over its mean for these batches of the source."""

    def moments(rows):
        centred = rows - rows.mean(0)
        return rows.mean(0), torch.einsum("ni,nj->ij", centred, centred) / (len(rows) - 1)

    def distances(rows):
        pairs = zip(moments(rows), moments(source), strict=True)
        return torch.stack([((ours - theirs) ** 2).sum() for ours, theirs in pairs])

    of_mean, of_covariance = distances(features) / sum(distances(source[rows]) for rows in batches) * len(batches)
    return 0.5 * of_mean + of_covariance


def test_ttt_plus_plus_steps_the_encoder_alone_on_its_three_terms(adapted, lymph_node, pixels):
    network = copy.deepcopy(lymph_node.network)

    def take_own_statistics(norm, inputs):
        norm.running_var, norm.running_mean = torch.var_mean(inputs[0], (0, 2, 3), correction=0)

    hooks = [norm.register_forward_pre_hook(take_own_statistics) for norm in network.batch_norms().values()]
    network.encoder(normalise(lymph_node, pixels))
    for hook in hooks:
        hook.remove()
    source = torch.tensor(lymph_node.profile.features["layer3"])
    random = np.random.default_rng(0)
    for_encoder, for_head = (random.integers(len(source), size=(16, len(pixels))) for _ in range(2))

    random = np.random.default_rng(0)
    batch = pixels[random.permutation(len(pixels))]
    features = network.encoder.requires_grad_().train()(normalise(lymph_node, batch))
    loss = 0.05 * alignment(source, features, for_encoder)
    loss = loss + 0.2 * alignment(network.projection(source), network.projection(features), for_head)
    loss = loss + contrast(lymph_node, network.eval(), batch, random)
    loss.backward()
    torch.optim.SGD(network.encoder.parameters(), 0.01).step()
    ours = adapted("ttt++", steps=1, step_size=0.01)
    assert ours.report.losses[0] == pytest.approx(loss.item(), rel=2e-3)
    assert_moved_alike(ours.network, network, lymph_node.network)


def test_memo_steps_once_for_each_patch_from_the_same_weights(adapted, slide, lymph_node, pixels):
    model, expected = adapted("memo", views=4, step_size=0.01), []
    for patch in pixels:
        network = copy.deepcopy(lymph_node.network).requires_grad_()
        mean = logits(lymph_node, network, views_of(patch, model.network.patch_step)).softmax(1).mean(0)
        (-(mean * mean.log()).sum()).backward()
        torch.optim.SGD(network.parameters(), 0.01).step()
        expected.append(logits(lymph_node, network, patch[None])[0].softmax(0).detach().numpy())
    assert np.abs(expected - plain_probabilities(lymph_node, pixels)).max() > 0.02
    np.testing.assert_allclose(ttt.predict(slide, model, REGION, stride=62, **EXACT).probabilities, expected, atol=2e-3)


def mapped(method, colours, source):
    colour_map = ColourMap()
    colour_map.load_state_dict(method.fit(torch.tensor(colours).double(), torch.tensor(source).double()), strict=False)
    return colour_map.recolour(colours[None])[0].astype(float)


@pytest.fixture(scope="module")
def colours(nest):
    return nest.read(900, 300, 300, 300).reshape(-1, 3).clip(min=1)


def test_histogram_matching_agrees_with_scikit_image(colours, lymph_node):
    source = lymph_node.profile.colours
    expected = match_histograms(colours[None], source[None], channel_axis=2)[0]
    assert np.abs(mapped(histogram, colours, source) - expected).mean() < 1.5


def test_reinhard_follows_the_papers_steps(colours, lymph_node):
    to_lms = np.array([[0.3811, 0.5783, 0.0402], [0.1967, 0.7244, 0.0782], [0.0241, 0.1288, 0.8444]])
    to_lab = np.diag([3**-0.5, 6**-0.5, 2**-0.5]) @ [[1, 1, 1], [1, 1, -2], [1, -1, 0]]
    ours, theirs = (np.log10((each + 1.0) @ to_lms.T) @ to_lab.T for each in (colours, lymph_node.profile.colours))
    lab = (ours - ours.mean(0)) * theirs.std(0) / ours.std(0) + theirs.mean(0)
    expected = (10 ** (lab @ np.linalg.inv(to_lab).T) @ np.linalg.inv(to_lms).T - 1).clip(0, 255)
    np.testing.assert_allclose(mapped(reinhard, colours, lymph_node.profile.colours), expected, atol=0.6)


def test_macenko_recovers_known_stains_and_restains():
    amounts = np.random.default_rng(0).uniform(0.9, 1.5, (6000, 2))
    amounts[:2000, 0] = amounts[2000:4000, 1] = 0
    ours = functional.normalize(torch.tensor([[0.65, 0.25], [0.70, 0.92], [0.29, 0.25]]), dim=0).numpy()
    theirs = functional.normalize(torch.tensor([[0.55, 0.21], [0.75, 0.80], [0.37, 0.56]]), dim=0).numpy()
    colours, source = (
        (256 * np.exp(-amounts * strength @ stains.T) - 1).round().astype(np.uint8)
        for stains, strength in ((ours, [1, 1]), (theirs, [0.8, 1.2]))
    )
    np.testing.assert_allclose(macenko.find_stains(torch.tensor(colours).double())[0], ours, atol=0.01)
    assert np.abs(mapped(macenko, colours, source) - source).mean() < 1


@pytest.mark.parametrize(("colour", "message"), [(250, "too little stain"), (100, "cannot tell two stains apart")])
def test_macenko_refuses_what_has_no_two_stains(colour, message):
    with pytest.raises(ttt.Error, match=message):
        macenko.find_stains(torch.full((500, 3), colour).double() + torch.linspace(0, 4, 500)[:, None])


def test_a_colour_method_moves_real_tissue_to_the_source_and_keeps_black(adapted, lymph_node, pixels):
    colour_map = adapted("histogram").network.colour
    np.testing.assert_allclose(colour_map(pixels).mean((0, 2, 3)), lymph_node.profile.colours.mean(0), atol=2)
    assert not colour_map(torch.zeros(1, 3, 4, 4, dtype=torch.uint8)).any()
