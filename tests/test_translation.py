import json

import numpy as np
import pytest
import torch
from PIL import Image
from support import plain_patches, plain_probabilities, same_weights, write_patches, write_tinter

import napari_ttt as ttt
from napari_ttt.cli import main
from napari_ttt.data.patches import LoadedPatches
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.translator import StainGenerator, load_translator
from napari_ttt.shift.likelihood import likelihood_of
from napari_ttt.training.cyclegan import TranslationNetworks, fit_translator
from napari_ttt.training.settings import TranslatorSettings

REGION = ttt.Region.box(500, 500, 250, 250)
TINT = torch.tensor([25.5, 0, 0]).view(3, 1, 1)


def stirred(module):
    torch.manual_seed(0)
    for weights in module.parameters():
        weights.data += 0.03 * torch.randn_like(weights)
    return module


@pytest.fixture(scope="module")
def stains(nest):
    """Different places, of which the second lack some green."""
    pixels = torch.from_numpy(nest.read(200, 200, 512, 512)).view(8, 64, 8, 64, 3).permute(0, 2, 4, 1, 3).flatten(0, 1)
    return pixels[::2], (pixels[1::2] * torch.tensor([1, 0.7, 1]).view(3, 1, 1)).byte()


def test_the_losses_are_the_papers_and_each_trains_its_own_networks():
    gan, (source, target) = stirred(TranslationNetworks()), torch.rand(2, 2, 3, 64, 64) * 2 - 1
    (to_source, to_target), (is_source, is_target) = (each.translate for each in gan.generators), gan.critics
    losses, fakes = gan([source, target]), (to_source(target), to_target(source))
    expected = [
        (is_source(fakes[0]) - 1).square().mean() + (is_target(fakes[1]) - 1).square().mean(),
        (to_target(fakes[0]) - target).abs().mean() + (to_source(fakes[1]) - source).abs().mean(),
        (to_source(source) - source).abs().mean() + (to_target(target) - target).abs().mean(),
        sum(
            ((critic(real) - 1).square().mean() + critic(fake).square().mean()) / 2
            for critic, real, fake in zip(gan.critics, (source, target), fakes, strict=True)
        ),
    ]
    torch.testing.assert_close(torch.stack(losses), torch.stack(expected), atol=1e-5, rtol=1e-4)
    for loss, spared in ((sum(losses[:3]), gan.critics), (losses.critics, gan.generators)):
        slopes = torch.autograd.grad(loss, list(spared.parameters()), retain_graph=True, allow_unused=True)
        assert not any(each is not None and each.any() for each in slopes)


def test_a_pixel_depends_only_on_what_is_within_reach():
    generator, pixels = stirred(StainGenerator()), 255 * torch.rand(1, 3, 101, 101)
    reach = generator.reach_px
    whole, part = generator(pixels), generator(pixels[..., 40 - reach : 50 + reach, 40 - reach : 50 + reach])
    torch.testing.assert_close(whole[..., 40:50, 40:50], part[..., reach:-reach, reach:-reach], atol=1e-3, rtol=0)
    assert (whole - pixels).abs().mean() > 1


@pytest.mark.slow
def test_training_learns_a_tint(stains):
    settings = TranslatorSettings(mpp=1, steps=120, batch_size=2, learning_rate=1e-3, identity_weight=0, cycle_weight=3)
    translator = fit_translator(*map(LoadedPatches, stains), settings, choose_runtime())
    source, target = (each.float().mean((0, 2, 3)) for each in stains)
    translated = translator.to_source(stains[1]).mean((0, 2, 3))
    assert (translated - source).norm() < (target - source).norm() / 2


def test_a_stopped_run_ends_with_the_weights_of_an_unbroken_one(stains, tmp_path):
    arguments = (*map(LoadedPatches, stains), TranslatorSettings(mpp=1, steps=6, batch_size=1), choose_runtime())
    seen = []

    def stop(step):
        seen.append(step.done)
        if seen == [1, 2, 3]:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        fit_translator(*arguments, stop, checkpoints=tmp_path)
    resumed = fit_translator(*arguments, stop, checkpoints=tmp_path)
    assert seen == [1, 2, 3, 4, 5, 6]
    assert same_weights(resumed.to_source, fit_translator(*arguments).to_source)


