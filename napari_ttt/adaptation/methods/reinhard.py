"""Colour transfer (Reinhard et al. 2001)."""

from typing import ClassVar

import torch
from torch import Tensor

from napari_ttt.adaptation.method import Outcome, PooledMethod, Target
from napari_ttt.adaptation.recolouring import recolour
from napari_ttt.models.colour import to_logarithms

_RGB_TO_LMS = torch.tensor([[0.3811, 0.5783, 0.0402], [0.1967, 0.7244, 0.0782], [0.0241, 0.1288, 0.8444]]).double()
# From log LMS to lightness, yellow–blue and red–green. The rows are orthonormal.
_TO_OPPONENT = torch.nn.functional.normalize(torch.tensor([[1, 1, 1], [1, 1, -2], [1, -1, 0]]).double())


class Reinhard(PooledMethod):
    """Gives the colours the training data's mean and spread, along each axis of the lαβ colour space."""

    name: ClassVar[str] = "reinhard"

    def run(self, target: Target) -> Outcome:
        return recolour(target, self.name, fit, "mean and spread of the colours")


def fit(colours: Tensor, source: Tensor) -> dict[str, Tensor]:
    ours, theirs = (to_logarithms(each.T, _RGB_TO_LMS).T for each in (colours, source))
    our_spread, their_spread = ((each @ _TO_OPPONENT.T).std(0) for each in (ours, theirs))
    matrix = _TO_OPPONENT.T @ torch.diag(their_spread / our_spread.clamp(min=1e-3)) @ _TO_OPPONENT
    return {"mixture": _RGB_TO_LMS, "matrix": matrix, "offset": theirs.mean(0) - matrix @ ours.mean(0)}
