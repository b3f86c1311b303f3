"""Checkpoints as training scripts save them. Each gives exactly the weights that were meant, or is refused."""

import argparse
import collections
import dataclasses
import enum
import functools
import pathlib
import pickle
import warnings

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from support import Touches
from torch import nn
from torch.optim.swa_utils import AveragedModel

import napari_ttt as ttt
from napari_ttt.cli import main
from napari_ttt.models.foreign.custom import WSINFER_ARCHITECTURES
from napari_ttt.models.foreign.torch_files import read_torch_file

FACTS = {"architecture": "test_resnet", "classes": "a,b", "patch_px": 32, "mpp": 1, "mean": "0,0,0", "std": "1,1,1"}
OPTIONS = [f"--{name.replace('_', '-')}={value}" for name, value in FACTS.items()]


def network(seed):
    torch.manual_seed(seed)
    module = timm.create_model("test_resnet", num_classes=2).eval()
    for weights in module.parameters():
        weights.data.normal_(0, 0.2)
    return module


RIGHT, OTHER = network(0), network(1)


def under(prefix, module):
    return {prefix + name: tensor for name, tensor in module.state_dict().items()}


def with_head(head, module=RIGHT):
    body = {name: tensor for name, tensor in module.state_dict().items() if not name.startswith("fc.")}
    return body | under("fc.", head)


@pytest.fixture
def load(tmp_path):
    def save_and_load(content, **facts):
        torch.save(content, tmp_path / "best.pt")
        return ttt.load_model(tmp_path / "best.pt", **FACTS | facts)

    return save_and_load


@torch.no_grad()
def assert_is(model, module):
    images = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(model.network(255 * images)[:, :2], module.eval()(images), atol=1e-4, rtol=1e-4)


class Stage(enum.Enum):
    FIT = "fit"


class Settings(dict):
    pass


@dataclasses.dataclass
class Run:
    @dataclasses.dataclass(slots=True)
    class Fold:
        number: int

    fold: Fold


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize("options", [{}, {"pickle_protocol": 5}, {"_use_new_zipfile_serialization": False}])
def test_whatever_lies_beside_the_weights_is_left_unbuilt(tmp_path, options):
    trained = network(2)
    optimiser = torch.optim.Adam(trained.parameters())
    trained(torch.rand(2, 3, 32, 32)).sum().backward()
    optimiser.step()
    beside = {
        "args": argparse.Namespace(data=pathlib.Path("/JaneDoe/tiles"), device=torch.device("cpu")),
        "scores": [np.float64(0.9), np.eye(2), np.random.default_rng(0), float("nan"), b"\xff", range(3)],
        "history": collections.defaultdict(list, {Stage.FIT: collections.deque([1, 2])}),
        "config": Settings(run=Run(Run.Fold(1)), stages={Stage.FIT}, make=functools.partial(nn.ReLU, inplace=True)),
        "optimizer": optimiser.state_dict(),
        "scheduler": torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.1, 10),
        "hook": Touches(tmp_path / "ran"),
    }
    beside["itself"] = beside
    torch.save({"state_dict": RIGHT.state_dict(), **beside}, tmp_path / "best.pt", **options)
    model = ttt.load_model(tmp_path / "best.pt", **FACTS)
    assert_is(model, RIGHT)
    assert model.notes == ()
    assert not (tmp_path / "ran").exists()
    ttt.save_model(model, tmp_path / "saved")
    assert not any(b"JaneDoe" in path.read_bytes() for path in (tmp_path / "saved").iterdir())


@pytest.mark.parametrize("is_archive", [True, False])
def test_tensors_are_read_as_torch_reads_them(tmp_path, is_archive):
    grid = torch.arange(24.0).view(2, 3, 2, 2)
    tensors = [grid, grid[1, 1:], grid.transpose(0, 1), grid.half(), grid.bfloat16(), grid.double(), grid > 5]
    tensors += [torch.tensor(7), torch.empty(0, 3), nn.Parameter(grid), grid.as_subclass(Tagged)]
    torch.save(tensors, tmp_path / "file", _use_new_zipfile_serialization=is_archive)
    for found, saved in zip(read_torch_file(tmp_path / "file"), tensors, strict=True):
        assert found.dtype == saved.dtype
        assert torch.equal(found, saved)


