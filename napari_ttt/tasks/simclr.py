"""SimCLR (Chen et al. 2020): two views of a patch should land closer than views of different patches."""

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from napari_ttt.models.network import Network
from napari_ttt.tasks.augment import simclr_view

TEMPERATURE = 0.5


def two_views(images: Tensor, random: Generator) -> Tensor:
    """Views i and n + i come from image i."""
    with torch.autocast(images.device.type, enabled=False):  # 8 bits cannot address a pixel
        return simclr_view(images.float().repeat(2, 1, 1, 1), random)


def simclr_loss(network: Network, views: Tensor) -> Tensor:
    assert network.projection is not None
    return nt_xent(network.projection(network.encode(views)))


def nt_xent(projections: Tensor, temperature: float = TEMPERATURE) -> Tensor:
    count, device = len(projections), projections.device
    with torch.autocast(device.type, enabled=False):
        unit = functional.normalize(projections.float(), dim=1)
        similarity = unit @ unit.T / temperature
        similarity = similarity.masked_fill(torch.eye(count, dtype=torch.bool, device=device), -torch.inf)
        return functional.cross_entropy(similarity, torch.arange(count, device=device).roll(count // 2))
