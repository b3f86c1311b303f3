"""The losses of the two self-supervised tasks.

In SimCLR (Chen et al. 2020), two views of a patch should land closer than views of different patches. In resolution
sequence prediction (RSP; Srinidhi et al. 2022), three magnifications of a patch must be put in order.
"""

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from napari_ttt.models.network import Network
from napari_ttt.models.parts import ORDERS
from napari_ttt.tasks.augment import simclr_view

TEMPERATURE = 0.5


def secondary_loss(network: Network, images: Tensor, random: Generator) -> Tensor:
    """The loss of whichever task the network has a head for. For RSP, `images` are three fields each."""
    return rsp_loss(network, images) if network.order_head else simclr_loss(network, two_views(images, random))


def two_views(images: Tensor, random: Generator) -> Tensor:
    """Views i and n + i come from image i."""
    with torch.autocast(images.device.type, enabled=False):  # 8 bits cannot address a pixel
        return simclr_view(images.float().repeat(2, 1, 1, 1), random)


def simclr_loss(network: Network, views: Tensor) -> Tensor:
    assert network.projection is not None
    return nt_xent(network.projection(network.encode(views)))


def nt_xent(projections: Tensor, temperature: float = TEMPERATURE) -> Tensor:
    """The cross entropy of finding each view's partner among all the other views."""
    count = len(projections)
    device = projections.device
    with torch.autocast(device.type, enabled=False):
        unit = functional.normalize(projections.float(), dim=1)
        similarity = unit @ unit.T / temperature
        similarity = similarity.masked_fill(torch.eye(count, dtype=torch.bool, device=device), -torch.inf)
        return functional.cross_entropy(similarity, torch.arange(count, device=device).roll(count // 2))


def rsp_loss(network: Network, fields: Tensor) -> Tensor:
    """`fields` is (n, 9, side, side), finest first. Each field is encoded once, for all six orders."""
    assert network.order_head is not None
    features = network.encode(fields.unflatten(1, (3, 3)).flatten(0, 1)).unflatten(0, (-1, 3))
    logits = network.order_head(torch.cat([features[:, list(order)] for order in ORDERS]))
    true_orders = torch.arange(len(ORDERS), device=fields.device).repeat_interleave(len(fields))
    return functional.cross_entropy(logits.float(), true_orders)
