"""The self-supervised heads."""

import itertools

import torch
from torch import Tensor, nn

PROJECTION_WIDTH = 128
ORDERS = tuple(itertools.permutations(range(3)))


def projection_head(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, PROJECTION_WIDTH))


class OrderHead(nn.Module):
    """Resolution sequence prediction (Srinidhi et al. 2022): in which order do three magnifications come?"""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pair = nn.Sequential(nn.Linear(2 * width, 512), nn.ReLU(), nn.Linear(512, 256))
        self.order = nn.Sequential(nn.Linear(3 * 256, 128), nn.ReLU(), nn.Linear(128, len(ORDERS)))

    def forward(self, features: Tensor) -> Tensor:
        """From (n, 3, width) to (n, 6) logits."""
        pairs = torch.cat([features[:, [0, 1, 0]], features[:, [1, 2, 2]]], 2)
        return self.order(self.pair(pairs).flatten(1))
