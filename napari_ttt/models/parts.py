"""A model's encoder and its heads. The third part, the colour transform, is in colour.py."""

import itertools
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

from napari_ttt.models.config import ModelConfig
from napari_ttt.models.sharing import fingerprint_of

PROJECTION_WIDTH = 128
ORDERS = tuple(itertools.permutations(range(3)))
_ENCODER_KEYS = {"architecture", "library", "architecture_arguments", "encoder_stages", "is_segmenter"}


@dataclass(frozen=True, eq=False)
class Encoder:
    """The weights and the preprocessing that turn a patch into features."""

    module: nn.Module = field(repr=False)
    recipe: dict[str, Any]  # all that its features depend on, other than the weights

    @classmethod
    def described_by(cls, config: ModelConfig, module: nn.Module) -> Self:
        recipe = config.model_dump(mode="json", include=_ENCODER_KEYS)
        recipe["input_pixels"] = config.input_pixels
        recipe["normalisation"] = config.normalisation.model_dump(mode="json")
        return cls(module, recipe)

    @cached_property
    def fingerprint(self) -> str:
        """The SHA-256 of the weights and the recipe. It depends on neither the head nor the colour transform."""
        return fingerprint_of(self.module, json.dumps(self.recipe, sort_keys=True))

    def __getstate__(self) -> dict[str, Any]:
        """A copy is made to be changed, so it leaves the fingerprint behind."""
        return {"module": self.module, "recipe": self.recipe}


class Head(nn.Linear):
    """The class head: from the encoder's features to a logit for each class."""

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of the weights."""
        return fingerprint_of(self)


def projection_head(width: int) -> nn.Module:
    """SimCLR's self-supervised head."""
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
