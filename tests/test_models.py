import json
import shutil
import subprocess
import sys

import huggingface_hub.constants
import numpy as np
import pytest
import safetensors.numpy
from support import same_weights, write_tinter

import napari_ttt as ttt
from napari_ttt.models.storage import write_model_folder
from napari_ttt.sample_data import BUNDLED_MODELS


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(BUNDLED_MODELS["lymph-node"], tmp_path / "mine")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.slow
def test_importing_and_opening_a_slide_needs_neither_torch_nor_qt(nest):
    code = (
        f"import sys, napari_ttt as ttt; ttt.open_slide({str(nest.path)!r}); ttt.Region, ttt.Error;"
        "assert not {'torch', 'qtpy', 'napari'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_bundled_models_are_small_and_complete(name):
    model = ttt.load_model(name)
    assert sum(path.stat().st_size for path in BUNDLED_MODELS[name].iterdir()) < 12e6
    assert set(model.profile.labels) == set(range(len(model.classes)))
    assert model.network.projection is not None
    assert "napari-ttt train" in (BUNDLED_MODELS[name] / "README.md").read_text(encoding="utf-8")


def test_saving_loses_nothing(tmp_path, nest, lymph_node):
    adapted = ttt.adapt(nest, lymph_node, ttt.Region.box(500, 500, 200, 200), "ttt-simclr")
    write_model_folder(adapted, tmp_path / "copy", "card")
    loaded = ttt.load_model(tmp_path / "copy")
    assert same_weights(loaded.network, adapted.network)
    assert loaded.fingerprint == adapted.fingerprint != lymph_node.fingerprint
    for name, values in lymph_node.profile.to_arrays().items():
        assert np.array_equal(loaded.profile.to_arrays()[name], values)
    with pytest.raises(ttt.Error, match="never overwritten"):
        write_model_folder(lymph_node, tmp_path / "copy", "card")


def test_a_missing_model_lists_the_choices():
    with pytest.raises(ttt.Error, match="no model at lymphnode: give colorectal, lymph-node"):
        ttt.load_model("lymphnode")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2}, "upgrade napari-ttt"),
        ({"encoder_stages": 2}, r"does not fit.*classifier\.weight"),
        ({"class_names": ["one"]}, "class_names"),
        ({"architecture": "hf-hub:some/one"}, "architecture"),
        ({"architecture": "resnet19"}, "resnet19"),
    ],
)
def test_a_wrong_config_is_explained(folder, changes, message):
    edit_config(folder, **changes)
    with pytest.raises(ttt.Error, match=message):
        ttt.load_model(folder)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "profile.safetensors"])
def test_a_cut_off_file_is_explained(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:200])
    with pytest.raises(ttt.Error, match="mine"):
        ttt.load_model(folder)


def test_another_models_profile_is_refused(folder):
    shutil.copy(BUNDLED_MODELS["colorectal"] / "profile.safetensors", folder)
    with pytest.raises(ttt.Error, match="not this model's profile"):
        ttt.load_model(folder)


def test_a_profile_follows_its_encoder_and_not_its_head(tmp_path, folder):
    refitted = ttt.load_model(folder)
    refitted.head.bias.add_(0.1)
    ttt.save_model(refitted, tmp_path / "refitted")
    ttt.save_model(ttt.load_model(folder), tmp_path / "original")
    shutil.copy(tmp_path / "original/profile.safetensors", tmp_path / "refitted")
    assert ttt.load_model(tmp_path / "refitted").profile_fingerprint == refitted.profile_fingerprint
    # The bundled profile names no encoder, so its class head must vouch for it.
    shutil.copy(folder / "profile.safetensors", tmp_path / "refitted")
    with pytest.raises(ttt.Error, match="not this model's profile"):
        ttt.load_model(tmp_path / "refitted")


def test_a_profile_without_its_checksum_is_refused(folder):
    safetensors.numpy.save_file(safetensors.numpy.load_file(folder / "profile.safetensors"), folder / "bare")
    (folder / "bare").replace(folder / "profile.safetensors")
    with pytest.raises(ttt.Error, match=r"profile\.safetensors is damaged"):
        ttt.load_model(folder)


def add_a_weight(path):
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    arrays = {**safetensors.numpy.load_file(path), "gain.weight": np.ones(3, np.float32)}
    path.write_bytes(safetensors.numpy.save(arrays, metadata))


@pytest.mark.parametrize("name", ["model.safetensors", "pixelcnn.safetensors"])
def test_a_stored_weight_is_never_passed_over(folder, name):
    add_a_weight(folder / name)
    with pytest.raises(ttt.Error, match=name):
        ttt.load_model(folder)


def test_nor_is_a_translators(tmp_path, nest, lymph_node):
    translator = write_tinter(tmp_path / "tinter", lymph_node)
    add_a_weight(translator / "translator.safetensors")
    with pytest.raises(ttt.Error, match=r"translator\.safetensors is damaged"):
        ttt.adapt(nest, lymph_node, method="cyclegan", translator=translator)


def test_a_models_files_name_neither_slide_nor_translator_nor_folder(tmp_path, nest, folder):
    private = tmp_path / "JaneDoe"
    private.mkdir()
    model = ttt.load_model(shutil.move(folder, private / "JaneDoe-model"))
    slide = ttt.open_slide(shutil.copy(nest.path, private / "JaneDoe.tiff"))
    translator = write_tinter(private / "JaneDoe-translator", model)
    adapted = ttt.adapt(slide, model, ttt.Region.box(500, 500, 200, 200), "cyclegan", translator=translator)
    ttt.save_model(adapted, tmp_path / "shared")
    for path in [*(tmp_path / "shared").iterdir(), *translator.iterdir()]:
        assert b"JaneDoe" not in path.read_bytes()


def test_hub_models_load_from_the_cache_and_fail_clearly_offline(tmp_path, folder, monkeypatch, lymph_node):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    repository, commit = tmp_path / "models--lab--nodes", "0" * 40
    shutil.copytree(folder, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    assert ttt.load_model("hf-hub:lab/nodes").fingerprint == lymph_node.fingerprint
    with pytest.raises(ttt.Error, match="Cannot download lab/other"):
        ttt.load_model("hf-hub:lab/other")
