"""The same network from oneDNN's fused kernels, on an x86 CPU."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from napari_ttt.inference.probing import trial_convolution, trial_values, works
from napari_ttt.inference.runtime import PRECISIONS, cpu_has
from napari_ttt.inference.tuned_weights import made_once
from napari_ttt.models.network import Network

_BLOCKS = {(library, name) for library in ("timm", "torchvision") for name in ("BasicBlock", "Bottleneck")}
_PLAIN_PARTS = (nn.Conv2d, nn.Identity, nn.ReLU)
_NEEDED_INSTRUCTIONS = {"fp32": "avx2", "bf16": "avx512_bf16"}
_TRIAL_TOLERANCES = {"fp32": 1e-4, "bf16": 0.015}


class PackedConvolution(nn.Module):
    """nn.Conv2d rearranges its weights on every call, and rounds its bias to bf16 with them."""

    def __init__(self, convolution: nn.Conv2d, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self._bias = convolution.weight, bias
        self._layout = (convolution.padding, convolution.stride, convolution.dilation, convolution.groups)
        self._packed: Tensor | None = None
        self.has_relu = False

    def forward(self, images: Tensor) -> Tensor:
        kernels = torch.ops.mkldnn
        if self._packed is None:
            pack = partial(kernels._reorder_convolution_weight, self.weight, *self._layout, list(images.shape))
            self._packed = made_once(("packed", self._layout), [self.weight], pack)
        after = "relu" if self.has_relu else "none"
        return kernels._convolution_pointwise(images, self._packed, self._bias, *self._layout, after, [], "")


class _Linear(nn.Module):
    """nn.Linear in fp32 goes through MKL, which runs at under half the speed on AMD's processors."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias  # some attention modules read these instead of calling
        self.in_features, self.out_features = linear.in_features, linear.out_features

    def forward(self, rows: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(rows.contiguous(), self.weight, self.bias, "none", [], "")


class _FusedBlock(nn.Module):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.path, self.downsample = nn.Sequential(*main_path(block)), block.downsample
        for convolution in main_path(block)[:-1]:
            convolution.has_relu = True

    def forward(self, images: Tensor) -> Tensor:
        return self.path(images).add_(images if self.downsample is None else self.downsample(images)).relu_()


class _StemPool(nn.Module):
    """MaxPool2d(3, 2, 1) after a ReLU, an axis at a time, and without noting where each maximum was."""

    def forward(self, images: Tensor) -> Tensor:
        # Floats that are not negative are in the order of their bits, and integers compare faster.
        bits = images.view(torch.int16 if images.itemsize == 2 else torch.int32)
        for _ in range(2):
            odd, bits = bits[:, :, 1::2], bits[:, :, ::2].clone()
            for part in (bits[:, :, : odd.shape[2]], bits[:, :, 1:]):
                torch.maximum(part, odd[:, :, : part.shape[2]], out=part)
            bits = bits.transpose(2, 3)
        return bits.view(images.dtype)


def has_kernels(device: torch.device, precision: str) -> bool:
    if device.type != "cpu" or precision not in _NEEDED_INSTRUCTIONS:
        return False
    return torch.backends.mkldnn.is_available() and cpu_has(_NEEDED_INSTRUCTIONS[precision]) and kernels_work(precision)


def has_lost_bf16_kernels() -> bool:
    """Whether this CPU runs in bf16 by default, though torch lacks the kernels for it."""
    return cpu_has(_NEEDED_INSTRUCTIONS["bf16"]) and not has_kernels(torch.device("cpu"), "bf16")


@cache
def kernels_work(precision: str) -> bool:
    trial = partial(_try_kernels, PRECISIONS[precision])
    return works(f"oneDNN's fused {precision} kernels", trial, _TRIAL_TOLERANCES[precision])


def _try_kernels(dtype: torch.dtype) -> Iterator[tuple[Tensor, Tensor]]:
    images = trial_values(2, 16, 7, 9).contiguous(memory_format=torch.channels_last)
    convolution = trial_convolution(16)
    expected = convolution(images)
    bias = trial_values(16)
    packed = PackedConvolution(convolution.to(dtype), bias)
    yield packed(images.to(dtype)), expected
    packed.has_relu = True
    yield packed(images.to(dtype)), expected.relu()

    rows = trial_values(2, 3, 16)
    linear = nn.Linear(16, 16, device="meta")
    linear.weight = nn.Parameter(trial_values(16, 16), requires_grad=False)
    linear.bias = nn.Parameter(trial_values(16), requires_grad=False)
    expected = linear(rows)
    yield _Linear(linear.to(dtype))(rows.to(dtype)), expected


def residual_blocks(network: Network) -> Iterator[tuple[str, Any]]:
    """ResNet blocks with folded batch norms, nothing added, and no layer watched."""
    for name, block in network.encoder.named_modules():
        if (type(block).__module__.partition(".")[0], type(block).__name__) in _BLOCKS:
            parts = (part for key, part in block.named_children() if key != "downsample")
            is_plain = all(type(part) in _PLAIN_PARTS for part in parts) and all(map(is_packable, main_path(block)))
            is_watched = any(f"{layer}.".startswith(f"{name}.") for layer in network.layers)
            if is_plain and not is_watched and not any(map(_has_hooks, block.modules())):
                yield name, block


def main_path(block: nn.Module) -> list[Any]:
    return [part for name, part in block.named_children() if name.startswith("conv")]


def is_packable(module: nn.Module) -> bool:
    return type(module) is nn.Conv2d and module.padding_mode == "zeros" and not isinstance(module.padding, str)


def fuse(network: Network, exact: Network) -> Network:
    """Changes `network`, which is a copy of `exact` in any precision."""
    encoder, blocks = network.encoder, list(residual_blocks(network))
    for name, module in list(encoder.named_modules(remove_duplicate=False)):
        if isinstance(module, nn.Conv2d) and is_packable(module) and not _has_hooks(module):
            bias = None if module.bias is None else exact.encoder.get_parameter(f"{name}.bias").detach()
            encoder.set_submodule(name, PackedConvolution(module, bias))
        elif type(module) is nn.Linear and not _has_hooks(module):
            encoder.set_submodule(name, _Linear(module))
    for name, block in blocks:
        encoder.set_submodule(name, _FusedBlock(block))
    _fuse_stem(encoder, network.layers)
    for name in ("mean", "std"):  # broadcasting over three interleaved channels is slow
        whole = network.get_buffer(name).expand(1, 3, network.input_pixels, network.input_pixels)
        setattr(network, name, whole.contiguous(memory_format=torch.channels_last))
    return network


def _fuse_stem(encoder: Any, watched: tuple[str, ...]) -> None:
    relu = {"timm.models.resnet": "act1", "torchvision.models.resnet": "relu"}.get(type(encoder).__module__)
    if relu is None or {"conv1", "bn1"} & set(watched):
        return
    parts = [getattr(encoder, name) for name in ("conv1", "bn1", relu, "maxpool")]
    is_usual = [*map(type, parts)] == [PackedConvolution, nn.Identity, nn.ReLU, nn.MaxPool2d]
    if is_usual and repr(parts[-1]) == repr(nn.MaxPool2d(3, 2, 1)) and not any(map(_has_hooks, parts)):
        encoder.conv1.has_relu, encoder.maxpool = True, _StemPool()
        setattr(encoder, relu, nn.Identity())


def _has_hooks(module: nn.Module) -> bool:
    """torch has no public way to ask. Where the private one is gone, any module may have some."""
    return any(getattr(module, name, True) for name in ("_forward_hooks", "_forward_pre_hooks"))
