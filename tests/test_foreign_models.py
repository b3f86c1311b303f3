"""Other tools' classifiers, as files of their layout with random weights, against their own modules."""

import json

import huggingface_hub.constants
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from scipy.stats import wasserstein_distance
from support import Touches, assert_parity, plain_patches, write_patches
from torch import nn
from torchvision import transforms

import napari_ttt as ttt
from napari_ttt.cli import main
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.foreign.architectures import outline
from napari_ttt.models.foreign.custom import WSINFER_ARCHITECTURES

REGION = ttt.Region.box(400, 400, 384, 256)
MEAN, STD = (0.7, 0.6, 0.7), (0.1, 0.2, 0.1)
FACTS = {"classes": ["a", "b", "c"], "patch_px": 64, "mpp": 1.0, "mean": MEAN, "std": STD}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def plain_inputs(slide, model, boxes):
    steps = [transforms.ToPILImage(), transforms.Resize(model.config.input_pixels), transforms.ToTensor()]
    prepare = transforms.Compose([*steps, transforms.Normalize(*dict(model.config.normalisation).values())])
    return torch.stack([prepare(patch) for patch in plain_patches(slide, model, boxes)])


@torch.no_grad()
def assert_same_answers(slide, model, reference, region=REGION):
    found = ttt.predict(slide, model, region, precision="fp32")
    expected = reference(plain_inputs(slide, model, found.boxes)).numpy()
    assert np.ptp(expected, axis=0).max() > 0.002  # or any wiring would pass
    np.testing.assert_allclose(found.probabilities, expected, atol=np.ptp(expected, axis=0).max() / 10)
    return expected


@torch.no_grad()
def settled(module, slide, side=64):
    """With batch norms that have seen tissue, so that random weights give outputs that vary."""
    tissue = torch.from_numpy(slide.read(0, 0, 4 * side, side)).view(side, 4, side, 3).permute(1, 3, 0, 2)
    for norm in (each for each in module.modules() if isinstance(each, nn.BatchNorm2d)):
        norm.momentum = 1
    module.train()(transforms.Normalize(MEAN, STD)(tissue / 255))
    return module.eval()


def wsinfer_folder(folder, module, architecture, classes, file="model.safetensors"):
    folder.mkdir(parents=True)
    steps = [
        {"name": "Resize", "arguments": {"size": 80}},
        {"name": "ToTensor"},
        {"name": "Normalize", "arguments": {"mean": MEAN, "std": STD}},
    ]
    config = {"spec_version": "1.0", "architecture": architecture, "num_classes": len(classes), "class_names": classes}
    (folder / "config.json").write_text(
        json.dumps({**config, "patch_size_pixels": 128, "spacing_um_px": 0.5, "transform": steps})
    )
    (safetensors.torch.save_file if file.endswith("safetensors") else torch.save)(module.state_dict(), folder / file)
    return folder


