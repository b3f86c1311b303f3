"""Telling a layer's positions from its channels, which come first in most networks and last in some, such as Swin."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

_FLAT_COLOUR = (200.0, 120.0, 170.0)


def position_axes(shape: Sequence[int], *, has_channels_last: bool = False) -> tuple[int, ...]:
    """The axes of a square feature map's positions, or of a transformer's tokens.

    The shape tells, except where the map's side equals its channel count. `has_channels_last` settles that case.
    """
    if len(shape) != 4:
        return (1,)
    return (1, 2) if has_channels_last or shape[2] != shape[3] else (2, 3)


def flat_patch(side_px: int) -> Tensor:
    """A batch of one patch in one colour."""
    return torch.tensor(_FLAT_COLOUR).view(1, 3, 1, 1).repeat(1, 1, side_px, side_px)


@contextmanager
def finding_channels_last(encoder: nn.Module) -> Iterator[set[str]]:
    """Around a pass on a flat patch: yields the layers whose channels come last though their shape cannot show it.

    On such a patch, neighbouring positions are alike and neighbouring channels are not.
    """
    found: set[str] = set()

    def inspect(name: str, module: nn.Module, inputs: object, output: object) -> None:
        maps = output[0] if isinstance(output, tuple) and output else output
        if not isinstance(maps, Tensor) or maps.ndim != 4:
            return
        is_cube = maps.shape[1] == maps.shape[2] == maps.shape[3] > 1
        if is_cube and _roughness(maps, axis=3) > _roughness(maps, axis=1):
            found.add(name)

    with ExitStack() as hooks:
        for name, module in encoder.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(inspect, name)))
        yield found


def _roughness(maps: Tensor, axis: int) -> float:
    return float(maps.float().diff(dim=axis).abs().mean())
