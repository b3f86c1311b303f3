import itertools
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from support import feature, plain_activations, plain_probabilities, same_weights, write_patches

import napari_ttt as ttt
from napari_ttt.cli import main
from napari_ttt.data.annotated import cut_annotated
from napari_ttt.data.labelled import read_labelled, read_unlabelled
from napari_ttt.data.masked import read_masked
from napari_ttt.data.shape import PatchShape
from napari_ttt.data.split import choose_validation, split_off_validation
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.sample_data import BUNDLED_MODELS, SAMPLE_SLIDES
from napari_ttt.slides.annotations.shapes import Annotations, Shape
from napari_ttt.slides.masks import pair_with_masks
from napari_ttt.training.batches import StratifiedBatches
from napari_ttt.training.checkpoint import Checkpoint
from napari_ttt.training.digest import data_digest
from napari_ttt.training.encoders import untrained_model
from napari_ttt.training.loop import Trainer
from napari_ttt.training.scoring import score
from napari_ttt.training.settings import TrainingSettings

QUICK = ["--mpp", "0.5", "--weights", "random", "--stages", "1", "--batch-size", "16"]
pytestmark = pytest.mark.usefixtures("without_curves")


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
    for text in (f"| Accuracy | {accuracy:.1%} |", "96 patches", "--test-slides SLIDE", r"\<Lab\>"):
        assert text in card
    assert Image.open(trained / "curves.png").width > 500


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


def test_batches_are_balanced_and_use_every_patch():
    labels = np.repeat([0, 1, 2], [50, 5, 20])
    batches = [StratifiedBatches(labels, 6, seed=0)[step] for step in range(25)]
    assert all(np.bincount(labels[batch]).tolist() == [2, 2, 2] for batch in batches)
    assert set(np.concatenate(batches)) == set(range(75))


@pytest.mark.parametrize("share", [0.1, 0.25, 0.5])
def test_validation_takes_whole_slides_where_they_are_known(listing, share):
    data, validation = split_off_validation(read_labelled(listing), share, seed=0)
    assert len(set(validation.slides)) == max(1, int(4 * share))
    assert not set(validation.slides) & set(data.slides)


def test_validation_has_every_class_and_no_slide_of_another_domain(listing):
    data = read_labelled(listing)
    slides = np.char.add(data.slides, data.labels.astype(str))  # each of one class, and in both domains
    rest, validation = split_off_validation(replace(data, slides=slides, domains=np.resize(["a", "b"], 128)), 0.1, 0)
    assert np.bincount(validation.labels).tolist() == [16, 16]
    assert not set(validation.slides) & set(rest.slides)


def test_of_two_slides_with_unequal_classes_one_is_held_out(listing):
    data = read_labelled(listing)
    place = np.arange(128) % 64
    slides = np.where(place < np.where(data.labels == 0, 24, 40), "a", "b")
    rest, validation = split_off_validation(replace(data, slides=slides), 0.1, 0)
    assert {*rest.slides, *validation.slides} == {"a", "b"} and not set(validation.slides) & set(rest.slides)


def test_the_card_says_when_validation_shares_slides(listing, trained, tmp_path):
    assert train(listing, tmp_path / "model", "--steps", "1", "--validation", "0.2", "--validation-by", "region") == 0
    shared, apart = ("were trained on" in (each / "README.md").read_text() for each in (tmp_path / "model", trained))
    assert shared and not apart


def test_too_little_tissue_is_refused_before_the_first_step(masked, tmp_path, capsys, monkeypatch):
    monkeypatch.delattr(Trainer, "run")
    options = ["--segment", "--mpp", "0.5", "--weights", "random", "--validation", "0", "--out", str(tmp_path / "m")]
    assert main(["train", str(masked), *options]) == 1
    assert "A profile takes at least 8" in capsys.readouterr().err


def test_patches_of_one_slide_share_no_pixels_across_the_split(nest):
    halves = [Shape(ttt.Region.box(x, 0, 750, 1500).geometry, name) for x, name in ((0, "a"), (750, "b"))]
    data = cut_annotated([(nest, Annotations("", halves, 0, 0))], PatchShape(48, 16, 1.0), {})
    rest, validation = (each.patches.boxes[:, :2] for each in split_off_validation(data, 0.2, 0))
    assert np.abs(rest[:, None] - validation).max(2).min() == 96


def test_resizing_keeps_the_field_of_view(listing, tmp_path):
    assert train(listing, tmp_path / "model", "--steps", "1", "--resize", "64", "--centre", "8") == 0
    config = ttt.load_model(tmp_path / "model").config
    assert (config.patch_size_pixels, config.spacing_um_px, config.centre_pixels) == (64, 0.25, 16)