def test_a_file_saved_with_no_checksums_is_read(load):
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        assert_is(load(RIGHT.state_dict()), RIGHT)


def test_safetensors_is_read_under_any_name(tmp_path):
    safetensors.torch.save_file(RIGHT.state_dict(), tmp_path / "best.pt")
    assert_is(ttt.load_model(tmp_path / "best.pt", **FACTS), RIGHT)


LAYOUTS = {
    "any key": {"net": RIGHT.state_dict(), "best_accuracy": torch.tensor(0.9)},
    "nested": {"run": Settings(weights=RIGHT.state_dict())},
    "a tuple": (RIGHT.state_dict(), 12),
    "any prefix": {"state_dict": under("learner.backbone.", RIGHT)},
    "compiled and parallel": under("_orig_mod.module.", RIGHT),
    "parallel inside": {name.replace("layer1.", "layer1.module."): each for name, each in under("", RIGHT).items()},
    "under module": {"module": RIGHT.state_dict(), "random_state": torch.get_rng_state()},
    "averaged by torch": AveragedModel(RIGHT).state_dict(),
    "one module twice": {"state_dict": under("model.", RIGHT) | under("net.", RIGHT)},
    "an adversary": {"model": RIGHT.state_dict(), "discriminator": nn.Linear(4, 1).state_dict()},
    "losses and metrics": {
        "state_dict": under("model.", RIGHT)
        | dict.fromkeys(["loss_fn.weight", "ce.weight", "class_weights", "valAcc.tp"], torch.ones(2))
        | {"metrics.matrix.confmat": torch.eye(2)}
    },
    "Lightning's SWA callback": {
        "state_dict": under("model.", RIGHT),
        "callbacks": {"StochasticWeightAveraging": {"average_model_state": under("model.", OTHER)}},
    },
    "a loss inside": under("", RIGHT) | {"criterion.weight": torch.ones(2)},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_network_is_found(load, layout):
    assert_is(load(LAYOUTS[layout]), RIGHT)


def test_an_architectures_own_names_may_hold_a_wrappers(load, monkeypatch):
    def build(outputs):
        layers = {"module": nn.Conv2d(3, 4, 32), "flat": nn.Flatten(), "fc": nn.Linear(4, outputs)}
        return nn.Sequential(collections.OrderedDict(layers))

    monkeypatch.setitem(WSINFER_ARCHITECTURES, "mine", build)
    module = build(2)
    assert_is(load(under("module.", module), architecture="mine"), module)


AVERAGED = {
    "timm": ({"state_dict": OTHER.state_dict(), "state_dict_ema": RIGHT.state_dict()}, "state_dict_ema", "state_dict"),
    "torchvision": (
        {"model": OTHER.state_dict(), "model_ema": AveragedModel(RIGHT).state_dict()},
        "model_ema",
        "model",
    ),
    "in one module": (
        {"state_dict": under("net.", OTHER) | under("ema.module.", RIGHT)},
        "state_dict.ema",
        "state_dict.net",
    ),
    "MMEngine, which swaps them": (
        {"state_dict": RIGHT.state_dict(), "ema_state_dict": {"steps": torch.tensor(9), **under("module.", OTHER)}},
        "state_dict",
        "ema_state_dict",
    ),
    "Lightning": (
        {
            "state_dict": under("net.", RIGHT),
            "current_model_state": under("net.", OTHER),
            "averaging_state": {"n_averaged": torch.tensor(9)},
        },
        "state_dict.net",
        "current_model_state.net",
    ),
}


@pytest.mark.parametrize("script", AVERAGED)
def test_the_moving_average_is_taken_and_the_user_is_told(load, caplog, script):
    content, averaged, last = AVERAGED[script]
    model = load(content)
    assert_is(model, RIGHT)
    assert model.notes[0].startswith(f"Took the averaged weights in {averaged}, and set aside {last}")
    assert model.notes[0] in caplog.text
    assert_is(load(content, weights=last), OTHER)


def test_an_incomplete_average_is_not_made_up_from_the_other_set(load):
    content = {"model": OTHER.state_dict(), "ema": dict(RIGHT.named_parameters())}
    with pytest.raises(ttt.Error, match=r"running_mean is missing.*choose model as the weights in place of ema"):
        load(content)


def test_the_user_chooses_among_equal_claims(tmp_path, capsys):
    safetensors.torch.save_file(under("student.", OTHER) | under("teacher.", RIGHT), tmp_path / "both.safetensors")
    command = ["import", str(tmp_path / "both.safetensors"), *OPTIONS, "--out", str(tmp_path / "model")]
    assert main(command) == 1
    assert "several sets of weights (student, teacher): give --weights to napari-ttt import" in capsys.readouterr().err
    assert main([*command, "--weights", "pupil"]) == 1
    assert "Its sets are student, teacher" in capsys.readouterr().err
    assert main([*command, "--weights", "teacher"]) == 0
    assert_is(ttt.load_model(tmp_path / "model"), RIGHT)


def test_a_plain_state_dict_has_no_set_to_choose(load):
    with pytest.raises(ttt.Error, match="leave out weights"):
        load(RIGHT.state_dict(), weights="model")


def test_an_imported_folder_names_neither_the_file_nor_where_it_was(tmp_path):
    source = tmp_path / "JaneDoe" / "without-JaneDoe.pt"
    source.parent.mkdir()
    torch.save({"state_dict": RIGHT.state_dict(), "held_out": source}, source)
    assert main(["import", str(source), *OPTIONS, "--out", str(tmp_path / "shared")]) == 0
    assert_is(ttt.load_model(tmp_path / "shared"), RIGHT)
    assert [path.name for path in (tmp_path / "shared").iterdir() if b"JaneDoe" in path.read_bytes()] == []


def test_an_imported_folder_credits_a_published_model(tmp_path):
    assert main(["import", "lymph-node", "--out", str(tmp_path / "shared")]) == 0
    assert (tmp_path / "shared/README.md").read_text(encoding="utf-8").replace("\\", "").startswith("# lymph-node")


@pytest.mark.parametrize(
    ("content", "stranger"),
    [
        (under("net.", RIGHT) | {"temperature": torch.tensor(2.0)}, "temperature"),
        ({"best_loss": under("net.", RIGHT) | {"normalise.mean": torch.ones(3)}}, "best_loss.normalise.mean"),
        (under("net.", RIGHT) | under("metric_fc.", nn.Linear(2, 2)), "metric_fc.weight"),
        (under("net.", RIGHT) | under("ce_block.", nn.Conv2d(3, 3, 1)), "ce_block.weight"),
        ({"stain": nn.Conv2d(3, 3, 1).state_dict(), "net": RIGHT.state_dict()}, "stain.weight"),
    ],
)
def test_what_may_be_part_of_the_network_is_set_aside_only_on_request(load, content, stranger):
    with pytest.raises(ttt.Error, match=f"holds {stranger}.* beside the network"):
        load(content)
    model = load(content, weights="net")
    assert_is(model, RIGHT)
    assert stranger in model.notes[0]


@pytest.mark.parametrize("extra", ["layer1.0.gate.weight", "scale", "module.fc.bias"])
def test_a_weight_inside_the_network_is_never_set_aside(load, extra):
    content = {"net": RIGHT.state_dict() | {extra: torch.ones(2)}}
    with pytest.raises(ttt.Error, match=f"{extra.removeprefix('module.')}.* is extra"):
        load(content, weights="net")


def test_a_head_with_dropout(load):
    model = load(with_head(nn.Sequential(nn.Dropout(), RIGHT.fc)))
    assert_is(model, RIGHT)
    assert model.notes == ("Took fc.1 as the class head, and the layer before it as dropout.",)


def test_a_head_without_the_architectures_dropout(load):
    module = torchvision.models.mnasnet0_5()
    module.classifier = nn.Linear(1280, 2)
    weights = module.state_dict()
    model = load(weights, architecture="mnasnet0_5")
    assert torch.equal(model.network.classifier.weight, module.classifier.weight)


def test_what_follows_a_head_is_asked_for(load):
    content = with_head(nn.Sequential(RIGHT.fc, nn.Sigmoid()))
    with pytest.raises(ttt.Error, match=r"a softmax or a sigmoid follows fc\.0: pass activation"):
        load(content)
    model = load(content, activation="sigmoid")
    assert_is(model, RIGHT)
    assert model.classes == ["a", "b", "none of these"]


def test_what_follows_a_network_in_a_sequential_is_asked_for(load):
    content = {"model": nn.Sequential(RIGHT, nn.Sigmoid()).state_dict()}
    with pytest.raises(ttt.Error, match=r"a softmax or a sigmoid follows the network in model\.0: pass activation"):
        load(content)
    assert_is(load(content, activation="sigmoid"), RIGHT)


def test_a_loss_for_sigmoids_gives_them_away(load):
    content = under("model.", RIGHT) | under("criterion.", nn.BCEWithLogitsLoss(pos_weight=torch.ones(2)))
    model = load(content)
    assert model.classes == ["a", "b", "none of these"]
    assert "independent sigmoids" in model.notes[-1]
    assert load(content, activation="softmax").classes == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "key"),
    [
        (with_head(nn.Sequential(nn.Linear(96, 8), nn.GELU(), nn.Linear(8, 2))), r"fc\.2\.weight"),
        (with_head(nn.Sequential(nn.Tanh(), nn.Dropout(), RIGHT.fc)), r"fc\.2\.weight"),
        (with_head(nn.Sequential(nn.BatchNorm1d(96), RIGHT.fc)), r"fc\.0\.weight"),
        (
            {f"body.{name}": each for name, each in with_head(nn.Identity()).items()} | under("top.", RIGHT.fc),
            r"top\.weight",
        ),
    ],
)
def test_a_head_whose_activations_are_unknown_is_refused(load, content, key):
    with pytest.raises(ttt.Error, match=f"a head of its own .*{key}.*give the module to load_model"):
        load(content)


