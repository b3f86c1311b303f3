"""ResNet blocks in int8, calibrated on patches.

The residual stream stays in fp32, each channel has its own scale, and rounding errors are passed on to weights that
can undo them.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from napari_ttt.data.workers import parallel_map
from napari_ttt.inference.kernels import is_packable, main_path, residual_blocks
from napari_ttt.inference.probing import trial_convolution, trial_values, works
from napari_ttt.models.network import Network

_HEADROOM = 1.2
_DAMPING = 0.1
_CHANNELS_AT_ONCE = 32
_MAX_ROWS = 1000  # positions of one batch that show how the channels rise together
_TRIAL_TOLERANCE = 0.02


class _Inputs(NamedTuple):
    """What a convolution was given, over the calibration patches."""

    peaks: Tensor  # (channels,)
    products: Tensor  # (channels, channels): summed over positions

    @property
    def steps(self) -> Tensor:
        """What one of a channel's 255 levels is worth. A quiet channel gets extra room: elsewhere it may be loud."""
        top = self.peaks.max().clamp(min=1e-6)
        return _HEADROOM * (self.peaks.clamp(min=0.02 * top) * top).sqrt() / 255


class _Int8Convolution:
    def __init__(self, convolution: nn.Conv2d, inputs: _Inputs, output_steps: Tensor | None = None) -> None:
        weight = convolution.weight * inputs.steps.view(1, -1, 1, 1)
        scales = weight.abs().amax((1, 2, 3)).clamp(min=1e-12) / 126
        levels = round_compensating(
            weight.div_(scales.view(-1, 1, 1, 1)), inputs.products / inputs.steps.outer(inputs.steps)
        )
        bias = torch.zeros_like(scales) if convolution.bias is None else convolution.bias
        unit = 1 if output_steps is None else output_steps
        self._layout = (convolution.stride, convolution.padding, convolution.dilation, 1)
        packed = torch.ops.onednn.qconv_prepack(levels.to(torch.int8), scales / unit, 1.0, 0, *self._layout, None)
        self._weights, self._bias = (packed, scales / unit, torch.zeros(len(scales), dtype=torch.long)), bias / unit
        self._output = (None, "relu") if output_steps is not None else (torch.float32, "none")

    def __call__(self, levels: Tensor, onto: Tensor | None = None) -> Tensor:
        kernels, given = torch.ops.onednn, (levels, 1.0, 0, *self._weights)
        if onto is None:
            return kernels.qconv_pointwise(*given, self._bias, *self._layout, 1.0, 0, *self._output, [], "")
        adding: tuple = (torch.float32, 1.0, 0, "sum", 1.0, "relu", [], "")
        return kernels.qconv2d_pointwise.binary(*given, onto, self._bias, *self._layout, 1.0, 0, *adding)


class _Int8Block(nn.Module):
    def __init__(self, block: Any, seen: dict[nn.Module, _Inputs]) -> None:
        super().__init__()
        path = main_path(block)
        outputs = [*(seen[each].steps for each in path[1:]), None]
        self._path = [_Int8Convolution(each, seen[each], steps) for each, steps in zip(path, outputs, strict=True)]
        self._downsample = block.downsample and _Int8Convolution(block.downsample[0], seen[path[0]])
        self._per_step, self._half = 1 / seen[path[0]].steps.view(1, -1, 1, 1), torch.tensor(0.5)

    def forward(self, images: Tensor) -> Tensor:
        images, (*inner, last) = images.float(), self._path
        levels = torch.addcmul(self._half, images, self._per_step).clamp_(0, 255).to(torch.uint8)
        shortcut = self._downsample(levels) if self._downsample else images
        for convolution in inner:
            levels = convolution(levels)
        return last(levels, shortcut)


@cache
def int8_works() -> bool:
    return works("oneDNN's int8 kernels", _try_int8, _TRIAL_TOLERANCE)