def test_nothing_of_the_users_is_lost_or_mixed_in(listing, trained, tmp_path, capsys):
    (tmp_path / "model.unfinished").mkdir()
    (tmp_path / "model.unfinished/notes.txt").touch()
    study = ["--steps", "1", "--validation-steps", "1", "--sweep", "0"]
    assert train(listing, tmp_path / "study", *study) == 0
    for out, options, message in [
        (tmp_path / "model", ["--steps", "1"], "holds other files"),
        (trained, study, "never overwritten"),
        (tmp_path / "study", [*study, "--test-slides", "01"], "not a run with these data"),
        (tmp_path / "other", ["--test", str(listing)], "both the training and the test"),
    ]:
        assert train(listing, out, *options) == 1
        assert message in capsys.readouterr().err
    assert (tmp_path / "model.unfinished/notes.txt").exists()


def test_a_split_column_decides(listing, tmp_path, capsys):
    header, *lines = listing.read_text().splitlines()
    splits = ["Val", "TEST", *["train"] * 6]
    listing.with_name("split.csv").write_text(
        "\n".join([f"{header},Split", *map(",".join, zip(lines, itertools.cycle(splits)))])
    )
    assert train(listing.with_name("split.csv"), tmp_path / "model", "--steps", "1") == 0
    assert capsys.readouterr().out.count("on 16 patches") == 2
    assert len(ttt.load_model(tmp_path / "model").profile.strata) == 96


@pytest.mark.slow
@pytest.mark.parametrize("options", [["--keep", "best", "--pretrain-steps", "4"], ["--swad", "--task", "none"]])
def test_a_killed_run_ends_where_an_unbroken_one_does(listing, tmp_path, monkeypatch, capsys, options):
    options, step = [*options, "--steps", "12", "--validate-every", "2", "--validation-steps", "1"], Trainer._step
    assert train(listing, tmp_path / "whole", *options) == 0
    for killed_at in (3, 9):
        steps = []

        def stopping(self, number, *given, killed_at=killed_at, steps=steps):
            if number == killed_at:
                raise KeyboardInterrupt
            steps.append(number)
            return step(self, number, *given)

        with monkeypatch.context() as patch:
            patch.setattr(Trainer, "_step", stopping)
            assert train(listing, tmp_path / "broken", *options) == 130
    assert steps[0] == 2
    assert train(listing, tmp_path / "broken", *options, "--seed", "1") == 1
    assert "unfinished run with another seed" in capsys.readouterr().err
    assert train(listing, tmp_path / "broken", *options) == 0
    assert ttt.load_model(tmp_path / "broken").fingerprint == ttt.load_model(tmp_path / "whole").fingerprint
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken", "whole"]


def interrupted(*_):
    raise KeyboardInterrupt


def swap(first, second):
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1])
    second.write_bytes(contents[0])


def test_any_changed_patch_or_mask_changes_the_digest(listing, masked, tmp_path):
    moved = shutil.copytree(listing.parent, tmp_path / "moved")
    data = read_labelled(moved / "list.csv")
    digests = [data_digest(data, {})]
    assert digests[0] == data_digest(read_labelled(listing), {})
    for first, second in itertools.pairwise(sorted(moved.glob("*.png"))):
        swap(first, second)
        digests.append(data_digest(data, {}))
    assert len(set(digests)) == 128

    folder = shutil.copytree(masked, tmp_path / "masked")
    for changed in (None, "a_dark.png", "b.png"):
        if changed:
            with Image.open(folder / changed) as image:
                pixels = np.array(image)
            pixels[101, 101] = ~pixels[101, 101]
            Image.fromarray(pixels).save(folder / changed)
        data = read_masked(pair_with_masks([folder], None), 0.5, PatchShape(96, 96, 0.5), None, {0: "pale", 1: "dark"})
        digests.append(data_digest(data, {}))
    assert len({each.content for each in digests[-3:]}) == 3


