"""Training from Python: parity with the commands, leakage checks, bad input, and the documented examples."""

import doctest
import inspect
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import feature, write_patches, write_slide

import napari_ttt as ttt
from napari_ttt.cli import main

QUICK = {"mpp": 0.5, "weights": "random", "stages": 1, "batch_size": 4, "steps": 1, "validation_steps": 1}
UNET = {**QUICK, "segment": True, "patch_px": 128, "validation": 0}
DOCS = Path(__file__).parents[1] / "docs"
pytestmark = pytest.mark.usefixtures("without_curves")


def write_list(folder, slide, top=600, slides=("01", "02", "03", "04")):
    """Class folders and a list of them, with three patches of each class on each slide."""
    lines = ["path,label,slide,domain"]
    for label, y in (("a", top), ("b", top + 300)):
        pixels = np.stack([slide.read(400 + 32 * index, y, 32, 32) for index in range(3 * len(slides))])
        write_patches(folder / label, torch.from_numpy(pixels).permute(0, 3, 1, 2))
        lines += [f"{label}/{n:03}.png,{label},{slides[n // 3]},lab{n // 9}" for n in range(len(pixels))]
    (folder / "list.csv").write_text("\n".join(lines))
    return folder / "list.csv"


def write_annotated(folder, slide, names):
    """Slides of different tissue in slides/, and their annotations in drawn/."""
    for name in ("slides", "drawn"):
        (folder / name).mkdir()
    shapes = [feature("a", 0, 0, 160), feature("b", 160, 160, 160), feature("ink", 0, 200, 100)]
    for number, name in enumerate(names):
        write_slide(folder / f"slides/{name}.tiff", slide.read(400 + 320 * number, 600, 320, 320))
        (folder / f"drawn/{name}.geojson").write_text(json.dumps(shapes))
    return {"annotations": folder / "drawn", "class_map": {"ink": None}, "patch_px": 32}


@pytest.fixture
def listing(tmp_path, nest):
    return write_list(tmp_path / "data", nest)


def card_of(folder):
    return (folder / "README.md").read_text(encoding="utf-8")


def test_the_cards_command_trains_the_same_model_and_names_no_input(nest, tmp_path, capsys):
    lab = tmp_path / "zyxwv"
    lab.mkdir()
    options = write_annotated(lab, nest, ["zyxwv1", "zyxwv2"])
    result = ttt.train(str(lab / "slides"), tmp_path / "python", test_slides="zyxwv2", seed=3, **QUICK, **options)
    assert capsys.readouterr() == ("", "")
    assert result.model.classes == ["a", "b"] and result.scores["test slides"].patch_count == 50
    assert not [path for path in result.folder.iterdir() if b"zyxwv" in path.read_bytes()]
    (command,) = re.findall("^    napari-ttt (.*)", card_of(result.folder), re.MULTILINE)
    real = {"DATA": lab / "slides", "ANNOTATIONS": lab / "drawn", "SLIDE": "zyxwv2", "OUT": tmp_path / "command"}
    assert main([str(real.get(word, word)) for word in shlex.split(command)]) == 0
    assert ttt.load_model(tmp_path / "command").fingerprint == result.model.fingerprint
    assert capsys.readouterr().out.startswith(str(result))


def test_raising_from_progress_stops_a_run_that_the_same_call_resumes(listing, tmp_path):
    steps = []

    def stop_once(update):
        if update.stage == "Training":
            steps.append(update.done)
        if steps == [1, 2]:
            raise InterruptedError

    options = {**QUICK, "steps": 3, "validate_every": 1, "progress": stop_once}
    with pytest.raises(InterruptedError):
        ttt.train(listing, tmp_path / "model", **options)
    result = ttt.train(listing, tmp_path / "model", **options)
    assert steps == [1, 2, 2, 3] and [entry.step for entry in result.history] == [1, 2, 3]


def test_a_pixelcnn_is_the_commands(listing, tmp_path):
    assert main(["pixelcnn", str(listing), "--mpp", "1", "--steps", "1", "--out", str(tmp_path / "command")]) == 0
    pixelcnn = ttt.train_pixelcnn(str(listing), str(tmp_path / "python"), mpp=1, steps=1)
    for folder in ("command", "python"):
        assert np.array_equal(ttt.load_pixelcnn(tmp_path / folder).source, pixelcnn.source)


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_a_test_patch_that_links_to_a_training_patch_is_refused(listing, nest, tmp_path, link):
    test = write_list(tmp_path / "test", nest, top=700).parent
    link(test / "a/linked.png", listing.parent / "a/000.png")
    with pytest.raises(ttt.Error, match=r"linked\.png is among both the training and the test patches"):
        ttt.train(listing, tmp_path / "model", test=test, **QUICK)


