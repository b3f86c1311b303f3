"""Mutual-information regularisation toward a frozen oracle (Cha et al. 2022), which is DGM-DR's loss."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_ttt.models.feature_maps import position_axes
from napari_ttt.models.network import Network

_FIRST_VARIANCE = 0.1
_MIN_VARIANCE = 1e-5


class Miro(nn.Module):
    """½ mean[(z − z₀)² / v + log v], summed over the stages, with one learned variance v a channel.

    An oracle of the same shape is compared position by position. Another is compared by each filter's spatial mean,
    through a learned linear map, with the stages paired from the deepest.
    """

    def __init__(self, network: Network, oracle: Network) -> None:
        super().__init__()
        self._oracle = [oracle.eval().requires_grad_(False)]  # in a list, so that it is neither trained nor saved
        probe = torch.zeros(1, 3, network.input_pixels, network.input_pixels)
        ours, theirs = (self._features(each.eval(), probe) for each in (network, oracle))
        is_alike = [each.shape for each in ours] == [each.shape for each in theirs]
        pairs = list(zip(ours[::-1], theirs[::-1], strict=False))
        self.maps = None if is_alike else nn.ModuleList(nn.Linear(z.shape[1], z0.shape[1]) for z, z0 in pairs)
        start = math.log(math.expm1(_FIRST_VARIANCE - _MIN_VARIANCE))
        self.variances = nn.ParameterList(torch.full((z0.shape[1],), start) for _, z0 in pairs)

    def forward(self, features: list[Tensor], images: Tensor) -> Tensor:
        """`features` are those that `recording` took as the network saw `images`."""
        oracle = self._oracle[0].to(images.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        total = images.new_zeros(())
        stages = zip(features[::-1], self._features(oracle, images)[::-1], self.variances, strict=False)
        for number, (z, z0, raw) in enumerate(stages):
            gaps = z - z0 if self.maps is None else self.maps[number](z.mean(2)) - z0.mean(2)
            variance = functional.softplus(raw) + _MIN_VARIANCE
            squares = gaps.square().mean([axis for axis in range(gaps.ndim) if axis != 1], dtype=torch.float32)
            total = total + (squares / variance + variance.log()).mean() / 2
        return total

    @torch.no_grad()
    def _features(self, network: Network, images: Tensor) -> list[Tensor]:
        with recording(network, network.layers) as features:
            network.encode(images)
        return features


@contextmanager
def recording(network: Network, layers: Sequence[str]) -> Iterator[list[Tensor]]:
    """Yields these layers' outputs as (n, channels, positions)."""
    features: list[Tensor] = []

    def record(layer: str, module: nn.Module, inputs: object, output: Tensor) -> Tensor:
        axes = position_axes(output.shape, has_channels_last=network.has_channels_last(layer))
        channels_first = output if axes == (2, 3) else output.movedim(-1, 1)
        features.append(channels_first.reshape(*channels_first.shape[:2], -1))
        return output.clone() if network.is_foreign else output  # an unknown next layer may work in place

    hooks = [network.encoder.get_submodule(layer).register_forward_hook(partial(record, layer)) for layer in layers]
    try:
        yield features
    finally:
        for hook in hooks:
            hook.remove()