def test_a_zoo_model_by_name_with_its_preprocessing_and_no_safetensors(nest, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    name, module = "breast-tumor-resnet34.tcga-brca", settled(timm.create_model("resnet18", num_classes=2), nest)
    cached = tmp_path / f"models--kaczmarj--{name}"
    wsinfer_folder(cached / "snapshots" / ("0" * 40), module, "resnet18", ["Other", "Tumor"], "pytorch_model.bin")
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("0" * 40)
    model = ttt.load_model(name)
    assert_same_answers(nest, model, lambda images: module(images).softmax(1))
    # As in WSInfer, 128 px of the slide become the input's 80 in one step. So do patches in files.
    assert (ttt.predict(nest, model, REGION).boxes[0, 2], model.config.patch_size_pixels) == (128, 80)
    assert ttt.load_model(name, mpp=0.5, patch_px=128).fingerprint == model.fingerprint
    patches = write_patches(tmp_path / "patches", torch.from_numpy(nest.read(0, 0, 128, 128)).permute(2, 0, 1)[None])
    assert ttt.measure_shift(nest, model, ttt.Region.box(0, 0, 128, 128), reference=patches).score < 0.005
    for absent in ("lung-tumor-resnet34.tcga-luad", "resnet18-pcam"):
        with pytest.raises(ttt.Error, match=r"Cannot download.*network connection"):
            ttt.load_model(absent)


def test_one_logit_is_a_sigmoid_and_the_model_adapts_and_saves(nest, tmp_path):
    module = settled(WSINFER_ARCHITECTURES["preactresnet34"](1), nest)
    model = ttt.load_model(wsinfer_folder(tmp_path / "pancreas", module, "preactresnet34", ["Tumor"]))
    assert model.classes == ["not Tumor", "Tumor"]
    assert_same_answers(nest, model, lambda images: torch.cat([-module(images), module(images)], 1).sigmoid())
    adapted = ttt.adapt(nest, model, REGION, "adabn")
    ttt.save_model(adapted, tmp_path / "saved")
    assert ttt.load_model(tmp_path / "saved").fingerprint == adapted.fingerprint


@pytest.mark.slow
def test_tiatoolboxs_densenet_pools_with_no_relu(nest, tmp_path):
    features, head = settled(torchvision.models.densenet121().features, nest, 96), nn.Linear(1024, 2)
    weights = nn.ModuleDict({"feat_extract": features, "classifier": head}).state_dict()
    weights["feat_extract.conv0.weight"].mul_(8)  # it takes RGB from 0 to 1
    torch.save(weights, tmp_path / "densenet121-pcam.pth")
    model = ttt.load_model(tmp_path / "densenet121-pcam.pth")
    assert (model.config.patch_size_pixels, model.config.spacing_um_px, model.classes[1]) == (96, 1, "metastasis")
    assert_same_answers(
        nest, model, lambda images: head(features(images).mean((2, 3))).softmax(1), ttt.Region.box(400, 400, 128, 128)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "build"),
    [
        ("resnet18", lambda: torchvision.models.resnet18(num_classes=3)),
        ("densenet121", lambda: torchvision.models.densenet121(num_classes=3)),
        ("regnet_y_400mf", lambda: torchvision.models.regnet_y_400mf(num_classes=3)),
        ("swin_t", lambda: torchvision.models.swin_t(num_classes=3)),
        ("squeezenet1_1", lambda: torchvision.models.squeezenet1_1(num_classes=3)),
        ("vit_tiny_patch16_224", lambda: timm.create_model("vit_tiny_patch16_224", num_classes=3, img_size=64)),
    ],
)
def test_a_checkpoint_of_a_stock_classifier(nest, tmp_path, architecture, build):
    module = settled(build(), nest)
    torch.save(
        {"epoch": 3, "state_dict": {f"module.{k}": v for k, v in module.state_dict().items()}}, tmp_path / "best.pt"
    )
    model = ttt.load_model(tmp_path / "best.pt", architecture=architecture, **FACTS)
    expected = assert_same_answers(nest, model, lambda images: module(images).softmax(1))
    assert np.abs(ttt.predict(nest, model, REGION).probabilities - expected).max(1).mean() < 0.01
    assert len(model.network.layers) >= 3


@pytest.mark.parametrize(
    ("architecture", "layer", "positions"),
    [("vit_tiny_patch16_224", "blocks.3", (1,)), ("swin_tiny_patch4_window7_224", "layers.1", (1, 2))],
)
def test_the_dsm_of_a_transformer(nest, architecture, layer, positions):
    module, taken = timm.create_model(architecture, num_classes=3, img_size=64).eval(), []
    model, other = ttt.load_model(module, **FACTS), ttt.Region.box(1000, 100, 384, 384)
    module.get_submodule(layer).register_forward_hook(lambda *given: taken.append(given[2].mean(positions).detach()))
    for region in (REGION, other):
        module(plain_inputs(nest, model, ttt.predict(nest, model, region).boxes))
    expected = np.mean([wasserstein_distance(*pair) for pair in zip(taken[0].T, taken[1].T, strict=True)])
    shift = ttt.measure_shift(nest, model, REGION, reference=(nest, other), layer=layer, precision="fp32")
    assert shift.score == pytest.approx(expected, rel=0.01)


def test_a_timm_folder_asks_only_for_what_it_lacks(nest, tmp_path, capsys):
    module = settled(timm.create_model("resnet10t", num_classes=3), nest)
    defaults = {"input_size": [3, 64, 64], "mean": MEAN, "std": STD, "crop_pct": 0.5}
    (tmp_path / "config.json").write_text(
        json.dumps({"architecture": "resnet10t", "label_names": list("xyz"), "pretrained_cfg": defaults})
    )
    safetensors.torch.save_file(module.state_dict(), tmp_path / "model.safetensors")
    command = ["import", str(tmp_path / "model.safetensors"), "--out", str(tmp_path / "ours")]
    assert main(command) == 1
    assert "give --patch-px --mpp to napari-ttt import" in capsys.readouterr().err
    assert main([*command, "--patch-px", "64", "--mpp", "1,0"]) == 0
    assert_same_answers(nest, ttt.load_model(tmp_path / "ours"), lambda images: module(images).softmax(1))


