"""How likely a PixelCNN of the source finds the tissue. It needs no classifier."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from napari_ttt.data.collection import TissueSource, collect
from napari_ttt.data.patches import Patches
from napari_ttt.data.recoloured import Recoloured
from napari_ttt.data.shape import Shaped
from napari_ttt.data.slide_patches import SlidePatches, select_patches
from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.inference.arguments import check_place
from napari_ttt.inference.patch_map import MapFiller, PatchMap
from napari_ttt.inference.runtime import Runtime, choose_runtime
from napari_ttt.models.model import Model
from napari_ttt.models.pixelcnn import PixelCNN
from napari_ttt.models.reference import Reference
from napari_ttt.progress import Progress, counted, silent
from napari_ttt.shift.crops import CropScorer
from napari_ttt.shift.dsm import wasserstein_per_filter
from napari_ttt.shift.sampling import MAX_PATCHES, sample_of
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide

LIKELIHOOD_COLUMN = "log_likelihood"


@dataclass(frozen=True, eq=False)
class Likelihood:
    """How a PixelCNN scores some tissue, beside its source.

    Attributes
    ----------
    score : float
        The Wasserstein distance between the two histograms.
    values, source_values : (crops,) array
        Log-likelihoods, in nats a sub-pixel. They are empty where a command's files were loaded.
    """

    score: float
    values: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32), repr=False)
    source_values: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32), repr=False)

    @classmethod
    def between(cls, values: np.ndarray, source_values: np.ndarray) -> Self:
        distance = wasserstein_per_filter(source_values[:, None], values[:, None])[0]
        return cls(float(distance), values, source_values)

    @property
    def is_complete(self) -> bool:
        return len(self.values) > 0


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
    """Compare how likely a PixelCNN finds the region with how likely it finds its source.

    Parameters
    ----------
    model : Model or PixelCNN
        A classifier that has a PixelCNN, or one from `load_pixelcnn`.
    slide, region, reference, stride, tissue_only, device, progress
        As for `measure_shift`. A PixelCNN always runs in fp32.

    Returns
    -------
    Likelihood
        With `.score`, `.values` and `.source_values`.

    Examples
    --------
    >>> ttt.measure_likelihood(slide, model, region, reference=(slide, region)).score
    0.0
    """
    pixelcnn, shape, patches = _prepare(slide, model, region, stride, tissue_only)
    runtime = choose_runtime(device)
    if reference is not None:
        tissue = collect(reference, shape, stride, tissue_only).sample(MAX_PATCHES)
        pixelcnn = referred_to(tissue.patches, pixelcnn, runtime, progress)
    return likelihood_of(recoloured_for(model, patches), pixelcnn, runtime, progress)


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
) -> PatchMap:
    """Score the log-likelihood of the middle 32 px of each patch, in nats a sub-pixel.

    Parameters
    ----------
    slide, model, region, stride, tissue_only, device, progress
        As for `measure_likelihood`.

    Returns
    -------
    PatchMap
        With `.boxes` (n, 4) and `.values` (n,).

    Examples
    --------
    >>> ttt.map_likelihood(slide, model, region).values.shape
    (9,)
    """
    pixelcnn, _, patches = _prepare(slide, model, region, stride, tissue_only)
    filler = MapFiller(PatchMap.blank_score_map(patches, LIKELIHOOD_COLUMN))
    chunks = CropScorer(pixelcnn.network, choose_runtime(device)).stream(recoloured_for(model, patches))
    for indices, values in counted(chunks, progress, "Scoring likelihood", len(patches)):
        filler.add(indices, values)
    return filler.finish(provenance={})


def recoloured_for(model: Model | PixelCNN, patches: Patches) -> Patches:
    """After any colour method or translator that the model was adapted with."""
    return Recoloured.by(model.colour if isinstance(model, Model) else None, patches)


def likelihood_of(patches: Patches, pixelcnn: PixelCNN, runtime: Runtime, progress: Progress = silent) -> Likelihood:
    values = CropScorer(pixelcnn.network, runtime).score_intact(sample_of(patches), progress)
    return Likelihood.between(values, pixelcnn.source)


def referred_to(tissue: Patches, pixelcnn: PixelCNN, runtime: Runtime, progress: Progress = silent) -> PixelCNN:
    """The same PixelCNN, with other tissue in the place of its source."""
    return replace(pixelcnn, source=likelihood_of(tissue, pixelcnn, runtime, progress).values)


def with_reference(pixelcnn: PixelCNN, reference: Reference | None) -> PixelCNN:
    """The same PixelCNN, with a reference in the place of its source. A profile is of that source already."""
    if reference is None or reference.log_likelihoods is None:
        return pixelcnn
    return replace(pixelcnn, source=reference.log_likelihoods)


def _prepare(
    slide: Slide, model: Model | PixelCNN, region: Region | None, stride: int | None, tissue_only: bool
) -> tuple[PixelCNN, Shaped, SlidePatches]:
    check_place(slide, region)
    if not isinstance(model, Model | PixelCNN):
        raise Error(f"The model cannot be a {type(model).__name__}: pass load_model(name) or load_pixelcnn(folder).")
    pixelcnn = model.require_pixelcnn() if isinstance(model, Model) else model
    shape = model.config if isinstance(model, Model) else model
    return pixelcnn, shape, select_patches(slide, shape, region, stride, tissue_only)
