"""From another tool's weights, or a module, to a model."""

import copy
import logging
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from napari_ttt.errors import Error, explaining_invalid
from napari_ttt.models.config import ModelConfig
from napari_ttt.models.foreign.architectures import build, libraries_with, outline
from napari_ttt.models.foreign.checkpoints import Checkpoint
from napari_ttt.models.foreign.description import IncompleteDescription, ModelDescription
from napari_ttt.models.foreign.fitting import fit_weights, misfit_count
from napari_ttt.models.foreign.surgery import ends_in_sigmoids, take_apart
from napari_ttt.models.model import Model
from napari_ttt.models.network import Network
from napari_ttt.models.weights import load_strictly

NONE_CLASS = "none of these"


def import_weights(
    name: str, checkpoint: Checkpoint, description: ModelDescription, settings: Mapping[str, Any]
) -> Model:
    description.require(name)
    assert description.architecture and description.classes
    architecture = description.architecture.strip().lower().partition(".")[0]
    libraries = libraries_with(architecture)
    if not libraries:
        raise IncompleteDescription(
            f"{description.architecture!r} is in neither timm nor torchvision", description, ["architecture"]
        )
    config = _config(description, architecture, libraries[0], settings)
    recipe = (architecture, len(description.classes), config.input_pixels, config.architecture_arguments)
    library = min(libraries, key=lambda each: _misfit(checkpoint, each, recipe))
    fitted = fit_weights(checkpoint, outline(library, *recipe), name, description)
    module = build(library, *recipe)
    load_strictly(module, fitted.weights, f"{name} does not fit {architecture}")
    config = _config(description.model_copy(update={"activation": fitted.activation}), architecture, library, settings)
    for note in fitted.notes:
        logging.getLogger("napari_ttt").warning("%s: %s", name, note)
    return Model(name, config, network_around(config, module), notes=fitted.notes)


def import_module(module: nn.Module, description: ModelDescription) -> Model:
    name = type(module).__name__
    if description.weights is not None:
        raise Error(f"{name} is a module, which has one set of weights: leave out weights=.")
    description = description.model_copy(update={"architecture": name})
    description.require(name)
    config = _config(description, name, "python", {})
    module = copy_of(module)
    if description.activation is None and ends_in_sigmoids(module, config.input_pixels):
        config = _config(description.model_copy(update={"activation": "sigmoid"}), name, "python", {})
    return Model(name, config, network_around(config, module))


def copy_of(module: nn.Module) -> nn.Module:
    if any(isinstance(each, torch.jit.ScriptModule) for each in module.modules()):
        raise Error(
            "TorchScript has no layers to watch or adapt: give the module that it was made from, or its weights."
        )
    try:
        return copy.deepcopy(module)
    except (RuntimeError, TypeError) as error:
        raise Error(
            f"The module cannot be copied ({str(error)[:80]}): remove any weight_norm or open handle."
        ) from error


def network_around(config: ModelConfig, module: nn.Module) -> Network:
    """The module is taken apart, so it must be the caller's own."""
    encoder, head, layers, needs_fp32 = take_apart(module, config.input_pixels, config.has_none_class)
    if head.out_features != config.num_classes:
        scored = head.out_features - 1 if config.has_none_class else head.out_features
        raise Error(f"The model scores {scored} classes and {config.output_count} are named: name each one.")
    with torch.random.fork_rng(devices=[]):
        network = Network(config, encoder, layers)
    network.classifier = head
    network.needs_fp32 = needs_fp32
    return network.eval().requires_grad_(False)


def _misfit(checkpoint: Checkpoint, library: str, recipe: tuple) -> float:
    try:
        return misfit_count(checkpoint, outline(library, *recipe))
    except Error:
        return float("inf")


def _config(description: ModelDescription, architecture: str, library: str, settings: Mapping[str, Any]) -> ModelConfig:
    assert description.classes
    classes = description.classes
    has_none_class = description.activation == "sigmoid" and len(classes) > 1
    if has_none_class:
        classes = (*classes, NONE_CLASS)
    elif len(classes) == 1:
        classes = (f"not {classes[0]}", *classes)
    if "declared_patch_pixels" in settings and description.input_px and description.patch_px and description.mpp:
        # WSInfer resizes straight from level 0 to the input. That is a patch of the input's size, at another scale.
        settings = {"declared_patch_pixels": description.patch_px}
        scale = description.patch_px / description.input_px
        centre = description.centre_px and round(description.centre_px / scale)
        description = description.model_copy(
            update={
                "patch_px": description.input_px,
                "mpp": description.mpp * scale,
                "centre_px": centre,
                "input_px": None,
            }
        )
    resize = [{"name": "Resize", "arguments": {"size": description.input_px}}] if description.input_px else []
    normalise = {"name": "Normalize", "arguments": {"mean": description.mean, "std": description.std}}
    with explaining_invalid("This description of the model"):
        return ModelConfig.model_validate(
            {
                "architecture": architecture,
                "library": library,
                **settings,
                "num_classes": len(classes),
                "class_names": classes,
                "has_none_class": has_none_class,
                "patch_size_pixels": description.patch_px,
                "spacing_um_px": description.mpp,
                "centre_pixels": description.centre_px,
                "transform": [*resize, {"name": "ToTensor"}, normalise],
            }
        )
