"""Pictures of a region's patches, and the region under a simulated shift. They are for looking at, and never saved."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2 import functional

from napari_ttt.analysis.gain import GALLERY_PATCHES, THUMBNAIL_PX, changed_patches
from napari_ttt.analysis.references import ReadReference
from napari_ttt.analysis.region_steps import Adapt, Classify, RegionStep, Sweep
from napari_ttt.analysis.steps import Run, Step
from napari_ttt.analysis.work import Recipe, ReferenceChoice
from napari_ttt.context.border import Borders
from napari_ttt.context.sweep import ContextSweep, run_sweep
from napari_ttt.data.patches import LoadedPatches
from napari_ttt.data.reading import load_pixels
from napari_ttt.data.slide_patches import SlidePatches, resize
from napari_ttt.errors import Error
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.patch_map import PROBABILITIES, PatchMap
from napari_ttt.models.reference import FeatureSample
from napari_ttt.shift.likelihood import Likelihood, likelihood_of, recoloured_for, with_reference
from napari_ttt.shift.measure import Shift, compare
from napari_ttt.tasks.shifts import simulate

_MAX_SIMULATED_PATCHES = 1024
_MAX_PICTURE_PX = 4096


@dataclass(frozen=True, eq=False)
class Thumbnails:
    indices: np.ndarray  # into the region's patches
    pictures: np.ndarray  # (n, side, side, 3)


@dataclass(frozen=True)
class PictureChanges(RegionStep, Step[Thumbnails]):
    recipe: Recipe

    most_held = 8

    def run(self, run: Run) -> Thumbnails:
        before = run.need(Classify(self.basis, self.region))
        after = run.need(Adapt(self.basis, self.region, self.recipe)).after
        return _thumbnails(run, before.patches, changed_patches(before, after)[:GALLERY_PATCHES])


@dataclass(frozen=True)
class PictureSwings(RegionStep, Step[Thumbnails]):
    """The patches whose class changes most often as the context shrinks."""

    borders: Borders

    most_held = 8

    def run(self, run: Run) -> Thumbnails:
        patches = run.need(Classify(self.basis, self.region)).patches
        stability = run.need(Sweep(self.basis, self.region, self.borders)).stability
        return _thumbnails(run, patches, stability.most_swinging(GALLERY_PATCHES))


def _thumbnails(run: Run, patches: SlidePatches, indices: np.ndarray) -> Thumbnails:
    if len(indices) == 0:
        return Thumbnails(indices, np.empty((0, THUMBNAIL_PX, THUMBNAIL_PX, 3), np.uint8))
    shown = patches.subset(indices)
    if not patches.is_remembered:  # they are read afresh anyway
        shown = replace(shown, side_px=THUMBNAIL_PX)
    pixels = resize(load_pixels(shown, torch.device("cpu"), run.progress), THUMBNAIL_PX)
    return Thumbnails(indices, pixels.permute(0, 2, 3, 1).contiguous().numpy())


@dataclass(frozen=True, eq=False)
class Filmstrip:
    """One patch at every context size."""

    sweep: ContextSweep
    frames: np.ndarray


@dataclass(frozen=True)
class FilmPatch(RegionStep, Step[Filmstrip]):
    index: int  # into the region's patches
    borders: Borders

    most_held = 8

    def run(self, run: Run) -> Filmstrip:
        patches = run.need(Classify(self.basis, self.region)).patches
        pixels = load_pixels(patches.subset(np.array([self.index])), torch.device("cpu"))
        blank = ContextSweep.blank(LoadedPatches(pixels), self.basis.model, self.borders)
        return Filmstrip(run_sweep(blank, run.model, run.runtime, run.progress), self.borders.filmstrip(pixels[0]))


@dataclass(frozen=True, eq=False)
class Simulation:
    name: str
    severity: float
    class_map: PatchMap
    shift: Shift | None
    likelihood: Likelihood | None
    picture: np.ndarray  # RGBA, of the cells from `first_cell` on
    first_cell: np.ndarray
    cell_px: int  # of the picture


@dataclass(frozen=True)
class Simulate(RegionStep, Step[Simulation]):
    name: str
    severity: float
    reference: ReferenceChoice | None

    most_held = 1

    def run(self, run: Run) -> Simulation:
        model = run.model
        before = run.need(Classify(self.basis, self.region))
        patches = before.patches
        if len(patches) > _MAX_SIMULATED_PATCHES:
            raise Error(f"A simulation takes up to {_MAX_SIMULATED_PATCHES:,} patches: select a smaller region.")
        pixels = simulate(load_pixels(patches, run.runtime.device, run.progress), self.name, self.severity)
        shifted = LoadedPatches(pixels, patches)
        outputs = engine_for(model.network, run.runtime).classify(shifted, model.network.layers, run.progress)
        reference = run.need(ReadReference(self.basis, self.reference)) if self.reference else model.profile
        shift = None
        if reference:
            shift = compare(
                FeatureSample(outputs.features, outputs.strata, patches.independent_count), reference, model
            )
        likelihood = None
        if model.pixelcnn:
            pixelcnn = with_reference(model.pixelcnn, reference)
            likelihood = likelihood_of(recoloured_for(model, shifted), pixelcnn, run.runtime, run.progress)
        class_map = replace(before, columns={PROBABILITIES: outputs.by_cell})
        mosaic = _mosaic(pixels, patches.cells, self.basis.stride)
        return Simulation(self.name, self.severity, class_map, shift, likelihood, *mosaic)


def _mosaic(pixels: Tensor, cells: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The middle of each patch in its cell, so that the picture is what the model saw."""
    first = cells.min(0)
    rows, columns = cells.max(0) - first + 1
    side = int(max(1, min(stride, _MAX_PICTURE_PX // max(rows, columns))))
    picture = np.zeros((rows, side, columns, side, 4), np.uint8)
    for patch, (row, column) in zip(pixels.cpu(), cells - first, strict=True):
        opaque = patch.new_tensor(np.pad(patch, ((0, 1), (0, 0), (0, 0)), constant_values=255))
        middle = functional.resize(functional.center_crop(opaque, [stride]), [side])
        picture[row, :, column] = middle.permute(1, 2, 0)
    return picture.reshape(rows * side, columns * side, 4), first, side
