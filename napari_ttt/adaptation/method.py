"""The interface of an adaptation method."""

import copy
import hashlib
import heapq
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from napari_ttt.data.patches import Patches
from napari_ttt.data.reading import load_pixels
from napari_ttt.errors import Error, option_with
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
        """The pixels of `count` patches, or fewer where slides are small, whatever the slides' order.

        The slides' shares differ by one patch at most. Their pixels decide which slides get the larger share.
        """
        share = -(-count // len(self.sources))
        device = reading_device(self.runtime.device)
        by_slide = (
            load_pixels(source.subset(source.sample_indices(share, self.seed)), device, self.progress)
            for source in self.sources
        )
        samples = heapq.nsmallest(count, by_slide, key=_content_key) if len(self.sources) > 1 else list(by_slide)
        excess = sum(map(len, samples)) - count
        with_whole_share = [index for index, pixels in enumerate(samples) if len(pixels) == share]
        random = np.random.default_rng(self.seed)
        for index in with_whole_share[: max(0, excess)]:
            kept = np.delete(np.arange(share), random.integers(share))
            samples[index] = samples[index][kept.tolist()]
        return torch.cat(samples).to(self.runtime.device)

    def copy_network(self) -> Network:
        """A copy on the device, with weights of its own to train. Those that stay the same are shared again later."""
        return copy.deepcopy(self.model.network).to(self.runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def require_no_colour_transform(self, method: str) -> None:
        if self.model.colour is not None:
            raise self.would_undo(method, "colour correction")

    def require_unfitted_statistics(self, method: str) -> None:
        """For a method that takes the batch norms' statistics afresh, which are what `adabn` and `auto` fit."""
        if self.model.network.spares_blank_patches or "adabn" in self.model.config.adapted_by:
            raise self.would_undo(method, "batch-norm statistics")

    def would_undo(self, method: str, part: str) -> Error:
        return Error(
            f"{self.model.name} is already adapted by {', '.join(self.model.config.adapted_by)}, "
            f"and {method} would discard its {part}: start from the original model."
        )

    def require_batch_norm(self, method: str) -> None:
        if not self.model.network.batch_norms():
            raise Error(f"{method} adjusts batch-norm layers and {self.model.name} has none: choose another method.")

    def require_head(self, method: str, task: str) -> None:
        if self.model.config.secondary_task != task:
            head = {"simclr": "a SimCLR", "rsp": "an RSP"}[task]
            option = option_with("task", task)
            raise Error(
                f"{method} needs {head} head and {self.model.name} has none: train or profile it with {option}."
            )


def _content_key(pixels: Tensor) -> list[bytes]:
    """It puts slides' samples in an order that depends on their pixels alone."""
    return [hashlib.sha256(patch.tobytes()).digest() for patch in pixels.cpu().numpy()]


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

    def public_settings(self) -> dict[str, Any]:
        """The settings as a model folder keeps them, with no name of a user's file."""
        return self.model_dump()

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
