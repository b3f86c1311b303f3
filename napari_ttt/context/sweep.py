"""Classifying the same patches with less and less context."""

import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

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
from napari_ttt.inference.prediction import provenance_of
from napari_ttt.inference.runtime import Runtime, choose_runtime, reading_device
from napari_ttt.models.identity import ModelIdentity
from napari_ttt.models.model import Model
from napari_ttt.progress import Occasionally, Progress, ProgressUpdate, silent
from napari_ttt.records import Record
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide

# Of pixels held at once, and of results: more results go to a temporary file.
_MEMORY_BYTES = 256 * 2**20
_STAGE = "Removing context"


@dataclass(frozen=True, eq=False)
class ContextSweep:
    """The same patches, classified with less and less of their surroundings.

    Attributes
    ----------
    context_px, context_um : (sizes,) array
        The tissue left on each side of the centre, from all of it down to 0.
    boxes : (n, 4) array
    probabilities : (sizes, n, classes) array
    changes : (n,) array
        How often each patch's class differs between neighbouring sizes.
    stability : Stability
    """

    patches: Patches = field(repr=False)
    model: ModelIdentity = field(repr=False)
    name: str  # of its model, or of the method that adapted that
    borders: Borders
    context_px: np.ndarray
    probabilities: np.ndarray = field(repr=False)
    is_done: np.ndarray = field(repr=False)  # (sizes, n), so that what is finished outlives a cancel
    is_missing: np.ndarray = field(repr=False)  # (n,): on a damaged tile, with NaN for its probabilities
    provenance: Record = field(default_factory=dict, repr=False)  # what its record says of how it was made

    @classmethod
    def blank(cls, patches: Patches, model: ModelIdentity, borders: Borders) -> Self:
        sizes = borders.context_px
        shape = (len(sizes), len(patches))
        probabilities = _zeros((*shape, len(model.classes)), np.float32)
        return cls(
            patches,
            model,
            model.name,
            borders,
            sizes,
            probabilities,
            np.zeros(shape, bool),
            np.zeros(len(patches), bool),
        )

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
    def nbytes(self) -> int:
        return self.probabilities.nbytes + self.is_done.nbytes

    @cached_property
    def is_complete(self) -> bool:
        return bool(self._whole_sizes().all())

    @cached_property
    def stability(self) -> Stability:
        return stability_of(self.probabilities, self.is_done)

    @property
    def changes(self) -> np.ndarray:
        return self.stability.changes

    @property
    def summary(self) -> str:
        return f"{self.stability.summary} {missing_note(int(self.is_missing.sum()))}".strip()

    @property
    def differing(self) -> np.ndarray:
        """(sizes,): how many patches have another class than at full context."""
        full = self.probabilities[0].argmax(1)
        return np.array([np.count_nonzero(each.argmax(1) != full) for each in self.probabilities])

    def finished_sizes(self) -> Self:
        """The sizes that every patch has."""
        if self.is_complete:
            return self
        sizes = self._whole_sizes()
        return replace(
            self,
            context_px=self.context_px[sizes],
            probabilities=self.probabilities[sizes],
            is_done=self.is_done[sizes],
        )

    def _whole_sizes(self) -> np.ndarray:
        return np.array([(is_done | self.is_missing).all() for is_done in self.is_done], bool)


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
    """Classify each patch at every context size, by hiding more and more of its border.

    Parameters
    ----------
    slide, model, region
        As for `predict`.
    centre : int, optional
        The pixels that are always kept. By default, the model's labelled centre, or a third of the patch.
    fill : str
        What hides the border: "black", "white", "mean" or "blur".
    stride, tissue_only, device, precision, progress
        As for `predict`.

    Returns
    -------
    ContextSweep
        With `.context_px` (sizes,), `.boxes`, `.probabilities` (sizes, n, classes) and `.changes`.

    Examples
    --------
    >>> sweep = ttt.ablate_context(slide, model, region, centre=140)
    >>> sweep.context_px.tolist(), sweep.probabilities.shape
    ([5, 4, 3, 2, 1, 0], (6, 9, 8))
    """
    check_arguments(slide, model, region)
    borders = Borders.of(model.config, centre, fill)
    patches = select_patches(slide, model.config, region, stride, tissue_only)
    patches.log_ink()
    blank = ContextSweep.blank(patches, ModelIdentity.of(model), borders)
    return run_sweep(blank, model, choose_runtime(device, precision), progress)


