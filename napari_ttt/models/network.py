"""The thesis's three parts: a shared encoder, a class head and a self-supervised head."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_ttt.errors import Error
from napari_ttt.models.colour import ColourMap, Recolouring
from napari_ttt.models.config import ModelConfig
from napari_ttt.models.heads import OrderHead, projection_head
from napari_ttt.models.pretrained import loading_strictly
from napari_ttt.models.translator import Generator

_MOMENTS = ("mean", "var")


class Exit(nn.Module):
    """Stands in for another tool's class head, and leaves that tool's code with the head's input."""

    class Reached(Exception):
        pass

    def forward(self, features: Tensor) -> Tensor:
        raise Exit.Reached(features)


class Network(nn.Module):
    """Takes (n, 3, side, side) RGB from 0 to 255, of any number type, and does its own preprocessing."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: ModelConfig, encoder: Any, layers: tuple[str, ...] = ()) -> None:
        super().__init__()
        self.input_pixels = config.input_pixels
        self.colour: Recolouring | None = ColourMap() if config.has_colour_map else None
        if config.has_translator:
            self.colour = Generator()
        self.patch_step = config.patch_step
        for name, values in dict(config.normalisation).items():
            self.register_buffer(name, 255 * torch.tensor(values).view(1, 3, 1, 1).float(), persistent=False)
        self.layers = layers or _keep_stages(encoder, config.encoder_stages)  # with features, shallowest first
        self.is_foreign, self.needs_fp32 = config.library is not None, False
        self.encoder: nn.Module = encoder.eval()
        with torch.no_grad():
            self.width = self.encode(torch.zeros(1, 3, self.input_pixels, self.input_pixels)).shape[1]
        self.classifier = nn.Linear(self.width, config.num_classes)
        self.add_head(config.secondary_task)
        self.spares_blank_patches = False
        if config.spares_blank_patches:
            self.spare_blank_patches()

    def add_head(self, task: str | None) -> None:
        """An untrained self-supervised head, in the place of any other."""
        self.projection = projection_head(self.width) if task == "simclr" else None
        self.order_head = OrderHead(self.width) if task == "rsp" else None

    @property
    def secondary_head(self) -> nn.Module | None:
        return self.projection or self.order_head

    def normalised(self, pixels: Tensor) -> Tensor:
        images = pixels.float() if self.colour is None else self.colour(pixels)
        images = (resize_input(images, self.input_pixels) - self.mean).div_(self.std)
        dtype = next(self.encoder.parameters(), images).dtype
        return images.to(dtype, memory_format=torch.channels_last)

    def encode(self, pixels: Tensor) -> Tensor:
        try:
            return self.encoder(self.normalised(pixels)).float()
        except Exit.Reached as reached:
            return reached.args[0].float()

    def forward(self, pixels: Tensor) -> Tensor:
        return self.classifier(self.last_features(pixels))

    def last_features(self, pixels: Tensor) -> Tensor:
        """What the class head is given."""
        return self.encode(pixels)

    def labelled_logits(self, pixels: Tensor) -> Tensor:
        """(n, classes, ...): for each thing that has a label, which here is the patch."""
        return self(pixels)

    @property
    def class_count(self) -> int:
        return self.classifier.out_features

    def also_watching(self, layers: Sequence[str]) -> Self:
        """The same network, able to give the features of these modules of its encoder too."""
        names = [name for name, _ in self.encoder.named_modules() if name]
        for layer in set(layers) - set(names):
            raise Error(f"There is no layer {layer!r}: choose from {', '.join(self.layers)}, or a module inside one.")
        if set(layers) <= set(self.layers):
            return self
        twin = copy.copy(self)
        twin.layers = tuple(name for name in names if name in (*self.layers, *layers))
        return twin

    def batch_norms(self) -> dict[str, nn.BatchNorm2d]:
        layers = self.encoder.named_modules()
        return {name: each for name, each in layers if isinstance(each, nn.BatchNorm2d) and each.track_running_stats}

    def spare_blank_patches(self) -> None:
        """Keep today's batch-norm statistics for nearly blank patches, whatever they become for the others."""
        self.spares_blank_patches = True
        for norm in self.batch_norms().values():
            for moment in _MOMENTS:
                norm.register_buffer(f"blank_{moment}", norm.get_buffer(f"running_{moment}").clone())

    def for_blank_patches(self) -> Self:
        twin = copy.deepcopy(self)
        twin.spares_blank_patches = False
        for norm in twin.batch_norms().values():
            for moment in _MOMENTS:
                norm.get_buffer(f"running_{moment}").copy_(norm.get_buffer(f"blank_{moment}"))
        return twin


def position_axes(shape: Sequence[int]) -> tuple[int, ...]:
    """Of a feature map with its channels first or, as in Swin, last; or of a transformer's tokens."""
    if len(shape) == 4:
        return (2, 3) if shape[2] == shape[3] else (1, 2)
    return (1,)


def _keep_stages(encoder: Any, count: int | None) -> tuple[str, ...]:
    stages = [stage["module"] for stage in encoder.feature_info]
    if count is None or count >= len(stages) - 1:
        return tuple(stages)
    encoder.prune_intermediate_layers([count])
    encoder.reset_classifier(0, "avg")
    return tuple(stages[: count + 1])


def resize_input(images: Tensor, side_px: int) -> Tensor:
    if images.shape[-1] == side_px:
        return images
    return functional.interpolate(images.float(), side_px, mode="bilinear", antialias=True)


def is_resnet(architecture: str) -> bool:
    return architecture.partition(".")[0] in timm.list_models(module="resnet")


def create_encoder(architecture: str, *, pretrained: bool) -> Any:
    if not is_resnet(architecture):
        raise Error(f"{architecture!r} is not in timm's ResNet family: use a name such as resnet18.")
    with loading_strictly(architecture, pretrained):
        return timm.create_model(architecture, pretrained=pretrained, num_classes=0)
