"""How unlike the reference each patch of a slide is."""

import numpy as np
import torch

from napari_ttt.data.collection import TissueSource
from napari_ttt.data.slide_patches import select_patches
from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.inference.arguments import check_arguments
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.patch_map import MapFiller, PatchMap
from napari_ttt.inference.prediction import provenance_of
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.models.model import Model
from napari_ttt.models.network import Network
from napari_ttt.models.reference import Reference
from napari_ttt.progress import Progress, counted, silent
from napari_ttt.shift.reference import resolve_reference
from napari_ttt.shift.verdict import spread_of, stain_sensitive_layers
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide

SHIFT_COLUMN = "shift"
_MIN_REFERENCE_PATCHES = 16
_NEIGHBOURS = 3


def require_enough_to_map(reference: Reference) -> None:
    if reference.independent_count < _MIN_REFERENCE_PATCHES:
        raise Error(f"A shift map takes a reference of {_MIN_REFERENCE_PATCHES} whole patches: choose a larger one.")


class Novelty:
    """A patch's distance from its nearest reference patches, where 1 is as far as 95% of those lie from each other."""

    def __init__(self, reference: Reference, network: Network) -> None:
        require_enough_to_map(reference)
        self.layers = stain_sensitive_layers(network)
        features = reference.at_layers(self.layers).features
        self._units = {name: (values.mean(0), spread_of(values)) for name, values in features.items()}
        self._known = self._points(features)
        # A new patch has no neighbours from its own slide, nor any that overlap it.
        among = torch.cdist(self._known, self._known).fill_diagonal_(torch.inf)
        slides = torch.from_numpy(reference.slides)
        is_same_slide = slides[:, None] == slides
        has_other_slides = (~is_same_slide).sum(1, keepdim=True) >= _MIN_REFERENCE_PATCHES
        among[is_same_slide & has_other_slides] = torch.inf
        overlapping = len(reference) // reference.independent_count - 1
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
) -> PatchMap:
    """Score how unlike the reference each patch is. One in twenty of the reference's own is above 1.

    Parameters
    ----------
    slide, model, region, reference, stride, tissue_only, device, precision, progress
        As for `measure_shift`.

    Returns
    -------
    PatchMap
        With `.boxes` (n, 4) and `.values` (n,).

    Examples
    --------
    >>> ttt.map_shift(slide, model, region).values.shape
    (9,)
    """
    check_arguments(slide, model, region)
    runtime = choose_runtime(device, precision)
    patches = select_patches(slide, model.config, region, stride, tissue_only)
    novelty = Novelty(resolve_reference(reference, model, runtime, stride, tissue_only, progress), model.network)
    filler = MapFiller(PatchMap.blank_score_map(patches, SHIFT_COLUMN))
    chunks = engine_for(model.network, runtime).stream(patches, novelty.layers)
    for indices, outputs in counted(chunks, progress, "Mapping the shift", len(patches)):
        filler.add(indices, novelty(outputs.features))
    return filler.finish(provenance_of(model, runtime))
