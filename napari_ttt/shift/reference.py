"""Making a reference: from the model's profile, or from other tissue."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch

from napari_ttt.data.collection import TissueSource, collect
from napari_ttt.data.labelled import Dataset
from napari_ttt.data.reading import load_pixels
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.model import Model
from napari_ttt.models.reference import Reference
from napari_ttt.progress import Progress, silent
from napari_ttt.shift.crops import CropScorer
from napari_ttt.shift.sampling import MAX_PATCHES, sample_features

_HASHED_PATCHES = 64


def profile_reference(model: Model) -> Reference:
    return model.require_profile("Measuring the shift")


def tissue_reference(
    tissue: Dataset,
    model: Model,
    runtime: Runtime,
    progress: Progress = silent,
    layers: Sequence[str] = (),
    *,
    with_likelihoods: bool = False,
) -> Reference:
    """The tissue stands for the source domain, so the model sees it as it did before any adaptation.

    `with_likelihoods` also scores it with the model's PixelCNN, where there is one.
    """
    sample = tissue.sample(MAX_PATCHES)
    found, intact = sample_features(sample.patches, model.unadapted(), runtime, progress, layers)
    slides = sample.slide_numbers[intact]
    log_likelihoods = None
    if with_likelihoods and model.pixelcnn:
        log_likelihoods = CropScorer(model.pixelcnn.network, runtime).score_intact(sample.patches, progress)
    few = sample.patches.subset(sample.patches.sample_indices(_HASHED_PATCHES, seed=0))
    pixels = load_pixels(few, torch.device("cpu")).numpy()
    return Reference(
        found.features,
        found.strata,
        found.independent_count,
        name=tissue.name,
        slides=slides,
        pixels_sha256=hashlib.sha256(pixels.tobytes() + slides.astype(np.int64).tobytes()).hexdigest(),
        log_likelihoods=log_likelihoods,
    )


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