def test_the_command_and_python_take_slides_and_patches_and_write_a_folder(stains, nest, tmp_path):
    sides = ["--source", str(nest.path), "--target", str(write_patches(tmp_path / "new", stains[1]))]
    command = ["cyclegan", *sides, "--mpp", "1", "--steps", "2", "--batch-size", "1", "--out", str(tmp_path / "out")]
    assert main(command) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "out"]
    assert (
        load_translator(tmp_path / "out").fingerprint
        == load_translator(tmp_path / "out/snapshots/step-000002").fingerprint
    )
    assert Image.open(tmp_path / "out/samples.png").width > 500
    assert main(command) == 1
    translator = ttt.train_translator(nest, str(tmp_path / "new"), tmp_path / "python", mpp=1, steps=2, batch_size=1)
    assert translator.fingerprint == load_translator(tmp_path / "out").fingerprint


def test_the_method_classifies_and_scores_the_translated_tissue(nest, lymph_node, tinter, tmp_path):
    slide = ttt.open_slide(nest.path, mpp=0.97)
    adapted = ttt.adapt(slide, lymph_node, REGION, "cyclegan", translator=tinter)
    found = ttt.predict(slide, adapted, REGION, precision="fp32")
    tinted = (plain_patches(slide, lymph_node, found.boxes) - TINT).clamp(0, 255)
    np.testing.assert_allclose(found.probabilities, plain_probabilities(lymph_node, tinted), atol=1e-3)
    expected = likelihood_of(LoadedPatches(tinted.round().byte()), lymph_node.pixelcnn, choose_runtime())
    assert ttt.measure_likelihood(slide, adapted, REGION).values.mean() == pytest.approx(
        expected.values.mean(), rel=0.1
    )
    assert ttt.measure_likelihood(slide, lymph_node, REGION).values.mean() != pytest.approx(
        expected.values.mean(), rel=0.01
    )
    options = ["--model", "lymph-node", "--stride", "200", "--adapt", "cyclegan", "--translator", str(tinter)]
    assert main(["predict", str(nest.path), *options, "--out", str(tmp_path)]) == 0
    text = (tmp_path / "hgsc-nest/run.json").read_text()
    assert str(tinter.parent) not in text and json.loads(text)["adaptation"]["settings"]["translator"].startswith(
        "tinter"
    )


def test_a_translator_that_does_not_fit_is_refused(nest, lymph_node, tmp_path):
    pink = lymph_node.profile.colours
    other = (pink * (0.8, 0.75, 1)).astype(np.uint8)
    (tmp_path / "torn").mkdir()
    (tmp_path / "torn/translator.safetensors").write_bytes(b"12345678")
    for folder, message in [
        (write_tinter(tmp_path / "scale", lymph_node, mpp=0.5), "trained at 0.5 µm/px"),
        (write_tinter(tmp_path / "source", lymph_node, source=other), "another stain"),
        (write_tinter(tmp_path / "reversed", lymph_node, source=other, target=pink), "swap --source and --target"),
        (tmp_path / "torn", "damaged"),
        (tmp_path, "no translator in"),
        ("", "needs a translator"),
    ]:
        with pytest.raises(ttt.Error, match=message):
            ttt.adapt(nest, lymph_node, REGION, "cyclegan", translator=folder)


@pytest.mark.usefixtures("without_curves")
def test_training_data_can_be_translated_instead(stains, lymph_node, tmp_path):
    for name, pixels in zip("ab", stains[0].chunk(2), strict=True):
        write_patches(tmp_path / "data" / name, pixels)
    colours = stains[0].permute(0, 2, 3, 1).reshape(-1, 3)[::7].contiguous().numpy()
    tinter = write_tinter(tmp_path / "tinter", lymph_node, source=colours)
    options = ["--mpp", "0.97", "--weights", "random", "--stages", "1", "--steps", "1", "--validation", "0"]
    assert (
        main(["train", str(tmp_path / "data"), *options, "--translate", str(tinter), "--out", str(tmp_path / "m")]) == 0
    )
    expected = (stains[0] + TINT).clamp(0, 255).mean((0, 2, 3))
    np.testing.assert_allclose(ttt.load_model(tmp_path / "m").profile.colours.mean(0), expected, atol=1.5)
