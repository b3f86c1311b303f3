"""Taking per-filter spatial means from the pass that classifies, in a network that several threads share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

import torch
from torch import Tensor, nn

from napari_ttt.models.feature_maps import position_axes
from napari_ttt.models.network import Network

_wanted: ContextVar[dict[str, list[Tensor]]] = ContextVar("wanted")


def tapped(network: Network) -> Network:
    """Put a hook on each of the network's layers. It must be the caller's own copy."""
    for layer in network.layers:
        take = partial(_take, layer, network.has_channels_last(layer))
        network.encoder.get_submodule(layer).register_forward_hook(take)
    return network


@contextmanager
def collecting(layers: Sequence[str]) -> Iterator[dict[str, list[Tensor]]]:
    """Yields each layer's (n, filters) means, a batch at a time, from this thread's passes."""
    token = _wanted.set({layer: [] for layer in layers})
    try:
        yield _wanted.get()
    finally:
        _wanted.reset(token)


def _take(layer: str, has_channels_last: bool, module: nn.Module, inputs: tuple, output: Tensor) -> None:
    if layer in _wanted.get({}):
        maps = output[0] if isinstance(output, tuple) else output
        _wanted.get()[layer].append(_spatial_means(maps, has_channels_last))


def _spatial_means(maps: Tensor, has_channels_last: bool) -> Tensor:
    """The means over a feature map's positions, or over a transformer's tokens."""
    if maps.ndim == 2:
        return maps.float().clone()
    return maps.mean(position_axes(maps.shape, has_channels_last=has_channels_last), dtype=torch.float32)
