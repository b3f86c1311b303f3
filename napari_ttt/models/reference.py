"""What tissue is compared with and adapted toward: statistics of a source domain, and no images.

Statistics are kept for each *stratum*: a class at one of three levels of blankness. How much fat and glass a slide
holds is part of its make-up, like its class mix, and must not be taken for a pale stain.
"""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from napari_ttt.models.colour import ColourTransform

PROFILE_NAME = "the training data"
COLOUR_COUNT = 32_768
BLANK_LEVELS = 3
MIN_STRATUM_PATCHES = 4
_BLANK_PIXEL = 200  # in every channel
_BLANK_SHARES = (0.35, 0.7)
_BY_LAYER = {"means": np.float32, "variances": np.float32, "features": np.float16}
_STORED_NAMES = {"optical_densities": "densities", "strata": "kinds", "slides": "slides", "colours": "colours"}


@dataclass(frozen=True, eq=False, repr=False)
class FeatureSample:
    features: dict[str, np.ndarray]  # per-filter spatial means, (patches, filters), by layer
    strata: np.ndarray  # (patches,)
    independent_count: int  # how many separate patches these amount to, since they may overlap

    def __len__(self) -> int:
        return len(self.strata)

    @property
    def labels(self) -> np.ndarray:
        return class_of(self.strata)

    def take(self, rows: np.ndarray) -> "FeatureSample":
        features = {layer: values[rows] for layer, values in self.features.items()}
        strata = self.strata[rows]
        return FeatureSample(features, strata, min(self.independent_count, len(strata)))

    def at_layers(self, layers: tuple[str, ...]) -> "FeatureSample":
        return FeatureSample({layer: self.features[layer] for layer in layers}, self.strata, self.independent_count)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Reference(FeatureSample):
    """A model's profile is the reference that it carries, of its training data. Any other tissue can be one too."""

    slides: np.ndarray  # a number for each patch's slide; all 0 where slides are unknown
    name: str = PROFILE_NAME
    # How far past the usual limit one-class regions that are new to the reference go, with no shift.
    margin: float = 1.0
    pixels_sha256: str | None = None  # a profile has none
    log_likelihoods: np.ndarray | None = None  # under the model's PixelCNN, which holds those of its own source

    # Only adapting needs the rest. A stratum with too few patches has its class's values.
    # Each stratum's mean and variance at the input of each batch norm: (strata, channels).
    means: dict[str, np.ndarray] = field(default_factory=dict)
    variances: dict[str, np.ndarray] = field(default_factory=dict)
    optical_densities: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))  # each stratum's mean
    # Single pixels from all over the source, in no order: (n, 3) uint8.
    colours: np.ndarray = field(default_factory=lambda: np.empty((0, 3), np.uint8))

    @cached_property
    def digest(self) -> str:
        """Tells apart references of one name. It is the same on every device."""
        if self.pixels_sha256:
            return self.pixels_sha256
        sums = sorted(values.sum(dtype=float) for values in self.features.values())
        return hashlib.sha256(np.array(sums).tobytes() + self.strata.tobytes()).hexdigest()

    def knows(self, strata: np.ndarray) -> np.ndarray:
        """False for a nearly blank patch of a class that the source never shows so blank."""
        counts = np.bincount(self.strata, minlength=len(self.optical_densities))
        return (strata % BLANK_LEVELS < BLANK_LEVELS - 1) | (counts[strata] >= MIN_STRATUM_PATCHES)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The arrays as profile.safetensors holds them."""
        arrays = {stored: getattr(self, name) for name, stored in _STORED_NAMES.items()}
        arrays["margin"] = np.array([self.margin])
        for group, dtype in _BY_LAYER.items():
            arrays |= {f"{group}/{layer}": values.astype(dtype) for layer, values in getattr(self, group).items()}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        """Raises KeyError where one is missing."""
        fields: dict[str, Any] = {name: arrays[stored] for name, stored in _STORED_NAMES.items()}
        for group in _BY_LAYER:
            names = (name for name in arrays if name.startswith(f"{group}/"))
            fields[group] = {name.removeprefix(f"{group}/"): arrays[name].astype(np.float32) for name in names}
        margin = arrays.get("margin", [1])  # the bundled lymph-node profile has none
        return cls(**fields, independent_count=len(fields["strata"]), margin=float(margin[0]))


def class_of(strata: np.ndarray) -> np.ndarray:
    return strata // BLANK_LEVELS


def blank_levels(pixels: Tensor) -> np.ndarray:
    """Each patch's level: 0 for solid tissue, 1 for partly blank, 2 for nearly blank."""
    red, green, blue = pixels.unbind(1)
    shares = (torch.minimum(torch.minimum(red, green), blue) >= _BLANK_PIXEL).mean((1, 2), dtype=torch.float32)
    return np.digitize(shares.cpu().numpy(), _BLANK_SHARES)


def is_nearly_blank(pixels: Tensor, colour: ColourTransform | None) -> np.ndarray:
    """Each patch is judged after any colour correction, on 4 × 4 means, so that noise does not pass for tissue."""
    coarse = functional.avg_pool2d(pixels.float(), 4)
    return blank_levels(colour(coarse) if colour else coarse) == BLANK_LEVELS - 1


def strata_of(labels: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return labels * BLANK_LEVELS + levels


def stratum_mix(probabilities: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The expected share of each stratum."""
    return (probabilities.T @ np.eye(BLANK_LEVELS)[levels]).ravel() / len(levels)


def sample_colours(pixels: np.ndarray, random: np.random.Generator, count: int = COLOUR_COUNT) -> np.ndarray:
    """Draw (count, 3) pixels from (n, 3, side, side) patches."""
    patches, rows, columns = (random.integers(pixels.shape[axis], size=count) for axis in (0, 2, 3))
    return pixels[patches, :, rows, columns]
