"""Architectures that are in neither timm nor torchvision. Their attribute names are those in the weight files."""

import timm
import torch
import torchvision
from timm.layers import ConvNormAct
from torch import Tensor, nn


class PooledBackbone(nn.Module):
    """TIAToolbox's patch classifier. Unlike a stock DenseNet, it pools the last norm's output with no ReLU."""

    def __init__(self, backbone: str, outputs: int) -> None:
        super().__init__()
        options = {"aux_logits": False, "init_weights": False} if backbone == "googlenet" else {}
        stock = torchvision.models.get_model(backbone, **options)
        head_modules = 3 if backbone == "googlenet" else 2
        self.feat_extract = getattr(stock, "features", None) or nn.Sequential(*list(stock.children())[:-head_modules])
        with torch.no_grad():
            width = self.feat_extract.eval()(torch.zeros(1, 3, 96, 96)).shape[1]
        self.classifier = nn.Linear(width, outputs)

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.feat_extract(images).mean((2, 3)))


class _PreActivationBlock(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.shortcut = nn.Sequential(nn.Conv2d(inputs, width, 1, stride, bias=False)) if stride > 1 else None

    def forward(self, images: Tensor) -> Tensor:
        active = self.bn1(images).relu()
        return self.conv2(self.bn2(self.conv1(active)).relu()) + (self.shortcut(active) if self.shortcut else images)


def _preactresnet34(outputs: int) -> nn.Module:
    network = nn.Sequential()
    inputs = 64
    network.add_module("conv1", nn.Conv2d(3, inputs, 7, 2, 3, bias=False))
    network.add_module("maxpool", nn.MaxPool2d(3, 2, 1))
    for stage, (width, depth) in enumerate(((64, 3), (128, 4), (256, 6), (512, 3)), 1):
        blocks = (_PreActivationBlock(width if number else inputs, width) for number in range(depth))
        network.add_module(f"layer{stage}", nn.Sequential(*blocks))
        inputs = width
    network.add_module("pool", nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()))
    network.add_module("linear", nn.Linear(inputs, outputs))
    return network


def _inception_v4nobn(outputs: int) -> nn.Module:
    network = timm.create_model("inception_v4", num_classes=outputs)
    for block in [module for module in network.modules() if isinstance(module, ConvNormAct)]:
        block.conv.bias = nn.Parameter(torch.zeros(block.conv.out_channels))
        block.bn = nn.ReLU()
    return network


def _vgg16mod(outputs: int) -> nn.Module:
    network = torchvision.models.VGG(torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"]), 1, False)
    network.classifier = nn.Sequential(nn.Linear(25088, 1024), nn.ReLU(), nn.Dropout(), nn.Linear(1024, outputs))
    return network


WSINFER_ARCHITECTURES = {
    "preactresnet34": _preactresnet34,
    "inception_v4nobn": _inception_v4nobn,
    "vgg16mod": _vgg16mod,
}
