"""What a model remembers of its source domain: statistics, and no images.

Statistics are kept for each *kind* of patch: a class at one of three levels of blankness. How much fat and glass
a slide holds is part of its make-up, like its class mix, and must not be taken for a pale stain.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from napari_ttt.models.colour import Recolouring

COLOUR_COUNT = 32_768
BLANK_LEVELS = 3
MIN_KIND_PATCHES = 4
_BLANK_PIXEL = 200  # in every channel
_BLANK_SHARES = (0.35, 0.7)
_BY_LAYER = ("means", "variances", "features")


@dataclass(frozen=True)
class Profile:
    # Each kind's mean and variance at the input of each batch norm: (kinds, channels).
    means: dict[str, np.ndarray]
    variances: dict[str, np.ndarray]
    # Each kind's mean optical density: (kinds, 3). Here and above, a kind with too few patches has its class's.
    densities: np.ndarray
    # Per-filter spatial means of a sample of source patches at each layer: (patches, filters).
    features: dict[str, np.ndarray]
    # Each sampled patch's kind, and a number for its slide (all 0 where slides are unknown).
    kinds: np.ndarray
    slides: np.ndarray
    # Single pixels from all over the source, in no order: (n, 3) uint8.
    colours: np.ndarray
    # How far past the usual limit one-class regions that are new to the profile go, with no shift.
    margin: float = 1.0

    def knows(self, kinds: np.ndarray) -> np.ndarray:
        """False for a nearly blank patch of a class that the source never shows so blank."""
        counts = np.bincount(self.kinds, minlength=len(self.densities))
        return (kinds % BLANK_LEVELS < BLANK_LEVELS - 1) | (counts[kinds] >= MIN_KIND_PATCHES)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: np.atleast_1d(values) for name, values in vars(self).items() if name not in _BY_LAYER}
        for group, dtype in zip(_BY_LAYER, (np.float32, np.float32, np.float16), strict=True):
            arrays |= {f"{group}/{layer}": values.astype(dtype) for layer, values in vars(self)[group].items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        """Raises KeyError where one is missing."""
        fields: dict[str, Any] = {name: arrays[name] for name in ("densities", "kinds", "slides", "colours")}
        for group in _BY_LAYER:
            names = (name for name in arrays if name.startswith(f"{group}/"))
            fields[group] = {name.removeprefix(f"{group}/"): arrays[name].astype(np.float32) for name in names}
        margin = arrays.get("margin", [1])  # the bundled lymph-node profile has none
        return cls(**fields, margin=float(margin[0]))


def blank_levels(pixels: Tensor) -> np.ndarray:
    """(n,): 0 for solid tissue, 1 for partly blank, 2 for nearly blank."""
    red, green, blue = pixels.unbind(1)
    shares = (torch.minimum(torch.minimum(red, green), blue) >= _BLANK_PIXEL).mean((1, 2), dtype=torch.float32)
    return np.digitize(shares.cpu().numpy(), _BLANK_SHARES)


def is_nearly_blank(pixels: Tensor, colour: Recolouring | None) -> np.ndarray:
    """(n,). Judged on 4 × 4 means, so that noise does not pass for tissue, and after any colour correction."""
    coarse = functional.avg_pool2d(pixels.float(), 4)
    return blank_levels(colour(coarse) if colour else coarse) == BLANK_LEVELS - 1


def kinds_of(labels: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return labels * BLANK_LEVELS + levels


def kind_mix(probabilities: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """(kinds,): the expected share of each."""
    return (probabilities.T @ np.eye(BLANK_LEVELS)[levels]).ravel() / len(levels)


def sample_colours(pixels: np.ndarray, random: np.random.Generator, count: int = COLOUR_COUNT) -> np.ndarray:
    """(count, 3) pixels of (n, 3, side, side) patches."""
    patches, rows, columns = (random.integers(pixels.shape[axis], size=count) for axis in (0, 2, 3))
    return pixels[patches, :, rows, columns]
