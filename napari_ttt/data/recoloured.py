"""Patches as a colour method or a translator hands them on."""

import copy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from napari_ttt.data.patches import Patches
from napari_ttt.models.colour import ColourTransform


@dataclass(frozen=True, eq=False)
class Recoloured(Patches):
    original: Patches
    colour: ColourTransform

    @classmethod
    def by(cls, colour: ColourTransform | None, patches: Patches) -> Patches:
        return cls(patches, colour) if colour else patches

    def __len__(self) -> int:
        return len(self.original)

    @property
    def independent_count(self) -> int:
        return self.original.independent_count

    @torch.no_grad()
    def read(self, indices: np.ndarray, device: torch.device) -> Tensor:
        colour = self.colour if device.type == "cpu" else copy.deepcopy(self.colour).to(device)
        return torch.cat([colour(batch).round().byte() for batch in self.original.read(indices, device).split(8)])

    def subset(self, indices: np.ndarray) -> "Recoloured":
        return replace(self, original=self.original.subset(indices))

    def widened(self, factor: int) -> "Recoloured":
        return replace(self, original=self.original.widened(factor))

    def overlapping(self, chosen: np.ndarray) -> np.ndarray:
        return self.original.overlapping(chosen)

    def chunks(self, size: int) -> list[np.ndarray]:
        return self.original.chunks(size)
