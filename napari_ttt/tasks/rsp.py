"""The loss of resolution sequence prediction."""

import torch
from torch import Tensor
from torch.nn import functional

from napari_ttt.models.heads import ORDERS
from napari_ttt.models.network import Network


def rsp_loss(network: Network, fields: Tensor) -> Tensor:
    """`fields` is (n, 9, side, side), finest first. Each field is encoded once, for all six orders."""
    assert network.order_head is not None
    features = network.encode(fields.unflatten(1, (3, 3)).flatten(0, 1)).unflatten(0, (-1, 3))
    logits = network.order_head(torch.cat([features[:, list(order)] for order in ORDERS]))
    return functional.cross_entropy(
        logits.float(), torch.arange(len(ORDERS), device=fields.device).repeat_interleave(len(fields))
    )