def companion(sweep: ContextSweep, model: Model) -> ContextSweep:
    """A blank sweep of another model on the same patch centres, which keeps a centre as wide in µm."""
    ours = sweep.model.config
    theirs = model.config
    patches = sweep.patches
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
    blank = ContextSweep.blank(patches, ModelIdentity.of(model), Borders.of(theirs, max(1, centre), sweep.borders.fill))
    name = model.name
    if model.report and model.name == sweep.model.name:
        name = model.report.method + (" (declined)" if model.report.declined else "")
    return replace(blank, name=f"{name} (2)" if name == sweep.name else name)


def run_sweep(
    start: ContextSweep,
    model: Model,
    runtime: Runtime,
    progress: Progress = silent,
    labels: np.ndarray | None = None,
    keep: Callable[[ContextSweep], None] = lambda unfinished: None,
) -> ContextSweep:
    """Fill in what is missing, a few sizes first. Each patch is read once.

    `keep` is given what is finished now and again, and when the work is cut short. All share one array of
    probabilities, which may be larger than memory, so only their `is_done` says what each holds.
    """
    engine = engine_for(model.network, runtime)
    provenance = provenance_of(model, runtime)
    probabilities = start.probabilities
    is_done = start.is_done.copy()
    is_missing = start.is_missing.copy()
    done = int(is_done.sum())

    def snapshot() -> ContextSweep:
        return replace(start, is_done=is_done.copy(), is_missing=is_missing.copy(), provenance=provenance)

    def batches() -> Iterator[_Batch]:
        chunks = [chunk for chunk in start.patches.chunks(engine.chunk_size) if not is_done[:, chunk].all()]
        for block in _blocks(chunks, _MEMORY_BYTES // (3 * start.borders.side_px**2)):
            held = []
            unread = np.concatenate(block)
            for indices, pixels in map_chunks(
                lambda pixels: pixels, start.patches, block, reading_device(runtime.device)
            ):
                held.append((indices, pixels))
                unread = np.setdiff1d(unread, indices)
                progress(ProgressUpdate(_STAGE, done, is_done.size))
            probabilities[:, unread] = np.nan
            is_missing[unread] = True
            for size in _coarse_to_fine(len(start.context_px)):
                yield from (_Batch(size, *chunk) for chunk in held if not is_done[size, chunk[0]].all())

    def classify(batch: _Batch) -> np.ndarray:
        known = None if labels is None else labels[batch.indices]
        return _classify(engine, start.borders, batch.pixels, start.context_px[batch.size], known)

    keep_occasionally = Occasionally(lambda: keep(snapshot()))
    try:
        for batch, result in parallel_map(classify, batches()):
            probabilities[batch.size, batch.indices] = result
            is_done[batch.size, batch.indices] = True
            done += len(batch.indices)
            keep_occasionally()
            progress(ProgressUpdate(_STAGE, done, is_done.size))
    except BaseException:
        if is_done.any():
            keep(snapshot())
        raise
    return snapshot()


class _Batch(NamedTuple):
    size: int  # an index into the context sizes
    indices: np.ndarray
    pixels: Tensor


def _classify(
    engine: Engine, borders: Borders, pixels: Tensor, context_px: int, labels: np.ndarray | None
) -> np.ndarray:
    def behind(width_px: int) -> np.ndarray:
        return engine.run(pixels, mask=partial(borders.hide, width_px=width_px)).probabilities

    width = borders.width_px(context_px)
    if labels is None or context_px > 0 or width == round(width) or np.any(labels < 0):
        return behind(round(width))
    # The centre's edge falls inside an input pixel. The published method takes the side further from the label.
    thinner = behind(math.floor(width))
    thicker = behind(math.ceil(width))
    rows = np.arange(len(labels))
    return np.where((thinner[rows, labels] < thicker[rows, labels])[:, None], thinner, thicker)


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
            block = []
            held = 0
        block.append(chunk)
        held += len(chunk)
    if block:
        yield block


def _zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    if math.prod(shape) * np.dtype(dtype).itemsize <= _MEMORY_BYTES:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)