def test_a_model_that_magnifies_rounding_runs_in_fp32(nest):
    module, runtime = settled(timm.create_model("resnet10t", num_classes=3), nest), choose_runtime("cpu", "bf16")
    assert engine_for(ttt.load_model(module, **FACTS).network, runtime).precision == "bf16"
    module.fc.weight.data *= 300
    model = ttt.load_model(module, **FACTS)
    asked, exact = (ttt.predict(nest, model, REGION, device="cpu", precision=each) for each in ("bf16", "fp32"))
    assert np.array_equal(asked.probabilities, exact.probabilities)


class Homemade(nn.Module):
    """It calls view(), holds a constant that is no buffer, and ends as it is told."""

    def __init__(self, ending, outputs):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 8, 5, 4, padding_mode="reflect", padding=2), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(4)
        )
        self.head, self.ending, self.mix = nn.Linear(128, outputs), ending, torch.eye(128)

    def forward(self, images):
        return self.ending(self.head(self.body(images).view(len(images), -1) @ self.mix))


def at_most_one(sigmoids):
    """The chance that each class alone is true, and that none is, given that no two are."""
    none = (1 - sigmoids).prod(1, keepdim=True)
    chances = torch.cat([none * sigmoids / (1 - sigmoids), none], 1)
    return chances / chances.sum(1, keepdim=True)


@pytest.mark.parametrize(
    ("ending", "outputs", "to_probabilities"),
    [
        (lambda x: x, 3, lambda y: y.softmax(1)),
        (lambda x: x.softmax(1), 3, lambda y: y),
        (lambda x: x.log_softmax(1), 3, torch.exp),
        (lambda x: (3 * x).softmax(1), 3, lambda y: y),
        (lambda x: x.sigmoid(), 3, at_most_one),
        (lambda x: (3 * x).sigmoid(), 3, at_most_one),
        (lambda x: x.sigmoid()[:, 0], 1, lambda y: torch.stack([1 - y, y], 1)),
        (lambda x: (3 * x).sigmoid(), 1, lambda y: torch.cat([1 - y, y], 1)),
    ],
)
def test_any_module_gives_its_own_probabilities(nest, tmp_path, ending, outputs, to_probabilities):
    module = settled(Homemade(ending, outputs), nest)
    model = ttt.load_model(module, **{**FACTS, "classes": list("abc")[:outputs]})
    expected = assert_same_answers(nest, model, lambda images: to_probabilities(module(images)))
    assert_parity(ttt.predict(nest, model, REGION).probabilities, expected)
    assert not ttt.adapt(nest, model, REGION, "tent").report.declined
    ttt.save_model(model, tmp_path / "saved")
    assert ttt.load_model(tmp_path / "saved", module=Homemade(ending, outputs)).fingerprint == model.fingerprint
    with pytest.raises(ttt.Error, match="saved from a Homemade"):
        ttt.load_model(tmp_path / "saved")


def answering(module, last_layer, sigmoids):
    last_layer.weight.data.zero_()
    last_layer.bias.data = torch.tensor(sigmoids).logit()
    return module


