"""Whichever self-supervised task a network has a head for."""

from numpy.random import Generator
from torch import Tensor

from napari_ttt.models.network import Network
from napari_ttt.tasks.rsp import rsp_loss
from napari_ttt.tasks.simclr import simclr_loss, two_views


def secondary_loss(network: Network, images: Tensor, random: Generator) -> Tensor:
    """For RSP, `images` are three fields each."""
    return rsp_loss(network, images) if network.order_head else simclr_loss(network, two_views(images, random))
