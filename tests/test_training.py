import copy
import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from support import plain_activations, plain_probabilities, same_weights, tiny_model
from torch.nn import functional

import napari_ttt as ttt
from napari_ttt.cli import main
from napari_ttt.inference.labelled import read_labelled
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.sample_data import BUNDLED_MODELS, SAMPLE_SLIDES
from napari_ttt.tasks.simclr import nt_xent
from napari_ttt.training.joint import joint_loss, stratified_batches
from napari_ttt.training.run import score
from napari_ttt.training.split import choose_validation

QUICK = ["--mpp", "0.5", "--weights", "random", "--stages", "1", "--batch-size", "16"]


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    """Two tissues, on four slides of four regions each."""
    folder, lines = tmp_path_factory.mktemp("patches"), ["path,label,slide,region"]
    for name in ("hgsc-nest", "prostate"):
        slide = ttt.open_slide(SAMPLE_SLIDES[name])
        for row, column in itertools.product(range(8), range(8)):
            path = f"{name}-{row}-{column}.png"
            Image.fromarray(slide.read(500 + 32 * column, 600 + 32 * row, 32, 32)).save(folder / path)
            lines.append(f"{path},{name},0{row // 2},{name}{column // 2}")
    (folder / "list.csv").write_text("\n".join(lines))
    return folder / "list.csv"


def train(listing, out, *options):
    return main(["train", str(listing), "--out", str(out), *QUICK, *options])


@pytest.fixture(scope="module")
def trained(listing, tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "mine"
    assert train(listing, out, "--steps", "60", "--validation", "0", "--test-slides", "03", "--credit", "<Lab>") == 0
    return out


def test_training_learns_and_the_card_reports_the_saved_model(listing, trained):
    model, data = ttt.load_model(trained), read_labelled(listing)
    test = data.subset(data.on_slides(["03"]))
    pixels = test.patches.read(np.arange(len(test)), torch.device("cpu"))
    accuracy = np.mean(plain_probabilities(model, pixels).argmax(1) == test.labels)
    assert accuracy > 0.9
    card = (trained / "README.md").read_text(encoding="utf-8")
    for text in (f"| Accuracy | {accuracy:.1%} |", "96 patches", "--test-slides 03", r"\<Lab\>"):
        assert text in card


def test_the_profile_describes_the_training_patches_only(listing, trained):
    model, data = ttt.load_model(trained), read_labelled(listing)
    seen = data.subset(~data.on_slides(["03"]))
    pixels = seen.patches.read(np.arange(len(seen)), torch.device("cpu"))
    inputs = plain_activations(model, pixels, "layer1.1.bn2", before=True)
    # The profile's kinds: each class as solid, partly blank and nearly blank patches.
    inputs = inputs[(seen.labels == 1) & ((pixels >= 200).all(1).float().mean((1, 2)) < 0.35).numpy()]
    np.testing.assert_allclose(model.profile.means["layer1.1.bn2"][3], inputs.mean((0, 2, 3)), atol=1e-4)
    np.testing.assert_allclose(model.profile.variances["layer1.1.bn2"][3], inputs.var((0, 2, 3)), atol=1e-4)
    features = plain_activations(model, pixels, "layer1").mean((2, 3))
    np.testing.assert_allclose(model.profile.features["layer1"], features, atol=0.03)


def test_a_seed_repeats(listing, tmp_path):
    for name, seed in (("a", "1"), ("b", "1"), ("c", "2")):
        assert train(listing, tmp_path / name, "--steps", "3", "--seed", seed) == 0
    a, b, c = (ttt.load_model(tmp_path / name).network for name in "abc")
    assert same_weights(a, b)
    assert not same_weights(a, c)


def test_the_joint_loss_is_the_thesis_sum_and_views_leave_the_statistics_alone():
    network = tiny_model(secondary_task="simclr").network
    images, views, labels = (
        255 * torch.rand(4, 3, 32, 32),
        90 * torch.rand(8, 3, 32, 32),
        torch.tensor([0, 1, 0, 1]),
    )
    reference = copy.deepcopy(network)
    primary = functional.cross_entropy(reference.train()(images), labels)
    secondary = nt_xent(reference.projection(reference.eval().encode(views)))
    torch.testing.assert_close(joint_loss(network, images, labels, views, 0.01), 0.99 * primary + 0.01 * secondary)
    assert same_weights(network, reference)


def test_batches_are_balanced_and_use_every_patch():
    labels = np.repeat([0, 1, 2], [50, 5, 20])
    batches = list(itertools.islice(stratified_batches(labels, 6, np.random.default_rng(0)), 25))
    assert all(np.bincount(labels[batch]).tolist() == [2, 2, 2] for batch in batches)
    assert set(np.concatenate(batches)) == set(range(75))


@pytest.mark.parametrize("seed", range(3))
def test_validation_takes_whole_regions(listing, seed):
    data = read_labelled(listing)
    chosen, places = choose_validation(data, 0.25, seed), np.char.add(data.slides, data.regions)
    assert np.bincount(data.labels[chosen]).tolist() == [16, 16]
    assert not set(places[chosen]) & set(places[~chosen])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--test-slides", "07"], "No patch is from slide '07'"),
        (["--steps", "0"], "steps"),
        (["--centre", "64"], "centre is larger"),
        (["--steps", "20", "--learning-rate", "1e30"], "diverged"),
    ],
)
def test_faults_end_in_one_line_and_no_model(listing, tmp_path, capsys, options, message):
    assert train(listing, tmp_path / "model", *options) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_misspelt_label_does_not_become_a_class(listing, tmp_path, capsys):
    misspelt = listing.with_name("misspelt.csv")
    misspelt.write_text(listing.read_text().replace(",prostate,", ",prostrate,", 1))
    assert train(misspelt, tmp_path / "model") == 1
    assert "'prostrate' has 1 patches" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "target"), [("lymph-node", 0.85), ("colorectal", 0.80)])
def test_bundled_models_score_what_their_cards_say(data, name, target):
    model = ttt.load_model(name)
    if name == "lymph-node":
        test = read_labelled(data / "pcam/pink/valid", model.classes)
    else:
        kather = read_labelled(data / "kather2016/labels.csv", model.classes)
        test = kather.subset(kather.on_slides(["05", "10"]))
    accuracy = score(name, model, test, choose_runtime()).balanced_accuracy
    assert accuracy >= target
    assert f"**{accuracy:.1%}**" in (BUNDLED_MODELS[name] / "README.md").read_text(encoding="utf-8")
