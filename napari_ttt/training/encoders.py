"""An untrained network around any timm encoder."""

from typing import Any

import timm
import torch

from napari_ttt.errors import Error, explaining_invalid
from napari_ttt.models.config import ModelConfig
from napari_ttt.models.foreign.architectures import outline
from napari_ttt.models.foreign.importing import network_around
from napari_ttt.models.model import Model
from napari_ttt.models.network import Network, create_encoder
from napari_ttt.models.segmenter import Segmenter, create_unet
from napari_ttt.models.weights import require_fit
from napari_ttt.training.settings import TrainingSettings
from napari_ttt.zoo import HUB_PREFIX


def untrained_model(name: str, classes: tuple[str, ...], side_px: int, settings: TrainingSettings) -> Model:
    is_pretrained = settings.weights == "imagenet"
    with torch.random.fork_rng(devices=[]), explaining_invalid("These patches and settings"):
        torch.default_generator.manual_seed(settings.seed)
        if settings.segment:
            unet, shape = (
                create_unet(settings.encoder, settings.stages, pretrained=is_pretrained),
                {"is_segmenter": True},
            )
            shape |= {"encoder_stages": settings.stages, "centre_pixels": settings.centre or side_px // 2}  # type: ignore[dict-item]
            config = _config(unet.encoder.model, classes, side_px, None, settings, **shape)
            return Model(name, config, Segmenter(config, unet))
        if settings.encoder.partition(".")[0] in timm.list_models(module="resnet"):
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
    try:
        if name.startswith(HUB_PREFIX):
            defaults, _, arguments = timm.models.load_model_config_from_hf(name.removeprefix(HUB_PREFIX))
        elif timm.is_model(name):
            defaults, arguments = timm.get_pretrained_cfg(name).to_dict(), {}  # type: ignore[union-attr]
        else:
            raise Error(f"timm has no model {name!r}: give a name such as resnet18, or {HUB_PREFIX}owner/name.")
        arguments = {key: value for key, value in arguments.items() if key != "num_classes"}
        size: dict[str, Any] = {}
        if defaults.get("fixed_input_size"):
            size = {"img_size": (input_px := input_px or defaults["input_size"][-1])}
        return timm.create_model(name, pretrained=is_pretrained, num_classes=outputs, **size), input_px, arguments
    except (OSError, RuntimeError, ValueError, AssertionError) as error:
        raise Error(f"Cannot get {name} ({error}): check the name and the network connection.") from error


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
