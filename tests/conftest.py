import os
from pathlib import Path

import pytest
from hypothesis import settings
from support import tiny_model

import napari_ttt as ttt
from napari_ttt.sample_data import SAMPLE_SLIDES

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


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


@pytest.fixture
def tiny():
    return tiny_model()