def test_damage_is_told_from_code(tmp_path):
    torch.save(RIGHT.state_dict(), tmp_path / "archive")
    torch.save(RIGHT.state_dict(), tmp_path / "stream", _use_new_zipfile_serialization=False)
    torch.save(RIGHT, tmp_path / "whole")
    torch.save(RIGHT, tmp_path / "whole-stream", _use_new_zipfile_serialization=False)
    torch.save({"model": RIGHT, "confusion": torch.eye(2)}, tmp_path / "whole-inside")
    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(nn.Linear(2, 2), torch.ones(2)).save(tmp_path / "script")
    archive = (tmp_path / "archive").read_bytes()
    start = archive.index(RIGHT.fc.weight.detach().numpy().tobytes())
    (tmp_path / "zeroed").write_bytes(archive[:start] + bytes(64) + archive[start + 64 :])
    (tmp_path / "cut").write_bytes(archive[:-100])
    (tmp_path / "cut-stream").write_bytes((tmp_path / "stream").read_bytes()[:-100])
    (tmp_path / "page").write_text("<html>Sign in</html>")
    (tmp_path / "pickle").write_bytes(pickle.dumps(Touches(tmp_path / "ran")))
    for names, message in [
        (["whole", "whole-stream", "whole-inside"], "holds a whole pickled model"),
        (["script"], "is TorchScript"),
        (["zeroed", "cut", "cut-stream"], "is damaged"),
        (["page", "pickle"], "is neither safetensors nor"),
    ]:
        for name in names:
            with pytest.raises(ttt.Error, match=message):
                ttt.load_model(tmp_path / name, **FACTS)
    assert not (tmp_path / "ran").exists()
