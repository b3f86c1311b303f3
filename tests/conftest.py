import importlib
import os
from pathlib import Path

import pytest
from hypothesis import settings
from PIL import Image
from support import is_dark, tiny_model, write_tinter

import napari_ttt as ttt
from napari_ttt.cli import main
from napari_ttt.sample_data import SAMPLE_SLIDES

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share fixtures, and windows take the focus from each other: each group runs in one process."""
    for item in items:
        is_windowless = "new_desk" in item.fixturenames and "make_napari_viewer" not in item.fixturenames
        needs_screen = item.path.parent.name == "viewer" and not is_windowless
        item.add_marker(pytest.mark.xdist_group("screen" if needs_screen else item.path.name))


@pytest.fixture(scope="session")
def data():
    if "NAPARI_TTT_DATA" not in os.environ:
        pytest.skip("set NAPARI_TTT_DATA to the folder of real data")
    return Path(os.environ["NAPARI_TTT_DATA"])


@pytest.fixture(scope="session")
def nest():
    return ttt.open_slide(SAMPLE_SLIDES["hgsc-nest"])


@pytest.fixture(scope="session")
def colorectal():
    return ttt.load_model("colorectal")


@pytest.fixture(scope="session")
def lymph_node():
    return ttt.load_model("lymph-node")


@pytest.fixture(scope="session")
def tinter(tmp_path_factory, lymph_node):
    return write_tinter(tmp_path_factory.mktemp("translators") / "tinter", lymph_node)


@pytest.fixture(scope="session")
def masked(tmp_path_factory, nest):
    """Two images whose masks mark where they are dark."""
    folder = tmp_path_factory.mktemp("masked")
    for name, top in (("a", 0), ("b", 700)):
        pixels = nest.read(300, top, 420, 380)
        Image.fromarray(pixels).save(folder / f"{name}.png")
        Image.fromarray(is_dark(pixels)).save(folder / f"{name}_dark.png")
    return folder


@pytest.fixture(scope="session")
def unet_folder(tmp_path_factory, masked):
    out = tmp_path_factory.mktemp("models") / "unet"
    small = ["--patch-px", "96", "--stages", "1", "--weights", "random", "--steps", "60", "--learning-rate", "0.005"]
    command = ["train", str(masked), "--segment", "--mpp", "0.5", *small, "--test-slides", "b", "--out", str(out)]
    assert main(command) == 0
    return out


@pytest.fixture(scope="session")
def unet(unet_folder):
    return ttt.load_model(unet_folder)


@pytest.fixture
def without_curves(monkeypatch):
    """Drawing a run's curves takes longer than the few steps that a test trains for."""
    importlib.import_module("napari_ttt.training.studies")  # now, so that it imports the real function
    for module in ("api", "files"):
        monkeypatch.setattr(f"napari_ttt.training.{module}.write_curves", lambda *_: None)


@pytest.fixture
def tiny():
    return tiny_model()
