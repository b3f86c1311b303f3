"""Histogram matching."""

from typing import ClassVar

import torch
from torch import Tensor

from napari_ttt.adaptation.method import Outcome, PooledMethod, Target
from napari_ttt.adaptation.recolouring import recolour


class Histogram(PooledMethod):
    """Maps each channel's levels so that its histogram becomes the training data's."""

    name: ClassVar[str] = "histogram"

    def run(self, target: Target) -> Outcome:
        return recolour(target, self.name, fit, "colour histograms")


def fit(colours: Tensor, source: Tensor) -> dict[str, Tensor]:
    counts = torch.stack([torch.bincount(channel, minlength=256) for channel in colours.long().T]).double()
    ranks = (counts.cumsum(1) - counts / 2) / len(colours)  # the middle of each level's share
    return {"table": torch.stack([channel.quantile(rank) for channel, rank in zip(source.T, ranks, strict=True)])}
