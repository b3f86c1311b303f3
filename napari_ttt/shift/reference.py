"""What tissue is compared with: the model's profile, or other tissue."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from napari_ttt.inference.collection import Collection, TissueSource, collect
from napari_ttt.inference.patches import Patches
from napari_ttt.inference.reading import load_pixels
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, silent
from napari_ttt.shift.survey import MAX_PATCHES, Seen, classify_and_survey

PROFILE_NAME = "the training data"
MIN_MAP_PATCHES = 16
_HASHED_PATCHES = 64


@dataclass(frozen=True, eq=False)
class Reference(Seen):
    name: str
    slides: np.ndarray  # a number for each patch's slide
    patches: Patches | None  # a profile has none
    margin: float = 1.0

    @property
    def can_map(self) -> bool:
        return self.independent >= MIN_MAP_PATCHES

    @cached_property
    def digest(self) -> str:
        """Tells apart references of one name. It is the same on every device."""
        if self.patches is not None:
            few = self.patches.subset(self.patches.sample_indices(_HASHED_PATCHES, seed=0))
            return hashlib.sha256(
                load_pixels(few, torch.device("cpu")).numpy().tobytes() + self.slides.tobytes()
            ).hexdigest()
        sums = sorted(self.features[layer].sum(dtype=float) for layer in self.features)
        return hashlib.sha256(np.array(sums).tobytes() + self.kinds.tobytes()).hexdigest()


def profile_reference(model: Model) -> Reference:
    profile = model.require_profile("Measuring the shift")
    count = len(profile.kinds)
    return Reference(profile.features, profile.kinds, count, PROFILE_NAME, profile.slides, None, profile.margin)


def tissue_reference(
    tissue: Collection, model: Model, runtime: Runtime, progress: Progress = silent, layers: Sequence[str] = ()
) -> Reference:
    sample = tissue.sample(MAX_PATCHES)
    probabilities, seen = classify_and_survey(sample.patches, model.network, runtime, progress, layers)
    slides = sample.slides[~np.isnan(probabilities[:, 0, 0])]
    return Reference(seen.features, seen.kinds, seen.independent, tissue.name, slides, sample.patches)


def resolve_reference(
    source: Reference | TissueSource | None,
    model: Model,
    runtime: Runtime,
    stride: int | None = None,
    tissue_only: bool = True,
    progress: Progress = silent,
    layers: Sequence[str] = (),
) -> Reference:
    if isinstance(source, Reference):
        return source
    if source is None:
        return profile_reference(model)
    return tissue_reference(collect(source, model.config, stride, tissue_only), model, runtime, progress, layers)