@pytest.mark.parametrize("command", ["train", "cyclegan"])
def test_a_run_resumes_on_moved_data_and_not_on_changed_data(tmp_path, monkeypatch, capsys, command):
    random = torch.Generator().manual_seed(0)
    for name in "ab":
        write_patches(tmp_path / "data" / name, torch.randint(255, (300, 3, 64, 64), generator=random).byte())

    def run(data):
        given = [data, *QUICK, "--validate-every", "1", "--validation-steps", "1", "--task", "none"]
        if command == "cyclegan":
            given = ["--source", data / "a", "--target", data / "b", "--mpp", "1", "--batch-size", "1"]
        return main([command, *map(str, given), "--steps", "2", "--out", str(tmp_path / "out")])

    save = Checkpoint.save
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", lambda *given: interrupted(save(*given)))
        assert run(tmp_path / "data") == 130
    moved = (tmp_path / "data").rename(tmp_path / "moved")
    sampled = read_unlabelled(moved / "a").patches.sample_indices(256, seed=0)
    unsampled = [moved / f"a/{number:03}.png" for number in sorted(set(range(300)) - set(sampled))[:2]]
    swap(*unsampled)
    assert run(moved) == 1
    assert "unfinished run on other data" in capsys.readouterr().err
    swap(*unsampled)
    assert run(moved) == 0


def test_a_second_run_into_one_folder_is_refused(listing, tmp_path, monkeypatch, capsys):
    statuses = []
    monkeypatch.setattr(
        "napari_ttt.training.api.write_curves",
        lambda *_: statuses.append(train(listing, tmp_path / "m", "--steps", "1")),
    )
    assert train(listing, tmp_path / "m", "--steps", "1") == 0
    assert set(statuses) == {1}
    assert "Another run is training into" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


def test_a_study_keeps_every_row_and_knows_its_format_1_runs(listing, tmp_path, capsys):
    options = ["--steps", "1", "--validation-steps", "1", "--sweep"]
    assert train(listing, tmp_path, *options, "0") == 0
    table = (tmp_path / "sweep.csv").read_text()
    assert train(listing, tmp_path, *options, "0.5") == 1
    assert "the new table would lose it" in capsys.readouterr().err
    assert (tmp_path / "sweep.csv").read_text() == table
    record = json.loads((tmp_path / "lambda-0/training.json").read_text())
    del record["content_sha256"]
    (tmp_path / "lambda-0/training.json").write_text(json.dumps(record))
    assert train(listing, tmp_path, *options, "0", "0.5") == 0
    assert (tmp_path / "sweep.csv").read_text().startswith(table)


def test_a_sweep_tabulates_each_weights_best_step(listing, tmp_path):
    options = ["--steps", "9", "--validate-every", "3", "--validation-steps", "1", "--sweep", "0", "0.5"]
    assert train(listing, tmp_path, *options) == 0
    rows, made = (
        (tmp_path / "sweep.csv").read_text().splitlines()[1:],
        (tmp_path / "lambda-0/config.json").stat().st_mtime_ns,
    )
    for row, weight in zip(rows, ("0", "0.5"), strict=True):
        history = json.loads((tmp_path / f"lambda-{weight}/training.json").read_text())["history"]
        best = min(history, key=lambda check: check["validation_primary"])
        assert row == f"{weight},{best['validation_primary']:.3f},{best['validation_secondary']:.3f},{best['step']}"
    assert Image.open(tmp_path / "curves.png").width > 500
    assert train(listing, tmp_path, *options) == 0
    assert (tmp_path / "lambda-0/config.json").stat().st_mtime_ns == made


@pytest.mark.slow
def test_a_held_out_domain_of_photographs_chooses_nothing(tmp_path):
    random = np.random.default_rng(0)

    def write(domain, inverted=False):
        for label, number in itertools.product(range(2), range(10)):
            (tmp_path / "data" / domain / str(label)).mkdir(parents=True, exist_ok=True)
            pixels = random.integers(60, size=(40 + number, 60, 3)) + 150 * (label != inverted)
            Image.fromarray(pixels.astype("u1")).save(tmp_path / f"data/{domain}/{label}/{number}.png")

    options = ["--domains", "--resize", "32", "--task", "none", "--steps", "16", "--validation-steps", "1"]
    write("a")
    for out, inverted in (("alike", False), ("inverted", True)):
        write("b", inverted)
        assert train(tmp_path / "data", tmp_path / out, *options, "--leave-one-domain-out", "0", *["1"] * inverted) == 0
    first, second = (ttt.load_model(tmp_path / out / "2-without-b/seed-0") for out in ("alike", "inverted"))
    assert first.fingerprint == second.fingerprint
    assert [(tmp_path / out / "domains.csv").read_text().splitlines()[2] for out in ("alike", "inverted")] == [
        "b,1,1,,1,",
        "b,2,0,0,0,0",
    ]