def _try_int8() -> Iterator[tuple[Tensor, Tensor]]:
    """The three ways that a block calls them."""
    convolution = trial_convolution(16)
    inputs = _Inputs(peaks=torch.ones(16), products=torch.eye(16))
    levels = (255 * trial_values(2, 16, 7, 9).abs()).to(torch.uint8, memory_format=torch.channels_last)
    expected = convolution(levels * inputs.steps.view(1, -1, 1, 1))

    to_floats = _Int8Convolution(convolution, inputs)
    yield to_floats(levels), expected
    shortcut = trial_values(*expected.shape).contiguous(memory_format=torch.channels_last)
    yield to_floats(levels, shortcut.clone()), (expected + shortcut).relu()
    step = expected.max() / 250
    yield _Int8Convolution(convolution, inputs, step.repeat(16))(levels) * step, expected.relu()


def can_quantise(network: Network) -> bool:
    """All its blocks or none, since what follows an int8 block is given fp32."""
    blocks = [block for _, block in residual_blocks(network)]
    if (
        network.patch_step
        or network.needs_fp32
        or not blocks
        or any(each.groups != 1 for block in blocks for each in main_path(block))
    ):
        return False
    shortcuts = (list(block.downsample.children()) for block in blocks if block.downsample is not None)
    if not all(parts and is_packable(parts[0]) and {*map(type, parts[1:])} <= {nn.Identity} for parts in shortcuts):
        return False
    modules, inside = list(network.encoder.modules()), {each for block in blocks for each in block.modules()}
    later = (each for each in modules[modules.index(blocks[0]) :] if each not in inside)
    return not any(list(each.parameters(recurse=False)) for each in later)


def int8_blocks(network: Network, pixels: Tensor, autocast: torch.autocast) -> dict[str, nn.Module]:
    """By name, the last first. `network` has its batch norms folded, and is the caller's own copy."""
    blocks, seen = dict(residual_blocks(network)), dict[nn.Module, _Inputs]()

    def note(convolution: nn.Module, inputs: tuple[Tensor]) -> None:
        rows = inputs[0].permute(0, 2, 3, 1).flatten(0, 2)
        some = rows[:: 1 + len(rows) // _MAX_ROWS].float()
        with torch.autocast("cpu", enabled=False):
            peaks, products = rows.amax(0).float(), some.T @ some
        if old := seen.get(convolution):
            peaks, products = peaks.maximum(old.peaks), products + old.products
        seen[convolution] = _Inputs(peaks, products)

    @torch.inference_mode()
    def watch(patches: Tensor) -> None:
        with autocast:
            for batch in patches.split(4):
                network.encode(batch)

    @torch.inference_mode()
    def quantised(name: str) -> nn.Module:
        return _Int8Block(blocks[name], seen)

    with ExitStack() as hooks:  # left in place, they would hold the weights in a reference cycle
        for convolution in (each for block in blocks.values() for each in main_path(block)):
            hooks.enter_context(convolution.register_forward_pre_hook(note))
        list(parallel_map(watch, [pixels]))  # on one thread, so that no sum depends on the number of cores
    return dict(parallel_map(quantised, reversed(blocks)))


def round_compensating(weight: Tensor, products: Tensor) -> Tensor:
    """To whole numbers. Each kernel keeps its sum, and channels that rise with its own make up for the rest.

    The second part is GPTQ (Frantar et al. 2023), over channels.
    """
    damped = products.double() + _DAMPING * products.diag().mean().clamp(min=1e-12) * torch.eye(len(products))
    factor = torch.linalg.cholesky(torch.linalg.inv(damped), upper=True)
    shares = (factor / factor.diag()[:, None]).float()
    sums = weight.permute(1, 2, 3, 0).flatten(1, 2).cumsum(1)  # (inputs, taps, outputs)
    rows = sums.view(len(sums), -1)
    for start in range(0, len(rows), _CHANNELS_AT_ONCE):
        end = start + _CHANNELS_AT_ONCE
        errors = torch.empty_like(rows[start:end])
        for channel, error in enumerate(errors, start):
            torch.sub(rows[channel], rows[channel].round(), out=error)
            rows[channel:end].addr_(shares[channel, channel:end], error, alpha=-1)
        rows[end:].addmm_(shares[start:end, end:].T, errors, alpha=-1)
    sums.round_()
    for tap in range(sums.shape[1] - 1, 0, -1):  # in place, since these copies would set the peak memory
        sums[:, tap] -= sums[:, tap - 1]
    return sums.clamp_(-127, 127).permute(2, 0, 1).reshape(weight.shape)