@pytest.mark.parametrize(
    ("sigmoids", "expected"),
    [
        ((0.018, 0.001), (0.01798, 0.00098, 0.98104)),  # odds of 0.01833 and 0.001, against 1
        ((0.49, 0.49), (0.32886, 0.32886, 0.34228)),
        ((0.51, 0.49), (0.34675, 0.32009, 0.33316)),  # which sum to one, as a softmax would
        ((0.75, 0.9), (3 / 13, 9 / 13, 1 / 13)),
    ],
)
def test_a_class_beats_none_just_when_its_sigmoid_is_over_a_half(nest, sigmoids, expected):
    facts = {**FACTS, "classes": ["tumour", "necrosis"]}
    for ending, told in ((torch.sigmoid, {}), (torch.clone, {"activation": "sigmoid"})):
        module = Homemade(ending, 2)
        model = ttt.load_model(answering(module, module.head, sigmoids), **facts, **told)
        assert model.classes == ["tumour", "necrosis", "none of these"]
        found = ttt.predict(nest, model, REGION, precision="fp32").probabilities
        np.testing.assert_allclose(found[0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("sigmoids", "classes", "expected"), [((0.75, 0.9), "a,b", (3 / 13, 9 / 13, 1 / 13)), ((0.8,), "a", (0.2, 0.8))]
)
def test_imported_sigmoids_are_stored_as_such(nest, tmp_path, sigmoids, classes, expected):
    module = torchvision.models.squeezenet1_1(num_classes=len(sigmoids))
    torch.save(answering(module, module.classifier[1], sigmoids).state_dict(), tmp_path / "best.pt")
    facts = f"--architecture squeezenet1_1 --classes {classes} --patch-px 64 --mpp 1 --mean 0,0,0 --std 1,1,1".split()
    assert (
        main(["import", str(tmp_path / "best.pt"), *facts, "--activation", "sigmoid", "--out", str(tmp_path / "m")])
        == 0
    )
    found = ttt.predict(nest, ttt.load_model(tmp_path / "m"), REGION, precision="fp32").probabilities
    np.testing.assert_allclose(found[0], expected, atol=1e-4)


def test_sigmoids_of_classes_that_exclude_each_other_are_scaled_to_sum_to_one(nest, tmp_path):
    module = Homemade(torch.sigmoid, 3)
    model = ttt.load_model(answering(module, module.head, (0.1, 0.1, 0.3)), **FACTS, activation="softmax")
    ttt.save_model(model, tmp_path / "saved")
    assert "has_none_class" not in (tmp_path / "saved/config.json").read_text()
    reopened = ttt.load_model(tmp_path / "saved", module=Homemade(torch.sigmoid, 3))
    found = ttt.predict(nest, reopened, REGION, precision="fp32").probabilities
    np.testing.assert_allclose(found[0], (0.2, 0.2, 0.6), atol=1e-4)


@pytest.mark.parametrize("ending", [nn.Softmax(1), nn.LogSoftmax(1)])
def test_a_softmax_is_not_taken_for_sigmoids(ending):
    with pytest.raises(ttt.Error, match="ends in a softmax"):
        ttt.load_model(Homemade(ending, 3), **FACTS, activation="sigmoid")


def test_every_family_of_torchvisions_has_an_outline():
    names = set(torchvision.models.list_models(torchvision.models)) - {"googlenet", "inception_v3"}
    families = {torchvision.models.get_model_builder(name).__module__: name for name in sorted(names, reverse=True)}
    for name in families.values():
        module = outline("torchvision", name, 3, 224, {})
        assert all(weights.is_meta for weights in module.parameters())
        assert len(list(module.parameters())[-1]) == 3


def test_a_model_that_always_answers_alike_is_pointed_out(nest, caplog):
    ttt.predict(nest, ttt.load_model(settled(Homemade(lambda x: x, 3), nest), **{**FACTS, "std": (1e9,) * 3}))
    assert "Every patch gets the same answer" in caplog.text


def test_no_code_runs_and_mismatches_name_their_keys(tmp_path):
    module = timm.create_model("resnet10t", num_classes=2)
    torch.save({"weight": Touches(tmp_path / "ran")}, tmp_path / "code.pt")
    torch.save(module, tmp_path / "whole.pt")
    torch.save(module.state_dict(), tmp_path / "plain.pt")
    torch.save(module.state_dict(), tmp_path / "resnet10t-pcam.pth")
    with pytest.raises(ttt.Error, match="do not give its architecture, classes"):
        ttt.load_model(tmp_path / "resnet10t-pcam.pth")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "plain.pt").read_bytes()[:5000])
    for name, facts, message in [
        ("code.pt", {}, "never run"),
        ("whole.pt", {}, "never run"),
        ("cut.pt", {}, "damaged"),
        ("plain.pt", {"mpp": None, "std": None}, "do not give its mpp, std"),
        ("plain.pt", {}, r"fc.weight is \(2, 512\) and not \(3, 512\)"),
        ("plain.pt", {"architecture": "resnet18"}, r"does not fit resnet18.*downsample"),
        ("plain.pt", {"architecture": "mynet"}, "neither timm nor torchvision"),
        ("plain.pt", {"architecture": "vit_7b_patch16_dinov3"}, "limit is 2,000,000,000"),
        ("plain.pt", {"mean": (124, 116, 104)}, "mean.*less than or equal to 1"),
    ]:
        with pytest.raises(ttt.Error, match=message):
            ttt.load_model(tmp_path / name, **{**FACTS, "architecture": "resnet10t", **facts})
    assert not (tmp_path / "ran").exists()