def test_copies_of_training_patches_are_not_scored(listing, nest, tmp_path, caplog):
    with pytest.raises(ttt.Error, match="Every patch of 'test set' is among both"):
        ttt.train(listing, tmp_path / "model", test=shutil.copytree(listing.parent, tmp_path / "copy"), **QUICK)
    test = write_list(tmp_path / "test", nest, top=700).parent
    shutil.copy(listing.parent / "a/000.png", test / "a/copied.png")
    for number in (3, 6, 9):  # the first patch of every other slide
        shutil.copy(listing.parent / "b/000.png", listing.parent / f"b/{number:03}.png")
    result = ttt.train(listing, tmp_path / "model", test=test, test_slides=[4], **QUICK)
    counts = {title: score.patch_count for title, score in result.scores.items()}
    assert counts == {"test set": 24, "test slides": 5, "validation": 5}
    assert "test set: 1 of 25 patches are copies" in caplog.text


@pytest.mark.parametrize(("slides", "is_shared"), [(("2", "09"), True), (("08", "09"), False)])
def test_a_test_list_that_shares_slides_is_noted(listing, nest, tmp_path, caplog, slides, is_shared):
    test = write_list(tmp_path / "test", nest, top=700, slides=slides)
    result = ttt.train(listing, tmp_path / "model", test=test, validation=0, **QUICK)
    for text in (card_of(result.folder), caplog.text):
        assert ("“test set” come from slides that were trained on" in text) == is_shared


def test_a_renamed_copy_of_a_slide_or_an_image_is_no_test(nest, masked, tmp_path):
    options = write_annotated(tmp_path, nest, ["first", "second"])
    shutil.copy(tmp_path / "slides/first.tiff", tmp_path / "slides/second.tiff")
    with pytest.raises(ttt.Error, match="Every patch of 'test slides' is among both"):
        ttt.train(tmp_path / "slides", tmp_path / "model", test_slides=["second"], **QUICK, **options)
    with pytest.raises(ttt.Error, match="Every patch of 'test set' is among both"):
        ttt.train(masked, tmp_path / "model", test=shutil.copytree(masked, tmp_path / "copy"), **UNET)


def test_a_domain_that_is_a_copy_of_another_is_refused(listing, tmp_path):
    for name in ("first", "second"):
        shutil.copytree(listing.parent, tmp_path / "domains" / name)
    with pytest.raises(ttt.Error, match="Without the domain first: Every patch"):
        ttt.leave_one_domain_out(tmp_path / "domains", tmp_path / "study", domains=True, **QUICK)
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(
    ("function", "changes", "message"),
    [
        ("train", {"step": 3}, "no setting 'step': did you mean steps"),
        ("train", {"sweep": [0]}, "call sweep_task_weight"),
        ("train", {"mpp": None}, "µm per pixel with mpp="),
        ("train", {"mpp": None, "preset": "thesis-simclr"}, "the patches' own with mpp="),
        ("train", {"preset": "thesis"}, "preset: choose from thesis-simclr"),
        ("train", {"steps": "many"}, "steps: Input should be a valid integer"),
        ("train", {"data": 3}, "give a path"),
        ("train", {"data": []}, "data: give at least one"),
        ("train", {"out": None}, "out: "),
        ("train", {"progress": True}, "progress: Input should be callable"),
        ("train", {"precision": ["fp32"]}, "precision: "),
        ("train", {"oracle": "resnet18"}, "needs miro=True"),
        ("train", {"classes": {0: "a"}}, "pass segment=True too"),
        ("train", {"class_map": {"a": "b"}}, "give annotations= too"),
        ("train", {"annotations": ".", "class_map": ["a=b"]}, "class_map: .* dictionary"),
        ("train", {"annotations": ".", "class_map": {"a": "b", "A": None}}, "two spellings"),
        ("train", {"annotations": "."}, "give patch_px=, such as 224"),
        ("sweep_task_weight", {"task_weights": [0, 1]}, "task_weights: 1: .* less than 1"),
        ("leave_one_domain_out", {"seeds": []}, "seeds: give at least one"),
        ("train_pixelcnn", {"mpp": None}, "mpp: "),
        ("train_pixelcnn", {"data": 3}, "int is no tissue"),
        ("train_pixelcnn", {"out": 3}, "out cannot be used: give a path"),
    ],
)
def test_bad_input_gets_one_error_that_names_keywords(tmp_path, function, changes, message):
    with pytest.raises(ttt.Error, match=message) as raised:
        getattr(ttt, function)(**{"data": tmp_path, "out": tmp_path / "model", "mpp": 0.5, **changes})
    assert "--" not in str(raised.value) and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": 3}, "cannot be a int"),
        ({"method": "auto"}, "did you mean methods"),
        ({"methods": []}, "no method to compare"),
        ({"shifts": "fog"}, "shifts: choose from none, "),
        ({"repeats": 1}, "repeats: "),
        ({"data": ["a", "b"]}, "data cannot be used"),
    ],
)
def test_bad_input_to_evaluate_gets_one_error(tmp_path, lymph_node, changes, message):
    with pytest.raises(ttt.Error, match=message):
        ttt.evaluate(**{"data": tmp_path, "model": lymph_node, **changes})