@pytest.mark.slow
def test_the_thesis_recipe_runs_on_annotated_slides_and_its_model_adapts(nest, tmp_path):
    shapes = [feature("Cancer", 0, 0, 800), feature("stroma", 800, 0, 700), feature("ink", 0, 800, 700)]
    (tmp_path / "a.geojson").write_text(json.dumps(shapes))
    options = [
        "--annotations",
        str(tmp_path / "a.geojson"),
        "--class-map",
        "ink=",
        "--preset",
        "thesis-rsp",
        "--slide-mpp",
        "0.4",
    ]
    smaller = ["--steps", "2", "--batch-size", "2", "--validation", "0", "--keep", "last"]
    assert main(["train", str(nest.path), *options, *smaller, "--out", str(tmp_path / "model")]) == 0
    model = ttt.load_model(tmp_path / "model")
    assert (model.classes, model.config.patch_size_pixels, model.network.classifier.in_features) == (
        ["Cancer", "stroma"],
        526,
        512,
    )
    assert np.bincount(model.profile.labels).tolist() == [4, 4]
    adapted = ttt.adapt(nest, model, ttt.Region.box(300, 300, 526, 263), "ttt-rsp", batch_size=2, step_size=0.01)
    assert same_weights(adapted.network.classifier, model.network.classifier)
    assert adapted.report.losses[1] < adapted.report.losses[0]


@pytest.mark.slow
def test_a_frozen_transformer_takes_a_linear_head(listing, tmp_path):
    options = ["--encoder", "vit_tiny_patch16_224", "--input-px", "48", "--freeze", "--steps", "30", "--task", "none"]
    assert train(listing, tmp_path / "model", *options) == 0
    model = ttt.load_model(tmp_path / "model")
    settings = TrainingSettings(mpp=0.5, encoder="vit_tiny_patch16_224", input_px=48, weights="random")
    assert same_weights(model.network.encoder, untrained_model("", ("a", "b"), 32, settings).network.encoder)
    assert score(model, read_labelled(listing), choose_runtime()).accuracy > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("task", ["simclr", "rsp"])
def test_profile_gives_another_tools_model_a_head_and_the_same_answers(nest, tmp_path, task):
    facts = {"classes": "a, b", "patch_px": 32, "mpp": 1.5, "mean": (0.5,) * 3, "std": (0.2,) * 3}
    torch.manual_seed(0)
    torch.save(timm.create_model("resnet10t", num_classes=2).state_dict(), tmp_path / "theirs.pt")
    ttt.save_model(
        theirs := ttt.load_model(tmp_path / "theirs.pt", architecture="resnet10t", **facts), tmp_path / "imported"
    )
    command = ["profile", str(nest.path), "--model", str(tmp_path / "imported"), "--task", task]
    losses = []
    for steps in ("1", "40"):
        assert main([*command, "--steps", steps, "--out", str(tmp_path / steps)]) == 0
        model = ttt.load_model(tmp_path / steps)
        losses.append(ttt.adapt(nest, model, None, f"ttt-{task}", trained="first-blocks").report.losses[0])
    assert losses[1] < losses[0] - 0.02
    assert np.array_equal(ttt.predict(nest, model).probabilities, ttt.predict(nest, theirs).probabilities)


def test_an_image_that_is_cut_short_is_named_before_training(listing, tmp_path, capsys):
    copy = shutil.copytree(listing.parent, tmp_path / "data") / "prostate-7-7.png"
    copy.write_bytes(copy.read_bytes()[:900])
    assert train(copy.with_name("list.csv"), tmp_path / "model", "--steps", "1") == 1
    assert "prostate-7-7.png is missing, damaged" in capsys.readouterr().err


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
        (["--task", "rsp"], "give slides"),
        (["--miro"], "pretrained weights or an --oracle"),
        (["--swad", "--validation", "0"], "no patch is held out"),
        (["--encoder", "mynet"], "timm has no model"),
        (["--leave-one-domain-out", "0"], "two or more"),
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


@pytest.mark.slow
@pytest.mark.parametrize(("name", "target"), [("lymph-node", 0.85), ("colorectal", 0.80)])
def test_bundled_models_score_what_their_cards_say(data, name, target):
    model = ttt.load_model(name)
    if name == "lymph-node":
        test = read_labelled(data / "pcam/pink/valid", model.classes)
    else:
        kather = read_labelled(data / "kather2016/labels.csv", model.classes)
        test = kather.subset(kather.on_slides(["05", "10"]))
    accuracy = score(model, test, choose_runtime()).balanced_accuracy
    assert accuracy >= target
    assert f"**{accuracy:.1%}**" in (BUNDLED_MODELS[name] / "README.md").read_text(encoding="utf-8")
