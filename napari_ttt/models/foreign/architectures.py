"""Building a whole classifier, with random weights, from its library and its name."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import timm
import torch
import torchvision
from torch import nn
from torch.overrides import TorchFunctionMode

from napari_ttt.errors import Error
from napari_ttt.models.foreign.custom import WSINFER_ARCHITECTURES, PooledBackbone
from napari_ttt.zoo import TIATOOLBOX_BACKBONES

MAX_PARAMETERS = 2_000_000_000
# Whether these two rescale their input depends on how they were trained, which their weights do not say.
_AMBIGUOUS = ("googlenet", "inception_v3")


class _NumbersOnCpu(TorchFunctionMode):
    """A RegNet's widths are worked out in tensors, which must hold numbers even in an outline."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        device = {"device": "cpu"} if func in (torch.arange, torch.tensor) else {}
        return func(*args, **(kwargs or {}) | device)


def libraries_with(architecture: str) -> list[str]:
    names = {
        "wsinfer": WSINFER_ARCHITECTURES,
        "timm": timm.list_models(),
        "torchvision": set(torchvision.models.list_models(torchvision.models)) - set(_AMBIGUOUS),
        "tiatoolbox": TIATOOLBOX_BACKBONES,
    }
    return [library for library, known in names.items() if architecture in known]


def outline(library: str, architecture: str, outputs: int, input_px: int, arguments: Mapping[str, Any]) -> nn.Module:
    """The module with no memory behind its weights."""
    if library not in libraries_with(architecture):
        raise Error(f"{library} has no architecture {architecture!r}: check the name, or upgrade {library}.")
    try:
        with torch.device("meta"), _NumbersOnCpu() if architecture.startswith("regnet") else nullcontext():
            module = _build(library, architecture, outputs, input_px, arguments)
    except (TypeError, ValueError, AssertionError, RuntimeError) as error:
        raise Error(f"{architecture} cannot be built for {input_px} px input ({error}): check its size.") from error
    count = sum(weights.numel() for weights in module.parameters())
    if count > MAX_PARAMETERS:
        raise Error(
            f"{architecture} has {count:,} weights and the limit is {MAX_PARAMETERS:,}: choose a smaller model."
        )
    return module


def build(library: str, architecture: str, outputs: int, input_px: int, arguments: Mapping[str, Any]) -> nn.Module:
    outline(library, architecture, outputs, input_px, arguments)
    with torch.random.fork_rng(devices=[]):
        return _build(library, architecture, outputs, input_px, arguments)


def _build(library: str, architecture: str, outputs: int, input_px: int, arguments: Mapping[str, Any]) -> nn.Module:
    if library == "wsinfer":
        return WSINFER_ARCHITECTURES[architecture](outputs)
    if library == "tiatoolbox":
        return PooledBackbone(architecture, outputs)
    if library == "torchvision":
        size = {"image_size": input_px} if architecture.startswith("vit_") else {}
        return torchvision.models.get_model(architecture, num_classes=outputs, **size)
    defaults = timm.get_pretrained_cfg(architecture)
    size = {"img_size": input_px} if defaults and defaults.fixed_input_size else {}
    return timm.create_model(architecture, **{**arguments, **size, "num_classes": outputs})
