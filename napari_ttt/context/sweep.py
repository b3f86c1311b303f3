"""Keep the centre, black out the border a step at a time, and never change the scale."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from torch import Tensor
from torch.nn import functional

from napari_ttt.errors import Error, explaining_out_of_memory
from napari_ttt.inference.arguments import check_arguments
from napari_ttt.inference.engine import engine_for
from napari_ttt.inference.patches import SlidePatches, select_patches
from napari_ttt.inference.runtime import choose_runtime
from napari_ttt.inference.workers import parallel_map
from napari_ttt.models.model import Model
from napari_ttt.progress import Progress, Step, silent
from napari_ttt.slides.region import Region
from napari_ttt.slides.slide import Slide

_MAX_SIZES = 33


@dataclass(frozen=True, eq=False)
class ContextSweep:
    patches: SlidePatches = field(repr=False)
    classes: list[str]
    centre_px: int
    context_px: np.ndarray  # (sizes,): the tissue left on each side of the centre, from all of it down to 0
    context_um: np.ndarray
    probabilities: np.ndarray  # (sizes, n, classes)

    @property
    def boxes(self) -> np.ndarray:
        return self.patches.boxes

    @property
    def changes(self) -> np.ndarray:
        """(n,): how often each patch's class differs between neighbouring sizes."""
        return np.count_nonzero(np.diff(self.probabilities.argmax(2), axis=0), axis=0)

    @property
    def summary(self) -> str:
        stable, once, swinging = np.bincount(self.changes.clip(max=2), minlength=3)
        return (
            f"As context shrinks, {stable:,} of {len(self.patches):,} patches keep their class, "
            f"{once:,} change once and {swinging:,} swing."
        )


def black_out(pixels: Tensor, border_px: int) -> Tensor:
    """Black pixels, before normalisation, in the outer `border_px` of each side."""
    end = pixels.shape[-1] - border_px
    return functional.pad(pixels[..., border_px:end, border_px:end], [border_px] * 4)


@explaining_out_of_memory()
def ablate_context(
    slide: Slide,
    model: Model,
    region: Region | None = None,
    *,
    centre: int | None = None,
    stride: int | None = None,
    tissue_only: bool = True,
    device: str | None = None,
    precision: str | None = None,
    progress: Progress = silent,
) -> ContextSweep:
    """Classify each patch at every context size. `centre` defaults to the model's, or a third of the patch."""
    check_arguments(slide, model, region)
    side = model.config.patch_size_pixels
    if centre is None:
        centre = model.config.centre_pixels or side // 3
    if not 1 <= centre <= side - 2:
        raise Error(f"A centre of {centre} px leaves no context in a {side} px patch: choose 1 to {side - 2}.")
    full_context = (side - centre) // 2
    sizes = np.unique(np.linspace(0, full_context, _MAX_SIZES).round().astype(int))[::-1]
    engine = engine_for(model.network, choose_runtime(device, precision))
    patches = select_patches(slide, model.config, region, stride, tissue_only)

    def jobs() -> Iterator[tuple[int, np.ndarray, Tensor]]:
        for indices in patches.chunks(engine.chunk_size):
            pixels = patches.read(indices, engine.runtime.device)
            yield from ((size_index, indices, pixels) for size_index in range(len(sizes)))

    def classify(job: tuple[int, np.ndarray, Tensor]) -> np.ndarray:
        size_index, _, pixels = job
        return engine.run(
            pixels, mask=partial(black_out, border_px=int(full_context - sizes[size_index]))
        ).probabilities

    probabilities = np.empty((len(sizes), len(patches), len(model.classes)), np.float32)
    done = 0
    for (size_index, indices, _), result in parallel_map(classify, jobs()):
        probabilities[size_index, indices] = result
        done += len(indices)
        progress(Step("Removing context", done, len(sizes) * len(patches)))
    return ContextSweep(patches, model.classes, centre, sizes, sizes * model.config.spacing_um_px, probabilities)
