"""Stock timm classifiers that every tool can run, briefly trained so that their confidence is realistic."""

import json
from dataclasses import replace

import safetensors.torch
import timm

import napari_ttt as ttt
from napari_ttt.data.labelled import read_labelled
from napari_ttt.data.split import balanced_sample
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.training.run import fit_model
from napari_ttt.training.settings import TrainingSettings

FROZEN = {"freeze": True, "steps": 60, "learning_rate": 0.01}
# The patches, their side and µm/px, how many of a class to take, and the recipe.
MODELS = {
    "resnet18-224": ("kather2016", 224, 0.5, 400, {"steps": 300}),
    "resnet18-96": ("pcam/pink/train", 96, 1.0, 5000, {"steps": 400}),
    "resnet50": ("kather2016", 224, 0.5, 40, {"encoder": "resnet50.a1_in1k", **FROZEN}),
    "vit": ("kather2016", 224, 0.5, 40, {"encoder": "vit_small_patch16_224.augreg_in21k_ft_in1k", **FROZEN}),
}


def standard_model(name, data, folder):
    """A WSInfer folder, with our own copy and its profile in `ours`."""
    if (folder / "config.json").exists():
        return folder
    source, side, mpp, count, recipe = MODELS[name]
    patches = read_labelled(data / source, resized_px=side)
    settings = TrainingSettings(mpp=mpp, stages=4, task="none", batch_size=32, validation=0, **recipe)
    sample = patches.subset(balanced_sample(patches.labels, count, 0))
    model = fit_model(name, sample, settings, choose_runtime()).model
    ttt.save_model(replace(model, name=name), folder / "ours")
    config = model.config.model_dump(include={"spec_version", "num_classes", "class_names", "transform"})
    config |= {"architecture": settings.encoder.partition(".")[0], "patch_size_pixels": side, "spacing_um_px": mpp}
    # WSInfer gives a model level-0 pixels unless it is told to resize them.
    config["transform"] = [{"name": "Resize", "arguments": {"size": side}}, *config["transform"]]
    stock = timm.create_model(config["architecture"], num_classes=len(model.classes))
    stock.load_state_dict(model.network.encoder.state_dict(), strict=False)
    stock.get_classifier().load_state_dict(model.network.classifier.state_dict())
    safetensors.torch.save_file(stock.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder
