"""From another tool's weights, or a module, to a model."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from napari_ttt.errors import Error, explaining_invalid
from napari_ttt.models.config import ModelConfig
from napari_ttt.models.foreign.architectures import build, libraries_with, outline
from napari_ttt.models.foreign.facts import Facts, MissingFacts
from napari_ttt.models.foreign.surgery import take_apart
from napari_ttt.models.model import Model
from napari_ttt.models.network import Network
from napari_ttt.models.weights import mismatches, require_fit


def import_weights(name: str, weights: Mapping[str, Tensor], facts: Facts, settings: Mapping[str, Any]) -> Model:
    facts.require(name)
    assert facts.architecture and facts.classes
    architecture = facts.architecture.strip().lower().partition(".")[0]
    if not (libraries := libraries_with(architecture)):
        raise MissingFacts(f"{facts.architecture!r} is in neither timm nor torchvision: give its name there.", facts)
    config = _config(facts, architecture, libraries[0], settings)
    recipe = (architecture, len(facts.classes), config.input_pixels, config.architecture_arguments)
    library = min(libraries, key=lambda each: _misfit(weights, each, recipe))
    complaint = f"{name} does not fit {architecture} with {len(facts.classes)} outputs"
    require_fit(outline(library, *recipe), weights, complaint)
    module = build(library, *recipe)
    module.load_state_dict(weights, strict=False)
    config = config.model_copy(update={"library": library})
    return Model(name, config, network_around(config, module))


def import_module(module: nn.Module, facts: Facts) -> Model:
    name = type(module).__name__
    facts = facts.model_copy(update={"architecture": name})
    facts.require(name)
    config = _config(facts, name, "python", {})
    return Model(name, config, network_around(config, copy_of(module)))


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
    """Takes the module apart."""
    encoder, head, layers, needs_fp32 = take_apart(module, config.input_pixels)
    if head.out_features != config.num_classes:
        raise Error(f"The model scores {head.out_features} classes and {config.num_classes} are named: name each one.")
    with torch.random.fork_rng(devices=[]):
        network = Network(config, encoder, layers)
    network.classifier, network.needs_fp32 = head, needs_fp32
    return network.eval().requires_grad_(False)


def _misfit(weights: Mapping[str, Tensor], library: str, recipe: tuple) -> float:
    try:
        return len(mismatches(outline(library, *recipe), weights))
    except Error:
        return float("inf")


def _config(facts: Facts, architecture: str, library: str, settings: Mapping[str, Any]) -> ModelConfig:
    assert facts.classes
    classes = (f"not {facts.classes[0]}", *facts.classes) if len(facts.classes) == 1 else facts.classes
    if "declared_patch_pixels" in settings and facts.input_px and facts.patch_px and facts.mpp:
        # WSInfer resizes straight from level 0 to the input. That is a patch of the input's size, at another scale.
        settings, scale = {"declared_patch_pixels": facts.patch_px}, facts.patch_px / facts.input_px
        centre = facts.centre_px and round(facts.centre_px / scale)
        facts = facts.model_copy(
            update={"patch_px": facts.input_px, "mpp": facts.mpp * scale, "centre_px": centre, "input_px": None}
        )
    resize = [{"name": "Resize", "arguments": {"size": facts.input_px}}] if facts.input_px else []
    normalise = {"name": "Normalize", "arguments": {"mean": facts.mean, "std": facts.std}}
    with explaining_invalid("This description of the model"):
        return ModelConfig.model_validate(
            {
                "architecture": architecture,
                "library": library,
                **settings,
                "num_classes": len(classes),
                "class_names": classes,
                "patch_size_pixels": facts.patch_px,
                "spacing_um_px": facts.mpp,
                "centre_pixels": facts.centre_px,
                "transform": [*resize, {"name": "ToTensor"}, normalise],
            }
        )
