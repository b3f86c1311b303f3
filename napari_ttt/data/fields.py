"""Each patch with two wider fields around it, for RSP."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_ttt.data.patches import Patches

_WIDENINGS = (1, 2, 4)  # as 40×, 20× and 10×


@dataclass(frozen=True, eq=False)
class Fields(Patches):
    """Reads all its parts' channels together: three fields, finest first, or a patch and its mask."""

    parts: tuple[Patches, ...]

    @classmethod
    def around(cls, patches: Patches) -> "Fields":
        return cls(tuple(patches.widened(factor) for factor in _WIDENINGS))

    def __len__(self) -> int:
        return len(self.parts[0])

    def read(self, indices: np.ndarray, device: torch.device) -> Tensor:
        return torch.cat([part.read(indices, device) for part in self.parts], 1)

    def subset(self, indices: np.ndarray) -> "Fields":
        return Fields(tuple(part.subset(indices) for part in self.parts))

    def chunks(self, size: int) -> list[np.ndarray]:
        return self.parts[-1].chunks(size)
