"""Each patch with two wider fields around it, for RSP."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_ttt.data.patches import Patches

_WIDENINGS = (1, 2, 4)  # as 40×, 20× and 10×


@dataclass(frozen=True, eq=False)
class Fields(Patches):
    """It reads (n, 9, side, side): the channels of three concentric fields, the finest first."""

    magnifications: tuple[Patches, ...]

    @classmethod
    def around(cls, patches: Patches) -> "Fields":
        return cls(tuple(patches.widened(factor) for factor in _WIDENINGS))

    def __len__(self) -> int:
        return len(self.magnifications[0])

    def read(self, indices: np.ndarray, device: torch.device) -> Tensor:
        return torch.cat([field.read(indices, device) for field in self.magnifications], 1)

    def subset(self, indices: np.ndarray) -> "Fields":
        return Fields(tuple(field.subset(indices) for field in self.magnifications))

    def chunks(self, size: int) -> list[np.ndarray]:
        return self.magnifications[-1].chunks(size)
