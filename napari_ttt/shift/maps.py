"""A number for each patch of a slide: how unlike the reference it is, or how likely."""

from dataclasses import dataclass, field

import numpy as np
import torch

from napari_ttt.data.collection import TissueSource
from napari_ttt.data.slide_patches import SlidePatches, select_patches
from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.inference.arguments import check_arguments
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.model import Model
from napari_ttt.models.network import Network
from napari_ttt.models.reference import Reference
from napari_ttt.progress import Progress, ProgressUpdate, silent
from napari_ttt.shift.reference import resolve_reference
from napari_ttt.shift.verdict import spread_of, stain_sensitive_layers
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide

MIN_MAP_PATCHES = 16
_NEIGHBOURS = 3


@dataclass(frozen=True, eq=False)
class PatchValues:
    patches: SlidePatches = field(repr=False)
    values: np.ndarray  # (n,); NaN on a damaged tile

    @property
    def boxes(self) -> np.ndarray:
        return self.patches.boxes


def require_enough(reference: Reference) -> None:
    if reference.independent_count < MIN_MAP_PATCHES:
        raise Error(f"A shift map takes a reference of {MIN_MAP_PATCHES} whole patches: choose a larger one.")


class Novelty:
    """A patch's distance from its nearest reference patches, where 1 is as far as 95% of those lie from each other."""

    def __init__(self, reference: Reference, network: Network) -> None:
        require_enough(reference)
        self.layers = stain_sensitive_layers(network)
        features = {name: reference.features[name] for name in self.layers}
        self._units = {name: (values.mean(0), spread_of(values)) for name, values in features.items()}
        self._known = self._points(features)
        # A new patch has no neighbours from its own slide, nor any that overlap it.
        among = torch.cdist(self._known, self._known).fill_diagonal_(torch.inf)
        slides = torch.from_numpy(reference.slides)
        is_same_slide = slides[:, None] == slides
        has_other_slides = (~is_same_slide).sum(1, keepdim=True) >= MIN_MAP_PATCHES
        among[is_same_slide & has_other_slides] = torch.inf
        overlapping = len(reference.strata) // reference.independent_count - 1
        nearest = among.topk(overlapping + _NEIGHBOURS, largest=False).values[:, overlapping:].mean(1)
        self._limit = max(float(np.quantile(nearest[nearest.isfinite()], 0.95)), 1e-6)

    def __call__(self, features: dict[str, np.ndarray]) -> np.ndarray:
        nearest = torch.cdist(self._points(features), self._known).topk(_NEIGHBOURS, largest=False).values
        return nearest.mean(1).numpy() / self._limit

    def _points(self, features: dict[str, np.ndarray]) -> torch.Tensor:
        parts = [(features[name] - mean) / spread / len(mean) ** 0.5 for name, (mean, spread) in self._units.items()]
        return torch.from_numpy(np.hstack(parts)).float()


@explaining_out_of_memory()
def map_shift(
    slide: Slide,
    model: Model,
    region: Region | None = None,
    *,
    reference: Reference | TissueSource | None = None,
    stride: int | None = None,
    tissue_only: bool = True,
    device: str | None = None,
    precision: str | None = None,
    progress: Progress = silent,
) -> PatchValues:
    """How unlike the reference each patch is. One in twenty of the reference's own is above 1."""
    check_arguments(slide, model, region)
    runtime = choose_runtime(device, precision)
    patches = select_patches(slide, model.config, region, stride, tissue_only)
    novelty = Novelty(resolve_reference(reference, model, runtime, stride, tissue_only, progress), model.network)
    values, done = np.full(len(patches), np.nan, np.float32), 0
    for indices, outputs in engine_for(model.network, runtime).stream(patches, novelty.layers):
        values[indices] = novelty(outputs.features)
        done += len(indices)
        progress(ProgressUpdate("Mapping the shift", done, len(patches)))
    return PatchValues(patches, values)
