"""The runnable assembly of a model's parts."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_ttt.errors import Error
from napari_ttt.models.colour import ColourTransform
from napari_ttt.models.config import ModelConfig, PatchStep
from napari_ttt.models.feature_maps import finding_channels_last, flat_patch
from napari_ttt.models.parts import Encoder, Head, OrderHead, projection_head
from napari_ttt.models.pretrained import loading_strictly
from napari_ttt.models.sharing import copy_sharing, named_tensors, sharing_equal_tensors

# Each statistic of a batch norm, and the buffer that holds its value for nearly blank patches.
BLANK_STATISTICS = {"running_mean": "blank_mean", "running_var": "blank_var"}


class Exit(nn.Module):
    """Stands in for another tool's class head, and leaves that tool's code with the head's input."""

    class Reached(Exception):
        pass

    def forward(self, features: Tensor) -> Tensor:
        raise Exit.Reached(features)


class Network(nn.Module):
    """A colour transform, an encoder and a class head in a row, with any self-supervised head beside the class head.

    It takes (n, 3, side, side) RGB from 0 to 255, of any number type, and does its own preprocessing. It starts
    unadapted, whatever the configuration says of adaptation. Its modules' names are those in model.safetensors.
    """

    mean: Tensor
    std: Tensor
    colour: ColourTransform | None

    def __init__(self, config: ModelConfig, encoder: Any, layers: tuple[str, ...] = ()) -> None:
        super().__init__()
        self.input_pixels = config.input_pixels
        self.is_foreign = config.library is not None
        self.needs_fp32 = False
        self.patch_step: PatchStep | None = None
        # The modules whose features are taken, shallowest first.
        self.layers = layers or _keep_stages(encoder, config.encoder_stages)
        for name, values in dict(config.normalisation).items():
            self.register_buffer(name, 255 * torch.tensor(values).view(1, 3, 1, 1).float(), persistent=False)

        self.register_module("colour", None)
        self.encoder: nn.Module = encoder.eval()
        self.encoder_part = Encoder.described_by(config, encoder)
        with torch.no_grad(), finding_channels_last(encoder) as channels_last_layers:
            self.width = self.encode(flat_patch(self.input_pixels)).shape[1]
        self._channels_last_layers = frozenset(channels_last_layers)
        self.classifier = Head(self.width, config.num_classes)
        self.add_head(config.secondary_task)

    def add_head(self, task: str | None) -> None:
        """Put an untrained self-supervised head in the place of any other."""
        self.projection = projection_head(self.width) if task == "simclr" else None
        self.order_head = OrderHead(self.width) if task == "rsp" else None

    @property
    def secondary_head(self) -> nn.Module | None:
        return self.projection or self.order_head

    @property
    def class_count(self) -> int:
        return self.classifier.out_features

    def normalised(self, pixels: Tensor) -> Tensor:
        """The encoder's input."""
        images = pixels.float() if self.colour is None else self.colour(pixels)
        images = (resize_input(images, self.input_pixels) - self.mean).div_(self.std)
        dtype = next(self.encoder.parameters(), images).dtype
        return images.to(dtype, memory_format=torch.channels_last)

    def encode(self, pixels: Tensor) -> Tensor:
        """Each patch's features, (n, width)."""
        try:
            return self.encoder(self.normalised(pixels)).float()
        except Exit.Reached as reached:
            return reached.args[0].float()

    def last_features(self, pixels: Tensor) -> Tensor:
        """The class head's input."""
        return self.encode(pixels)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.classifier(self.last_features(pixels))

    def labelled_logits(self, pixels: Tensor) -> Tensor:
        """The (n, classes, ...) logits of each thing that has a label, which here is the patch."""
        return self(pixels)

    def has_channels_last(self, layer: str) -> bool:
        """What `position_axes` must be told of this layer."""
        return layer in self._channels_last_layers

    def batch_norms(self) -> dict[str, nn.BatchNorm2d]:
        layers = self.encoder.named_modules()
        return {name: each for name, each in layers if isinstance(each, nn.BatchNorm2d) and each.track_running_stats}

    def reassembled(self) -> Self:
        """Another network of the very same parts, any of which can then be replaced."""
        parts = [*self.children(), *self.buffers(recurse=False), self.encoder_part]
        return copy.deepcopy(self, {id(part): part for part in parts})

    def with_colour(self, colour: ColourTransform | None) -> Self:
        network = self.reassembled()
        network.colour = colour
        return network

    def with_patch_step(self, patch_step: PatchStep | None) -> Self:
        network = self.reassembled()
        network.patch_step = patch_step
        return network

    def also_watching(self, layers: Sequence[str]) -> Self:
        """The same network, able to give the features of these modules of its encoder too."""
        names = [name for name, _ in self.encoder.named_modules() if name]
        for layer in layers:
            if layer not in names:
                choices = ", ".join(self.layers)
                raise Error(f"There is no layer {layer!r}: choose from {choices}, or a module inside one.")
        if set(layers) <= set(self.layers):
            return self
        network = self.reassembled()
        network.layers = tuple(name for name in names if name in (*self.layers, *layers))
        return network

    def share_unchanged(self, source: "Network") -> None:
        """Take the source's parts where they are equal to this network's, and else their equal tensors."""
        for name, part in list(self.named_children()):
            source_part = getattr(source, name)
            if type(part) is type(source_part):
                setattr(self, name, sharing_equal_tensors(part, source_part))
        is_same = self.encoder is source.encoder
        self.encoder_part = source.encoder_part if is_same else replace(source.encoder_part, module=self.encoder)

    def unadapted(self, original_weights: Mapping[str, Tensor]) -> Self:
        """The network as it was before any adaptation, given the tensors that adapting replaced."""
        bare = self.with_colour(None).with_patch_step(None)
        tensors = named_tensors(bare)
        replacements = {id(tensors[name]): tensor for name, tensor in original_weights.items()}
        network = copy_sharing(bare, lambda tensor: replacements.get(id(tensor), tensor))
        network._forget_blank_statistics()
        network.share_unchanged(self)
        return network

    @property
    def spares_blank_patches(self) -> bool:
        """Whether nearly blank patches have batch-norm statistics of their own."""
        return any(hasattr(norm, "blank_mean") for norm in self.batch_norms().values())

    def spare_blank_patches(self) -> None:
        """Keep today's batch-norm statistics for nearly blank patches, whatever they become for the others."""
        for norm in self.batch_norms().values():
            for running, blank in BLANK_STATISTICS.items():
                norm.register_buffer(blank, norm.get_buffer(running).clone())

    def for_blank_patches(self) -> Self:
        """The network that nearly blank patches go through. It shares every tensor that is the same for both."""
        network = copy_sharing(self)
        for norm in network.batch_norms().values():
            for running, blank in BLANK_STATISTICS.items():
                if not torch.equal(norm.get_buffer(running), norm.get_buffer(blank)):
                    setattr(norm, running, norm.get_buffer(blank))
        network._forget_blank_statistics()
        return network

    def _forget_blank_statistics(self) -> None:
        if self.spares_blank_patches:
            for norm in self.batch_norms().values():
                for blank in BLANK_STATISTICS.values():
                    delattr(norm, blank)


def _keep_stages(encoder: Any, count: int | None) -> tuple[str, ...]:
    """Cut off the stages beyond `count`, and give the names of the stem and of those that are left."""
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
