"""Taking per-filter spatial means from the pass that classifies, in a network that several threads share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

import torch
from torch import Tensor, nn

from napari_ttt.models.network import Network, position_axes

_wanted: ContextVar[dict[str, list[Tensor]]] = ContextVar("wanted")


def tapped(network: Network) -> Network:
    for layer in network.layers:
        network.encoder.get_submodule(layer).register_forward_hook(partial(_take, layer))
    return network


@contextmanager
def collecting(layers: Sequence[str]) -> Iterator[dict[str, list[Tensor]]]:
    """Yields each layer's (n, filters) means, a batch at a time, from this thread's passes."""
    token = _wanted.set({layer: [] for layer in layers})
    try:
        yield _wanted.get()
    finally:
        _wanted.reset(token)


def _take(layer: str, module: nn.Module, inputs: tuple, output: Tensor) -> None:
    if layer in _wanted.get({}):
        _wanted.get()[layer].append(_spatial_means(output[0] if isinstance(output, tuple) else output))


def _spatial_means(output: Tensor) -> Tensor:
    """Over a feature map's positions, or a transformer's tokens."""
    if output.ndim == 2:
        return output.float().clone()
    return output.mean(position_axes(output.shape), dtype=torch.float32)
