"""Running a method on assembled slides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from napari_ttt.adaptation.api import apply_method
from napari_ttt.adaptation.method import Method, Target
from napari_ttt.data.labelled import Dataset
from napari_ttt.data.patches import LoadedPatches
from napari_ttt.data.reading import load_pixels
from napari_ttt.errors import Error
from napari_ttt.evaluation.assembly import AssembledRegion, AssembledSlide
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.runtime import Runtime
from napari_ttt.models.model import Model
from napari_ttt.progress import silent
from napari_ttt.tasks.shifts import simulate
from napari_ttt.training.overlap import confusions

AS_IS = "none"


class Cell(NamedTuple):
    data: str
    shift: str
    mix: str
    slide: str
    size: int


@dataclass(frozen=True, eq=False)
class Trial:
    """One method on one region."""

    cell: Cell
    slide_number: int
    region: AssembledRegion
    labels: np.ndarray
    before: np.ndarray  # probabilities or, from a segmenter, each patch's confusion
    after: np.ndarray
    declined: str  # the reason, or empty


class Bench:
    """A model and assembled slides under one shift. Every method meets the same pixels."""

    def __init__(
        self,
        name: str,
        model: Model,
        data: Dataset,
        slides: Sequence[AssembledSlide],
        shift: str,
        runtime: Runtime,
        seed: int,
    ) -> None:
        self._name, self._shift, self._seed = name, shift, seed
        self._model, self._labels, self._slides, self._runtime = model, data.labels, slides, runtime
        self._masks = data.masks
        self._used = np.unique(np.concatenate([slide.patches for slide in slides]))
        pixels = load_pixels(data.patches.subset(self._used), torch.device("cpu"))
        self._pixels = pixels if shift == AS_IS else simulate(pixels, shift, 1.0, seed)
        self._before = self._classify(model, self._used)

    def run(self, method: Method, sizes: Sequence[int] | None = None, repeats: int | None = None) -> Iterator[Trial]:
        """On the regions of these sizes in the first `repeats` repeats; by default, on all."""
        for number, slide in enumerate(self._slides):
            regions = [region for region in slide.regions if sizes is None or len(region.patches) in sizes]
            if not regions or (repeats is not None and slide.repeat >= repeats):
                continue
            for group in [regions] if method.looks_at_slide else ([region] for region in regions):
                scored = np.unique(np.concatenate([region.patches for region in group]))
                after, declined = self._adapt(method, slide.patches if method.looks_at_slide else scored, scored)
                for region in group:
                    patches = region.patches
                    cell = Cell(self._name, self._shift, region.mix, slide.kind, len(patches))
                    maps = self._before[np.searchsorted(self._used, patches)], after[np.searchsorted(scored, patches)]
                    yield Trial(cell, number, region, self._labels[patches], *maps, declined)

    def _adapt(self, method: Method, seen: np.ndarray, scored: np.ndarray) -> tuple[np.ndarray, str]:
        try:
            adapted = apply_method(method, Target(self._model, [self._source(seen)], self._runtime, self._seed, silent))
            assert adapted.report is not None
            if not adapted.report.declined:
                return self._classify(adapted, scored), ""
            reason = adapted.report.summary
        except Error as error:  # a user would be left with the unadapted map too
            reason = str(error)
        return self._before[np.searchsorted(self._used, scored)], reason

    def _source(self, patches: np.ndarray) -> LoadedPatches:
        return LoadedPatches(self._pixels[torch.from_numpy(np.searchsorted(self._used, patches))])

    def _classify(self, model: Model, patches: np.ndarray) -> np.ndarray:
        if self._masks is not None:
            return confusions(model, self._source(patches), self._masks.subset(patches), self._runtime)
        return engine_for(model.network, self._runtime).classify(self._source(patches)).probabilities
