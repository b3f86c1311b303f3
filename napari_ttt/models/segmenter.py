"""A U-Net behind the interface of a patch classifier. A patch's probabilities are the shares of its middle."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_ttt.errors import Error
from napari_ttt.models.config import ModelConfig
from napari_ttt.models.network import Network, is_resnet
from napari_ttt.models.parts import Head
from napari_ttt.models.pretrained import loading_strictly

_DECODER_WIDTHS = (256, 128, 64, 32, 16)


class Segmenter(Network):
    """Its `encoder` is the U-Net up to its last layer. Features are taken from the U-Net's own encoder."""

    def __init__(self, config: ModelConfig, unet: Any) -> None:
        unet.segmentation_head = nn.Identity()
        stages = unet.encoder.model.feature_info.module_name()
        super().__init__(config, unet, tuple(f"encoder.model.{name.replace('.', '_')}" for name in stages))
        self.classifier = Head(_DECODER_WIDTHS[-1], config.num_classes)
        self.centre_px = config.labelled_pixels
        # Every border between two classes is a near tie, so most patches would be redone anyway.
        self.needs_fp32 = True

    def encode(self, pixels: Tensor) -> Tensor:
        return self.encoder.get_submodule("encoder")(self.normalised(pixels))[-1].mean((2, 3), dtype=torch.float32)

    def last_features(self, pixels: Tensor) -> Tensor:
        return self.encoder(self.normalised(pixels)).permute(0, 2, 3, 1)

    def labelled_logits(self, pixels: Tensor) -> Tensor:
        """Each pixel's logits, (n, classes, side, side)."""
        return self.classifier(self.last_features(pixels)).permute(0, 3, 1, 2).float()

    def cell_probabilities(self, pixels: Tensor, middle_px: int, cells: int) -> Tensor:
        """The (n, cells², classes) means over a middle square. The rest is context, so neighbours' squares meet."""
        start = (self.input_pixels - middle_px) // 2
        middle = self.labelled_logits(pixels)[..., start : start + middle_px, start : start + middle_px]
        return functional.adaptive_avg_pool2d(middle.softmax(1), cells).flatten(2).transpose(1, 2)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.cell_probabilities(pixels, self.centre_px, 1)[:, 0].log()


def create_unet(architecture: str, stages: int, *, pretrained: bool) -> Any:
    try:
        import segmentation_models_pytorch as smp
    except ImportError as error:
        raise Error("A U-Net needs segmentation-models-pytorch: install napari-ttt's segmentation extra.") from error
    if not is_resnet(architecture):
        raise Error(f"A U-Net's encoder is one of timm's ResNet family, and {architecture!r} is not: use resnet18.")
    depth = min(stages + 1, len(_DECODER_WIDTHS))
    with loading_strictly(architecture, pretrained):
        return smp.Unet(f"tu-{architecture}", depth, pretrained or None, decoder_channels=_DECODER_WIDTHS[-depth:])
