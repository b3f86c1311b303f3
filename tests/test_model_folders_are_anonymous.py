"""A model folder is for sharing. Every name that the user chose for an input holds one word, which no byte may."""

import json
from pathlib import Path

import pytest
import torch
from support import feature, write_patches, write_slide, write_tinter

from napari_ttt.cli import main
from napari_ttt.training.card import public_source

SECRET = "zyxwv"
SLIDES = f"{SECRET}-slides"
SMALL = "--weights random --stages 1 --steps 1 --batch-size 4 --validation-steps 1"
COMMANDS = {
    "slides": f"train {SLIDES} --annot={SECRET}-drawn --mpp 0.5 --patch-px 64 --test-sl {SECRET}1 {SMALL}",
    "patches": f"train {SECRET}.csv --mpp 0.5 --test {SECRET}-test {SMALL}",
    "sweep": f"train {SECRET}.csv --mpp 0.5 --test-slides {SECRET}0 {SECRET}1 --sweep 0.1 {SMALL}",
    "domains": f"train {SECRET}.csv --mpp 0.5 --leave-one-domain-out 0 --validation 0.3 {SMALL}",
    "adapted": f"adapt {SLIDES} --model lymph-node --stride 96 --method cyclegan --translator {SECRET}-translator",
    "profiled": f"profile {SLIDES} --model lymph-node --task none",
    "pixelcnn": f"pixelcnn {SECRET}-test --mpp 1 --steps 1",
    "translator": f"cyclegan --source {SLIDES}/{SECRET}0.tiff --target {SECRET}-test --mpp 1 --steps 1 --batch-size 1",
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory, nest, lymph_node):
    folder = tmp_path_factory.mktemp(SECRET)
    (folder / SLIDES).mkdir()
    (folder / f"{SECRET}-drawn").mkdir()
    for number in range(2):
        write_slide(folder / SLIDES / f"{SECRET}{number}.tiff", nest.read(600 * number, 600, 600, 640))
        shapes = [feature("a", 0, 0, 300), feature("b", 300, 300, 300)]
        (folder / f"{SECRET}-drawn/{SECRET}{number}.geojson").write_text(json.dumps(shapes))
    lines = ["path,label,slide,domain"]
    for label, top in (("a", 600), ("b", 900)):
        pixels = torch.stack([torch.tensor(nest.read(30 * index, top, 64, 64)) for index in range(40)])
        pixels = pixels.permute(0, 3, 1, 2)
        write_patches(folder / f"{SECRET}-test" / label, pixels[32:])
        for index, path in enumerate(sorted(write_patches(folder / SECRET / label, pixels[:32]).iterdir())):
            lines.append(f"{path},{label},{SECRET}{index % 4},{f'{SECRET}0' if index % 4 == 0 else 'other lab'}")
    (folder / f"{SECRET}.csv").write_text("\n".join(lines))
    write_tinter(folder / f"{SECRET}-translator", lymph_node)
    return folder


@pytest.mark.parametrize("kind", COMMANDS)
def test_no_byte_names_an_input(lab, monkeypatch, kind):
    monkeypatch.chdir(lab)
    assert main([*COMMANDS[kind].split(), "--out", str(lab / kind)]) == 0
    files = [path for path in Path(kind).rglob("*") if path.is_file()]
    assert files
    assert [path for path in files if SECRET in str(path) or SECRET.encode() in path.read_bytes()] == []
    if kind == "slides":
        card = Path(kind, "README.md").read_text(encoding="utf-8")
        for words in ("train DATA", "--annotations ANNOTATIONS", "--test-slides SLIDE", "--patch-px 64", "--steps 1"):
            assert words in card
    if kind == "adapted":
        assert "translator = SHA-256" in Path(kind, "README.md").read_text(encoding="utf-8")


def test_a_network_is_named_only_where_it_is_published():
    sources = ["resnet18.a1_in1k", "hf-hub:owner/name", "local-dir:/home/ann/uni", "weights/uni"]
    assert list(map(public_source, sources)) == ["resnet18.a1_in1k", "hf-hub:owner/name", "PATH", "PATH"]