@pytest.fixture
def lab(tmp_path, nest, colorectal, monkeypatch):
    """A working directory for the examples, whose calls are made small but are otherwise run as written."""
    monkeypatch.chdir(tmp_path)
    smaller = dict.fromkeys(["train", "sweep_task_weight", "leave_one_domain_out"], QUICK)
    smaller |= {"evaluate": {"sizes": 4, "repeats": 2}, "train_translator": {"steps": 1, "batch_size": 1}}
    for name, settings in smaller.items():
        function = getattr(ttt, name)

        def small(*arguments, function=function, settings=settings, **keywords):
            unet = {"patch_px": 32} if keywords.get("segment") else {}
            return function(*arguments, **settings | unet | keywords)

        small.__doc__ = inspect.getdoc(function)
        monkeypatch.setattr(ttt, name, small)
    write_list(tmp_path, nest, slides=[f"0{number}" for number in range(6)]).rename("patches.csv")
    colours = colorectal.profile.colours
    for name in ("old-lab", "new-lab"):
        pixels = np.random.default_rng(0).choice(colours, (8, 64, 64))
        write_patches(tmp_path / name, torch.from_numpy(pixels).permute(0, 3, 1, 2))


@pytest.mark.slow
@pytest.mark.usefixtures("lab")
def test_the_docstrings_examples_run(nest, colorectal):
    for name, top in zip(colorectal.classes, (500, 1100), strict=False):
        pixels = np.stack([nest.read(300 + 150 * index, top, 150, 150) for index in range(4)])
        write_patches(Path("patches", name), torch.from_numpy(pixels).permute(0, 3, 1, 2))
    names = {"ttt": ttt, "slide": nest, "model": colorectal, "region": ttt.Region.box(300, 750, 450, 450)}
    functions = ["train", "sweep_task_weight", "leave_one_domain_out", "evaluate", "train_pixelcnn", "train_translator"]
    for function in functions:
        examples = doctest.DocTestParser().get_examples(getattr(ttt, function).__doc__)
        assert examples
        for example in examples:
            exec(example.source, names)
    sweep = Path("sweep/sweep.csv").read_text().splitlines()
    assert [line.split(",")[0] for line in sweep] == ["lambda", "0", "0.01"]
    *domains, mean = names["study"].rows
    assert [row["held_out"] for row in domains] == ["lab0", "lab1"]
    assert mean["accuracy"] == pytest.approx(np.mean([row["accuracy"] for row in domains]))


@pytest.mark.slow
@pytest.mark.usefixtures("lab")
@pytest.mark.parametrize("page", ["training.md", "segmentation.md"])
def test_the_pages_python_runs(nest, masked, colorectal, page):
    for label in "ab":
        shutil.copytree(label, f"patches/{label}")
    for name, folder in (("a", "regions"), ("b", "other-regions")):
        Path(folder).mkdir()
        for file in (f"{name}.png", f"{name}_dark.png"):
            Image.open(masked / file).crop((0, 0, 260, 260)).save(Path(folder, file))
    write_slide(Path("case.svs"), nest.read(300, 600, 300, 300))
    ttt.save_model(colorectal, "my-model")
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    for block in blocks:
        exec(block, {})


def test_training_needs_no_gradients_of_its_caller_and_names_what_it_does_not_use(listing, tmp_path, caplog):
    with torch.no_grad():
        model = ttt.train(listing, tmp_path / "zyxwv", stride=7, **QUICK).model
        profiled = ttt.profile(listing, model, task="simclr", steps=1, mpp=0.25, layers=None)
    assert profiled.config.secondary_task == "simclr"
    assert "zyxwv" not in card_of(tmp_path / "zyxwv")
    ttt.evaluate(listing, model, methods="adabn", sizes=4, repeats=2, classes=["a", "b"])
    assert re.findall(r"(\w+)= is not used", caplog.text) == ["stride", "mpp", "classes"]
