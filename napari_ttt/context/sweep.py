"""Classifying the same patches with less and less context."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from torch import Tensor

from napari_ttt.context.border import Borders
from napari_ttt.context.stability import Stability, stability_of
from napari_ttt.data.patches import Patches
from napari_ttt.data.reading import map_chunks, missing_note
from napari_ttt.data.slide_patches import SlidePatches, select_patches
from napari_ttt.data.workers import parallel_map
from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.inference.arguments import check_arguments
from napari_ttt.inference.engine import Engine, engine_for
from napari_ttt.inference.runtime import Runtime, choose_runtime, reading_device
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, ProgressUpdate, silent
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide

# Of pixels held at once, and of results: more results go to a temporary file.
_MEMORY_BYTES = 256 * 2**20


@dataclass(frozen=True, eq=False)
class ContextSweep:
    """Made empty, and filled in by `run`, so that what is finished outlives a cancel."""

    patches: Patches = field(repr=False)
    model: Model = field(repr=False)
    borders: Borders
    context_px: np.ndarray  # (sizes,): the tissue left on each side of the centre, from all of it down to 0
    probabilities: np.ndarray = field(repr=False)  # (sizes, n, classes)
    is_done: np.ndarray = field(repr=False)  # (sizes, n)
    is_missing: np.ndarray = field(repr=False)  # (n,): on a damaged tile, with NaN for its probabilities

    provenance: dict[str, Any] = field(default_factory=dict, repr=False)  # how it was made, where it was reopened

    @classmethod
    def empty(cls, patches: Patches, model: Model, centre: int | None = None, fill: str = "black") -> Self:
        borders = Borders.of(model.config, centre, fill)
        shape = (len(borders.context_px), len(patches))
        probabilities, is_done = _zeros((*shape, len(model.classes)), np.float32), _zeros(shape, bool)
        return cls(patches, model, borders, borders.context_px, probabilities, is_done, np.zeros(len(patches), bool))

    @property
    def classes(self) -> list[str]:
        return self.model.classes

    @property
    def centre_px(self) -> int:
        return self.borders.centre_px

    @property
    def context_um(self) -> np.ndarray:
        return self.context_px * self.model.config.spacing_um_px

    @property
    def boxes(self) -> np.ndarray:
        assert isinstance(self.patches, SlidePatches)
        return self.patches.boxes

    @property
    def is_complete(self) -> bool:
        return bool(self._whole_sizes().all())

    @property
    def stability(self) -> Stability:
        return stability_of(self.probabilities, self.is_done)

    @property
    def changes(self) -> np.ndarray:
        """(n,): how often each patch's class differs between neighbouring sizes."""
        return self.stability.changes

    @property
    def summary(self) -> str:
        return f"{self.stability.summary} {missing_note(int(self.is_missing.sum()))}".strip()

    @property
    def differing(self) -> np.ndarray:
        """(sizes,): how many patches have another class than at full context."""
        full = self.probabilities[0].argmax(1)
        return np.array([np.count_nonzero(each.argmax(1) != full) for each in self.probabilities])

    def beside(self, other: "ContextSweep | None" = None) -> dict[str, "ContextSweep"]:
        """One or both, by names that tell them apart."""
        if other is None:
            return {self.model.name: self}
        name, report = other.model.name, other.model.report
        if report:
            name = f"{report.method}{' (declined)' if report.declined else ''}"
        return {self.model.name: self, f"{name} (2)" if name == self.model.name else name: other}

    def snapshot(self) -> Self:
        """What is finished now, of a sweep that may be running."""
        return replace(self, is_done=np.array(self.is_done))

    def onto(self, patches: SlidePatches) -> Self:
        """The same results among all of a region's patches, of which it may have only some."""
        assert isinstance(self.patches, SlidePatches)
        wanted, own = (each.cells @ np.array([patches.grid.columns, 1]) for each in (patches, self.patches))
        _, rows, own_rows = np.intersect1d(wanted, own, return_indices=True)
        whole = self.empty(patches, self.model, self.centre_px, self.borders.fill)
        whole.probabilities[:, rows], whole.is_done[:, rows] = (
            self.probabilities[:, own_rows],
            self.is_done[:, own_rows],
        )
        return replace(whole, provenance=self.provenance)

    def finished_sizes(self) -> Self:
        """The sizes that every patch has."""
        if self.is_complete:
            return self
        sizes = self._whole_sizes()
        parts = {name: getattr(self, name)[sizes] for name in ("context_px", "probabilities", "is_done")}
        return replace(self, **parts)

    def _whole_sizes(self) -> np.ndarray:
        return np.array([(is_done | self.is_missing).all() for is_done in self.is_done], bool)

    def run(self, runtime: Runtime, progress: Progress = silent, labels: np.ndarray | None = None) -> Self:
        """Fill in what is missing, a few sizes first. Each patch is read once."""
        engine = engine_for(self.model.network, runtime)
        chunks = [chunk for chunk in self.patches.chunks(engine.chunk_size) if not self.is_done[:, chunk].all()]
        done = int(self.is_done.sum())
        device = reading_device(runtime.device)

        def jobs() -> Iterator[tuple[int, np.ndarray, Tensor]]:
            for block in _blocks(chunks, _MEMORY_BYTES // (3 * self.borders.side_px**2)):
                held = []
                for indices, pixels in map_chunks(lambda pixels: pixels, self.patches, block, device):
                    held.append((indices, pixels))
                    progress(ProgressUpdate("Removing context", done, self.is_done.size))
                missing = np.setdiff1d(np.concatenate(block), np.concatenate([[], *(each for each, _ in held)]))
                self.probabilities[:, missing], self.is_missing[missing] = np.nan, True
                for size in _coarse_to_fine(len(self.context_px)):
                    yield from ((size, *chunk) for chunk in held if not self.is_done[size, chunk[0]].all())

        def classify(job: tuple[int, np.ndarray, Tensor]) -> np.ndarray:
            size, indices, pixels = job
            return self._classify(engine, pixels, self.context_px[size], None if labels is None else labels[indices])

        for (size, indices, _), result in parallel_map(classify, jobs()):
            self.probabilities[size, indices], self.is_done[size, indices] = result, True
            done += len(indices)
            progress(ProgressUpdate("Removing context", done, self.is_done.size))
        return self

    def _classify(self, engine: Engine, pixels: Tensor, context_px: int, labels: np.ndarray | None) -> np.ndarray:
        def behind(width_px: int) -> np.ndarray:
            return engine.run(pixels, mask=partial(self.borders.hide, width_px=width_px)).probabilities

        width = self.borders.width_px(context_px)
        if labels is None or context_px > 0 or width == round(width) or np.any(labels < 0):
            return behind(round(width))
        # The centre's edge falls inside an input pixel. The paper takes the side that is further from the label.
        thinner, thicker, rows = behind(math.floor(width)), behind(math.ceil(width)), np.arange(len(labels))
        return np.where((thinner[rows, labels] < thicker[rows, labels])[:, None], thinner, thicker)


@explaining_out_of_memory()
def ablate_context(
    slide: Slide,
    model: Model,
    region: Region | None = None,
    *,
    centre: int | None = None,
    fill: str = "black",
    stride: int | None = None,
    tissue_only: bool = True,
    device: str | None = None,
    precision: str | None = None,
    progress: Progress = silent,
) -> ContextSweep:
    """Classify each patch at every context size. `centre` defaults to the model's, or a third of the patch."""
    check_arguments(slide, model, region)
    Borders.of(model.config, centre, fill)  # fails before the tissue is sought
    patches = select_patches(slide, model.config, region, stride, tissue_only)
    patches.log_ink()
    return ContextSweep.empty(patches, model, centre, fill).run(choose_runtime(device, precision), progress)


def companion(sweep: ContextSweep, model: Model) -> ContextSweep:
    """An empty sweep of another model on the same patch centres, which keeps a centre as wide in µm."""
    ours, theirs, patches = sweep.model.config, model.config, sweep.patches
    centre = round(sweep.centre_px * ours.spacing_um_px / theirs.spacing_um_px)
    if isinstance(patches, SlidePatches):
        patches = patches.recut(theirs)
    elif theirs.patch_size_pixels == ours.patch_size_pixels:
        centre = sweep.centre_px
    else:
        raise Error(f"{model.name} takes patches of {theirs.patch_size_pixels} px: compare the models on a slide.")
    if centre > theirs.patch_size_pixels - 2:
        most = int((theirs.patch_size_pixels - 2) * theirs.spacing_um_px / ours.spacing_um_px) - 1
        raise Error(f"A centre of {sweep.centre_px} px leaves {model.name} no context: choose at most {most} px.")
    return ContextSweep.empty(patches, model, max(1, centre), sweep.borders.fill)


def _coarse_to_fine(count: int) -> list[int]:
    """Both ends, then the middle, the quarters and so on."""
    halvings = (np.linspace(0, count - 1, 2**level + 1).round().astype(int) for level in range(count.bit_length() + 1))
    return list(dict.fromkeys(np.concatenate(list(halvings)).tolist()))


def _blocks(chunks: list[np.ndarray], patches: int) -> Iterator[list[np.ndarray]]:
    block: list[np.ndarray] = []
    held = 0
    for chunk in chunks:
        if block and held + len(chunk) > patches:
            yield block
            block, held = [], 0
        block.append(chunk)
        held += len(chunk)
    if block:
        yield block


def _zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    if math.prod(shape) * np.dtype(dtype).itemsize <= _MEMORY_BYTES:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)
