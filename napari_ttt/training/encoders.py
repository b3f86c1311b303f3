"""An untrained network around any timm encoder."""

from typing import Any

import timm
import torch

from napari_ttt.errors import Error, explaining_invalid
from napari_ttt.models.config import ModelConfig
from napari_ttt.models.foreign.architectures import outline
from napari_ttt.models.foreign.importing import network_around
from napari_ttt.models.hub import explaining_failed_download
from napari_ttt.models.model import Model
from napari_ttt.models.network import Network, create_encoder, is_resnet
from napari_ttt.models.pretrained import Misfit, loading_strictly
from napari_ttt.models.segmenter import Segmenter, create_unet
from napari_ttt.models.weights import require_fit
from napari_ttt.training.settings import TrainingSettings
from napari_ttt.zoo import HUB_PREFIX

# Any value adds LayerScale to a ViT, and the weights then replace the value.
_LAYER_SCALE: dict[str, Any] = {"init_values": 1e-5}


def untrained_model(name: str, classes: tuple[str, ...], side_px: int, settings: TrainingSettings) -> Model:
    is_pretrained = settings.weights == "imagenet"
    with torch.random.fork_rng(devices=[]), explaining_invalid("These patches and settings"):
        torch.default_generator.manual_seed(settings.seed)
        if settings.segment:
            unet = create_unet(settings.encoder, settings.stages, pretrained=is_pretrained)
            centre = settings.centre or side_px // 2
            shape = {"is_segmenter": True, "encoder_stages": settings.stages, "centre_pixels": centre}
            config = _config(unet.encoder.model, classes, side_px, None, settings, **shape)
            return Model(name, config, Segmenter(config, unet))
        if is_resnet(settings.encoder):
            encoder = create_encoder(settings.encoder, pretrained=is_pretrained)
            config = _config(encoder, classes, side_px, settings.input_px, settings, encoder_stages=settings.stages)
            return Model(name, config, Network(config, encoder))
        module, input_px, arguments = _whole_classifier(
            settings.encoder, len(classes), settings.input_px, is_pretrained
        )
        config = _config(module, classes, side_px, input_px, settings, library="timm", architecture_arguments=arguments)
        # Now, and not when the finished model fails to load.
        rebuilt = outline("timm", config.architecture, len(classes), config.input_pixels, arguments)
        require_fit(rebuilt, module.state_dict(), f"{settings.encoder} is not timm's {config.architecture}")
        return Model(name, config, network_around(config, module))


def _whole_classifier(
    name: str, outputs: int, input_px: int | None, is_pretrained: bool
) -> tuple[Any, int | None, dict]:
    """The module, the side of its input if that is fixed or given, and the arguments that rebuild it."""
    defaults, architecture, arguments = _description(name)
    stock: Any = timm.get_pretrained_cfg(architecture)
    arguments.pop("num_classes", None)
    options: dict[str, Any] = {"pretrained": is_pretrained, "num_classes": outputs}
    if stock.fixed_input_size or defaults.get("fixed_input_size"):
        input_px = input_px or defaults.get("input_size", stock.input_size)[-1]
        options["img_size"] = input_px
    if not defaults.get("classifier"):  # or timm would look for the class head among an encoder's weights
        options["pretrained_cfg_overlay"] = {"classifier": stock.classifier}
    try:
        with loading_strictly(name, is_pretrained):
            return timm.create_model(name, **options), input_px, arguments
    except Misfit as misfit:
        # UNI and its like have LayerScale, which their configurations do not pass on to timm.
        if not all(key.endswith((".ls1.gamma", ".ls2.gamma")) for key in misfit.names):
            raise
    with loading_strictly(name, is_pretrained):
        return timm.create_model(name, **options, **_LAYER_SCALE), input_px, arguments | _LAYER_SCALE


def _description(name: str) -> tuple[dict[str, Any], str, dict[str, Any]]:
    """timm's defaults for the model, the name of its architecture, and that architecture's arguments."""
    if not name.startswith(HUB_PREFIX):
        if not timm.is_model(name):
            raise Error(f"timm has no model {name!r}: give a name such as resnet18, or {HUB_PREFIX}owner/name.")
        with loading_strictly(name, is_pretrained=False):
            defaults: Any = timm.get_pretrained_cfg(name)
        return defaults.to_dict(), name.partition(".")[0], {}
    try:
        with explaining_failed_download(name):
            defaults, architecture, arguments = timm.models.load_model_config_from_hf(name.removeprefix(HUB_PREFIX))
    except (LookupError, ValueError, TypeError, AttributeError, AssertionError, RuntimeError) as error:
        raise Error(f"{name} has no config.json of timm's: check the name, or choose a timm model.") from error
    if not timm.is_model(architecture):
        raise Error(f"{name} is a {architecture}, which timm does not have: upgrade timm, or choose another encoder.")
    return defaults, architecture.partition(".")[0], dict(arguments)


def _config(
    module: Any, classes: tuple[str, ...], side_px: int, input_px: int | None, settings: TrainingSettings, **more: Any
) -> ModelConfig:
    resize = [{"name": "Resize", "arguments": {"size": input_px}}] if input_px else []
    return ModelConfig.model_validate(
        {
            "architecture": module.pretrained_cfg["architecture"],
            "num_classes": len(classes),
            "class_names": classes,
            "patch_size_pixels": side_px,
            "spacing_um_px": settings.mpp,
            "transform": [*resize, {"name": "ToTensor"}, {"name": "Normalize", "arguments": module.pretrained_cfg}],
            "centre_pixels": settings.centre,
            "secondary_task": None if settings.task == "none" else settings.task,
            **more,
        }
    )
