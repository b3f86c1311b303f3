import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from support import feature, tiny_model, write_patches, write_slide

import napari_ttt as ttt
from napari_ttt.cli import COMMANDS, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Added to a command that holds the word, so that it is quick and needs no network.
SMALLER = {
    "train": "--steps 2 --weights random --stages 1 --batch-size 4",
    "--segment": "--patch-px 64 --slide-mpp 0.5",
    "evaluate": "--sizes 16 --repeats 2",
    "--source": "--steps 2",
    "profile": "--steps 2",
    "--region": "--region 0 0 200 200",
    "--workers": "--workers 1",
}


def test_the_readmes_example_runs(capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    exec(code, {})
    assert "of 9 patches keep their class" in capsys.readouterr().out


@pytest.mark.slow
def test_the_python_pages_blocks_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(encoding="utf-8"), re.DOTALL)
    exec("\n".join(blocks), {})
    assert {path.name for path in tmp_path.iterdir()} == {"case", "case.html", "maps"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.fixture(scope="module")
def lab(tmp_path_factory, nest, masked):
    """Small stand-ins for every file that the docs' commands name."""
    folder = tmp_path_factory.mktemp("lab")
    (folder / "drawn").mkdir()
    for name, left in (("a", 0), ("b", 700)):
        path = write_slide(folder / f"{name}.svs", nest.read(left, 300, 900, 700))
        for each in ("slides", "new-lab", "old-lab", "scanner-a", "scanner-b", "training-slides"):
            (folder / each).mkdir(exist_ok=True)
            shutil.copy(path, folder / each)
        shapes = [feature("metastases", 0, 0, 450), feature("normal", 460, 0, 900)]
        (folder / f"drawn/{name}.geojson").write_text(json.dumps(shapes))
    path.rename(folder / "case.svs")
    (folder / "slides.csv").write_text("path\nslides/a.svs")
    for name, top in (("normal", 1300), ("tumour", 700)):
        pixels = np.stack([nest.read(400 + 30 * index, top, 96, 96) for index in range(20)])
        write_patches(folder / "patches" / name, torch.from_numpy(pixels).permute(0, 3, 1, 2))
    shutil.copytree(folder / "patches", folder / "labelled-patches")
    for each in ("regions", "other-regions"):
        shutil.copytree(masked, folder / each)
    config = {"patch_size_pixels": 96, "spacing_um_px": 0.5, "class_names": ("normal", "tumour")}
    ttt.save_model(tiny_model(**config), folder / "their-model")
    profile = [
        "profile",
        folder / "patches",
        "--model",
        folder / "their-model",
        "--steps",
        2,
        "--out",
        folder / "my-model",
    ]
    assert main(list(map(str, profile))) == 0
    torch.save(torchvision.models.swin_t(num_classes=2).state_dict(), folder / "best.pt")
    return folder


def commands_of(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
    lines = (shlex.split(line, comments=True) for line in blocks.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == ["napari-ttt"]]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if commands_of(page)], ids=lambda page: page.name)
def test_a_pages_commands_run_in_order(page, lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for each in lab.iterdir():
        Path(each.name).symlink_to(each)
    for number, words in enumerate(commands_of(page)):
        if words[0] not in COMMANDS:  # it would open a window
            assert ttt.open_slide(words[0]) and ttt.load_model(words[words.index("--model") + 1])
            continue
        out = Path(words[words.index("--out") + 1])
        if words[0] in ("train", "profile", "context") and out.exists():  # the page shows alternatives
            out.rename(f"earlier-{number}")
        extra = " ".join(options for word, options in SMALLER.items() if word in words)
        expanded = [each for word in words for each in sorted(map(str, Path().glob(word))) or [word]]
        assert main([*expanded, *extra.split()]) == 0, words
        assert any(out.iterdir())
