"""The interface of an adaptation method."""

import copy
import hashlib
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from napari_ttt.data.patches import Patches
from napari_ttt.data.reading import load_pixels
from napari_ttt.errors import Error
from napari_ttt.inference.runtime import Runtime, reading_device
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
        device = reading_device(self.runtime.device)
        samples = [
            load_pixels(source.subset(source.sample_indices(share, self.seed)), device, self.progress)
            for source in self.sources
        ]
        samples.sort(key=lambda pixels: hashlib.sha256(pixels[0].cpu().numpy().tobytes()).digest())
        return torch.cat(samples).to(self.runtime.device)

    def copy_network(self) -> Network:
        return copy.deepcopy(self.model.network).to(self.runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def require_batch_norm(self, method: str) -> None:
        if not self.model.network.batch_norms():
            raise Error(f"{method} adjusts batch-norm layers and {self.model.name} has none: choose another method.")

    def require_head(self, method: str, task: str) -> None:
        if self.model.config.secondary_task != task:
            head = {"simclr": "a SimCLR", "rsp": "an RSP"}[task]
            raise Error(
                f"{method} needs {head} head and {self.model.name} has none: train or profile it with --task {task}."
            )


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

    @property
    def looks_at_slide(self) -> bool:
        """Whether its target is the whole slide's tissue, whatever the region."""
        return False


Scope = Annotated[Literal["region", "slide"], Field(description="adapt to the region alone, or to the whole slide")]


class PooledMethod(Method):
    """A method that learns from many patches together."""

    scope: Scope = "region"

    @property
    def looks_at_slide(self) -> bool:
        return self.scope == "slide"
