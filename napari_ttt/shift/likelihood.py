"""The paper's other measure: how likely a PixelCNN of the source finds the tissue. It needs no classifier."""

from dataclasses import dataclass, field, replace

import numpy as np

from napari_ttt.data.collection import TissueSource, collect
from napari_ttt.data.patches import Patches
from napari_ttt.data.recoloured import Recoloured
from napari_ttt.data.slide_patches import PatchShape, SlidePatches, select_patches
from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.inference.arguments import check_place
from napari_ttt.inference.runtime import Runtime, choose_runtime
from napari_ttt.models.model import Model
from napari_ttt.models.pixelcnn import PixelCNN
from napari_ttt.progress import Progress, silent
from napari_ttt.shift.crops import CropScorer
from napari_ttt.shift.dsm import wasserstein_per_filter
from napari_ttt.shift.maps import PatchValues
from napari_ttt.shift.sampling import MAX_PATCHES, sample_of
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Log-likelihoods of crops, in nats a sub-pixel."""

    values: np.ndarray = field(repr=False)
    source_values: np.ndarray = field(repr=False)

    @property
    def score(self) -> float:
        """The Wasserstein distance between the two histograms."""
        return float(wasserstein_per_filter(self.source_values[:, None], self.values[:, None])[0])


@explaining_out_of_memory()
def measure_likelihood(
    slide: Slide,
    model: Model | PixelCNN,
    region: Region | None = None,
    *,
    reference: TissueSource | None = None,
    stride: int | None = None,
    tissue_only: bool = True,
    device: str | None = None,
    progress: Progress = silent,
) -> Likelihood:
    """`model` is a classifier that has a PixelCNN, or a PixelCNN alone."""
    pixelcnn, shape, patches = _prepare(slide, model, region, stride, tissue_only)
    known = None if reference is None else collect(reference, shape, stride, tissue_only).sample(MAX_PATCHES).patches
    runtime = choose_runtime(device)
    return likelihood_of(
        recoloured_for(model, patches), referred_to(known, pixelcnn, runtime, progress), runtime, progress
    )


@explaining_out_of_memory()
def map_likelihood(
    slide: Slide,
    model: Model | PixelCNN,
    region: Region | None = None,
    *,
    stride: int | None = None,
    tissue_only: bool = True,
    device: str | None = None,
    progress: Progress = silent,
) -> PatchValues:
    """The log-likelihood of the middle 32 px of each patch, in nats a sub-pixel."""
    pixelcnn, _, patches = _prepare(slide, model, region, stride, tissue_only)
    return PatchValues(
        patches, CropScorer(pixelcnn.network, choose_runtime(device)).score(recoloured_for(model, patches), progress)
    )


def recoloured_for(model: Model | PixelCNN, patches: Patches) -> Patches:
    """After any colour method or translator that the model was adapted with."""
    return Recoloured.by(model.network.colour if isinstance(model, Model) else None, patches)


def likelihood_of(patches: Patches, pixelcnn: PixelCNN, runtime: Runtime, progress: Progress = silent) -> Likelihood:
    values = CropScorer(pixelcnn.network, runtime).score(sample_of(patches), progress)
    return Likelihood(values[~np.isnan(values)], pixelcnn.source)


def referred_to(
    reference: Patches | None, pixelcnn: PixelCNN, runtime: Runtime, progress: Progress = silent
) -> PixelCNN:
    """The same PixelCNN, with other tissue in the place of its source."""
    if reference is None:
        return pixelcnn
    return replace(pixelcnn, source=likelihood_of(reference, pixelcnn, runtime, progress).values)


def _prepare(
    slide: Slide, model: Model | PixelCNN, region: Region | None, stride: int | None, tissue_only: bool
) -> tuple[PixelCNN, PatchShape, SlidePatches]:
    check_place(slide, region)
    if not isinstance(model, Model | PixelCNN):
        raise Error(f"The model cannot be a {type(model).__name__}: pass load_model(name) or load_pixelcnn(folder).")
    pixelcnn, shape = (model.require_pixelcnn(), model.config) if isinstance(model, Model) else (model, model)
    return pixelcnn, shape, select_patches(slide, shape, region, stride, tissue_only)
