"""What tissue is compared with: the model's profile, or other tissue."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_ttt.inference.collection import Collection, TissueSource, collect
from napari_ttt.inference.patches import Patches
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, silent
from napari_ttt.shift.survey import MAX_PATCHES, Seen, classify_and_survey

PROFILE_NAME = "the training data"


@dataclass(frozen=True, eq=False)
class Reference(Seen):
    name: str
    slides: np.ndarray  # a number for each patch's slide
    patches: Patches | None  # a profile has none
    margin: float = 1.0


def profile_reference(model: Model) -> Reference:
    profile = model.require_profile("Measuring the shift")
    count = len(profile.kinds)
    return Reference(profile.features, profile.kinds, count, PROFILE_NAME, profile.slides, None, profile.margin)


def tissue_reference(
    tissue: Collection, model: Model, runtime: Runtime, progress: Progress = silent, layers: Sequence[str] = ()
) -> Reference:
    sample = tissue.sample(MAX_PATCHES)
    _, seen = classify_and_survey(sample.patches, model.network, runtime, progress, layers)
    return Reference(seen.features, seen.kinds, seen.independent, tissue.name, sample.slides, sample.patches)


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
