"""Stain normalisation (Macenko et al. 2009)."""

from typing import ClassVar

import torch
from torch import Tensor

from napari_ttt.adaptation.method import Outcome, PooledMethod, Target
from napari_ttt.adaptation.recolouring import recolour
from napari_ttt.errors import Error
from napari_ttt.models.colour import to_logarithms

_MIN_OPTICAL_DENSITY = 0.15
_OUTLIER_SHARE = 0.01
_MIN_STAINED_PIXELS = 100
_MIN_ANGLE = 0.02  # radians between the two stains


class Macenko(PooledMethod):
    """Separates haematoxylin from eosin, and gives each the training data's colour and strength."""

    name: ClassVar[str] = "macenko"

    def run(self, target: Target) -> Outcome:
        return recolour(target, self.name, fit, "two stains")


def fit(colours: Tensor, source: Tensor) -> dict[str, Tensor]:
    our_stains, our_peaks = find_stains(colours)
    their_stains, their_peaks = find_stains(source)
    return {"matrix": their_stains * (their_peaks / our_peaks) @ torch.linalg.pinv(our_stains)}


def find_stains(colours: Tensor) -> tuple[Tensor, Tensor]:
    """The (3, 2) optical densities of haematoxylin and eosin, and the 99th percentile of each one's amount."""
    optical_density = -to_logarithms(colours.T, torch.eye(3).double()).T
    stained = optical_density[(optical_density >= _MIN_OPTICAL_DENSITY).all(1)]
    if len(stained) < _MIN_STAINED_PIXELS:
        raise Error("macenko finds too little stain here: choose darker tissue, or reinhard.")
    plane = torch.linalg.eigh(stained.T.cov()).eigenvectors[:, [2, 1]]
    plane[:, 0] *= (stained.mean(0) @ plane[:, 0]).sign()  # keeps the angles away from their wrap at ±π
    along, across = (stained @ plane).T
    angles = torch.atan2(across, along).quantile(optical_density.new_tensor([_OUTLIER_SHARE, 1 - _OUTLIER_SHARE]))
    if angles[1] - angles[0] < _MIN_ANGLE:
        raise Error("macenko cannot tell two stains apart here: choose more varied tissue, or reinhard.")
    stains = plane @ torch.stack([angles.cos(), angles.sin()])
    stains = stains[:, stains[0].argsort(descending=True)]  # haematoxylin absorbs more red
    return stains, (optical_density @ torch.linalg.pinv(stains).T).quantile(1 - _OUTLIER_SHARE, dim=0)
