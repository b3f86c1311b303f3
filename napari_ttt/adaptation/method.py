"""The interface of an adaptation method."""

import copy
import hashlib
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from napari_ttt.errors import Error
from napari_ttt.inference.engine import load_pixels
from napari_ttt.inference.patches import Patches
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.model import Model
from napari_ttt.models.network import Network
from napari_ttt.progress import Progress


@dataclass(frozen=True)
class Target:
    """The tissue to adapt to, and the means to do it."""

    model: Model
    sources: Sequence[Patches]  # one a slide
    runtime: Runtime
    seed: int
    progress: Progress

    def sample(self, count: int) -> Tensor:
        """Pixels of about `count` patches at most, equally from each slide, whatever the slides' order."""
        share = max(1, count // len(self.sources))
        samples = [
            load_pixels(source.subset(source.sample_indices(share, self.seed)), self.runtime.device, self.progress)
            for source in self.sources
        ]
        samples.sort(key=lambda pixels: hashlib.sha256(pixels[0].cpu().numpy().tobytes()).digest())
        return torch.cat(samples)

    def copy_network(self) -> Network:
        return copy.deepcopy(self.model.network).to(self.runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def require_batch_norm(self, method: str) -> None:
        if not self.model.network.batch_norms():
            raise Error(f"{method} adjusts batch-norm layers and {self.model.name} has none: choose another method.")


@dataclass(frozen=True)
class Outcome:
    network: Network | None  # None declines, which leaves the model as it is
    summary: str
    losses: tuple[float, ...] = ()


class Method(BaseModel):
    """A method's fields are its settings. The dock's form, the command line and run.json derive from them."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    name: ClassVar[str]

    @abstractmethod
    def run(self, target: Target) -> Outcome: ...
